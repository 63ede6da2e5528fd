/**
 * One read by itself on a replica.
 *
 * Its reply is kept until it is whole, so that after a failure the read can run again on the primary. One that
 * outgrows the buffer is streamed from there on, and from then on its errors are the client's.
 */

import type { Pool } from '../../pool/pool.js';
import type { RoutedClient } from '../../pool/router.js';
import type { ReplyReader, Server, ServerUser } from '../../server/server.js';
import { overdue } from '../../server/timeouts.js';
import { PoolCell } from '../../stats/counters.js';
import { writeReadyForQuery } from '../../wire/backend.js';
import { ErrorResponse, SqlState } from '../../wire/error-response.js';
import type { Frame } from '../../wire/frame.js';
import { writeSync } from '../../wire/frontend.js';
import { Backend, Frontend, Status } from '../../wire/protocol.js';
import { MessageWriter } from '../../wire/writer.js';
import type { Read, Runner } from '../read.js';
import { BatchEntry } from './batch-entry.js';
import { closeSpareStatements, sendRead } from './lane-requests.js';
import { checkVersions } from './read-versions.js';

const MAX_KEPT_BYTES = 1024 * 1024;

export class LoneRead implements ServerUser, ReplyReader, Runner {
  private readonly entry: BatchEntry;
  private readonly reply = new MessageWriter();
  private readonly startedAtMs: number;
  private state: 'keeping' | 'streaming' | 'failed' = 'keeping';
  private inDoubt = false;
  /** Whether the module has reported state that no read should have made. */
  private unforeseen = false;
  /** Whether a check of its code follows it. */
  private readonly checked: boolean;

  /** `onEnd` is not called for a server that is lost. */
  constructor(
    private readonly pool: Pool,
    private readonly server: Server,
    private readonly read: Read,
    private readonly onEnd: (inDoubt: boolean) => void,
  ) {
    const { out, pending, statements } = server;
    this.startedAtMs = pool.runtime.now();
    server.user = server.reader = read.runner = this;
    statements.unnamed = undefined;
    if (read.simple) {
      this.entry = new BatchEntry(read);
      out.bytes(read.bytes, read.at, read.at + read.size);
    } else {
      const closed = closeSpareStatements(server, pool.runtime.config.maxPreparedStatements);
      this.entry = sendRead(server, read);
      this.entry.hidden += closed;
      writeSync(out);
    }
    pending.push(read.simple ? Frontend.Query : Frontend.Sync, 'client');
    this.checked = checkVersions(pool, server, [read], (current) => this.conclude(current));
  }

  onReply(frame: Frame): boolean {
    const { type } = frame;
    if (this.server.pending.first?.replyTo === 'pooler') return false;
    if (type === Backend.ReadyForQuery || type === Backend.ParameterStatus) return false;
    if (type === Backend.ErrorResponse) {
      const error = ErrorResponse.read(frame);
      if (error.fatal) return false;
      if (error.code === SqlState.ReadOnlySqlTransaction) this.pool.catalog.distrust();
      // A timeout is the client's own doing, and would only pass twice.
      if (error.code !== SqlState.QueryCanceled || this.entry.hidden > 0) this.state = 'failed';
      else this.onError();
    } else if (type === Backend.NoticeResponse) {
      if (this.entry.hidden > 0) return true;
    } else {
      const kind = this.entry.classify(frame);
      if (kind === 'altered') [this.state, this.inDoubt] = ['failed', true];
      if (kind !== 'reply') return true;
    }
    const { client } = this.read;
    if (this.state === 'failed' || client === undefined) return true;
    if (this.reply.size + frame.end - frame.start + frame.remaining > MAX_KEPT_BYTES)
      return this.stream(client);
    this.reply.bytes(frame.bytes, frame.start, frame.end);
    return true;
  }

  onReady(): void {
    const { server, read, pool } = this;
    this.unforeseen = server.facts?.leftSomething === true;
    if (this.unforeseen) pool.catalog.distrust();
    if (!this.checked)
      this.conclude(server.facts !== undefined || !pool.versionChecks.cannotConfirm(read.dependencies));
  }

  onProgress(): void {
    const { server, entry } = this;
    if (!server.pending.empty || server.cancelsUnderWay > 0) return;
    if (entry.parsing !== undefined) server.statements.shared.delete(entry.parsing.key);
    server.user = server.reader = undefined;
    this.onEnd(this.inDoubt);
  }

  onLost(error: ErrorResponse): void {
    this.read.runner = undefined;
    if (this.state === 'streaming') this.read.finish()?.onRefused(error);
    else this.read.decline();
  }

  onWithdrawn(): void {
    const { server } = this;
    server.unpair();
    this.pool.servers.cancel(server, () => {});
    // A cancel can come too early to be heard, and no one is left to send another.
    server.close('its read was withdrawn');
  }

  cancel(done: () => void): boolean {
    if (this.state !== 'streaming') return false;
    this.pool.servers.cancel(this.server, done);
    return true;
  }

  onError(): void {
    this.pool.meter.add(PoolCell.Errors);
  }

  onCopyIn(): void {}

  onTick(nowMs: number): void {
    const { client } = this.read;
    const error =
      client && overdue(this.pool.runtime.config, client.user, 'queryTimeoutMs', nowMs - this.startedAtMs);
    if (error !== undefined) client?.onRefused(error);
  }

  /** `current` says that its code is taken to be as the picture has it. */
  private conclude(current: boolean): void {
    const { server, read, pool, reply, unforeseen } = this;
    if (server.failure !== undefined) return;
    const suspect = unforeseen || !current || read.epoch !== pool.catalog.epoch;
    this.inDoubt ||= unforeseen || (suspect && server.facts === undefined);
    read.runner = undefined;
    server.unpair();
    if (this.state === 'failed' || (suspect && this.state === 'keeping')) {
      read.decline();
    } else if (read.client !== undefined) {
      if (this.state === 'keeping') read.client.out.forward(reply.toBuffer(), 0, reply.size);
      writeReadyForQuery(read.client.out, Status.Idle);
      pool.countAlone(read.shape, pool.runtime.now() - this.startedAtMs);
      read.onAnswered();
    }
  }

  /** Leaves the current message, and the rest, to the server's own relaying. */
  private stream(client: RoutedClient): false {
    this.state = 'streaming';
    client.out.forward(this.reply.toBuffer(), 0, this.reply.size);
    this.server.reader = undefined;
    this.server.pair(client);
    return false;
  }
}
