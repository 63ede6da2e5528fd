import type { Runtime } from '../io/runtime.js';
import { suits } from '../server/history.js';
import { terminate } from '../server/pid.js';
import type { Server } from '../server/server.js';
import { IS_A_CONSOLE, isReplication, ServerSet, type ServerSetListener } from '../server/server-set.js';
import type { Settings } from '../session/settings.js';
import type { Shape } from '../sql/analysis.js';
import { type CloseReason, PoolCell } from '../stats/counters.js';
import type { StatementStats } from '../stats/statement-stats.js';
import { type ErrorResponse, SqlState } from '../wire/error-response.js';
import type { Catalog } from './catalog.js';
import { CheckIn, spent } from './check-in.js';
import { Connector } from './connector.js';
import { ListenConnections } from './listen/listen-connections.js';
import { Logins } from './login/logins.js';
import { PendingLogins } from './login/pending-logins.js';
import { LoginFailures } from './login-failures.js';
import { PoolCore } from './pool-core.js';
import type { PoolSpec } from './pool-spec.js';
import { Replacements } from './replacements.js';
import type { Router } from './router.js';
import type { SharedLimits } from './shared-limit.js';
import { ticketOf } from './sharing/groups.js';
import { VersionChecks } from './version-checks.js';
import type { Waiter } from './wait-queue.js';
import { WaitTimeouts } from './wait-timeouts.js';

export interface PoolRouter extends Router {
  /** Its pools on replicas. */
  readonly standbys: readonly Pool[];
  /** While the primary is down, one of those that can answer for its catalogs. */
  readonly substitute: Pool | undefined;
  /** Whether the pool is to be kept for what it knows of a primary that is down. */
  readonly needed: boolean;
}

/** Decides who has which of the servers of one database and user. */
export class Pool extends PoolCore implements ServerSetListener {
  readonly servers: ServerSet;
  readonly logins: Logins;
  readonly pendingLogins: PendingLogins = new PendingLogins(this);
  readonly failures: LoginFailures = new LoginFailures(this);
  readonly router: PoolRouter;
  readonly connector: Connector;
  readonly statementStats: StatementStats;
  readonly checkIn: CheckIn = new CheckIn(this);
  readonly replacements: Replacements = new Replacements(this);
  readonly listenConnections: ListenConnections = new ListenConnections(this);
  readonly versionChecks: VersionChecks = new VersionChecks(this);
  /** Where its newest server's facts come from. */
  source: 'module' | 'probe' | undefined;
  /** Its newest server's default. */
  idleSessionTimeout: string | undefined;
  /** Whether one of its clients has been seen to have an idle_session_timeout. */
  timesIdleSessions = false;
  /** The last tick at which it had a client or a server. */
  neededAtMs: number = this.nowMs;
  private readonly waitTimeouts: WaitTimeouts = new WaitTimeouts(this);
  /** Whether it may have something under way. This spares each tick a look at the parts of a pool that is not used. */
  private stirred = true;
  /** The catalog's count at the last tick. */
  private mispredictions = 0;

  constructor(
    runtime: Runtime,
    spec: PoolSpec,
    catalog: Catalog,
    sharedLimits: SharedLimits,
    createRouter: (pool: Pool) => PoolRouter,
  ) {
    super(runtime, spec, catalog, sharedLimits);
    const { database, destination } = spec;
    this.servers = new ServerSet(runtime, destination, this);
    this.logins = new Logins(this);
    this.connector = new Connector(this);
    this.statementStats = runtime.statistics.statementStats(database);
    this.router = createRouter(this);
  }

  /** Whether a tick may be put off: it could only find a server that is too old, or one too few. */
  get resting(): boolean {
    this.stirred &&= !this.quiet || this.listenConnections.size > 0 || this.router.standbys.length > 0;
    return !this.stirred && this.mispredictions === this.catalog.mispredictions;
  }

