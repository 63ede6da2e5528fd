/** Starts the workers, replaces one that dies, and carries what they ask of each other. */

import { setTimeout as delay } from 'node:timers/promises';
import type { Log } from '../io/log.js';
import { breakLock } from '../stats/directory.js';
import { allocateSharedCounters, type SharedCounterMemory } from '../stats/shared-counters.js';
import { allocateStatistics, type StatisticsMemory } from '../stats/statistics.js';
import type { Reception } from './net/transport.js';
import type { SupervisorService, WorkerConfig, WorkerInit, WorkerReport, WorkerService } from './services.js';
import { ANSWER_MS, Thread } from './thread.js';
import { PoolWorker } from './worker.js';

/** The backends of a dead worker get this long to exit before its share is given back, and others take their place. */
const REPLACEMENT_DELAY_MS = 250;

/** A worker that has not closed its connections by then is ended as it is. */
const CLOSE_MS = 5_000;

interface WorkerHandle {
  readonly service: WorkerService;
  reportNow(): WorkerReport | undefined;
  stop(): Promise<void>;
}

export interface WorkerPoolOwner extends Pick<SupervisorService, 'command' | 'fetchPassword'> {
  workerConfig(): WorkerConfig;
  /** Those of the listening sockets that are open now. */
  descriptors(): readonly number[];
  /** A worker has died and cannot be replaced. */
  onFailure(error: Error): void;
}

export class WorkerPool {
  private readonly workers: number;
  readonly statistics: StatisticsMemory;
  private readonly counters: SharedCounterMemory;
  /** By their numbers. One that is being replaced is missing. */
  private readonly handles = new Map<number, WorkerHandle>();
  private readonly starting = new Set<Thread>();
  private closing = false;

  constructor(
    private readonly log: Log,
    private readonly owner: WorkerPoolOwner,
  ) {
    this.workers = owner.workerConfig().config.workers;
    this.counters = allocateSharedCounters(this.workers);
    this.statistics = allocateStatistics(this.workers);
  }

  /** Starts the only worker in this thread, and returns what takes its connections. */
  async startHere(): Promise<Reception> {
    const worker = await PoolWorker.start(this.initOf(0), this.log, this.service);
    this.handles.set(0, { service: worker, reportNow: () => worker.reportNow(), stop: async () => {} });
    return worker.reception;
  }

  async startThreads(): Promise<void> {
    await Promise.all(Array.from({ length: this.workers }, (_, worker) => this.launch(worker)));
  }

  /** The answers of those that give one in time. */
  async ask<T>(question: (service: WorkerService) => Promise<T>, except?: number): Promise<T[]> {
    const answers: T[] = [];
    const asked = [...this.handles].filter(([worker]) => worker !== except);
    const all = Promise.allSettled(
      asked.map(async ([, { service }]) => answers.push(await question(service))),
    );
    await within(ANSWER_MS, all);
    return [...answers];
  }

  /** Waits for every worker, however long it takes. One that dies meanwhile has no answer. */
  async tell<T>(call: (service: WorkerService) => Promise<T>): Promise<T[]> {
    const outcomes = await Promise.allSettled(
      Array.from(this.handles.values(), ({ service }) => call(service)),
    );
    return outcomes.flatMap((outcome) => (outcome.status === 'fulfilled' ? [outcome.value] : []));
  }

  reportsNow(): WorkerReport[] {
    return [...this.handles.values()].flatMap((handle) => handle.reportNow() ?? []);
  }

  async close(): Promise<void> {
    this.closing = true;
    const handles = [...this.handles.values()];
    await Promise.all([...this.starting].map((thread) => thread.stop()));
    await within(CLOSE_MS, Promise.allSettled(handles.map(({ service }) => service.close())));
    await Promise.all(handles.map((handle) => handle.stop()));
  }

  private readonly service: SupervisorService = {
    cancel: async (worker, key) => this.handles.get(worker)?.service.cancel(key),
    loginStatuses: (asker, login) => this.ask((service) => service.loginStatus(login), asker),
    prepare: (worker, id, plan) => this.tell((service) => service.prepare(worker, id, plan)),
    conclude: async (id, succeeded) => void (await this.tell((service) => service.conclude(id, succeeded))),
    onTerminateAll: async (mention) => void (await this.tell((service) => service.onTerminateAll(mention))),
    holdings: async (database, user) =>
      (await this.ask((service) => service.holdings(database, user))).flat(),
    command: (text, operator) => this.owner.command(text, operator),
    fetchPassword: (source, refused) => this.owner.fetchPassword(source, refused),
    wake: (sender) => {
      for (const [worker, { service }] of this.handles) if (worker !== sender) service.wake();
    },
    log: (level, fields, message) => this.log[level](fields, message),
  };

  private initOf(worker: number): WorkerInit {
    return {
      worker,
      workerConfig: this.owner.workerConfig(),
      counters: this.counters,
      statistics: this.statistics,
    };
  }

  private async launch(worker: number): Promise<void> {
    const thread = new Thread(this.initOf(worker), this.service);
    this.starting.add(thread);
    await thread.service.listen(this.owner.descriptors());
    this.starting.delete(thread);
    this.handles.set(worker, thread);
    // It may have changed meanwhile.
    thread.service.configure(this.owner.workerConfig()).catch(() => {});
    void thread.ended.then((reason) => this.replace(worker, reason));
  }

  private async replace(worker: number, reason: Error): Promise<void> {
    this.handles.delete(worker);
    for (const { directory } of [this.counters, ...Object.values(this.statistics)])
      breakLock(directory, worker);
    if (this.closing) return;
    this.log.error({ worker, err: reason }, 'a worker has died, and its clients are disconnected');
    await delay(REPLACEMENT_DELAY_MS);
    void this.tell((service) => service.abandon(worker));
    try {
      if (!this.closing) await this.launch(worker);
      if (!this.closing) this.log.info({ worker }, 'the worker has been replaced');
    } catch (cause) {
      const message = `worker ${worker} died (${reason.message}) and could not be replaced: ${(cause as Error).message}`;
      if (!this.closing) this.owner.onFailure(new Error(message, { cause }));
    }
  }
}

function within(limitMs: number, work: Promise<unknown>): Promise<void> {
  return new Promise((resolve) => {
    const timer = setTimeout(resolve, limitMs);
    void work.then(() => resolve(clearTimeout(timer)));
  });
}
