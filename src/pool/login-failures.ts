/**
 * What a pool does when a server cannot be opened: who waits, who is turned away, and when the next attempt comes.
 *
 * A failure counts against one start-up packet, so that a client's bad parameter is its own affair. Only a wrong password
 * counts against all. While any worker has servers, PostgreSQL is up: clients wait, and an attempt comes every second.
 * So they do for server_restart_wait after a host has gone down.
 * Otherwise they get the error, and for server_login_retry they get it with no attempt, unless what failed has changed.
 */

import { isDeepStrictEqual } from 'node:util';
import { credentialsFromSecret } from '../auth/credentials.js';
import { isSource, type ServerCredentials } from '../auth/password-source.js';
import { formatAddress } from '../config/config.js';
import { cachedMessage } from '../io/outage-log.js';
import { packetFor } from '../server/history.js';
import { isReplication } from '../server/server-set.js';
import { ANY_GENERATION } from '../session/generation.js';
import type { Settings } from '../session/settings.js';
import { type ErrorResponse, SqlState } from '../wire/error-response.js';
import { toBytes } from '../wire/protocol.js';
import type { Logins } from './login/logins.js';
import type { PendingLogins } from './login/pending-logins.js';
import type { PoolCore } from './pool-core.js';
import { entryOf } from './pool-spec.js';
import type { Waiter } from './wait-queue.js';

interface Pool extends PoolCore {
  readonly logins: Logins;
  readonly pendingLogins: PendingLogins;
}

/** After a server refused one more connection, those that are open must do for this long. */
export const RETRY_DELAY_MS = 1_000;
/** Beyond this many start-up packets, the oldest failure is forgotten. */
const MAX_FAILURES = 256;
/** Once a server has been closed to make room, and in vain, this many attempts fail before the next is. */
const ATTEMPTS_PER_CLOSED_SERVER = 10;

/** What is at fault. 'capacity' and 'access' are those of the pool's user on its database. */
type Cause = 'host' | 'capacity' | 'access' | 'password' | 'database' | 'packet';

interface Failure {
  readonly cause: Cause;
  readonly atMs: number;
  /** What clients are told without an attempt, during server_login_retry. */
  cached?: ErrorResponse;
  /** Whether clients wait, and so only a delay keeps the next attempt from following at once. */
  delayed: boolean;
  /** If either changes, the next attempt may succeed. */
  readonly credentials: ServerCredentials;
  readonly changes: number;
}

export class LoginFailures {
  /** Why the last server could not be opened, if none has been since. */
  latest: ErrorResponse | undefined;
  /** By the key of the packet. That of a wrong password has none. */
  private readonly failures = new Map<string | undefined, Failure>();
  private ceilingUntilMs = 0;
  /** Since a server was last opened: how many there were when the ceiling was set, and the failures with fewer. */
  private openAtCeiling = 0;
  private vainAttempts = 0;

  constructor(private readonly pool: Pool) {}

  /** Whether some clients are turned away without an attempt. */
  get caching(): boolean {
    return this.failures.size > 0 && [...this.failures.values()].some((each) => this.isCached(each));
  }

  /** After a failure, attempts come one at a time, so that no worker gives up servers for places that cannot be filled. */
  mayOpenFor(waiter: Waiter): boolean {
    const failure = this.failures.size > 0 ? this.find(packetFor(waiter)) : undefined;
    if (failure === undefined) return true;
    const delayed = failure.delayed && this.ageOf(failure) < RETRY_DELAY_MS;
    return !delayed && !this.isCached(failure) && this.pool.servers.opening.size === 0;
  }

  /** The same, for a server that no client waits for. */
  mayOpen(packet: Settings): boolean {
    const failure = this.find(packet);
    return failure === undefined || this.ageOf(failure) >= this.backOffMs;
  }

  /** Gives the cached error to those of the waiters that no open server can serve. */
  refuseCached(waiters: readonly Waiter[]): void {
    const { pool } = this;
    for (const waiter of waiters) {
      const failure = waiter.waitNode.queued ? this.find(packetFor(waiter)) : undefined;
      if (failure?.cached === undefined || !this.isCached(failure) || pool.canServe(waiter)) continue;
      // One that has logged in waits for the open servers, or for the new password.
      const served =
        failure.cause === 'password' &&
        !pool.spec.standby &&
        (pool.servers.open.size > 0 || this.isServedElsewhere('password'));
      if (served && waiter.session.generation !== undefined) continue;
      pool.withdraw(waiter);
      waiter.onRefused(failure.cached);
    }
  }