  /** Returns a server at once, or later calls the waiter. `again` is for one whose last server did not fit. */
  acquire(waiter: Waiter, again = false): Server | undefined {
    const { serverRoundRobin, serverCheckQuery, serverCheckDelayMs } = this.runtime.config;
    const ticket = this.groups.ticketFor(waiter, this.nowMs);
    const admitted = this.idle.size > 0 && this.admission.restraintOn(ticket, 0) === undefined;
    const server = admitted ? this.idle.take(waiter, serverRoundRobin) : undefined;
    this.stirred = true;
    if (server !== undefined && !this.checkIn.savesSequences(server, waiter)) {
      if (serverCheckQuery === undefined || this.nowMs - server.idleSinceMs < serverCheckDelayMs) {
        this.countGrant(waiter, server);
        return server;
      }
      server.idleSinceMs = this.nowMs;
      this.idle.check(server, serverCheckQuery, this.nowMs, () => this.checkIn.offer(server));
    }
    if (again) this.waiters.unshift(waiter.waitNode, this.runtime.now());
    else this.waiters.push(waiter.waitNode, this.runtime.now());
    this.connector.onWaiting(waiter);
    return undefined;
  }

  /** The server is the waiter's from now until it is released, or its backend has gone. */
  countGrant(waiter: Waiter, server: Server, nowMs = this.runtime.now()): void {
    const { clients = 1 } = waiter;
    const ticket = ticketOf(waiter);
    this.holds.begin(server, ticket, nowMs);
    this.waiters.onServed(ticket, nowMs);
    this.meter.add(PoolCell.Assignments, clients);
    this.replacements.onGranted(clients);
  }

  /** A waiter that asked at its BEGIN now knows its first statement. `server` is the one that it has been granted, if any. */
  onForetold(waiter: Waiter, server: Server | undefined): void {
    const ticket = ticketOf(waiter);
    ticket.group.revise(ticket, waiter.shape);
    if (server !== undefined) this.holds.revise(server, ticket);
  }

  release(server: Server): void {
    if (server.failure !== undefined) return;
    const group = this.holds.end(server, this.runtime.now());
    server.onReleased?.();
    server.onReleased = undefined;
    server.idleSinceMs = this.nowMs;
    const reason = spent(this, server);
    const mayClose = reason !== undefined || this.connectionLimits.contention > 0;
    if (server.commitAhead !== undefined) {
      if (mayClose || !this.checkIn.passOn(server)) server.commitAhead.goAlone(() => this.release(server));
      return;
    }
    if (mayClose && this.checkIn.savesSequences(server, undefined, () => this.release(server))) return;
    if (reason !== undefined) server.close(reason);
    else if (!this.connector.yields(server, group)) this.checkIn.offer(server);
  }

  saveSequences(server: Server): boolean {
    return this.idle.has(server) && this.checkIn.savesSequences(server);
  }

  tick(nowMs: number): void {
    this.stirred = true;
    this.mispredictions = this.catalog.mispredictions;
    this.overfull = this.connectionLimits.room < 0;
    this.waitTimeouts.tick(nowMs);
    this.nowMs = nowMs;
    this.groups.tick(nowMs);
    this.holds.tick(nowMs);
    this.servers.tick(nowMs);
    this.listenConnections.tick(nowMs);
    this.checkIn.reviewIdle();
    this.review();
    this.failures.tick(nowMs);
    this.connector.tick(nowMs);
    if (this.servers.size === 0 && !this.hasWaiters) this.checkParameterStatuses();
    this.statementStats.tick(nowMs);
  }

  review(): void {
    this.pendingLogins.review();
    if (this.waiters.size === 0) return;
    // A replica may be behind, so only a server that has just been opened says what the next would be.
    if (!this.spec.standby) this.tellOutdated();
    this.serveWaiters();
  }

  serveWaiters(): void {
    const { idle, waiters } = this;
    for (const server of idle.list()) {
      if (waiters.find((waiter) => suits(server, waiter)) && idle.remove(server)) this.checkIn.handOn(server);
    }
    this.connector.provide();
  }

  /** Replaces every server, each when it is next free. */
  reconnect(): void {
    this.servers.markStale();
    this.failures.forget();
    this.parameterStatuses.outdate();
    this.checkIn.reviewIdle();
  }

