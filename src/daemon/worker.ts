import { setTimeout as delay } from 'node:timers/promises';
import { isDeepStrictEqual } from 'node:util';
import type { AdminState, ClientStatus, Clients, ServerStatus, Usage } from '../admin/controls.js';
import type { ActivityReport } from '../admin/status-source.js';
import { Participant } from '../backends/participant.js';
import { SignalPriority } from '../backends/signal-priority.js';
import { terminatePipelines } from '../backends/termination.js';
import type { Holding, Plan, Preparation } from '../io/coordinator.js';
import type { Log } from '../io/log.js';
import type { Runtime } from '../io/runtime.js';
import type { Pool } from '../pool/pool.js';
import { stateOf } from '../pool/pool-status.js';
import { Pools } from '../pool/pools.js';
import { groupsOf, holdingsOf } from '../pool/sharing/status.js';
import { readRouters } from '../routing/read-router.js';
import { loadParser, warmUpParser } from '../sql/shapes.js';
import { SharedCounterTable } from '../stats/shared-counters.js';
import { Statistics } from '../stats/statistics.js';
import { ErrorResponse, SqlState } from '../wire/error-response.js';
import { countWork, listActivity } from './activity.js';
import { countClients, listClients, listPinned, listServers } from './connection-list.js';
import { Drain, drainDurationMs } from './drain.js';
import type { Login } from './login/handshake.js';
import { LoginHandler } from './login/login-handler.js';
import type { SentLoginStatus } from './login/login-status.js';
import { Acceptor } from './net/acceptor.js';
import { NameCache } from './net/name-cache.js';
import type { Reception } from './net/transport.js';
import { invoke, leads, type TransferService } from './restart/protocol.js';
import { Transfers } from './restart/transfers.js';
import type {
  ConnectionCounts,
  SupervisorService,
  WorkerConfig,
  WorkerInit,
  WorkerReport,
  WorkerService,
} from './services.js';
import { systemRuntime } from './system-runtime.js';

/** One timer serves every timeout, so each may be late by this much. */
const TICK_MS = 50;
/** Going through every client is dearer, and is done only this often. */
const TICKS_PER_ROUND = 5;

const adminShutdown = (message: string): ErrorResponse =>
  ErrorResponse.of('FATAL', SqlState.AdminShutdown, message);

/** Clients are looked at this often while none is known to have a timeout running. */
const CLIENT_TICK_MS = 1_000;

/** Serves some of the clients, with pools and servers of its own. It has a thread to itself unless it is the only one. */
export class PoolWorker implements WorkerService {
  private clientTickAtMs = 0;
  private readonly runtime: Runtime;
  private readonly names: NameCache = new NameCache(() => this.runtime.config);
  private readonly pools: Pools;
  private readonly loginHandler: LoginHandler;
  private readonly participant: Participant;
  private readonly signalPriority = new SignalPriority();
  private readonly acceptor: Acceptor;
  private readonly transfers: Transfers;
  private readonly timer: NodeJS.Timeout;
  private readonly log: Log;
  private workerConfig: WorkerConfig;
  private ticks = 0;
  private drain: Drain | undefined;

  private constructor(
    { worker, workerConfig, counters, statistics }: WorkerInit,
    log: Log,
    supervisor: SupervisorService,
  ) {
    this.workerConfig = workerConfig;
    this.log = {
      debug: (fields, message) => this.workerConfig.debug && log.debug(fields, message),
      info: (fields, message) => log.info(fields, message),
      warn: (fields, message) => log.warn(fields, message),
      error: (fields, message) => log.error(fields, message),
    };
    this.runtime = systemRuntime(
      {
        config: workerConfig.config,
        log: this.log,
        counterTable: new SharedCounterTable(counters, worker),
        statistics: new Statistics(statistics, worker),
        coordinator: {
          prepare: (id, plan) => supervisor.prepare(worker, id, plan),
          conclude: (id, succeeded) => supervisor.conclude(id, succeeded),
          holdings: (database, user) => supervisor.holdings(database, user),
          onTerminateAll: (mention) => void supervisor.onTerminateAll(mention),
        },
        fetchPassword: (source, refused) => supervisor.fetchPassword(source, refused),
        wakeWorkers: () => {
          this.runtime.defer(() => this.pools.onWake());
          supervisor.wake(worker);
        },
      },
      this.names,
    );
    this.pools = new Pools(this.runtime, readRouters());
    this.acceptor = new Acceptor(this.runtime);
    const adminState = (): AdminState => this.workerConfig.adminState;
    this.loginHandler = new LoginHandler(this.runtime, this.pools, supervisor, adminState, (count) =>
      this.acceptor.count(count),
    );
    this.participant = new Participant(this.runtime, this.pools, this.loginHandler.registry);
    this.transfers = new Transfers(this.runtime, this.pools, this.loginHandler, this.participant, supervisor);
    this.timer = setInterval(() => this.tick(), TICK_MS);
  }

