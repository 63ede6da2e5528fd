/** The statistics in PgBouncer's terms, and their averages over each stats_period. */

import type { Log } from '../../io/log.js';
import { PoolCell } from '../../stats/counters.js';
import type { Counts } from '../../stats/snapshot.js';
import type { StatusSource } from '../status-source.js';

/** In the order of the columns, under the names that SHOW TOTALS gives them. */
export const MEASURES = [
  'server_assignment_count',
  'xact_count',
  'query_count',
  'client_bytes',
  'server_bytes',
  'xact_time',
  'query_time',
  'wait_time',
  'ps_client_parse_count',
  'ps_server_parse_count',
  'ps_bind_count',
  'client_login_count',
] as const;

export type Measure = (typeof MEASURES)[number];
/** Times are in microseconds. */
export type Traffic = Readonly<Record<Measure, number>>;

export interface Period {
  readonly total: Traffic;
  readonly databases: ReadonlyMap<string, Traffic>;
}

/** A time is averaged over the events that took it. The rest are averaged over seconds. */
const EVENTS: Partial<Record<Measure, Measure>> = {
  xact_time: 'xact_count',
  query_time: 'query_count',
  wait_time: 'server_assignment_count',
};

/** The end of a period is looked for this often, so that a new stats_period holds at once. */
const TICK_MS = 1_000;

export const NO_TRAFFIC = trafficFrom(() => 0);
const NO_PERIOD: Period = { total: NO_TRAFFIC, databases: new Map() };

function trafficFrom(read: (measure: Measure) => number): Traffic {
  return Object.fromEntries(MEASURES.map((measure) => [measure, read(measure)])) as Traffic;
}

function trafficOf(counts: Counts): Traffic {
  return {
    server_assignment_count: counts.get(PoolCell.Assignments),
    xact_count: counts.get(PoolCell.Transactions),
    query_count: counts.queries.count,
    client_bytes: counts.get(PoolCell.BytesReceived),
    server_bytes: counts.get(PoolCell.BytesSent),
    xact_time: counts.get(PoolCell.TransactionMs) * 1000,
    query_time: counts.get(PoolCell.QueryMs) * 1000,
    wait_time: counts.get(PoolCell.WaitMs) * 1000,
    ps_client_parse_count: counts.get(PoolCell.ClientParses),
    ps_server_parse_count: counts.get(PoolCell.ServerParses),
    ps_bind_count: counts.get(PoolCell.Binds),
    client_login_count: counts.get(PoolCell.Logins),
  };
}

export function sinceStart({ statistics }: StatusSource): Period {
  const { total, databases } = statistics.snapshot();
  return {
    total: trafficOf(total),
    databases: new Map(Array.from(databases, ([database, counts]) => [database, trafficOf(counts)])),
  };
}

export function averageOf(before: Traffic, after: Traffic, seconds: number): Traffic {
  // A database that came through `*` can go and come back, and then counts from nothing.
  const base = MEASURES.some((measure) => after[measure] < before[measure]) ? NO_TRAFFIC : before;
  const growth = (measure: Measure): number => after[measure] - base[measure];
  return trafficFrom((measure) => {
    const events = EVENTS[measure];
    const divisor = events === undefined ? seconds : growth(events);
    return divisor > 0 ? Math.floor(growth(measure) / divisor) : 0;
  });
}

export class Averages {
  /** Those of the last period that has ended. */
  last = NO_PERIOD;
  private totals = NO_PERIOD;
  private sinceMs = performance.now();
  private readonly timer = setInterval(() => this.tick(), TICK_MS).unref();

  constructor(
    private readonly source: StatusSource,
    private readonly log: Log,
  ) {}

  close(): void {
    clearInterval(this.timer);
  }

  private tick(): void {
    const { statsPeriodMs, logStats } = this.source.config;
    const elapsedMs = performance.now() - this.sinceMs;
    if (elapsedMs + TICK_MS / 2 < statsPeriodMs) return;
    const [before, after, seconds] = [this.totals, sinceStart(this.source), elapsedMs / 1000];
    this.totals = after;
    this.sinceMs += elapsedMs;
    this.last = {
      total: averageOf(before.total, after.total, seconds),
      databases: new Map(
        Array.from(after.databases, ([database, traffic]) => [
          database,
          averageOf(before.databases.get(database) ?? NO_TRAFFIC, traffic, seconds),
        ]),
      ),
    };
    if (logStats) this.log.info({}, statsLine(this.last.total));
  }
}

/** In the form that log analysers know from PgBouncer. */
function statsLine(average: Traffic): string {
  return [
    `stats: ${average.xact_count} xacts/s`,
    `${average.query_count} queries/s`,
    `${average.ps_client_parse_count} client parses/s`,
    `${average.ps_server_parse_count} server parses/s`,
    `${average.ps_bind_count} binds/s`,
    `in ${average.client_bytes} B/s`,
    `out ${average.server_bytes} B/s`,
    `xact ${average.xact_time} us`,
    `query ${average.query_time} us`,
    `wait ${average.wait_time} us`,
  ].join(', ');
}
