/** 64-bit arithmetic. Each operation stays in numbers while its result is sure to be exact. */

import { CommandError } from './command-error.js';
import { fitsInteger, type Integer, wrapInteger } from './value.js';

function checked(result: bigint, operation: string): Integer {
  if (!fitsInteger(result)) throw new CommandError(`bigint ${operation} out of range`);
  return wrapInteger(result);
}

export function add(a: Integer, b: Integer): Integer {
  if (typeof a === 'number' && typeof b === 'number' && Number.isSafeInteger(a + b)) return a + b;
  return checked(BigInt(a) + BigInt(b), 'add');
}

export function subtract(a: Integer, b: Integer): Integer {
  if (typeof a === 'number' && typeof b === 'number' && Number.isSafeInteger(a - b)) return a - b;
  return checked(BigInt(a) - BigInt(b), 'sub');
}

// Adding 0, here and below, turns -0 into 0.
export function multiply(a: Integer, b: Integer): Integer {
  if (typeof a === 'number' && typeof b === 'number' && Number.isSafeInteger(a * b)) return a * b + 0;
  return checked(BigInt(a) * BigInt(b), 'mul');
}

export function divide(a: Integer, b: Integer): Integer {
  if (b === 0) throw new CommandError('division by zero');
  if (typeof a === 'number' && typeof b === 'number') return Math.trunc(a / b) + 0;
  return checked(BigInt(a) / BigInt(b), 'div');
}

export function remainder(a: Integer, b: Integer): Integer {
  if (b === 0) throw new CommandError('division by zero');
  if (typeof a === 'number' && typeof b === 'number') return (a % b) + 0;
  return wrapInteger(BigInt(a) % BigInt(b));
}

/** The lowest integer has no opposite, and stays as it is. */
export function absolute(a: Integer): Integer {
  return typeof a === 'number' ? Math.abs(a) : wrapInteger(a < 0n ? -a : a);
}

/** How many integers there are from `low` to `high`. */
export function rangeSize(low: Integer, high: Integer): Integer {
  if (low > high) throw new CommandError('empty range given to random');
  if (typeof low === 'number' && typeof high === 'number') return add(subtract(high, low), 1);
  const size = BigInt(high) - BigInt(low) + 1n;
  if (!fitsInteger(size)) throw new CommandError('random range is too large');
  return wrapInteger(size);
}
