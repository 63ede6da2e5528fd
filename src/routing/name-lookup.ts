import type { Pool } from '../pool/pool.js';
import type { RoutedClient, RoutedRequest } from '../pool/router.js';
import { type Waiter, WaitNode } from '../pool/wait-queue.js';
import { lookupsAsUser } from '../server/catalog-lookups.js';
import { NO_SETUP } from '../server/maintenance.js';
import type { Server } from '../server/server.js';
import { ANY_GENERATION } from '../session/generation.js';
import { NO_NEED } from '../session/history.js';
import { Settings } from '../session/settings.js';
import type { Shape } from '../sql/analysis.js';
import { PoolCell } from '../stats/counters.js';

/**
 * Looks up a statement's names for a client that is to get no server: in a lazy block, or on a replica while the primary is down.
 * The request is then routed again.
 */
export class NameLookup implements RoutedRequest, Waiter {
  /** No client has this one. */
  readonly id = -1;
  readonly need = NO_NEED;
  readonly waitNode: WaitNode<Waiter> = new WaitNode<Waiter>(this);
  readonly session = {
    ...NO_SETUP,
    login: Settings.NONE,
    generation: ANY_GENERATION,
    wholePacket: false,
  };

  constructor(
    private readonly pool: Pool,
    private client: RoutedClient | undefined,
    readonly shape: Shape,
  ) {
    const server = pool.acquire(this);
    if (server !== undefined) this.onGranted(server);
  }

  get queued(): boolean {
    return this.waitNode.queued;
  }

  onGranted(server: Server): void {
    const { pool, shape } = this;
    const { catalog } = pool;
    pool.meter.add(PoolCell.CatalogLookups);
    void catalog
      .lookUp([shape], catalog.sourceOf(lookupsAsUser(server)))
      .catch((error) => catalog.onFailure(error))
      .then(() => {
        pool.release(server);
        if (catalog.analyze(shape).basis?.needsLookup) this.client?.onDeclined();
        else this.client?.onAnswered(0, 'kept');
      });
  }

  onRefused(): void {
    this.pool.runtime.defer(() => this.client?.onDeclined());
  }

  withdraw(): void {
    this.client = undefined;
    this.pool.withdraw(this);
  }
}
