import type { Candidate } from '../server/history.js';
import type { Server } from '../server/server.js';
import type { Shape } from '../sql/analysis.js';
import type { ErrorResponse } from '../wire/error-response.js';

export interface Waiter extends Candidate {
  readonly waitNode: WaitNode<Waiter>;
  /** How many clients it stands for, if not one. */
  readonly clients?: number;
  /** As whom it has logged in to the pooler. */
  readonly user?: string;
  /** Its user and application, as `groupKey` has them. A login and the pooler's own work have none. */
  readonly group?: string | undefined;
  /** In place of that, the group of each client that it stands for, if they differ. */
  readonly groups?: readonly (string | undefined)[] | undefined;
  /** The statement that it wants a server for, if that is known. */
  readonly shape?: Shape | undefined;
  /** Whether it would use this server in the same turn, and so may have one that owes its last client's COMMIT. */
  mayFollowOn?(server: Server): boolean;
  onGranted(server: Server): void;
  onRefused(error: ErrorResponse): void;
  /** It has waited for query_wait_notify. */
  onKeptWaiting?(): void;
  /** It is waiting, and no more servers of its login generation can be opened. */
  onOutdated?(): void;
}

/** A place in a `WaitQueue`. An item keeps one for life, so that waiting allocates nothing. */
export class WaitNode<Item> {
  previous: WaitNode<Item> | undefined = undefined;
  next: WaitNode<Item> | undefined = undefined;
  queued = false;
  sinceMs = 0;
  /** For sharing/ to keep its own record in. */
  ticket: object | undefined = undefined;

  constructor(readonly item: Item) {}
}

/** First in, first out, and anyone may leave at any time. */
export class WaitQueue<Item> {
  first: WaitNode<Item> | undefined = undefined;
  size = 0;
  private last: WaitNode<Item> | undefined = undefined;

  push(waitNode: WaitNode<Item>, nowMs: number): void {
    waitNode.previous = this.last;
    waitNode.queued = true;
    waitNode.sinceMs = nowMs;
    if (this.last === undefined) this.first = waitNode;
    else this.last.next = waitNode;
    this.last = waitNode;
    this.size++;
  }

  /** For one that has had its turn, and could not use what it was given. */
  unshift(waitNode: WaitNode<Item>, nowMs: number): void {
    waitNode.next = this.first;
    waitNode.queued = true;
    waitNode.sinceMs = nowMs;
    if (this.first === undefined) this.last = waitNode;
    else this.first.previous = waitNode;
    this.first = waitNode;
    this.size++;
  }

  remove(waitNode: WaitNode<Item>): void {
    if (!waitNode.queued) return;
    const { previous, next } = waitNode;
    if (previous === undefined) this.first = next;
    else previous.next = next;
    if (next === undefined) this.last = previous;
    else next.previous = previous;
    waitNode.previous = waitNode.next = undefined;
    waitNode.queued = false;
    this.size--;
  }

  *[Symbol.iterator](): Iterator<Item> {
    for (let waitNode = this.first; waitNode !== undefined; waitNode = waitNode.next) yield waitNode.item;
  }
}
