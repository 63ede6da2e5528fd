/**
 * A server that carries one batch.
 *
 * Replies are kept until the ReadyForQuery of their segment. By then its locks are released, and the module has said
 * whether it left anything behind. Where the reads' code has to be checked, they are kept until then.
 * No client ever sees a lane's error: its read runs again, alone.
 */

import type { Pool } from '../../pool/pool.js';
import { tellSharedReported } from '../../server/reported.js';
import type { Server } from '../../server/server.js';
import { closeIfSilent } from '../../server/timeouts.js';
import type { RerunCause } from '../../stats/counters.js';
import { writeReadyForQuery } from '../../wire/backend.js';
import { type ErrorResponse, SqlState } from '../../wire/error-response.js';
import type { Frame } from '../../wire/frame.js';
import { Backend, ProtocolError, Status } from '../../wire/protocol.js';
import { MessageWriter } from '../../wire/writer.js';
import type { Read } from '../read.js';
import type { BatchEntry } from './batch-entry.js';
import { sendBatch } from './lane-requests.js';
import { ReadPipeline } from './read-pipeline.js';

const USUAL_REPLY_BYTES = 96;
const MAX_REPLY_BYTES = 64 * 1024;
const MAX_BATCH_REPLY_BYTES = 1024 * 1024;
const PLAIN_READY_BYTES = 6;

export class Lane extends ReadPipeline {
  /** Whether every read was answered, so that its time says what they cost. */
  flawless = true;
  /** Whether some read was found to be at fault. */
  blamed = false;
  private readonly replies: MessageWriter;
  /** The entry whose reply is arriving, and the bounds of its segment. */
  private cursor = 0;
  private segmentStart = 0;
  private segmentEnd = 0;
  private replyStart = 0;
  /** The first entry of this segment that must run again. */
  private spoiledFrom = Number.POSITIVE_INFINITY;
  /** The bounds of the entries that have been answered, and wait for the check. */
  private readonly unchecked: [from: number, to: number][] = [];
  private abandoned = false;

  constructor(
    pool: Pool,
    server: Server,
    reads: readonly Read[],
    private readonly done: (lost: boolean) => void,
  ) {
    super(
      pool,
      server,
      reads,
      sendBatch(server, reads, pool.runtime.config.maxPreparedStatements, pool.runtime.now()),
    );
    this.replies = new MessageWriter(reads.length * USUAL_REPLY_BYTES);
    this.beginSegment(0);
  }

  /** Runs every unanswered read again, and stops the server. */
  abandon(cause: RerunCause): void {
    if (this.abandoned) return;
    this.abandoned = true;
    if (cause === 'stall' || cause === 'oversized') {
      this.inDoubt = this.server.facts === undefined;
      this.stop();
    }
    this.rerun(0, this.entries.length, cause);
  }

  protected onReadReply(frame: Frame, error: ErrorResponse | undefined): boolean {
    const { type } = frame;
    if (error !== undefined) return this.onErrorResponse(error);
    const entry = this.entries[this.cursor];
    if (type === Backend.NoticeResponse || type === Backend.NotificationResponse) {
      // A notice may be about the way that the read was sent.
      if (entry?.onBehalfOf !== undefined || entry?.opensText) this.spoil(entry);
      return true;
    }
    if (entry === undefined || this.cursor >= this.segmentEnd)
      throw new ProtocolError(`unexpected message type ${type}`);

    const kind = entry.classify(frame);
    if (kind === 'altered') {
      this.inDoubt = true;
      this.abandon('error');
    }
    if (kind !== 'reply') return true;
    if (entry.read !== undefined && !this.abandoned) this.keep(entry, frame);
    if (type === Backend.CommandComplete) {
      this.replyStart = entry.replyEnd = this.replies.size;
      this.cursor++;
    }
    return true;
  }

  protected onMispredicted(leftState: boolean): void {
    if (leftState) this.banAll(this.segmentStart, this.segmentEnd);
    this.abandon('state');
  }

  protected onSegmentEnd(): void {
    const { segmentStart, segmentEnd: end } = this;
    if (this.cursor < end && this.spoiledFrom >= end && !this.abandoned)
      throw new ProtocolError('a reply is missing');
    const answered = Math.min(end, this.spoiledFrom);
    if (this.checked) this.unchecked.push([segmentStart, answered]);
    else if (!this.abandoned) this.deliver(segmentStart, answered);
    if (answered < end) this.rerun(answered, end, 'error');
    this.beginSegment(end);
  }

