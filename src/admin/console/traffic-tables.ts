/** The tables of what has been counted. */

import { PoolCell } from '../../stats/counters.js';
import type { Counts } from '../../stats/snapshot.js';
import { type Field, int8, numeric, table, text, type View } from './table.js';
import { MEASURES, type Measure, NO_TRAFFIC, sinceStart, type Traffic } from './traffic.js';

interface DatabaseTraffic {
  readonly database: string;
  readonly total: Traffic;
  readonly average: Traffic;
}

type Names = Partial<Record<Measure, string>>;

function traffic({ controls, lastPeriod }: View): DatabaseTraffic[] {
  const { databases } = sinceStart(controls);
  return [...databases.keys()].sort().map((database) => ({
    database,
    total: databases.get(database) ?? NO_TRAFFIC,
    average: lastPeriod.databases.get(database) ?? NO_TRAFFIC,
  }));
}

/** PgBouncer names the same measures a little differently in each table. */
function measures(part: 'total' | 'average', prefix: string, names: Names): Field<DatabaseTraffic>[] {
  return MEASURES.map((measure) =>
    numeric(prefix + (names[measure] ?? measure.replace(/^ps_/, '')), (row) => row[part][measure]),
  );
}

const DATABASE = text<DatabaseTraffic>('database', (row) => row.database);
const BYTES: Names = { client_bytes: 'bytes_received', server_bytes: 'bytes_sent' };

export const STATS = table(traffic, [
  DATABASE,
  ...measures('total', 'total_', { client_bytes: 'received', server_bytes: 'sent' }),
  ...measures('average', 'avg_', { client_bytes: 'recv', server_bytes: 'sent' }),
  // An old name, which Debian's exporter still asks for.
  numeric('total_requests', (row) => row.total.query_count),
]);

export const STATS_TOTALS = table(traffic, [DATABASE, ...measures('total', '', BYTES)]);

export const STATS_AVERAGES = table(traffic, [
  DATABASE,
  ...measures('average', '', {
    ...BYTES,
    ps_client_parse_count: 'avg_client_parse_count',
    ps_server_parse_count: 'avg_server_parse_count',
    ps_bind_count: 'avg_bind_count',
    client_login_count: 'avg_client_login_count',
  }),
]);

export const TOTALS = table(
  ({ controls, lastPeriod }: View) =>
    Object.entries({ total: sinceStart(controls).total, avg: lastPeriod.total }).flatMap(([prefix, values]) =>
      MEASURES.map((measure) => ({ name: `${prefix}_${measure}`, value: values[measure] })),
    ),
  [text('name', (row) => row.name), numeric('value', (row) => row.value)],
);

export const LAZY = table(
  ({ controls }: View) =>
    [...controls.statistics.snapshot().databases].sort(([one], [other]) => (one < other ? -1 : 1)),
  [
    text('database', ([database]) => database),
    int8('xact_count', ([, counts]) => counts.get(PoolCell.Transactions)),
    int8('lazy_count', ([, counts]) => counts.get(PoolCell.LazyTransactions)),
    int8('would_be_lazy_count', ([, counts]) => counts.get(PoolCell.LazyCandidates)),
    numeric('lazy_percent', ([, counts]) => percentOf(counts, PoolCell.LazyTransactions)),
    numeric('would_be_lazy_percent', ([, counts]) => percentOf(counts, PoolCell.LazyCandidates)),
  ],
);

export const STATEMENTS = table(
  ({ controls }: View) => controls.statistics.statements(),
  [
    text('database', (row) => row.database),
    text('statement', (row) => row.text),
    int8('calls', (row) => row.calls),
    numeric('total_time', (row) => row.totalMs * 1000),
    numeric('avg_time', (row) => (row.totalMs * 1000) / row.calls),
    int8('shared_calls', (row) => row.laneCalls),
    int8('replica_calls', (row) => row.replicaCalls),
    text('obstacles', (row) => listCounts(row.obstacles)),
    text('pins', (row) => listCounts(row.pins)),
  ],
);

/** Of all transactions. */
function percentOf(counts: Counts, cell: number): number {
  return (100 * counts.get(cell)) / Math.max(1, counts.get(PoolCell.Transactions));
}

/** The most frequent comes first. */
function listCounts(counts: Readonly<Record<string, number>>): string {
  return Object.entries(counts)
    .filter(([, count]) => count > 0)
    .sort(([, one], [, other]) => other - one)
    .map(([name, count]) => `${name}: ${count}`)
    .join(', ');
}
