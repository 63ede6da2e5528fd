/** The earlier processes that are still alive, as the leader's supervisor sees them. */

import { closeSync } from 'node:fs';
import type { AdminState } from '../../admin/controls.js';
import type { Log } from '../../io/log.js';
import { workerOfPid } from '../login/cancel-key.js';
import type { WorkerService } from '../services.js';
import { within } from '../within.js';
import type { WorkerPool } from '../worker-pool.js';
import type { ProcessLink } from './process-link.js';
import { type Answer, type Follower, type Leader, type Member, proxyFor } from './protocol.js';

/** A predecessor that takes longer over an order is not waited for. */
const ANSWER_MS = 2_000;

interface Predecessor extends Member {
  readonly link: Pick<ProcessLink<Follower, object>, 'closed' | 'close'> & { readonly remote: Follower };
  onlyRelays: boolean;
}

export interface PredecessorsOwner {
  readonly workerPool: WorkerPool;
  readonly adminState: AdminState;
  configureWorkers(): Promise<void>;
}

export class Predecessors {
  private readonly all = new Map<number, Predecessor>();

  constructor(
    private readonly owner: PredecessorsOwner,
    private readonly log: Log,
    private readonly leading: () => boolean,
  ) {}

  get members(): Member[] {
    return Array.from(this.all.values(), ({ pid, workers }) => ({ pid, workers }));
  }

  /** The workers of those that serve clients themselves. */
  get workers(): WorkerService[] {
    return [...this.all.values()].flatMap(({ link, workers, onlyRelays }) =>
      Array.from({ length: onlyRelays ? 0 : workers }, (_, worker) =>
        proxyFor<WorkerService>((method, args) => link.remote.call(worker, method, args)),
      ),
    );
  }

  add({ pid, workers }: Member, link: Predecessor['link']): void {
    const { workerPool } = this.owner;
    this.all.set(pid, { pid, workers, link, onlyRelays: false });
    void link.closed.then(async () => {
      this.all.delete(pid);
      await workerPool.tellTransfers((transfers) => transfers.forget(pid));
      await workerPool.tell((worker) => worker.abandon(-pid));
      await this.owner.configureWorkers();
    });
  }

  /** It never rejects. Resolves with whether all that are still alive have answered. */
  async tell(call: (follower: Follower, pid: number) => Promise<void>): Promise<boolean> {
    const answers = [...this.all.values()].map(({ link, pid }) =>
      within(
        ANSWER_MS,
        call(link.remote, pid).catch(() => {}),
      ).then(
        () => true,
        () => void this.log.warn({ pid }, 'an old process does not answer'),
      ),
    );
    return (await Promise.all(answers)).every(Boolean);
  }

  disconnect(): void {
    for (const { link } of this.all.values()) link.close();
  }

  /** What that process may ask for. */
  serviceFor(holder: number): Leader {
    const { owner } = this;
    const { workerPool } = owner;
    const { service } = workerPool;
    const books = workerPool.transfersOf(0);
    const workerFor = (pid: number): typeof books =>
      workerPool.transfersOf(workerOfPid(pid, workerPool.size));
    return {
      reserve: (worker, holdings) => books.reserve(holder, worker, holdings),
      reserveClient: (worker, database, user) => books.reserveClient(holder, worker, database, user),
      offer: async (worker, offer, { descriptor }): Promise<Answer> => {
        if (descriptor === undefined)
          return { kind: 'not now', reason: 'its socket did not reach the new process' };
        // A drain knows only the clients that were here when it began.
        if (
          !this.leading() ||
          owner.adminState.shutdown === 'drain' ||
          !workerPool.has(workerOfPid(offer.pid, workerPool.size))
        ) {
          closeSync(descriptor);
          return { kind: 'not now', reason: 'the new process takes no clients' };
        }
        if (!offer.toConsole) books.releaseClient(holder, worker, offer.database, offer.user).catch(() => {});
        return workerFor(offer.pid).offer(holder, offer, descriptor);
      },
      settle: (pid, settlement) => workerFor(pid).settle(holder, pid, settlement),
      // A number that no worker has, by which its statements are given up if it ends.
      prepare: (id, plan) => service.prepare(-holder, id, plan),
      conclude: service.conclude,
      onTerminateAll: service.onTerminateAll,
      cancel: service.cancel,
      command: service.command,
      onOnlyRelaying: async () => {
        const predecessor = this.all.get(holder);
        if (predecessor !== undefined) predecessor.onlyRelays = true;
        await owner.configureWorkers();
      },
      dismissRelayed: async () =>
        void (await workerPool.tellTransfers((transfers) => transfers.dismiss(holder))),
    };
  }
}
