/**
 * Answers a plain BEGIN while its client is still in the queue for a server.
 *
 * The client then sends its first statement meanwhile, and the two reach the server in one write. That saves a
 * round trip for each transaction just when servers are scarce. The transaction begins at the same moment as it
 * would have, when the server is granted; only the answer is early. So that now() stays close to that answer, this
 * is done only while the queue is moving quickly.
 */

import { failQuietly } from '../server/internal-query.js';
import { UnnamedStatement } from '../server/unnamed-statement.js';
import { Statement } from '../session/statement.js';
import { shapeOf } from '../sql/shapes.js';
import { writeCommandComplete, writeReadyForQuery } from '../wire/backend.js';
import { CompleteRequest } from '../wire/complete-request.js';
import { ErrorResponse, SqlState } from '../wire/error-response.js';
import type { Frame } from '../wire/frame.js';
import { NO_PARAMETER_TYPES } from '../wire/frontend.js';
import { Backend, Status } from '../wire/protocol.js';
import { discardBeforeBegin } from './history/discards.js';
import type { Link } from './link.js';

/** With no options, it cannot fail. */
const PLAIN_BEGIN = /^(?:begin(?: transaction| work)?|start transaction);?$/i;
const MAX_TEXT_BYTES = 'start transaction;'.length;

const flight = new CompleteRequest();

/** If the flight that `frame` begins is a plain BEGIN, answers it, and extends the frame over it. */
export function answerBegin(link: Link, frame: Frame): boolean {
  const { client, session } = link;
  const { bytes } = frame;
  if (frame.end - frame.start > 128 || !flight.read(frame)) return false;
  const { simple, textStart, textEnd } = flight;
  const named = textStart < 0 ? session.statements.get(flight.statementName) : undefined;
  if (textStart >= 0 && textEnd - textStart > MAX_TEXT_BYTES) return false;
  const text = textStart < 0 ? (named?.text ?? '') : bytes.toString('latin1', textStart, textEnd);
  if (!PLAIN_BEGIN.test(text)) return false;

  const { out } = client;
  const shape = named?.shape ?? shapeOf(bytes, textStart, textEnd, session.dialect);
  if (simple) {
    link.unnamed = undefined;
  } else {
    const parameters =
      named === undefined ? bytes.readUInt16BE(textEnd + 1) > 0 : named.parameterTypes !== NO_PARAMETER_TYPES;
    if (parameters || flight.plainBindFormat() === undefined) return false;
    if (named === undefined) {
      link.unnamed = UnnamedStatement.usedElsewhere(new Statement(text, shape, session.context));
      out.begin(Backend.ParseComplete).end();
    }
    out.begin(Backend.BindComplete).end();
    if (flight.described) out.begin(Backend.NoData).end();
  }
  writeCommandComplete(out, /^b/i.test(text) ? 'BEGIN' : 'START TRANSACTION');
  writeReadyForQuery(out, Status.InTransaction);
  const statement = link.pool.statementStats.of(shape);
  statement.call(0, false, false);
  statement.notBatched('not a single SELECT');
  link.pool.meter.queries(1, 0);
  frame.end = flight.end;
  return true;
}

/**
 * Puts a server that was just granted into the state that the client has been told of. With `followed`, the client's
 * next statement is about to be sent, and is skipped by the server if this fails.
 */
export function beginOnServer(link: Link, status: number, followed: boolean): void {
  const { server } = link;
  const { pending, journal } = server;
  discardBeforeBegin(link);
  link.prologue.noteBegin(pending.segment);
  const handler = journal.record(() => {
    const reason = 'could not begin the transaction';
    server.close('error', reason, ErrorResponse.of('FATAL', SqlState.ConnectionFailure, reason));
  });
  server.sendParse('', 'BEGIN', 'pooler');
  server.sendBind('', '', 'pooler');
  server.sendExecute('', 'pooler', handler);
  server.status = status;
  server.stopwatch.beginTransaction();

  if (status === Status.Failed) failQuietly(server);
  if (status === Status.Failed || !followed) {
    server.sendSync('pooler');
    link.draining = true;
  }
}
