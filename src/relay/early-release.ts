/**
 * While clients wait, a block that has only read gives up its server with its COMMIT or ROLLBACK, and not a round trip later.
 * server/commit-ahead.ts has the other half.
 *
 * Such an end has nothing to flush, no trigger to run and no standby to wait for. So no one is held up behind it, and a cancel
 * could find nothing to stop. Its client hears of it only once the server has, so its locks are gone by then.
 */

import { CommitAhead } from '../server/commit-ahead.js';
import type { Frame } from '../wire/frame.js';
import { Status } from '../wire/protocol.js';
import type { Link } from './link.js';
import { takeWhole, writeReply } from './local-reply.js';
import type { TransactionEnd } from './transaction-end.js';

/** If this message begins such an end, sends it and extends the frame over it. The server must then be released. */
export function endEarly(link: Link, transactionEnd: TransactionEnd, frame: Frame): boolean {
  const { server, session, pool, client, classifier } = link;
  if (!server.stopwatch.couldBeLazy || !pool.hasWaiters) return false;
  const statement = classifier.shapeIn(frame, session)?.blockStatement;
  if (statement?.kind !== 'commit' && statement?.kind !== 'rollback') return false;
  if (!leavesNothing(link) || !transactionEnd.needsNoQuestions) return false;
  const request = classifier.classify(frame, session);
  const form = request?.complete?.end === frame.limit ? takeWhole(link, request) : undefined;
  if (request === undefined || form === undefined) return false;

  server.stopwatch.endTransaction(pool.statementStats.of(request.shape));
  client.onCommitSent();
  new CommitAhead(server, statement.tag, (error) => {
    if (error?.fatal) client.close(`its server was lost: ${error.message}`, error);
    else client.onCommitAnswered((out) => writeReply(out, form, statement, error ?? '', Status.Idle));
  });
  return true;
}

/** The module tells its facts only with a ReadyForQuery, as a server does the settings that it reports. */
function leavesNothing(link: Link): boolean {
  const { server, session, pool } = link;
  return (
    server.home === pool &&
    server.facts === undefined &&
    server.status === Status.InTransaction &&
    server.pending.empty &&
    server.cancelsUnderWay + server.signalsUnderWay === 0 &&
    server.draws === undefined &&
    session.reported === link.reportedAtBegin &&
    link.effects === 0 &&
    link.catalogEpoch === pool.catalog.epoch &&
    link.subscription === undefined
  );
}
