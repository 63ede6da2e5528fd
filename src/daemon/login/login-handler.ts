import { type Outcome, rightsOf } from '../../admin/console/console.js';
import { ConsoleSession } from '../../admin/console/session.js';
import type { AdminState } from '../../admin/controls.js';
import type { Credentials } from '../../auth/credentials.js';
import { CONSOLE_DATABASE } from '../../config/config.js';
import { Client } from '../../frontend/client.js';
import { ReplicationProxy } from '../../frontend/replication-proxy.js';
import type { Channel } from '../../io/channel.js';
import type { Runtime } from '../../io/runtime.js';
import { leadsToConsole, mayLeadToConsole } from '../../pool/login/console-check.js';
import type { LoginStatus } from '../../pool/login/pending-logins.js';
import type { Pool } from '../../pool/pool.js';
import type { Pools } from '../../pool/pools.js';
import { NOT_A_WALSENDER } from '../../server/login.js';
import { Session } from '../../session/session.js';
import { Settings } from '../../session/settings.js';
import { startupSettings } from '../../session/startup-settings.js';
import { Refusal, SqlState } from '../../wire/error-response.js';
import { toText } from '../../wire/protocol.js';
import type { NetChannel } from '../net/net-channel.js';
import type { SupervisorService } from '../services.js';
import { authenticate, CountedRefusal, isOwner } from './authentication.js';
import { asIssued, peerOf, workerOf } from './cancel-key.js';
import { type Authenticated, ClientRegistry } from './client-registry.js';
import { Handshake, HungUp, type Login } from './handshake.js';
import { latestStatus, packStatus, type SentLoginStatus } from './login-status.js';
import { Peers } from './peers.js';
import { adjustParameters } from './startup-parameters.js';

/** Beyond max_client_conn, so that cancel requests and refusals get through. The oldest makes way. */
const SPARE_HANDSHAKES = 1_000;

const REPLICATION_VALUES = { logical: 'database', physical: 'true', none: NOT_A_WALSENDER };

/** Takes in one worker's new connections, and makes each a client, a console, a replication connection or a cancel. */
export class LoginHandler {
  readonly registry: ClientRegistry;
  readonly peers: Peers;
  readonly handshakes = new Set<Handshake>();
  /** Set once another process keeps the caps. It rejects with a Refusal. */
  askLeader: ((database: string, user: string) => Promise<void>) | undefined;

  constructor(
    private readonly runtime: Runtime,
    private readonly pools: Pools,
    private readonly supervisor: SupervisorService,
    private readonly adminState: () => AdminState,
    private readonly onCount: (connections: number) => void,
  ) {
    this.registry = new ClientRegistry(runtime, pools.sharedLimits, () => this.recount());
    this.peers = new Peers(runtime);
  }

  async receive(channel: NetChannel): Promise<void> {
    const { config } = this.runtime;
    const handshake = new Handshake(channel, config, this.runtime.now());
    const [oldest] = this.handshakes;
    if (oldest !== undefined && this.handshakes.size >= config.maxClientConn + SPARE_HANDSHAKES) {
      this.refuse(oldest, new Refusal(SqlState.TooManyConnections, 'too many connections are logging in'));
    }
    this.handshakes.add(handshake);
    this.recount();
    try {
      const request = await handshake.open();
      if (request.kind === 'cancel') {
        this.handshakes.delete(handshake);
        this.cancel(request.key, () => channel.destroy());
      } else {
        await this.logIn(handshake, request);
      }
      this.recount();
    } catch (error) {
      this.refuse(handshake, error);
    }
  }

  /** Calls `done` once the cancel has had its effect, on whichever pooler and worker. */
  cancel(key: Buffer, done: () => void): void {
    const { counterTable, config } = this.runtime;
    if (workerOf(key, counterTable.workers) === undefined) done();
    else if (this.cancelHere(key, done)) return;
    else if (config.peerId !== 0 && peerOf(key) !== config.peerId) this.peers.forward(key, done);
    else this.supervisor.cancel(new Uint8Array(key)).then(done, done);
  }

  /** Returns false, and never calls `done`, if no client of this worker has the key. */
  cancelHere(key: Buffer, done: () => void): boolean {
    const connection = this.registry.find(this.runtime.config.peerId === 0 ? key : asIssued(key));
    connection?.cancel(done);
    return connection !== undefined;
  }

  /** For a new client of another worker. */
  async loginStatus({ database, user, parameters }: Login): Promise<SentLoginStatus | undefined> {
    const pool = this.pools.find(database, user);
    if (pool === undefined || pool.paused) return undefined;
    const given = startupSettings(parameters);
    const status = await new Promise<LoginStatus>((resolve) =>
      pool.pendingLogins.reportStatus(given, resolve),
    );
    return packStatus(status, this.runtime.now());
  }

  tick(nowMs: number): void {
    const { clientLoginTimeoutMs } = this.runtime.config;
    this.peers.tick(nowMs);
    for (const handshake of this.handshakes) {
      if (clientLoginTimeoutMs === 0 || nowMs - handshake.startedAtMs < clientLoginTimeoutMs) break;
      this.refuse(handshake, new Refusal(SqlState.ProtocolViolation, 'client_login_timeout'));
    }
  }

