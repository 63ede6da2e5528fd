import { isUtf8 } from 'node:buffer';
import type { Dialect } from './analysis.js';
import { allSpans, reopeningQuote, type Span, STRING_MARK, scanKey } from './scanner.js';

/** How text from the catalog is cut, unless a function says otherwise. */
export const STANDARD_DIALECT: Dialect = { encoding: 'UTF8', standardStrings: true };

const MARK = String.fromCharCode(STRING_MARK);
const AMPERSAND = 0x26;

/** Where the plain text of a string stops. The two halves of a surrogate pair are one escape. */
const QUOTE = /'/g;
const QUOTE_OR_ESCAPE =
  /'|\\(?:[0-7]{1,3}|x[\da-fA-F]{1,2}|(?:(?:u|U0000)[dD][89abAB][\da-fA-F]{2}\\)?(?:u[\da-fA-F]{4}|U[\da-fA-F]{8})|.)/gs;
const CONTROL_ESCAPES: Readonly<Record<string, string>> = {
  b: '\b',
  f: '\f',
  n: '\n',
  r: '\r',
  t: '\t',
  v: '\v',
};

/** The UTF-8 of a name from the parser, one character for each byte. */
export function toByteString(text: string): string {
  return Buffer.byteLength(text) === text.length ? text : Buffer.from(text).toString('latin1');
}

/** A literal's value as a byte string. Undefined for U&'...' with escapes, which nothing needs. */
export function literalValue(bytes: Buffer, span: Span): string | undefined {
  const written = bytes.toString('latin1', span.start, span.end);
  if (written.startsWith('$')) {
    const tagLength = written.indexOf('$', 1) + 1;
    return written.slice(tagLength, -tagLength);
  }
  if (bytes[span.start - 1] === AMPERSAND && written.includes('\\')) return undefined;
  const stops = span.backslashEscapes ? QUOTE_OR_ESCAPE : QUOTE;
  let value = '';
  for (let at = 1; ; ) {
    stops.lastIndex = at;
    const { 0: stop, index } = stops.exec(written) as RegExpExecArray;
    value += written.slice(at, index);
    at = index + stop.length;
    if (at === written.length) return value;
    if (stop === "'") {
      // A pattern for what may lie between two quotes would run out of stack on megabytes of it.
      const reopening = reopeningQuote(bytes, span.start + at, span.end) - span.start;
      if (reopening === at) value += "'";
      at = reopening + 1;
    } else {
      value += escapeValue(stop);
    }
  }
}

function escapeValue(written: string): string {
  const kind = written.charAt(1);
  if (kind >= '0' && kind <= '7') return String.fromCharCode(Number.parseInt(written.slice(1), 8) & 0xff);
  if (written.length === 2) return CONTROL_ESCAPES[kind] ?? kind;
  const codes = written
    .split(/\\./)
    .slice(1)
    .map((digits) => Math.min(Number.parseInt(digits, 16), 0x10ffff));
  const text = String.fromCodePoint(...codes);
  return kind === 'x' ? text : toByteString(text);
}

/** A key made fit for the parser, with a record of which literals its reader has asked for. */
export class MaskedText {
  /** The ordinals of the strings on which the answer depends. */
  readonly consulted = new Set<number>();
  private readonly spans = allSpans();

  /** `key` must be the latest that was scanned, and `bytes` must not change while this is in use. */
  constructor(
    readonly key: string,
    private readonly bytes: Buffer,
  ) {}

  static of(text: string, dialect: Dialect): MaskedText | undefined {
    const bytes = Buffer.from(text, 'latin1');
    const key = scanKey(bytes, 0, bytes.length, dialect, true);
    return key === undefined ? undefined : new MaskedText(key, bytes);
  }

  /** SQL in which each string holds its ordinal. The empty comment keeps neighbours from joining. */
  sql(): string {
    let ordinal = 0;
    const bytes = Buffer.from(
      this.key.replaceAll(MARK, () => `'${MARK}${ordinal++}'/**/`),
      'latin1',
    );
    if (!isUtf8(bytes)) throw new SyntaxError('a name is not UTF-8');
    return bytes.toString();
  }

  /** What a string in the parse tree of `sql()` stands for. A bare word stands for itself. */
  resolve(parsed: string): string | undefined {
    if (!parsed.startsWith(MARK)) return toByteString(parsed);
    return this.literal(Number(parsed.slice(1)));
  }

  /** The text with its strings put back, to be searched when it cannot be parsed. */
  unmasked(): string {
    let ordinal = 0;
    return this.key.replaceAll(MARK, () => `'${this.literal(ordinal++) ?? ''}'`);
  }

  private literal(ordinal: number): string | undefined {
    this.consulted.add(ordinal);
    return literalValue(this.bytes, this.spans[ordinal] as Span);
  }
}
