/** The messages that a client sends. */

import type { Frame } from './frame.js';
import { detached, Frontend, MAX_NAME_BYTES, ProtocolError, Target } from './protocol.js';
import type { MessageWriter } from './writer.js';

/** A server's own limits. */
const MAX_LARGE_MESSAGE_BYTES = 0x3fffffff;
const MAX_SMALL_MESSAGE_BYTES = 10_001;

/** The parameter types of a Parse that names none. */
export const NO_PARAMETER_TYPES = '\0\0';

const NO_VALUES: readonly string[] = [];

/** Throws unless a server would read such a message from a client that has logged in. */
export function checkFrontendHeader(type: number, size: number): void {
  if (size > maxSize(type)) throw new ProtocolError('invalid message length');
}

function maxSize(type: number): number {
  switch (type) {
    case Frontend.Query:
    case Frontend.Parse:
    case Frontend.Bind:
    case Frontend.CopyData:
    case Frontend.FunctionCall:
      return MAX_LARGE_MESSAGE_BYTES;
    case Frontend.Execute:
    case Frontend.Sync:
    case Frontend.Describe:
    case Frontend.Close:
    case Frontend.Flush:
    case Frontend.CopyDone:
    case Frontend.CopyFail:
    case Frontend.Terminate:
      return MAX_SMALL_MESSAGE_BYTES;
    default:
      throw new ProtocolError(`invalid frontend message type ${type}`);
  }
}

export function beginsStatement(type: number | undefined): boolean {
  return type === Frontend.Query || type === Frontend.Parse || type === Frontend.Bind;
}

export function isCopyMessage(type: number): boolean {
  return type === Frontend.CopyData || type === Frontend.CopyDone || type === Frontend.CopyFail;
}

/** Reads the name of a statement or portal, cut to the length by which a server tells names apart. */
export function readName(frame: Frame): string {
  const name = frame.string();
  return name.length > MAX_NAME_BYTES ? detached(name.slice(0, MAX_NAME_BYTES)) : name;
}

/** Reads whether a Describe or Close is of a statement or a portal. */
export function readTarget(frame: Frame): number {
  const target = frame.byte();
  if (target === Target.Statement || target === Target.Portal) return target;
  throw new ProtocolError(`invalid message subtype ${target}`);
}

/** The parameters of a whole Bind. Those in binary format are given as they are. */
export function readBindValues(frame: Frame): (string | null)[] {
  return atBindValues(frame).values();
}

/** Whether one of those is NULL. */
export function bindsNull(frame: Frame): boolean {
  for (let left = atBindValues(frame).uint16(); left > 0; left--) {
    const length = frame.int32();
    if (length === -1) return true;
    frame.skip(length);
  }
  return false;
}

function atBindValues(frame: Frame): Frame {
  frame.rewind().skipString();
  frame.skipString();
  frame.skip(2 * frame.uint16());
  return frame;
}

export function writeQuery(out: MessageWriter, sql: string): void {
  out.begin(Frontend.Query).string(sql).end();
}

/** `parameterTypes` is in wire form: a count, then that many OIDs. */
export function writeParse(out: MessageWriter, name: string, sql: string, parameterTypes: string): void {
  out.begin(Frontend.Parse).string(name).string(sql).raw(parameterTypes).end();
}

/** Binds a statement, with parameters and results in text format. */
export function writeBind(
  out: MessageWriter,
  portal: string,
  statement: string,
  values: readonly (string | null)[] = NO_VALUES,
): void {
  out.begin(Frontend.Bind).string(portal).string(statement).uint16(0).uint16(values.length);
  for (const value of values) out.int32(value?.length ?? -1).raw(value ?? '');
  out.uint16(0).end();
}

export function writeDescribe(out: MessageWriter, target: number, name: string): void {
  out.begin(Frontend.Describe).byte(target).string(name).end();
}

export function writeExecute(out: MessageWriter, portal: string, maxRows = 0): void {
  out.begin(Frontend.Execute).string(portal).int32(maxRows).end();
}

export function writeClose(out: MessageWriter, target: number, name: string): void {
  out.begin(Frontend.Close).byte(target).string(name).end();
}

export function writeSync(out: MessageWriter): void {
  out.begin(Frontend.Sync).end();
}

export function writeFlush(out: MessageWriter): void {
  out.begin(Frontend.Flush).end();
}

export function writeCopyFail(out: MessageWriter, reason: string): void {
  out.begin(Frontend.CopyFail).string(reason).end();
}

export function writePassword(out: MessageWriter, body: Buffer): void {
  out.begin(Frontend.Password).bytes(body).end();
}

export function writeTerminate(out: MessageWriter): void {
  out.begin(Frontend.Terminate).end();
}
