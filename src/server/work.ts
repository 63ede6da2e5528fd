import type { ActivityState } from '../stats/counters.js';
import { Status } from '../wire/protocol.js';
import type { Server } from './server.js';

/** What a client that is not simply idle is doing. Times are on the runtime's clock. */
export interface Work {
  readonly state: ActivityState;
  readonly sinceMs: number;
  /** NaN outside a transaction. */
  readonly transactionSinceMs: number;
}

/** The state of one that is running nothing, and was last told this status. */
export function restingState(status: number): ActivityState {
  if (status === Status.Idle) return 'pinned';
  return status === Status.Failed ? 'idle in transaction (aborted)' : 'idle in transaction';
}

/** Of whoever has had this server since `heldSinceMs`. */
export function workOn({ pending, status, stopwatch, user }: Server, heldSinceMs: number): Work {
  const running = !pending.empty || user?.transparent === true;
  // Extended-protocol statements are in a transaction until their Sync, which no ReadyForQuery has told.
  const unsynced = status === Status.Idle && stopwatch.running;
  return {
    state: running ? 'active' : restingState(unsynced ? Status.InTransaction : status),
    sinceMs: Math.max(stopwatch.sinceMs, heldSinceMs),
    transactionSinceMs: stopwatch.transactionSinceMs,
  };
}
