/** The syntax that pg_hba.conf and pg_ident.conf share: lines of fields, each a list of names. */

import { dirname, resolve } from 'node:path';
import { ConfigError, type Place } from './config-error.js';
import { curlyQuoteHint } from './quoted.js';
import { type Line, readTextFile, significantLines } from './text-file.js';

/** How many files one field may draw names from, nested ones included. */
const MAX_NAME_FILES = 100;

/** A name, which may be quoted in parts, and the comma that joins it to the next. */
const TOKEN = /^((?:"[^"]*"|[^\s",#])+)\s*(,?)\s*/;

export interface Token {
  readonly text: string;
  /** Quoting takes away any special meaning. */
  readonly quoted: boolean;
  readonly place: Place;
}

/** The fields of one line, which are taken from the left. Each is a list. */
export class Fields {
  readonly rest: Token[][] = [];
  readonly place: Place;

  constructor({ text, place }: Line) {
    this.place = place;
    let field: Token[] = [];
    for (let unread = text; unread !== '' && !unread.startsWith('#'); ) {
      const [whole, raw, comma] = TOKEN.exec(unread) ?? [];
      if (!whole || !raw) throw this.fault(unread.startsWith('"') ? 'a quote is not closed' : 'stray comma');
      const bare = raw.replace(/"[^"]*"/g, '');
      if (curlyQuoteHint(bare) || /^'.*'$/.test(bare))
        throw this.fault(`names are quoted with "${curlyQuoteHint(bare)}`);
      if (raw.endsWith('\\')) throw this.fault('a line cannot be continued with a backslash; join the lines');
      const unquoted = raw.replace(/"((?:[^"]|"")*)"/g, (_, inner: string) => inner.replaceAll('""', '"'));
      if (field.length === 0) this.rest.push(field);
      field.push({ text: unquoted, quoted: raw.startsWith('"'), place });
      if (!comma) field = [];
      unread = unread.slice(whole.length);
    }
  }

  list(what: string): Token[] {
    const field = this.rest.shift();
    if (field === undefined) throw this.fault(`the line ends before the ${what}`);
    return field;
  }

  one(what: string): Token {
    const [token, another] = this.list(what);
    if (token === undefined || another !== undefined) throw this.fault(`expected one ${what}, not a list`);
    return token;
  }

  fault(cause: string): ConfigError {
    return new ConfigError(this.place, cause);
  }
}

export function readLines(path: string, namedAt?: Place): Fields[] {
  return Array.from(significantLines(readTextFile(path, namedAt), path), (line) => new Fields(line));
}

/** `@file` stands for the names in a file, whose path is relative to the file that names it. */
export function* expandFiles(tokens: readonly Token[], seen = { count: 0 }): Generator<Token> {
  for (const token of tokens) {
    const { text, quoted, place } = token;
    if (quoted || !text.startsWith('@')) {
      yield token;
      continue;
    }
    if (++seen.count > MAX_NAME_FILES)
      throw new ConfigError(place, `over ${MAX_NAME_FILES} files of names; does a file include itself?`);
    for (const { rest } of readLines(resolve(dirname(place.file), text.slice(1)), place))
      yield* expandFiles(rest.flat(), seen);
  }
}
