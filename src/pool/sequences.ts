/**
 * Keeps one client's currval and lastval from another.
 *
 * A server's sequence state is discarded before a stranger's statement can read it, and also before one can
 * add to it, or the two could not be told apart. Discarding wastes the values that a sequence with CACHE has
 * set aside, so where there are such sequences it is put off until a client is seen to read.
 */

import { type Analysis, Effect, type Shape } from '../sql/analysis.js';
import { ErrorResponse, SqlState } from '../wire/error-response.js';
import { Status } from '../wire/protocol.js';
import { interject } from './exchange.js';
import type { Link } from './link.js';
import type { Watcher } from './reply-queue.js';

export function sequencesDiscardedEagerly({ pool }: Link): boolean {
  return !pool.catalog.hasCachedSequences || pool.catalog.readsSequences;
}

/** Whether the server's sequence state must go before this statement runs. */
export function mustDiscardSequences(link: Link, shape: Shape, analysis: Analysis): boolean {
  const { server } = link;
  if (server.sequences !== 'foreign') return false;
  // In a failed transaction the client's statement has its own error coming, unless it begins with a ROLLBACK.
  const failed = server.status === Status.Failed && !server.owed.awaitsReady && !link.segmentBound;
  if (failed) return analysis.namesSequenceRead && shape.controlsTransaction;
  if (analysis.effects & Effect.SequenceRead) return true;
  if (!sequencesDiscardedEagerly(link)) return false;
  // Inside a transaction block it could take the snapshot too early, so it goes before the block begins.
  return (
    (analysis.effects & Effect.SequenceWrite) !== 0 ||
    (shape.controlsTransaction && (server.owed.awaitsReady || betweenTransactions(link)))
  );
}

/**
 * Goes in the client's segment, so that if it fails the client's statement does not run. `joinable` says that the
 * statement need not be the first of its transaction, as a Query and some utility statements must.
 */
export function discardSequences(link: Link, joinable: boolean): void {
  const { server } = link;
  server.sequences = 'none';
  const watcher = server.journal.record(() => {
    server.sequences = 'foreign';
  });
  if (joinable || !betweenTransactions(link)) {
    interject(server, 'DISCARD SEQUENCES', watcher);
    return;
  }
  const vital: Watcher = {
    onSettled: (outcome) => {
      if (outcome === 'done' || server.failure !== undefined || !begun) return;
      const reason = 'could not discard the sequence state of another client';
      server.close(reason, ErrorResponse.of('FATAL', SqlState.InternalError, reason));
    },
  };
  let begun = false;
  interject(server, 'BEGIN', {
    onSettled: (outcome) => {
      begun = outcome === 'done';
    },
  });
  interject(server, 'DISCARD SEQUENCES', watcher);
  interject(server, 'COMMIT', vital);
}

/** Whether the error comes from currval or lastval, which may have been called out of sight. */
export function showsSequenceRead(error: ErrorResponse): boolean {
  return (
    error.code === SqlState.ObjectNotInPrerequisiteState && /^(currval|lastval)/.test(error.field('R') ?? '')
  );
}

function betweenTransactions({ server, segmentBound }: Link): boolean {
  return server.status === Status.Idle && !server.owed.awaitsReady && !segmentBound;
}
