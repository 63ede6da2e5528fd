import { int32At, uint16At } from './bytes.js';
import { HEADER_BYTES, ProtocolError } from './protocol.js';

export const NO_BYTES: Buffer = Buffer.alloc(0);

/**
 * A view of one message, or of its beginning, with a cursor over the body. Every read is checked against
 * the end. A framer reuses one frame for all its messages, so it is valid only during the call it is given to.
 */
export class Frame {
  type = 0;
  bytes: Buffer = NO_BYTES;
  /** The offset of the type byte. */
  start = 0;
  end = 0;
  /** How many bytes of the message are still to arrive. */
  remaining = 0;
  /** Where the bytes that have arrived end. A sink may move `end` up to here, to take later messages too. */
  limit = 0;
  position = 0;

  /** A frame over a body alone. */
  static ofBody(body: Buffer): Frame {
    const frame = new Frame();
    frame.bytes = body;
    frame.end = body.length;
    return frame;
  }

  get unread(): number {
    return this.end - this.position;
  }

  rewind(): this {
    this.position = this.start + HEADER_BYTES;
    return this;
  }

  /** Passes over `count` bytes, and returns where they began. */
  skip(count: number): number {
    const at = this.position;
    if (count < 0 || count > this.end - at) throw new ProtocolError('insufficient data left in message');
    this.position = at + count;
    return at;
  }

  /** Passes over a NUL-terminated string, and returns where it began. */
  skipString(): number {
    const { bytes, end, position: at } = this;
    let nul = at;
    while (nul < end && bytes[nul] !== 0) nul++;
    if (nul === end) throw new ProtocolError('invalid string in message');
    this.position = nul + 1;
    return at;
  }

  byte(): number {
    return this.bytes[this.skip(1)] as number;
  }

  uint16(): number {
    return uint16At(this.bytes, this.skip(2));
  }

  int32(): number {
    return int32At(this.bytes, this.skip(4));
  }

  /** A NUL-terminated string, as a byte string. */
  string(): string {
    const at = this.skipString();
    return at === this.position - 1 ? '' : this.bytes.toString('latin1', at, this.position - 1);
  }

  /** The next `count` bytes, as a byte string. */
  take(count: number): string {
    const at = this.skip(count);
    return this.bytes.toString('latin1', at, at + count);
  }

  /** A value that is preceded by its length, which is -1 for NULL. */
  value(): string | null {
    const length = this.int32();
    return length === -1 ? null : this.take(length);
  }

  /** Such values, preceded by their count. */
  values(): (string | null)[] {
    const values: (string | null)[] = [];
    for (let left = this.uint16(); left > 0; left--) values.push(this.value());
    return values;
  }

  /** A copy of all that is unread. */
  rest(): Buffer {
    return Buffer.from(this.bytes.subarray(this.skip(this.unread), this.end));
  }

  expectEnd(): void {
    if (this.unread > 0 || this.remaining > 0) throw new ProtocolError('invalid message format');
  }
}
