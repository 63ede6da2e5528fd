/** The pooler's own statements. */

import { type Row, readDataRow } from '../wire/backend.js';
import { ErrorResponse, SqlState } from '../wire/error-response.js';
import type { Frame } from '../wire/frame.js';
import {
  NO_PARAMETER_TYPES,
  writeBind,
  writeClose,
  writeExecute,
  writeFlush,
  writeParse,
  writeQuery,
  writeSync,
} from '../wire/frontend.js';
import { Backend, Frontend, Target } from '../wire/protocol.js';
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
  writeQuery(server.out, sql);
  server.statements.unnamed = undefined;
  server.pending.push(Frontend.Query, 'pooler', new Collector().last(server, onAnswer));
}

/** Sends statements with no Sync, in a way that leaves the client's statements and portals alone. */
export function runAll(server: Server, statements: readonly string[], collector: Collector): void {
  for (const sql of statements) run(server, sql, 'pooler', collector, collector);
}

/** Runs a statement that has one parameter, as the unnamed one. */
export function askWith(server: Server, sql: string, value: string, onAnswer: OnAnswer): void {
  const { out, pending } = server;
  const collector = new Collector();
  server.statements.unnamed = undefined;
  writeParse(out, '', sql, NO_PARAMETER_TYPES);
  writeBind(out, '', '', [value]);
  // A second row is enough to show that there are too many.
  writeExecute(out, '', 2);
  for (const request of [Frontend.Parse, Frontend.Bind, Frontend.Execute])
    pending.push(request, 'pooler', collector);
  sync(server, 'pooler', collector.last(server, onAnswer));
}

/** Runs a statement that is kept prepared under this name, after parsing it if `sql` is given. */
export function askPrepared(server: Server, name: string, sql: string | undefined, onAnswer: OnAnswer): void {
  const { out, pending } = server;
  const collector = new Collector();
  if (sql !== undefined) {
    writeParse(out, name, sql, NO_PARAMETER_TYPES);
    pending.push(Frontend.Parse, 'pooler', collector);
  }
  writeBind(out, '', name);
  pending.push(Frontend.Bind, 'pooler', collector);
  writeExecute(out, '');
  pending.push(Frontend.Execute, 'pooler', collector);
  sync(server, 'pooler', collector.last(server, onAnswer));
}

/**
 * Runs statements that are kept among the server's shared ones. Each is kept under its text, since no client's statement
 * has a key without a zero byte.
 */
export function askShared(
  server: Server,
  queries: readonly { readonly sql: string; readonly values: readonly string[] }[],
  onAnswer: OnAnswer,
): void {
  const { out, pending, statements } = server;
  const collector = new Collector();
  for (const { sql, values } of queries) {
    let shared = statements.use(sql);
    if (shared === undefined) {
      shared = statements.add(sql);
      writeParse(out, shared.name, sql, NO_PARAMETER_TYPES);
      pending.push(Frontend.Parse, 'pooler', collector);
    }
    writeBind(out, '', shared.name, values);
    pending.push(Frontend.Bind, 'pooler', collector);
    writeExecute(out, '');
    pending.push(Frontend.Execute, 'pooler', collector);
  }
  const onAnswered: OnAnswer = (answer) => {
    // They may not have been parsed.
    if (answer.error !== undefined) for (const { sql } of queries) statements.abandon(sql);
    onAnswer(answer);
  };
  sync(server, 'pooler', collector.last(server, onAnswered));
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

function run(
  server: Server,
  sql: string,
  replyTo: ReplyTarget,
  last?: ReplyHandler,
  others?: ReplyHandler,
): void {
  const { out, pending } = server;
  // An error may have kept an earlier statement of this name from being closed.
  close(server, Target.Statement, OWN_NAME, replyTo, others);
  writeParse(out, OWN_NAME, sql, NO_PARAMETER_TYPES);
  pending.push(Frontend.Parse, replyTo, others);
  writeBind(out, OWN_NAME, OWN_NAME);
  pending.push(Frontend.Bind, replyTo, others);
  close(server, Target.Statement, OWN_NAME, replyTo, others);
  writeExecute(out, OWN_NAME);
  pending.push(Frontend.Execute, replyTo, last);
  close(server, Target.Portal, OWN_NAME, replyTo, others);
}

export function close(
  server: Server,
  target: number,
  name: string,
  replyTo: ReplyTarget,
  handler?: ReplyHandler,
): void {
  writeClose(server.out, target, name);
  server.pending.push(Frontend.Close, replyTo, handler);
}

/** Has the server fail, so that its transaction and segment do, and gives the client this error instead. */
export function fail(server: Server, error: ErrorResponse): void {
  writeBind(server.out, '', NO_SUCH_STATEMENT);
  server.pending.push(Frontend.Bind, 'errors', { onError: () => error });
}

/** Has the server's transaction fail, of which the client knows already. */
export function failQuietly(server: Server): void {
  writeBind(server.out, '', NO_SUCH_STATEMENT);
  server.pending.push(Frontend.Bind, 'pooler');
}

export function sync(server: Server, replyTo: ReplyTarget, handler?: ReplyHandler): void {
  writeSync(server.out);
  server.pending.push(Frontend.Sync, replyTo, handler);
  server.skipping = false;
}

export function flush(server: Server): void {
  writeFlush(server.out);
  server.pending.onFlush();
}
