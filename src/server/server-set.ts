import { isDeepStrictEqual } from 'node:util';
import type { ServerCredentials } from '../auth/password-source.js';
import { CONSOLE_DATABASE, type Config, formatAddress } from '../config/config.js';
import type { Channel, Route } from '../io/channel.js';
import type { Runtime } from '../io/runtime.js';
import type { Settings } from '../session/settings.js';
import type { CloseReason } from '../stats/counters.js';
import { ErrorResponse, SqlState } from '../wire/error-response.js';
import { RICH_PARAMETER } from '../wire/rich.js';
import { runConnectQuery } from './baseline.js';
import { CancelRequest } from './cancel-request.js';
import type { Destination } from './destination.js';
import { HostRotation } from './host-rotation.js';
import { type LoginListener, ServerLogin } from './login.js';
import { learnOrigin } from './maintenance.js';
import { type LoginResult, Server, type ServerOwner } from './server.js';
import { closeIfSilent } from './timeouts.js';

/** A backend that was asked to exit counts toward the pool's size until it has, or for this long unless it was killed. */
const EXIT_GRACE_MS = 2_000;
/** A server that is no longer wanted gets this long to finish logging in, and so to be closed in good order. */
const ABANDONED_GRACE_MS = 500;
/** A backend ignores a cancel that finds it between statements, and code may catch one. The next comes within this. */
const MAX_CANCEL_INTERVAL_MS = 1_000;
/** Further cancel requests for one server are dropped. */
const MAX_CANCELS_PER_SERVER = 4;

export const IS_A_CONSOLE = ErrorResponse.of(
  'FATAL',
  SqlState.FeatureNotSupported,
  "the server is another pooler's console, which runs no SQL",
);

export interface ServerSetListener {
  /** Has the first look at a server that has logged in. */
  identify?(server: Server, done: () => void): void;
  /** Calls `accept` if a server that has logged in will do, and otherwise closes it. */
  vet(server: Server, accept: () => void): void;
  /** Has the last look at a server before it is used. */
  examine?(server: Server, done: () => void): void;
  onServerReady(server: Server): void;
  /** A server that was opened for SQL has turned out to be a pooler's console, and is closed. */
  onConsole?(login: Settings): void;
  onServerRefused(login: Settings, error: ErrorResponse): void;
  onServerGone?(server: Server, reason: CloseReason): void;
  /** `size` has fallen, by a failed login or by this server. */
  onRoom?(gone?: Server): void;
}

/** Whether a server with these start-up parameters is a walsender, on which the pooler can ask nothing. */
export function isReplication(login: Settings): boolean {
  return login.has('replication');
}

function refusesRich({ message }: ErrorResponse): boolean {
  return message.includes(RICH_PARAMETER);
}

/** Every connection that a pool has to PostgreSQL, from the attempt to open it until its backend is gone. */
export class ServerSet implements LoginListener, ServerOwner {
  readonly open = new Set<Server>();
  /** Those that are logging in, or have yet to tell their origin. */
  readonly opening = new Set<ServerLogin | Server>();
  credentials: ServerCredentials = { kind: 'none' };
  /** Whether the last login was to a pooler's console. Undefined before the first. */
  areConsoles: boolean | undefined;
  /** With the time at which each began to close. */
  private readonly closing = new Map<Server, number>();
  /** With the time after which each is given up, whatever the settings allow. */
  private readonly cancels = new Map<CancelRequest, number>();
  /** Those that were opening when they ceased to be wanted. No one is turned away for their failure. */
  private readonly abandoned = new WeakSet<ServerLogin | Server>();
  /** When each that has been killed is next sent a cancel. */
  private readonly cancelDueAtMs = new WeakMap<Server, number>();
  private readonly rotation = new HostRotation();
  /** For an attempt that follows others for the same server, why they failed. */
  private readonly failures = new WeakMap<ServerLogin, readonly ErrorResponse[]>();
  /** Whether something before the server, such as another pooler, refuses to be asked for rich messages. */
  private richRefused = false;

  constructor(
    private readonly runtime: Runtime,
    public destination: Destination,
    private readonly listener: ServerSetListener,
    private readonly own: Partial<Pick<Config, 'sessionFacts' | 'serverConnectTimeoutMs'>> = {},
  ) {}

