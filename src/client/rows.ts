/** From DataRow messages to JavaScript values. */

import { builtins, getTypeParser } from 'pg-types';
import type { Field } from '../wire/backend.js';
import type { Frame } from '../wire/frame.js';
import { ProtocolError } from '../wire/protocol.js';

/** Turns a value's text into what the application wants. It is not called for NULL. */
export type Parser = (text: string) => unknown;
/** By the OID of the type. */
export type Parsers = Readonly<Record<number, Parser>>;

const INTEGERS: readonly number[] = [builtins.INT2, builtins.INT4, builtins.OID];
const STRINGS: readonly number[] = [
  builtins.TEXT,
  builtins.VARCHAR,
  builtins.BPCHAR,
  builtins.UUID,
  builtins.NUMERIC,
  builtins.INT8,
];
/** With their arrays and ranges. Their parsers know one style of output, and under any other the text is kept. */
const TIMESTAMPS: readonly number[] = [builtins.TIMESTAMP, builtins.TIMESTAMPTZ, 1115, 1185, 3908, 3910];
const INTERVALS: readonly number[] = [builtins.INTERVAL, 1187];

const MINUS = 0x2d;
const ZERO = 0x30;
const TRUE = 0x74;

/** The common types are read straight from the bytes. */
type Column = 'integer' | 'boolean' | 'string' | 'bytes' | Parser;

export class RowReader {
  private readonly columns: readonly Column[];
  private readonly names: readonly string[];
  /** Every row is a copy, and so has the same shape. A column named __proto__ is a property like the others. */
  private readonly blank: Readonly<Record<string, unknown>>;

  constructor(
    readonly fields: readonly Field[],
    parsers: Parsers,
    parameters: ReadonlyMap<string, string>,
  ) {
    this.columns = fields.map((field) => columnOf(field, parsers, parameters));
    this.names = fields.map(({ name }) => name);
    this.blank = Object.fromEntries(this.names.map((name) => [name, null]));
  }

  object(frame: Frame): Record<string, unknown> {
    const { columns, names } = this;
    const row = { ...this.blank };
    this.checkCount(frame);
    for (let at = 0; at < columns.length; at++)
      row[names[at] as string] = readValue(frame, columns[at] as Column);
    return row;
  }

  array(frame: Frame): unknown[] {
    this.checkCount(frame);
    return this.columns.map((column) => readValue(frame, column));
  }

  private checkCount(frame: Frame): void {
    if (frame.uint16() !== this.columns.length)
      throw new ProtocolError('a row does not match its description');
  }
}

function columnOf(
  { typeOid, binary }: Field,
  parsers: Parsers,
  parameters: ReadonlyMap<string, string>,
): Column {
  if (binary) return 'bytes';
  const parser = parsers[typeOid];
  if (parser !== undefined) return parser;
  if (INTEGERS.includes(typeOid)) return 'integer';
  if (typeOid === builtins.BOOL) return 'boolean';
  const keptAsText =
    STRINGS.includes(typeOid) ||
    (TIMESTAMPS.includes(typeOid) && !(parameters.get('DateStyle') ?? 'ISO').startsWith('ISO')) ||
    (INTERVALS.includes(typeOid) && (parameters.get('IntervalStyle') ?? 'postgres') !== 'postgres');
  return keptAsText ? 'string' : getTypeParser(typeOid);
}

function readValue(frame: Frame, column: Column): unknown {
  const size = frame.int32();
  if (size === -1) return null;
  const { bytes } = frame;
  const start = frame.skip(size);
  const end = start + size;
  if (column === 'integer') {
    const negative = bytes[start] === MINUS;
    let value = 0;
    for (let at = negative ? start + 1 : start; at < end; at++)
      value = 10 * value + (bytes[at] as number) - ZERO;
    return negative ? -value : value;
  }
  if (column === 'boolean') return bytes[start] === TRUE;
  if (column === 'bytes') return Buffer.from(bytes.subarray(start, end));
  const text = bytes.toString(undefined, start, end);
  return column === 'string' ? text : column(text);
}
