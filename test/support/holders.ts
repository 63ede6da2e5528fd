import type { TestPooler } from './pooler.js';
import type { RawClient } from './raw-client.js';

/**
 * Which clients may be keeping a server, for tests that let one client act at a time.
 *
 * A pool tells how many servers are pinned, not by whom; whatever the other clients do not account for
 * belongs to the one that just acted.
 */
export class Holders {
  readonly #pooler: TestPooler;
  readonly #holding = new Set<RawClient>();
  readonly #pinned = new Set<RawClient>();

  constructor(pooler: TestPooler) {
    this.#pooler = pooler;
  }

  get size(): number {
    return this.#holding.size;
  }

  has(client: RawClient): boolean {
    return this.#holding.has(client);
  }

  /** `answered` says that the client's last message has had its ReadyForQuery. */
  update(client: RawClient, answered: boolean): void {
    this.#holding.delete(client);
    this.#pinned.delete(client);
    if (client.socket.destroyed) return;
    if (this.#pooler.pool().pinned > this.#pinned.size) this.#pinned.add(client);
    if (!answered || client.status !== 'I' || this.#pinned.has(client)) this.#holding.add(client);
  }
}
