/**
 * One read by itself: on a replica, or for a lazy block.
 *
 * Its reply is kept until it is whole, so that after a failure the read can run again on the primary. One that
 * outgrows the buffer is streamed from there on, and from then on its errors are the client's.
 */

import type { Pool } from '../../pool/pool.js';
import type { RoutedClient } from '../../pool/router.js';
import type { Server } from '../../server/server.js';
import { overdue } from '../../server/timeouts.js';
import { PoolCell } from '../../stats/counters.js';
import { writeReadyForQuery } from '../../wire/backend.js';
import { type ErrorResponse, SqlState } from '../../wire/error-response.js';
import type { Frame } from '../../wire/frame.js';
import { Backend, Status } from '../../wire/protocol.js';
import { MessageWriter } from '../../wire/writer.js';
import type { Read, Runner } from '../read.js';
import type { BatchEntry } from './batch-entry.js';
import { sendAlone } from './lane-requests.js';
import { ReadPipeline } from './read-pipeline.js';

const MAX_KEPT_BYTES = 1024 * 1024;
/** A server whose read outlasts cancels for this long is closed. */
const MAX_STOPPING_MS = 5_000;

export class LoneRead extends ReadPipeline implements Runner {
  /** The entry whose reply is arriving. Those before the last are the pooler's own. */
  private cursor = 0;
  private readonly reply = new MessageWriter();
  private state: 'keeping' | 'streaming' | 'failed' = 'keeping';
  /** Whether its client is being sent an error. */
  private erred = false;
  private cancelled = false;
  private withdrawnAtMs = Number.POSITIVE_INFINITY;

  constructor(
    pool: Pool,
    server: Server,
    private readonly read: Read,
  ) {
    super(pool, server, [read], sendAlone(server, read, pool.runtime.config.maxPreparedStatements));
    read.runner = this;
  }

  get streaming(): boolean {
    return this.state === 'streaming';
  }

  protected onReadReply(frame: Frame, error: ErrorResponse | undefined): boolean {
    const entry = this.entries[this.cursor] as BatchEntry;
    const hidden = entry.hidden > 0 || entry.read === undefined;
    if (error !== undefined) {
      // It may have been parsed, and not described.
      this.inDoubt ||= entry.parsing !== undefined;
      // A timeout is the client's own doing, and would only pass twice.
      if (error.code !== SqlState.QueryCanceled || (hidden && !this.cancelled)) this.state = 'failed';
      else this.onError();
    } else if (frame.type === Backend.NoticeResponse) {
      if (hidden) return true;
    } else {
      const kind = entry.classify(frame);
      if (kind === 'altered') [this.state, this.inDoubt] = ['failed', true];
      if (entry.read === undefined && frame.type === Backend.CommandComplete) this.cursor++;
      if (kind !== 'reply' || entry.read === undefined) return true;
    }
    const { client } = this.read;
    if (this.state === 'failed' || client === undefined) return true;
    if (this.reply.size + frame.end - frame.start + frame.remaining > MAX_KEPT_BYTES)
      return this.stream(client);
    this.reply.bytes(frame.bytes, frame.start, frame.end);
    return true;
  }

  protected onMispredicted(): void {
    if (this.state === 'keeping') this.state = 'failed';
  }

  protected onSegmentEnd(): void {
    if (this.checked) return;
    if (this.server.facts === undefined && this.pool.versionChecks.cannotConfirm(this.read.dependencies))
      this.mispredict(false);
    this.onChecked();
  }

  onLost(error: ErrorResponse): void {
    this.read.runner = undefined;
    if (this.state === 'streaming') this.read.finish()?.onRefused(error);
    else this.read.decline();
  }

  onWithdrawn(): void {
    this.withdrawnAtMs = this.pool.runtime.now();
    this.server.unpair();
    this.stop();
  }

  /** A replica may have stopped answering, so there the client is told at once, unless it has had some of the reply. */
  cancel(done: () => void): boolean {
    const running = this.state === 'keeping' && this.server.pending.first?.replyTo === 'client';
    if (this.state !== 'streaming' && (!running || this.pool.spec.standby)) return false;
    this.cancelled = true;
    this.pool.servers.cancel(this.server, done);
    return true;
  }

  onError(): void {
    this.erred = true;
    this.pool.meter.add(PoolCell.Errors);
  }

  override onTick(nowMs: number): void {
    const { client } = this.read;
    const error =
      client && overdue(this.pool.runtime.config, client.user, 'queryTimeoutMs', nowMs - this.startedAtMs);
    super.onTick(nowMs);
    if (error !== undefined) client?.onRefused(error);
    if (error !== undefined || nowMs - this.withdrawnAtMs > MAX_STOPPING_MS)
      this.server.close('client left', error?.message ?? 'its read was cancelled, and has not stopped');
  }

  protected onChecked(): void {
    const { server, read, pool, reply } = this;
    if (server.failure !== undefined) return;
    read.runner = undefined;
    server.unpair();
    if (this.state === 'failed') {
      read.decline(!pool.spec.standby);
    } else if (read.client !== undefined) {
      if (this.state === 'keeping') read.client.out.forward(reply.toBuffer(), 0, reply.size);
      if (this.erred) read.block?.onFailed();
      writeReadyForQuery(read.client.out, this.erred && read.block ? Status.Failed : read.status);
      pool.countAlone(read.shape, pool.runtime.now() - this.startedAtMs, read.block === undefined);
      read.onAnswered();
    }
  }

  /** Leaves the current message, and the rest, to the server's own relaying. */
  private stream(client: RoutedClient): false {
    this.state = 'streaming';
    client.out.forward(this.reply.toBuffer(), 0, this.reply.size);
    this.server.attach(this, client);
    return false;
  }
}
