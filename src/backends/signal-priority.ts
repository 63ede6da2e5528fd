/**
 * A statement that cancels or terminates another session must not wait for that session's server. So its client goes to
 * the head of the queue, and a server is opened for it beyond every cap. The pool sheds that one when it is next free.
 */

import { Client } from '../frontend/client.js';
import { heldStatement } from '../frontend/held-statement.js';
import type { Pool } from '../pool/pool.js';
import { packetFor } from '../server/history.js';

/** Beyond any one cap, and reserve_pool_size. */
const MAX_EXTRA_SERVERS = 8;
/** A client's statement is looked at only once it has waited this long, which spares the usual one a scan. */
const MIN_WAIT_MS = 10;
/** A longer one waits its turn. */
const MAX_SIGNAL_BYTES = 8 * 1024;

export class SignalPriority {
  /** Those that wait, and have no server on its way. */
  private readonly waiting = new Set<Client>();
  /** Whoever began to wait by then has been looked at. */
  private seenUntilMs = 0;

  tick(pools: Iterable<Pool>, nowMs: number): void {
    const { waiting } = this;
    for (const pool of pools) if (pool.hasWaiters) this.lookAt(pool, nowMs - MIN_WAIT_MS);
    this.seenUntilMs = nowMs - MIN_WAIT_MS;
    for (const client of waiting) {
      const { pool, waitNode } = client;
      const { excess } = pool.connectionLimits;
      if (!waitNode.queued) waiting.delete(client);
      // There may be a server that it was being kept from.
      else if (pool.waiters.restraintOn(client) !== undefined) pool.waiters.promote(waitNode);
      else if (excess >= 0 && excess < MAX_EXTRA_SERVERS + pool.spec.limits.reserveSize && !pool.paused) {
        waiting.delete(client);
        pool.waiters.promote(waitNode);
        pool.replacements.onOpening(client);
        pool.servers.add(packetFor(client));
        pool.connector.settle();
        pool.overfull = true;
      }
    }
  }

  private lookAt({ waiters }: Pool, untilMs: number): void {
    for (const waiter of waiters) {
      const { sinceMs } = waiter.waitNode;
      const fresh = sinceMs > this.seenUntilMs && sinceMs <= untilMs;
      if (fresh && waiter instanceof Client && signals(waiter)) this.waiting.add(waiter);
    }
  }
}

/** Whether the message that a client is held at belongs to such a statement. */
function signals({ input, session }: Client): boolean {
  const shape = heldStatement(input, session, MAX_SIGNAL_BYTES);
  return shape?.backends?.cancels === true || shape?.backends?.terminates === true;
}
