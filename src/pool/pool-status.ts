/** How pools stand: as each worker sees them, and put together with their statistics. */

import { formatAddress, type PoolMode } from '../config/config.js';
import { ACTIVITY_STATES, type ActivityState, type FallbackCause, PoolCell } from '../stats/counters.js';
import { Counts, type HostCounts, type LaneStatus, type Snapshot } from '../stats/snapshot.js';
import { clipName } from '../stats/statistics.js';
import type { Pool } from './pool.js';
import type { HostState } from './router.js';

export interface WorkCounts {
  /** How many clients are in each state. Those that are simply idle are in none. */
  readonly states: Readonly<Record<ActivityState, number>>;
  readonly oldestTransactionMs: number;
}

export interface PoolState extends WorkCounts {
  readonly database: string;
  readonly user: string;
  readonly mode: PoolMode;
  readonly size: number;
  readonly clients: number;
  /** For a server on any host. `servers` and `idle` are of the primary. */
  readonly waiting: number;
  readonly longestWaitMs: number;
  readonly servers: number;
  readonly idle: number;
  /** This and `pins` are of all workers, even in the state of one. */
  readonly pinned: number;
  /** How many servers are pinned for each reason. One server may have several. */
  readonly pins: Readonly<Record<string, number>>;
  /** Where its newest server's facts come from. Undefined until it has had one. */
  readonly facts: 'module' | 'probe' | undefined;
  /** Empty for a database that has no replicas. */
  readonly hosts: readonly HostState[];
}

export interface HostStatus extends HostState {
  /** The reads and transactions that it has served as a replica. */
  readonly reads: number;
  readonly lanes: LaneStatus;
}

export interface PoolStatus extends PoolState {
  readonly probes: number;
  readonly versionChecks: number;
  readonly catalogLookups: number;
  /** Those on the primary. */
  readonly lanes: LaneStatus;
  readonly hosts: readonly HostStatus[];
  /** The reads that could have gone to a replica and went to the primary, by cause. */
  readonly fallbacks: Readonly<Record<FallbackCause, number>>;
}

export function noWork(): { states: Record<ActivityState, number>; oldestTransactionMs: number } {
  return { states: byState(() => 0), oldestTransactionMs: 0 };
}

function byState(count: (state: ActivityState) => number): Record<ActivityState, number> {
  return Object.fromEntries(ACTIVITY_STATES.map((state) => [state, count(state)])) as Record<
    ActivityState,
    number
  >;
}

export function stateOf(pool: Pool, work: WorkCounts = noWork()): PoolState {
  const { spec, servers, idle, connectionLimits, router, clients, source, runtime } = pool;
  const onAllHosts = [pool, ...router.standbys];
  const nowMs = runtime.now();
  return {
    database: spec.database,
    user: spec.destination.user,
    mode: spec.mode,
    // A pool without a limit has no use for more servers than there can be clients.
    size: Number.isFinite(spec.limits.size) ? spec.limits.size : runtime.config.maxClientConn,
    clients,
    waiting: onAllHosts.reduce((sum, { waitingClients }) => sum + waitingClients, 0),
    longestWaitMs: nowMs - Math.min(...onAllHosts.map(({ waiters }) => waiters.first?.sinceMs ?? nowMs)),
    servers: servers.open.size,
    idle: idle.size,
    ...connectionLimits.sharedLimit.pins(),
    ...work,
    facts: source,
    hosts: router.hosts(),
  };
}

/** `states` are those of all workers. */
export function poolStatuses(states: readonly PoolState[], snapshot: Snapshot): PoolStatus[] {
  const pools = new Map<string, PoolState>();
  for (const state of states) {
    const key = `${state.database}\0${state.user}`;
    const other = pools.get(key);
    pools.set(key, other === undefined ? state : merge(other, state));
  }
  return Array.from(pools.values(), (state) =>
    withCounts(state, snapshot.ofPool(state.database, state.user)),
  );
}

function merge(one: PoolState, other: PoolState): PoolState {
  return {
    ...other,
    clients: one.clients + other.clients,
    waiting: one.waiting + other.waiting,
    longestWaitMs: Math.max(one.longestWaitMs, other.longestWaitMs),
    servers: one.servers + other.servers,
    idle: one.idle + other.idle,
    states: byState((state) => one.states[state] + other.states[state]),
    oldestTransactionMs: Math.max(one.oldestTransactionMs, other.oldestTransactionMs),
    facts: other.facts ?? one.facts,
    hosts: other.hosts.map((host, at) => mergeHost(one.hosts[at] ?? host, host)),
  };
}

function mergeHost(one: HostState, other: HostState): HostState {
  return {
    ...worseNews(one, other),
    servers: one.servers + other.servers,
    idle: one.idle + other.idle,
    waiting: one.waiting + other.waiting,
  };
}

/** Each worker asks the hosts for itself. The worse news is told, but one that has had no answer yet has no news. */
function worseNews(one: HostState, other: HostState): HostState {
  if (!one.heard || !other.heard) return one.heard ? one : other;
  if (one.role !== other.role) return one.role === 'down' || one.role === 'rival' ? one : other;
  const lagMs = one.lagMs === undefined ? other.lagMs : Math.max(one.lagMs, other.lagMs ?? 0);
  return { ...other, serving: one.serving && other.serving, lagMs };
}

function withCounts(state: PoolState, rows: readonly HostCounts[]): PoolStatus {
  const sum = (wanted: (row: HostCounts) => boolean): Counts =>
    Counts.sum(rows.filter(wanted).map(({ counts }) => counts));
  const primary = sum(({ role }) => role === 'primary');
  const hosts = state.hosts.map((host) => {
    const counts = sum(({ role, server }) => role === 'replica' && server === clipName(formatAddress(host)));
    return { ...host, reads: counts.get(PoolCell.ReplicaReads), lanes: counts.lanes };
  });
  return {
    ...state,
    probes: primary.get(PoolCell.Probes),
    catalogLookups: primary.get(PoolCell.CatalogLookups),
    versionChecks: primary.get(PoolCell.VersionChecks),
    lanes: primary.lanes,
    fallbacks: primary.fallbacks,
    hosts,
  };
}
