import { isUtf8 } from 'node:buffer';
import type { Dialect } from './analysis.js';
import { allSpans, type Span, STRING_MARK, scanKey } from './scanner.js';

/** How text from the catalog is cut, unless a function says otherwise. */
export const STANDARD_DIALECT: Dialect = { encoding: 'UTF8', standardStrings: true };

const MARK = String.fromCharCode(STRING_MARK);
const AMPERSAND = 0x26;

/** What follows an opening quote, piece by piece: a doubled quote, a continuation, an escape. */
const STANDARD_PIECES = /''|'(?:\s|--[^\n\r]*[\n\r])+'/g;
const ESCAPED_PIECES =
  /''|'(?:\s|--[^\n\r]*[\n\r])+'|\\(?:[0-7]{1,3}|x[\da-fA-F]{1,2}|u[\da-fA-F]{4}|U[\da-fA-F]{8}|.)/gs;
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
  return written.slice(1, -1).replace(span.backslashEscapes ? ESCAPED_PIECES : STANDARD_PIECES, pieceValue);
}

function pieceValue(piece: string): string {
  if (piece.startsWith("'")) return piece === "''" ? "'" : '';
  const kind = piece.charAt(1);
  if (kind >= '0' && kind <= '7') return String.fromCharCode(Number.parseInt(piece.slice(1), 8) & 0xff);
  if (piece.length === 2) return CONTROL_ESCAPES[kind] ?? kind;
  const code = Number.parseInt(piece.slice(2), 16);
  return kind === 'x'
    ? String.fromCharCode(code)
    : toByteString(String.fromCodePoint(Math.min(code, 0x10ffff)));
}

/** A key made fit for the parser, with a record of which literals its reader has asked for. */
export class MaskedText {
  /** The ordinals of the strings on which the answer depends. */
  readonly consulted = new Set<number>();
  private readonly spans = allSpans();

  /** `key` must be the latest that was scanned, and `bytes` must not change while this is in use. */
  constructor(
    private readonly key: string,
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
