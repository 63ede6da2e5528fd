/**
 * The hosts of one database, and which of them is the primary.
 *
 * The pooler elects nothing: it follows. Of the hosts that claim to be primary, the one on the newest timeline is. Only
 * a still newer timeline replaces it, so a primary that was left behind gets no writes even when its successor is down.
 */

import { type Address, formatAddress } from '../../config/config.js';
import type { Log } from '../../io/log.js';
import type { Catalog } from '../../pool/catalog.js';
import type { Pool } from '../../pool/pool.js';
import type { HostState } from '../../pool/router.js';
import { RequiredLsn } from '../../session/required-lsn.js';
import { SqlState } from '../../wire/error-response.js';
import { Lag } from './lag.js';
import type { LastPrimary } from './last-primary.js';
import { LsnWaitQueue } from './lsn-wait-queue.js';
import { Monitor, type MonitorListener } from './monitor.js';
import type { RecoveryStatus } from './recovery-status.js';
import { WalClock } from './wal-clock.js';

/** How often each host is asked while no one waits for it, and while there is no primary. */
const CHECK_INTERVAL_MS = 500;
const SEARCH_INTERVAL_MS = 100;
/** At the start, a host that is slow to answer is waited for this long, in case it is the newer primary. */
const FIRST_ROUND_MS = 1_000;
/** A lone host is watched only for commands, and its connection is closed this long after the last. */
const LONE_HOST_IDLE_MS = 5_000;

/** What a host says while it is going down, down, or coming up. */
export const PASSING: readonly string[] = [
  SqlState.ConnectionFailure,
  SqlState.AdminShutdown,
  SqlState.CrashShutdown,
  SqlState.CannotConnectNow,
];

export interface TopologyListener {
  readonly pool: Pool;
  /** There is a primary again, or another, or it has turned out that none can be found. */
  onPrimaryKnown(): void;
  onHostDown(monitor: Monitor): void;
}

export class Topology implements MonitorListener {
  readonly monitors: readonly Monitor[];
  readonly clock = new WalClock();
  /** The writes of all its pools' clients, and whatever was written before there were any. */
  readonly poolWrites = new RequiredLsn();
  /** How many of a catalog's commits `poolWrites` covers. */
  readonly commitsCounted = new WeakMap<Catalog, number>();
  readonly waitQueue: LsnWaitQueue;
  /** The latest primary, even while it is down. A lone host is this whatever its role. */
  leader: Monitor | undefined;
  private readonly listeners = new Set<TopologyListener>();
  private readonly log: Log;
  private startedAtMs: number;
  private readonly roles = new Map<Monitor, string>();
  /** The pool whose user the monitors log in as. */
  private loginPool: Pool;
  private settled = false;
  private leaderRun: object | undefined;
  private systemId: string | undefined;
  private timeline = 0;
  private lastPrimaryVersion = 0;
  /** A timeline that two primaries have had. Which of the two a replica follows cannot be told. */
  private disputedTimeline = 0;
  /** A pool that has shown that its user can log in, for want of any monitor that could. */
  private verifiedPool: Pool | undefined;
  /** The pools whose users may not ask which cluster a host belongs to. */
  private readonly denied = new WeakSet<Pool>();

  constructor(
    pool: Pool,
    private readonly lastPrimary: LastPrimary,
  ) {
    const { runtime, spec } = pool;
    this.loginPool = pool;
    this.log = runtime.log;
    this.startedAtMs = runtime.now();
    this.waitQueue = new LsnWaitQueue(runtime);
    this.poolWrites.moment = this.clock.now;
    const addresses: Address[] = [spec.destination.address, ...spec.replicas];
    this.monitors = addresses.map((address) => new Monitor(runtime, address, this));
    this.catchUp();
  }

  /** Whether the database has no replicas. */
  get lone(): boolean {
    return this.monitors.length === 1;
  }

  get used(): boolean {
    return this.listeners.size > 0;
  }

  /** Whether the first round of questions is still under way. */
  get starting(): boolean {
    return !this.settled;
  }

  get hasPrimary(): boolean {
    return this.leader !== undefined && this.roleOf(this.leader) === 'primary';
  }

  /** Whether there is no primary, and not merely one that has turned its monitor away. */
  get primaryIsDown(): boolean {
    if (!this.settled || this.hasPrimary) return false;
    const candidates = this.leader === undefined ? this.monitors : [this.leader];
    return candidates.every(({ refusal }) => refusal === undefined || PASSING.includes(refusal.error.code));
  }

  /** The monitor that answers for the clock, or would if it were up. */
  get primary(): Monitor {
    return this.leader ?? (this.monitors[0] as Monitor);
  }

