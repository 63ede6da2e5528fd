import { rightsOf } from '../../admin/console/console.js';
import { ConsoleSession } from '../../admin/console/session.js';
import type { AdminState } from '../../admin/controls.js';
import { formatAddress } from '../../config/config.js';
import { Client } from '../../frontend/client.js';
import { ReplicationProxy } from '../../frontend/replication-proxy.js';
import type { Channel } from '../../io/channel.js';
import type { Runtime } from '../../io/runtime.js';
import type { Word } from '../../pool/login/newcomers.js';
import type { Pools } from '../../pool/pools.js';
import { Session } from '../../session/session.js';
import { Settings } from '../../session/settings.js';
import { startupSettings } from '../../session/startup-settings.js';
import { Refusal, SqlState } from '../../wire/error-response.js';
import { toText } from '../../wire/protocol.js';
import type { SocketChannel } from '../net/socket-channel.js';
import type { Newcomer, SupervisorService } from '../services.js';
import { bestWord, packWord, type SentWord } from '../word.js';
import { authenticate, CountedRefusal, type Identity } from './authentication.js';
import { asIssued, peerOf, workerOf } from './cancel-key.js';
import { ClientRegistry, type Particulars } from './client-registry.js';
import { Handshake, HungUp, type Login } from './handshake.js';
import { Peers } from './peers.js';
import { adjustParameters } from './startup-parameters.js';

/** Beyond max_client_conn, so that cancel requests and refusals get through. The oldest makes way. */
const SPARE_HANDSHAKES = 1_000;

/** Takes in one worker's new connections, and makes each a client, a console, a replication connection or a cancel. */
export class LoginHandler {
  readonly registry: ClientRegistry;
  readonly peers: Peers;
  readonly handshakes = new Set<Handshake>();

  constructor(
    private readonly runtime: Runtime,
    private readonly pools: Pools,
    private readonly supervisor: SupervisorService,
    private readonly standing: () => AdminState,
    private readonly onCount: (connections: number) => void,
  ) {
    this.registry = new ClientRegistry(runtime, pools.sharedLimits, () => this.recount());
    this.peers = new Peers(runtime);
  }

  async receive(channel: SocketChannel): Promise<void> {
    const { config } = this.runtime;
    const { remote, local } = channel.describe();
    const from = remote ? formatAddress(remote) : local ? 'unknown' : 'unix';
    const handshake = new Handshake(channel, config, this.runtime.now());
    const [oldest] = this.handshakes;
    if (oldest !== undefined && this.handshakes.size >= config.maxClientConn + SPARE_HANDSHAKES) {
      this.turnAway(oldest, new Refusal(SqlState.TooManyConnections, 'too many connections are logging in'));
    }
    this.handshakes.add(handshake);
    this.recount();
    handshake.who = { from };
    try {
      const arrival = await handshake.open();
      if (arrival.kind === 'cancel') {
        this.handshakes.delete(handshake);
        this.cancel(arrival.key, () => channel.destroy());
      } else {
        handshake.who = { from, database: arrival.database, user: arrival.user };
        await this.logIn(handshake, arrival, from);
      }
      this.recount();
    } catch (error) {
      this.turnAway(handshake, error);
    }
  }

  /** Calls `done` once the cancel has had its effect, on whichever pooler and worker. */
  cancel(key: Buffer, done: () => void): void {
    const { counterTable, config } = this.runtime;
    const worker = workerOf(key);
    if (worker === undefined) done();
    else if (config.peerId !== 0 && peerOf(key) !== config.peerId) this.peers.forward(key, done);
    else if (worker !== counterTable.worker)
      this.supervisor.cancel(worker, new Uint8Array(key)).then(done, done);
    else (this.registry.find(config.peerId === 0 ? key : asIssued(key)) ?? NO_ONE).cancel(done);
  }

  /** For a new client of another worker. */
  async wordOn({ database, user, parameters }: Newcomer): Promise<SentWord | undefined> {
    const pool = this.pools.find(database, user);
    if (pool === undefined || pool.paused) return undefined;
    const given = startupSettings(parameters);
    const word = await new Promise<Word>((resolve) => pool.newcomers.giveWord(given, resolve));
    return packWord(word, this.runtime.now());
  }

  tick(nowMs: number): void {
    const { clientLoginTimeoutMs } = this.runtime.config;
    this.peers.tick(nowMs);
    for (const handshake of this.handshakes) {
      if (clientLoginTimeoutMs === 0 || nowMs - handshake.startedAtMs < clientLoginTimeoutMs) break;
      this.turnAway(handshake, new Refusal(SqlState.ProtocolViolation, 'client_login_timeout'));
    }
  }

