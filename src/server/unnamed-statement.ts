import type { Statement } from '../session/statement.js';
import type { Outcome, ReplyHandler } from './reply-queue.js';

/**
 * One replacement of the unnamed statement.
 *
 * Pipelines replace it in every segment, so it cannot wait for a journal. Instead each replacement remembers
 * what it displaced, for the client and on the server, until the server has said whether it took place.
 */
export class UnnamedStatement implements ReplyHandler {
  outcome: Outcome | undefined = undefined;
  /** Whether it has been bound. Most are bound once and never used again. */
  bound = false;

  constructor(
    /** Undefined when the unnamed statement is being closed. */
    readonly statement: Statement | undefined,
    readonly segment: number,
    private clientsPrevious: UnnamedStatement | undefined,
    private serversPrevious: UnnamedStatement | undefined,
  ) {}

  /** One that was parsed and bound, but not on the client's own server. */
  static usedElsewhere(statement: Statement): UnnamedStatement {
    const unnamed = new UnnamedStatement(statement, 0, undefined, undefined);
    unnamed.outcome = 'done';
    unnamed.bound = true;
    return unnamed;
  }

  /** What the client has, given that this was its last request. A Parse that fails leaves nothing. */
  static ofClient(last: UnnamedStatement | undefined): UnnamedStatement | undefined {
    let current = last;
    while (current?.outcome === 'skipped') current = current.clientsPrevious;
    return current?.outcome === 'failed' ? undefined : current;
  }

  static ofServer(last: UnnamedStatement | undefined): UnnamedStatement | undefined {
    let current = last;
    while (current?.outcome === 'skipped') current = current.serversPrevious;
    return current;
  }

  onSettled(outcome: Outcome): void {
    this.outcome = outcome;
    const skipped = outcome === 'skipped';
    this.clientsPrevious = skipped ? UnnamedStatement.ofClient(this.clientsPrevious) : undefined;
    this.serversPrevious = skipped ? UnnamedStatement.ofServer(this.serversPrevious) : undefined;
  }
}
