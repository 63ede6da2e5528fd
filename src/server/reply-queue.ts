import type { ErrorResponse } from '../wire/error-response.js';
import type { Frame } from '../wire/frame.js';
import { Backend, Frontend } from '../wire/protocol.js';

/** A client's further messages wait while its server owes this many replies. */
const MAX_OWED_REPLIES = 16 * 1024;

/**
 * Who gets a reply.
 * - 'client': the client sent the request.
 * - 'errors': the pooler put the request among the client's, so an error there is the client's too.
 * - 'pooler': the client learns nothing of it.
 */
export type ReplyTarget = 'client' | 'errors' | 'pooler';

/** 'skipped' is for a request that the server passed over, after an error or by closing. */
export type Outcome = 'done' | 'failed' | 'skipped';

export interface ReplyHandler {
  /** Sees each message of the reply, errors and notices aside. */
  onReply?(frame: Frame): void;
  /** Sees an error, and returns the one to pass on. */
  onError?(error: ErrorResponse): ErrorResponse;
  onSettled?(outcome: Outcome): void;
}

/** One request that awaits its reply. Entries are reused, so none may be kept. */
export class PendingRequest {
  request = 0;
  replyTo: ReplyTarget = 'client';
  handler: ReplyHandler | undefined = undefined;
  /** The client's name for the shared statement that the request refers to. */
  statementName: string | undefined = undefined;
  /** Whether it binds a statement that the pooler keeps prepared for itself. */
  bindsOwn = false;
}

/** Whether the request is answered by ReadyForQuery. Such a request ends a segment. */
export function endsSegment(request: number): boolean {
  return request === Frontend.Sync || request === Frontend.Query || request === Frontend.FunctionCall;
}

/** Whether a message is the last of a successful reply to an extended-protocol request. */
export function completes(request: number, reply: number): boolean {
  switch (request) {
    case Frontend.Parse:
      return reply === Backend.ParseComplete;
    case Frontend.Bind:
      return reply === Backend.BindComplete;
    case Frontend.Close:
      return reply === Backend.CloseComplete;
    case Frontend.Describe:
      return reply === Backend.RowDescription || reply === Backend.NoData;
    case Frontend.Execute:
      return (
        reply === Backend.CommandComplete ||
        reply === Backend.PortalSuspended ||
        reply === Backend.EmptyQueryResponse
      );
    default:
      return false;
  }
}

/** The replies that a server owes, oldest first. */
export class ReplyQueue {
  /** The number of the segment that the next request will belong to. */
  segment = 0;
  /** The number of the oldest segment that has not ended. */
  oldestSegment = 0;
  private ring: PendingRequest[] = Array.from({ length: 8 }, () => new PendingRequest());
  private head = 0;
  private count = 0;
  /** How many of the requests a Flush has followed. */
  private flushed = 0;

  get empty(): boolean {
    return this.count === 0;
  }

  get full(): boolean {
    return this.count >= MAX_OWED_REPLIES;
  }

  /** Whether a ReadyForQuery is owed. What comes before one is sure to be answered without more input. */
  get awaitsReady(): boolean {
    return this.oldestSegment < this.segment;
  }

  /** Whether a request stands behind the oldest segment, so that a failure there would not keep it from running. */
  get pipelined(): boolean {
    const last = this.ring[(this.head + this.count - 1) & (this.ring.length - 1)] as PendingRequest;
    return !this.empty && this.segment - Number(endsSegment(last.request)) > this.oldestSegment;
  }

  /** Whether the server has no cause to keep its next reply to itself, as it may until a Sync or a Flush. */
  get due(): boolean {
    return this.awaitsReady || this.flushed > 0 || this.full;
  }

  get first(): PendingRequest | undefined {
    return this.count === 0 ? undefined : this.ring[this.head];
  }

  push(request: number, replyTo: ReplyTarget, handler?: ReplyHandler): PendingRequest {
    if (this.count === this.ring.length) this.grow();
    const entry = this.ring[(this.head + this.count++) & (this.ring.length - 1)] as PendingRequest;
    entry.request = request;
    entry.replyTo = replyTo;
    entry.handler = handler;
    entry.statementName = undefined;
    entry.bindsOwn = false;
    if (endsSegment(request)) this.segment++;
    return entry;
  }

  onFlush(): void {
    this.flushed = this.count;
  }

  shift(outcome: Outcome): void {
    const entry = this.ring[this.head] as PendingRequest;
    const { handler } = entry;
    entry.handler = undefined;
    this.head = (this.head + 1) & (this.ring.length - 1);
    this.count--;
    if (this.flushed > 0) this.flushed--;
    if (endsSegment(entry.request)) this.oldestSegment++;
    handler?.onSettled?.(outcome);
  }

  /** After an error a server skips all up to a Sync, even a Query. Returns whether there was a Sync. */
  skipToSync(): boolean {
    while (this.first !== undefined && this.first.request !== Frontend.Sync) this.shift('skipped');
    return !this.empty;
  }

  skipAll(): void {
    while (!this.empty) this.shift('skipped');
  }

  private grow(): void {
    const { ring, head } = this;
    this.ring = [...ring.slice(head), ...ring.slice(0, head), ...ring.map(() => new PendingRequest())];
    this.head = 0;
  }
}
