/**
 * A server that carries one batch.
 *
 * Replies are kept until the ReadyForQuery of their segment. By then its locks are released, and the module has said
 * whether it left anything behind. Where the reads' code has to be checked, they are kept until then.
 * No client ever sees a lane's error: its read runs again, alone.
 */

import type { Pool } from '../../pool/pool.js';
import { tellReported } from '../../server/reported.js';
import type { ReplyReader, Server, ServerUser } from '../../server/server.js';
import { closeIfSilent } from '../../server/timeouts.js';
import type { RerunCause } from '../../stats/counters.js';
import { writeReadyForQuery } from '../../wire/backend.js';
import { ErrorResponse, SqlState } from '../../wire/error-response.js';
import type { Frame } from '../../wire/frame.js';
import { Backend, ProtocolError, Status } from '../../wire/protocol.js';
import { MessageWriter } from '../../wire/writer.js';
import type { Read } from '../read.js';
import type { BatchEntry } from './batch-entry.js';
import { sendBatch } from './lane-requests.js';
import { checkVersions } from './read-versions.js';

const USUAL_REPLY_BYTES = 96;
const MAX_REPLY_BYTES = 64 * 1024;
const MAX_BATCH_REPLY_BYTES = 1024 * 1024;
/** A server ignores a cancel that finds it between two statements. */
const CANCEL_AGAIN_MS = 100;
const PLAIN_READY_BYTES = 6;

export interface LaneListener {
  /** `outcome` says whether the server is fit for use as it is. A lost one is not the listener's to release. */
  onLaneEnd(lane: Lane, outcome: 'clean' | 'in doubt' | 'lost'): void;
}

export class Lane implements ServerUser, ReplyReader {
  readonly startedAtMs: number;
  /** Whether every read was answered, so that its time says what they cost. */
  flawless = true;
  /** Whether some read was found to be at fault. */
  blamed = false;
  readonly entries: readonly BatchEntry[];
  private readonly replies: MessageWriter;
  private readonly epoch: number;
  /** The slot whose reply is arriving, and the bounds of its segment. */
  private cursor = 0;
  private segmentStart = 0;
  private segmentEnd = 0;
  private replyStart = 0;
  /** The first slot of this segment that must run again. */
  private spoiledFrom = Number.POSITIVE_INFINITY;
  /** While a check is owed: the bounds of the slots that have been answered. */
  private unchecked: [from: number, to: number][] | undefined;
  private abandoned = false;
  private inDoubt = false;
  private cancelledAtMs: number | undefined;

  constructor(
    private readonly pool: Pool,
    readonly server: Server,
    reads: readonly Read[],
    private readonly listener: LaneListener,
  ) {
    this.startedAtMs = pool.runtime.now();
    this.epoch = (reads[0] as Read).epoch;
    this.replies = new MessageWriter(reads.length * USUAL_REPLY_BYTES);
    server.user = server.reader = this;
    this.entries = sendBatch(server, reads, pool.runtime.config.maxPreparedStatements, this.startedAtMs);
    if (checkVersions(pool, server, reads, (current) => this.onChecked(current))) this.unchecked = [];
    this.beginSegment(0);
  }

  /** Runs every unanswered read again, and stops the server. */
  abandon(cause: RerunCause): void {
    if (this.abandoned) return;
    this.abandoned = true;
    if (cause === 'stall' || cause === 'oversized') {
      this.inDoubt = this.server.facts === undefined;
      this.cancel();
    }
    this.rerun(0, this.entries.length, cause);
  }

