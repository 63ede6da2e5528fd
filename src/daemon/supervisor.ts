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
import type { HttpServer } from '../admin/http.js';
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
import { Listeners } from './net/listeners.js';
import { announceTransport, transportWarnings } from './net/transports.js';
import { PasswordCache } from './passwords/password-cache.js';
import type { ConnectionCounts, WorkerConfig, WorkerReport } from './services.js';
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
export interface Lifecycle {
  /** Returns what is called when the reload is over, whether or not it has failed. */
  onReloading?(): () => void;
  /** A shutdown has begun that waits for something. */
  onStopping?(): void;
}

/** Owns what there is one of: the configuration, the listening sockets, the shared memory and the HTTP server. */
export class Supervisor implements Controls {
  readonly startedAt = new Date();
  readonly statistics: StatisticsReader;
  readonly closed: Promise<void>;
  adminState: AdminState = { allPaused: false, paused: [], disabled: [], shutdown: undefined };
  private readonly workerPool: WorkerPool;
  private readonly console: Console;
  private readonly passwords: PasswordCache;
  private listeners: Listeners | undefined;
  private http: HttpServer | undefined;
  private closing: Promise<void> | undefined;
  private draining = false;
  private onClosed: (failure: Error | undefined) => void = () => {};

  private constructor(
    public config: Config,
    private readonly log: SupervisedLog,
    private readonly lifecycle: Lifecycle,
  ) {
    this.passwords = new PasswordCache(log);
    this.workerPool = new WorkerPool(log, {
      fetchPassword: (source, refused) => this.passwords.get(source, refused),
      workerConfig: () => this.workerConfig,
      descriptors: () => this.listeners?.descriptors ?? [],
      command: (text, operator) => this.console.run(text, operator),
      onFailure: (failure) => void this.close(failure),
    });
    this.statistics = new StatisticsReader(this.workerPool.statistics);
    this.console = new Console(this, log);
    this.closed = new Promise((resolve, reject) => {
      this.onClosed = (failure) => (failure === undefined ? resolve() : reject(failure));
    });
  }

  static async start(config: Config, log: SupervisedLog, lifecycle: Lifecycle = {}): Promise<Supervisor> {
    const supervisor = new Supervisor(config, log, lifecycle);
    try {
      await supervisor.open();
      return supervisor;
    } catch (error) {
      await supervisor.close();
      throw error;
    }
  }

  get port(): number {
    return this.listeners?.port ?? this.config.listenPort;
  }

  get httpPort(): number | undefined {
    return this.http?.port;
  }

  get dashboardUrl(): string | undefined {
    return this.http?.dashboardUrl;
  }

  get accepting(): boolean {
    return this.adminState.shutdown === undefined && !this.draining && this.closing === undefined;
  }

  pools(): PoolStatus[] {
    return this.statusesOf(this.workerPool.reportsNow());
  }

  async overview(): Promise<Overview> {
    const reports = await this.workerPool.ask((worker) => worker.report());
    return {
      workers: this.config.workers,
      workersAnswering: reports.length,
      pools: this.statusesOf(reports),
      groups: mergeGroups(reports.flatMap(({ groups }) => groups)),
      pinned: reports.flatMap(({ pinned }) => pinned),
      outages: reports.flatMap(({ outages }) => outages),
    };
  }

  async activity(limit = Number.POSITIVE_INFINITY): Promise<ActivityReport> {
    return mergeActivity(await this.workerPool.ask((worker) => worker.activity(limit)), limit);
  }

  async clients(): Promise<ClientStatus[]> {
    return (await this.workerPool.tell((worker) => worker.clients())).flat();
  }

  async servers(): Promise<ServerStatus[]> {
    return (await this.workerPool.tell((worker) => worker.servers())).flat();
  }

  async usage(): Promise<Usage> {
    const parts = await this.workerPool.tell((worker) => worker.usage());
    return {
      clients: parts.flatMap(({ clients }) => clients),
      loggingIn: parts.reduce((sum, { loggingIn }) => sum + loggingIn, 0),
      cancelsToPeers: parts.flatMap(({ cancelsToPeers }) => cancelsToPeers),
      dnsHosts: parts.flatMap(({ dnsHosts }) => dnsHosts),
    };
  }

  reload(): Promise<readonly string[]> {
    const done = this.accepting ? this.lifecycle.onReloading?.() : undefined;
    this.passwords.clear();
    return this.configure(() => reloadConfig(this.config)).finally(done);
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
    await this.workerPool.tell((worker) => worker.reconnect(database));
  }

  async waitClose(database?: string): Promise<void> {
    await this.untilNo('closeNeeded', database && this.known(database));
    this.checkRunning();
  }

  async kill(database?: string): Promise<void> {
    await this.setPaused(database, true);
    await this.workerPool.tell((worker) => worker.kill(database));
  }

  async killClient(clients: Clients): Promise<number> {
    return found(await this.workerPool.tell((worker) => worker.killClient(clients)));
  }

  async cancelClient(clients: Clients): Promise<number> {
    return found(await this.workerPool.tell((worker) => worker.cancelClient(clients)));
  }

  async shutDown(how: Shutdown): Promise<void> {
    // A console that asked for it hears the answer first.
    if (how === 'now') return void delay(POLL_MS).then(() => this.close());
    this.lifecycle.onStopping?.();
    if (how !== 'drain') await this.beginShutdown(how);
    else if (!this.draining) void this.drain();
  }

  close(failure?: Error): Promise<void> {
    this.closing ??= (async () => {
      this.console.close();
      this.passwords.close();
      this.listeners?.close();
      await this.workerPool.close();
      await this.http?.close();
      this.onClosed(failure);
    })();
    return this.closing;
  }

  private get workerConfig(): WorkerConfig {
    return {
      config: this.config,
      adminState: this.adminState,
      debug: this.log.isLevelEnabled?.('debug') ?? true,
    };
  }

  private async open(): Promise<void> {
    const { config, workerPool, log } = this;
    announceTransport(config, log);
    const listeners = new Listeners(config, config.workers === 1 ? await workerPool.startHere() : undefined);
    this.listeners = listeners;
    await listeners.open();
    if (config.workers > 1) await workerPool.startThreads();
    if (config.httpPort !== undefined) {
      const { serveHttp } = await import('../admin/http.js');
      this.http = await serveHttp(this, log);
    }
    for (const place of listeners.places) log.info(place, 'listening');
  }

  private async beginShutdown(how: Shutdown): Promise<void> {
    await this.setAdminState({ shutdown: how });
    this.listeners?.closeTcp();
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
    this.adminState = { ...this.adminState, ...change };
    const { workerConfig } = this;
    await this.workerPool.tell((worker) => worker.configure(workerConfig));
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
        (await this.workerPool.tell((worker) => worker.countConnections(database))).every(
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
