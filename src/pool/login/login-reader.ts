import type { OnAnswer } from '../../server/internal-query.js';
import { askByQuery } from '../../server/own-transaction.js';
import type { Server } from '../../server/server.js';
import {
  LOGIN_SOURCES,
  type LoginQuestion,
  type LoginReading,
  loginSql,
  READABLE_SQL,
  RESET_VALUES_SQL,
  readLogin,
  readResetValues,
} from '../../session/login-query.js';
import { type ErrorResponse, SqlState } from '../../wire/error-response.js';
import { toBytes } from '../../wire/protocol.js';

/** Puts the questions of session/login-query.ts to the servers of one user, and learns what that user may not read. */
export class LoginReader {
  private readable: ReadonlySet<string> | undefined;

  constructor(private readonly user: string) {}

  /** After an error, the reading says that nothing is known. `done` is called even if the server is lost. */
  read(server: Server, fresh: boolean, done: (reading: LoginReading, error?: ErrorResponse) => void): void {
    const { loginResult, origin, settings } = server;
    this.readable ??= new Set(LOGIN_SOURCES.filter((source) => source !== 'pg_authid' || origin.superuser));
    // SET LOCAL is not safe for this one: some minor releases lose the role when it ends.
    const reset = !fresh && (settings === undefined || settings.has('session_authorization'));
    if (reset) server.settings = undefined;
    const prefix = reset ? 'RESET SESSION AUTHORIZATION; RESET ROLE; SET LOCAL ROLE NONE; ' : '';

    const attempt = (mayNarrow: boolean): void => {
      const question: LoginQuestion = {
        user: toBytes(this.user),
        readable: this.readable ?? new Set(),
        password: loginResult.password,
        version: Number.parseInt(loginResult.reported.get('server_version') ?? '0', 10),
        fresh,
      };
      ask(server, prefix + loginSql(question), ({ rows, error }) => {
        if (error?.code !== SqlState.InsufficientPrivilege || !mayNarrow)
          return done(readLogin(error === undefined ? rows : [], question), error);
        this.narrow(server, prefix, () => attempt(false));
      });
    };
    attempt(true);
  }

  /** Gives none if they cannot be read. */
  readResetValues(server: Server, done: (values: [string, string][]) => void): void {
    if (!this.readable?.has('pg_settings')) {
      done([]);
      return;
    }
    ask(server, RESET_VALUES_SQL, ({ rows, error }) => {
      if (error?.code === SqlState.InsufficientPrivilege) this.narrow(server, '', () => done([]));
      else done(error === undefined ? readResetValues(rows) : []);
    });
  }

  private narrow(server: Server, prefix: string, done: () => void): void {
    ask(server, prefix + READABLE_SQL, ({ rows, error }) => {
      if (error === undefined || error.code === SqlState.InsufficientPrivilege)
        this.readable = new Set(rows.map(([source]) => source ?? ''));
      done();
    });
  }
}

function ask(server: Server, sql: string, onAnswer: OnAnswer): void {
  if (server.failure === undefined) askByQuery(server, sql, onAnswer, true);
  else onAnswer({ rows: [], error: server.failure });
}
