import type { Pool } from '../pool/pool.js';
import type { Pools } from '../pool/pools.js';
import { terminate } from '../server/pid.js';
import type { DatabaseChange } from '../sql/analysis.js';
import type { Placeholder } from './placeholder.js';
import type { OpenPlaceholder, Target } from './signal.js';

/** What is needed of the worker. */
export interface WorkerState {
  readonly pools: Pools;
  targets(): Target[];
  /** When each pool's backends were last terminated wholesale. Later clients have greater ids. */
  readonly terminations: WeakMap<Pool, { readonly atMs: number; readonly id: number }>;
}

/**
 * While a statement needs a database to itself, a pool has a backend there exactly if it has a client there. PostgreSQL
 * waits five seconds for other backends to exit, so a client may still leave meanwhile.
 *
 * Pools go by the database's name alone, for one server can have many addresses. On another server, that costs a
 * namesake some idle connections.
 */
export class ExclusiveDatabase {
  private readonly placeholders = new Map<Pool, Placeholder>();

  constructor(
    private readonly worker: WorkerState,
    private readonly change: DatabaseChange,
    private readonly clientId: number,
  ) {}

  /** Resolves when the statement can be sent. */
  async begin(open: OpenPlaceholder): Promise<void> {
    for (const pool of this.review()) {
      const clients = (): Target[] => this.clientsOf(pool);
      // The pool's own servers may be the sender's. And only the end of this one tells that FORCE has been used here.
      const placeholder = open(pool, {
        onTerminated: (error) => {
          for (const client of clients()) terminate(client, error);
          this.review();
        },
      });
      if (placeholder !== undefined) this.placeholders.set(pool, placeholder);
    }
    await Promise.all(Array.from(this.placeholders.values(), ({ opened }) => opened));
  }

  /** Whether backends are still on their way out, which FORCE would need the right to terminate. */
  get closing(): boolean {
    return (
      this.change.force && this.pools(this.change.vacated).some(({ servers }) => servers.closingCount > 0)
    );
  }

  /** Closes the connections of the pools that are not in use, and returns the others. */
  review(): Pool[] {
    return this.pools(this.change.vacated).filter((pool) => {
      if (this.isInUse(pool)) return true;
      this.placeholders.get(pool)?.close();
      this.placeholders.delete(pool);
      this.worker.pools.retire(pool);
      // Its monitors are in the way too. Only a client that keeps its server stays in a pool that has been retired.
      const staying = this.clientsOf(pool).some(
        ({ pins = [] }) => pool.mode === 'session' || pins.length > 0,
      );
      if (!staying) pool.router.close('its database is needed with no one connected');
      return false;
    });
  }

  async end(succeeded: boolean): Promise<void> {
    await Promise.all(Array.from(this.placeholders.values(), (placeholder) => placeholder.end()));
    for (const pool of succeeded ? this.change.rebound.flatMap((name) => this.pools(name)) : []) {
      pool.reconnect();
      pool.catalog.reset();
    }
    this.worker.pools.openMinimums();
  }

  private pools(database: string): Pool[] {
    return this.worker.pools.primaries().filter(({ spec }) => spec.destination.database === database);
  }

  private clientsOf(pool: Pool): Target[] {
    return pool.clients === 0 ? [] : this.worker.targets().filter((target) => target.pool === pool);
  }

  /**
   * Test runners terminate all that pg_stat_activity shows of a database, and then drop it. That ends the idle clients
   * of a server, but not ours. So one that has been silent since does not count, unless a server has outlived that too.
   */
  private isInUse(pool: Pool): boolean {
    const termination = this.worker.terminations.get(pool);
    const clients = this.clientsOf(pool).filter(
      ({ id, listening }) => id !== this.clientId || listening === true || !this.change.template,
    );
    if (pool.hasWaiters) return true;
    if (clients.length === 0 || termination === undefined) return clients.length > 0;
    const isAlive = (client: Target): boolean => {
      const { state, requestAtMs } = client.activity();
      return (
        state !== 'idle' ||
        client.listening === true ||
        client.id > termination.id ||
        requestAtMs > termination.atMs
      );
    };
    return (
      clients.some(isAlive) || [...pool.servers.open].some(({ openedAtMs }) => openedAtMs <= termination.atMs)
    );
  }
}
