/** The little that the client needs to know of a statement. */

import { UsageError } from './errors.js';

const TOKEN = /\/\*|--[^\n\r]*|'[^']*'|"[^"]*"|[a-z_]\w*/gi;

/** The words of a text, in lower case, less those in comments and plain quotes. */
function* wordsOf(text: string): Generator<string, undefined> {
  const [tokens, comments] = [new RegExp(TOKEN), /\/\*|\*\//g];
  for (let match = tokens.exec(text); match !== null; match = tokens.exec(text)) {
    if (/^\w/.test(match[0])) yield match[0].toLowerCase();
    if (match[0] !== '/*') continue;
    comments.lastIndex = tokens.lastIndex;
    for (let depth = 1; depth > 0; ) {
      const [mark] = comments.exec(text) ?? [];
      if (mark === undefined) return;
      depth += mark === '/*' ? 1 : -1;
    }
    tokens.lastIndex = comments.lastIndex;
  }
}

function firstWord(text: string): string {
  return wordsOf(text).next().value ?? '';
}

export function checkText(text: string): void {
  if (typeof text !== 'string') throw new UsageError('a statement must be a string, or have one as its text');
  if (text.includes('\0')) throw new UsageError('a statement cannot contain a zero byte');
}

export function copyDirection(text: string): 'in' | 'out' | undefined {
  if (firstWord(text) !== 'copy') return undefined;
  const words = [...wordsOf(text)].join(' ');
  // A query with a string of another kind can have hidden the end from `wordsOf`.
  const [, direction] =
    / (from|to) std(?:in|out)\b/.exec(words) ??
    (/[$\\]/.test(text) ? /\b(to)\s+stdout\b/i.exec(text) : []) ??
    [];
  return direction === undefined ? undefined : direction === 'from' ? 'in' : 'out';
}

/** Whether an error undoes all that it did. The others can commit along the way. */
export function isAtomic(text: string): boolean {
  return (
    !/^(?:call|do|vacuum|analy[sz]e|cluster|reindex|copy)$/.test(firstWord(text)) &&
    !/\bconcurrently\b/i.test(text)
  );
}

export function quoteIdentifier(name: string): string {
  return `"${name.replaceAll('"', '""')}"`;
}
