/**
 * Cuts the literals and comments out of SQL text, following the token rules of the server's scan.l.
 *
 * What is left is the text's key. The key, not the text, is what gets parsed, so two texts with one key
 * cannot have different answers except through a literal that was asked for by its ordinal.
 */
import { isAscii } from 'node:buffer';
import type { Dialect } from './analysis.js';

/** The longest key, and so the most that is ever parsed. Literals, and the repeated items of rows and lists, do not count. */
export const MAX_KEY_BYTES = 64 * 1024;

/** Stands in the key for a string literal. Text that has this byte outside a literal is refused. */
export const STRING_MARK = 0x01;

const TAB = 0x09;
const NEWLINE = 0x0a;
const RETURN = 0x0d;
const SPACE = 0x20;
const DOUBLE_QUOTE = 0x22;
const DOLLAR = 0x24;
const QUOTE = 0x27;
const OPEN = 0x28;
const CLOSE = 0x29;
const STAR = 0x2a;
const PLUS = 0x2b;
const COMMA = 0x2c;
const MINUS = 0x2d;
const DOT = 0x2e;
const SLASH = 0x2f;
const ZERO = 0x30;
const ONE = 0x31;
const OPEN_BRACKET = 0x5b;
const BACKSLASH = 0x5c;
const CLOSE_BRACKET = 0x5d;
const LOWER_E = 0x65;
const CASE_BIT = 0x20;

const MAX_PARAMETER = 65_535;

/** Returned in place of a position when the token does not end, or where it ends is in doubt. */
const REFUSED = -1;

const PLAIN = 0;
const SPECIAL = 1;
const DIGIT = 2;
const LETTER = 3;

const CLASSES = Uint8Array.from({ length: 256 }, (_, byte): number => {
  const character = String.fromCharCode(byte);
  if (byte >= 0x80 || /[a-z_]/i.test(character)) return LETTER;
  if (/\d/.test(character)) return DIGIT;
  return byte <= STRING_MARK || `"$'(),-/[]`.includes(character) ? SPECIAL : PLAIN;
});

/** In these a character's later bytes can look like ASCII, a backslash included. */
const ASCII_HIDING_ENCODINGS = new Set(['BIG5', 'GB18030', 'GBK', 'JOHAB', 'SHIFT_JIS_2004', 'SJIS', 'UHC']);

const key = Buffer.allocUnsafeSlow(MAX_KEY_BYTES);
const spans = new Int32Array(3 * MAX_KEY_BYTES);
let stringCount = 0;
/** Where in the key a parameter begins, as far as `parametersEnd`. A name can have a dollar sign too. */
const parameters = new Uint8Array(MAX_KEY_BYTES + 1);
let parametersEnd = 0;

/** Where these are named, a shape can depend on any one string or parameter, so every one is kept. */
const READS_ITEMS = /set_config|current_setting|pg_settings|regnamespace/i;

/** A string literal as written, quotes included. */
export interface Span {
  readonly start: number;
  readonly end: number;
  readonly backslashEscapes: boolean;
}

/** Where a string of the latest key lies in its text. Valid until the next `scanKey`. */
export function spanOf(ordinal: number): Span {
  return {
    start: spans[3 * ordinal] as number,
    end: spans[3 * ordinal + 1] as number,
    backslashEscapes: spans[3 * ordinal + 2] === 1,
  };
}

/** The strings of the latest key. */
export function allSpans(): Span[] {
  return Array.from({ length: stringCount }, (_, ordinal) => spanOf(ordinal));
}

/**
 * The key as a byte string, or undefined when the text cannot be cut with certainty. Each string becomes
 * `STRING_MARK`, each number 1 and each comment a space.
 *
 * With `fold`, a row of VALUES or an item of IN (...) or ARRAY[...] is left out when it repeats the one before it and has
 * no parentheses inside, hence no call. Parameters count as equal, and later ones are numbered as if they followed on.
 */
export function scanKey(
  bytes: Buffer,
  start: number,
  end: number,
  dialect: Dialect,
  fold: boolean,
): string | undefined {
  return scan(bytes, start, end, dialect, fold, fold);
}

