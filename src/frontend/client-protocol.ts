import type { Channel } from '../io/channel.js';
import { Connection, MAX_GATHERED_BYTES } from '../io/connection.js';
import type { Pool } from '../pool/pool.js';
import { RichReporter } from '../relay/facts/rich-reporter.js';
import { endsSegment } from '../server/reply-queue.js';
import type { Server } from '../server/server.js';
import type { Session } from '../session/session.js';
import { Settings } from '../session/settings.js';
import { PairMemo } from '../session/settings-memo.js';
import { PoolCell } from '../stats/counters.js';
import { writeBackendKeyData, writeParameterStatus, writeReadyForQuery } from '../wire/backend.js';
import { CANCELED, ErrorResponse, Refusal, SqlState } from '../wire/error-response.js';
import type { Frame } from '../wire/frame.js';
import type { HeldInput } from '../wire/framer.js';
import { checkFrontendHeader, isCopyMessage } from '../wire/frontend.js';
import { Frontend, HEADER_BYTES, ProtocolError, Status } from '../wire/protocol.js';
import { MessageWriter } from '../wire/writer.js';
import type { ClientInfo } from './client-connection.js';

/** A client that has closed its side may be gone, or may still read. Its answers get this long to come. */
const HALF_CLOSE_GRACE_MS = 500;

const KEPT_WAITING = ErrorResponse.of(
  'NOTICE',
  SqlState.Success,
  'No server connection available in postgres backend, client being queued',
);

const greetings = new PairMemo((reported) => {
  const out = new MessageWriter();
  for (const [name, value] of reported) writeParameterStatus(out, name, value);
  return Buffer.alloc(out.size, out.toBuffer());
});

/** A client's end of the protocol: what the pooler says to it without a server, and how its connection ends. */
export abstract class ClientProtocol<Info extends ClientInfo> extends Connection {
  readonly id: number;
  readonly user: string;
  readonly reporter: RichReporter | undefined;
  protected greeted = false;
  /** What it was last told while it had no server. That is Idle unless its block has yet to reach one. */
  status: number = Status.Idle;
  /** How a cancel that found no statement on a server is carried out: the next one fails, and its segment. */
  protected cancellation: 'none' | 'due' | 'skipping' = 'none';
  /** When it last sent something, to within a tick. */
  protected activeAtMs: number;
  protected halfClosed = false;

  constructor(
    channel: Channel,
    protected readonly info: Info,
    public pool: Pool,
    readonly session: Session,
  ) {
    super(channel);
    this.id = info.id;
    this.user = info.user;
    this.reporter = session.rich ? new RichReporter(session) : undefined;
    this.activeAtMs = pool.nowMs;
  }

  protected abstract get answering(): boolean;
  protected abstract get awaitsCommand(): boolean;
  protected abstract get closed(): boolean;
  protected abstract dropUnnamed(): void;
  /** A cancel has ended what it had begun outside a transaction block. */
  protected abstract onAborted(): void;
  abstract close(reason: string, error?: ErrorResponse): void;

  get pid(): number {
    return this.info.cancelKey.readInt32BE();
  }

  get input(): HeldInput {
    return this.framer;
  }

  /** `reported` is what a server says to a client with these settings. */
  greet(reported: Settings): void {
    const { loginNotifyMessage } = this.pool.runtime.config;
    this.greeted = true;
    this.pool.meter.add(PoolCell.Logins);
    this.session.report(reported);
    this.out.bytes(greetings.get(reported, Settings.NONE));
    if (loginNotifyMessage !== undefined)
      ErrorResponse.of('NOTICE', SqlState.Success, loginNotifyMessage).write(this.out);
    writeBackendKeyData(this.out, this.info.cancelKey);
    this.sendReady(Status.Idle);
  }

  sendReady(status: number, server?: Server): void {
    if (this.reporter === undefined) writeReadyForQuery(this.out, status);
    else this.reporter.write(this.out, status, server?.facts);
  }