  join(listener: TopologyListener): void {
    this.listeners.add(listener);
  }

  leave(listener: TopologyListener, reason: string): void {
    this.listeners.delete(listener);
    if (!this.used) for (const monitor of this.monitors) monitor.disconnect(reason);
  }

  /** Follows a primary that was found elsewhere, for a client may have written there already. */
  catchUp(): void {
    const { lastPrimary, leader } = this;
    if (this.lone || lastPrimary.version === this.lastPrimaryVersion) return;
    this.lastPrimaryVersion = lastPrimary.version;
    const { latest } = lastPrimary;
    const successor = this.monitors.find(({ address }) => formatAddress(address) === latest?.address);
    if (latest === undefined || (successor === leader && latest.timeline === this.timeline)) return;
    if (leader !== undefined && (latest.systemId !== this.systemId || latest.timeline < this.timeline))
      return;
    [this.leader, this.leaderRun, this.systemId, this.timeline] = [
      successor,
      undefined,
      latest.systemId,
      latest.timeline,
    ];
    for (const monitor of this.monitors) monitor.lag = new Lag();
    this.clock.beginGeneration();
    if (!this.settled) return;
    for (const listener of this.listeners) listener.onPrimaryKnown();
    successor?.ask();
  }

  /** Has the hosts asked afresh as this pool's user, unless they have been. Returns whether they will be. */
  startOver(pool: Pool): boolean {
    if (this.verifiedPool === pool) return !this.settled;
    this.verifiedPool = pool;
    this.settled = false;
    this.startedAtMs = pool.runtime.now();
    for (const monitor of this.monitors) monitor.heard = monitor.status !== undefined;
    return true;
  }

  /** Whether writes may go to a server that says this of itself. */
  isPrimary({ standby, systemId, timeline }: RecoveryStatus): boolean {
    return (
      !standby && (this.leader === undefined || (systemId === this.systemId && timeline === this.timeline))
    );
  }

  /** Whether the positions of a server that says this of itself are those of the primary's log. */
  follows(status: RecoveryStatus | undefined): status is RecoveryStatus {
    if (this.timeline === this.disputedTimeline) return false;
    return status?.standby === true && status.systemId === this.systemId && status.timeline === this.timeline;
  }

  roleOf(monitor: Monitor): HostState['role'] {
    const { status } = monitor;
    if (status === undefined) return 'down';
    if (this.settled && status.systemId !== this.systemId) return 'foreign';
    if (status.standby) return 'replica';
    return monitor === this.leader && this.isPrimary(status) ? 'primary' : 'rival';
  }

  tick(nowMs: number): void {
    this.catchUp();
    if (!this.lone && this.hasPrimary) this.tryAnotherUser();
    const searching = !this.hasPrimary;
    for (const monitor of this.monitors) {
      const idleMs = nowMs - monitor.askedAtMs;
      monitor.tick(nowMs);
      if (!this.lone && idleMs >= (searching ? SEARCH_INTERVAL_MS : CHECK_INTERVAL_MS)) monitor.ask();
      if (this.lone && idleMs >= LONE_HOST_IDLE_MS && monitor.status) monitor.disconnect('it is not needed');
    }
    if (!this.settled && !this.lone) this.review();
  }

  login(): ReturnType<MonitorListener['login']> {
    const pools = Array.from(this.listeners, ({ pool }) => pool);
    this.loginPool =
      pools.find((pool) => isLoggedIn(pool) && !this.denied.has(pool)) ??
      pools.find(isLoggedIn) ??
      pools.find((pool) => pool === this.verifiedPool) ??
      pools.at(-1) ??
      this.loginPool;
    return { destination: this.loginPool.spec.destination, credentials: this.loginPool.servers.credentials };
  }

  onAsking(monitor: Monitor): () => void {
    const moment = monitor.run === this.leaderRun ? this.clock.ask() : 0;
    return () => {
      this.review();
      const { status, askedAtMs, lag, run } = monitor;
      if (status === undefined) return;
      if (run !== this.leaderRun) {
        if (this.follows(status)) lag.onReplica(status, askedAtMs);
      } else if (moment > 0) {
        this.clock.answer(moment, status.position, status.snapshot);
        this.compareReplicas(status);
      }
      this.waitQueue.review();
    };
  }

  onDown(monitor: Monitor, cause: string): void {
    if (!this.used) return;
    if (!this.lone && this.roles.get(monitor) !== 'down') {
      this.log.warn({ ...this.fields(monitor), cause }, 'host is down');
    }
    this.roles.set(monitor, 'down');
    for (const listener of this.listeners) listener.onHostDown(monitor);
    this.review();
    this.waitQueue.review();
  }

