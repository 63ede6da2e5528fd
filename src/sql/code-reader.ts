/** From source text to a footprint: a client's statements, a function's body, or a DO block. */
import { type Node, parseSync } from 'libpg-query';
import { type Dialect, Effect } from './analysis.js';
import { libraryOfLanguage } from './compiled.js';
import { noteEvidence, noteForeignCode, noteUnparsable, startsAsQuery } from './evidence.js';
import type { Footprint } from './footprint.js';
import { MaskedText, STANDARD_DIALECT, toByteString } from './masked-text.js';
import { splitPlpgsql } from './plpgsql.js';
import type { ResetLog } from './reset-log.js';
import { leadingNames, noteCertainNames, noteVisibleResets } from './statement-order.js';
import { TreeReader } from './tree-reader.js';

/** How deep code may lie in strings within strings. */
const MAX_NESTING = 8;

export class CodeReader {
  private nesting = 0;

  /** `dialect` is for the code inside strings. */
  constructor(
    private readonly footprint: Footprint,
    private readonly dialect: Dialect = STANDARD_DIALECT,
  ) {}

  /** Reads a client's own text and returns its statements. Throws if it cannot be parsed. */
  readStatements(text: MaskedText, resets: ResetLog): Node[] {
    const statements = this.readSql(text.sql(), text, resets);
    noteCertainNames(statements, text, this.footprint);
    noteVisibleResets(statements, this.footprint);
    return statements;
  }

  /**
   * `body` is a byte string. Returns the settings that it sets before it does anything else.
   * Never throws: what cannot be read can do anything.
   */
  readBody(language: string, body: string): string[] {
    const library = libraryOfLanguage(language);
    if (language !== 'sql') this.footprint.traces.loads(library);
    this.nesting++;
    try {
      const text = this.nesting <= MAX_NESTING ? MaskedText.of(body, this.dialect) : undefined;
      if (text && language === 'sql') return leadingNames(this.readSql(text.sql(), text, undefined), text);
      if (text && language === 'plpgsql') return leadingNames(this.readPlpgsql(text, body), text);
    } catch {
      // The same as for another language.
    } finally {
      this.nesting--;
    }
    if (language === 'sql') noteUnparsable(body, this.footprint);
    else noteForeignCode(library, body, this.footprint);
    return [];
  }

  private readSql(sql: string, text: MaskedText, resets: ResetLog | undefined): Node[] {
    // The parser throws on text with nothing in it.
    const statements = (parseSync(`${sql};`).stmts ?? []).flatMap(({ stmt }) => (stmt ? [stmt] : []));
    const context = { footprint: this.footprint, resets };
    const reader = new TreeReader(text, context, (language, body) => this.readBody(language, body));
    for (const statement of statements) reader.read(statement);
    return statements;
  }

  /** Returns the statements that run before any branch. */
  private readPlpgsql(text: MaskedText, body: string): Node[] {
    const { footprint } = this;
    const parts = splitPlpgsql(text.sql());
    const statements = this.readSql(parts.statements.join(';'), text, undefined);
    for (const name of parts.typeNames) footprint.refersTo(`coerce:${toByteString(name)}`);
    if (parts.closesCursor) footprint.does(Effect.HeldCursors);
    if (parts.endsTransaction) footprint.does(0);

    // The text may have been put together anywhere in the body.
    if (parts.dynamic.length > 0) noteEvidence(body, footprint);
    for (const { start, whole } of parts.dynamic) {
      const sql = start === undefined ? undefined : text.resolve(start);
      if (sql !== undefined && whole) this.readBody('sql', sql);
      else if (sql === undefined || !startsAsQuery(sql)) footprint.does(Effect.Ddl);
    }
    return statements.slice(0, parts.unconditional);
  }
}
