/** Runs a probe, by whatever means the user has the privileges for. */

import { literal } from '../session/apply.js';
import { type CustomNames, unhex } from '../session/custom-names.js';
import { definedSql, listsSettings, Probe, type Subject } from '../session/probe.js';
import type { SessionState } from '../session/session-state.js';
import { DEFAULT_ISOLATION, isTimeout, lift, timeoutsOf } from '../session/timeouts.js';
import { Effect, type Effects } from '../sql/analysis.js';
import { foldName, isTransactionSetting } from '../sql/setting-names.js';
import { ErrorResponse, SqlState } from '../wire/error-response.js';
import { ask } from './own-transaction.js';
import type { Server } from './server.js';
import { SHARED_PREFIX } from './statements.js';

/** What a probe can do without. A row names each that the user may not read. */
const DENIED_SQL = `SELECT name FROM (VALUES
  ('pg_proc', pg_catalog.has_table_privilege('pg_catalog.pg_proc', 'SELECT')),
  ('pg_depend', pg_catalog.has_table_privilege('pg_catalog.pg_depend', 'SELECT')),
  ('pg_settings', pg_catalog.has_function_privilege('pg_catalog.pg_show_all_settings()', 'EXECUTE'))
  ) privileges (name, granted) WHERE NOT granted`;

type OnFacts = (outcome: SessionState | ErrorResponse) => void;

/** The server must be idle. */
export function probe(
  server: Server,
  kinds: Effects,
  subject: Subject,
  customNames: CustomNames,
  done: OnFacts,
): void {
  const run = (denied: readonly string[], onFacts: OnFacts): void =>
    withChangedSettings(server, kinds, subject, denied, onFacts, (changed) => {
      const question = new Probe(kinds, subject, SHARED_PREFIX, customNames, { denied, changed });
      ask(
        server,
        [question.sql],
        ({ rows, error, overridden }) => onFacts(error ?? question.read(rows, server.origin, overridden)),
        mayBeHindered(subject),
      );
    });

  run(server.denied, (first) => {
    if (!(first instanceof ErrorResponse) || first.code !== SqlState.InsufficientPrivilege)
      return done(first);
    const onDenied = (denied: readonly string[]): void =>
      run(denied, (second) => {
        // After SET SESSION AUTHORIZATION, they are not the privileges of the server's other clients.
        const settings = (second instanceof ErrorResponse ? undefined : second.settings) ?? subject.settings;
        if (!settings.has('session_authorization')) server.denied = denied;
        done(second);
      });
    ask(
      server,
      [DENIED_SQL],
      ({ rows, error }) => (error === undefined ? onDenied(rows.map(([name]) => name ?? '')) : done(first)),
      true,
    );
  });
}

/** Asks which of these custom settings exist. `done` gets undefined if the server does not say. */
export function askDefined(
  server: Server,
  names: readonly string[],
  done: (defined: ReadonlySet<string> | undefined) => void,
): void {
  ask(server, [definedSql(names)], ({ rows, error }) =>
    done(error === undefined ? new Set(rows.map(([, name]) => unhex(name))) : undefined),
  );
}

/** Whether statements that have yet to be probed for may have set what would be in the way. */
export function mayBeHindered({ dirty }: Pick<Subject, 'dirty'>): boolean {
  if (dirty.otherSettings) return true;
  return [...dirty.settingNames].some((name) => isTimeout(name) || name === DEFAULT_ISOLATION);
}

/**
 * Where pg_settings is needed and may not be read, finds the settings that a RESET ALL would change, and whether the
 * user may set them. Neither takes a privilege.
 */
function withChangedSettings(
  server: Server,
  kinds: Effects,
  subject: Subject,
  denied: readonly string[],
  fail: OnFacts,
  next: (changed: { names: readonly string[]; settable: boolean } | undefined) => void,
): void {
  if (!denied.includes('pg_settings') || !(kinds & Effect.Settings) || !listsSettings(subject.dirty)) {
    next(undefined);
    return;
  }
  const lifts = timeoutsOf(server.reported).map(lift);
  const statements = ['SHOW ALL', 'SAVEPOINT s', 'RESET ALL', ...lifts, 'SHOW ALL', 'ROLLBACK TO s'];
  ask(
    server,
    statements,
    ({ rows, error }) => {
      if (error !== undefined) return fail(error);
      const defaults = new Map(rows.map(([name, value]) => [name, value]));
      const names = rows
        .filter(([name, value]) => defaults.get(name) !== value)
        .map(([name]) => foldName(name ?? ''))
        .filter((name) => !isTransactionSetting(name));
      const doubtful = server.origin.superuser ? [] : names.filter((name) => !subject.startup.has(name));
      if (doubtful.length === 0) return next({ names, settable: true });
      const calls = doubtful
        .map(literal)
        .map((name) => `pg_catalog.set_config(${name}, pg_catalog.current_setting(${name}), true)`);
      ask(server, [`SELECT ${calls.join(', ')}`], (tried) => next({ names, settable: !tried.error }), true);
    },
    true,
  );
}