  onKeptWaiting(): void {
    if (this.greeted) KEPT_WAITING.write(this.out);
  }

  override onData(chunk: Buffer, length: number): void {
    this.activeAtMs = this.pool.nowMs;
    this.pool.meter.add(PoolCell.BytesReceived, length);
    super.onData(chunk, length);
  }

  onEnd(): void {
    // What a client sent before it said goodbye still runs.
    if (this.framer.lastHeldType() === Frontend.Terminate) {
      this.closeIfOnlyWaiting();
      return;
    }
    const hangUp = (): void => this.close('it closed the connection');
    this.halfClosed = true;
    if (this.answering) this.pool.runtime.schedule(HALF_CLOSE_GRACE_MS, hangUp);
    else hangUp();
  }

  override resume(): void {
    super.resume();
    if (this.halfClosed && !this.answering) this.close('it closed the connection');
  }

  onClose(error: Error | undefined): void {
    if (this.framer.lastHeldType() !== Frontend.Terminate) {
      this.close(error?.message ?? 'it closed the connection');
      return;
    }
    this.onDrain();
    this.closeIfOnlyWaiting();
  }

  gather(type: number, size: number): number {
    const { disablePqexec, maxPacketSize } = this.pool.runtime.config;
    checkFrontendHeader(type, size);
    if (size > maxPacketSize) throw new ProtocolError(`a message of ${size} bytes is over max_packet_size`);
    if (disablePqexec && type === Frontend.Query) throw new ProtocolError('PQexec disallowed');
    if (type === Frontend.CopyData) return HEADER_BYTES;
    return Math.min(size, MAX_GATHERED_BYTES);
  }

  protected onFault(error: unknown): void {
    if (error instanceof Refusal) {
      this.close(error.message, error.response);
    } else if (error instanceof ProtocolError) {
      this.close(error.message, ErrorResponse.of('FATAL', SqlState.ProtocolViolation, error.message));
    } else {
      this.pool.runtime.log.error({ client: this.id, err: error }, 'internal error');
      this.partner?.onClose(undefined);
      this.close(
        'internal error',
        ErrorResponse.of('FATAL', SqlState.InternalError, 'internal error in the pooler'),
      );
    }
  }

  /** A cancel has failed a block that has no server. */
  protected failBlock(): void {
    this.status = Status.Failed;
  }

  /** A client that is gone is not kept for the sake of a WAIT FOR. */
  private closeIfOnlyWaiting(): void {
    this.pool.runtime.schedule(HALF_CLOSE_GRACE_MS, () => {
      if (this.awaitsCommand) this.close('it said goodbye');
      else if (!this.closed) this.closeIfOnlyWaiting();
    });
  }

  /** Deals with a message that needs no server. Returns whether it was one. */
  protected answerAlone(frame: Frame): boolean {
    const { type } = frame;
    if (type === Frontend.Sync) {
      frame.expectEnd();
      this.cancellation = 'none';
      this.sendReady(this.status);
    } else if (type === Frontend.Flush) {
      frame.expectEnd();
    } else if (this.cancellation === 'due') {
      this.refuse(frame, CANCELED);
    } else if (this.cancellation === 'none' && !isCopyMessage(type)) {
      return false;
    }
    return true;
  }

  /** Fails a message, and with it its segment and its transaction, without a server. */
  protected refuse(frame: Frame, error: ErrorResponse): void {
    const { type } = frame;
    // A server drops it before anything can fail. Were it kept, a later Bind would run the wrong statement.
    if (type === Frontend.Query || (type === Frontend.Parse && frame.rewind().byte() === 0))
      this.dropUnnamed();
    error.write(this.out);
    this.pool.meter.add(PoolCell.Errors);
    this.cancellation = endsSegment(type) ? 'none' : 'skipping';
    if (this.status === Status.Idle) this.onAborted();
    else this.failBlock();
    if (endsSegment(type)) this.sendReady(this.status);
  }
}
