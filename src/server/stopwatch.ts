import type { Runtime } from '../io/runtime.js';
import type { Shape } from '../sql/analysis.js';
import { PoolCell } from '../stats/counters.js';
import type { Meter } from '../stats/meter.js';
import type { StatementMeter } from '../stats/statement-stats.js';
import { Status } from '../wire/protocol.js';
import type { ReplyQueue } from './reply-queue.js';

/** Beyond this many, a pipeline's earliest statements are counted without waiting for its Sync. */
const MAX_RUNNING = 32_768;

interface TimedServer {
  readonly pending: ReplyQueue;
  readonly status: number;
  readonly bytesReceived: number;
  readonly home: {
    readonly runtime: Runtime;
    readonly meter: Meter;
    readonly spec: { readonly standby: boolean };
  };
}

/**
 * Counts and times the statements and transactions that clients run on one server.
 *
 * A server sends its replies only at a Sync, so the statements of one segment can only be timed together. Each counts
 * as having taken that long, and they share it equally in the figures by statement.
 */
export class Stopwatch {
  /** When the server began on what it is running, or else finished the last. */
  sinceMs = 0;
  /** NaN outside a transaction. */
  transactionSinceMs = Number.NaN;
  /** Whether that transaction would still be lazy, if lazy_transactions were on. */
  couldBeLazy = false;
  private latest: Shape | undefined = undefined;
  private readonly shapes: Shape[] = [];
  private readonly meters: (StatementMeter | undefined)[] = [];
  private readonly segments: number[] = [];
  private head = 0;
  private tail = 0;
  /** What the last tick saw, and when each was first seen. Ticks alone keep these, so messages cost nothing. */
  private readonly seen = { tail: 0, tailAtMs: 0, bytes: -1, bytesAtMs: 0 };

  constructor(private readonly server: TimedServer) {}

  get running(): boolean {
    return this.head < this.tail;
  }

  /** What is running, or else what ran last. Those of one segment are answered together, so its last stands for all. */
  get statement(): Shape | undefined {
    const { segments, head, tail } = this;
    let at = head;
    while (at + 1 < tail && segments[at + 1] === segments[head]) at++;
    return at < tail ? this.shapes[at] : this.latest;
  }

  /** How long the latest statement has taken. Without a Sync, those that have ended before it still count as running. */
  latestMs(nowMs: number): number {
    const { seen, tail } = this;
    if (seen.tail !== tail) seen.tailAtMs = nowMs;
    seen.tail = tail;
    return nowMs - Math.max(this.sinceMs, seen.tailAtMs);
  }

  /** How long ago the server last sent anything, be it only the answer to a Parse. */
  quietMs(nowMs: number): number {
    const { seen, server } = this;
    if (seen.bytes !== server.bytesReceived) seen.bytesAtMs = nowMs;
    seen.bytes = server.bytesReceived;
    return nowMs - seen.bytesAtMs;
  }

  /** A transaction that its client left open is not counted. */
  reset(): void {
    this.head = this.tail = 0;
    this.transactionSinceMs = Number.NaN;
    this.latest = undefined;
    this.couldBeLazy = false;
  }

  /** For a transaction whose BEGIN was answered before there was a server. One that has been lazy says when. */
  beginTransaction(lazySinceMs: number | undefined, couldBeLazy: boolean): void {
    this.sinceMs = this.server.home.runtime.now();
    this.transactionSinceMs = lazySinceMs ?? this.sinceMs;
    this.couldBeLazy = couldBeLazy;
  }

  start(shape: Shape, meter: StatementMeter, segment = this.server.pending.segment): void {
    if (this.tail >= MAX_RUNNING) this.makeRoom();
    if (this.head === this.tail) this.sinceMs = this.server.home.runtime.now();
    if (Number.isNaN(this.transactionSinceMs)) this.transactionSinceMs = this.sinceMs;
    this.shapes[this.tail] = this.latest = shape;
    this.meters[this.tail] = meter;
    this.segments[this.tail++] = segment;
  }

  /** To be called at each ReadyForQuery that the client is owed, before it is passed on. */
  onReady(): void {
    const { pending, status } = this.server;
    let end = this.head;
    while (end < this.tail && (this.segments[end] as number) < pending.oldestSegment) end++;
    if (end === this.head) return;
    this.finish(end);
    if (status === Status.Idle) this.countTransaction();
  }

  /** For a transaction whose COMMIT is answered only when another client has the server. That counts as taking no time. */
  endTransaction(commit: StatementMeter): void {
    const { runtime, meter } = this.server.home;
    commit.call(0, false, false);
    meter.queries(1, 0);
    this.sinceMs = runtime.now();
    this.countTransaction();
  }

  private countTransaction(): void {
    const { home } = this.server;
    if (this.couldBeLazy) home.meter.add(PoolCell.LazyCandidates);
    this.couldBeLazy = false;
    home.meter.transactions(1, this.sinceMs - this.transactionSinceMs);
    this.transactionSinceMs = this.head === this.tail ? Number.NaN : this.sinceMs;
  }

  private finish(end: number): void {
    const { runtime, meter, spec } = this.server.home;
    const nowMs = runtime.now();
    const count = end - this.head;
    meter.queries(count, nowMs - this.sinceMs);
    for (; this.head < end; this.head++)
      this.meters[this.head]?.call((nowMs - this.sinceMs) / count, false, spec.standby);
    if (this.head === this.tail) this.head = this.tail = 0;
    this.sinceMs = nowMs;
  }

  private makeRoom(): void {
    if (this.head < MAX_RUNNING / 4) this.finish(MAX_RUNNING / 4);
    this.shapes.splice(0, this.head);
    this.meters.splice(0, this.head);
    this.segments.splice(0, this.head);
    this.tail -= this.head;
    this.head = 0;
  }
}