  onRefused(login: Settings, error: ErrorResponse): void {
    const { pool } = this;
    const { runtime, servers, gate } = pool;
    const cause = causeOf(login, error);
    const { host, kind } = this.outageKeys(login);
    const fields = servers.logFields();
    if (cause === 'host') runtime.outages.onFailure(host, { server: host }, error.message, fields);
    else runtime.outages.onFailure(kind, fields, error.message);
    this.latest = error;
    if (cause === 'access' || cause === 'password' || cause === 'database') pool.logins.doubt();
    const failure = this.record(login, cause);
    const cachedError = error.with('M', toBytes(cachedMessage(error.message)));
    if (cause === 'password') failure.cached = cachedError;

    if (pool.pendingLogins.onRefused(login, error)) return;
    if (lacksRoom(error) && this.lowerCeiling()) return;
    if (this.isWorthWaiting(login, cause) || (cause === 'host' && this.mayBeRestarting(host))) {
      failure.delayed = true;
    } else if (gate?.isPassing(error, login)) {
      pool.connector.holdOff();
    } else {
      // A missing database is often created by the very client that was refused, and nothing else would tell of that.
      if (cause !== 'database' && gate === undefined && !this.isDisproved(cause))
        failure.cached = cachedError;
      pool.refuse(error, login);
      failure.delayed = [...pool.waiters].some((waiter) => packetFor(waiter).key === login.key);
    }
  }

  /** Returns whether that ends a failure. */
  onOpened(login: Settings): boolean {
    const { failures } = this;
    const before = failures.size;
    for (const key of Object.values(this.outageKeys(login))) this.pool.runtime.outages.onSuccess(key);
    this.pool.runtime.outages.reached.add(this.outageKeys(login).host);
    this.latest = undefined;
    this.openAtCeiling = this.vainAttempts = 0;
    failures.delete(login.key);
    if (!isReplication(login))
      for (const [key, { cause }] of failures) if (cause !== 'packet') failures.delete(key);
    return failures.size < before;
  }

  /** The pool's last server has gone, so there is none to wait for. */
  stopDelaying(): void {
    for (const failure of this.failures.values()) failure.delayed = false;
  }

  forget(): void {
    this.failures.clear();
  }

  tick(nowMs: number): void {
    if (nowMs >= this.ceilingUntilMs) this.pool.connectionLimits.sharedLimit.setCeiling(0);
    for (const [key, failure] of this.failures)
      if (this.ageOf(failure) > this.backOffMs + RETRY_DELAY_MS) this.failures.delete(key);
  }

  private get backOffMs(): number {
    return Math.max(RETRY_DELAY_MS, this.pool.runtime.config.serverLoginRetryMs);
  }

  private ageOf({ atMs }: Failure): number {
    return this.pool.runtime.now() - atMs;
  }

  private isCached(failure: Failure): boolean {
    const { serverLoginRetryMs } = this.pool.runtime.config;
    // Nothing would tell that a command or a file has a new password.
    const limitMs = isSource(failure.credentials) && failure.cause !== 'host' ? RETRY_DELAY_MS : Infinity;
    return failure.cached !== undefined && this.ageOf(failure) < Math.min(serverLoginRetryMs, limitMs);
  }

  /** Whether an open server, on any worker, shows that such a failure is likely to pass. */
  private isDisproved(cause: Cause): boolean {
    return mayPass(cause) && this.pool.connectionLimits.sharedLimit.open > 0;
  }

  private isWorthWaiting(login: Settings, cause: Cause): boolean {
    const { servers, logins, spec, waiters } = this.pool;
    // A read that no open server of a replica fits is better off on the primary.
    if (spec.standby && ![...waiters].every((waiter) => this.pool.canServe(waiter))) return false;
    const open = [...servers.open].filter(({ generation }) => !logins.isOutdated(generation));
    const packets = [...open.map((server) => server.login), ...servers.expected()];
    return this.isServedElsewhere(cause) || packets.some(({ key }) => key === login.key);
  }

