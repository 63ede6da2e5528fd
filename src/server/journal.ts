import type { Outcome, ReplyHandler, ReplyQueue } from './reply-queue.js';

/**
 * Lets bookkeeping run ahead of the server.
 *
 * A change is made when its request is sent, and undone if that request fails or is skipped. Later requests
 * of the same segment may rely on it, since they would be skipped too. Those of later segments may not: they
 * wait while the journal is `blocking`. So all that is recorded belongs to one segment, and fails together.
 */
export class Journal {
  /** Of the requests that are unanswered, oldest first. They may have been sent in another order. */
  private readonly undos: (() => void)[] = [];
  private segment = 0;

  constructor(private readonly owed: ReplyQueue) {}

  get blocking(): boolean {
    return this.undos.length > 0 && this.segment !== this.owed.segment;
  }

  /** Returns the handler to give the request that makes the change. `errors` sees its error. */
  record(undo: () => void, errors?: ReplyHandler): ReplyHandler {
    this.undos.push(undo);
    this.segment = this.owed.segment;
    return {
      onError: (error) => errors?.onError?.(error) ?? error,
      onSettled: (outcome) => this.settle(undo, outcome),
    };
  }

  private settle(undo: () => void, outcome: Outcome): void {
    const at = this.undos.indexOf(undo);
    if (outcome !== 'done') while (this.undos.length > 0) this.undos.pop()?.();
    else if (at === 0) this.undos.shift();
    else if (at > 0) this.undos.splice(at, 1);
  }
}