  get size(): number {
    return this.opening.size + this.open.size + this.closing.size;
  }

  /** With cancel requests, which can outlast their servers. */
  get connections(): number {
    return this.size + this.cancels.size;
  }

  get closingCount(): number {
    return this.closing.size;
  }

  /** The login parameters of each server that is on its way. */
  expected(): Settings[] {
    return Array.from(this.opening, ({ login }) => login);
  }

  add(
    login: Settings,
    route: Route = this.rotation.next(this.destination),
    plain = this.richRefused,
  ): ServerLogin {
    const { sessionFacts = this.runtime.config.sessionFacts } = this.own;
    const source = plain || isReplication(login) ? 'probe' : sessionFacts;
    const attempt = new ServerLogin(
      this.runtime,
      this.destination,
      route,
      this.credentials,
      login,
      source,
      this,
    );
    this.opening.add(attempt);
    return attempt;
  }

  cancel(server: Server, done: () => void): void {
    server.afterCommit(() => this.sendCancel(server, done));
  }

  tick(nowMs: number): void {
    const { config } = this.runtime;
    const { serverConnectTimeoutMs = config.serverConnectTimeoutMs } = this.own;
    const late = (sinceMs: number, limitMs = serverConnectTimeoutMs): boolean =>
      limitMs > 0 && nowMs - sinceMs > limitMs;
    for (const attempt of this.opening) {
      const limitMs = this.abandoned.has(attempt) ? ABANDONED_GRACE_MS : serverConnectTimeoutMs;
      if (attempt instanceof ServerLogin && late(attempt.startedAtMs, limitMs))
        attempt.abort('server_connect_timeout');
      if (attempt instanceof Server && late(attempt.openedAtMs, limitMs))
        attempt.close('timeout', 'server_connect_timeout');
    }
    for (const [request, untilMs] of this.cancels) {
      const { startedAtMs } = request;
      if (nowMs > untilMs || late(startedAtMs) || late(startedAtMs, config.cancelWaitTimeoutMs))
        request.abort();
    }
    for (const [server, sinceMs] of this.closing) {
      if (server.killed) this.cancelAgain(server, sinceMs, nowMs);
      else if (nowMs - sinceMs > EXIT_GRACE_MS) server.destroy();
    }
    for (const server of this.open) {
      if (server.user === undefined) closeIfSilent(server, config, nowMs);
      else server.user.onTick?.(nowMs);
    }
  }

  /** Has each closed when it is next free. */
  markStale(): void {
    this.abandonOpening();
    for (const server of this.open) server.stale = true;
  }

  /** With those whose clients have left a statement running. */
  markKilled(): void {
    for (const server of [...this.open, ...this.closing.keys()]) server.killed = true;
  }

  /** Stops waiting for those that are on their way, whose host may be silent. */
  abandonOpening(): void {
    for (const member of this.opening) {
      member.stale = true;
      this.abandoned.add(member);
    }
  }

  /** Cancel requests still go out, since a backend that is busy does not notice that it has been closed. */
  closeAll(reason: CloseReason, detail: string): void {
    for (const request of this.cancels.keys()) this.cancels.set(request, request.startedAtMs + EXIT_GRACE_MS);
    for (const server of this.closing.keys()) server.killed = false;
    for (const member of [...this.opening, ...this.open]) {
      member.stale = true;
      if (member instanceof Server) member.close(reason, detail);
      else member.abort(detail);
    }
  }

  /** Closes them all without waiting for their backends, which may be out of reach. */
  dropAll(detail: string): void {
    this.closeAll('stale', detail);
    for (const server of this.closing.keys()) server.destroy();
  }

