/** The statements that the pooler answers itself. WAIT FOR has the grammar and the errors of PostgreSQL 19. */

import { type Address, READ_CONSISTENCIES, type ReadConsistency } from '../config/config.js';
import { ErrorResponse, SqlState } from '../wire/error-response.js';
import { type Lsn, parseLsn } from '../wire/lsn.js';
import { toText } from '../wire/protocol.js';
import type { Dialect } from './analysis.js';
import { literalValue } from './masked-text.js';
import { allSpans, scanKey } from './scanner.js';
import { foldName } from './setting-names.js';

export const CONSISTENCY_SETTING = 'pgtether.read_consistency';

export interface WaitFor {
  readonly kind: 'wait';
  readonly lsn: Lsn;
  /** 0 is for ever. */
  readonly timeoutMs: number;
  readonly noThrow: boolean;
  /** The replica that the client is tied to, if it is. Then no other counts. */
  readonly replica?: Address;
}

export type Command =
  | WaitFor
  | { readonly kind: 'show'; readonly name: 'pgtether.lsn' | typeof CONSISTENCY_SETTING }
  /** One that is bound to fail: when it is executed, or if it is ungrammatical, as soon as it is parsed. */
  | { readonly kind: 'error'; readonly error: ErrorResponse; readonly atParse: boolean };

const OPENING = /^\s*(?:wait\s+for\b|(?:show|set(?:\s+session|\s+local)?)\s+"?pgtether"?\s*\.)/i;
const TOKEN = /--.*|\/\*|(?:"[^"]*")+|[+-]?(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?|[\w$\x80-\xff]+|\S/gi;
const COMMENT_EDGE = /\/\*|\*\//g;
/** Longer text is left to the server. */
const MAX_COMMAND_BYTES = 8 * 1024;

/** The units that a setting of time may be given in. */
export const MS_PER_UNIT: Readonly<Record<string, number>> = {
  '': 1,
  us: 0.001,
  ms: 1,
  s: 1_000,
  min: 60_000,
  h: 3_600_000,
  d: 86_400_000,
};
const MAX_TIMEOUT_MS = 2 ** 31 - 1;
const OTHER_MODES = ['standby_write', 'standby_flush', 'primary_flush'];

interface Token {
  readonly kind: 'string' | 'quoted' | 'word' | 'number' | 'sign';
  /** Without its quotes, or for a word, in lower case. */
  readonly text: string;
  readonly written: string;
}

class Rejection extends Error {
  constructor(
    readonly code: string,
    message: string,
    readonly hint?: string,
  ) {
    super(message);
  }
}

class GrammarRejection extends Rejection {}

/** Whether a text with this key can be a command. */
export function mayBeCommand(key: string): boolean {
  return OPENING.test(key);
}

/** Returns undefined for a statement that is the server's to run. The range excludes the terminating zero. */
export function parseCommand(
  bytes: Buffer,
  start: number,
  end: number,
  dialect: Dialect,
): Command | undefined {
  const key = end - start > MAX_COMMAND_BYTES ? undefined : scanKey(bytes, start, end, dialect, false);
  if (key === undefined || !mayBeCommand(key)) return undefined;
  const tokens = tokenize(bytes, start, end);
  try {
    return tokens[0]?.text === 'wait' ? readWait(tokens.slice(2)) : readSetting(tokens);
  } catch (error) {
    if (!(error instanceof Rejection)) throw error;
    const response = ErrorResponse.of('ERROR', error.code, toText(error.message));
    const hinted = error.hint === undefined ? response : response.with('H', error.hint);
    return { kind: 'error', error: hinted, atParse: error instanceof GrammarRejection };
  }
}

export function parseConsistency(value: string): ReadConsistency | undefined {
  return READ_CONSISTENCIES.find((name) => name === foldName(value));
}

/** What a session's setting comes to. A value that only set_config could have let through keeps it off replicas. */
export function consistencyInForce(
  value: string | null | undefined,
  unset: ReadConsistency,
): ReadConsistency {
  return value ? (parseConsistency(value) ?? 'primary') : unset;
}

