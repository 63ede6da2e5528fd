import {
  NOT_BATCHED_REASONS,
  type NotBatchedReason,
  PIN_REASONS,
  type PinReason,
  StatementCell,
  summable,
} from './counters.js';
import { clip } from './directory.js';
import { add } from './grid.js';
import type { Row, Table } from './table.js';

export const MAX_STATEMENT_BYTES = 1_000;

/** While the table is nearly full, statements that a worker has not run for this long make way. */
const SWEEP_INTERVAL_MS = 10_000;
const SCARCE_ROWS = 100;

const { Calls, Ms, LaneCalls, ReplicaCalls, NotBatched, Pins } = StatementCell;

/** A statement, as whoever runs it knows it. Its text is asked for only when it needs a row. */
export interface Described {
  describe(): string;
}

/** Counts what one worker does with one statement in one database. */
export class StatementMeter {
  /** Whether it is to be looked up again before the next call. */
  stale = false;
  used = true;

  constructor(
    readonly text: string,
    public row: Row,
  ) {}

  call(ms: number, inLane: boolean, onReplica: boolean): void {
    const { cells } = this.row;
    add(cells, Calls);
    add(cells, Ms, summable(ms));
    if (inLane) add(cells, LaneCalls);
    if (onReplica) add(cells, ReplicaCalls);
    this.used = true;
  }

  notBatched(reason: NotBatchedReason): void {
    add(this.row.cells, NotBatched + NOT_BATCHED_REASONS.indexOf(reason));
  }

  pin(reason: PinReason): void {
    add(this.row.cells, Pins + PIN_REASONS.indexOf(reason));
  }
}

/** The statements that one worker has run for one pool. */
export class StatementStats {
  private readonly known = new WeakMap<Described, StatementMeter>();
  /** Those that have a row, so at most as many as the table. */
  private readonly byText = new Map<string, StatementMeter>();
  /** Stands for all that found no room since the last sweep. */
  private homeless: StatementMeter;
  private sweptAtMs = Number.NEGATIVE_INFINITY;

  constructor(
    private readonly table: Table,
    private readonly database: string,
  ) {
    this.homeless = new StatementMeter('', table.overflow);
  }

  of(statement: Described): StatementMeter {
    const meter = this.known.get(statement);
    return meter === undefined || meter.stale ? this.lookUp(statement) : meter;
  }

  tick(nowMs: number): void {
    if (nowMs - this.sweptAtMs < SWEEP_INTERVAL_MS) return;
    this.sweptAtMs = nowMs;
    this.homeless.stale = true;
    this.homeless = new StatementMeter('', this.table.overflow);
    const scarce = this.table.free < SCARCE_ROWS;
    for (const meter of this.byText.values()) {
      if (scarce && !meter.used) this.drop(meter);
      meter.used = false;
    }
  }

  close(): void {
    for (const meter of this.byText.values()) this.drop(meter);
  }

  private lookUp(statement: Described): StatementMeter {
    const text = clip(statement.describe(), MAX_STATEMENT_BYTES);
    let meter = this.byText.get(text);
    if (meter === undefined) {
      const row = this.table.claim([this.database, text]);
      meter = row.slot === this.table.overflow.slot ? this.homeless : new StatementMeter(text, row);
      if (meter !== this.homeless) this.byText.set(text, meter);
    }
    this.known.set(statement, meter);
    return meter;
  }

  private drop(meter: StatementMeter): void {
    this.byText.delete(meter.text);
    this.table.release(meter.row);
    meter.row = this.table.overflow;
    meter.stale = true;
  }
}
