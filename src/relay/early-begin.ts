/**
 * Answers a plain BEGIN while its client is still in the queue for a server.
 *
 * The client then sends its first statement meanwhile, and the two reach the server in one write. That saves a
 * round trip for each transaction just when servers are scarce. The transaction begins at the same moment as it
 * would have, when the server is granted; only the answer is early. So that now() stays close to that answer, this
 * is done only while the queue is moving quickly.
 */

import type { ClassifiedRequest } from '../pool/router.js';
import { UnnamedStatement } from '../server/unnamed-statement.js';
import { Statement } from '../session/statement.js';
import { NO_PARAMETER_TYPES } from '../wire/frontend.js';
import { Status } from '../wire/protocol.js';
import type { Link } from './link.js';
import { formOf, writeReply } from './local-reply.js';

/** A server may refuse any other byte, even in a comment or where it looks like white space. */
const PLAIN_TEXT = /^[ -~\t\n\r]*$/;

/** If the request is a whole BEGIN with no options, which cannot fail, answers it and extends its frame over it. */
export function answerBegin(link: Link, { frame, shape, statement, complete }: ClassifiedRequest): boolean {
  if (shape.begin?.mode !== 'plain' || complete === undefined) return false;
  const { client, session, pool } = link;
  const { bytes } = frame;
  const { textStart, textEnd } = complete;
  const form = formOf(complete);
  const typed = form?.parses
    ? bytes.readUInt16BE(textEnd + 1) > 0
    : statement !== undefined && statement.parameterTypes !== NO_PARAMETER_TYPES;
  const text = statement === undefined ? bytes.toString('latin1', textStart, textEnd) : '';
  if (form === undefined || typed || !PLAIN_TEXT.test(text)) return false;

  if (form.simple) link.unnamed = undefined;
  else if (form.parses)
    link.unnamed = UnnamedStatement.usedElsewhere(new Statement(text, shape, session.context));
  writeReply(client.out, form, shape.begin, '', Status.InTransaction);
  link.prologue.noteEarlyBegin();
  const meter = pool.statementStats.of(shape);
  meter.call(0, false, false);
  meter.notBatched('not a single SELECT');
  pool.meter.queries(1, 0);
  frame.end = complete.end;
  return true;
}
