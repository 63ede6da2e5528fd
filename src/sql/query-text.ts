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

/** A string with a digit or an array in it, a byte that encodings or escapes bear on, or a comparison with NULL. */
const READ_BY_SETTINGS =
  /^[^']*(?:'[^'\d{]*'[^']*)*'[^'\d{]*[\d{]|--|\/\*|\$\w*\$|[\\\x80-\xff]|=\s*null\b|\bnull\s*=/i;

/** Whether the time zone, or another setting that bears on a Parse, could give the text another meaning. */
export function dependsOnContext(text: string): boolean {
  return text.length > MAX_LEADING_BYTES || READ_BY_SETTINGS.test(text);
}
