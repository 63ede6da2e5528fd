/** The statements that the pooler answers itself. WAIT FOR has the grammar and the errors of PostgreSQL 19. */

import { READ_CONSISTENCIES, type ReadConsistency } from '../config/config.js';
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
}

export type Command =
  | WaitFor
  | { readonly kind: 'show'; readonly name: 'pgtether.lsn' | typeof CONSISTENCY_SETTING }
  /** One that is bound to fail. */
  | { readonly kind: 'error'; readonly error: ErrorResponse };

const OPENING = /^\s*(?:wait\s+for\b|(?:show|set(?:\s+session|\s+local)?)\s+"?pgtether"?\s*\.)/i;
const TOKEN = /--.*|\/\*[\s\S]*?\*\/|"[^"]*"|[+-]?\d+\.?\d*|[\w$\x80-\xff]+|\S/g;
/** Longer text is left to the server. */
const MAX_COMMAND_BYTES = 8 * 1024;

const MS_PER_UNIT: Readonly<Record<string, number>> = {
  '': 1,
  us: 0.001,
  ms: 1,
  s: 1_000,
  min: 60_000,
  h: 3_600_000,
  d: 86_400_000,
};
const OTHER_MODES = ['standby_write', 'standby_flush', 'primary_flush'];

/** `text` is in lower case for a word that is not quoted. */
interface Token {
  readonly kind: 'string' | 'other';
  readonly text: string;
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
    return { kind: 'error', error: error.hint === undefined ? response : response.with('H', error.hint) };
  }
}

export function parseConsistency(value: string): ReadConsistency | undefined {
  return READ_CONSISTENCIES.find((name) => name === foldName(value));
}

export function invalidConsistency(value: string): string {
  return `invalid value for parameter "${CONSISTENCY_SETTING}": "${value}"`;
}

/** The key hides numbers, so the text itself is cut, with the strings where the scanner found them. */
function tokenize(bytes: Buffer, start: number, end: number): Token[] {
  const tokens: Token[] = [];
  let at = start;
  for (const span of [...allSpans(), undefined]) {
    const between = bytes.toString('latin1', at, span?.start ?? end);
    for (const [text] of (span ? between.replace(/\b(?:e|u&)$/i, '') : between).matchAll(TOKEN)) {
      if (/^(?:--|\/\*)/.test(text)) continue;
      tokens.push({ kind: 'other', text: text.startsWith('"') ? text.slice(1, -1) : foldName(text) });
    }
    if (span !== undefined) tokens.push({ kind: 'string', text: literalValue(bytes, span) ?? '' });
    at = span?.end ?? end;
  }
  while (is(tokens.at(-1), ';')) tokens.pop();
  return tokens;
}

function is(token: Token | undefined, text: string): boolean {
  return token?.kind === 'other' && token.text === text;
}

function readSetting(tokens: readonly Token[]): Command | undefined {
  const words = tokens.map(({ text }) => text);
  const name = foldName(words.slice(1).join(''));
  if (words[0] === 'show') {
    return name === 'pgtether.lsn' || name === CONSISTENCY_SETTING ? { kind: 'show', name } : undefined;
  }
  const value = tokens.at(-1);
  const assigns = /^(?:session|local)?pgtether\.read_consistency(?:=|to)$/i.test(words.slice(1, -1).join(''));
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
      if (name?.kind !== 'other' || !/^[a-z_]/i.test(name.text)) throw syntaxError(name);
      const bare = value === undefined || is(value, ',') || is(value, ')');
      options.push([name.text, bare ? undefined : value.text]);
      tokens.splice(0, bare ? 1 : 2);
    } while (take(','));
    if (!take(')')) throw syntaxError(tokens[0]);
  }
  if (take(';'))
    throw new Rejection(SqlState.FeatureNotSupported, 'WAIT FOR must be the only statement of its query');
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
  const [, number, unit = ''] =
    /^\s*([+-]?(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?)\s*([a-z]*)\s*$/i.exec(text) ?? [];
  if (number === undefined || !Object.hasOwn(MS_PER_UNIT, unit)) {
    const hint = number && 'Valid units for this parameter are "us", "ms", "s", "min", "h", and "d".';
    throw new Rejection(SqlState.InvalidParameterValue, `invalid timeout value: "${text}"`, hint);
  }
  const ms = Math.round(Number(number) * (MS_PER_UNIT[unit] as number));
  if (Math.abs(ms) >= 2 ** 63)
    throw new Rejection(SqlState.NumericValueOutOfRange, 'timeout value is out of range');
  if (ms < 0) throw new Rejection(SqlState.InvalidParameterValue, 'timeout cannot be negative');
  return ms;
}

function syntaxError(token: Token | undefined): Rejection {
  const near = token?.kind === 'string' ? `'${token.text}'` : token?.text;
  return new Rejection(
    SqlState.SyntaxError,
    near === undefined ? 'syntax error at end of input' : `syntax error at or near "${near}"`,
  );
}
