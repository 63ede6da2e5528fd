import { setTimeout as delay } from 'node:timers/promises';
import { Console } from '../admin/console/console.js';
import type {
  AdminState,
  ClientStatus,
  Clients,
  Controls,
  ServerStatus,
  Shutdown,
  Usage,
} from '../admin/controls.js';
import type { ActivityReport, Overview } from '../admin/status-source.js';
import { changeSetting, changeSharing, reloadConfig } from '../config/changes.js';
import type { Config, Sharer } from '../config/config.js';
import type { LoadedConfig } from '../config/load.js';
import type { Log } from '../io/log.js';
import { entryOf } from '../pool/pool-spec.js';
import { type PoolStatus, poolStatuses } from '../pool/pool-status.js';
import { mergeGroups } from '../pool/sharing/status.js';
import { StatisticsReader } from '../stats/snapshot.js';
import { mergeActivity } from './activity.js';
import { drainDelayMs } from './drain.js';
import { announceTransport, transportWarnings } from './net/transports.js';
import { PasswordCache } from './passwords/password-cache.js';
import { type Handover, invoke, leads } from './restart/protocol.js';
import { type Program, type Restarted, Succession } from './restart/succession.js';
import type { ConnectionCounts, WorkerConfig, WorkerReport, WorkerService } from './services.js';
import { Sockets } from './sockets.js';
import { WorkerPool } from './worker-pool.js';

/** How often the workers are asked, while a command waits for connections to end. */
const POLL_MS = 10;
/** Through `*`, any name can be paused or disabled. */
const MAX_NAMED_DATABASES = 10_000;

export interface SupervisedLog extends Log {
  isLevelEnabled?(level: string): boolean;
  /** Called at every reload and SET, even one that has failed. If it throws, the change fails. */
  configure?(config: Config): void;
}

/** For the program that runs the pooler, and tells a service manager. */
export interface Lifecycle extends Program {
  /** Returns what is called when the reload is over, whether or not it has failed. */
  onReloading(): () => void;
  /** A shutdown has begun that waits for something. */
  onStopping(): void;
}

/** Owns what there is one of: the configuration, the listening sockets, the shared memory and the HTTP server. */
export class Supervisor implements Controls {
  readonly startedAt = new Date();
  readonly statistics: StatisticsReader;
  readonly closed: Promise<void>;
  adminState: AdminState = { allPaused: false, paused: [], disabled: [], shutdown: undefined };
  readonly workerPool: WorkerPool;
  readonly sockets = new Sockets();
  readonly succession: Succession;
  private readonly console: Console;
  readonly passwords: PasswordCache;
  private closing: Promise<void> | undefined;
  private draining = false;
  private onClosed: (failure: Error | undefined) => void = () => {};

  private constructor(
    public config: Config,
    private readonly log: SupervisedLog,
    private readonly lifecycle: Lifecycle | undefined,
    handover: Handover | undefined,
  ) {
    this.passwords = new PasswordCache(log, handover?.passwords);
    this.succession = new Succession(this, log, lifecycle, handover !== undefined);
    this.workerPool = new WorkerPool(log, {
      fetchPassword: (source, refused) => this.passwords.get(source, refused),
      workerConfig: () => this.workerConfig,
      descriptors: () => this.sockets.listeners?.descriptors ?? [],
      command: (text, operator) =>
        this.succession.leader?.command(text, operator).catch(({ message }: Error) => ({ error: message })) ??
        this.console.run(text, operator),
      earlierWorkers: () => (this.succession.follows ? [] : this.succession.predecessors.workers),
      leader: () => this.succession.leader,
      askLeader: (method, args) => invoke(this.succession.successors.taker, method, args),
      onFailure: (failure) => void this.close(failure),
    });
    this.statistics = new StatisticsReader(this.workerPool.statistics);
    this.console = new Console(this, log);
    this.closed = new Promise((resolve, reject) => {
      this.onClosed = (failure) => (failure === undefined ? resolve() : reject(failure));
    });
  }

  /** With a handover, it serves no one until `succession.takeOver`. */
  static async start(
    config: Config,
    log: SupervisedLog,
    lifecycle?: Lifecycle,
    handover?: Handover,
  ): Promise<Supervisor> {
    const supervisor = new Supervisor(config, log, lifecycle, handover);
    try {
      announceTransport(config, log);
      if (handover !== undefined) supervisor.workerPool.inherit(handover.counters);
      await supervisor.sockets.open(supervisor, supervisor.workerPool, log, handover);
      return supervisor;
    } catch (error) {
      await supervisor.close();
      throw error;
    }
  }

  get port(): number {
    return this.sockets.listeners?.port ?? this.config.listenPort;
  }

  get httpPort(): number | undefined {
    return this.sockets.http?.port;
  }

