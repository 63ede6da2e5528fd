import type { Pool } from '../pool/pool.js';
import type { ClassifiedRequest, RoutedClient, RoutedRequest } from '../pool/router.js';
import { formOf, QUERY_FORM, standInFor, statementOf, writeReply } from '../relay/local-reply.js';
import { UnnamedStatement } from '../server/unnamed-statement.js';
import type { Session } from '../session/session.js';
import { Statement } from '../session/statement.js';
import type { Command } from '../sql/command.js';
import { shapeOf } from '../sql/shapes.js';
import { PoolCell } from '../stats/counters.js';
import { Status } from '../wire/protocol.js';

/** Answers a command that a client with no server has sent whole. Returns undefined for anything else. */
export function takeCommand(
  client: RoutedClient,
  { command, complete, shape, statement: named }: ClassifiedRequest,
  pool: Pool,
): RoutedRequest | undefined {
  if (command === undefined || complete === undefined) return undefined;
  const { session, out } = client;
  // A Parse that fails is answered as a Query is.
  const form = command.kind === 'error' && command.atParse ? QUERY_FORM : formOf(complete);
  if (form === undefined) return undefined;
  const size = complete.end - complete.start;
  const startedAtMs = pool.runtime.now();
  const withdraw = pool.router.run(session, command, (outcome) => {
    pool.countAlone(shape, pool.runtime.now() - startedAtMs);
    if (typeof outcome !== 'string') pool.meter.add(PoolCell.Errors);
    writeReply(out, form, statementOf(command), outcome, Status.Idle);
    client.onAnswered(size, named ? 'kept' : form.parses ? unnamedFor(command, session) : undefined);
  });
  return { command: true, withdraw };
}

function unnamedFor(command: Command, session: Session): UnnamedStatement {
  const text = standInFor(command);
  const statement = new Statement(
    text,
    shapeOf(Buffer.from(text), 0, text.length, session.dialect),
    session.context,
  );
  statement.command = command;
  return UnnamedStatement.usedElsewhere(statement);
}
