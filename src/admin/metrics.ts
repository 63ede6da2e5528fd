/** What /metrics says. It needs no password, so it holds no SQL and nothing about a single client. */

import { formatAddress } from '../config/config.js';
import type { HostStatus, PoolStatus } from '../pool/pool-status.js';
import { ACTIVITY_STATES, LANE_SIZES, PIN_REASONS, PoolCell, TIMES } from '../stats/counters.js';
import type { Counts, LaneStatus, Snapshot, Times } from '../stats/snapshot.js';
import { clipName } from '../stats/statistics.js';
import { type Distribution, Exposition, formatLabels } from './exposition.js';
import type { StatusSource } from './status-source.js';

/** Powers of two, at each of which a bucket of `TIMES` ends, so no count is estimated. */
const TIME_BOUNDS_US = [7, 8, 9, 10, 12, 14, 16, 18, 20, 22, 24, 26].map((power) => 2 ** power);
const TIME_BOUNDS = TIME_BOUNDS_US.map((us) => us / 1e6);
const TIME_ENDS = TIME_BOUNDS_US.map((us) => TIMES.bucketOf(us));
const BATCH_BOUNDS = Array.from({ length: LANE_SIZES }, (_, at) => 2 << at);
const BATCH_ENDS = BATCH_BOUNDS.map((_, at) => at + 1);

type Family<Source, Value> = readonly [name: string, help: string, read: (source: Source) => Value];

function cell(at: number, perUnit = 1): (counts: Counts) => number {
  return (counts) => counts.get(at) / perUnit;
}

const COUNTERS: readonly Family<Counts, number>[] = [
  ['transactions_total', 'Transactions ended.', cell(PoolCell.Transactions)],
  ['transaction_seconds_total', 'Time spent in them.', cell(PoolCell.TransactionMs, 1000)],
  [
    'lazy_transactions_total',
    'Blocks that ended without a server of their own.',
    cell(PoolCell.LazyTransactions),
  ],
  [
    'would_be_lazy_transactions_total',
    'Blocks that would have, with lazy_transactions on.',
    cell(PoolCell.LazyCandidates),
  ],
  ['queries_total', 'Queries answered.', ({ queries }) => queries.count],
  ['received_bytes_total', 'Bytes from clients.', cell(PoolCell.BytesReceived)],
  ['sent_bytes_total', 'Bytes to clients.', cell(PoolCell.BytesSent)],
  ['errors_total', 'Errors sent to clients.', cell(PoolCell.Errors)],
  ['probes_total', 'Probes of session state.', cell(PoolCell.Probes)],
  [
    'version_checks_total',
    'Checks that the code which statements ran is unchanged.',
    cell(PoolCell.VersionChecks),
  ],
  [
    'catalog_lookups_total',
    'Statements that waited for the catalog to be read.',
    cell(PoolCell.CatalogLookups),
  ],
  ['servers_opened_total', 'Server connections opened.', cell(PoolCell.ServersOpened)],
  ['replica_reads_total', 'Reads and transactions served by a replica.', cell(PoolCell.ReplicaReads)],
];

const BY_REASON: readonly Family<Counts, Record<string, number>>[] = [
  ['servers_closed_total', 'Server connections closed.', ({ serversClosed }) => serversClosed],
  ['pins_total', 'Times that a client became pinned.', ({ pins }) => pins],
  [
    'server_replacements_total',
    'Servers closed for a client that their history did not fit.',
    ({ replacements }) => replacements,
  ],
  ['lane_reruns_total', 'Reads of a lane that were run again.', ({ lanes }) => lanes.reruns],
  ['replica_fallbacks_total', 'Reads for a replica that went to the primary.', ({ fallbacks }) => fallbacks],
];

const HISTOGRAMS: readonly Family<Counts, Distribution>[] = [
  ['query_duration_seconds', 'Time that a query took on its server.', ({ queries }) => ofTimes(queries)],
  ['wait_duration_seconds', 'Time that a client waited for a server.', ({ waits }) => ofTimes(waits)],
  ['lane_batch_reads', 'Reads in one batch of a lane.', ({ lanes }) => ofBatches(lanes)],
];

const POOL_GAUGES: readonly Family<PoolStatus, number>[] = [
  ['pool_size', 'The most servers that the pool may have.', ({ size }) => size],
  ['clients', 'Clients connected.', ({ clients }) => clients],
  ['clients_waiting', 'Clients waiting for a server.', ({ waiting }) => waiting],
  ['longest_wait_seconds', 'How long the first of them has waited.', (pool) => pool.longestWaitMs / 1000],
  [
    'oldest_transaction_seconds',
    'The age of the oldest open transaction.',
    (pool) => pool.oldestTransactionMs / 1000,
  ],
  ['servers', 'Server connections.', ({ servers }) => servers],
  ['servers_idle', 'Servers that are free.', ({ idle }) => idle],
  ['servers_pinned', 'Servers held by session state.', ({ pinned }) => pinned],
];