  get dashboardUrl(): string | undefined {
    return this.sockets.http?.dashboardUrl;
  }

  get accepting(): boolean {
    return this.adminState.shutdown === undefined && !this.draining && this.closing === undefined;
  }

  get isClosing(): boolean {
    return this.closing !== undefined;
  }

  pools(): PoolStatus[] {
    return this.statusesOf(this.workerPool.reportsNow());
  }

  async overview(): Promise<Overview> {
    const report = (worker: WorkerService): Promise<WorkerReport> => worker.report();
    const [earlier, own] = await Promise.all([
      this.workerPool.askEarlier(report),
      this.workerPool.ask(report),
    ]);
    const reports = [...earlier, ...own];
    return {
      workers: this.config.workers,
      workersAnswering: own.length,
      pools: this.statusesOf(reports),
      groups: mergeGroups(reports.flatMap(({ groups }) => groups)),
      pinned: reports.flatMap(({ pinned }) => pinned),
      outages: reports.flatMap(({ outages }) => outages),
    };
  }

  async activity(limit = Number.POSITIVE_INFINITY): Promise<ActivityReport> {
    const activity = (worker: WorkerService): Promise<ActivityReport> => worker.activity(limit);
    const reports = await Promise.all([this.workerPool.askEarlier(activity), this.workerPool.ask(activity)]);
    return mergeActivity(reports.flat(), limit);
  }

  async clients(): Promise<ClientStatus[]> {
    return (await this.workerPool.tellEveryone((worker) => worker.clients())).flat();
  }

  async servers(): Promise<ServerStatus[]> {
    return (await this.workerPool.tellEveryone((worker) => worker.servers())).flat();
  }

  async usage(): Promise<Usage> {
    const parts = await this.workerPool.tellEveryone((worker) => worker.usage());
    return {
      clients: parts.flatMap(({ clients }) => clients),
      loggingIn: parts.reduce((sum, { loggingIn }) => sum + loggingIn, 0),
      cancelsToPeers: parts.flatMap(({ cancelsToPeers }) => cancelsToPeers),
      dnsHosts: parts.flatMap(({ dnsHosts }) => dnsHosts),
    };
  }

  reload(): Promise<readonly string[]> {
    const done = this.accepting ? this.lifecycle?.onReloading() : undefined;
    this.passwords.clear();
    return this.configure(() => reloadConfig(this.config)).finally(done);
  }

  restart(): Promise<Restarted> {
    return this.succession.restart();
  }

  set(key: string, value: string): Promise<readonly string[]> {
    return this.configure(() => changeSetting(this.config, key, value));
  }

  setSharing(whose: Sharer, pairs: string): Promise<readonly string[]> {
    return this.configure(() => changeSharing(this.config, whose, pairs));
  }

  async pause(database?: string): Promise<void> {
    if (this.adminState.allPaused) throw new Error('already suspended/paused');
    await this.setPaused(database, true);
    const paused = (): boolean =>
      database === undefined ? this.adminState.allPaused : this.adminState.paused.includes(database);
    await this.untilNo('servers', database, paused);
    this.checkRunning();
    if (!paused()) throw new Error('RESUME came before all servers were closed');
  }

  async resume(database?: string): Promise<void> {
    const { allPaused, paused } = this.adminState;
    if (database === undefined && !allPaused) throw new Error('pooler is not paused/suspended');
    if (database !== undefined && !paused.includes(database))
      throw new Error(`database ${this.known(database)} is not paused`);
    await this.setPaused(database, false);
  }

  async setEnabled(database: string, enabled: boolean): Promise<void> {
    await this.setAdminState({ disabled: this.listing(this.adminState.disabled, database, !enabled) });
  }

  async reconnect(database?: string): Promise<void> {
    if (database !== undefined) this.known(database);
    await this.workerPool.tellEveryone((worker) => worker.reconnect(database));
  }

  async waitClose(database?: string): Promise<void> {
    await this.untilNo('closeNeeded', database && this.known(database));
    this.checkRunning();
  }

  async kill(database?: string): Promise<void> {
    await this.setPaused(database, true);
    await this.workerPool.tellEveryone((worker) => worker.kill(database));
  }

  async killClient(clients: Clients): Promise<number> {
    return found(await this.workerPool.tellEveryone((worker) => worker.killClient(clients)));
  }

  async cancelClient(clients: Clients): Promise<number> {
    return found(await this.workerPool.tellEveryone((worker) => worker.cancelClient(clients)));
  }

  async shutDown(how: Shutdown): Promise<void> {
    // A console that asked for it hears the answer first.
    if (how === 'now') return void delay(POLL_MS).then(() => this.close());
    this.lifecycle?.onStopping();
    if (how !== 'drain') await this.beginShutdown(how);
    else if (!this.draining) void this.drain();
  }