  setPaused(paused: boolean): void {
    this.paused = paused;
    this.failures.forget();
    this.checkIn.reviewIdle();
    this.connector.provide();
  }

  /** Counts a statement that did not go through a relay. `whole` says that it was a transaction by itself. */
  countAlone(shape: Shape, elapsedMs: number, whole = true): void {
    this.statementStats.of(shape).call(elapsedMs, false, this.spec.standby);
    this.meter.queries(1, elapsedMs);
    if (whole) this.meter.transactions(1, elapsedMs);
  }

  /** Gives back its share of what the workers have in common. It must have no clients and no servers. */
  dispose(): void {
    this.groups.close();
    this.connectionLimits.close();
    this.logins.dispose();
    this.meter.close();
    this.statementStats.close();
  }

  identify(server: Server, done: () => void): void {
    this.logins.identify(server, done);
  }

  vet(server: Server, accept: () => void): void {
    if (this.gate === undefined) accept();
    else this.gate.vet(server, accept);
  }

  examine(server: Server, done: () => void): void {
    this.replacements.examine(server, done);
  }

  onServerReady(server: Server): void {
    const source = server.facts === undefined ? 'probe' : 'module';
    const plain = !isReplication(server.login);
    if (plain && source !== this.source)
      this.runtime.log.info({ ...this.servers.logFields(), source }, 'session facts');
    if (plain) this.source = source;
    if (plain && !server.login.has('idle_session_timeout'))
      this.idleSessionTimeout = server.origin.idleSessionTimeout;
    if (this.failures.onOpened(server.login)) this.runtime.defer(() => this.connector.provide());
    this.connectionLimits.sharedLimit.addOpen(1);
    this.meter.add(PoolCell.ServersOpened);
    server.home = this;
    server.mispredictions = this.catalog.mispredictions;
    server.idleSinceMs = this.nowMs;
    if (!plain) this.checkIn.handOn(server);
    else if (this.logins.onOpened(server)) this.putToUse(server);
  }

  onConsole(login: Settings): void {
    this.refuse(IS_A_CONSOLE, login);
  }

  onServerRefused(login: Settings, error: ErrorResponse): void {
    this.failures.onRefused(login, error);
  }

  onServerGone(server: Server, reason: CloseReason): void {
    const { toldTo, failure } = server;
    this.meter.serverClosed(reason);
    this.connectionLimits.sharedLimit.addOpen(-1);
    this.idle.remove(server);
    if (failure?.code === SqlState.AdminShutdown) {
      if (toldTo !== undefined) terminate(toldTo, failure);
      else if (this.servers.open.size === 0 && !this.spec.standby)
        this.runtime.coordinator?.onTerminateAll(this.spec.destination.database);
    }
    this.connector.settle();
    this.pendingLogins.onServerGone(server);
    if (this.servers.open.size > 0) return;
    this.checkParameterStatuses();
    this.connector.allow();
  }

  onRoom(gone?: Server): void {
    if (gone !== undefined) this.holds.forget(gone, this.runtime.now());
    this.connector.settle();
    this.connector.provide();
  }

  private putToUse(server: Server): void {
    this.connector.endTrial();
    const free = this.pendingLogins.onOpened(server);
    this.pendingLogins.review();
    this.tellOutdated();
    if (free) this.checkIn.offer(server);
    if (this.hasWaiters && this.idle.size + this.pendingLogins.size > 0)
      this.runtime.defer(() => this.review());
  }

  private tellOutdated(): void {
    for (const waiter of [...this.waiters]) {
      if (waiter.waitNode.queued && this.logins.isOutdated(waiter.session.generation)) waiter.onOutdated?.();
    }
  }

  /** With no server to vouch for them, here or on another worker, the cached parameters would let clients in to a database that may be down. */
  private checkParameterStatuses(): void {
    if (!this.connector.shared) this.parameterStatuses.outdate();
  }
}

/** Only a pool makes itself a server's home. */
export function poolOf({ home }: Server): Pool {
  return home as Pool;
}
