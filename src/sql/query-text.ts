import type { Dialect } from './analysis.js';
import { scanKey } from './scanner.js';

/** Comments that nest are not passed over, which errs towards "no". */
const LEADING = String.raw`(?:[\s(]|--[^\n\r]*[\n\r]|/\*(?:[^*/]|\*(?!/)|/(?!\*))*\*/)*`;
const CREATE_AS = String.raw`create(?:\s+(?:global|local|temp|temporary|unlogged))*\s+(?:table|materialized\s+view)\b[^]*\bas`;
const VERBS = `select|insert|update|delete|merge|with|values|table|explain|declare|call|${CREATE_AS}`;
const QUERY = new RegExp(String.raw`^${LEADING}(?:${VERBS})\b`, 'i');
const MAX_LEADING_BYTES = 4096;

/**
 * Whether a statement that a server has accepted is a query or holds one, so that its Parse reads its literals and
 * takes a snapshot. The first word tells, even of text that is too long to parse or whose dialect is in doubt.
 */
export function holdsQuery(text: string): boolean {
  return QUERY.test(text.slice(0, MAX_LEADING_BYTES));
}

/** The number of the last parameter of a statement that a server has accepted, or 0 if the text cannot be read. */
export function countParameters(text: string, dialect: Dialect): number {
  const key = scanKey(Buffer.from(text, 'latin1'), 0, text.length, dialect, false) ?? '';
  const found = key.matchAll(/"[^"]*"|[a-z_\x80-\xff][\w$\x80-\xff]*|\$(\d+)/gi);
  return Array.from(found, ([, number = 0]) => Number(number)).reduce(
    (one, other) => Math.max(one, other),
    0,
  );
}

/** A string with a digit or an array in it, a byte that encodings or escapes bear on, or a comparison with NULL. */
const READ_BY_SETTINGS =
  /^[^']*(?:'[^'\d{]*'[^']*)*'[^'\d{]*[\d{]|--|\/\*|\$\w*\$|[\\\x80-\xff]|=\s*null\b|\bnull\s*=/i;

/** Whether the time zone, or another setting that bears on a Parse, could give the text another meaning. */
export function dependsOnContext(text: string): boolean {
  return text.length > MAX_LEADING_BYTES || READ_BY_SETTINGS.test(text);
}
