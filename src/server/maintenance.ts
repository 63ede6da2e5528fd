/** What a server does between clients. Each function calls `done` when the server is fit for use, or closes it. */

import { applyStatements, defineStatement, mayNeedRole } from '../session/apply.js';
import { libraryOf } from '../session/history.js';
import { ORIGIN_SQL, readOrigin } from '../session/probe.js';
import type { Session } from '../session/session.js';
import { Settings } from '../session/settings.js';
import { DEFAULT_ISOLATION, hinders, timeoutsOf } from '../session/timeouts.js';
import { type ErrorResponse, SqlState } from '../wire/error-response.js';
import { Status, toBytes } from '../wire/protocol.js';
import { type OnAnswer, query } from './internal-query.js';
import { askByQuery, askOfNewServer, MAX_TRIES } from './own-transaction.js';
import type { Server } from './server.js';

/** What a server is set up for. */
export type Setup = Pick<Session, 'startup' | 'settings' | 'traces'>;

export const NO_SETUP: Setup = { startup: Settings.NONE, settings: Settings.NONE, traces: Settings.NONE };

/** Those that a server has refused until the role was set first. */
const needingRole = new WeakSet<Settings>();

function hasSettings({ settings, reliesOnStartup }: Server, setup: Setup): boolean {
  return settings === setup.settings && (reliesOnStartup === undefined || reliesOnStartup === setup.startup);
}

export function isSetUp(server: Server, setup: Setup): boolean {
  const { history } = server;
  if (!hasSettings(server, setup) || history.plans === 'foreign') return false;
  return history.covers(setup.traces) && !discardsSequencesNow(server, server.hindered);
}

/** Ahead of the client's statement, that would run under the client's timeouts. */
function discardsSequencesNow({ history, home }: Server, hindered: boolean): boolean {
  return hindered && history.sequences === 'foreign' && !home.catalog.sparesSequences;
}

/**
 * Gives a server exactly these settings, defines the session's custom names, and discards plans that a stranger made
 * otherwise. Or it reports an error, and leaves the server with unknown settings.
 */
export function applySettings(server: Server, setup: Setup, onAnswer: OnAnswer): void {
  const { startup, settings, traces } = setup;
  const { history, statements, baseline } = server;
  const asRole = needingRole.has(settings);
  const discardsPlans = history.plans === 'foreign';
  const hindered = server.hindered || hinders(settings);
  const discardsSequences = discardsSequencesNow(server, hindered);
  const lacking = history.lacking(traces);
  // A library that has been loaded has had its say on which of its names exist.
  const sql = lacking
    .filter((name) => !settings.has(name) && !history.has(libraryOf(name)))
    .map(defineStatement);
  if (!hasSettings(server, setup)) {
    const all = baseline === Settings.NONE ? settings : Settings.of([...baseline, ...settings]);
    // A start-up value that the server was opened with is not set again.
    const given = ([name, value]: [string, string]): boolean =>
      server.login.get(name) === value && startup.get(name) === value;
    const needed = server.login.size === 0 ? all : Settings.of([...all].filter((entry) => !given(entry)));
    // Before all else, so that no leftover role or timeout bears on the rest.
    sql.unshift(...applyStatements(needed, asRole, hindered ? timeoutsOf(server.reported) : []));
    server.hiddenSettings = false;
    server.reliesOnStartup = needed.size < all.size ? startup : undefined;
  }
  if (statements.needsDeallocating) {
    statements.clear();
    sql.unshift('DEALLOCATE ALL');
  }
  if (discardsPlans) sql.unshift('DISCARD PLANS');
  if (discardsSequences) sql.unshift('DISCARD SEQUENCES');
  for (const name of lacking) history.add(name);
  history.addNamesIn(settings);
  server.settings = undefined;
  const onApplied: OnAnswer = (answer) => {
    server.newlyReported.clear();
    if (answer.error?.code === SqlState.InsufficientPrivilege && !asRole && mayNeedRole(settings)) {
      needingRole.add(settings);
      applySettings(server, setup, (second) => {
        if (second.error !== undefined) needingRole.delete(settings);
        onAnswer(second);
      });
      return;
    }
    if (answer.error === undefined) server.setSettings(settings);
    if (answer.error === undefined && discardsPlans) onPlansDiscarded(server);
    if (answer.error === undefined && discardsSequences) history.sequences = 'none';
    // There is no telling which of them it has defined.
    if (answer.error !== undefined && lacking.length > 0) server.stale = true;
    onAnswer(answer);
  };
  askByQuery(server, sql.join('; '), onApplied, hindered);
}

