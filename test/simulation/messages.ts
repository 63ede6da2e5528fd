/** The models' own codec, so that they share no mistake with the pooler's. All text is byte strings. */

/** A type letter, then the body. */
export type Message = string;

export const int16 = (value: number): string => String.fromCharCode(value >> 8, value & 0xff);
export const int32 = (value: number): string => int16(value >>> 16) + int16(value & 0xffff);

export function encode(message: Message): string {
  return message[0] + int32(message.length + 3) + message.slice(1);
}

/** A counted list, as in DataRow and Bind. */
export function values(list: readonly (string | null)[]): string {
  let bytes = int16(list.length);
  for (const value of list) bytes += value === null ? int32(-1) : int32(value.length) + value;
  return bytes;
}

export function errorField(message: Message, letter: string): string | undefined {
  const fields = message.slice(1).split('\0');
  return fields.find((field) => field[0] === letter)?.slice(1);
}

export class Cursor {
  constructor(
    private readonly bytes: string,
    private at = 1,
  ) {}

  take(count: number): string {
    this.at += count;
    return this.bytes.slice(this.at - count, this.at);
  }

  int16(): number {
    return (this.bytes.charCodeAt(this.at++) << 8) | this.bytes.charCodeAt(this.at++);
  }

  int32(): number {
    return (this.int16() << 16) | this.int16();
  }

  string(): string {
    const text = this.take(this.bytes.indexOf('\0', this.at) - this.at);
    this.at++;
    return text;
  }

  values(): (string | null)[] {
    const list: (string | null)[] = [];
    for (let left = this.int16(); left > 0; left--) {
      const size = this.int32();
      list.push(size < 0 ? null : this.take(size));
    }
    return list;
  }
}

/** Cuts a stream into messages. */
export class Inbox {
  private bytes = '';

  push(bytes: string): void {
    this.bytes += bytes;
  }

  next(): Message | undefined {
    const type = this.bytes[0];
    const body = this.cut(1);
    return body === undefined ? undefined : type + body;
  }

  /** The packet that opens a connection has no type. */
  nextUntyped(): string | undefined {
    return this.cut(0);
  }

  private cut(lengthAt: number): string | undefined {
    const { bytes } = this;
    const end = lengthAt + new Cursor(bytes, lengthAt).int32();
    if (bytes.length < Math.max(end, lengthAt + 4)) return undefined;
    this.bytes = bytes.slice(end);
    return bytes.slice(lengthAt + 4, end);
  }
}