  onReply(frame: Frame): boolean {
    const { type } = frame;
    if (this.server.pending.first?.replyTo === 'pooler') return false;
    if (type === Backend.ReadyForQuery || type === Backend.ParameterStatus) return false;
    if (type === Backend.ErrorResponse) return this.onErrorResponse(ErrorResponse.read(frame));
    const entry = this.entries[this.cursor];
    if (type === Backend.NoticeResponse || type === Backend.NotificationResponse) {
      // A notice may be about the way that the read was sent.
      if (entry?.read !== undefined || entry?.opensText) this.spoil(entry);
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

  onReady(): void {
    const { server, segmentStart, segmentEnd: end } = this;
    if (this.cursor < end && this.spoiledFrom >= end && !this.abandoned)
      throw new ProtocolError('a reply is missing');
    const unforeseen = server.facts?.leftSomething === true;
    if (unforeseen || this.epoch !== this.pool.catalog.epoch) {
      // These reads may have been no plain reads, and one may have changed the answers of those behind it.
      if (unforeseen) {
        this.pool.catalog.distrust();
        this.barAll(segmentStart, end);
      }
      this.abandon('state');
      this.inDoubt ||= unforeseen || server.facts === undefined;
    }
    const answered = Math.min(end, this.spoiledFrom);
    if (this.unchecked !== undefined) this.unchecked.push([segmentStart, answered]);
    else if (!this.abandoned) this.deliver(segmentStart, answered);
    if (answered < end) this.rerun(answered, end, 'error');
    this.beginSegment(end);
    // A cancel ends one segment only.
    if (this.cancelledAtMs !== undefined) this.cancelledAtMs = Number.NEGATIVE_INFINITY;
  }

  onProgress(): void {
    const { server } = this;
    if (server.cancelsUnderWay > 0) return;
    if (!server.pending.empty) {
      if (this.cancelledAtMs !== undefined) this.cancelAgain(this.pool.runtime.now());
      return;
    }
    for (const { parsing } of this.entries)
      if (parsing !== undefined) server.statements.shared.delete(parsing.key);
    server.user = server.reader = undefined;
    this.listener.onLaneEnd(this, this.inDoubt || server.status !== Status.Idle ? 'in doubt' : 'clean');
  }

  onTick(nowMs: number): void {
    this.cancelAgain(nowMs);
    closeIfSilent(this.server, this.pool.runtime.config, nowMs);
  }

  onLost(): void {
    this.abandon('lost');
    this.listener.onLaneEnd(this, 'lost');
  }

  onError(): void {}

  onCopyIn(): void {}

  private onChecked(current: boolean): void {
    this.inDoubt ||= !current;
    if (!current) this.abandon('state');
    if (!this.abandoned) for (const [from, to] of this.unchecked ?? []) this.deliver(from, to);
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
      entry.read?.record?.ban(this.pool.runtime.now());
      this.abandon('oversized');
      return;
    }
    if (entry.sharesParse && frame.type === Backend.BindComplete) replies.begin(Backend.ParseComplete).end();
    replies.bytes(frame.bytes, frame.start, frame.end);
    if (frame.type === Backend.CommandComplete) writeReadyForQuery(replies, Status.Idle);
  }

  private onErrorResponse(error: ErrorResponse): boolean {
    if (error.fatal) return false;
    if (error.code === SqlState.ReadOnlySqlTransaction) this.pool.catalog.distrust();
    const entry = this.entries[this.cursor];
    if (entry?.read !== undefined || entry?.opensText) {
      this.spoil(entry);
      // Under SERIALIZABLE, what a transaction read is good only if it commits.
      if (error.code === SqlState.SerializationFailure) this.spoiledFrom = this.segmentStart;
      // It may have been parsed, and not described.
      this.inDoubt ||= entry.parsing !== undefined;
      return true;
    }
    // It is the guard's, or the commit's.
    if (!this.abandoned) this.barAll(0, this.entries.length);
    this.inDoubt = true;
    this.abandon('error');
    return true;
  }

  private spoil({ read }: BatchEntry): void {
    const nowMs = this.pool.runtime.now();
    this.blamed = true;
    this.spoiledFrom = Math.min(this.spoiledFrom, this.cursor);
    if (read !== undefined) read.record?.ban(nowMs);
    else
      for (const entry of this.entries.slice(this.segmentStart, this.segmentEnd))
        entry.read?.record?.suspect(nowMs);
  }

  private barAll(from: number, to: number): void {
    for (const { read } of this.entries.slice(from, to)) read?.record?.ban(this.pool.runtime.now());
  }

  private deliver(from: number, to: number): void {
    const { entries, server } = this;
    const { runtime, meter, statementStats, spec } = this.pool;
    const bytes = this.replies.toBuffer();
    // These are a batch already, and their clients can work while the pooler reads on.
    runtime.hurry();
    const elapsedMs = runtime.now() - this.startedAtMs;
    let delivered = 0;
    for (let at = from + 1; at < to; at++) {
      const { read, replyEnd } = entries[at] as BatchEntry;
      const client = read?.client;
      if (read === undefined || client === undefined) continue;
      const readyAt = replyEnd - PLAIN_READY_BYTES;
      client.out.forward(bytes, (entries[at - 1] as BatchEntry).replyEnd, readyAt);
      tellReported(client.out, client.session, server);
      client.out.forward(bytes, readyAt, replyEnd);
      statementStats.of(read.shape).call(elapsedMs / entries.length, true, spec.standby);
      delivered++;
      read.onAnswered();
    }
    meter.queries(delivered, elapsedMs);
    meter.transactions(delivered, elapsedMs);
  }

  private rerun(from: number, to: number, cause: RerunCause): void {
    this.flawless = false;
    for (const { read } of this.entries.slice(from, to)) if (read?.decline()) this.pool.meter.rerun(cause);
  }

  private cancelAgain(nowMs: number): void {
    const { pending, cancelsUnderWay } = this.server;
    if (this.cancelledAtMs === undefined || pending.empty || cancelsUnderWay > 0) return;
    if (nowMs - this.cancelledAtMs > CANCEL_AGAIN_MS) this.cancel();
  }

  private cancel(): void {
    this.cancelledAtMs = this.pool.runtime.now();
    this.pool.servers.cancel(this.server, () => {});
  }
}