/** Without `foldItems`, only rows that are the very same are left out. */
function scan(
  bytes: Buffer,
  start: number,
  end: number,
  dialect: Dialect,
  foldRows: boolean,
  foldItems: boolean,
): string | undefined {
  const { encoding, standardStrings } = dialect;
  const utf8 = encoding === 'UTF8' || encoding === 'SQL_ASCII';
  if (!utf8 && (encoding === undefined || ASCII_HIDING_ENCODINGS.has(encoding))) {
    if (!isAscii(bytes.subarray(start, end))) return undefined;
  }
  let length = 0;
  let strings = 0;
  let depth = 0;
  let rowStart = -1;
  let stringsBeforeRow = 0;
  let previousRowStart = 0;
  let previousRowEnd = 0;
  let wordStart = -1;
  let wordEnd = -1;
  let itemStart = -1;
  let stringsBeforeItem = 0;
  let previousItemStart = -1;
  let foldedItems = false;
  let foldedParameters = 0;
  if (parametersEnd > 0) parameters.fill(0, 0, parametersEnd);
  parametersEnd = 0;

  for (let at = start; at < end; ) {
    if (length >= MAX_KEY_BYTES) return undefined;
    let byte = bytes[at] as number;
    const kind = CLASSES[byte];
    if (kind === PLAIN) {
      key[length++] = byte;
      at++;
      continue;
    }
    if (kind === LETTER) {
      wordStart = at;
      do {
        key[length++] = byte;
        byte = ++at < end ? (bytes[at] as number) : SPACE;
      } while ((CLASSES[byte] as number) >= DIGIT || byte === DOLLAR);
      wordEnd = at;
      continue;
    }

    const following = at + 1 < end ? (bytes[at + 1] as number) : SPACE;
    let next = at + 1;
    if (byte === OPEN || byte === OPEN_BRACKET) {
      const listed = foldItems && followsKeyword(byte === OPEN ? 'in' : 'array', length);
      itemStart = listed ? length + 1 : -1;
      previousItemStart = -1;
      stringsBeforeItem = strings;
    } else if (itemStart >= 0 && (byte === COMMA || byte === CLOSE || byte === CLOSE_BRACKET)) {
      if (previousItemStart >= 0 && areAlike(previousItemStart, itemStart - 1, itemStart, length)) {
        foldedParameters += dropParameters(itemStart, length);
        foldedItems = true;
        length = itemStart - 1;
        strings = stringsBeforeItem;
      } else {
        previousItemStart = itemStart;
      }
      itemStart = byte === COMMA ? length + 1 : -1;
      stringsBeforeItem = strings;
    }

    if (kind === DIGIT) {
      next = endOfNumber(bytes, at, end);
      if (next < end && CLASSES[bytes[next] as number] === LETTER) {
        // 0x1F and 1_000 are one token or two, by server version. Either way no string may start here.
        next = endOfWord(bytes, next, end);
        if (next < end && (bytes[next] === QUOTE || bytes[next] === DOLLAR)) return undefined;
        length = copy(bytes, at, next, length);
      } else {
        key[length++] = ONE;
      }
    } else if (byte === DOLLAR && CLASSES[following] === DIGIT) {
      next = endOfDigits(bytes, next, end);
      if (foldItems) parameters[length] = 1;
      parametersEnd = length + 1;
      if (foldedParameters === 0) length = copy(bytes, at, next, length);
      else length = writeParameter(bytes, at, next, foldedParameters, length);
    } else if (byte === QUOTE || byte === DOLLAR) {
      const prefixed =
        wordEnd === at && wordStart === at - 1 && ((bytes[wordStart] as number) | CASE_BIT) === LOWER_E;
      const standard = prefixed ? false : standardStrings;
      next = byte === QUOTE ? endOfString(bytes, at, end, standard) : endOfDollarString(bytes, at, end);
      spans[3 * strings] = at;
      spans[3 * strings + 1] = next;
      spans[3 * strings + 2] = standard === false ? 1 : 0;
      strings++;
      key[length++] = STRING_MARK;
    } else if (byte === DOUBLE_QUOTE) {
      next = endOfQuotedName(bytes, at, end);
      length = copy(bytes, at, next, length);
    } else if (byte === MINUS && following === MINUS) {
      next = endOfLine(bytes, at, end);
      key[length++] = SPACE;
    } else if (byte === SLASH && following === STAR) {
      next = endOfComment(bytes, at, end);
      key[length++] = SPACE;
    } else if (byte === OPEN) {
      rowStart = depth++ === 0 && foldRows ? length : -1;
      stringsBeforeRow = strings;
      key[length++] = byte;
    } else if (byte === CLOSE) {
      key[length++] = byte;
      if (--depth === 0 && rowStart >= 0) {
        if (repeatsRow(previousRowStart, previousRowEnd, rowStart, length)) {
          const dropped = dropParameters(rowStart, length);
          foldedParameters += dropped;
          foldedItems ||= dropped > 0;
          length = previousRowEnd;
          strings = stringsBeforeRow;
        } else {
          previousRowStart = rowStart;
          previousRowEnd = length;
        }
      }
    } else if (byte > STRING_MARK) {
      key[length++] = byte;
    } else {
      return undefined;
    }
    if (next === REFUSED) return undefined;
    at = next;
  }

  // The catalog's names are held in UTF-8, so a name in another encoding could be mistaken.
  if (length > MAX_KEY_BYTES || (!utf8 && !isAscii(key.subarray(0, length)))) return undefined;
  stringCount = strings;
  const text = key.toString('latin1', 0, length);
  return foldedItems && READS_ITEMS.test(text) ? scan(bytes, start, end, dialect, foldRows, false) : text;
}

