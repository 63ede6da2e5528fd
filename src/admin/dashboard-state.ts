/** What the dashboard polls. Its totals run from the start, and the browser makes rates of their differences. */

import { formatAddress } from '../config/config.js';
import type { HostStatus, PoolStatus } from '../pool/pool-status.js';
import type { GroupStatus } from '../pool/sharing/status.js';
import { PoolCell } from '../stats/counters.js';
import type { StatementCounts } from '../stats/snapshot.js';
import type { Controls } from './controls.js';
import { type Excerpt, excerpt } from './excerpt.js';
import type { PinnedClient, StatusSource } from './status-source.js';
import { findTroubles, type Trouble } from './troubles.js';

const MAX_STATEMENTS = 25;
const MAX_TROUBLES = 10;
/** Of the clients that hold a server, and of those that wait, troubles name some of the longest so many. */
const MAX_INVOLVED = 1_000;
/** Of each other table. */
const MAX_ROWS = 100;

export type DashboardSource = StatusSource & Pick<Controls, 'adminState'>;

export interface PoolHost extends HostStatus {
  readonly database: string;
  readonly user: string;
  readonly address: string;
}

export interface DashboardState {
  /** Tells one run of the pooler from the next. */
  readonly startedAtMs: number;
  readonly nowMs: number;
  readonly workers: number;
  readonly workersAnswering: number;
  readonly clients: number;
  readonly waiting: number;
  readonly transactions: number;
  readonly lazyTransactions: number;
  /** Those that would have been lazy, where that is off. */
  readonly lazyCandidates: number;
  readonly replicaReads: number;
  readonly errors: number;
  /** The buckets of `TIMES`. */
  readonly queryTimes: readonly number[];
  readonly waitTimes: readonly number[];
  readonly troubles: Excerpt<Trouble>;
  readonly pools: Excerpt<PoolStatus>;
  readonly groups: Excerpt<GroupStatus>;
  readonly hosts: Excerpt<PoolHost>;
  readonly statements: Excerpt<StatementCounts>;
  readonly pinned: Excerpt<PinnedClient>;
}

export async function dashboardState(source: DashboardSource): Promise<DashboardState> {
  const [overview, activity] = await Promise.all([source.overview(), source.activity(MAX_INVOLVED)]);
  const { workers, workersAnswering, pools, pinned } = overview;
  const { total } = source.statistics.snapshot();
  const busiest = pools.toSorted((one, other) => other.waiting - one.waiting || other.clients - one.clients);
  const hosts = busiest.flatMap(({ database, user, hosts }) =>
    hosts.map((host) => ({ ...host, database, user, address: formatAddress(host) })),
  );
  return {
    startedAtMs: source.startedAt.getTime(),
    nowMs: Date.now(),
    workers,
    workersAnswering,
    clients: pools.reduce((sum, { clients }) => sum + clients, 0),
    waiting: pools.reduce((sum, { waiting }) => sum + waiting, 0),
    transactions: total.get(PoolCell.Transactions),
    lazyTransactions: total.get(PoolCell.LazyTransactions),
    lazyCandidates: total.get(PoolCell.LazyCandidates),
    replicaReads: total.get(PoolCell.ReplicaReads),
    errors: total.get(PoolCell.Errors),
    queryTimes: [...total.queries.buckets],
    waitTimes: [...total.waits.buckets],
    troubles: excerpt(
      findTroubles(source.adminState, { ...overview, pools: busiest }, activity.rows),
      MAX_TROUBLES,
    ),
    pools: excerpt(busiest, MAX_ROWS),
    groups: excerpt(overview.groups.toSorted(byDemand), MAX_ROWS),
    hosts: excerpt(hosts, MAX_ROWS),
    statements: excerpt(source.statistics.statements(), MAX_STATEMENTS),
    pinned: excerpt(
      pinned.toSorted((one, other) => pinnedForMs(other) - pinnedForMs(one)),
      MAX_ROWS,
    ),
  };
}

function byDemand(one: GroupStatus, other: GroupStatus): number {
  return other.servers + other.waiting - (one.servers + one.waiting) || other.serverMs - one.serverMs;
}

function pinnedForMs({ pins }: PinnedClient): number {
  return Math.max(...pins.map(({ ageMs }) => ageMs));
}
