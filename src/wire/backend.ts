/** The messages that a server sends, errors aside. */

import type { Frame } from './frame.js';
import { Backend, toText } from './protocol.js';
import type { MessageWriter } from './writer.js';

export type Row = readonly (string | null)[];

export function readDataRow(frame: Frame): Row {
  return frame.values();
}

export interface Field {
  readonly name: string;
  /** 0 unless it is a column of a table. */
  readonly tableOid: number;
  readonly columnNumber: number;
  readonly typeOid: number;
  readonly typeSize: number;
  readonly typeModifier: number;
  readonly binary: boolean;
}

/** Names are read as UTF-8. */
export function readRowDescription(frame: Frame): Field[] {
  return Array.from({ length: frame.uint16() }, () => ({
    name: toText(frame.string()),
    tableOid: frame.int32() >>> 0,
    columnNumber: (frame.uint16() << 16) >> 16,
    typeOid: frame.int32() >>> 0,
    typeSize: (frame.uint16() << 16) >> 16,
    typeModifier: frame.int32(),
    binary: frame.uint16() === 1,
  }));
}

/**
 * The part of a RowDescription that a server holds fixed for a prepared statement: the name, type and
 * modifier of each column. Two results have the same row type when these strings are equal.
 */
export function readRowType(frame: Frame): string {
  let rowType = '';
  for (let columns = frame.uint16(); columns > 0; columns--) {
    const name = frame.string();
    frame.skip(6);
    rowType += `${name}\0${frame.take(10)}`;
    frame.skip(2);
  }
  return rowType;
}

export function writeAuthentication(out: MessageWriter, code: number, data: Buffer): void {
  out.begin(Backend.Authentication).int32(code).bytes(data).end();
}

export function writeBackendKeyData(out: MessageWriter, key: Buffer): void {
  out.begin(Backend.BackendKeyData).bytes(key).end();
}

export function writeCommandComplete(out: MessageWriter, tag: string): void {
  out.begin(Backend.CommandComplete).string(tag).end();
}

export function writeParameterStatus(out: MessageWriter, name: string, value: string): void {
  out.begin(Backend.ParameterStatus).string(name).string(value).end();
}

export function writeReadyForQuery(out: MessageWriter, status: number): void {
  out.begin(Backend.ReadyForQuery).byte(status).end();
}

/** Offers a version of the protocol, and names the protocol options that were not understood. */
export function writeNegotiateProtocolVersion(
  out: MessageWriter,
  version: number,
  unknownOptions: readonly string[],
): void {
  out.begin(Backend.NegotiateProtocolVersion).int32(version).int32(unknownOptions.length);
  for (const name of unknownOptions) out.string(name);
  out.end();
}

const TEXT_OID = 25;

/** Describes a result that has one column, of type text. */
export function writeTextColumn(out: MessageWriter, name: string, format = 0): void {
  writeTextColumns(out, [[name, format]]);
}

export function writeTextColumns(
  out: MessageWriter,
  columns: readonly (readonly [name: string, format: number])[],
): void {
  out.begin(Backend.RowDescription).uint16(columns.length);
  for (const [name, format] of columns)
    out.string(name).int32(0).uint16(0).int32(TEXT_OID).uint16(0xffff).int32(-1).uint16(format);
  out.end();
}

export function writeTextRow(out: MessageWriter, ...values: string[]): void {
  out.begin(Backend.DataRow).uint16(values.length);
  for (const value of values) out.int32(value.length).raw(value);
  out.end();
}