/** Writes past the end of `key` are lost, and the length returned shows it. */
function copy(bytes: Buffer, start: number, end: number, keyLength: number): number {
  let length = keyLength;
  for (let at = start; at < end; at++) key[length++] = bytes[at] as number;
  return length;
}

function writeParameter(
  bytes: Buffer,
  start: number,
  end: number,
  folded: number,
  keyLength: number,
): number {
  let written = 0;
  for (let at = start + 1; at < end; at++) written = 10 * written + (bytes[at] as number) - ZERO;
  const text = `$${Math.min(written > folded ? written - folded : written, MAX_PARAMETER)}`;
  for (let at = 0; at < text.length; at++) key[keyLength + at] = text.charCodeAt(at);
  return keyLength + text.length;
}

/** Returns how many there were. */
function dropParameters(start: number, end: number): number {
  let count = 0;
  for (let at = start; at < end && at < parametersEnd; at++) {
    count += parameters[at] as number;
    parameters[at] = 0;
  }
  return count;
}

function followsKeyword(word: string, keyLength: number): boolean {
  let end = keyLength;
  while (end > 0 && isSpace(key[end - 1] as number)) end--;
  const start = end - word.length;
  if (start < 1 || (CLASSES[key[start - 1] as number] as number) >= DIGIT) return false;
  if (key[start - 1] === DOT || key[start - 1] === DOLLAR) return false;
  for (let at = start; at < end; at++)
    if (((key[at] as number) | CASE_BIT) !== word.charCodeAt(at - start)) return false;
  return true;
}

function repeatsRow(previousStart: number, previousEnd: number, start: number, end: number): boolean {
  if (previousEnd === 0 || key[previousEnd] !== COMMA) return false;
  for (let at = previousEnd + 1; at < start; at++) if (!isSpace(key[at] as number)) return false;
  return areAlike(previousStart, previousEnd, start, end);
}

/** Whether two parts of the key are the same, but for the space around them, a number's sign, and which parameters they have. */
function areAlike(firstStart: number, firstEnd: number, secondStart: number, secondEnd: number): boolean {
  let first = startOfItem(firstStart, firstEnd);
  let second = startOfItem(secondStart, secondEnd);
  while (first < firstEnd && second < secondEnd && key[first] === key[second]) {
    const both = parameters[first++] === 1 && parameters[second] === 1;
    second++;
    if (both) first = endOfDigits(key, first, firstEnd);
    if (both) second = endOfDigits(key, second, secondEnd);
  }
  return endOfSpace(first, firstEnd) === firstEnd && endOfSpace(second, secondEnd) === secondEnd;
}

