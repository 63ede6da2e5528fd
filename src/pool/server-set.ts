import type { Credentials } from '../auth/credentials.js';
import type { Config, FactsSource } from '../config/config.js';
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
  /** Where the facts of the newest server come from. */
  source: Exclude<FactsSource, 'auto'> | undefined;

  constructor(
    private readonly host: Host,
    private readonly config: Config,
    private readonly destination: Destination,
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

  onLoggedIn(attempt: ServerLogin, channel: Channel, greeting: Greeting): void {
    const server = new Server(channel, this, attempt.login, this.host.now(), greeting);
    this.opening.delete(attempt);
    this.opening.add(server);
    const source = server.facts === undefined ? 'probe' : 'module';
    if (source !== this.source) this.host.log.info({ ...this.fields(), source }, 'session facts');
    this.source = source;
    learnOrigin(server, () => {
      this.opening.delete(server);
      this.open.add(server);
      this.host.log.debug(this.fields(), 'server opened');
      this.listener.onServerReady(server);
    });
  }

  onLoginFailed(attempt: ServerLogin, error: ErrorResponse): void {
    this.opening.delete(attempt);
    if (attempt.source === 'auto' && error.message.includes(RICH_PARAMETER)) this.richRefused = true;
    else this.refused(attempt.login, error);
    this.listener.onRoom();
  }

  onServerClosing(server: Server, reason: string): void {
    this.closing.set(server, this.host.now());
    if (this.opening.delete(server) && server.failure !== undefined)
      this.refused(server.login, server.failure);
    if (!this.open.delete(server)) return;
    this.host.log[server.tenant ? 'warn' : 'debug']({ ...this.fields(), reason }, 'server closed');
    this.listener.onServerGone(server);
  }

  onServerClosed(server: Server): void {
    this.closing.delete(server);
    this.listener.onRoom();
  }

  private refused(login: Settings, error: ErrorResponse): void {
    this.host.log.warn({ ...this.fields(), cause: error.message }, 'could not open a server');
    this.listener.onServerRefused(login, error);
  }

  private fields(): object {
    return { database: this.destination.database, user: this.destination.user };
  }
}