export function invalidConsistency(value: string): string {
  return `invalid value for parameter "${CONSISTENCY_SETTING}": "${value}"`;
}

/** The numbers of the text that was scanned last, as they are written. */
export function numbersIn(bytes: Buffer): string[] {
  return tokenize(bytes, 0, bytes.length).flatMap(({ kind, text }) => (kind === 'number' ? [text] : []));
}

/** The key hides numbers, so the text itself is cut, with the strings where the scanner found them. */
function tokenize(bytes: Buffer, start: number, end: number): Token[] {
  const tokens: Token[] = [];
  let at = start;
  for (const span of [...allSpans(), undefined]) {
    const between = bytes.toString('latin1', at, span?.start ?? end);
    tokens.push(...cut(span ? between.replace(/\b(?:e|u&)$/i, '') : between));
    if (span === undefined) break;
    const written = bytes.toString('latin1', span.start, span.end);
    tokens.push({ kind: 'string', text: literalValue(bytes, span) ?? written, written });
    at = span.end;
  }
  while (is(tokens.at(-1), ';')) tokens.pop();
  return tokens;
}

/** Cuts text that has no strings. */
function* cut(text: string): Generator<Token> {
  TOKEN.lastIndex = 0;
  for (let match = TOKEN.exec(text); match !== null; match = TOKEN.exec(text)) {
    const [written] = match;
    if (written === '/*') TOKEN.lastIndex = endOfComment(text, match.index);
    else if (written.startsWith('"')) yield { kind: 'quoted', text: written.slice(1, -1), written };
    else if (/^[a-z_\x80-\xff]/i.test(written)) yield { kind: 'word', text: foldName(written), written };
    else if (/^[+-]?\.?\d/.test(written)) yield { kind: 'number', text: written, written };
    else if (!written.startsWith('--')) yield { kind: 'sign', text: written, written };
  }
}

/** Comments nest. */
function endOfComment(text: string, start: number): number {
  let depth = 0;
  for (const edge of text.slice(start).matchAll(COMMENT_EDGE)) {
    depth += edge[0] === '/*' ? 1 : -1;
    if (depth === 0) return start + edge.index + 2;
  }
  return text.length;
}

/** Whether it is this keyword or sign. */
function is(token: Token | undefined, text: string): boolean {
  return (token?.kind === 'word' || token?.kind === 'sign') && token.text === text;
}

function isName(token: Token | undefined): token is Token {
  return token?.kind === 'word' || token?.kind === 'quoted';
}

function readSetting(tokens: readonly Token[]): Command | undefined {
  const start = is(tokens[1], 'session') || is(tokens[1], 'local') ? 2 : 1;
  // The whole name may be in one pair of quotes.
  const end = start + (is(tokens[start + 1], '.') ? 3 : 1);
  const [parts, rest] = [tokens.slice(start, end), tokens.slice(end)];
  if (!isName(parts.at(-1))) return undefined;
  const name = foldName(parts.map(({ text }) => text).join(''));
  if (is(tokens[0], 'show')) {
    // A server may know the other setting, but never this one.
    if (name === 'pgtether.lsn' && is(rest[0], ';')) throw notAlone(`SHOW ${name}`);
    const ours = name === 'pgtether.lsn' || name === CONSISTENCY_SETTING;
    return ours && rest.length === 0 ? { kind: 'show', name } : undefined;
  }
  const [operator, value] = rest;
  const assigns =
    name === CONSISTENCY_SETTING && rest.length === 2 && (is(operator, '=') || is(operator, 'to'));
  if (!assigns || value === undefined || is(value, 'default') || parseConsistency(value.text))
    return undefined;
  const hint = `Available values: ${READ_CONSISTENCIES.join(', ')}.`;
  throw new Rejection(SqlState.InvalidParameterValue, invalidConsistency(value.text), hint);
}

