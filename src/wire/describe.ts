/** Messages as lines of text. Whatever a peer wrote is quoted, so it cannot pass for another line or move the cursor. */

import { isUtf8 } from 'node:buffer';
import { readRowDescription } from './backend.js';
import { ErrorResponse } from './error-response.js';
import type { Frame } from './frame.js';
import { Backend, Frontend, Target, toBytes } from './protocol.js';
import { readRichPairs } from './rich.js';

/** Longer values are cut in the text. The bytes have them whole. */
const MAX_SHOWN_BYTES = 1_000;

const AUTHENTICATIONS: Readonly<Record<number, string>> = {
  0: 'Ok',
  3: 'CleartextPassword',
  5: 'MD5Password',
  10: 'SASL',
  11: 'SASLContinue',
  12: 'SASLFinal',
};

type Reader = (frame: Frame) => string;

/** Takes a byte string. What is not UTF-8 is shown in hexadecimal. */
export function quote(value: string | null): string {
  if (value === null) return 'NULL';
  const bytes = Buffer.from(value, 'latin1');
  const shown = bytes.subarray(0, MAX_SHOWN_BYTES);
  const text =
    isUtf8(bytes) && !bytes.includes(0) ? JSON.stringify(shown.toString()) : `0x${shown.toString('hex')}`;
  const safe = escapeControls(text);
  return shown.length < bytes.length ? `${safe}... (${bytes.length} bytes)` : safe;
}

/** Escapes what could end a line, drive a terminal or turn the direction of writing. */
export function escapeControls(text: string): string {
  return text.replace(
    /[\p{Cc}\p{Bidi_Control}\u2028\u2029]/gu,
    (c) => `\\u${c.charCodeAt(0).toString(16).padStart(4, '0')}`,
  );
}

/** Quotes only where it must. */
export function word(value: string): string {
  return /^[\w./%&!*=,:+-]+$/.test(value) ? value : quote(value);
}

const string: Reader = (frame) => quote(frame.string());
const value: Reader = (frame) => quote(frame.value());
const rest: Reader = (frame) => quote(frame.take(frame.unread));
const oid: Reader = (frame) => String(frame.int32() >>> 0);
const format: Reader = (frame) => (frame.uint16() === 0 ? 'text' : 'binary');
const target: Reader = (frame) =>
  `${frame.byte() === Target.Statement ? 'statement' : 'portal'} ${string(frame)}`;
const copyResponse: Reader = (frame) =>
  `${frame.byte() === 0 ? 'text' : 'binary'} columns=${list(frame, format)}`;
const fields: Reader = (frame) =>
  Array.from(ErrorResponse.read(frame).entries(), ([letter, text]) => `${word(letter)}=${word(text)}`).join(
    ' ',
  );

function list(frame: Frame, item: Reader): string {
  return `[${Array.from({ length: frame.uint16() }, () => item(frame)).join(', ')}]`;
}

const FRONTEND: Partial<Record<keyof typeof Frontend, Reader>> = {
  Bind: (frame) =>
    `portal=${string(frame)} statement=${string(frame)} formats=${list(frame, format)} ` +
    `values=${list(frame, value)} results=${list(frame, format)}`,
  Close: target,
  CopyData: rest,
  CopyFail: string,
  Describe: target,
  Execute: (frame) => `portal=${string(frame)} rows=${frame.int32()}`,
  FunctionCall: (frame) =>
    `${oid(frame)} formats=${list(frame, format)} values=${list(frame, value)} ${format(frame)}`,
  Parse: (frame) => `statement=${string(frame)} ${string(frame)} types=${list(frame, oid)}`,
  Query: string,
};

const BACKEND: Partial<Record<keyof typeof Backend, Reader>> = {
  Authentication(frame: Frame): string {
    const code = frame.int32();
    const name = AUTHENTICATIONS[code] ?? String(code);
    if (name === 'SASL')
      return [name, ...frame.take(frame.unread).split('\0').filter(Boolean).map(word)].join(' ');
    return frame.unread > 0 ? `${name} ${rest(frame)}` : name;
  },
  BackendKeyData: (frame) => `pid=${frame.int32()} key=(withheld, ${frame.rest().length} bytes)`,
  CommandComplete: string,
  CopyBothResponse: copyResponse,
  CopyData: rest,
  CopyInResponse: copyResponse,
  CopyOutResponse: copyResponse,
  DataRow: (frame) => list(frame, value),
  ErrorResponse: fields,
  FunctionCallResponse: value,
  NegotiateProtocolVersion: (frame) =>
    [
      `3.${frame.int32() & 0xffff}`,
      ...Array.from({ length: frame.int32() & 0xffff }, () => string(frame)),
    ].join(' '),
  NoticeResponse: fields,
  NotificationResponse: (frame) => `pid=${frame.int32()} ${string(frame)} ${string(frame)}`,
  ParameterDescription: (frame) => list(frame, oid),
  ParameterStatus: (frame) => `${word(frame.string())}=${string(frame)}`,
  ReadyForQuery: (frame) =>
    [
      word(frame.take(1)),
      ...Array.from(readRichPairs(frame), (pair) => pair.map(toBytes).map(word).join('=')),
    ].join(' '),
  RowDescription: (frame) =>
    readRowDescription(frame)
      .map(({ name, typeOid, typeModifier, typeSize, tableOid, columnNumber, binary }) => {
        const source = tableOid === 0 ? '' : ` table=${tableOid} column=${columnNumber}`;
        const type = `type=${typeOid} size=${typeSize} modifier=${typeModifier}`;
        return `(${quote(toBytes(name))} ${type}${source}${binary ? ' binary' : ''})`;
      })
      .join(' '),
};

/** Takes a whole message. Never throws: a malformed one is called so. */
export function describeMessage(frame: Frame, fromClient: boolean): { name: string; text: string } {
  const readers: Readonly<Record<string, Reader | undefined>> = fromClient ? FRONTEND : BACKEND;
  const [name] =
    Object.entries(fromClient ? Frontend : Backend).find(([, type]) => type === frame.type) ?? [];
  if (name === undefined) return { name: 'Unknown', text: `type=${frame.type} ${rest(frame.rewind())}` };
  try {
    const text = readers[name]?.(frame.rewind()) ?? '';
    frame.expectEnd();
    return { name, text };
  } catch {
    return { name, text: `malformed: ${rest(frame.rewind())}` };
  }
}
