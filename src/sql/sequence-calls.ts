/** What a text says of sequences: where it may draw from, and whether it only asks for currval or lastval. */

import { toBytes } from '../wire/protocol.js';
import type { Shape } from './analysis.js';

/** A longer text is no bare call, and is not searched further for the names of sequences. */
export const MAX_SEQUENCE_TEXT_BYTES = 2_000;

const NAME = String.raw`(?:"[^"]+"|[a-z_\x80-\xff][\w$\x80-\xff]*)`;
const COMMENT = String.raw`/\*(?:(?!/\*|\*/)[^])*\*/|--[^\n\r]*(?![^\n\r])`;
const GAP = String.raw`(?:[ \t-\r]|${COMMENT})*`;
const CATALOG = String.raw`(?:pg_catalog\.)?`;
const CASTS = String.raw`(?:\s*::\s*${CATALOG}\w+)*`;
const VALUE = String.raw`(?:'[^'\\]*'|\$\d+)${CASTS}`;
const SERIAL = String.raw`${CATALOG}pg_get_serial_sequence\s*\(\s*${VALUE}\s*,\s*${VALUE}\s*\)${CASTS}`;
const CALL = String.raw`\b${CATALOG}(?:lastval\s*\(\s*\)|currval\s*\(\s*(${VALUE}|${SERIAL})\s*\))`;
const COLUMN = String.raw`(?:${CALL}|CAST\s*\(\s*${CALL}\s*AS\s+\w+\s*\))${CASTS}(?:\s*(?:AS\s+)?${NAME})?`;
const BARE = new RegExp(String.raw`^${GAP}SELECT\s+${COLUMN}(?:\s*,\s*${COLUMN})*${GAP}(?:;${GAP})?$`, 'i');
const CALLS = new RegExp(`${COMMENT}|"[^"]*"|(${CALL})`, 'gi');
const TARGETS = new RegExp(String.raw`\b(?:INTO|COPY)\s+(${NAME}(?:\.${NAME})?)`, 'gi');
const NAMED_SEQUENCES = /\b(?:next|set)val\s*\(\s*'([^'\\]+)'/gi;

/** Whether the text is a SELECT of nothing but currval and lastval, whose arguments can be evaluated twice. */
export function isBareCall(text: string): boolean {
  return text.length <= MAX_SEQUENCE_TEXT_BYTES && BARE.test(text);
}

/**
 * Puts values in the place of a bare call's functions, and keeps its columns' names and types. A function is still called
 * where no value is given, or the role may not read the sequence. `currvals` are by OID.
 */
export function replaceCalls(
  text: string,
  lastval: string | undefined,
  currvals: ReadonlyMap<string, string>,
): string {
  const arms = Array.from(currvals, ([oid, value]) => {
    const permitted = `pg_catalog.has_sequence_privilege('${oid}'::pg_catalog.oid, 'SELECT, USAGE')`;
    return `WHEN '${oid}' THEN CASE WHEN ${permitted} THEN '${value}'::pg_catalog.int8 END`;
  }).join(' ');
  return text.replace(CALLS, (found, call?: string, sequence?: string) => {
    if (call === undefined) return found;
    if (sequence === undefined)
      return lastval === undefined ? call : `(SELECT '${lastval}'::pg_catalog.int8 AS lastval)`;
    const saved = `CASE (${sequence})::pg_catalog.regclass::pg_catalog.oid ${arms} END`;
    return arms === '' ? call : `(SELECT COALESCE(${saved}, ${call}) AS currval)`;
  });
}

/** What the shape of a statement that may draw a value says. */
export interface DrawingShape {
  readonly id: number;
  /** The relations that it inserts into, as it spells them. */
  readonly targets: readonly string[];
  /** Whether it has nextval or setval in its own text. */
  readonly calls: boolean;
  /** Whether it is one INSERT, which can draw only by its table's defaults and code. */
  readonly plainInsert: boolean;
  /** Whether it has DISCARD SEQUENCES or DISCARD ALL. */
  readonly discards: boolean;
}

const drawingShapes = new WeakMap<Shape, DrawingShape>();
let lastId = 0;

export function drawingShapeOf(shape: Shape): DrawingShape {
  let drawing = drawingShapes.get(shape);
  if (drawing === undefined) {
    const text = toBytes(shape.describe());
    const calls = /\b(?:next|set)val\b/i.test(text);
    const targets = Array.from(text.matchAll(TARGETS), ([, name = '']) => name);
    drawing = {
      id: ++lastId,
      targets,
      calls,
      plainInsert: shape.plannable && !calls && targets.length === 1 && /^INSERT\b/i.test(text),
      discards: /\bDISCARD\s+(?:ALL|SEQUENCES)\b/i.test(text),
    };
    drawingShapes.set(shape, drawing);
  }
  return drawing;
}

/** The sequences that a text gives to nextval or setval as literals. */
export function namedSequences(text: string): string[] {
  return Array.from(text.matchAll(NAMED_SEQUENCES), ([, name = '']) => name);
}
