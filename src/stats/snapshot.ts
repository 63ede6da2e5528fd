/** The statistics as any thread reads them: summed over the workers, and current to the last finished transaction. */

import {
  CLOSE_REASONS,
  type CloseReason,
  FALLBACK_CAUSES,
  type FallbackCause,
  LANE_SIZES,
  NOT_BATCHED_REASONS,
  type NotBatchedReason,
  PIN_REASONS,
  type PinReason,
  PoolCell,
  REPLACEMENT_REASONS,
  RERUN_CAUSES,
  type ReplacementReason,
  type RerunCause,
  StatementCell,
  TIMES,
} from './counters.js';
import { add } from './grid.js';
import { clipName, type Role, type StatisticsMemory } from './statistics.js';
import { Table } from './table.js';

export interface LaneStatus {
  readonly batches: number;
  /** The reads that were sent in them. */
  readonly reads: number;
  /** How many batches had up to 2, 4, 8 ... 256 reads. */
  readonly sizes: readonly number[];
  /** How many reads were run again, by cause. */
  readonly reruns: Readonly<Record<RerunCause, number>>;
}

export interface Times {
  readonly count: number;
  readonly totalMs: number;
  /** How many fell into each bucket of `TIMES`. */
  readonly buckets: Float64Array;
}

/** One row, or the sum of several. */
export class Counts {
  constructor(private readonly cells: Float64Array) {}

  static sum(all: Iterable<Counts>): Counts {
    const sums = new Float64Array(PoolCell.End);
    for (const { cells } of all) for (let at = 0; at < sums.length; at++) add(sums, at, cells[at]);
    return new Counts(sums);
  }

  /** One of the single cells of `PoolCell`. */
  get(cell: number): number {
    return this.cells[cell] as number;
  }

  get queries(): Times {
    return this.times(PoolCell.QueryTimes, PoolCell.QueryMs);
  }

  get waits(): Times {
    return this.times(PoolCell.WaitTimes, PoolCell.WaitMs);
  }

  get lanes(): LaneStatus {
    const sizes = this.cells.subarray(PoolCell.LaneSizes, PoolCell.LaneSizes + LANE_SIZES);
    const reruns = byName(RERUN_CAUSES, this.cells, PoolCell.Reruns);
    return { batches: total(sizes), reads: this.get(PoolCell.LaneReads), sizes: [...sizes], reruns };
  }

  get fallbacks(): Record<FallbackCause, number> {
    return byName(FALLBACK_CAUSES, this.cells, PoolCell.Fallbacks);
  }

  get serversClosed(): Record<CloseReason, number> {
    return byName(CLOSE_REASONS, this.cells, PoolCell.ServersClosed);
  }

  get replacements(): Record<ReplacementReason, number> {
    return byName(REPLACEMENT_REASONS, this.cells, PoolCell.Replacements);
  }

  /** How often a client has come to be pinned for each reason. */
  get pins(): Record<PinReason, number> {
    return byName(PIN_REASONS, this.cells, PoolCell.Pins);
  }

  private times(start: number, totalCell: number): Times {
    const buckets = this.cells.subarray(start, start + TIMES.buckets);
    return { count: total(buckets), totalMs: this.get(totalCell), buckets };
  }
}

/** One pool on one host. Its names are clipped. */
export interface HostCounts {
  readonly database: string;
  readonly user: string;
  readonly server: string;
  readonly role: Role;
  readonly counts: Counts;
}

export class Snapshot {
  readonly hosts: HostCounts[] = [];
  /** By database: what its pools counted that have gone, or that found no row. */
  readonly departed = new Map<string, Counts>();
  /** The same, of databases that have gone or found no row. */
  readonly overflow: Counts;
  private readonly pools = new Map<string, HostCounts[]>();

  constructor(table: Table) {
    const [overflow, ...rows] = table.read();
    this.overflow = new Counts(overflow?.cells as Float64Array);
    for (const { labels, cells } of rows) {
      const [database = '', user, server = '', role] = labels;
      if (user === undefined) {
        this.departed.set(database, new Counts(cells));
      } else {
        const host = { database, user, server, role: role as Role, counts: new Counts(cells) };
        this.hosts.push(host);
        this.pools.set(`${database}\0${user}`, [...(this.pools.get(`${database}\0${user}`) ?? []), host]);
      }
    }
  }

  /** Everything since the start. It never goes back. */
  get total(): Counts {
    return Counts.sum([this.overflow, ...this.departed.values(), ...this.hosts.map(({ counts }) => counts)]);
  }

  /** For each database, all that its pools have counted, those that have gone too. */
  get databases(): Map<string, Counts> {
    const parts = new Map(Array.from(this.departed, ([database, counts]) => [database, [counts]]));
    for (const { database, counts } of this.hosts)
      parts.set(database, [...(parts.get(database) ?? []), counts]);
    return new Map(Array.from(parts, ([database, all]) => [database, Counts.sum(all)]));
  }

  ofPool(database: string, user: string): readonly HostCounts[] {
    return this.pools.get(`${clipName(database)}\0${clipName(user)}`) ?? [];
  }
}

export interface StatementCounts {
  /** Both are undefined for the sum of the statements that have no row, or no longer. */
  readonly database: string | undefined;
  readonly text: string | undefined;
  readonly calls: number;
  readonly totalMs: number;
  readonly laneCalls: number;
  readonly replicaCalls: number;
  /** How many calls met each. */
  readonly obstacles: Readonly<Record<NotBatchedReason, number>>;
  readonly pins: Readonly<Record<PinReason, number>>;
}

export class StatisticsReader {
  private readonly poolTable: Table;
  private readonly statementTable: Table;

  constructor(memory: StatisticsMemory) {
    // The number of a worker matters only to one that claims rows.
    this.poolTable = new Table(memory.pools, 0);
    this.statementTable = new Table(memory.statements, 0);
  }

  snapshot(): Snapshot {
    return new Snapshot(this.poolTable);
  }

  /** Those that took the most time come first. */
  statements(): StatementCounts[] {
    const rows = this.statementTable.read().map(({ labels: [database, text], cells }) => ({
      database,
      text,
      calls: cells[StatementCell.Calls] as number,
      totalMs: cells[StatementCell.Ms] as number,
      laneCalls: cells[StatementCell.LaneCalls] as number,
      replicaCalls: cells[StatementCell.ReplicaCalls] as number,
      obstacles: byName(NOT_BATCHED_REASONS, cells, StatementCell.NotBatched),
      pins: byName(PIN_REASONS, cells, StatementCell.Pins),
    }));
    return rows.filter(({ calls }) => calls > 0).sort((one, other) => other.totalMs - one.totalMs);
  }
}

function total(cells: Float64Array): number {
  return cells.reduce((sum, count) => sum + count, 0);
}

function byName<Name extends string>(
  names: readonly Name[],
  cells: Float64Array,
  start: number,
): Record<Name, number> {
  const counts = {} as Record<Name, number>;
  let cell = start;
  for (const name of names) counts[name] = cells[cell++] as number;
  return counts;
}