  static async start(init: WorkerInit, log: Log, supervisor: SupervisorService): Promise<PoolWorker> {
    await loadParser();
    // The old process is still serving the clients that would wait for this.
    if (init.workerConfig.stage === 'waiting') warmUpParser();
    const worker = new PoolWorker(init, log, supervisor);
    await worker.configure(init.workerConfig);
    return worker;
  }

  get reception(): Reception {
    const { runtime, log, loginHandler } = this;
    return { config: () => runtime.config, log, receive: (channel) => void loginHandler.receive(channel) };
  }

  listen(descriptors: readonly number[]): Promise<void> {
    return this.acceptor.open(descriptors, this.reception);
  }

  async configure(workerConfig: WorkerConfig): Promise<void> {
    const { config, adminState, stage } = workerConfig;
    const { allPaused, paused, shutdown } = adminState;
    const sameTls = isDeepStrictEqual(config.serverTls, this.runtime.config.serverTls);
    this.workerConfig = workerConfig;
    this.runtime.config = config;
    this.acceptor.setEnabled(leads(stage));
    if (stage === 'replaced') this.acceptor.close();
    if (shutdown !== undefined) this.acceptor.closeTcp();
    this.transfers.setStage(stage);
    if (shutdown === 'drain')
      this.drain ??= new Drain(this.loginHandler.registry, this.runtime.now(), drainDurationMs(config));
    if (!sameTls) for (const pool of this.pools.all()) pool.reconnect();
    this.pools.review(
      (database) =>
        allPaused || paused.includes(database) || shutdown === 'wait for servers' || stage === 'waiting',
    );
    this.tickClients();
  }

  async report(): Promise<WorkerReport> {
    return this.reportNow();
  }

  reportNow(): WorkerReport {
    const work = countWork(this.runtime, this.loginHandler.registry);
    return {
      pools: this.pools.primaries().map((pool) => stateOf(pool, work.get(pool))),
      groups: this.pools.all().flatMap(groupsOf),
      pinned: listPinned(this.runtime, this.loginHandler.registry),
      outages: this.runtime.outages.list(),
    };
  }

  async activity(limit: number): Promise<ActivityReport> {
    return listActivity(this.runtime, this.loginHandler.registry, limit);
  }

  async clients(): Promise<ClientStatus[]> {
    return listClients(this.runtime, this.loginHandler.registry);
  }

  async servers(): Promise<ServerStatus[]> {
    return this.pools.all().flatMap(listServers);
  }

  async usage(): Promise<Usage> {
    const { registry, handshakes, peers } = this.loginHandler;
    return {
      clients: countClients(registry),
      loggingIn: handshakes.size,
      cancelsToPeers: peers.usage(),
      dnsHosts: this.names.list(),
    };
  }

  async holdings(database: string, user: string): Promise<Holding[]> {
    const pools = this.pools.all();
    return pools
      .filter(({ spec }) => spec.database === database || spec.destination.user === user)
      .flatMap(holdingsOf);
  }

  async countConnections(database?: string): Promise<ConnectionCounts> {
    const sets = this.pools.all(database).map(({ servers }) => servers);
    const stale = sets.flatMap(({ opening, open }) => [
      ...[...opening].filter((member) => member.stale),
      ...[...open].filter((server) => server.closeNeeded),
    ]);
    const { registry } = this.loginHandler;
    // A server is freed before the end of its reply has left, which a shutdown would cut off.
    const leaving = this.workerConfig.adminState.shutdown === 'wait for servers' ? [...registry] : [];
    const unsent = leaving.filter(
      ({ connection, toConsole }) => !toConsole && connection.channel.sending,
    ).length;
    return {
      clients: registry.clients,
      servers: sets.reduce((sum, { size }) => sum + size, unsent),
      closeNeeded: stale.length,
    };
  }

