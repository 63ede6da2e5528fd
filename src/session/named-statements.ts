import { Refusal, SqlState } from '../wire/error-response.js';
import type { Statement } from './statement.js';

const MAX_STATEMENTS_PER_CLIENT = 50_000;
const MAX_STATEMENT_BYTES_PER_CLIENT = 64 * 1024 * 1024;

/** A client's named protocol-level statements. */
export class NamedStatements {
  private readonly byName = new Map<string, Statement>();
  /** Those that cannot be made again elsewhere, and so tie the client to the server that parsed them. */
  private anchors: Set<Statement> | undefined;
  private textBytes = 0;

  get size(): number {
    return this.byName.size;
  }

  get anchored(): boolean {
    return this.anchors !== undefined && this.anchors.size > 0;
  }

  get(name: string): Statement | undefined {
    return this.byName.get(name);
  }

  entries(): Iterable<[string, Statement]> {
    return this.byName.entries();
  }

  add(name: string, statement: Statement): void {
    if (this.size >= MAX_STATEMENTS_PER_CLIENT || this.textBytes >= MAX_STATEMENT_BYTES_PER_CLIENT) {
      throw new Refusal(
        SqlState.ProgramLimitExceeded,
        'too many prepared statements',
        `A client may keep ${MAX_STATEMENTS_PER_CLIENT} statements, of ${MAX_STATEMENT_BYTES_PER_CLIENT} bytes in all.`,
      );
    }
    this.byName.set(name, statement);
    this.textBytes += statement.size;
    this.review(name);
  }

  /** To be called when a statement may have become repeatable, or ceased to be. */
  review(name: string): void {
    const statement = this.byName.get(name);
    if (statement === undefined) return;
    if (statement.repeatable) this.anchors?.delete(statement);
    else this.anchors = (this.anchors ?? new Set<Statement>()).add(statement);
  }

  delete(name: string): void {
    const statement = this.byName.get(name);
    if (statement === undefined) return;
    this.byName.delete(name);
    this.anchors?.delete(statement);
    this.textBytes -= statement.size;
  }

  clear(): void {
    this.byName.clear();
    this.anchors = undefined;
    this.textBytes = 0;
  }
}
