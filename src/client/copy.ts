/** COPY as Node streams. Each has the connection to itself from when its turn comes until it has closed. */

import { addAbortSignal, Readable, Writable } from 'node:stream';
import type { Frame } from '../wire/frame.js';
import { writeCopyFail } from '../wire/frontend.js';
import { Backend, Frontend } from '../wire/protocol.js';
import { cancellable } from './cancel.js';
import type { Conversation } from './conversation.js';
import { UsageError } from './errors.js';
import { exchange, refuseCopyIn, writeQueryText } from './exchanges.js';
import { checkText, copyDirection } from './sql-text.js';
import type { Turns } from './turns.js';

/** Longer chunks are sent as several messages. */
const MAX_DATA_BYTES = 1024 * 1024;

type Callback = (error?: Error | null) => void;

function check(text: string, direction: 'in' | 'out'): void {
  checkText(text);
  if (copyDirection(text) === direction) return;
  throw new UsageError(
    direction === 'in' ? 'copyFrom takes COPY ... FROM STDIN' : 'copyTo takes COPY ... TO STDOUT',
  );
}

/** The application has the error from elsewhere, so a stream that no one listens to must not end the process with it. */
function abandon(stream: Readable | Writable, reason: Error): void {
  stream.on('error', () => {});
  stream.destroy(reason);
}

function rowCountOf(frame: Frame): number {
  return Number(frame.string().split(' ').at(-1));
}

/** It finishes once the server has committed. Destroying it before its end undoes the COPY. */
export class CopyFrom extends Writable {
  /** Known when it has finished. */
  rowCount: number | undefined;
  private state: 'waiting' | 'copying' | 'over' = 'waiting';
  /** The write or the end that has yet to be sent. */
  private deferred: { readonly action: () => void; readonly callback: Callback } | undefined;
  private readonly interrupt = new AbortController();
  private readonly done: Promise<void>;

  constructor(
    private readonly conversation: Conversation,
    turns: Turns,
    text: string,
    signal: AbortSignal | undefined,
  ) {
    check(text, 'in');
    super();
    const run = async (): Promise<void> => {
      const running = exchange(
        conversation,
        true,
        () => writeQueryText(conversation, text),
        (frame) => this.onReply(frame),
      );
      turns.onInterrupt((reason) => abandon(this, reason));
      await running;
      if (this.state === 'waiting') throw new UsageError('the statement has run, and took no data');
    };
    const { signal: interrupted } = this.interrupt;
    this.done = turns.during(
      () => cancellable(conversation, interrupted, run).finally(() => this.leave()),
      interrupted,
    );
    this.done.catch((error: Error) => this.destroy(error));
    // Not by the constructor's option: a signal that has fired would destroy a stream that is half made.
    if (signal) addAbortSignal(signal, this);
  }

  override _write(chunk: Buffer, _encoding: string, callback: Callback): void {
    this._writev([{ chunk }], callback);
  }

  override _writev(chunks: { chunk: Buffer }[], callback: Callback): void {
    this.whenCopying(callback, () => {
      const { conversation } = this;
      for (const { chunk } of chunks) {
        for (let at = 0; at < chunk.length; at += MAX_DATA_BYTES) {
          conversation.out
            .begin(Frontend.CopyData)
            .bytes(chunk, at, Math.min(at + MAX_DATA_BYTES, chunk.length))
            .end();
        }
      }
      conversation.flush(callback);
    });
  }

  override _final(callback: Callback): void {
    this.whenCopying(callback, () => {
      this.state = 'over';
      this.conversation.out.begin(Frontend.CopyDone).end();
      this.conversation.flush();
      this.done.then(() => callback(), callback);
    });
  }

  override _destroy(error: Error | null, callback: Callback): void {
    if (this.state === 'copying') {
      this.state = 'over';
      writeCopyFail(this.conversation.out, 'the stream was destroyed');
      this.conversation.flush();
    }
    // A server that waits for a lock does not read the CopyFail.
    this.interrupt.abort();
    this.takeDeferred()?.callback(error ?? new Error('the stream was destroyed'));
    const closed = (): void => callback(error);
    this.done.then(closed, closed);
  }

  private leave(): void {
    this.state = 'over';
  }

  /** After a failure nothing more is sent, and the stream is destroyed. */
  private whenCopying(callback: Callback, action: () => void): void {
    if (this.state === 'copying') action();
    else this.deferred = { action, callback };
  }

  private takeDeferred(): CopyFrom['deferred'] {
    const { deferred } = this;
    this.deferred = undefined;
    return deferred;
  }

  private onReply(frame: Frame): boolean {
    if (frame.type === Backend.CommandComplete) this.rowCount ??= rowCountOf(frame);
    if (frame.type !== Backend.CopyInResponse) return false;
    if (this.state !== 'waiting' || this.destroyed) {
      refuseCopyIn(this.conversation);
    } else {
      this.state = 'copying';
      this.takeDeferred()?.action();
    }
    return false;
  }
}

/** The server is read only as fast as this stream is. Destroying it before its end cancels the COPY. */
export class CopyTo extends Readable {
  /** Known when it has ended. */
  rowCount: number | undefined;
  private copying = false;
  private readonly interrupt = new AbortController();
  private readonly done: Promise<void>;

  constructor(
    private readonly conversation: Conversation,
    turns: Turns,
    text: string,
    signal: AbortSignal | undefined,
  ) {
    check(text, 'out');
    super();
    const run = async (): Promise<void> => {
      this.copying = true;
      turns.onInterrupt((reason) => abandon(this, reason));
      try {
        await exchange(
          conversation,
          true,
          () => writeQueryText(conversation, text),
          (frame) => this.onReply(frame),
        );
      } finally {
        this._read();
        this.copying = false;
      }
    };
    const { signal: interrupted } = this.interrupt;
    this.done = turns.during(() => cancellable(conversation, interrupted, run), interrupted);
    this.done.then(
      () => this.push(null),
      (error: Error) => this.destroy(error),
    );
    if (signal) addAbortSignal(signal, this);
  }

  override _read(): void {
    if (this.copying) this.conversation.established.socket.resume();
  }

  override _destroy(error: Error | null, callback: Callback): void {
    this.interrupt.abort();
    this._read();
    const closed = (): void => callback(error);
    this.done.then(closed, closed);
  }

  private onReply(frame: Frame): boolean {
    const { type } = frame;
    if (type === Backend.CommandComplete) this.rowCount ??= rowCountOf(frame);
    else if (type === Backend.CopyInResponse) refuseCopyIn(this.conversation);
    else if (type === Backend.CopyData && !this.destroyed && !this.push(frame.rest()) && !this.destroyed) {
      this.conversation.established.socket.pause();
    }
    return false;
  }
}