  close(failure?: Error): Promise<void> {
    this.closing ??= (async () => {
      this.console.close();
      this.passwords.close();
      this.sockets.listeners?.close();
      await this.succession.closeOthers();
      await this.workerPool.close();
      this.succession.disconnect();
      await this.sockets.http?.close();
      this.onClosed(failure);
    })();
    return this.closing;
  }

  async configureWorkers(adminState = this.adminState): Promise<void> {
    this.adminState = adminState;
    const { workerConfig } = this;
    this.sockets.listeners?.setAccepting(leads(workerConfig.stage));
    await this.workerPool.tell((worker) => worker.configure(workerConfig));
  }

  /** For an old process. The leader may just have had its logfile rotated. */
  obey(adminState: AdminState): Promise<void> {
    this.log.configure?.(this.config);
    return this.configureWorkers(adminState);
  }

  private get workerConfig(): WorkerConfig {
    return {
      config: this.config,
      adminState: this.adminState,
      stage: this.succession.stage,
      debug: this.log.isLevelEnabled?.('debug') ?? true,
    };
  }

  private async beginShutdown(how: Shutdown): Promise<void> {
    await this.setAdminState({ shutdown: how });
    this.sockets.listeners?.closeTcp();
    const still = (): boolean => this.adminState.shutdown === how;
    void delay(POLL_MS)
      .then(() => this.untilNo(how === 'wait for servers' ? 'servers' : 'clients', undefined, still))
      .then(() => (still() ? this.close() : undefined));
  }

  /** A balancer needs time to see that readiness fails, and sends clients until then. */
  private async drain(): Promise<void> {
    const { config } = this;
    this.draining = true;
    void delay(drainDelayMs(config), undefined, { ref: false }).then(async () => {
      if (this.closing === undefined && this.adminState.shutdown !== 'wait for servers')
        await this.beginShutdown('drain');
    });
    if (config.drainTimeoutMs === 0) return;
    await delay(config.drainTimeoutMs, undefined, { ref: false });
    if (this.closing === undefined)
      this.log.warn({}, 'drain_timeout is over, and the clients that are left are disconnected');
    await this.close();
  }

  private async configure(load: () => LoadedConfig): Promise<readonly string[]> {
    let loaded: LoadedConfig;
    try {
      loaded = load();
      this.log.configure?.(loaded.config);
    } catch (error) {
      // A log file that has been rotated is opened again all the same.
      this.log.configure?.(this.config);
      this.log.error({ cause: (error as Error).message }, 'the settings stay as they were');
      throw error;
    }
    this.config = loaded.config;
    const warnings = [...loaded.warnings, ...transportWarnings(this.config)];
    for (const warning of warnings) this.log.warn({}, warning);
    await this.setAdminState({});
    return warnings;
  }

  private async setAdminState(change: Partial<AdminState>): Promise<void> {
    await Promise.all([
      this.configureWorkers({ ...this.adminState, ...change }),
      this.succession.giveOrders(),
    ]);
  }

  private setPaused(database: string | undefined, paused: boolean): Promise<void> {
    return this.setAdminState(
      database === undefined
        ? { allPaused: paused }
        : { paused: this.listing(this.adminState.paused, database, paused) },
    );
  }

  private listing(names: readonly string[], database: string, listed: boolean): string[] {
    const others = names.filter((name) => name !== database);
    if (others.length === names.length) this.known(database);
    if (listed && others.length >= MAX_NAMED_DATABASES) throw new Error('too many databases have been named');
    return listed ? [...others, database] : others;
  }

  private checkRunning(): void {
    if (this.closing !== undefined) throw new Error('the pooler is shutting down');
  }

  private known(database: string): string {
    if (database === 'pgbouncer') throw new Error('the console is no database');
    if (entryOf(this.config, database) === undefined) throw new Error(`no such database: ${database}`);
    return database;
  }

  private async untilNo(
    what: keyof ConnectionCounts,
    database: string | undefined,
    wanted = (): boolean => true,
  ): Promise<void> {
    while (wanted() && this.closing === undefined) {
      if (
        (await this.workerPool.tellEveryone((worker) => worker.countConnections(database))).every(
          (counts) => counts[what] === 0,
        )
      )
        return;
      await delay(POLL_MS);
    }
  }

  private statusesOf(reports: readonly WorkerReport[]): PoolStatus[] {
    return poolStatuses(
      reports.flatMap(({ pools }) => pools),
      this.statistics.snapshot(),
    );
  }
}

function found(counts: readonly number[]): number {
  const total = counts.reduce((sum, count) => sum + count, 0);
  if (total === 0) throw new Error('client not found');
  return total;
}