  override onTick(nowMs: number): void {
    super.onTick(nowMs);
    closeIfSilent(this.server, this.pool.runtime.config, nowMs);
  }

  onLost(): void {
    this.abandon('lost');
    this.done(true);
  }

  protected override onEnd(): void {
    this.done(false);
  }

  protected onChecked(): void {
    if (!this.abandoned) for (const [from, to] of this.unchecked) this.deliver(from, to);
  }

  private beginSegment(start: number): void {
    let end = start;
    while (this.entries[end++]?.endsSegment === false);
    this.cursor = this.segmentStart = start;
    this.segmentEnd = end;
    this.spoiledFrom = Number.POSITIVE_INFINITY;
  }

  private keep(entry: BatchEntry, frame: Frame): void {
    const { replies } = this;
    const total = replies.size + frame.end - frame.start + frame.remaining;
    if (total - this.replyStart > MAX_REPLY_BYTES || total > MAX_BATCH_REPLY_BYTES) {
      entry.read?.cost?.ban(entry.read.session, this.pool.runtime.now());
      this.abandon('oversized');
      return;
    }
    if (entry.sharesParse && frame.type === Backend.BindComplete) replies.begin(Backend.ParseComplete).end();
    replies.bytes(frame.bytes, frame.start, frame.end);
    if (frame.type === Backend.CommandComplete)
      writeReadyForQuery(replies, entry.read?.status ?? Status.Idle);
  }

  private onErrorResponse(error: ErrorResponse): boolean {
    const entry = this.entries[this.cursor];
    if (entry?.onBehalfOf !== undefined || entry?.opensText) {
      this.spoil(entry);
      // Under SERIALIZABLE, what a transaction read is good only if it commits.
      if (error.code === SqlState.SerializationFailure) this.spoiledFrom = this.segmentStart;
      // It may have been parsed, and not described.
      this.inDoubt ||= entry.parsing !== undefined;
      return true;
    }
    // It is the guard's, or the commit's.
    if (!this.abandoned) this.banAll(0, this.entries.length);
    this.inDoubt = true;
    this.abandon('error');
    return true;
  }

  private spoil({ onBehalfOf: read }: BatchEntry): void {
    const nowMs = this.pool.runtime.now();
    this.blamed = true;
    this.spoiledFrom = Math.min(this.spoiledFrom, this.cursor);
    if (read !== undefined) read.cost?.ban(read.session, nowMs);
    else
      for (const entry of this.entries.slice(this.segmentStart, this.segmentEnd))
        entry.read?.cost?.suspect(nowMs);
  }

  private banAll(from: number, to: number): void {
    for (const { read } of this.entries.slice(from, to))
      read?.cost?.ban(read.session, this.pool.runtime.now());
  }

  private deliver(from: number, to: number): void {
    const { entries, server } = this;
    const { runtime, meter, statementStats, spec } = this.pool;
    const bytes = this.replies.toBuffer();
    // These are a batch already, and their clients can work while the pooler reads on.
    runtime.hurry();
    const elapsedMs = runtime.now() - this.startedAtMs;
    let delivered = 0;
    let transactions = 0;
    for (let at = from + 1; at < to; at++) {
      const { read, replyEnd } = entries[at] as BatchEntry;
      const client = read?.client;
      if (read === undefined || client === undefined) continue;
      const readyAt = replyEnd - PLAIN_READY_BYTES;
      client.out.forward(bytes, (entries[at - 1] as BatchEntry).replyEnd, readyAt);
      tellSharedReported(client.out, client.session, server);
      client.out.forward(bytes, readyAt, replyEnd);
      statementStats.of(read.shape).call(elapsedMs / this.reads.length, true, spec.standby);
      delivered++;
      if (read.block === undefined) transactions++;
      read.onAnswered();
    }
    meter.queries(delivered, elapsedMs);
    meter.transactions(transactions, elapsedMs);
  }

  private rerun(from: number, to: number, cause: RerunCause): void {
    this.flawless = false;
    for (const { read } of this.entries.slice(from, to)) if (read?.decline()) this.pool.meter.rerun(cause);
  }
}
