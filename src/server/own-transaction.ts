/**
 * Runs the pooler's own statements so that nothing which a client or its role has set can make them fail.
 *
 * Where such settings are known, or once they have been in the way, the statements go in a block that lifts the
 * timeouts and leaves the role. The block's first statements still run under the timeout, so they may need several tries.
 */

import { hex, unhex } from '../session/custom-names.js';
import { Settings } from '../session/settings.js';
import { lift, timeoutsOf } from '../session/timeouts.js';
import type { Row } from '../wire/backend.js';
import { SqlState } from '../wire/error-response.js';
import { Status, Target } from '../wire/protocol.js';
import { type Answer, Collector, type OnAnswer, query, runAll } from './internal-query.js';
import type { Server } from './server.js';
import { OWN_NAME } from './statements.js';

/** How often a block is begun while a timeout ends it at once, and while what is in it is cancelled. */
export const MAX_TRIES = 100;
const MAX_CANCELLED_TRIES = 5;

const BEGIN = 'BEGIN ISOLATION LEVEL READ COMMITTED';
const LEAVE_ROLE = 'SET LOCAL ROLE NONE';
const ROLE_SETTINGS: readonly string[] = ['role', 'is_superuser'];
const ROLE_SQL = `SELECT ${ROLE_SETTINGS.map((name) => hex(`pg_catalog.current_setting('${name}')`)).join(', ')}`;

/** The errors that a session's settings can cause. A standby refuses SERIALIZABLE as not supported. */
const HINDRANCES: readonly string[] = [
  SqlState.QueryCanceled,
  SqlState.LockNotAvailable,
  SqlState.InsufficientPrivilege,
  SqlState.FeatureNotSupported,
];

export interface OwnAnswer extends Answer {
  /** The session's values of the settings that the statements did not see as they are. */
  readonly overridden: Settings;
}

/** Sends statements, the end of their segment included. */
type Send = (onAnswer: OnAnswer) => void;

/** Sends the statements that open a block. What it returns says how that went, once they have been answered. */
type Open = (server: Server) => () => Answer;

/**
 * Runs statements in a segment of their own, and leaves the client's statements and portals alone. Inside the client's
 * transaction, or behind other requests, they run under its settings. `inBlock` does not wait to see whether one is needed.
 */
export function ask(
  server: Server,
  statements: readonly string[],
  onAnswer: (answer: OwnAnswer) => void,
  inBlock = false,
): void {
  const send: Send = (done) => {
    const collector = new Collector();
    runAll(server, statements, collector);
    server.sendSync('pooler', collector.last(server, done));
  };
  askBy(server, send, onAnswer, inBlock);
}

/** As `ask`, for whatever `send` sends in the extended protocol. */
export function askBy(
  server: Server,
  send: Send,
  onAnswer: (answer: OwnAnswer) => void,
  inBlock = false,
): void {
  new OwnTransaction(server, openInSegment, send, onAnswer).start(inBlock);
}

/** As `ask`, with a simple Query, which destroys the unnamed statement. It must do no harm to run it twice. */
export function askByQuery(server: Server, sql: string, onAnswer: OnAnswer, inBlock = false): void {
  new OwnTransaction(server, openByQuery, (done) => query(server, sql, done), onAnswer).start(inBlock);
}

/** As `askByQuery`, always in a block, and with the values that this overrides. */
export function askOfNewServer(server: Server, sql: string, onAnswer: (answer: OwnAnswer) => void): void {
  const open: Open = () => sendAsQuery(server, recordingOpening(server));
  new OwnTransaction(server, open, (done) => query(server, sql, done), onAnswer).start(true);
}

class OwnTransaction {
  private tries = 0;
  private cancelledTries = 0;

  constructor(
    private readonly server: Server,
    private readonly open: Open,
    private readonly send: Send,
    private readonly onAnswer: (answer: OwnAnswer) => void,
  ) {}

  start(inBlock: boolean): void {
    const { server } = this;
    const free = this.mayTry && server.status === Status.Idle;
    if (free && (inBlock || server.hindered)) {
      this.tryInBlock();
      return;
    }
    this.send(({ rows, error }) => {
      if (free && this.mayTry && HINDRANCES.includes(error?.code ?? '')) this.tryInBlock();
      else this.onAnswer({ rows, error, overridden: Settings.NONE });
    });
  }

  private get mayTry(): boolean {
    return this.server.failure === undefined && this.server.pending.empty;
  }

  private tryInBlock(): void {
    const opening = this.open(this.server);
    let answer: Answer | undefined;
    this.send((given) => {
      answer = given;
    });
    this.end(({ error: last }) => {
      const { error: first, rows } = opening();
      const overridden = overriddenIn(rows, this.server);
      const error = first ?? answer?.error ?? last;
      const again =
        error?.code === SqlState.QueryCanceled &&
        this.mayTry &&
        ++this.tries < MAX_TRIES &&
        (first !== undefined || ++this.cancelledTries < MAX_CANCELLED_TRIES);
      if (again) this.tryInBlock();
      else this.onAnswer({ rows: answer?.rows ?? [], error, overridden });
    });
  }

  /** Goes in the same write, so that the server is never left idle in the block. It rolls back one that has failed. */
  private end(done: OnAnswer): void {
    const { server } = this;
    const collector = new Collector();
    // A statement that failed has left its portal.
    server.sendClose(Target.Portal, OWN_NAME, 'pooler');
    runAll(server, ['COMMIT'], collector);
    const onEnded: OnAnswer = (answer) => {
      if (answer.error === undefined || server.status === Status.Idle || server.failure !== undefined)
        done(answer);
      else if (this.mayTry && ++this.tries < MAX_TRIES) this.end(() => done(answer));
      else {
        server.close('error', `could not end a transaction of the pooler's: ${answer.error.message}`);
        done(answer);
      }
    };
    server.sendSync('pooler', collector.last(server, onEnded));
  }
}

/** It returns a row with the value of each timeout, and then one with those of `ROLE_SETTINGS`. */
function recordingOpening({ reported }: Server): string[] {
  return [
    BEGIN,
    ...timeoutsOf(reported).flatMap((name) => [`SHOW ${name}`, lift(name)]),
    ROLE_SQL,
    LEAVE_ROLE,
  ];
}

function overriddenIn(rows: readonly Row[], { reported }: Server): Settings {
  if (rows.length === 0) return Settings.NONE;
  const timeouts = timeoutsOf(reported);
  const values = rows.flat();
  return Settings.of([
    ...timeouts.map((name, at) => [name, values[at] ?? ''] as const),
    ...ROLE_SETTINGS.map((name, at) => [name, unhex(values[timeouts.length + at])] as const),
  ]);
}

/** If this fails, the server skips what follows. */
function openInSegment(server: Server): () => Answer {
  const collector = new Collector();
  runAll(server, recordingOpening(server), collector);
  return () => collector;
}

/** It takes no snapshot, so what follows may yet choose its isolation level. */
function openByQuery(server: Server): () => Answer {
  return sendAsQuery(server, [BEGIN, ...timeoutsOf(server.reported).map(lift), LEAVE_ROLE]);
}

/** A Query of its own, since a long text is parsed whole before its first statement could lift the timeout. */
function sendAsQuery(server: Server, statements: readonly string[]): () => Answer {
  let answer: Answer = { rows: [], error: undefined };
  query(server, statements.join('; '), (given) => {
    answer = given;
  });
  return () => answer;
}
