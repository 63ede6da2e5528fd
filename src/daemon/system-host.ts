import type { Host } from '../pool/host.js';
import { beginTurn, endTurn } from '../pool/outbox.js';
import { dial } from './dialer.js';
import type { NameCache } from './name-cache.js';
import { writeBatch } from './write-batch.js';

/** Real sockets and the real clock. */
export function systemHost(
  given: Pick<Host, 'config' | 'log' | 'accounts' | 'statistics' | 'nudge' | 'coordinator'>,
  names: NameCache,
): Host {
  const { log, accounts } = given;
  const ids = accounts.open(['ids'], true).shared;
  const defer = (callback: () => void): void =>
    writeBatch.beforeSending(() => {
      beginTurn();
      try {
        callback();
      } catch (error) {
        log.error({ err: error }, 'internal error');
      }
      endTurn();
    });
  const host: Host = {
    ...given,
    nextId: () => (Atomics.add(ids, 0, 1) >>> 0) + 1,
    now: () => performance.now(),
    connect: (route) => dial(route, host.config, names),
    defer,
    hurry: () => writeBatch.hurry(),
    schedule: (delayMs, callback) => void setTimeout(defer, delayMs, callback).unref(),
  };
  return host;
}
