/**
 * The end of one client's block, on a server that the client has given up already. The next client's first flight can then
 * leave in the same write, which saves the server a wait and both sides a system call.
 *
 * It has no Sync, so if it fails the server skips that flight, which is given back, and is then replaced. A Flush has it answered
 * before the flight begins. Until it is, nothing that is aimed at the next client may reach the server: see `afterCommit`.
 */

import type { ErrorResponse } from '../wire/error-response.js';
import { Status } from '../wire/protocol.js';
import { query, sendOwn } from './internal-query.js';
import type { Outcome, ReplyHandler } from './reply-queue.js';
import type { PendingCommit, Server } from './server.js';

export class CommitAhead implements PendingCommit, ReplyHandler {
  private follower: ReplyHandler | undefined = undefined;
  private error: ErrorResponse | undefined = undefined;
  private waiting: (() => void)[] | undefined = undefined;

  /** Either `lead` or `goAlone` must follow in the same turn. `onAnswer` is called even if the server is lost. */
  constructor(
    private readonly server: Server,
    sql: string,
    private readonly onAnswer: (error: ErrorResponse | undefined) => void,
  ) {
    server.commitAhead = this;
    server.status = Status.Idle;
    sendOwn(server, sql, [], 'pooler', this, { onError: (error) => this.onError(error) });
  }

  lead(follower: ReplyHandler): void {
    this.follower = follower;
    this.server.sendFlush();
  }

  goAlone(done: () => void): void {
    const { server } = this;
    server.sendSync('pooler', {
      onSettled: () => {
        if (server.failure !== undefined || server.status === Status.Idle) done();
        else this.rollBack(done);
      },
    });
  }

  await(callback: () => void): void {
    // The next client may have gone before anything was sent for it.
    if (this.follower === undefined) this.server.sendFlush();
    this.waiting ??= [];
    this.waiting.push(callback);
  }

  onError(error: ErrorResponse): ErrorResponse {
    this.error = error;
    if (this.follower === undefined) return error;
    // The server skips the closing of this client's statements too, and they have been forgotten.
    this.server.stale = true;
    this.follower.onError?.(error);
    return error;
  }

  onSettled(outcome: Outcome): void {
    const { server } = this;
    server.commitAhead = undefined;
    this.follower?.onSettled?.(outcome);
    this.onAnswer(outcome === 'done' ? undefined : (server.failure ?? this.error));
    for (const callback of this.waiting ?? []) callback();
  }

  private rollBack(done: () => void): void {
    query(this.server, 'ROLLBACK', ({ error }) => {
      if (error !== undefined) this.server.close('error', `could not roll back: ${error.message}`);
      done();
    });
  }
}
