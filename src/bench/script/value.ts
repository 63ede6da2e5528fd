/** The four types of a script's values, and the conversions between them. */

import { CommandError } from './command-error.js';

/** A 64-bit integer: a number (never -0) whenever that is exact, so equal integers are `===`. */
export type Integer = number | bigint;

/** Boxed, which leaves the bare number to integers, the common case. */
export class Double {
  constructor(readonly value: number) {}
}

export type Value = Integer | Double | boolean | null;

const SIGNIFICANT_DIGITS = 15;
const SMALLEST_NORMAL = 2 ** -1022;

export function fitsInteger(value: bigint): boolean {
  return BigInt.asIntN(64, value) === value;
}

/** Keeps the low 64 bits, as a signed integer. */
export function wrapInteger(value: bigint): Integer {
  const wrapped = BigInt.asIntN(64, value);
  const near = Number(wrapped);
  return Number.isSafeInteger(near) ? near : wrapped;
}

/** Reads a decimal numeral, unless it is too large or too small for a double's full precision. */
export function parseDouble(numeral: string): Double | undefined {
  const value = Number(numeral);
  const isZero = !/^[^eE]*[1-9]/.test(numeral);
  return isZero || (Number.isFinite(value) && Math.abs(value) >= SMALLEST_NORMAL)
    ? new Double(value)
    : undefined;
}

export function typeName(value: Value): string {
  if (value === null) return 'null';
  if (value instanceof Double) return 'double';
  return typeof value === 'boolean' ? 'boolean' : 'int';
}

export function toInteger(value: Value): Integer {
  if (typeof value === 'number' || typeof value === 'bigint') return value;
  if (!(value instanceof Double)) throw new CommandError(`cannot coerce ${typeName(value)} to int`);
  let whole = Math.round(value.value);
  // Halves go to the even neighbour, where Math.round takes them up.
  if (whole - value.value === 0.5 && whole % 2 !== 0) whole--;
  if (Number.isSafeInteger(whole)) return whole + 0;
  if (whole >= -(2 ** 63) && whole < 2 ** 63) return BigInt(whole);
  throw new CommandError(`double to int overflow for ${formatValue(value)}`);
}

export function toDouble(value: Value): number {
  if (value instanceof Double) return value.value;
  if (typeof value === 'number' || typeof value === 'bigint') return Number(value);
  throw new CommandError(`cannot coerce ${typeName(value)} to double`);
}

export function toBoolean(value: Value): boolean {
  if (typeof value === 'boolean') return value;
  throw new CommandError(`cannot coerce ${typeName(value)} to boolean`);
}

/** The test of `\if` and WHEN, which take any type, unlike AND, OR and NOT. */
export function isTrue(value: Value): boolean {
  return value instanceof Double ? value.value !== 0 : Boolean(value);
}

export function formatValue(value: Value): string {
  if (value === null) return 'NULL';
  return value instanceof Double ? formatDouble(value.value) : `${value}`;
}

/** C's `%.15g`. */
function formatDouble(value: number): string {
  if (Object.is(value, -0)) return '-0';
  if (!Number.isFinite(value)) return `${value}`;
  // JavaScript rounds an exact half up. C rounds it to even, which after an even digit is to cut it off.
  const half = /^(-?\d\.\d{13}[02468])50+(e.*)$/.exec(value.toExponential(40));
  const rounded = half ? `${half[1]}${half[2]}` : value.toExponential(SIGNIFICANT_DIGITS - 1);
  const [digits = '', power] = rounded.split('e');
  const exponent = Number(power);
  if (exponent >= -4 && exponent < SIGNIFICANT_DIGITS) return `${Number(rounded)}`;
  return `${Number(digits)}e${exponent < 0 ? '-' : '+'}${`${Math.abs(exponent)}`.padStart(2, '0')}`;
}