  closeAll(reason: string): void {
    const refusal = new Refusal(SqlState.AdminShutdown, reason);
    for (const handshake of this.handshakes) this.turnAway(handshake, refusal);
    this.registry.close(() => true, refusal.response);
    this.peers.closeAll();
  }

  private async logIn(handshake: Handshake, login: Login, from: string): Promise<void> {
    const { runtime, pools } = this;
    const { channel } = handshake;
    const { database, replication, longKey } = login;
    const toConsole = this.isConsole(login);
    if (!toConsole) this.registry.checkRoom();
    const identity = await authenticate(handshake, login, { runtime, pools, toConsole });
    const { user } = identity;
    const parameters = adjustParameters(login.parameters, runtime.config, () => channel.describe());
    const plain = !toConsole && replication === 'none';
    const word = plain ? await this.consultWorkers({ database, user, parameters }) : undefined;
    if (!this.handshakes.has(handshake)) return;

    const particulars = { database, user, replication, toConsole, longKey, from };
    const { early, ended } = handshake.finish();
    const guest = toConsole
      ? this.admitConsole(channel, particulars, toText(parameters.get('application_name') ?? ''))
      : this.admitToPool(channel, particulars, identity, parameters);
    this.handshakes.delete(handshake);
    if (guest instanceof Client) guest.start(early, word);
    else guest.start(early);
    if (ended) guest.onEnd();
  }

  /** The name `pgtether` gives way to a database that a client may have meant. */
  private isConsole({ database, user }: Login): boolean {
    const { config } = this.runtime;
    if (database !== 'pgtether') return database === 'pgbouncer';
    return (
      !config.databases.has(database) && (!config.databases.has('*') || rightsOf(config, user) !== undefined)
    );
  }

  private admitConsole(channel: Channel, particulars: Particulars, applicationName: string): ConsoleSession {
    const { user } = particulars;
    if (rightsOf(this.runtime.config, user) === undefined || particulars.replication !== 'none')
      throw new Refusal(SqlState.ProtocolViolation, 'not allowed');
    return this.registry.admit(
      particulars,
      (admission) =>
        new ConsoleSession(
          channel,
          admission,
          this.runtime.now,
          (text) => this.supervisor.command(text, user),
          applicationName,
        ),
    );
  }

  private admitToPool(
    channel: Channel,
    particulars: Particulars,
    { user, credentials }: Identity,
    parameters: ReadonlyMap<string, string>,
  ): Client | ReplicationProxy {
    const { registry, pools } = this;
    const { database, replication } = particulars;
    const { shutdown, disabled } = this.standing();
    if (shutdown !== undefined) throw new Refusal(SqlState.CannotConnectNow, 'server shutting down');
    if (disabled.includes(database))
      throw new Refusal(SqlState.ProtocolViolation, `database "${database}" is disabled`);
    const pool = pools.get(database, user, credentials);
    if (replication !== 'none') {
      const login = Settings.of([
        ...parameters,
        ['replication', replication === 'logical' ? 'database' : 'true'],
      ]);
      return registry.admit(
        particulars,
        (admission) => new ReplicationProxy(channel, admission, pool, login),
      );
    }
    const session = new Session(startupSettings(parameters));
    const successor = successorOf(pools, database, user, credentials);
    return registry.admit(
      particulars,
      (admission) => new Client(channel, Object.assign(admission, { successor }), pool, session),
    );
  }

  /** A login must not wait for a server only because all of them belong to other workers. */
  private async consultWorkers(newcomer: Newcomer): Promise<Word | undefined> {
    const { workers, worker } = this.runtime.counterTable;
    const pool = this.pools.find(newcomer.database, newcomer.user);
    if (workers === 1 || pool?.newcomers.canWelcome(startupSettings(newcomer.parameters))) return undefined;
    const askedAtMs = this.runtime.now();
    return bestWord(await this.supervisor.wordsOn(worker, newcomer), askedAtMs);
  }

  private turnAway(handshake: Handshake, error: unknown): void {
    if (!this.handshakes.delete(handshake)) return;
    const { log, config } = this.runtime;
    this.recount();
    const reason = handshake.refuse(error);
    log[
      error instanceof HungUp || error instanceof CountedRefusal || !config.logPoolerErrors ? 'debug' : 'warn'
    ]({ ...handshake.who, reason }, 'login failed');
  }

  private recount(): void {
    this.onCount(this.handshakes.size + this.registry.size);
  }
}

const NO_ONE = { cancel: (done: () => void): void => done() };

/** Made apart from the login, so that it keeps nothing else of that alive. */
function successorOf(
  pools: Pools,
  ...client: Parameters<Pools['successor']>
): () => ReturnType<Pools['successor']> {
  return () => pools.successor(...client);
}
