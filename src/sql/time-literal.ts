import { literalValue, STANDARD_DIALECT } from './masked-text.js';
import { allSpans, scanKey } from './scanner.js';

const MOMENT = /(?<![a-z])(?:now|today|tomorrow|yesterday)(?![a-z])/i;
/** Words other than time zones that date/time input accepts beside a moment. */
const FILLER = /^(?:am|pm|at|on|t|z|zulu|utc|gmt|allballs|ad|bc|dst)$/i;
const ZONE = /^[A-Z]{3,5}$|\w\/\w/;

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
