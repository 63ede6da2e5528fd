import { writeClose } from '../wire/frontend.js';
import { Target } from '../wire/protocol.js';
import type { MessageWriter } from '../wire/writer.js';
import type { RowReader } from './rows.js';

/** DDL of other sessions cannot be seen, so a statement that was not asked for is parsed again at this age. */
const MAX_AGE_MS = 5_000;
/** Longer statements are not kept. */
const MAX_CACHED_TEXT_CHARS = 64 * 1024;

/** One that is prepared on the server under a name. */
export class NamedStatement {
  /** Until it is 'ready', whoever else has the same text uses the unnamed statement. */
  state: 'parsing' | 'ready' | 'gone' = 'parsing';
  /** Undefined if it returns no rows. */
  reader: RowReader | undefined = undefined;
  lastUse = 0;
  readonly parsedAtMs = performance.now();

  constructor(
    readonly name: string,
    readonly text: string,
  ) {}
}

/** The statements that one connection keeps prepared, by their text. */
export class Statements {
  private readonly cached = new Map<string, NamedStatement>();
  /** Those that the application has asked for. They do not count toward the limit. */
  private readonly kept = new Map<string, number>();
  private closing: string[] = [];
  private names = 0;
  private uses = 0;

  constructor(private readonly maxCached: number) {}

  get(text: string): NamedStatement | undefined {
    const statement = this.cached.get(text);
    if (statement === undefined) return undefined;
    if (performance.now() - statement.parsedAtMs > MAX_AGE_MS && !this.kept.has(text)) {
      this.drop(statement);
      return undefined;
    }
    statement.lastUse = ++this.uses;
    return statement;
  }

  /** Returns undefined if such a statement is not to be kept. */
  add(text: string, reusable: boolean): NamedStatement | undefined {
    const asked = this.kept.has(text);
    if (!asked && (!reusable || this.maxCached === 0 || text.length > MAX_CACHED_TEXT_CHARS))
      return undefined;
    if (!asked && this.cached.size >= this.maxCached + this.kept.size) this.dropOldest();
    const statement = new NamedStatement(`s${++this.names}_pgtether`, text);
    statement.lastUse = ++this.uses;
    this.cached.set(text, statement);
    return statement;
  }

  keep(text: string): void {
    this.kept.set(text, (this.kept.get(text) ?? 0) + 1);
  }

  release(text: string): void {
    const count = (this.kept.get(text) ?? 1) - 1;
    this.kept.set(text, count);
    if (count > 0) return;
    this.kept.delete(text);
    const statement = this.cached.get(text);
    if (statement !== undefined) this.drop(statement);
  }

  /** The next use of its text prepares it anew. */
  drop(statement: NamedStatement): void {
    if (statement.state === 'gone') return;
    statement.state = 'gone';
    this.cached.delete(statement.text);
    this.closing.push(statement.name);
  }

  expireAll(): void {
    for (const statement of this.cached.values()) this.drop(statement);
  }

  /** To be called at the start of a segment, where no error can have the server pass over a Close. */
  writeCloses(out: MessageWriter): void {
    if (this.closing.length === 0) return;
    for (const name of this.closing) writeClose(out, Target.Statement, name);
    this.closing = [];
  }

  private dropOldest(): void {
    let oldest: NamedStatement | undefined;
    for (const statement of this.cached.values()) {
      if (statement.lastUse < (oldest?.lastUse ?? Number.POSITIVE_INFINITY) && !this.kept.has(statement.text))
        oldest = statement;
    }
    if (oldest !== undefined) this.drop(oldest);
  }
}
