/** The limits on how long a client may take. Each ends its connection, with the words that PgBouncer uses. */

import type { Config, Timeouts } from '../config/config.js';
import { ErrorResponse, SqlState } from '../wire/error-response.js';
import { Status } from '../wire/protocol.js';
import type { Server } from './server.js';

const PHRASES: Readonly<Record<keyof Timeouts, string>> = {
  queryTimeoutMs: 'query timeout',
  idleTransactionTimeoutMs: 'idle transaction timeout',
  transactionTimeoutMs: 'transaction timeout',
  clientIdleTimeoutMs: 'client_idle_timeout',
};

/** Returns the error, if this user's limit has been passed. */
export function overdue(
  config: Config,
  user: string,
  limit: keyof Timeouts,
  elapsedMs: number,
): ErrorResponse | undefined {
  const limitMs = config.users.get(user)?.[limit] ?? config[limit];
  return limitMs > 0 && elapsedMs > limitMs
    ? ErrorResponse.of('FATAL', SqlState.ProtocolViolation, PHRASES[limit])
    : undefined;
}

/** For the client that has this server. To be called at every tick. */
export function overdueOn(server: Server, user: string, nowMs: number): ErrorResponse | undefined {
  const { stopwatch, status, pending, home } = server;
  const { config } = home.runtime;
  const latestMs = stopwatch.latestMs(nowMs);
  const quietMs = stopwatch.quietMs(nowMs);
  const idleInTransaction = pending.empty && status !== Status.Idle && !stopwatch.running;
  return (
    overdue(config, user, 'transactionTimeoutMs', nowMs - stopwatch.transactionSinceMs) ??
    (stopwatch.running && !pending.empty ? overdue(config, user, 'queryTimeoutMs', latestMs) : undefined) ??
    // The stopwatch does not run for a lone Parse, applied settings or a probe.
    overdue(config, user, 'queryTimeoutMs', server.silenceMs(nowMs)) ??
    (idleInTransaction ? overdue(config, user, 'idleTransactionTimeoutMs', quietMs) : undefined)
  );
}

/**
 * For a server that works for the pooler itself. Clients may be waiting for that, with no timeout running.
 * A short query_timeout must not keep a large catalog from ever being read, so it has as long as a login at least.
 */
export function closeIfSilent(server: Server, config: Config, nowMs: number): void {
  const { queryTimeoutMs, serverConnectTimeoutMs } = config;
  if (queryTimeoutMs > 0 && server.silenceMs(nowMs) > Math.max(queryTimeoutMs, serverConnectTimeoutMs))
    server.close('timeout', 'it has stopped answering (query_timeout)');
}
