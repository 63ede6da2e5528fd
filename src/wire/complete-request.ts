import { int32At, sameBytes, uint16At } from './bytes.js';
import { Frame, NO_BYTES } from './frame.js';
import { beginsStatement, readName } from './frontend.js';
import { Frontend, HEADER_BYTES, Target } from './protocol.js';

const cursor = new Frame();

/** Whether this message is a Query, or belongs to the only statement before a Sync that has arrived. */
export function isLastStatement({ type, bytes, end, limit }: Frame): boolean {
  if (type !== Frontend.Parse && type !== Frontend.Bind) return true;
  let binds = type === Frontend.Bind ? 1 : 0;
  for (let at = end; at + HEADER_BYTES <= limit; at += 1 + Math.max(0, int32At(bytes, at + 1))) {
    if (bytes[at] === Frontend.Sync) return true;
    if (bytes[at] === Frontend.Query || (bytes[at] === Frontend.Bind && ++binds > 1)) break;
  }
  return false;
}

/**
 * Where the flight ends that begins with this message: behind the first that asks for replies. Undefined if it begins no
 * statement, or has not arrived whole within the limit.
 */
export function endOfFlight({ type, bytes, start, limit }: Frame, maxBytes: number): number | undefined {
  if (!beginsStatement(type)) return undefined;
  const last = Math.min(limit, start + maxBytes);
  for (let at = start; at + HEADER_BYTES <= last; ) {
    const found = bytes[at];
    at += 1 + Math.max(4, int32At(bytes, at + 1));
    if (found === Frontend.Sync || found === Frontend.Query || found === Frontend.Flush)
      return at <= last ? at : undefined;
  }
  return undefined;
}

/** What follows the Bind of a complete request: a Describe of the unnamed portal or none, an Execute of all its rows, and a Sync. */
const DESCRIBE = Buffer.from('D\0\0\0\x06P\0', 'latin1');
const EXECUTE_AND_SYNC = Buffer.from('E\0\0\0\x09\0\0\0\0\0S\0\0\0\x04', 'latin1');

/** Where those messages end, if they lie whole at this offset. */
export function endOfExecution({ bytes, limit }: Frame, at: number): number | undefined {
  const executeAt = liesAt(DESCRIBE, bytes, at, limit) ? at + DESCRIBE.length : at;
  return liesAt(EXECUTE_AND_SYNC, bytes, executeAt, limit) ? executeAt + EXECUTE_AND_SYNC.length : undefined;
}

/** Where the message behind this one ends, if it binds the unnamed statement to the unnamed portal and has begun to arrive. */
export function endOfUnnamedBind({ bytes, end, limit }: Frame): number | undefined {
  if (end + HEADER_BYTES + 2 > limit || bytes[end] !== Frontend.Bind) return undefined;
  const length = int32At(bytes, end + 1);
  return length >= 6 && uint16At(bytes, end + HEADER_BYTES) === 0 ? end + 1 + length : undefined;
}

function liesAt(messages: Buffer, bytes: Buffer, start: number, limit: number): boolean {
  return start + messages.length <= limit && sameBytes(messages, bytes, start, start + messages.length);
}

/**
 * One statement that a client has sent whole, up to the ReadyForQuery that it now waits for. That is a Query, or
 * else: a Parse of the unnamed statement or none, a Bind to the unnamed portal, a Describe of that portal or none,
 * an Execute of all its rows, and a Sync. Offsets are into the bytes that it was read from.
 */
export class CompleteRequest {
  simple = false;
  start = 0;
  end = 0;
  /** The statement's text, without its NUL. The start is -1 when a named statement is bound. */
  textStart = 0;
  textEnd = 0;
  /** Where the Bind begins, which is also where a Parse ends. */
  bindStart = 0;
  statementName = '';
  /** Where the Bind goes on after its two names. */
  bindRestStart = 0;
  bindEnd = 0;
  described = false;
  /** False for a BEGIN that has the next statement's Parse or Bind in place of its Sync. */
  synced = true;
  private bytes: Buffer = NO_BYTES;

  /**
   * Whether such a request begins with this message and has arrived whole. Malformed messages may throw.
   * `kind` is given for a statement that returns no rows, and so may have any limit on them.
   */
  read(first: Frame, kind?: 'begin' | 'rowless'): boolean {
    if (first.remaining > 0) return false;
    const { bytes, limit } = first;
    cursor.bytes = this.bytes = bytes;
    cursor.end = this.start = first.start;
    this.simple = first.type === Frontend.Query;
    this.textStart = -1;

    if (this.simple || first.type === Frontend.Parse) {
      this.advance(first.type, limit);
      if (!this.simple && cursor.byte() !== 0) return false;
      this.textStart = cursor.skipString();
      this.textEnd = cursor.position - 1;
      if (!this.simple) cursor.skip(4 * cursor.uint16());
      cursor.expectEnd();
    }
    if (!this.simple) {
      if (!this.advance(Frontend.Bind, limit) || cursor.byte() !== 0) return false;
      this.bindStart = cursor.start;
      this.statementName = readName(cursor);
      this.bindRestStart = cursor.position;
      this.bindEnd = cursor.end;
      if ((this.statementName === '') !== this.textStart >= 0) return false;

      this.described = this.advance(Frontend.Describe, limit);
      if (this.described && (cursor.unread !== 2 || cursor.uint16() !== Target.Portal << 8)) return false;
      if (!this.advance(Frontend.Execute, limit) || cursor.unread !== 5) return false;
      if (cursor.byte() !== 0 || (cursor.int32() !== 0 && kind === undefined)) return false;
      this.synced = this.advance(Frontend.Sync, limit);
      const next = cursor.end < limit ? bytes[cursor.end] : undefined;
      const goesOn = kind === 'begin' && (next === Frontend.Parse || next === Frontend.Bind);
      if (this.synced ? cursor.position < cursor.end : !goesOn) return false;
    }
    this.end = cursor.end;
    return true;
  }

  /** The format that its Bind asks for. Undefined if that has parameters, or formats for more than one column. */
  plainBindFormat(): number | undefined {
    const { bytes } = this;
    const at = this.bindRestStart;
    const formats = (this.bindEnd - at - 6) / 2;
    if (formats !== 0 && formats !== 1) return undefined;
    if (bytes.readInt32BE(at) !== 0 || bytes.readUInt16BE(at + 4) !== formats) return undefined;
    return formats === 0 ? 0 : bytes.readUInt16BE(at + 6);
  }

  /** Moves the cursor to the next message, if that is of this type and whole. */
  private advance(type: number, limit: number): boolean {
    const { bytes, end: start } = cursor;
    if (start + HEADER_BYTES > limit || bytes[start] !== type) return false;
    const end = start + 1 + int32At(bytes, start + 1);
    if (end < start + HEADER_BYTES || end > limit) return false;
    cursor.start = start;
    cursor.end = end;
    cursor.rewind();
    return true;
  }
}
