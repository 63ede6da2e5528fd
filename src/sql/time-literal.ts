import { literalValue, STANDARD_DIALECT } from './masked-text.js';
import { allSpans, scanKey } from './scanner.js';

const MOMENT = /(?<![a-z])(?:now|today|tomorrow|yesterday)(?![a-z])/i;
/** Words other than time zones that date/time input accepts beside a moment. */
const FILLER = /^(?:am|pm|at|on|t|z|zulu|utc|gmt|allballs|ad|bc|dst)$/i;
const ZONE = /^[A-Z]{3,5}$|\w\/\w/;
const DAYS_AHEAD: ReadonlyMap<string, number> = new Map([
  ['yesterday', -1],
  ['today', 0],
  ['tomorrow', 1],
]);

const TIME_TYPE = String.raw`(?:date|time(?:stamp)?(?:tz)?(?: ?\(\d\))?(?: with(?:out)? time zone)?)`;
const TYPE_BEFORE = new RegExp(String.raw`[\s(,=<>+-]${TIME_TYPE} ?$`, 'i');
const TYPE_AFTER = new RegExp(
  String.raw`^ ?(?::: ?(?:pg_catalog\.)?${TIME_TYPE}(?![\w$.\x80-\xff])|AS ${TIME_TYPE}\))`,
  'i',
);

/** Whether it has a word that date/time input reads as the present moment. */
export function mentionsMoment(text: string): boolean {
  return MOMENT.test(text);
}

/**
 * Whether the text has a string that date/time input would read as the moment of parsing, such as 'now'
 * or 'today 10:00'. Parsing such a statement again changes its meaning.
 */
export function hasTimeLiteral(text: string): boolean {
  const bytes = Buffer.from(text, 'latin1');
  // The dialect is not known here, so text that it could affect is only searched for the words.
  const dialect = { ...STANDARD_DIALECT, standardStrings: text.includes("\\'") ? undefined : true };
  if (scanKey(bytes, 0, bytes.length, dialect, false) === undefined) return MOMENT.test(text);
  return allSpans().some((span) => holdsMoment(literalValue(bytes, span) ?? ''));
}

/**
 * Replaces each such string by what it meant at `moment`, an ISO timestamp in the session's time zone.
 * Returns undefined unless each is a single word that is cast to a date or time, since others may be mere text.
 */
export function fixTimeLiterals(text: string, moment: string): string | undefined {
  const bytes = Buffer.from(text, 'latin1');
  if (text.includes('\\') || scanKey(bytes, 0, bytes.length, STANDARD_DIALECT, false) === undefined)
    return undefined;
  let fixed = text;
  for (const span of allSpans().reverse()) {
    const value = literalValue(bytes, span) ?? '';
    if (!holdsMoment(value)) continue;
    const word = value.trim().toLowerCase();
    const days = DAYS_AHEAD.get(word);
    const [before, after] = [text.slice(0, span.start), fixed.slice(span.end)];
    const cast = TYPE_BEFORE.test(before) || TYPE_AFTER.test(after);
    if (!cast || (word !== 'now' && days === undefined)) return undefined;
    fixed = `${before}'${days === undefined ? moment : addDays(moment, days)}'${after}`;
  }
  return fixed;
}

function addDays(moment: string, days: number): string {
  // biome-ignore lint/style/noRestrictedGlobals: this is the calendar, not the clock.
  return new Date(Date.parse(moment.slice(0, 10)) + days * 86_400_000).toISOString().slice(0, 10);
}

function holdsMoment(value: string): boolean {
  if (!MOMENT.test(value)) return false;
  const arrayRangeOrRow = /^\s*[[({]/.test(value);
  return (arrayRangeOrRow ? value.split(',') : [value]).some(isMoment);
}

function isMoment(field: string): boolean {
  const words = field.match(/[a-z][a-z_/]*/gi) ?? [];
  if (!words.some((word) => MOMENT.test(word))) return false;
  const [zone, ...more] = words.filter((word) => !MOMENT.test(word) && !FILLER.test(word));
  return zone === undefined || (more.length === 0 && (ZONE.test(zone) || /\d/.test(field)));
}
