/** The little that the client needs to know of a statement, all of it from how the text begins. */

import { UsageError } from './errors.js';

/** In lower case, behind any comments, semicolons and opening parentheses. */
function firstWord(text: string): string {
  const tokens = /\/\*|\*\/|--|[\n\r]|[a-z]+/gi;
  let depth = 0;
  let inLineComment = false;
  for (const [token] of text.matchAll(tokens)) {
    if (token === '\n' || token === '\r') inLineComment = false;
    else if (inLineComment) continue;
    else if (token === '/*') depth++;
    else if (token === '*/') depth--;
    else if (depth === 0 && token === '--') inLineComment = true;
    else if (depth === 0) return token.toLowerCase();
  }
  return '';
}

export function checkText(text: string): void {
  if (typeof text !== 'string') throw new UsageError('a statement must be a string, or have one as its text');
  if (text.includes('\0')) throw new UsageError('a statement cannot contain a zero byte');
}

export function copyDirection(text: string): 'in' | 'out' | undefined {
  if (firstWord(text) !== 'copy') return undefined;
  const [, direction] = /^.*\b(from|to)\b(?:\s|\/\*.*?\*\/|--[^\n]*)+std(?:in|out)\b/is.exec(text) ?? [];
  return direction === undefined ? undefined : direction.toLowerCase() === 'from' ? 'in' : 'out';
}

/** Whether it may be prepared once and run again with the same meaning. A literal such as 'now' is fixed at Parse. */
export function isReusable(text: string): boolean {
  return (
    /^(?:select|insert|update|delete|merge|with|values|table)$/.test(firstWord(text)) &&
    !/['$][^'$]{0,40}\b(?:now|today|tomorrow|yesterday)\b(?!\s*\()/i.test(text)
  );
}

/** Whether it removes the prepared statements, or changes how their literals would be read. */
export function outdatesStatements(text: string): boolean {
  return /^\s*(?:(?:discard|deallocate|reset)\s+all|(?:re)?set\s+(?:session\s+|local\s+)?(?:time\s*zone|datestyle|intervalstyle))\b/i.test(
    text,
  );
}

/** Whether an error undoes all that it did. The others can commit along the way. */
export function isAtomic(text: string): boolean {
  return !/^(?:call|do|vacuum|cluster|reindex)$/.test(firstWord(text)) && !/\bconcurrently\b/i.test(text);
}

export function quoteIdentifier(name: string): string {
  return `"${name.replaceAll('"', '""')}"`;
}
