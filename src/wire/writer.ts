import { copyBytes, setInt32 } from './bytes.js';
import { Frame, NO_BYTES } from './frame.js';
import { HEADER_BYTES } from './protocol.js';

/** Up to this size, a loop is quicker than a call into the runtime. */
const SHORT_STRING_BYTES = 48;

/** Builds messages, one behind the other, in a buffer that grows. Strings are byte strings. */
export class MessageWriter {
  protected buffer: Buffer = NO_BYTES;
  protected length = 0;
  private lengthOffset = 0;

  constructor(private readonly initialBytes = 256) {}

  get size(): number {
    return this.length;
  }

  /** What has been written. It is valid until the next write. */
  toBuffer(): Buffer {
    return this.buffer.subarray(0, this.length);
  }

  begin(type: number): this {
    const at = this.reserve(HEADER_BYTES);
    this.buffer[at] = type;
    this.lengthOffset = at + 1;
    return this;
  }

  /** Begins one of the packets that open a connection, which have no type byte. */
  beginUntyped(): this {
    this.lengthOffset = this.reserve(4);
    return this;
  }

  /** Ends the message, of which `following` more bytes will be sent some other way. */
  end(following = 0): void {
    setInt32(this.buffer, this.lengthOffset, this.length - this.lengthOffset + following);
  }

  byte(value: number): this {
    const at = this.reserve(1);
    this.buffer[at] = value;
    return this;
  }

  uint16(value: number): this {
    const at = this.reserve(2);
    this.buffer.writeUInt16BE(value, at);
    return this;
  }

  int32(value: number): this {
    const at = this.reserve(4);
    this.buffer.writeInt32BE(value, at);
    return this;
  }

  /** Writes the string and a NUL. */
  string(value: string): this {
    return this.raw(value).byte(0);
  }

  raw(value: string): this {
    const at = this.reserve(value.length);
    const { buffer } = this;
    if (value.length > SHORT_STRING_BYTES) buffer.write(value, at, 'latin1');
    else for (let i = 0; i < value.length; i++) buffer[at + i] = value.charCodeAt(i);
    return this;
  }

  /** Writes text, not a byte string, as UTF-8. */
  utf8(text: string): this {
    const size = isShortAscii(text) ? text.length : Buffer.byteLength(text);
    if (size === text.length) return this.raw(text);
    const at = this.reserve(size);
    this.buffer.write(text, at);
    return this;
  }

  bytes(source: Buffer, start = 0, end = source.length): this {
    const at = this.reserve(end - start);
    copyBytes(source, start, end, this.buffer, at);
    return this;
  }

  /** Makes room for `count` bytes, and returns their offset. It may replace the buffer. */
  protected reserve(count: number): number {
    const at = this.length;
    if (at + count > this.buffer.length) {
      const grown = this.allocate(2 * at + count);
      if (at > 0) this.buffer.copy(grown, 0, 0, at);
      this.buffer = grown;
    }
    this.length = at + count;
    return at;
  }

  protected allocate(atLeast: number): Buffer {
    return Buffer.allocUnsafe(Math.max(atLeast, this.initialBytes));
  }
}

function isShortAscii(text: string): boolean {
  if (text.length > SHORT_STRING_BYTES) return false;
  for (let at = 0; at < text.length; at++) if (text.charCodeAt(at) > 0x7f) return false;
  return true;
}

/** The one message that `write` writes, as if it had been received. */
export function frameOf(write: (out: MessageWriter) => void): Frame {
  const out = new MessageWriter();
  write(out);
  const frame = Frame.ofBody(out.toBuffer());
  frame.type = frame.byte();
  return frame.rewind();
}