  async reconnect(database?: string): Promise<void> {
    for (const pool of this.pools.all(database)) {
      pool.reconnect();
      pool.listenConnections.dropAll('RECONNECT');
    }
  }

  async kill(database?: string): Promise<void> {
    const error = adminShutdown('database killed');
    const sets = this.pools.all(database).map(({ servers }) => servers);
    for (const servers of sets) servers.markKilled();
    const terminated = terminatePipelines(sets.flatMap(({ open }) => [...open]));
    this.loginHandler.registry.close(
      (entry) => !entry.toConsole && entry.database === (database ?? entry.database),
      error,
    );
    for (const { open } of sets) for (const server of [...open]) server.close('admin', error.message);
    await terminated;
  }

  async killClient(clients: Clients): Promise<number> {
    const { registry } = this.loginHandler;
    const chosen = new Set(registry.choose(clients));
    const running = [...chosen].flatMap(({ connection: { server } }) =>
      server?.pending.empty === false || server?.user?.transparent ? server : [],
    );
    for (const server of running) server.killed = true;
    const terminated = terminatePipelines(running);
    registry.close((entry) => chosen.has(entry), adminShutdown('admin forced disconnect'));
    await terminated;
    return chosen.size;
  }

  async cancelClient(clients: Clients): Promise<number> {
    const chosen = this.loginHandler.registry.choose(clients);
    await Promise.all(chosen.map(({ connection }) => new Promise<void>((done) => connection.cancel(done))));
    return chosen.length;
  }

  cancel(key: Uint8Array): Promise<boolean> {
    return new Promise((resolve) => {
      if (!this.loginHandler.cancelHere(Buffer.from(key), () => resolve(true))) resolve(false);
    });
  }

  loginStatus(login: Login): Promise<SentLoginStatus | undefined> {
    return this.loginHandler.loginStatus(login);
  }

  prepare(worker: number, id: number, plan: Plan): Promise<Preparation> {
    return this.participant.prepare(worker, id, plan);
  }

  conclude(id: number, succeeded: boolean): Promise<void> {
    return this.participant.conclude(id, succeeded);
  }

  async onTerminateAll(mention: string): Promise<void> {
    this.participant.onTerminateAll(mention);
  }

  async abandon(worker: number): Promise<void> {
    this.participant.abandon(worker);
  }

  transfer(method: keyof TransferService, args: readonly unknown[]): Promise<unknown> {
    return invoke(this.transfers, method, args);
  }

  wake(): void {
    this.acceptor.review();
    this.pools.onWake();
  }

  async close(): Promise<void> {
    const reason = 'the pooler is shutting down';
    this.acceptor.close();
    this.loginHandler.closeAll(reason);
    this.participant.close();
    this.transfers.close();
    this.pools.closeAll(reason);
    while (!this.pools.empty) await delay(1);
    clearInterval(this.timer);
  }

  private tick(): void {
    const nowMs = this.runtime.now();
    try {
      this.acceptor.tick();
      this.names.tick();
      this.loginHandler.tick(nowMs);
      this.participant.tick(nowMs);
      this.pools.tick(nowMs);
      this.transfers.tick(nowMs);
      this.drain?.tick(nowMs);
      this.signalPriority.tick(this.pools.primaries(), nowMs);
      if (++this.ticks % TICKS_PER_ROUND === 0) this.tickClients();
    } catch (error) {
      this.log.error({ err: error }, 'internal error');
    }
  }

  private tickClients(): void {
    const { config, adminState } = this.workerConfig;
    const { registry } = this.loginHandler;
    if (adminState.shutdown === 'wait for servers')
      registry.close(
        ({ connection }) => connection.activity().state === 'waiting',
        adminShutdown('server shutting down'),
      );
    const timed = [config, ...config.users.values()].some(({ clientIdleTimeoutMs }) => clientIdleTimeoutMs);
    const nowMs = this.runtime.now();
    const urgent = (pool: Pool): boolean => pool.clients > 0 && (pool.retired || pool.timesIdleSessions);
    if (!timed && nowMs < this.clientTickAtMs && !this.pools.primaries().some(urgent)) return;
    this.clientTickAtMs = nowMs + CLIENT_TICK_MS;
    for (const { connection } of [...registry]) connection.tick?.(nowMs);
  }
}
