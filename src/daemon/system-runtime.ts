import { performance } from 'node:perf_hooks';
import { OutageLog } from '../io/outage-log.js';
import type { Runtime } from '../io/runtime.js';
import { beginTurn, endTurn } from '../io/send-buffer.js';
import type { NameCache } from './net/name-cache.js';
import { transportOf } from './net/transports.js';
import { writeBatch } from './net/write-batch.js';

/** The account that numbers clients and servers. */
export const IDS = 'ids';

/** Real sockets and the real clock. */
export function systemRuntime(
  given: Pick<
    Runtime,
    'config' | 'log' | 'counterTable' | 'statistics' | 'wakeWorkers' | 'fetchPassword' | 'coordinator'
  >,
  names: NameCache,
): Runtime {
  const { log, counterTable } = given;
  const ids = counterTable.open([IDS], true).shared;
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
  const runtime: Runtime = {
    ...given,
    outages: new OutageLog(log, () => runtime.now()),
    nextId: () => (Atomics.add(ids, 0, 1) >>> 0) + 1,
    now: () => performance.now(),
    connect: (route) => transportOf(runtime.config).dial(route, runtime.config, names),
    defer,
    hurry: () => writeBatch.hurry(),
    schedule: (delayMs, callback) => void setTimeout(defer, delayMs, callback).unref(),
  };
  return runtime;
}
