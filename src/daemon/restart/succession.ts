/** A supervisor's part in restarts: to take over from the process before it, and to hand over to the next. See protocol.ts. */

import { setTimeout as delay } from 'node:timers/promises';
import type { AdminState } from '../../admin/controls.js';
import type { Config } from '../../config/config.js';
import type { Log } from '../../io/log.js';
import type { PasswordCache } from '../passwords/password-cache.js';
import type { Sockets } from '../sockets.js';
import { within } from '../within.js';
import type { WorkerPool } from '../worker-pool.js';
import type { Inheritance } from './inheritance.js';
import { type Command, NewProcess } from './new-process.js';
import { Predecessors } from './predecessors.js';
import { Passed, ProcessLink } from './process-link.js';
import {
  type Follower,
  type Handover,
  type Leader,
  leads,
  type Orders,
  type Stage,
  VERSION,
} from './protocol.js';
import { Successors } from './successors.js';

/** Each has a pinned client or one with TLS, and takes as much memory as a pooler does. */
const MAX_OLD_PROCESSES = 32;
/** For the new process to come up, and for each later step. */
const START_TIMEOUT_MS = 30_000;
/** The trial is over when the clients have moved, or after this long. */
const MAX_TRIAL_MS = 2_000;
const POLL_MS = 10;
/** The backends of a process that has failed get this long to exit, and earlier processes to say what they hold. */
const RECOVERY_MS = 100;

/** What only the program can do, and not a pooler that was started from code. */
export interface Program {
  /** Throws if it must not be restarted. */
  successorCommand(): Command;
  /** This process is now the one that the pidfile and the service manager name. */
  becomeMain(): Promise<void>;
  onReplaced(): void;
  /** The leader has ended, and this process is about to fail. */
  onOrphaned(): Promise<void>;
}

export interface SuccessionOwner {
  readonly config: Config;
  readonly adminState: AdminState;
  readonly workerPool: WorkerPool;
  readonly sockets: Sockets;
  readonly passwords: PasswordCache;
  readonly accepting: boolean;
  readonly isClosing: boolean;
  /** Tells the workers of the stage, and of a new state if there is one. */
  configureWorkers(adminState?: AdminState): Promise<void>;
  obey(adminState: AdminState): Promise<void>;
  close(failure?: Error): Promise<void>;
}

export interface Restarted {
  readonly pid: number;
  readonly warnings: readonly string[];
}

export class Succession {
  readonly predecessors: Predecessors;
  readonly successors: Successors;
  /** Resolves when the restart that is under way is over, with the process that has taken over. */
  underWay: Promise<number | undefined> | undefined;
  private phase: Exclude<Stage, 'alone'>;
  private onTrial: boolean;
  private child: NewProcess | undefined;
  /** Commands that old processes pass on wait for this. */
  private led = Promise.resolve();

  constructor(
    private readonly owner: SuccessionOwner,
    private readonly log: Log,
    private readonly program: Program | undefined,
    inherits: boolean,
  ) {
    this.phase = inherits ? 'waiting' : 'leading';
    this.onTrial = inherits;
    this.predecessors = new Predecessors(owner, log, () => this.phase === 'leading');
    this.successors = new Successors(owner, log, () => program?.onOrphaned());
  }

  get stage(): Stage {
    return this.phase === 'leading' && this.predecessors.workers.length === 0 ? 'alone' : this.phase;
  }

  /** The process that runs commands, unless this one does. */
  get leader(): Leader | undefined {
    return this.follows ? this.successors.leader : undefined;
  }

  get follows(): boolean {
    return this.phase !== 'waiting' && !leads(this.phase);
  }

  /** Has the earlier processes follow a change to the settings or to the console's state. */
  async giveOrders(): Promise<void> {
    if (this.phase === 'leading') await this.predecessors.tell((follower) => follower.obey(this.orders));
  }

  /** For a new process that has started. Resolves when its trial is over, or it has been shut down. */
  takeOver(inheritance: Inheritance, handover: Handover, warnings: readonly string[]): Promise<void> {
    const { owner, predecessors } = this;
    const { link } = inheritance;
    let onLed!: () => void;
    this.led = new Promise((resolve) => {
      onLed = resolve;
    });
    const serviceFor = (pid: number): Leader => {
      const service = predecessors.serviceFor(pid);
      return { ...service, command: (...given) => this.led.then(() => service.command(...given)) };
    };
    const lead = async (adminState: AdminState): Promise<void> => {
      this.phase = 'leading';
      await owner.configureWorkers(adminState);
      onLed();
    };
    for (const member of handover.earlier)
      predecessors.add(member, new ProcessLink<Follower, Leader>(member.descriptor, serviceFor(member.pid)));
    predecessors.add(handover, link);

    return new Promise((resolve, reject) => {
      const confirm = async (): Promise<readonly string[]> => {
        if (owner.isClosing) throw new Error('the pooler is shutting down');
        owner.sockets.own();
        await this.program?.becomeMain();
        await this.giveOrders();
        await predecessors.tell((follower) => follower.onConfirmed());
        this.onTrial = false;
        resolve();
        return owner.sockets.addresses;
      };
      inheritance.service = { ...serviceFor(handover.pid), lead, confirm };
      link.remote.ready(warnings).catch(() => {});
      // The old process would have killed this one if it had given up, so it has died.
      link.closed
        .then(async () => {
          if (!this.onTrial || owner.isClosing) return resolve();
          if (this.phase === 'waiting') await lead(handover.adminState);
          await confirm();
        })
        .catch(reject);
    });
  }

