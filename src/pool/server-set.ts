import type { Credentials } from '../auth/credentials.js';
import { type Config, formatAddress } from '../config/config.js';
import type { Settings } from '../session/settings.js';
import type { ErrorResponse } from '../wire/error-response.js';
import { RICH_PARAMETER } from '../wire/rich.js';
import { CancelRequest } from './cancel-request.js';
import { learnOrigin } from './errands.js';
import type { Channel, Host } from './host.js';
import { type Greeting, Server, type ServerOwner } from './server.js';
import { type Destination, type LoginListener, ServerLogin } from './server-login.js';

/** A backend that was asked to exit counts toward the pool's size until it has, or for this long. */
const EXIT_GRACE_MS = 2_000;
/** Further cancel requests for one server are dropped. */
const MAX_CANCELS_PER_SERVER = 4;

export interface ServerSetListener {
  /** Calls `accept` if a server that has logged in will do, and otherwise closes it. */
  vet(server: Server, accept: () => void): void;
  onServerReady(server: Server): void;
  onServerRefused(login: Settings, error: ErrorResponse): void;
  onServerGone(server: Server): void;
  /** `size` has fallen. */
  onRoom(): void;
}

/** Every connection that a pool has to PostgreSQL, from the attempt to open it until its backend is gone. */
export class ServerSet implements LoginListener, ServerOwner {
  readonly open = new Set<Server>();
  credentials: Credentials = { kind: 'none' };
  /** Those that are logging in, or have yet to tell their origin. */
  private readonly opening = new Set<ServerLogin | Server>();
  /** With the time at which each began to close. */
  private readonly closing = new Map<Server, number>();
  private readonly cancels = new Set<CancelRequest>();
  /** Whether something before the server, such as another pooler, refuses to be asked for rich messages. */
  private richRefused = false;

  constructor(
    private readonly host: Host,
    private readonly config: Config,
    public destination: Destination,
    private readonly listener: ServerSetListener,
  ) {}

  get size(): number {
    return this.opening.size + this.open.size + this.closing.size;
  }

  get closingCount(): number {
    return this.closing.size;
  }

  /** The login parameters of each server that is on its way. */
  expected(): Settings[] {
    return Array.from(this.opening, ({ login }) => login);
  }

  add(login: Settings): void {
    const source = this.richRefused ? 'probe' : this.config.sessionFacts;
    this.opening.add(new ServerLogin(this.host, this.destination, this.credentials, login, source, this));
  }

  cancel(server: Server, done: () => void): void {
    if (server.cancelsUnderWay >= MAX_CANCELS_PER_SERVER) {
      done();
      return;
    }
    const channel = this.host.connect(this.destination.address);
    const request: CancelRequest = new CancelRequest(channel, server, this.host.now(), () => {
      this.cancels.delete(request);
      done();
    });
    this.cancels.add(request);
  }

  tick(nowMs: number): void {
    const { serverConnectTimeoutMs } = this.config;
    const late = (sinceMs: number): boolean =>
      serverConnectTimeoutMs > 0 && nowMs - sinceMs > serverConnectTimeoutMs;
    for (const attempt of this.opening) {
      if (attempt instanceof ServerLogin && late(attempt.startedAtMs))
        attempt.abort('server_connect_timeout');
      if (attempt instanceof Server && late(attempt.openedAtMs)) attempt.close('server_connect_timeout');
    }
    for (const request of this.cancels) if (late(request.startedAtMs)) request.abort();
    for (const [server, sinceMs] of this.closing) if (nowMs - sinceMs > EXIT_GRACE_MS) server.destroy();
    for (const server of this.open) server.tenant?.onTick(nowMs);
  }

  closeAll(reason: string): void {
    for (const request of this.cancels) request.abort();
    for (const member of [...this.opening, ...this.open]) {
      if (member instanceof Server) member.close(reason);
      else member.abort(reason);
    }
  }

  /** Closes them all without waiting for their backends, which may be out of reach. */
  dropAll(reason: string): void {
    this.closeAll(reason);
    for (const server of this.closing.keys()) server.destroy();
  }

  onLoggedIn(attempt: ServerLogin, channel: Channel, greeting: Greeting): void {
    const server = new Server(channel, this, attempt.login, this.host.now(), greeting);
    this.opening.delete(attempt);
    this.opening.add(server);
    const accept = (): void => {
      this.opening.delete(server);
      this.open.add(server);
      this.host.log.debug(this.logFields(), 'server opened');
      this.listener.onServerReady(server);
    };
    learnOrigin(server, () => this.listener.vet(server, accept));
  }

  onLoginFailed(attempt: ServerLogin, error: ErrorResponse): void {
    this.opening.delete(attempt);
    if (attempt.source === 'auto' && error.message.includes(RICH_PARAMETER)) this.richRefused = true;
    else this.listener.onServerRefused(attempt.login, error);
    this.listener.onRoom();
  }

  onServerClosing(server: Server, reason: string): void {
    this.closing.set(server, this.host.now());
    if (this.opening.delete(server) && server.failure !== undefined)
      this.listener.onServerRefused(server.login, server.failure);
    if (!this.open.delete(server)) return;
    this.host.log[server.tenant ? 'warn' : 'debug']({ ...this.logFields(), reason }, 'server closed');
    this.listener.onServerGone(server);
  }

  onServerClosed(server: Server): void {
    this.closing.delete(server);
    this.listener.onRoom();
  }

  logFields(): object {
    const { address, database, user } = this.destination;
    return { database, user, server: formatAddress(address) };
  }
}
