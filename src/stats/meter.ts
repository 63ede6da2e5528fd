import {
  CLOSE_REASONS,
  type CloseReason,
  FALLBACK_CAUSES,
  type FallbackCause,
  PIN_REASONS,
  type PinReason,
  PoolCell,
  REPLACEMENT_REASONS,
  RERUN_CAUSES,
  type ReplacementReason,
  type RerunCause,
  summable,
  TIMES,
} from './counters.js';
import { add } from './grid.js';
import type { Row, Table } from './table.js';

const { Transactions, TransactionMs, QueryMs, QueryTimes, WaitMs, WaitTimes } = PoolCell;

/** Counts what one worker does for one pool. It never waits, allocates or sends a message. */
export class Meter {
  private cells: Float64Array;
  /** One for each host that the pool has been on. */
  private readonly rows = new Map<string, Row>();

  constructor(
    private readonly table: Table,
    private database: Row,
    private readonly labelsOf: (server: string) => readonly string[],
  ) {
    this.cells = database.cells;
  }

  /** Counts for this host from now on. */
  follow(server: string): void {
    // A row without its database's would take its counts out of that database's sum when it went.
    if (this.database.slot === this.table.overflow.slot) return;
    const row =
      this.rows.get(server) ?? this.table.claim(this.labelsOf(server), { parent: this.database.slot });
    this.rows.set(server, row);
    this.cells = row.cells;
  }

  add(cell: number, amount = 1): void {
    add(this.cells, cell, amount);
  }

  transactions(count: number, eachMs: number): void {
    add(this.cells, Transactions, count);
    add(this.cells, TransactionMs, summable(count * eachMs));
  }

  queries(count: number, eachMs: number): void {
    add(this.cells, QueryTimes + TIMES.bucketOf(1000 * eachMs), count);
    add(this.cells, QueryMs, summable(count * eachMs));
  }

  waits(count: number, eachMs: number): void {
    add(this.cells, WaitTimes + TIMES.bucketOf(1000 * eachMs), count);
    add(this.cells, WaitMs, summable(count * eachMs));
  }

  /** A batch has at least two reads. */
  batch(reads: number): void {
    this.add(PoolCell.LaneSizes + 31 - Math.clz32(reads - 1));
    this.add(PoolCell.LaneReads, reads);
  }

  rerun(cause: RerunCause): void {
    this.add(PoolCell.Reruns + RERUN_CAUSES.indexOf(cause));
  }

  fallback(cause: FallbackCause): void {
    this.add(PoolCell.Fallbacks + FALLBACK_CAUSES.indexOf(cause));
  }

  replacement(reason: ReplacementReason): void {
    this.add(PoolCell.Replacements + REPLACEMENT_REASONS.indexOf(reason));
  }

  serverClosed(reason: CloseReason): void {
    this.add(PoolCell.ServersClosed + CLOSE_REASONS.indexOf(reason));
  }

  pin(reason: PinReason): void {
    this.add(PoolCell.Pins + PIN_REASONS.indexOf(reason));
  }

  close(): void {
    this.cells = this.table.overflow.cells;
    for (const row of [...this.rows.values(), this.database]) this.table.release(row);
    this.rows.clear();
    this.database = this.table.overflow;
  }
}
