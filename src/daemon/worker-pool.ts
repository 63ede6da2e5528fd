/** Starts the workers, replaces one that dies, and carries what they ask of each other. */

import { setTimeout as delay } from 'node:timers/promises';
import type { Holding } from '../io/coordinator.js';
import type { Log } from '../io/log.js';
import { breakLock } from '../stats/directory.js';
import {
  allocateSharedCounters,
  type LastingCounters,
  type SharedCounterMemory,
  SharedCounterTable,
} from '../stats/shared-counters.js';
import { allocateStatistics, type StatisticsMemory } from '../stats/statistics.js';
import { workerOf } from './login/cancel-key.js';
import type { Reception } from './net/transport.js';
import { socketPairs } from './restart/handles.js';
import { type Leader, proxyFor, type TransferService } from './restart/protocol.js';
import type { SupervisorService, WorkerConfig, WorkerInit, WorkerReport, WorkerService } from './services.js';
import { IDS } from './system-runtime.js';
import { ANSWER_MS, Thread } from './thread.js';
import { within } from './within.js';
import { PoolWorker } from './worker.js';

/** The backends of a dead worker get this long to exit before its share is given back, and others take their place. */
const REPLACEMENT_DELAY_MS = 250;

/** The process before this one goes on numbering its servers, and is left this many numbers for that. */
const SPARE_IDS = 1_000_000;

/** A worker that has not closed its connections by then is ended as it is. */
const CLOSE_MS = 5_000;

type Call<T> = (service: WorkerService) => Promise<T>;

interface WorkerHandle {
  readonly service: WorkerService;
  reportNow(): WorkerReport | undefined;
  stop(): Promise<void>;
}

export interface WorkerPoolOwner extends Pick<SupervisorService, 'command' | 'fetchPassword' | 'askLeader'> {
  workerConfig(): WorkerConfig;
  /** Those of the listening sockets that are open now. */
  descriptors(): readonly number[];
  /** The workers of the earlier processes that this one leads. */
  earlierWorkers(): readonly WorkerService[];
  /** The process that leads, unless this one does. */
  leader(): Leader | undefined;
  /** A worker has died and cannot be replaced. */
  onFailure(error: Error): void;
}

