import { copyBytes, int32At } from './bytes.js';
import { Frame, NO_BYTES } from './frame.js';
import { HEADER_BYTES, ProtocolError } from './protocol.js';

/** Small backlogs are cut from a slab that all framers share, which spares making a Buffer for each. */
const SLAB_BYTES = 8 * 1024;
let slab: Buffer = NO_BYTES;
let slabUsed = 0;

export interface FrameSink {
  /**
   * How many of a message's `size` bytes, header included, must be at hand before it is delivered. The
   * rest is streamed. Throws to refuse the message.
   */
  gather(type: number, size: number): number;
  /** Returns false to hold the message, and all behind it, until `resume`. It is then delivered again. */
  onMessage(frame: Frame): boolean;
  /** More of a message that was delivered with bytes remaining. The frame has no header. */
  onRest(frame: Frame): void;
}

/** A message that is held, and all that came behind it. Both fields change as more arrives. */
export interface HeldInput {
  readonly held: boolean;
  readonly heldType: number | undefined;
  readonly backlog: Buffer;
  readonly backlogStart: number;
}

/**
 * Cuts a byte stream into messages without copying them. Bytes are copied only when they must outlive
 * `push`: the start of a message that is not yet gathered, and whatever lies behind a held one.
 *
 * Bytes that were delivered are never overwritten here, so they are valid for as long as the pushed chunk is.
 */
export class Framer implements HeldInput {
  backlog: Buffer = NO_BYTES;
  backlogStart = 0;
  private readonly frame = new Frame();
  private state: 'open' | 'scanning' | 'held' | 'stopped' = 'open';
  private backlogEnd = 0;
  private backlogLimit = 0;
  /** How many more bytes the backlog needs before a scan can advance. */
  private missing = 0;

  constructor(private readonly sink: FrameSink) {}

  get held(): boolean {
    return this.state === 'held';
  }

  /** Whether a message is being delivered. */
  get scanning(): boolean {
    return this.state === 'scanning';
  }

  get heldType(): number | undefined {
    return this.held ? this.backlog[this.backlogStart] : undefined;
  }

  get backlogBytes(): number {
    return this.backlogEnd - this.backlogStart;
  }

  /** Whether a message has been delivered in part. */
  get streaming(): boolean {
    return this.frame.remaining > 0;
  }

  push(chunk: Buffer, length: number): void {
    let at = 0;
    while (this.state === 'open' && at < length) {
      if (this.backlogBytes === 0) {
        at = this.scan(chunk, at, length);
        break;
      }
      const end = Math.min(at + this.missing, length);
      this.keep(chunk, at, end);
      at = end;
      this.scanBacklog();
    }
    if (at < length && this.state !== 'stopped') this.keep(chunk, at, length);
  }

  resume(): void {
    if (this.state !== 'held') return;
    this.state = 'open';
    this.scanBacklog();
  }

  /** Forgets whole messages from the held one on, which have been dealt with. `resume` goes on behind them. */
  discard(count: number): void {
    this.backlogStart += count;
  }

  /** Holds whole messages that were delivered, ahead of all that has not been. Not for use while one is being delivered. */
  unshift(messages: string): void {
    if (messages === '' || this.state === 'stopped') return;
    const rest = this.backlog.subarray(this.backlogStart, this.backlogEnd);
    this.backlog = Buffer.concat([Buffer.from(messages, 'latin1'), rest]);
    this.backlogStart = 0;
    this.backlogEnd = this.backlogLimit = this.backlog.length;
    this.state = 'held';
  }

  /** Delivers nothing more. */
  stop(): void {
    this.state = 'stopped';
  }

  /** The type of the last undelivered message, if the backlog ends with a whole one. */
  lastHeldType(): number | undefined {
    let type: number | undefined;
    let at = this.backlogStart;
    while (at + HEADER_BYTES <= this.backlogEnd) {
      type = this.backlog[at];
      at += 1 + Math.max(this.backlog.readInt32BE(at + 1), 4);
    }
    return at === this.backlogEnd ? type : undefined;
  }

  private scanBacklog(): void {
    this.backlogStart = this.scan(this.backlog, this.backlogStart, this.backlogEnd);
    if (this.backlogBytes > 0) return;
    this.backlog = this.frame.bytes = NO_BYTES;
    this.backlogStart = this.backlogEnd = this.backlogLimit = 0;
  }

  /** Delivers what it can, and returns the offset of the first byte that it did not. */
  private scan(bytes: Buffer, from: number, limit: number): number {
    const { frame, sink } = this;
    let at = from;
    this.state = 'scanning';
    frame.bytes = bytes;
    frame.limit = limit;
    while (at < limit && this.state === 'scanning') {
      const available = limit - at;
      frame.start = at;
      if (frame.remaining > 0) {
        frame.end = at + Math.min(frame.remaining, available);
        frame.remaining -= frame.end - at;
        sink.onRest(frame);
      } else {
        const size = available < HEADER_BYTES ? HEADER_BYTES : messageSize(bytes, at);
        const needed = available < HEADER_BYTES ? size : sink.gather(bytes[at] as number, size);
        if (available < needed) {
          this.missing = needed - available;
          break;
        }
        frame.type = bytes[at] as number;
        frame.end = at + Math.min(size, available);
        frame.remaining = at + size - frame.end;
        if (!sink.onMessage(frame.rewind())) {
          frame.remaining = 0;
          if (this.state === 'scanning') this.state = 'held';
          break;
        }
      }
      at = frame.end;
    }
    if (this.state === 'scanning') this.state = 'open';
    return at;
  }

  private keep(chunk: Buffer, start: number, end: number): void {
    const count = end - start;
    if (this.backlogEnd + count > this.backlogLimit) this.moveBacklog(2 * this.backlogBytes + count);
    copyBytes(chunk, start, end, this.backlog, this.backlogEnd);
    this.backlogEnd += count;
  }

  private moveBacklog(capacity: number): void {
    const { backlog, backlogStart, backlogEnd } = this;
    if (capacity > SLAB_BYTES / 4) {
      this.backlog = Buffer.allocUnsafeSlow(capacity);
      this.backlogStart = 0;
    } else {
      if (slabUsed + capacity > slab.length) [slab, slabUsed] = [Buffer.allocUnsafeSlow(SLAB_BYTES), 0];
      this.backlog = slab;
      this.backlogStart = slabUsed;
      slabUsed += capacity;
    }
    this.backlogEnd = this.backlogStart + backlogEnd - backlogStart;
    this.backlogLimit = this.backlogStart + capacity;
    copyBytes(backlog, backlogStart, backlogEnd, this.backlog, this.backlogStart);
  }
}

function messageSize(bytes: Buffer, at: number): number {
  const length = int32At(bytes, at + 1);
  if (length < 4) throw new ProtocolError('invalid message length');
  return length + 1;
}
