/** From JavaScript values to parameters. The server gives each the type that its place in the statement calls for. */

import { Frontend } from '../wire/protocol.js';
import type { MessageWriter } from '../wire/writer.js';
import { UsageError } from './errors.js';

const MAX_PARAMETERS = 65_535;

/** Text, or bytes that are sent in binary format. */
export type Parameter = string | Buffer | null;

/** A statement and the values of its `$1`, `$2` and so on. */
export interface Query {
  readonly text: string;
  readonly values?: readonly unknown[];
}

/** A class, so that one which is given as a value is refused rather than sent as JSON. */
class Template implements Query {
  constructor(
    readonly text: string,
    readonly values: readonly unknown[],
  ) {}
}

const templateTexts = new WeakMap<TemplateStringsArray, string>();

/** A tag for templates. Every value is bound as a parameter; none can become SQL. */
export function sql(strings: TemplateStringsArray, ...values: unknown[]): Query {
  let text = templateTexts.get(strings);
  if (text === undefined) {
    if (!Array.isArray(strings) || !Array.isArray(strings.raw) || !Object.isFrozen(strings)) {
      throw new UsageError('sql is a tag for templates, not a function: write sql`...`');
    }
    if (strings.some((part) => part === undefined))
      throw new UsageError('the template has an invalid escape');
    text = strings.reduce((before, part, at) => `${before}$${at}${/^\w/.test(part) ? ' ' : ''}${part}`);
    templateTexts.set(strings, text);
  }
  return new Template(text, values);
}

/** `values` win over the query's own. */
export function unpack(query: string | Query, values: readonly unknown[] | undefined): [string, Parameter[]] {
  if (typeof query === 'string') return [query, toParameters(values ?? [])];
  return [query.text, toParameters(values ?? query.values ?? [])];
}

function toParameters(values: readonly unknown[]): Parameter[] {
  if (!Array.isArray(values)) throw new UsageError('the values of a statement must be an array');
  if (values.length > MAX_PARAMETERS)
    throw new UsageError(`a statement can have at most ${MAX_PARAMETERS} parameters`);
  const parameters: Parameter[] = [];
  for (const given of values) {
    const value = unwrap(given);
    // A copy, since the statement may have to wait for its turn.
    const bytes = value instanceof Uint8Array ? Buffer.from(value) : undefined;
    parameters.push(value === null ? null : (bytes ?? toText(value, parameters.length + 1)));
  }
  return parameters;
}

/** Binds the unnamed statement to the unnamed portal, for results in text format. */
export function writeBindValues(out: MessageWriter, parameters: readonly Parameter[]): void {
  out.begin(Frontend.Bind).byte(0).byte(0);
  const mixed = parameters.some((parameter) => parameter !== null && typeof parameter !== 'string');
  out.uint16(mixed ? parameters.length : 0);
  if (mixed) for (const parameter of parameters) out.uint16(typeof parameter === 'string' ? 0 : 1);
  out.uint16(parameters.length);
  for (const parameter of parameters) {
    if (parameter === null) out.int32(-1);
    else if (typeof parameter === 'string') out.int32(Buffer.byteLength(parameter)).utf8(parameter);
    else out.int32(parameter.length).bytes(parameter);
  }
  out.uint16(0).end();
}

function unwrap(value: unknown): unknown {
  const wrapped = typeof value === 'object' && value !== null && 'toPostgres' in value;
  return wrapped && typeof value.toPostgres === 'function' ? value.toPostgres() : value;
}

function asBuffer(bytes: Uint8Array): Buffer {
  return Buffer.from(bytes.buffer, bytes.byteOffset, bytes.length);
}

function toText(value: unknown, position: number): string {
  if (typeof value === 'string') return value;
  if (typeof value === 'number') return Object.is(value, -0) ? '-0' : String(value);
  if (typeof value === 'bigint' || typeof value === 'boolean') return String(value);
  if (value instanceof Date && !Number.isNaN(value.getTime())) return dateText(value);
  if (Array.isArray(value)) return `{${Array.from(value, (item) => elementText(item, position)).join()}}`;
  if (typeof value === 'object' && value !== null && !(value instanceof Date)) {
    const prototype: unknown = Object.getPrototypeOf(value);
    const plain = prototype === null || prototype === Object.prototype;
    const json: string | undefined = plain || 'toJSON' in value ? JSON.stringify(value) : undefined;
    if (json !== undefined) return json;
  }
  const kind =
    value instanceof Template
      ? 'another template'
      : value instanceof Object
        ? value.constructor.name
        : typeof value;
  throw new UsageError(
    `parameter $${position} cannot be sent: it is ${value instanceof Date ? 'an invalid Date' : kind}`,
  );
}

function elementText(given: unknown, position: number): string {
  const item = unwrap(given);
  if (item === null) return 'NULL';
  if (Array.isArray(item)) return toText(item, position);
  const text = item instanceof Uint8Array ? `\\x${asBuffer(item).toString('hex')}` : toText(item, position);
  return `"${text.replace(/["\\]/g, '\\$&')}"`;
}

/** PostgreSQL has no year 0, and reads no sign before a year. */
function dateText(date: Date): string {
  const year = date.getUTCFullYear();
  const rest = date.toISOString().replace(/^[+-]?\d+/, '');
  return `${String(year > 0 ? year : 1 - year).padStart(4, '0')}${rest}${year > 0 ? '' : ' BC'}`;
}