function readWait(tokens: Token[]): WaitFor {
  const take = (text: string): boolean => is(tokens[0], text) && tokens.shift() !== undefined;
  const position = take('lsn') && tokens[0]?.kind === 'string' ? tokens.shift()?.text : undefined;
  if (position === undefined) throw syntaxError(tokens[0]);
  const options: [name: string, value: string | undefined][] = [];
  if (take('with')) {
    if (!take('(')) throw syntaxError(tokens[0]);
    do {
      const [name, value] = tokens;
      if (!isName(name)) throw syntaxError(name);
      const bare = value === undefined || value.kind === 'sign';
      options.push([name.text, bare ? undefined : value.text]);
      tokens.splice(0, bare ? 1 : 2);
    } while (take(','));
    if (!take(')')) throw syntaxError(tokens[0]);
  }
  if (take(';')) throw notAlone('WAIT FOR');
  if (tokens.length > 0) throw syntaxError(tokens[0]);

  const lsn = parseLsn(position);
  if (lsn === undefined) {
    throw new Rejection(
      SqlState.InvalidTextRepresentation,
      `invalid input syntax for type pg_lsn: "${position}"`,
    );
  }
  return { kind: 'wait', lsn, ...readOptions(options) };
}

function readOptions(
  options: readonly [string, string | undefined][],
): Pick<WaitFor, 'timeoutMs' | 'noThrow'> {
  let [timeoutMs, noThrow] = [0, false];
  const seen = new Set<string>();
  for (const [name, value] of options) {
    if (seen.has(name)) throw new Rejection(SqlState.SyntaxError, 'conflicting or redundant options');
    seen.add(name);
    if (name === 'no_throw') noThrow = readBoolean(name, value ?? 'true');
    else if (name !== 'mode' && name !== 'timeout') {
      throw new Rejection(SqlState.SyntaxError, `option "${name}" not recognized`);
    } else if (value === undefined) throw new Rejection(SqlState.SyntaxError, `${name} requires a parameter`);
    else if (name === 'mode') checkMode(value);
    else timeoutMs = readTimeout(value);
  }
  return { timeoutMs, noThrow };
}

function readBoolean(name: string, value: string): boolean {
  if (!/^(?:true|on|1|false|off|0)$/i.test(value)) {
    throw new Rejection(SqlState.SyntaxError, `${name} requires a Boolean value`);
  }
  return /^(?:true|on|1)$/i.test(value);
}

function checkMode(mode: string): void {
  if (foldName(mode) === 'standby_replay') return;
  if (OTHER_MODES.includes(foldName(mode))) {
    throw new Rejection(
      SqlState.FeatureNotSupported,
      `the pooler can wait for standby_replay only, not for ${mode}`,
    );
  }
  throw new Rejection(SqlState.InvalidParameterValue, `unrecognized value for WAIT option "mode": "${mode}"`);
}

function readTimeout(text: string): number {
  const invalid = (hint: string | undefined): Rejection =>
    new Rejection(SqlState.InvalidParameterValue, `invalid timeout value: "${text}"`, hint);
  const [, number, unit = ''] =
    /^\s*([+-]?(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?)\s*([a-z]*)\s*$/i.exec(text) ?? [];
  if (number === undefined || !Object.hasOwn(MS_PER_UNIT, unit)) {
    throw invalid(number && 'Valid units for this parameter are "us", "ms", "s", "min", "h", and "d".');
  }
  const ms = Math.round(Number(number) * (MS_PER_UNIT[unit] as number));
  if (Math.abs(ms) > MAX_TIMEOUT_MS) throw invalid('Value exceeds integer range.');
  if (ms < 0) throw new Rejection(SqlState.InvalidParameterValue, 'timeout cannot be negative');
  return ms;
}

function notAlone(statement: string): Rejection {
  return new GrammarRejection(
    SqlState.FeatureNotSupported,
    `${statement} must be the only statement of its query`,
  );
}

function syntaxError(token: Token | undefined): Rejection {
  const place = token === undefined ? 'end of input' : `or near "${token.written}"`;
  return new GrammarRejection(SqlState.SyntaxError, `syntax error at ${place}`);
}
