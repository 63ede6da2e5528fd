/**
 * The texts that clients send again and again, as they do with parameters. Finding one here takes a hash and a comparison,
 * where its shape would take a scan, a key and a lookup, and its string a call into the runtime.
 */

import type { Dialect, Shape } from './analysis.js';
import { shapeOf } from './shapes.js';

/** A power of two. Each text has one place, which it takes from any other. */
const MAX_KNOWN_TEXTS = 2048;
const MAX_KNOWN_TEXT_BYTES = 2048;

export interface ShapedText {
  readonly shape: Shape;
  readonly dialect: Dialect;
  /** Undefined if it is not a known one. */
  readonly text: string | undefined;
}

const known = new Array<ShapedText | undefined>(MAX_KNOWN_TEXTS).fill(undefined);
/** Of the last text that was not found in each place. Only one that comes twice is kept, as most with literals never do. */
const missedHashes = new Int32Array(MAX_KNOWN_TEXTS);

/** As `shapeOf`. */
export function recognize(bytes: Buffer, start: number, end: number, dialect: Dialect): ShapedText {
  if (end - start > MAX_KNOWN_TEXT_BYTES)
    return { shape: shapeOf(bytes, start, end, dialect), dialect, text: undefined };
  let hash = 0;
  for (let at = start; at < end; at++) hash = (Math.imul(hash, 31) + (bytes[at] as number)) | 0;
  const place = (hash ^ (hash >>> 16)) & (MAX_KNOWN_TEXTS - 1);
  const found = known[place];
  if (
    found !== undefined &&
    sameDialect(found.dialect, dialect) &&
    spells(found.text ?? '', bytes, start, end)
  )
    return found;

  const again = missedHashes[place] === hash;
  const text = again ? bytes.toString('latin1', start, end) : undefined;
  const shaped = { shape: shapeOf(bytes, start, end, dialect), dialect, text };
  if (again) known[place] = shaped;
  missedHashes[place] = hash;
  return shaped;
}

function sameDialect(one: Dialect, other: Dialect): boolean {
  return one.encoding === other.encoding && one.standardStrings === other.standardStrings;
}

function spells(text: string, bytes: Buffer, start: number, end: number): boolean {
  if (text.length !== end - start) return false;
  for (let at = start; at < end; at++) if (text.charCodeAt(at - start) !== bytes[at]) return false;
  return true;
}
