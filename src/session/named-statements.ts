import { Refusal, SqlState } from '../wire/error-response.js';
import type { Statement } from './statement.js';

const MAX_STATEMENTS_PER_CLIENT = 50_000;
/** A client that keeps this much can add no more. */
const MAX_STATEMENT_BYTES_PER_CLIENT = 64 * 1024 * 1024;

/** A client's named protocol-level statements. */
export class NamedStatements {
  /** Made on first use, since many clients name none. */
  private byName: Map<string, Statement> | undefined;
  /** Those that cannot be made again elsewhere, and so tie the client to the server that parsed them. */
  private unrepeatable: Set<Statement> | undefined;
  private bytes = 0;

  get size(): number {
    return this.byName?.size ?? 0;
  }

  get pinned(): boolean {
    return this.unrepeatable !== undefined && this.unrepeatable.size > 0;
  }

  get(name: string): Statement | undefined {
    return this.byName?.get(name);
  }

  entries(): Iterable<[string, Statement]> {
    return this.byName?.entries() ?? [];
  }

  /** Throws a Refusal if the client may not make another. */
  checkRoom(): void {
    if (this.size < MAX_STATEMENTS_PER_CLIENT && this.bytes < MAX_STATEMENT_BYTES_PER_CLIENT) return;
    throw new Refusal(
      SqlState.ProgramLimitExceeded,
      'too many prepared statements',
      `A client may keep ${MAX_STATEMENTS_PER_CLIENT} statements, of ${MAX_STATEMENT_BYTES_PER_CLIENT} bytes in all.`,
    );
  }

  add(name: string, statement: Statement): void {
    this.byName = (this.byName ?? new Map<string, Statement>()).set(name, statement);
    this.bytes += statement.countedBytes;
    this.recount(name);
    this.review(name);
  }

  /** To be called when a statement has been described. A short text can have a long description. */
  recount(name: string): void {
    const statement = this.get(name);
    if (statement === undefined) return;
    this.bytes += statement.bytes - statement.countedBytes;
    statement.countedBytes = statement.bytes;
  }

  /** To be called when a statement may have become repeatable, or ceased to be. */
  review(name: string): void {
    const statement = this.get(name);
    if (statement === undefined) return;
    if (statement.repeatable) this.unrepeatable?.delete(statement);
    else this.unrepeatable = (this.unrepeatable ?? new Set<Statement>()).add(statement);
  }

  delete(name: string): void {
    const statement = this.get(name);
    if (statement === undefined) return;
    this.byName?.delete(name);
    this.unrepeatable?.delete(statement);
    this.bytes -= statement.countedBytes;
  }

  clear(): void {
    this.byName = this.unrepeatable = undefined;
    this.bytes = 0;
  }
}
