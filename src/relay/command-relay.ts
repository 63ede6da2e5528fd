/**
 * Answers the pooler's own commands for a client that has a server, in their place among its other requests.
 *
 * The server is given a stand-in to parse, bind and describe, so all of that works as for any statement. Only the
 * execution is the pooler's, and it waits until the server has answered everything before it.
 */

import type { CommandOutcome } from '../pool/router.js';
import { fail, injectStatement } from '../server/internal-query.js';
import { Effect } from '../sql/analysis.js';
import { CONSISTENCY_SETTING, type Command, consistencyInForce } from '../sql/command.js';
import { readDataRow } from '../wire/backend.js';
import { CANCELED, ErrorResponse, SqlState } from '../wire/error-response.js';
import type { Frame } from '../wire/frame.js';
import { Backend, Status } from '../wire/protocol.js';
import type { Link } from './link.js';
import { statementOf, writeResult } from './local-reply.js';

const DIVISION_BY_ZERO = '22012';
/** Fails in a transaction that keeps one snapshot. */
const ISOLATION_CHECK = `SELECT 1 OPERATOR(pg_catalog./)
  pg_catalog.starts_with(pg_catalog.current_setting('transaction_isolation'), 'read ')::pg_catalog.int4`;
const SNAPSHOT_HELD = ErrorResponse.of(
  'ERROR',
  SqlState.ObjectNotInPrerequisiteState,
  'WAIT must be called without an active or registered snapshot',
  'WAIT cannot be executed within a transaction with an isolation level higher than READ COMMITTED.',
);

export class CommandRelay {
  private abort: (() => void) | undefined;
  private outcome: CommandOutcome | undefined;

  constructor(private readonly link: Link) {}

  /** Answers a Query, in a transaction that has not failed. Returns false if it must wait. */
  query(command: Command): boolean {
    if (!this.answer(command, true)) return false;
    this.link.server.sendSync('client');
    return true;
  }

  /** Answers an Execute. Returns false if it must wait. */
  execute(command: Command): boolean {
    return this.answer(command, false);
  }

  /** Whether all before a command has been answered, so that the state of its transaction is known. */
  catchUp(): boolean {
    const { server, segmentOpen } = this.link;
    if (!server.pending.empty && segmentOpen) server.sendFlush();
    return server.pending.empty;
  }

  get failed(): boolean {
    return this.link.server.status === Status.Failed && !this.link.segmentBound;
  }

  get waiting(): boolean {
    return this.abort !== undefined;
  }

  /** Ends the command that is waiting, if there is one. */
  cancel(): void {
    if (this.abort === undefined) return;
    this.abort();
    this.finish(CANCELED);
  }

  private answer(command: Command, simple: boolean): boolean {
    // These answers do not come from the server, so ceasing to read from that would not stop them.
    if (this.link.client.out.backedUp || !this.catchUp()) return false;
    if (command.kind === 'show' && command.name === CONSISTENCY_SETTING) {
      this.showConsistency(command, simple);
      return true;
    }
    const outcome = this.run(command);
    if (outcome === undefined) return false;
    if (command.kind === 'wait' && typeof outcome === 'string') this.concludeWait(command, outcome, simple);
    else this.conclude(command, outcome, simple);
    return true;
  }

  /** A transaction that keeps its snapshot would not see the position. Parsing the stand-in is enough to take one. */
  private concludeWait(command: Command, status: string, simple: boolean): void {
    const { server, controlSegment } = this.link;
    if (server.status === Status.Idle && controlSegment !== server.pending.segment) {
      this.conclude(command, status, simple);
      return;
    }
    injectStatement(server, ISOLATION_CHECK, {
      onReply: ({ type }: Frame): void => {
        if (type === Backend.DataRow) this.conclude(command, status, simple);
      },
      onError: (error: ErrorResponse): ErrorResponse =>
        error.code === DIVISION_BY_ZERO ? SNAPSHOT_HELD : error,
    });
  }

  /** The pooler learns of a SET only after its transaction, and in session mode perhaps never. The server knows. */
  private showConsistency(command: Command, simple: boolean): void {
    const { server, pool } = this.link;
    injectStatement(server, `SELECT pg_catalog.current_setting('${CONSISTENCY_SETTING}', true)`, {
      onReply: (frame: Frame): void => {
        if (frame.type !== Backend.DataRow) return;
        const [value] = readDataRow(frame);
        const inForce = consistencyInForce(value, pool.spec.replicaPolicy.readConsistency);
        this.conclude(command, inForce, simple);
      },
    });
  }

  private run(command: Command): CommandOutcome | undefined {
    const { pool, session, server } = this.link;
    const { standby, destination } = server.home.spec;
    const placed =
      command.kind === 'wait' && standby ? { ...command, replica: destination.address } : command;
    // A COMMIT earlier in the segment has had no ReadyForQuery yet.
    if (this.link.controlSegment === server.pending.segment && this.link.effects & Effect.Write)
      pool.router.onCommitSeen(session);
    if (this.outcome === undefined)
      this.abort ??= pool.router.run(session, placed, (outcome) => this.finish(outcome));
    const { outcome } = this;
    this.outcome = undefined;
    return outcome;
  }

  private finish(outcome: CommandOutcome): void {
    this.abort = undefined;
    this.outcome = outcome;
    this.link.client.resume();
  }

  private conclude(command: Command, outcome: CommandOutcome, simple: boolean): void {
    const { client, server } = this.link;
    if (typeof outcome === 'string') writeResult(client.out, statementOf(command), outcome, !simple);
    else fail(server, outcome);
  }
}