  /** A host that has never answered is more likely a mistake, of which the client is told at once. Replicas have their own rules. */
  private mayBeRestarting(host: string): boolean {
    const { runtime, waiters, gate, spec } = this.pool;
    const { outages, config } = runtime;
    if (gate !== undefined || spec.standby || outages.ageOf(host) >= config.serverRestartWaitMs) return false;
    // A client may have been let in by another worker's server.
    return (
      outages.reached.has(host) ||
      [...waiters].some(
        ({ session }) => session.generation !== undefined && session.generation !== ANY_GENERATION,
      )
    );
  }

  /** Whether another worker has servers, and clients here have something to wait for. */
  private isServedElsewhere(cause: Cause): boolean {
    const { spec, runtime, connectionLimits } = this.pool;
    if (spec.standby || connectionLimits.sharedLimit.openElsewhere === 0) return false;
    if (cause !== 'password') return mayPass(cause);
    // A reload brings a password of the configuration. One that came from a client comes only when clients connect again.
    const { config } = runtime;
    const secret = entryOf(config, spec.database)?.password ?? config.secrets.get(spec.destination.user);
    return isSource(this.pool.servers.credentials) || credentialsFromSecret(secret).kind !== 'none';
  }

  /** There is no room for one more. Returns whether other workers have servers, whose places must then do. */
  private lowerCeiling(): boolean {
    const { connectionLimits, connector, runtime } = this.pool;
    const { sharedLimit } = connectionLimits;
    if (sharedLimit.used === connectionLimits.held) return false;
    if (sharedLimit.open < this.openAtCeiling && ++this.vainAttempts % ATTEMPTS_PER_CLOSED_SERVER !== 0) {
      sharedLimit.setCeiling(0);
      return false;
    }
    connector.settle();
    sharedLimit.setCeiling(sharedLimit.used);
    this.openAtCeiling = sharedLimit.open;
    this.ceilingUntilMs = runtime.now() + RETRY_DELAY_MS;
    return true;
  }

  private record(login: Settings, cause: Cause): Failure {
    const { failures } = this;
    const { runtime, servers, logins } = this.pool;
    const key = cause === 'password' ? undefined : login.key;
    const [oldest] = failures.keys();
    if (!failures.delete(key) && failures.size >= MAX_FAILURES) failures.delete(oldest);
    const failure = {
      cause,
      atMs: runtime.now(),
      delayed: false,
      credentials: servers.credentials,
      changes: logins.changes,
    };
    failures.set(key, failure);
    return failure;
  }

  private find(packet: Settings): Failure | undefined {
    return (isReplication(packet) ? undefined : this.current(undefined)) ?? this.current(packet.key);
  }

  private current(key: string | undefined): Failure | undefined {
    const { servers, logins } = this.pool;
    const failure = this.failures.get(key);
    if (failure === undefined) return undefined;
    const changed =
      failure.changes !== logins.changes ||
      !isDeepStrictEqual(failure.credentials, servers.credentials) ||
      (failure.cached !== undefined && this.isDisproved(failure.cause));
    if (changed) this.failures.delete(key);
    return changed ? undefined : failure;
  }

  private outageKeys(login: Settings): { readonly host: string; readonly kind: string } {
    const { address, database, user } = this.pool.servers.destination;
    const host = formatAddress(address);
    return { host, kind: [host, database, user, login.key].join('\0') };
  }
}

function causeOf(login: Settings, error: ErrorResponse): Cause {
  const { code } = error;
  // A walsender has slots, rules and a privilege of its own.
  if (isReplication(login)) return 'packet';
  if (code === SqlState.InvalidPassword) return 'password';
  if (code === SqlState.InvalidCatalogName) return 'database';
  if (/^(?:08006|57P0)/.test(code)) return 'host';
  if (code.startsWith('53')) return 'capacity';
  // The same code refuses a parameter that the user may not set.
  const denied =
    code === SqlState.InsufficientPrivilege && (login.size === 0 || error.field('R') === 'CheckMyDatabase');
  return denied || /^(?:28|55000)/.test(code) ? 'access' : 'packet';
}

/** Whether closing another server would help: PostgreSQL has no slot left, or this process no descriptor. */
function lacksRoom({ code, message }: ErrorResponse): boolean {
  return code === SqlState.ConnectionFailure
    ? /\bE[MN]FILE\b/.test(message)
    : code === SqlState.TooManyConnections;
}

function mayPass(cause: Cause): boolean {
  return cause === 'host' || cause === 'capacity' || cause === 'access';
}
