import type { TestPooler } from './pooler.js';
import type { RawClient } from './raw-client.js';

/**
 * Which clients may be keeping a server, for tests that let one client act at a time.
 *
 * A pool tells how many servers are pinned, not by whom; whatever the other clients do not account for
 * belongs to the one that just acted. Any doubt counts as holding, so nobody waits for a server in vain.
 */
export class Holders {
  readonly #pooler: TestPooler;
  readonly #reasons = new Map<RawClient, 'busy' | 'pinned'>();

  constructor(pooler: TestPooler) {
    this.#pooler = pooler;
  }

  get size(): number {
    return this.#reasons.size;
  }

  has(client: RawClient): boolean {
    return this.#reasons.has(client);
  }

  /** `answered` says that the client's last message has had its ReadyForQuery. */
  update(client: RawClient, answered: boolean): void {
    this.#reasons.delete(client);
    if (client.socket.destroyed) return;
    const pinnedByOthers = [...this.#reasons.values()].filter((reason) => reason === 'pinned').length;
    if (!answered || client.status !== 'I') this.#reasons.set(client, 'busy');
    else if (this.#pooler.pool().pinned > pinnedByOthers) this.#reasons.set(client, 'pinned');
  }
}