  onLoggedIn(attempt: ServerLogin, channel: Channel, result: LoginResult): void {
    const { runtime, listener } = this;
    const { connectQuery, database } = this.destination;
    const server = new Server(runtime.nextId(), channel, this, attempt.login, runtime.now(), result);
    server.stale = attempt.stale;
    // The error alone proves nothing, since it may quote a client's parameter.
    this.richRefused ||= this.failures.get(attempt)?.some(refusesRich) === true;
    if (this.abandoned.has(attempt)) this.abandoned.add(server);
    this.opening.delete(attempt);
    this.opening.add(server);
    const accept = (): void => {
      this.opening.delete(server);
      this.open.add(server);
      runtime.log[runtime.config.logConnections ? 'info' : 'debug'](this.logFields(server), 'server opened');
      listener.onServerReady(server);
    };
    const examine = (): void => (listener.examine ? listener.examine(server, accept) : accept());
    const prepare = connectQuery
      ? (): void => runConnectQuery(server, connectQuery, runtime.log, examine)
      : examine;
    const vet = (): void => listener.vet(server, prepare);
    this.areConsoles =
      database === CONSOLE_DATABASE && result.reported.get('server_version')?.endsWith('/bouncer') === true;
    if (isReplication(attempt.login)) accept();
    else if (this.areConsoles) {
      this.abandoned.add(server);
      server.close('stale', IS_A_CONSOLE.message);
      listener.onConsole?.(attempt.login);
    } else learnOrigin(server, () => (listener.identify ? listener.identify(server, vet) : vet()));
  }

  onLoginFailed(attempt: ServerLogin, error: ErrorResponse): void {
    const errors = [...(this.failures.get(attempt) ?? []), error];
    const { mode } = this.runtime.config.serverTls;
    const richRefused = attempt.source === 'auto' && refusesRich(error);
    const outdated =
      error.code === SqlState.InvalidPassword && !isDeepStrictEqual(attempt.credentials, this.credentials);
    // A token that is checked by PAM or LDAP is refused with 28000.
    const expired =
      error.code.startsWith('28') && attempt.fetched !== undefined && attempt.refused === undefined;
    let route: Route | undefined;
    if (!attempt.stale && (richRefused || outdated || expired)) route = attempt.route;
    else if (!attempt.stale)
      route = this.rotation.after(attempt, error, errors.length, this.destination, mode);
    this.opening.delete(attempt);
    if (route !== undefined) {
      this.runtime.log.debug(
        { server: formatAddress(attempt.route), cause: error.message },
        'trying another way',
      );
      const next = this.add(attempt.login, route, richRefused || attempt.source === 'probe');
      next.refused = expired ? attempt.fetched : attempt.refused;
      this.failures.set(next, errors);
      return;
    }
    // What a server said tells more than that another could not be reached.
    const telling = errors.findLast(({ code }) => code !== SqlState.ConnectionFailure) ?? error;
    if (!this.abandoned.has(attempt)) this.listener.onServerRefused(attempt.login, telling);
    this.listener.onRoom?.();
  }

  onServerClosing(server: Server, reason: CloseReason, detail: string): void {
    const { log, config } = this.runtime;
    this.closing.set(server, this.runtime.now());
    if (server.killed && !server.pending.empty && server.cancelsUnderWay === 0) this.cancel(server, () => {});
    if (this.opening.delete(server) && server.failure !== undefined && !this.abandoned.has(server))
      this.listener.onServerRefused(server.login, server.failure);
    if (!this.open.delete(server)) return;
    const level = server.user ? 'warn' : config.logDisconnections ? 'info' : 'debug';
    log[level]({ ...this.logFields(server), reason: detail }, 'server closed');
    this.listener.onServerGone?.(server, reason);
  }

  onServerClosed(server: Server): void {
    this.closing.delete(server);
    this.listener.onRoom?.(server);
  }

  logFields(server?: Server): { database: string; user: string; server: string } {
    const { address, database, user } = this.destination;
    return { database, user, server: formatAddress(server?.loginResult.route ?? address) };
  }

  private sendCancel(server: Server, done: () => void): void {
    if (server.cancelsUnderWay >= MAX_CANCELS_PER_SERVER) {
      done();
      return;
    }
    const channel = this.runtime.connect(server.loginResult.route);
    const request: CancelRequest = new CancelRequest(channel, server, this.runtime.now(), () => {
      this.cancels.delete(request);
      done();
    });
    this.cancels.set(request, Number.POSITIVE_INFINITY);
  }

  private cancelAgain(server: Server, closedAtMs: number, nowMs: number): void {
    if (server.cancelsUnderWay > 0 || nowMs < (this.cancelDueAtMs.get(server) ?? 0)) return;
    this.cancelDueAtMs.set(server, nowMs + Math.min(nowMs - closedAtMs, MAX_CANCEL_INTERVAL_MS));
    this.cancel(server, () => {});
  }
}
