/** The shape of a text, at the price of one scan and one lookup when its like has been seen before. */

import { loadModule } from 'libpg-query';
import type { Dialect, Shape } from './analysis.js';
import { beginOf } from './begin.js';
import { BoundedCache } from './bounded-cache.js';
import { mayBeCommand } from './command.js';
import { literalValue, MaskedText } from './masked-text.js';
import { MAX_KEY_BYTES, scanKey, spanOf } from './scanner.js';
import { TextShape } from './text-shape.js';
import { waitsOf } from './waits.js';

const MAX_CACHED_SHAPES = 8192;
const MAX_CACHED_KEY_BYTES = 8 * 1024 * 1024;
/** The longest text that is searched for names when it has no key. */
const MAX_SEARCHED_BYTES = 1024 * 1024;

/** For what has no text here: a FunctionCall, or a Bind of a statement that SQL prepared. */
export const UNKNOWN_SHAPE: Shape = TextShape.unknown('');
/** For text too long to look at, which may be anything, a migration included. */
export const TOO_LONG_SHAPE: Shape = TextShape.unknown(undefined);

/**
 * Under a key is its shape, or else the ordinals of the strings that the shape depends on. Then the shape
 * is under a variant key, which adds those ordinals and their values. Reading is deterministic, so a text
 * that agrees with an earlier one on the key and on every string consulted would be read the same way.
 */
const cache = new BoundedCache<TextShape | number[]>(MAX_CACHED_SHAPES, MAX_CACHED_KEY_BYTES);

/** Must have finished before the first `shapeOf`. */
export async function loadParser(): Promise<void> {
  await loadModule();
}

/** The parser is compiled as it is first used, which takes as long as thousands of statements. */
export function warmUpParser(): void {
  const text =
    Buffer.from(`BEGIN; SET a = 1; SELECT f(t.a), 'b'::text FROM t JOIN u ON a = $1 WHERE b IN (1) ORDER BY 1;
    INSERT INTO t (a) VALUES (1) RETURNING a; UPDATE t SET a = a + 1; DELETE FROM t; COMMIT\0`);
  shapeOf(text, 0, text.length - 1, { encoding: 'UTF8', standardStrings: true });
}

/** Never throws, and keeps no reference to `bytes`. The range excludes the terminating zero. */
export function shapeOf(bytes: Buffer, start: number, end: number, dialect: Dialect): Shape {
  const key = scanKey(bytes, start, end, dialect, true);
  if (key === undefined) {
    return end - start > MAX_SEARCHED_BYTES
      ? TOO_LONG_SHAPE
      : TextShape.unknown(bytes.toString('latin1', start, end));
  }
  const entry = cache.get(key);
  if (entry instanceof TextShape) return entry;
  const variant = entry && cache.get(variantKey(key, entry, bytes, dialect));
  if (variant instanceof TextShape) return variant;

  const text = new MaskedText(key, bytes);
  const shape = TextShape.parse(text, dialect);
  shape.command = mayBeCommand(key);
  shape.begin = beginOf(key);
  shape.waits = waitsOf(key);
  shape.key = key;
  if (text.consulted.size === 0) {
    cache.set(key, shape);
    return shape;
  }
  const ordinals = [...text.consulted];
  // Reading a DO block scans its body, which overwrites the spans.
  scanKey(bytes, start, end, dialect, true);
  const longKey = variantKey(key, ordinals, bytes, dialect);
  cache.set(key, ordinals);
  if (longKey.length <= 2 * MAX_KEY_BYTES) cache.set(longKey, shape);
  return shape;
}

/** For a message whose strings and parameters may be run as SQL. */
export function shapeOfArguments(message: string): Shape {
  return TextShape.unknown(message);
}

/** No plain key has a zero byte. The dialect is included because a string may hold code to be cut by it. */
function variantKey(key: string, ordinals: readonly number[], bytes: Buffer, dialect: Dialect): string {
  let variant = `${key}\0${dialect.encoding} ${dialect.standardStrings}`;
  for (const ordinal of ordinals) {
    const value = literalValue(bytes, spanOf(ordinal));
    variant += `\0${ordinal} ${value?.length} ${value}`;
  }
  return variant;
}
