/** The later processes, as an old one's supervisor sees them, and the rest of its life. */

import { setTimeout as delay } from 'node:timers/promises';
import type { AdminState } from '../../admin/controls.js';
import type { Config } from '../../config/config.js';
import type { Log } from '../../io/log.js';
import type { WorkerPool } from '../worker-pool.js';
import { Passed, ProcessLink } from './process-link.js';
import { type ClientTaker, type Follower, invoke, type Leader, type Remaining } from './protocol.js';

const POLL_MS = 100;
/** How long the last bytes of relayed clients get, when the whole pooler shuts down. */
const LAST_BYTES_MS = 1_000;
/** A number that no worker has, for the statements that the leader tells of. */
const LEADER = -1;

type Link = Pick<ProcessLink<Leader, object>, 'closed' | 'close'> & { readonly remote: Leader };

export interface SuccessorsOwner {
  readonly config: Config;
  readonly workerPool: WorkerPool;
  readonly isClosing: boolean;
  obey(adminState: AdminState): Promise<void>;
  close(failure?: Error): Promise<void>;
}

export class Successors {
  /** The last leads. Any before it leads again if it fails its trial. */
  private links: Link[] = [];
  /** Where each client has been offered. */
  private readonly offers = new Map<number, Leader>();
  private timeoutMs = 0;
  private dismissedAtMs: number | undefined;
  private shuttingDown = false;

  /** `onOrphaned` is called if the leader ends when this process cannot lead again. */
  constructor(
    private readonly owner: SuccessorsOwner,
    private readonly log: Log,
    private readonly onOrphaned: () => Promise<void> | undefined,
  ) {}

  get leader(): Leader | undefined {
    return this.links.at(-1)?.remote;
  }

  /** What this process's workers may ask for. */
  readonly taker: ClientTaker<number> = {
    reserve: async (worker, holdings) =>
      (await this.leader?.reserve(worker, holdings)) ??
      // With no leader, this process's own caps are all that is left.
      holdings.servers.map(({ urgency }) => ({
        granted: urgency > 0 && this.dismissedAtMs !== undefined,
        contention: 0,
      })),
    reserveClient: async (...client) => this.leader?.reserveClient(...client),
    offer: async (worker, offer, descriptor) => {
      const { leader } = this;
      if (leader === undefined) return { kind: 'not now', reason: 'the new process has ended' };
      this.offers.set(offer.pid, leader);
      return leader.offer(worker, offer, new Passed(descriptor));
    },
    settle: async (pid, settlement) => {
      const leader = this.offers.get(pid);
      this.offers.delete(pid);
      await leader?.settle(pid, settlement);
    },
  };

  /** What a leader may ask for. */
  readonly follower: Follower = {
    call: (worker, method, args) =>
      this.owner.workerPool.call(worker, (service) =>
        invoke(service, method, method === 'prepare' ? args.with(0, LEADER) : args),
      ),
    obey: ({ adminState, restartTimeoutMs }) => {
      this.timeoutMs = restartTimeoutMs;
      return this.owner.obey(adminState);
    },
    follow: async ({ descriptor }) => {
      if (descriptor !== undefined)
        await this.add(new ProcessLink<Leader, Follower>(descriptor, this.follower));
    },
    onConfirmed: async () => {
      this.links = this.links.slice(-1);
    },
    close: async () => {
      this.shuttingDown = true;
      void this.relaysEnded().then(() => this.owner.close());
    },
  };

  /** Resolves once the new leader knows what this process holds. */
  async add(link: Link): Promise<void> {
    const { workerPool } = this.owner;
    const report = (): Promise<unknown> =>
      workerPool.tellTransfers((transfers) => transfers.reportHoldings());
    this.links.push(link);
    void link.closed.then(async () => {
      const led = this.links.at(-1) === link;
      this.links = this.links.filter((other) => other !== link);
      if (!led) return;
      await workerPool.tell((worker) => worker.abandon(LEADER));
      await report();
    });
    await report();
  }

  async remaining(): Promise<Remaining> {
    const parts = await this.owner.workerPool.tellTransfers((transfers) => transfers.remaining());
    const sum = (name: keyof Remaining): number => parts.reduce((total, part) => total + part[name], 0);
    return { connections: sum('connections'), movable: sum('movable'), relays: sum('relays') };
  }

  /** Whether the leader has told this process to end. */
  get toldToClose(): boolean {
    return this.shuttingDown;
  }

  /** For a process that has been replaced. Closes it when it has nothing left to do. */
  async retire(): Promise<void> {
    const { owner, log } = this;
    const sinceMs = performance.now();
    let failure: Error | undefined;
    let told: Leader | undefined;
    while (!owner.isClosing && !this.shuttingDown) {
      const { connections, relays } = await this.remaining();
      const { leader } = this;
      const nowMs = performance.now();
      if (leader === undefined && failure === undefined && !this.shuttingDown) {
        failure = new Error('the process that took over has ended');
        await this.onOrphaned();
        this.dismiss(failure.message);
      }
      if (connections + relays === 0) return owner.close(failure);
      if (connections === 0 && told !== leader) {
        told = leader;
        leader?.onOnlyRelaying().catch(() => {});
      }
      if (this.timeoutMs > 0 && nowMs - sinceMs >= this.timeoutMs) this.dismiss('restart_timeout is over');
      const { drainTimeoutMs } = owner.config;
      if (drainTimeoutMs > 0 && nowMs - (this.dismissedAtMs ?? nowMs) >= drainTimeoutMs) {
        log.warn({}, 'drain_timeout is over, and the clients that are left are disconnected');
        return owner.close(failure);
      }
      await delay(POLL_MS);
    }
  }

  /** Closes its clients, each at its next moment between transactions. Returns false if that had begun already. */
  dismiss(reason: string): boolean {
    if (this.dismissedAtMs !== undefined) return false;
    this.dismissedAtMs = performance.now();
    this.log.warn({ pid: process.pid, reason }, 'the old process is closing its clients');
    void this.owner.workerPool.tellTransfers((transfers) => transfers.dismiss());
    this.leader?.dismissRelayed().catch(() => {});
    return true;
  }

  disconnect(): void {
    for (const link of this.links) link.close();
  }

  private async relaysEnded(): Promise<void> {
    const untilMs = performance.now() + LAST_BYTES_MS;
    while (performance.now() < untilMs && (await this.remaining()).relays > 0) await delay(POLL_MS / 10);
  }
}
