/**
 * Answers the pooler's own commands for a client that has a server, in their place among its other requests.
 *
 * The server is given a stand-in to parse, bind and describe, so all of that works as for any statement. Only the
 * execution is the pooler's, and it waits until the server has answered everything before it.
 */

import type { Command } from '../sql/command.js';
import { writeCommandComplete, writeTextColumn, writeTextRow } from '../wire/backend.js';
import { CANCELED } from '../wire/error-response.js';
import { Status } from '../wire/protocol.js';
import type { MessageWriter } from '../wire/writer.js';
import { fail, flush, sync } from './exchange.js';
import type { Link } from './link.js';
import type { CommandOutcome } from './router.js';

export function columnOf(command: Command): string {
  return command.kind === 'show' ? command.name : 'status';
}

export function standInFor(command: Command): string {
  return `SELECT NULL::pg_catalog.text AS "${columnOf(command)}"`;
}

export function writeCommandResult(out: MessageWriter, command: Command, value: string): void {
  writeTextRow(out, value);
  writeCommandComplete(out, command.kind === 'show' ? 'SHOW' : 'WAIT');
}

export class CommandRelay {
  private abort: (() => void) | undefined;
  private outcome: CommandOutcome | undefined;

  constructor(private readonly link: Link) {}

  /** Answers a Query, in a transaction that has not failed. Returns false if it must wait. */
  query(command: Command): boolean {
    const { link } = this;
    const outcome = this.run(command);
    if (outcome === undefined) return false;
    if (typeof outcome === 'string') writeTextColumn(link.client.out, columnOf(command));
    this.conclude(command, outcome);
    sync(link.server, 'client');
    return true;
  }

  /** Answers an Execute. Returns false if it must wait. */
  execute(command: Command): boolean {
    const outcome = this.run(command);
    if (outcome !== undefined) this.conclude(command, outcome);
    return outcome !== undefined;
  }

  /** Whether all before a command has been answered, so that the state of its transaction is known. */
  catchUp(): boolean {
    const { server, segmentOpen } = this.link;
    if (!server.owed.empty && segmentOpen) flush(server);
    return server.owed.empty;
  }

  get failed(): boolean {
    return this.link.server.status === Status.Failed && !this.link.segmentBound;
  }

  /** Ends the command that is waiting, if there is one. */
  cancel(): void {
    if (this.abort === undefined) return;
    this.abort();
    this.finish(CANCELED);
  }

  private run(command: Command): CommandOutcome | undefined {
    const { pool, session } = this.link;
    if (!this.catchUp()) return undefined;
    if (this.outcome === undefined)
      this.abort ??= pool.router.run(session, command, (outcome) => this.finish(outcome));
    const { outcome } = this;
    this.outcome = undefined;
    return outcome;
  }

  private finish(outcome: CommandOutcome): void {
    this.abort = undefined;
    this.outcome = outcome;
    this.link.client.resume();
  }

  private conclude(command: Command, outcome: CommandOutcome): void {
    if (typeof outcome === 'string') writeCommandResult(this.link.client.out, command, outcome);
    else fail(this.link.server, outcome);
  }
}