export class WorkerPool {
  readonly size: number;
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
    this.size = owner.workerConfig().config.workers;
    this.counters = allocateSharedCounters(this.size);
    this.statistics = allocateStatistics(this.size);
  }

  /** To be called before any worker has started. */
  inherit(counters: LastingCounters): void {
    const table = new SharedCounterTable(this.counters, 0);
    table.restore(counters);
    const ids = table.open([IDS], true);
    Atomics.add(ids.shared, 0, SPARE_IDS);
    ids.close();
  }

  /** Starts the only worker in this thread, and returns what takes its connections. */
  async startHere(): Promise<Reception> {
    const worker = await PoolWorker.start(this.initOf(0), this.log, this.service);
    this.handles.set(0, { service: worker, reportNow: () => worker.reportNow(), stop: async () => {} });
    return worker.reception;
  }

  async startThreads(): Promise<void> {
    await Promise.all(Array.from({ length: this.size }, (_, worker) => this.launch(worker)));
  }

  /** The answers of those that give one in time. */
  ask<T>(question: Call<T>, except?: number): Promise<T[]> {
    const asked = [...this.handles].flatMap(([worker, { service }]) => (worker === except ? [] : service));
    return ask(asked, question);
  }

  /** The same, of the workers of earlier processes. */
  askEarlier<T>(question: Call<T>): Promise<T[]> {
    return ask(this.owner.earlierWorkers(), question);
  }

  /** Waits for every worker, however long it takes. One that dies meanwhile has no answer. */
  tell<T>(call: Call<T>): Promise<T[]> {
    return tell(
      Array.from(this.handles.values(), ({ service }) => service),
      call,
    );
  }

  /** The same, for those of every process. The earlier ones come first, so that a client that is moving here is not missed. */
  async tellEveryone<T>(call: Call<T>): Promise<T[]> {
    const earlier = await tell(this.owner.earlierWorkers(), call);
    return [...earlier, ...(await this.tell(call))];
  }

  has(worker: number): boolean {
    return this.handles.has(worker);
  }

  async call<T>(worker: number, call: Call<T>): Promise<T> {
    const handle = this.handles.get(worker);
    if (handle === undefined) throw new Error(`worker ${worker} is being replaced`);
    return call(handle.service);
  }

  transfersOf(worker: number): TransferService {
    return proxyFor((method, args) => this.call(worker, (service) => service.transfer(method, args)));
  }

  tellTransfers<T>(call: (transfers: TransferService) => Promise<T>): Promise<T[]> {
    return this.tell((service) => call(proxyFor((method, args) => service.transfer(method, args))));
  }

  reportsNow(): WorkerReport[] {
    return [...this.handles.values()].flatMap((handle) => handle.reportNow() ?? []);
  }

  async close(): Promise<void> {
    this.closing = true;
    const handles = [...this.handles.values()];
    await Promise.all([...this.starting].map((thread) => thread.stop()));
    await within(CLOSE_MS, Promise.allSettled(handles.map(({ service }) => service.close()))).catch(() => {});
    await Promise.all(handles.map((handle) => handle.stop()));
  }

  readonly service: SupervisorService = {
    cancel: (key) =>
      this.viaLeader(
        (leader) => leader.cancel(key),
        () => this.cancel(key),
      ),
    loginStatuses: (asker, login) => this.ask((service) => service.loginStatus(login), asker),
    prepare: (worker, id, plan) =>
      this.viaLeader(
        (leader) => leader.prepare(id, plan),
        () => this.tellEveryone((service) => service.prepare(worker, id, plan)),
      ),
    conclude: (id, succeeded) =>
      this.viaLeader(
        (leader) => leader.conclude(id, succeeded),
        async () => void (await this.tellEveryone((service) => service.conclude(id, succeeded))),
      ),
    onTerminateAll: (mention) =>
      this.viaLeader(
        (leader) => leader.onTerminateAll(mention),
        async () => void (await this.tellEveryone((service) => service.onTerminateAll(mention))),
      ),
    holdings: async (database, user) => {
      const holdings: Call<Holding[]> = (service) => service.holdings(database, user);
      return (await Promise.all([this.askEarlier(holdings), this.ask(holdings)])).flat(2);
    },
    command: (text, operator) => this.owner.command(text, operator),
    fetchPassword: (source, refused) => this.owner.fetchPassword(source, refused),
    askLeader: (method, args) => this.owner.askLeader(method, args),
    socketPairs,
    wake: (sender) => {
      for (const [worker, { service }] of this.handles) if (worker !== sender) service.wake();
    },
    log: (level, fields, message) => this.log[level](fields, message),
  };

  /** If the leader has ended, it is done here after all. */
  private viaLeader<T>(there: (leader: Leader) => Promise<T>, here: () => Promise<T>): Promise<T> {
    const leader = this.owner.leader();
    return leader === undefined ? here() : there(leader).catch(here);
  }

  private async cancel(key: Uint8Array): Promise<void> {
    const cancel: Call<boolean> = (service) => service.cancel(key);
    const here = (): Promise<boolean> =>
      this.call(workerOf(Buffer.from(key), this.size) ?? 0, cancel).catch(() => false);
    if (await here()) return;
    // It may have been on its way here.
    if (!(await this.askEarlier(cancel)).includes(true)) await here();
  }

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

async function ask<T>(services: readonly WorkerService[], question: Call<T>): Promise<T[]> {
  const answers: T[] = [];
  await within(
    ANSWER_MS,
    Promise.allSettled(services.map(async (service) => answers.push(await question(service)))),
  ).catch(() => {});
  return [...answers];
}

async function tell<T>(services: readonly WorkerService[], call: Call<T>): Promise<T[]> {
  const outcomes = await Promise.allSettled(services.map(call));
  return outcomes.flatMap((outcome) => (outcome.status === 'fulfilled' ? [outcome.value] : []));
}