/** The server will read each of its statements again, under whatever settings it then has. */
export function onPlansDiscarded({ history, statements }: Server): void {
  history.plans = 'none';
  for (const [key, { displaced }] of [...statements.shared]) if (displaced) statements.abandon(key);
}

/** Ends a transaction that has done nothing. `block` says whether it has had a BEGIN. */
export function rollBack(server: Server, block: boolean, done: () => void): void {
  server.sendSync('pooler', { onSettled: () => block || done() });
  if (!block) return;
  query(server, 'ROLLBACK', ({ error }) =>
    error === undefined ? done() : server.close('error', `could not roll back: ${error.message}`),
  );
}

export function learnOrigin(server: Server, done: () => void): void {
  askOfNewServer(server, ORIGIN_SQL, ({ rows, error, overridden }) => {
    if (error !== undefined)
      return server.close('error', `could not read its role: ${error.message}`, error.asFatal());
    server.origin = readOrigin(rows, overridden);
    server.hindered = hinders(server.origin.limits);
    done();
  });
}

/** Removes all that a departed client left. */
export function cleanUp(server: Server, done: () => void, tries = 1): void {
  // DISCARD ALL cannot run in a block, so what could be in its way is set aside for the session, which it resets.
  const unhinder = [
    ...timeoutsOf(server.reported).map((name) => `SET ${name} TO '0'`),
    `SET ${DEFAULT_ISOLATION} TO 'read committed'`,
  ].join('; ');
  // Some minor releases let DISCARD ALL clear a role that was given at start-up.
  const statements = [
    ...(server.status === Status.Idle ? [] : ['ROLLBACK']),
    unhinder,
    'DISCARD ALL',
    'RESET ROLE',
  ];
  let failure: ErrorResponse | undefined;
  server.draws?.lose();
  for (const sql of statements) {
    query(server, sql, ({ error }) => {
      failure ??= error;
      if (sql !== statements.at(-1) || server.failure !== undefined) return;
      if (failure?.code === SqlState.QueryCanceled && tries < MAX_TRIES)
        return cleanUp(server, done, tries + 1);
      if (failure !== undefined)
        return server.close('error', `could not clean up after a client: ${failure.message}`);
      if (server.facts?.held) return server.close('session state');
      server.statements.clear();
      server.setSettings(Settings.NONE);
      if (server.baseline !== Settings.NONE) server.settings = undefined;
      server.hiddenSettings = false;
      server.reliesOnStartup = undefined;
      server.history.sequences = 'none';
      onPlansDiscarded(server);
      done();
    });
  }
}

/** Runs server_reset_query at the end of a session. Whatever that is, nothing is left for the next client. */
export function resetServer(server: Server, done: () => void): void {
  const { config, log } = server.home.runtime;
  if (!/^\s*(discard\s+all)?[\s;]*$/i.test(config.serverResetQuery)) {
    if (server.status !== Status.Idle) query(server, 'ROLLBACK', () => {});
    query(server, toBytes(config.serverResetQuery), ({ error }) => {
      if (error !== undefined) log.warn({ cause: error.message }, 'server_reset_query failed');
      if (server.failure === undefined) cleanUp(server, done);
    });
  } else cleanUp(server, done);
}

export function checkServer(server: Server, sql: string, done: () => void): void {
  query(server, toBytes(sql), ({ error }) => {
    // A server that can say that the last client's timeout has passed is alive.
    const timedOut = server.hindered && error?.code === SqlState.QueryCanceled;
    if ((error !== undefined && !timedOut) || server.status !== Status.Idle)
      server.close('error', `server_check_query failed: ${error?.message ?? 'it left a transaction open'}`);
    else done();
  });
}