  closeAll(reason: string): void {
    const refusal = new Refusal(SqlState.AdminShutdown, reason);
    for (const handshake of this.handshakes) this.refuse(handshake, refusal);
    this.registry.close(() => true, refusal.response);
    this.peers.closeAll();
  }

  private async logIn(handshake: Handshake, login: Login): Promise<void> {
    const { runtime, pools } = this;
    const { channel, from } = handshake;
    const toConsole = this.isConsole(login);
    if (!toConsole) this.registry.checkRoom();
    const { disabled } = this.adminState();
    const owner = toConsole && isOwner(channel, login.user);
    const credentials = await authenticate(handshake, login, { runtime, pools, toConsole, owner, disabled });
    const parameters = adjustParameters(login.parameters, runtime.config, () => channel.describe());
    const { kind, user, database, replication, longKey } = login;
    // A spread would make a new hidden class at every login.
    const client = { kind, user, database, replication, longKey, parameters, toConsole, owner, from };
    const asks = runtime.counterTable.workers > 1 && !toConsole && replication === 'none';
    const status = asks ? await this.askWorkers(client) : undefined;
    // A worker that has a greeting has had a real server.
    const inDoubt =
      !toConsole && status?.greeting === undefined && mayLeadToConsole(runtime.config, database);
    const toFarConsole = inDoubt && (await leadsToConsole(this.poolFor(client, credentials), handshake.gone));
    if (this.askLeader !== undefined && !toConsole) await this.askLeader(login.database, login.user);
    if (!this.handshakes.has(handshake)) return;

    const connection = toConsole
      ? this.admitConsole(channel, client)
      : this.admitToPool(channel, client, credentials, toFarConsole);
    this.handshakes.delete(handshake);
    handshake.finish((early, ended) => {
      if (connection instanceof Client) connection.start(early, status);
      else connection.start(early);
      if (ended) connection.onEnd();
    });
  }

  /** The name `pgtether` gives way to a database that a client may have meant. */
  private isConsole({ database, user }: Login): boolean {
    const { config } = this.runtime;
    if (database !== 'pgtether') return database === CONSOLE_DATABASE;
    return (
      !config.databases.has(database) &&
      (!config.databases.has('*') || rightsOf(config, { user }) !== undefined)
    );
  }

  private admitConsole(channel: Channel, login: Login & Authenticated): ConsoleSession {
    const { runtime, supervisor } = this;
    const { user, replication, parameters } = login;
    const operator = { user, owner: login.owner };
    if (rightsOf(runtime.config, operator) === undefined || replication !== 'none')
      throw new Refusal(SqlState.ProtocolViolation, 'not allowed');
    const run = (text: string): Promise<Outcome> => supervisor.command(text, operator);
    const name = toText(parameters.get('application_name') ?? '');
    return this.registry.admit(login, (info) => new ConsoleSession(channel, info, runtime.now, run, name));
  }

  private poolFor({ database, user }: Login, credentials: Credentials): Pool {
    const { shutdown, disabled } = this.adminState();
    if (shutdown !== undefined) throw new Refusal(SqlState.CannotConnectNow, 'server shutting down');
    if (disabled.includes(database))
      throw new Refusal(SqlState.ProtocolViolation, `database "${database}" is disabled`);
    return this.pools.get(database, user, credentials);
  }

  private admitToPool(
    channel: Channel,
    login: Login & Authenticated,
    credentials: Credentials,
    toFarConsole: boolean,
  ): Client | ReplicationProxy {
    const { registry, pools } = this;
    const { database, user, replication, parameters } = login;
    const pool = this.poolFor(login, credentials);
    if (replication !== 'none' || toFarConsole) {
      const packet = Settings.of([...parameters, ['replication', REPLICATION_VALUES[replication]]]);
      return registry.admit(login, (info) => new ReplicationProxy(channel, info, pool, packet));
    }
    const session = new Session(startupSettings(parameters));
    const successor = successorOf(pools, database, user, credentials);
    return registry.admit(
      login,
      (info) => new Client(channel, Object.assign(info, { successor, credentials }), pool, session),
    );
  }

  /** A login must not wait for a server only because all of them belong to other workers. */
  private async askWorkers(login: Login): Promise<LoginStatus | undefined> {
    const { worker } = this.runtime.counterTable;
    const pool = this.pools.find(login.database, login.user);
    if (pool?.pendingLogins.canGreet(startupSettings(login.parameters))) return undefined;
    const askedAtMs = this.runtime.now();
    return latestStatus(await this.supervisor.loginStatuses(worker, login), askedAtMs);
  }

  private refuse(handshake: Handshake, error: unknown): void {
    if (!this.handshakes.delete(handshake)) return;
    const { log, config } = this.runtime;
    this.recount();
    const reason = handshake.refuse(error);
    const { from, login, cause } = handshake;
    const who = { from, ...(login && { database: login.database, user: login.user }) };
    log[
      error instanceof HungUp || error instanceof CountedRefusal || !config.logPoolerErrors ? 'debug' : 'warn'
    ]({ ...who, reason, ...(cause && { cause }) }, 'login failed');
  }

  private recount(): void {
    this.onCount(this.handshakes.size + this.registry.size);
  }
}

/** Made apart from the login, so that it keeps nothing else of that alive. */
export function successorOf(
  pools: Pools,
  ...client: Parameters<Pools['successor']>
): () => ReturnType<Pools['successor']> {
  return () => pools.successor(...client);
}
