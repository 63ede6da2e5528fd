import { type ErrorResponse, SqlState } from '../wire/error-response.js';
import type { Frame } from '../wire/frame.js';
import { Frontend, HEADER_BYTES, ProtocolError } from '../wire/protocol.js';
import type { Link } from './link.js';

/**
 * Follows COPY FROM STDIN.
 *
 * A server ignores a Sync during copy-in and answers it otherwise, and a copy can fail at any moment. To know
 * what is owed, nothing is sent behind a statement that may copy until it has begun to or has ended, and the
 * Syncs that the server would ignore are dropped here.
 */
export class CopyIn {
  private state: 'off' | 'awaited' | 'on' = 'off';
  private dataSent = false;
  private syncDropped = false;
  /** Whether the message that is arriving is copy data to be passed on. */
  private inData = false;

  constructor(private readonly link: Link) {}

  get on(): boolean {
    return this.state === 'on';
  }

  /** Whether the client's messages belong to `request`. */
  get active(): boolean {
    if (this.state !== 'off' && this.link.server.pending.empty) this.state = 'off';
    return this.state !== 'off';
  }

  reset(): void {
    this.state = 'off';
  }

  /** A statement that may copy has just been sent. */
  expect(): void {
    this.state = 'awaited';
  }

  onCopyIn(): void {
    if (this.state !== 'awaited') throw new ProtocolError('unexpected CopyInResponse');
    this.state = 'on';
    this.dataSent = this.syncDropped = false;
  }

  onError(error: ErrorResponse): void {
    if (this.state !== 'on') return;
    this.state = 'awaited';
    this.inData = false;
    // A copy that failed before it read anything would not have passed over the Sync.
    const { server } = this.link;
    if (server.skipping && this.syncDropped && !this.dataSent && error.code !== SqlState.QueryCanceled) {
      server.sendSync('client');
      this.link.endSegment();
    }
  }

  request(frame: Frame): boolean {
    if (this.state === 'awaited') return false;
    const { server } = this.link;
    switch (frame.type) {
      case Frontend.Sync:
        this.syncDropped = true;
        break;
      case Frontend.Flush:
        break;
      case Frontend.CopyData:
        this.dataSent = true;
        this.inData = frame.remaining > 0;
        if (this.inData) this.sendData(frame, frame.start + HEADER_BYTES);
        else server.out.forward(frame.bytes, frame.start, frame.end);
        break;
      case Frontend.CopyDone:
      case Frontend.CopyFail:
        this.dataSent = true;
        this.state = 'awaited';
        server.out.forward(frame.bytes, frame.start, frame.end);
        server.sendFlush();
        break;
      default:
        throw new ProtocolError(
          `unexpected message type 0x${frame.type.toString(16)} during COPY from stdin`,
        );
    }
    return true;
  }

  onRest(frame: Frame): void {
    if (this.inData) this.sendData(frame, frame.start);
    if (frame.remaining === 0) this.inData = false;
  }

  /** Each piece goes as a message of its own, so a copy that fails never leaves the server inside one. */
  private sendData(frame: Frame, start: number): void {
    const { out } = this.link.server;
    if (start === frame.end) return;
    out.begin(Frontend.CopyData).end(frame.end - start);
    out.forward(frame.bytes, start, frame.end);
  }
}
