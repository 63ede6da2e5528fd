/** Cuts the console's input into statements and their words. Quotes and comments are SQL's. */

import { readQuoted } from '../../config/quoted.js';

/** What a user is told when a command fails. The session goes on. */
export class CommandError extends Error {
  override readonly name = 'CommandError';

  /** PgBouncer gives the code of a protocol violation to nearly every error of its console. */
  constructor(
    message: string,
    readonly code: string = '08P01',
  ) {
    super(message);
  }
}

export interface Word {
  /** Without its quotes, and in the case that it was written in. */
  readonly value: string;
  readonly quoted: boolean;
}

export interface Statement {
  readonly text: string;
  /** There is at least one. */
  readonly words: readonly Word[];
}

const BLANK = /\s+|--[^\n\r]*/y;
/** Wider than SQL's, so that `my-db` and `/var/log/x` need no quotes. */
const BARE_WORD = /=|(?:(?!--|\/\*)[^\s;='"])+/y;

export function splitStatements(text: string): Statement[] {
  const statements: Statement[] = [];
  let words: Word[] = [];
  let start = 0;
  for (let at = skipBlanks(text, 0); at <= text.length; at = skipBlanks(text, at)) {
    const first = text[at];
    if (first === undefined || first === ';') {
      if (words.length > 0) statements.push({ text: text.slice(start, at), words });
      words = [];
      start = ++at;
    } else if (first === '"' || first === "'") {
      const quoted = readQuoted(text.slice(at), first);
      if (quoted === undefined) throw new CommandError('unterminated quoted string');
      words.push({ value: quoted.value, quoted: true });
      at = text.length - quoted.rest.length;
    } else {
      const value = matchAt(BARE_WORD, text, at);
      words.push({ value, quoted: false });
      at += value.length;
    }
  }
  return statements;
}

function matchAt(pattern: RegExp, text: string, at: number): string {
  pattern.lastIndex = at;
  return pattern.exec(text)?.[0] ?? '';
}

function skipBlanks(text: string, from: number): number {
  for (let at = from; ; ) {
    const next = text.startsWith('/*', at) ? skipComment(text, at) : at + matchAt(BLANK, text, at).length;
    if (next === at) return at;
    at = next;
  }
}

/** Comments nest. */
function skipComment(text: string, from: number): number {
  let depth = 0;
  for (const mark of text.slice(from).matchAll(/\/\*|\*\//g)) {
    depth += mark[0] === '/*' ? 1 : -1;
    if (depth === 0) return from + mark.index + 2;
  }
  throw new CommandError('unterminated /* comment');
}