  /** If it rejects, this process serves as it did before. */
  async restart(): Promise<Restarted> {
    const { owner, program } = this;
    if (program === undefined) throw new Error('a pooler that was started from code cannot restart itself');
    if (this.underWay !== undefined || this.onTrial || this.follows)
      throw new Error('a restart is under way');
    if (!owner.accepting) throw new Error('the pooler is shutting down');
    if (this.predecessors.members.length >= MAX_OLD_PROCESSES)
      throw new Error(
        `${MAX_OLD_PROCESSES} old processes still have clients; set restart_timeout to end them`,
      );
    const work = this.replaceBy(program.successorCommand());
    this.underWay = work
      .then(
        ({ pid }) => pid,
        () => undefined,
      )
      .finally(() => {
        this.underWay = undefined;
      });
    return work;
  }

  /** Comes before the workers are closed. */
  async closeOthers(): Promise<void> {
    if (this.phase !== 'leading') return;
    await this.child?.kill();
    await this.predecessors.tell((follower) => follower.close());
  }

  disconnect(): void {
    this.predecessors.disconnect();
    this.successors.disconnect();
  }

  private get orders(): Orders {
    const { adminState, config } = this.owner;
    return { adminState, restartTimeoutMs: config.restartTimeoutMs };
  }

  private async replaceBy(command: Command): Promise<Restarted> {
    const { owner, log } = this;
    try {
      const child = await this.start(command);
      const warnings = await within(START_TIMEOUT_MS, child.ready);
      await owner.workerPool.tellTransfers((transfers) => transfers.prepareToLeave());
      if (!owner.accepting) throw new Error('the pooler is shutting down');
      const kept = await within(START_TIMEOUT_MS, this.yieldTo(child));
      this.program?.onReplaced();
      await this.enter('replaced');
      log.info({ pid: child.pid }, 'the new process has taken over');
      void owner.sockets.giveUp(kept).then(() => this.successors.retire());
      return { pid: child.pid, warnings };
    } catch (error) {
      const cause = (error as Error).message;
      log.error({ cause }, 'the restart has failed, and this process goes on');
      await this.recover();
      throw new Error(`could not restart: ${cause}`, { cause: error });
    } finally {
      this.child?.closeIntroductions();
      this.child = undefined;
    }
  }

  private async start(command: Command): Promise<NewProcess> {
    const { config, adminState, sockets, workerPool, passwords } = this.owner;
    const counters = await workerPool.transfersOf(0).lastingCounters();
    const estate = {
      version: VERSION,
      pid: process.pid,
      workers: config.workers,
      adminState,
      ...sockets.forHandover(),
      earlier: this.predecessors.members,
      counters,
      passwords: passwords.fetched,
    };
    this.child = new NewProcess(command, estate, this.successors.follower);
    this.log.info({ pid: this.child.pid }, 'starting a new process');
    return this.child;
  }

  /** Resolves with the addresses that the child listens on. */
  private async yieldTo(child: NewProcess): Promise<readonly string[]> {
    const { owner, successors } = this;
    const { link, introductions } = child;
    let ended = false;
    void link.closed.then(() => {
      ended = true;
    });
    // From here until the child leads, new connections wait in the kernel's queue, and no process opens a server.
    await Promise.all([this.enter('yielding'), successors.add(link)]);
    await owner.workerPool.tellTransfers((transfers) => transfers.reportHoldings());
    const followed = await this.predecessors.tell((follower, pid) =>
      follower.follow(new Passed(introductions.get(pid))),
    );
    child.closeIntroductions();
    if (!followed) throw new Error('an old process does not answer');
    if (!ended) await link.remote.lead(owner.adminState);
    if (!ended) await this.enter('leaving');
    const untilMs = performance.now() + MAX_TRIAL_MS;
    while (!ended && performance.now() < untilMs && (await successors.remaining()).movable > 0)
      await delay(POLL_MS);
    if (ended) throw new Error(`the new process ended with ${await child.ended}`);
    return link.remote.confirm();
  }

  private async recover(): Promise<void> {
    const { owner, successors } = this;
    if (successors.toldToClose) return;
    await this.child?.kill();
    if (this.phase === 'leading' || owner.isClosing) return;
    await delay(RECOVERY_MS);
    await this.enter('leading');
    await this.program?.becomeMain();
    await this.giveOrders();
  }

  private enter(phase: Succession['phase']): Promise<void> {
    this.phase = phase;
    return this.owner.configureWorkers();
  }
}
