/** From DataRow messages to JavaScript values. */

import { isDeepStrictEqual } from 'node:util';
import { builtins, getTypeParser } from 'pg-types';
import type { Field } from '../wire/backend.js';
import type { Frame } from '../wire/frame.js';
import { ProtocolError } from '../wire/protocol.js';
import { UsageError } from './errors.js';

/** Turns a value's text into what the application wants. It is not called for NULL. */
export type Parser = (text: string) => unknown;
/** By the OID of the type. */
export type Parsers = Readonly<Record<number, Parser>>;

const NUMBERS: readonly number[] = [
  builtins.INT2,
  builtins.INT4,
  builtins.OID,
  builtins.FLOAT4,
  builtins.FLOAT8,
];
const STRINGS: readonly number[] = [
  builtins.TEXT,
  builtins.VARCHAR,
  builtins.BPCHAR,
  builtins.UUID,
  builtins.NUMERIC,
  builtins.INT8,
];
/** Their parsers would round the bounds. */
const RANGES: readonly number[] = [3904, 3906, 3908, 3910, 3912, 3926];

const ISO_TIMESTAMP = /^(?!\d+-02-29 .* BC)\d{4,5}-\d\d-\d\d [\d:.+-]+(?: BC)?$/;
const POSTGRES_INTERVAL = /^(?:[+-]?\d+ (?:year|mon|day)s? ?){0,3}(?:[+-]?\d+:\d\d:[\d.]+)?$/;
/** With their arrays. Their parsers read one style of output and only ordinary values. Anything else is kept as text. */
const READABLE: ReadonlyMap<number, RegExp> = new Map([
  ...[builtins.TIMESTAMP, builtins.TIMESTAMPTZ, 1115, 1185].map((oid) => [oid, ISO_TIMESTAMP] as const),
  ...[builtins.INTERVAL, 1187].map((oid) => [oid, POSTGRES_INTERVAL] as const),
]);

/** A reader that has made this many objects gets a function of its own for them. */
const ROWS_BEFORE_COMPILING = 256;
/** Any integer of this many digits is a double exactly, and so is the power of ten that it is divided by. */
const MAX_EXACT_DIGITS = 15;
const POWERS_OF_TEN = Array.from({ length: MAX_EXACT_DIGITS + 1 }, (_, exponent) => Number(`1e${exponent}`));

const DOT = 0x2e;
const MINUS = 0x2d;
const ZERO = 0x30;
const TRUE = 0x74;

/** The common types are read straight from the bytes. */
type Column = 'number' | 'boolean' | 'string' | 'bytes' | Parser;
type MakeRow = (frame: Frame) => Record<string, unknown>;

export class RowReader {
  private readonly columns: readonly Column[];
  private readonly names: readonly string[];
  /** Every row is a copy, and so has the same shape. A column named __proto__ is a property like the others. */
  private readonly blank: Readonly<Record<string, unknown>>;
  private readonly hasEqualNames: boolean;
  private made = 0;
  private compiled: MakeRow | undefined = undefined;

  constructor(
    readonly fields: readonly Field[],
    parsers: Parsers,
  ) {
    this.columns = fields.map((field) => columnOf(field, parsers));
    this.names = fields.map(({ name }) => name);
    this.blank = Object.fromEntries(this.names.map((name) => [name, null]));
    this.hasEqualNames = new Set(this.names).size < fields.length;
  }

  object(frame: Frame): Record<string, unknown> {
    const { columns, names } = this;
    if (this.hasEqualNames) return this.objectOf(this.array(frame));
    this.checkCount(frame);
    if (this.compiled !== undefined) return this.compiled(frame);
    if (++this.made === ROWS_BEFORE_COMPILING) this.compiled = compile(names, columns);
    const row = { ...this.blank };
    for (let at = 0; at < columns.length; at++)
      row[names[at] as string] = readValue(frame, columns[at] as Column);
    return row;
  }

  array(frame: Frame): unknown[] {
    this.checkCount(frame);
    return this.columns.map((column) => readValue(frame, column));
  }

  /** As in SQL, a name is ambiguous only where it is used: the statement has run, and its rows may be of no interest. */
  private objectOf(values: readonly unknown[]): Record<string, unknown> {
    const { names } = this;
    const row = Object.fromEntries(names.map((name, at) => [name, values[at]]));
    for (const name of names.filter((name, at) => !isDeepStrictEqual(row[name], values[at]))) {
      Object.defineProperty(row, name, {
        get(): never {
          throw new UsageError(
            `column "${name}" is ambiguous; give each a name of its own, or use rowMode 'array'`,
          );
        },
      });
    }
    return row;
  }

  private checkCount(frame: Frame): void {
    if (frame.uint16() !== this.columns.length)
      throw new ProtocolError('a row does not match its description');
  }
}

function columnOf({ typeOid, binary }: Field, parsers: Parsers): Column {
  if (binary) return 'bytes';
  const parser = parsers[typeOid];
  if (parser !== undefined) return parser;
  if (NUMBERS.includes(typeOid)) return 'number';
  if (typeOid === builtins.BOOL) return 'boolean';
  if (STRINGS.includes(typeOid) || RANGES.includes(typeOid)) return 'string';
  const [parse, readable] = [getTypeParser(typeOid), READABLE.get(typeOid)];
  if (readable === undefined) return parse;
  return (text) => {
    const elements = text.endsWith('}') ? (text.match(/[^{}",]+/g) ?? []) : [text];
    return elements.every((element) => element === 'NULL' || readable.test(element)) ? parse(text) : text;
  };
}

function readValue(frame: Frame, column: Column): unknown {
  const size = frame.int32();
  if (size === -1) return null;
  const { bytes } = frame;
  const start = frame.skip(size);
  const end = start + size;
  if (column === 'number') return readNumber(bytes, start, end);
  if (column === 'boolean') return bytes[start] === TRUE;
  if (column === 'bytes') return Buffer.from(bytes.subarray(start, end));
  const text = bytes.toString(undefined, start, end);
  return column === 'string' ? text : column(text);
}

function readNumber(bytes: Buffer, start: number, end: number): number {
  const first = bytes[start] === MINUS ? start + 1 : start;
  let value = 0;
  let decimals = 0;
  let plain = end - first <= MAX_EXACT_DIGITS;
  for (let at = first; at < end && plain; at++) {
    const byte = bytes[at] as number;
    if (byte === DOT) decimals = end - at - 1;
    else if (byte >= ZERO && byte <= ZERO + 9) value = 10 * value + byte - ZERO;
    else plain = false;
  }
  if (!plain) return Number(bytes.toString('latin1', start, end));
  if (decimals > 0) value /= POWERS_OF_TEN[decimals] as number;
  return first > start ? -value : value;
}

/**
 * V8 makes an object from a literal several times as fast as key by key. A name appears in the code only as a JSON
 * string. Returns undefined where the process may not make code.
 */
function compile(names: readonly string[], columns: readonly Column[]): MakeRow | undefined {
  const keyOf = (name: string): string => (name === '__proto__' ? '["__proto__"]' : JSON.stringify(name));
  const properties = names.map((name, at) => `${keyOf(name)}: read(frame, columns[${at}])`);
  try {
    return new Function('read', 'columns', `return (frame) => ({ ${properties.join()} });`)(
      readValue,
      columns,
    );
  } catch {
    return undefined;
  }
}
