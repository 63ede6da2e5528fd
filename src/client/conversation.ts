/**
 * A connection that has logged in: what is to be sent, and who gets each reply.
 *
 * Requests are written to `out` and leave at `flush`. Replies are read whenever they come, whatever is still to be
 * sent, so the two directions cannot block each other.
 */

import { ErrorResponse } from '../wire/error-response.js';
import type { Frame } from '../wire/frame.js';
import { Framer, type FrameSink } from '../wire/framer.js';
import { writeTerminate } from '../wire/frontend.js';
import { Backend, ProtocolError, Status, toText } from '../wire/protocol.js';
import { readRichPairs } from '../wire/rich.js';
import { MessageWriter } from '../wire/writer.js';
import {
  type ClientError,
  ConnectionError,
  DatabaseError,
  fieldsOf,
  PipelineAbortedError,
  type ServerFields,
} from './errors.js';
import type { Established } from './establish.js';
import { factsOf, type SessionFacts } from './facts.js';

/** A server's own limit on what it builds in memory. */
const MAX_MESSAGE_BYTES = 2 ** 30 + 5;
/** As in libpq, this much is sent without being asked for. */
const MAX_UNSENT_BYTES = 64 * 1024;

/** Making a request takes a fraction of the time of running it, so the server is busy while this many more are made. */
const FLUSH_RATIO = 4;

export const CLOSED = 'the connection has been closed';

/** A request that awaits its reply. It hears `onEnd` exactly once, and last. */
export interface Pending {
  /** Whether its reply ends with ReadyForQuery. If not, it ends with an error or when `onReply` returns true. */
  readonly synced: boolean;
  /** `frame` is valid only during the call. */
  onReply(frame: Frame): boolean;
  onError(error: ClientError): void;
  onEnd(): void;
}

export interface Notification {
  readonly channel: string;
  readonly payload: string;
  readonly processId: number;
}

export interface ConversationListener {
  onNotice(notice: ServerFields): void;
  onNotification(notification: Notification): void;
}

export class Conversation implements FrameSink {
  out = new MessageWriter();
  readonly parameters: Map<string, string>;
  status: number = Status.Idle;
  facts: SessionFacts | undefined;
  /** Resolves when the socket has closed: with the reason, unless that was asked for. */
  readonly closed: Promise<ConnectionError | undefined>;
  private readonly framer = new Framer(this);
  private pending: Pending[] = [];
  private head = 0;
  /** How many at the end of `pending` the server cannot have seen. */
  private unsent = 0;
  private flushScheduled = false;
  /** The error that has the server pass over requests until a Sync. */
  private skippingAfter: ClientError | undefined;
  private ending: { readonly reason: string; readonly cause?: unknown } | undefined;
  private onIdle: (() => void)[] = [];

  constructor(
    readonly established: Established,
    private readonly listener: ConversationListener,
  ) {
    const { socket, parameters, unread } = established;
    this.parameters = parameters;
    this.closed = new Promise((resolve) => {
      const onClose = (): void => {
        this.destroy(
          socket.errored?.message ?? 'the server closed the connection',
          socket.errored ?? undefined,
        );
        resolve(this.ending?.reason === CLOSED ? undefined : this.endingError(true));
      };
      if (socket.closed) queueMicrotask(onClose);
      else socket.once('close', onClose);
    });
    this.expect({ synced: true, onReply: () => false, onError: () => {}, onEnd: () => {} });
    this.unsent = 0;
    this.onData(unread);
    socket.on('data', (chunk: Buffer) => this.onData(chunk)).resume();
  }

  get outstanding(): number {
    return this.pending.length - this.head;
  }

  /** To be called before a request is written. */
  checkOpen(): void {
    if (this.ending !== undefined) throw this.endingError(true);
  }

  /** To be called when its request has been written to `out`. */
  expect(pending: Pending): void {
    if (this.ending !== undefined) {
      this.settle(pending, this.endingError(true));
    } else if (this.skippingAfter !== undefined && !pending.synced) {
      this.settle(pending, new PipelineAbortedError(this.skippingAfter));
    } else {
      this.pending.push(pending);
      this.unsent++;
    }
    if (pending.synced) this.skippingAfter = undefined;
    if (this.out.size >= MAX_UNSENT_BYTES) this.flush();
  }

  /** `onTaken` is called when the system has all that was flushed so far, or the connection has ended. */
  flush(onTaken?: () => void): void {
    const { socket, tracer } = this.established;
    if (this.out.size === 0 && onTaken === undefined) return;
    const bytes = this.out.toBuffer();
    this.out = new MessageWriter();
    this.unsent = 0;
    if (!socket.writable || (bytes.length === 0 && socket.writableLength === 0)) {
      onTaken?.();
      return;
    }
    socket.write(bytes, onTaken && (() => onTaken()));
    if (tracer !== undefined) this.guard(() => tracer.sent(bytes));
  }

