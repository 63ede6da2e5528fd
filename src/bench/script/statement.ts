/** Finds where an SQL command ends, by psql's rules, and where variables go in it. */

import type { Statement } from './script.js';
import type { Source } from './source.js';
import { NAME, NAME_PART } from './variables.js';

const BLANK = /[ \t\n\f\v]+|--[^\n]*/y;
const WORD = new RegExp(`${NAME}[$\\w\\x80-\\uffff]*`, 'y');
const OPENING = new RegExp(String.raw`[eE]?'|"|/\*|\$(${NAME})?\$`, 'y');
const OTHER = new RegExp(String.raw`\\[;:]|--[^\n]*|::|:${NAME_PART}+|[^\\]`, 'y');
/** The second choice passes over a cast. */
const REFERENCE = new RegExp(`:(${NAME})|:+`, 'g');
const ROUTINE = /^create (or replace )?(function|procedure) /;

/** Moves to the next command, and says whether there is one. */
export function skipBlanks(source: Source): boolean {
  while (source.take(BLANK));
  return !source.atEnd;
}

/** Reads through a semicolon, or up to a meta-command. `\;` and `\:` lose their backslash. */
export function readSql(source: Source): string {
  let sql = '';
  let parentheses = 0;
  const body = new RoutineBody();
  for (;;) {
    const start = source.offset;
    const opening = source.take(OPENING);
    if (opening) {
      skipEnclosed(source, opening);
      sql += source.verbatim(start);
      continue;
    }
    const word = source.take(WORD);
    if (word && parentheses === 0) body.see(word.toLowerCase());
    const token = word ?? source.take(OTHER);
    if (!token) return sql;
    sql += token.startsWith('\\') ? token.slice(1) : token;
    if (token === '(') parentheses++;
    else if (token === ')' && parentheses > 0) parentheses--;
    else if (token === ';' && parentheses === 0 && !body.open) return sql;
    else if (token === '\\;' && parentheses === 0 && !body.open) body.restart();
  }
}

/** Semicolons between BEGIN ATOMIC and END do not end a CREATE FUNCTION or CREATE PROCEDURE. */
class RoutineBody {
  private firstWords: string[] = [];
  private depth = 0;

  get open(): boolean {
    return this.depth > 0;
  }

  restart(): void {
    this.firstWords = [];
  }

  see(word: string): void {
    if (this.firstWords.length < 4) this.firstWords.push(`${word} `);
    if (word === 'begin' && ROUTINE.test(this.firstWords.join(''))) this.depth++;
    else if (word === 'case' && this.open) this.depth++;
    else if (word === 'end' && this.open) this.depth--;
  }
}

/** Moves past the end of a string, quoted name or comment. If it has none, the server will say so. */
function skipEnclosed(source: Source, opening: string): void {
  const { text, offset } = source;
  let end: number;
  if (opening === '/*') end = findClosing(/(?<opens>\/\*)|(?<closes>\*\/)/g, text, offset);
  else if (/^e/i.test(opening)) end = findClosing(/\\.|''|(?<closes>')/gs, text, offset);
  // A doubled quote needs no rule here: it closes and opens again.
  else end = text.indexOf(opening, offset);
  const closingLength = /^e/i.test(opening) ? 1 : opening.length;
  source.offset = end < 0 ? text.length : end + closingLength;
}

function findClosing(marks: RegExp, text: string, from: number): number {
  let depth = 1;
  marks.lastIndex = from;
  for (const { groups, index } of text.matchAll(marks)) {
    if (groups?.opens) depth++;
    else if (groups?.closes && --depth === 0) return index;
  }
  return -1;
}

/** pgbench pays no heed to quotes or comments here. */
export function splitAtVariables(sql: string): Statement {
  const pieces: string[] = [];
  const names: string[] = [];
  let from = 0;
  for (const { 0: reference, 1: name, index } of sql.matchAll(REFERENCE)) {
    if (!name) continue;
    pieces.push(sql.slice(from, index));
    names.push(name);
    from = index + reference.length;
  }
  return { kind: 'sql', pieces: [...pieces, sql.slice(from)], names };
}
