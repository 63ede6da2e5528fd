import type { Pool } from '../pool/pool.js';
import type { RoutedClient, RoutedRequest } from '../pool/router.js';
import { columnOf, standInFor, writeCommandResult } from '../relay/command-relay.js';
import { UnnamedStatement } from '../server/unnamed-statement.js';
import type { Session } from '../session/session.js';
import { Statement } from '../session/statement.js';
import { type Command, parseCommand } from '../sql/command.js';
import { shapeOf } from '../sql/shapes.js';
import { PoolCell } from '../stats/counters.js';
import { writeReadyForQuery, writeTextColumn } from '../wire/backend.js';
import { CompleteRequest } from '../wire/complete-request.js';
import type { Frame } from '../wire/frame.js';
import { Backend, Status } from '../wire/protocol.js';

const flight = new CompleteRequest();

/** Answers a command that a client with no server has sent whole. Returns undefined for anything else. */
export function takeCommand(client: RoutedClient, frame: Frame, pool: Pool): RoutedRequest | undefined {
  const { session, out } = client;
  if (!flight.read(frame)) return undefined;
  const { simple, described, textStart, textEnd } = flight;
  const { bytes } = frame;
  const named = textStart < 0;
  if (!named && !mayOpenCommand(bytes, textStart)) return undefined;
  const statement = named ? session.statements.get(flight.statementName) : undefined;
  const command = named ? statement?.command : parseCommand(bytes, textStart, textEnd, session.dialect);
  if (command === undefined) return undefined;
  const parsed = command.kind !== 'error' || !command.atParse;
  // A Bind with parameters, or an unknown format, is for a server to refuse.
  const format = simple || !parsed ? 0 : flight.plainBindFormat();
  if (format === undefined || format > 1) return undefined;
  const bound = !simple && parsed;

  const size = flight.end - flight.start;
  const shape = statement?.shape ?? shapeOf(bytes, textStart, textEnd, session.dialect);
  const startedAtMs = pool.runtime.now();
  const withdraw = pool.router.run(session, command, (outcome) => {
    pool.countAlone(shape, pool.runtime.now() - startedAtMs);
    if (typeof outcome !== 'string') pool.meter.add(PoolCell.Errors);
    if (bound && !named) out.begin(Backend.ParseComplete).end();
    if (bound) out.begin(Backend.BindComplete).end();
    if (simple ? typeof outcome === 'string' : bound && described)
      writeTextColumn(out, columnOf(command), format);
    if (typeof outcome === 'string') writeCommandResult(out, command, outcome);
    else outcome.write(out);
    writeReadyForQuery(out, Status.Idle);
    client.onAnswered(size, named ? 'kept' : bound ? unnamedFor(command, session) : undefined);
  });
  return { command: true, withdraw };
}

/** Spares the usual statement a second scan. A command behind a comment or white space is not missed. */
function mayOpenCommand(bytes: Buffer, at: number): boolean {
  const [first, second] = [(bytes[at] as number) | 0x20, (bytes[at + 1] as number) | 0x20];
  return first < 0x61 || (first === 0x77 && second === 0x61) || (first === 0x73 && second === 0x68);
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