  /** Flushes at once if the server may soon run out of work, and otherwise with whatever else is asked for right now. */
  flushSoon(): void {
    if (this.unsent >= FLUSH_RATIO * (this.outstanding - this.unsent)) this.flush();
    else if (!this.flushScheduled) {
      this.flushScheduled = true;
      queueMicrotask(this.flushScheduledRequests);
    }
  }

  /** Resolves when nothing is outstanding. */
  idle(): Promise<void> {
    return new Promise((resolve) => (this.outstanding === 0 ? resolve() : this.onIdle.push(resolve)));
  }

  /** Says goodbye. Nothing may be outstanding. */
  close(): void {
    if (this.ending !== undefined) return;
    this.ending = { reason: CLOSED };
    writeTerminate(this.out);
    this.flush();
    this.established.socket.destroySoon();
  }

  /** Ends the connection at once, and fails all that is outstanding. */
  destroy(reason = CLOSED, cause?: unknown): void {
    this.ending ??= { reason, cause };
    this.framer.stop();
    this.established.socket.destroy();
    while (this.outstanding > 0) this.shift(this.endingError(this.outstanding <= this.unsent));
  }

  gather(_type: number, size: number): number {
    if (size > MAX_MESSAGE_BYTES) throw new ProtocolError(`a message of ${size} bytes is too long`);
    return size;
  }

  onMessage(frame: Frame): boolean {
    const pending = this.pending[this.head];
    switch (frame.type) {
      case Backend.ReadyForQuery:
        if (!pending?.synced) throw new ProtocolError('unexpected ReadyForQuery');
        this.status = frame.byte();
        if (frame.unread > 0) this.facts = factsOf(readRichPairs(frame), this.facts);
        this.shift();
        break;
      case Backend.ErrorResponse:
        this.onErrorResponse(ErrorResponse.read(frame), pending);
        break;
      case Backend.NoticeResponse:
        this.listener.onNotice(fieldsOf(ErrorResponse.read(frame)));
        break;
      case Backend.NotificationResponse:
        this.listener.onNotification({
          processId: frame.int32(),
          channel: toText(frame.string()),
          payload: toText(frame.string()),
        });
        break;
      case Backend.ParameterStatus:
        this.onParameterStatus(frame.string(), toText(frame.string()));
        break;
      default:
        if (pending === undefined) throw new ProtocolError(`unexpected message type ${frame.type}`);
        if (pending.onReply(frame) && !pending.synced) this.shift();
    }
    return true;
  }

  onRest(): void {}

  private readonly flushScheduledRequests = (): void => {
    this.flushScheduled = false;
    this.flush();
  };

  private onData(chunk: Buffer): void {
    this.guard(() => {
      this.established.tracer?.received(chunk);
      this.framer.push(chunk, chunk.length);
    });
  }

  private guard(action: () => void): void {
    try {
      action();
    } catch (error) {
      this.destroy(error instanceof Error ? error.message : String(error), error);
    }
  }

  private onErrorResponse(response: ErrorResponse, pending: Pending | undefined): void {
    const error = new DatabaseError(fieldsOf(response));
    if (response.fatal || pending === undefined) {
      this.destroy(error.message, error);
    } else if (pending.synced) {
      pending.onError(error);
    } else {
      this.shift(error);
      while (this.pending[this.head]?.synced === false) this.shift(new PipelineAbortedError(error));
      if (this.outstanding === 0) this.skippingAfter = error;
    }
  }

  private onParameterStatus(name: string, value: string): void {
    if (name === 'client_encoding' && value !== 'UTF8')
      throw new Error(`client_encoding must stay UTF8, not ${value}`);
    this.parameters.set(name, value);
  }

  private shift(error?: ClientError): void {
    const pending = this.pending[this.head++] as Pending;
    // Cutting only when half is spent keeps the cost per request constant.
    if (2 * this.head >= this.pending.length) {
      this.pending = this.pending.slice(this.head);
      this.head = 0;
    }
    this.unsent = Math.min(this.unsent, this.outstanding);
    this.settle(pending, error);
    if (this.outstanding === 0 && this.onIdle.length > 0)
      for (const resolve of this.onIdle.splice(0)) resolve();
  }

  private settle(pending: Pending, error: ClientError | undefined): void {
    if (error !== undefined) pending.onError(error);
    pending.onEnd();
  }

  private endingError(neverSent: boolean): ConnectionError {
    const { reason = CLOSED, cause } = this.ending ?? {};
    return new ConnectionError(
      reason === CLOSED ? reason : `the connection was lost: ${reason}`,
      neverSent,
      cause,
    );
  }
}