const HOST_GAUGES: readonly Family<HostStatus, number>[] = [
  ['host_clients_waiting', 'Clients waiting for a server on the host.', ({ waiting }) => waiting],
  ['host_servers', "The pool's server connections to the host.", ({ servers }) => servers],
  ['host_servers_idle', 'Those that are free.', ({ idle }) => idle],
];

export async function renderMetrics(source: StatusSource): Promise<string> {
  const { workers, workersAnswering, pools } = await source.overview();
  const out = new Exposition();
  out
    .begin('start_time_seconds', 'gauge', 'When the pooler started, since the Unix epoch.')
    .sample(source.startedAt.getTime() / 1000);
  out.begin('workers', 'gauge', 'Workers configured.').sample(workers);
  out.begin('workers_answering', 'gauge', 'Workers that answered this scrape.').sample(workersAnswering);
  writeCounts(out, source.statistics.snapshot());
  writePools(out, pools);
  writeHosts(out, pools);
  return out.text;
}

/** Every count is in exactly one series, so sums over them are exact. */
function writeCounts(out: Exposition, { hosts, departed, overflow }: Snapshot): void {
  const remains = [...departed, ['', overflow] as const]
    .filter(([, counts]) => !isEmpty(counts))
    .map(([database, counts]) => ({ database, user: '', server: '', role: '', counts }));
  const rows = [...hosts, ...remains].map(({ counts, ...names }) => ({
    counts,
    labels: formatLabels(names),
  }));
  for (const [name, help, read] of COUNTERS) {
    out.begin(name, 'counter', help);
    for (const { counts, labels } of rows) out.sample(read(counts), labels);
  }
  for (const [name, help, read] of BY_REASON) {
    out.begin(name, 'counter', help);
    for (const { counts, labels } of rows) out.breakdown('reason', read(counts), labels);
  }
  for (const [name, help, read] of HISTOGRAMS) {
    out.begin(name, 'histogram', help);
    for (const { counts, labels } of rows) out.histogram(read(counts), labels);
  }
}

function writePools(out: Exposition, pools: readonly PoolStatus[]): void {
  const rows = pools.map((pool) => ({ pool, labels: formatLabels(namesOf(pool)) }));
  for (const [name, help, read] of POOL_GAUGES) {
    out.begin(name, 'gauge', help);
    for (const { pool, labels } of rows) out.sample(read(pool), labels);
  }
  out.begin('client_states', 'gauge', 'Clients in each state but simply idle.');
  for (const { pool, labels } of rows)
    for (const state of ACTIVITY_STATES) out.sample(pool.states[state], `${labels},state="${state}"`);
  out.begin('pins', 'gauge', 'Servers pinned for each reason. One server may have several.');
  for (const { pool, labels } of rows)
    for (const reason of PIN_REASONS) out.sample(pool.pins[reason] ?? 0, `${labels},reason="${reason}"`);
}

function writeHosts(out: Exposition, pools: readonly PoolStatus[]): void {
  const rows = pools.flatMap((pool) =>
    pool.hosts.map((host) => ({
      ...host,
      labels: formatLabels({ ...namesOf(pool), server: clipName(formatAddress(host)) }),
    })),
  );
  out.begin('host_role', 'gauge', 'Always 1, with the role of the host as a label.');
  for (const { role, labels } of rows) out.breakdown('role', { [role]: 1 }, labels);
  out.begin('host_serving', 'gauge', 'Whether the host may be given reads as a replica.');
  for (const { serving, labels } of rows) out.sample(Number(serving), labels);
  out.begin('host_lag_seconds', 'gauge', 'How far a replica is behind the primary.');
  for (const { lagMs, labels } of rows) if (Number.isFinite(lagMs)) out.sample(Number(lagMs) / 1000, labels);
  for (const [name, help, read] of HOST_GAUGES) {
    out.begin(name, 'gauge', help);
    for (const host of rows) out.sample(read(host), host.labels);
  }
}

/** As the statistics have them, so that gauges and counters can be joined. */
function namesOf({ database, user }: PoolStatus): Record<string, string> {
  return { database: clipName(database), user: clipName(user) };
}

function isEmpty(counts: Counts): boolean {
  for (let at = 0; at < PoolCell.End; at++) if (counts.get(at) !== 0) return false;
  return true;
}

function ofTimes({ buckets, count, totalMs }: Times): Distribution {
  return { bounds: TIME_BOUNDS, cumulative: sumsBefore(TIME_ENDS, buckets), count, sum: totalMs / 1000 };
}

function ofBatches({ sizes, batches, reads }: LaneStatus): Distribution {
  return { bounds: BATCH_BOUNDS, cumulative: sumsBefore(BATCH_ENDS, sizes), count: batches, sum: reads };
}

/** `ends` are ascending indexes of `counts`. */
function sumsBefore(ends: readonly number[], counts: ArrayLike<number>): number[] {
  let sum = 0;
  let at = 0;
  return ends.map((end) => {
    while (at < end) sum += counts[at++] as number;
    return sum;
  });
}
