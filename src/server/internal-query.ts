/** The pooler's own statements. */

import type { OwnStatement } from '../session/apply.js';
import { type Row, readDataRow } from '../wire/backend.js';
import { ErrorResponse, SqlState } from '../wire/error-response.js';
import type { Frame } from '../wire/frame.js';
import { Backend, Target } from '../wire/protocol.js';
import type { Outcome, ReplyHandler, ReplyTarget } from './reply-queue.js';
import type { Server } from './server.js';
import { NO_SUCH_STATEMENT, OWN_NAME } from './statements.js';

/** Of all the rows of one answer. Each counts for more than its bytes, as it does in memory. */
const MAX_ANSWER_BYTES = 256 * 1024 * 1024;
const ROW_OVERHEAD_BYTES = 64;

const TOO_LONG = ErrorResponse.of(
  'ERROR',
  SqlState.ProgramLimitExceeded,
  `the answer to one of the pooler's own statements is over ${MAX_ANSWER_BYTES} bytes`,
);

export interface Answer {
  readonly rows: readonly Row[];
  readonly error: ErrorResponse | undefined;
}

/** Called once, even if the server is lost. */
export type OnAnswer = (answer: Answer) => void;

export class Collector implements ReplyHandler, Answer {
  readonly rows: Row[] = [];
  error: ErrorResponse | undefined;
  private bytes = 0;

  onReply(frame: Frame): void {
    if (frame.type !== Backend.DataRow) return;
    this.bytes += frame.end - frame.start + ROW_OVERHEAD_BYTES;
    if (this.bytes <= MAX_ANSWER_BYTES) {
      this.rows.push(readDataRow(frame));
    } else {
      this.rows.length = 0;
      this.error ??= TOO_LONG;
    }
  }

  onError(error: ErrorResponse): ErrorResponse {
    this.error ??= error;
    return error;
  }

  /** A handler for the request that ends the exchange. */
  last(server: Server, onAnswer: OnAnswer): ReplyHandler {
    return {
      onReply: (frame) => this.onReply(frame),
      onError: (error) => this.onError(error),
      onSettled: (outcome: Outcome) => {
        if (outcome === 'skipped') {
          this.error =
            server.failure ?? ErrorResponse.of('FATAL', SqlState.ConnectionFailure, 'server was closed');
        }
        onAnswer(this);
      },
    };
  }
}

/** Sends a simple Query, which destroys the unnamed statement. */
export function query(server: Server, sql: string, onAnswer: OnAnswer): void {
  server.sendQuery(sql, 'pooler', new Collector().last(server, onAnswer));
}

/** Sends statements with no Sync, in a way that leaves the client's statements and portals alone. */
export function runAll(server: Server, statements: readonly string[], collector: Collector): void {
  for (const sql of statements) run(server, sql, 'pooler', collector, collector);
}

/** Runs a statement that has one parameter, as the unnamed one. */
export function askWith(server: Server, sql: string, value: string, onAnswer: OnAnswer): void {
  const collector = new Collector();
  server.sendParse('', sql, 'pooler', collector);
  server.sendBind('', '', 'pooler', collector, [value]);
  // A second row is enough to show that there are too many.
  server.sendExecute('', 'pooler', collector, 2);
  server.sendSync('pooler', collector.last(server, onAnswer));
}

/** Runs a statement that is kept prepared under this name, after parsing it if `sql` is given. */
export function askPrepared(server: Server, name: string, sql: string | undefined, onAnswer: OnAnswer): void {
  const collector = new Collector();
  if (sql !== undefined) server.sendParse(name, sql, 'pooler', collector);
  server.sendBind('', name, 'pooler', collector);
  server.sendExecute('', 'pooler', collector);
  server.sendSync('pooler', collector.last(server, onAnswer));
}

/**
 * Binds and executes a statement that is kept among the server's shared ones, and parses it first if need be. It is kept
 * under its text, since no client's statement has a key without a zero byte. `last` is the handler of the Execute.
 */
export function sendOwn(
  server: Server,
  sql: string,
  values: OwnStatement['values'],
  replyTo: ReplyTarget,
  last?: ReplyHandler,
  others?: ReplyHandler,
  portal = '',
): void {
  const { statements, journal } = server;
  let shared = statements.use(sql);
  if (shared === undefined) {
    shared = statements.add(sql);
    const handler = journal.record(() => statements.shared.delete(sql), others);
    server.sendParse(shared.name, sql, replyTo, handler);
  }
  server.sendBind(portal, shared.name, replyTo, others, values).bindsOwn = true;
  server.sendExecute(portal, replyTo, last);
}

/** Runs such statements in a segment of their own. */
export function askShared(server: Server, queries: readonly OwnStatement[], onAnswer: OnAnswer): void {
  const collector = new Collector();
  for (const { sql, values } of queries) sendOwn(server, sql, values, 'pooler', collector, collector);
  server.sendSync('pooler', collector.last(server, onAnswer));
}

/**
 * Runs a statement inside the open segment. `handler` learns whether it ran. Outside a transaction block, a Query
 * must not come next: PostgreSQL 18 takes an Execute to open a block that only a Sync ends.
 */
export function injectStatement(
  server: Server,
  sql: string,
  handler?: ReplyHandler,
  replyTo: ReplyTarget = 'errors',
): void {
  server.injectedSegment = server.pending.segment;
  run(server, sql, replyTo, handler, undefined);
}

/** As `injectStatement`, for one of a few texts that are worth keeping prepared. */
export function injectPrepared(server: Server, sql: string, handler?: ReplyHandler): void {
  server.injectedSegment = server.pending.segment;
  sendOwn(server, sql, [], 'errors', handler, undefined, OWN_NAME);
  server.sendClose(Target.Portal, OWN_NAME, 'errors');
}

function run(
  server: Server,
  sql: string,
  replyTo: ReplyTarget,
  last?: ReplyHandler,
  others?: ReplyHandler,
): void {
  // An error may have kept an earlier statement of this name from being closed.
  server.sendClose(Target.Statement, OWN_NAME, replyTo, others);
  server.sendParse(OWN_NAME, sql, replyTo, others);
  server.sendBind(OWN_NAME, OWN_NAME, replyTo, others);
  server.sendClose(Target.Statement, OWN_NAME, replyTo, others);
  server.sendExecute(OWN_NAME, replyTo, last);
  server.sendClose(Target.Portal, OWN_NAME, replyTo, others);
}

/** Has the server fail, so that its transaction and segment do, and gives the client this error instead. */
export function fail(server: Server, error: ErrorResponse): void {
  server.sendBind('', NO_SUCH_STATEMENT, 'errors', { onError: () => error });
}

/** Has the server's transaction fail, of which the client knows already. */
export function failQuietly(server: Server): void {
  server.sendBind('', NO_SUCH_STATEMENT, 'pooler');
}
