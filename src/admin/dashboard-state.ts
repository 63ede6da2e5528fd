/** What the dashboard polls. Its totals run from the start, and the browser makes rates of their differences. */

import { formatAddress } from '../config/config.js';
import type { HostStatus, PoolStatus } from '../pool/pool-status.js';
import { PoolCell } from '../stats/counters.js';
import type { StatementCounts } from '../stats/snapshot.js';
import type { PinnedClient, StatusSource } from './status-source.js';

const MAX_STATEMENTS = 25;
/** Of each other table. */
const MAX_ROWS = 100;

/** The first rows of a table, and how many there are in all. */
export interface Excerpt<Row> {
  readonly rows: readonly Row[];
  readonly total: number;
}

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
  readonly replicaReads: number;
  readonly errors: number;
  /** The buckets of `TIMES`. */
  readonly queryTimes: readonly number[];
  readonly waitTimes: readonly number[];
  readonly pools: Excerpt<PoolStatus>;
  readonly hosts: Excerpt<PoolHost>;
  readonly statements: Excerpt<StatementCounts>;
  readonly pinned: Excerpt<PinnedClient>;
}

export async function dashboardState(source: StatusSource): Promise<DashboardState> {
  const { workers, workersAnswering, pools, pinned } = await source.overview();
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
    replicaReads: total.get(PoolCell.ReplicaReads),
    errors: total.get(PoolCell.Errors),
    queryTimes: [...total.queries.buckets],
    waitTimes: [...total.waits.buckets],
    pools: excerpt(busiest),
    hosts: excerpt(hosts),
    statements: excerpt(source.statistics.statements(), MAX_STATEMENTS),
    pinned: excerpt(pinned.toSorted((one, other) => pinnedForMs(other) - pinnedForMs(one))),
  };
}

function excerpt<Row>(rows: readonly Row[], limit = MAX_ROWS): Excerpt<Row> {
  return { rows: rows.slice(0, limit), total: rows.length };
}

function pinnedForMs({ pins }: PinnedClient): number {
  return Math.max(...pins.map(({ ageMs }) => ageMs));
}
