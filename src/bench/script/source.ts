/** A script's text, and how far it has been read. */

import type { Position } from './script.js';

/** A script cannot be loaded. */
export class ScriptError extends Error {
  override readonly name = 'ScriptError';

  constructor(file: string, { line, column }: Position, cause: string) {
    super(`${file}:${line}:${column}: ${cause}`);
  }
}

/** A backslash at the end of a line carries a meta-command on to the next. */
const GAP = /[ \t\f\v]+|\\\n/y;

/** Files that were joined together have byte-order marks further down too. */
const LINE_BREAK = /(?:\r\n?|\n)\ufeff?/g;

export class Source {
  /** Every line break is an LF here. */
  readonly text: string;
  offset = 0;
  private readonly lineStarts = [0];
  private readonly lineBreaks: readonly string[];

  constructor(
    text: string,
    readonly name: string,
  ) {
    this.text = text.replace(LINE_BREAK, '\n');
    this.lineBreaks = text.match(LINE_BREAK) ?? [];
    for (const { index } of this.text.matchAll(/\n/g)) this.lineStarts.push(index + 1);
  }

  get atEnd(): boolean {
    return this.offset >= this.text.length;
  }

  /** Reads what a sticky pattern matches here, if it does. */
  take(pattern: RegExp): string | undefined {
    pattern.lastIndex = this.offset;
    const match = pattern.exec(this.text)?.[0];
    this.offset += match?.length ?? 0;
    return match;
  }

  /** What has been read since `start`, with the line breaks that the file has. */
  verbatim(start: number): string {
    let line = this.position(start).line - 1;
    return this.text.slice(start, this.offset).replace(/\n/g, () => this.lineBreaks[line++] as string);
  }

  /** Moves to the next part of a meta-command, and says whether there is one. */
  moreOnLine(): boolean {
    while (this.take(GAP));
    return !this.atEnd && this.text[this.offset] !== '\n';
  }

  position(offset: number): Position {
    let low = 0;
    for (let high = this.lineStarts.length; high - low > 1; ) {
      const middle = (low + high) >>> 1;
      if ((this.lineStarts[middle] as number) <= offset) low = middle;
      else high = middle;
    }
    return { line: low + 1, column: offset - (this.lineStarts[low] as number) + 1 };
  }

  error(offset: number, cause: string): ScriptError {
    return new ScriptError(this.name, this.position(offset), cause);
  }
}