function startOfItem(start: number, end: number): number {
  const at = endOfSpace(start, end);
  // The parser makes one constant of the two, unless a cast or the like follows.
  return key[at] === MINUS && key[at + 1] === ONE && endOfSpace(at + 2, end) === end ? at + 1 : at;
}

function endOfSpace(start: number, end: number): number {
  let at = start;
  while (at < end && isSpace(key[at] as number)) at++;
  return at;
}

function isSpace(byte: number): boolean {
  return byte === SPACE || (byte >= TAB && byte <= RETURN);
}

function endOfDigits(bytes: Buffer, start: number, end: number): number {
  let at = start;
  while (at < end && CLASSES[bytes[at] as number] === DIGIT) at++;
  return at;
}

function endOfWord(bytes: Buffer, start: number, end: number): number {
  let at = start;
  while (at < end && (CLASSES[bytes[at] as number] as number) >= DIGIT) at++;
  return at;
}

function endOfNumber(bytes: Buffer, start: number, end: number): number {
  let at = endOfDigits(bytes, start, end);
  // Two dots are PL/pgSQL's range, 1..10.
  if (at < end && bytes[at] === DOT && !(at + 1 < end && bytes[at + 1] === DOT)) {
    at = endOfDigits(bytes, at + 1, end);
  }
  if (at + 1 >= end || ((bytes[at] as number) | CASE_BIT) !== LOWER_E) return at;
  const exponent = bytes[at + 1] === PLUS || bytes[at + 1] === MINUS ? at + 2 : at + 1;
  const exponentEnd = endOfDigits(bytes, exponent, end);
  return exponentEnd > exponent ? exponentEnd : at;
}

function endOfString(bytes: Buffer, start: number, end: number, standard: boolean | undefined): number {
  for (let at = start + 1; at < end; at++) {
    const byte = bytes[at];
    if (byte === QUOTE) {
      const reopening = reopeningQuote(bytes, at + 1, end);
      if (reopening === REFUSED) return at + 1;
      at = reopening;
    } else if (byte === BACKSLASH && standard !== true) {
      if (standard === undefined) return REFUSED;
      at++;
    }
  }
  return REFUSED;
}

/** A string goes on at a doubled quote, and at a quote that only white space with a newline precedes. */
export function reopeningQuote(bytes: Buffer, start: number, end: number): number {
  let newline = false;
  for (let at = start; at < end; at++) {
    const byte = bytes[at] as number;
    if (byte === QUOTE) return newline || at === start ? at : REFUSED;
    if (byte === NEWLINE || byte === RETURN) newline = true;
    else if (byte === MINUS && bytes[at + 1] === MINUS) at = endOfLine(bytes, at + 1, end) - 1;
    else if (!isSpace(byte)) break;
  }
  return REFUSED;
}

function endOfDollarString(bytes: Buffer, start: number, end: number): number {
  const tagEnd = endOfWord(bytes, start + 1, end) + 1;
  if (tagEnd > end || bytes[tagEnd - 1] !== DOLLAR) return REFUSED;
  const closing = bytes.subarray(0, end).indexOf(bytes.subarray(start, tagEnd), tagEnd);
  return closing < 0 ? REFUSED : closing + tagEnd - start;
}

/** A doubled quote reads as two names side by side, which are copied all the same. */
function endOfQuotedName(bytes: Buffer, start: number, end: number): number {
  for (let at = start + 1; at < end && (bytes[at] as number) > STRING_MARK; at++) {
    if (bytes[at] === DOUBLE_QUOTE) return at + 1;
  }
  return REFUSED;
}

function endOfLine(bytes: Buffer, start: number, end: number): number {
  let at = start;
  while (at < end && bytes[at] !== NEWLINE && bytes[at] !== RETURN) at++;
  return at;
}

function endOfComment(bytes: Buffer, start: number, end: number): number {
  let depth = 0;
  for (let at = start; at + 1 < end; at++) {
    if (bytes[at] === SLASH && bytes[at + 1] === STAR) {
      depth++;
      at++;
    } else if (bytes[at] === STAR && bytes[at + 1] === SLASH) {
      if (--depth === 0) return at + 2;
      at++;
    }
  }
  return REFUSED;
}