  /** A user without the right to ask must not keep the others off the replicas by being the first to connect. */
  private tryAnotherUser(): void {
    const user = this.monitors.find(({ deniedUser }) => deniedUser !== undefined)?.deniedUser;
    if (user === undefined) return;
    const pools = Array.from(this.listeners, ({ pool }) => pool);
    for (const pool of pools) if (pool.spec.destination.user === user) this.denied.add(pool);
    const other = pools.find((pool) => isLoggedIn(pool) && !this.denied.has(pool));
    if (other === undefined) return;
    for (const monitor of this.monitors) {
      this.roles.set(monitor, 'down');
      monitor.disconnect('another user is to be tried');
    }
    this.verifiedPool = undefined;
    this.startOver(other);
  }

  private compareReplicas(primary: RecoveryStatus): void {
    const nowMs = this.loginPool.runtime.now();
    for (const other of this.monitors) {
      if (other === this.leader) continue;
      other.lag.onPrimary(primary, nowMs);
      if (other.lag.ms === undefined && this.follows(other.status)) other.ask();
    }
  }

  private review(): void {
    const wasSettled = this.settled;
    this.settled ||=
      this.monitors.every(({ heard }) => heard) ||
      this.loginPool.runtime.now() - this.startedAtMs > FIRST_ROUND_MS;
    if (!this.settled) return;
    if (this.elect() || !wasSettled) for (const listener of this.listeners) listener.onPrimaryKnown();
    if (!this.lone) for (const monitor of this.monitors) this.report(monitor);
  }

  /** The cluster is the primary's. While that has never answered, it is the one that all other hosts agree on. */
  private identifyCluster(): void {
    const others = new Set(this.monitors.flatMap(({ status }) => status?.systemId ?? []));
    const [agreed] = others.size === 1 && this.leader === undefined ? others : [];
    const systemId = this.primary.status?.systemId ?? agreed ?? this.systemId;
    if (systemId !== this.systemId) [this.systemId, this.timeline, this.disputedTimeline] = [systemId, 0, 0];
  }

  /** Returns whether a new generation has begun. */
  private elect(): boolean {
    this.identifyCluster();
    let best: Monitor | undefined;
    let timeline = this.timeline;
    for (const monitor of this.leader === undefined ? this.monitors : [this.leader, ...this.monitors]) {
      const { status } = monitor;
      if (status === undefined || status.systemId !== this.systemId || (status.standby && !this.lone))
        continue;
      const incumbent = monitor === this.leader && status.timeline === this.timeline;
      if (status.timeline > timeline || (best === undefined && (incumbent || this.lone))) {
        [best, timeline] = [monitor, status.timeline];
      }
    }
    if (best === undefined || (best.run === this.leaderRun && timeline === this.timeline)) return false;
    if (timeline !== this.timeline) for (const monitor of this.monitors) monitor.lag = new Lag();
    [this.leader, this.leaderRun, this.timeline] = [best, best.run, timeline];
    this.lastPrimary.record({
      address: formatAddress(best.address),
      systemId: this.systemId ?? '',
      timeline,
    });
    this.clock.beginGeneration();
    best.ask();
    return true;
  }

  private report(monitor: Monitor): void {
    const { status } = monitor;
    const role = this.roleOf(monitor);
    if (role === 'rival' && status?.timeline === this.timeline) this.disputedTimeline = this.timeline;
    const diverged = role === 'replica' && this.leader !== undefined && !this.follows(status);
    const state = diverged ? 'diverged' : role;
    if (role === 'down' || state === this.roles.get(monitor)) return;
    this.roles.set(monitor, state);
    const fields = { ...this.fields(monitor), timeline: monitor.status?.timeline };
    if (role === 'rival') {
      const primary = { primary: formatAddress(this.primary.address), primaryTimeline: this.timeline };
      this.log.error({ ...fields, ...primary }, 'two hosts claim to be primary; this one gets no writes');
    } else if (role === 'foreign') this.log.error(fields, 'host belongs to another cluster, and is not used');
    else if (diverged) this.log.warn(fields, "replica is not on the primary's timeline, and gets no reads");
    else this.log.info(fields, `host is ${role === 'primary' ? 'the primary' : 'a replica'}`);
  }

  private fields({ address }: Monitor): object {
    return { database: this.loginPool.spec.database, server: formatAddress(address) };
  }
}

/** A pool that has servers has a password that works. */
function isLoggedIn({ servers }: Pool): boolean {
  return servers.open.size > 0;
}
