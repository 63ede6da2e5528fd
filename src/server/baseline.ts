/** What login triggers and connect_query leave on a new server, before any client has used it. */

import type { Log } from '../io/log.js';
import { literal } from '../session/apply.js';
import { NO_CUSTOM_NAMES } from '../session/custom-names.js';
import { DirtyFlags } from '../session/dirty-flags.js';
import { TEMP_SCHEMA } from '../session/history.js';
import { ORIGIN_SQL, readOrigin } from '../session/probe.js';
import { pinReasons, type SessionState } from '../session/session-state.js';
import { Settings } from '../session/settings.js';
import { Effect } from '../sql/analysis.js';
import { ErrorResponse, SqlState } from '../wire/error-response.js';
import { Status, toBytes } from '../wire/protocol.js';
import { query } from './internal-query.js';
import { askByQuery } from './own-transaction.js';
import { probe } from './probing.js';
import type { Server } from './server.js';

/** Code that may leave what a probe cannot find: a setting under a computed name, or state that has no view. */
const BEYOND_PROBES = String.raw`\mexecute\M|set_config"?\s*\((?!\s*'[\w.]+'\s*,)|\m(setseed|dblink_connect\w*)"?\s*\(|\mload\s+'`;

/** Has a row if a login trigger, or a function that it names, has such code or is not in SQL or PL/pgSQL. */
const BEYOND_PROBES_SQL = `SET LOCAL search_path = pg_catalog, pg_temp;
  WITH RECURSIVE reached AS (
    SELECT p.oid, prolang, prosrc FROM pg_proc p JOIN pg_event_trigger ON evtfoid = p.oid
      WHERE evtevent = 'login' AND evtenabled <> 'D'
    UNION SELECT p.oid, p.prolang, p.prosrc FROM reached JOIN pg_proc p
      ON p.oid >= 16384 AND p.provolatile = 'v' AND strpos(lower(reached.prosrc), lower(p.proname)) > 0)
  SELECT FROM reached JOIN pg_language l ON l.oid = prolang
    WHERE lanname NOT IN ('sql', 'plpgsql') OR prosrc = '' OR prosrc ~* ${literal(BEYOND_PROBES)} LIMIT 1`;

/** Finds the server's starting state. Unless triggers are `certain` to have run, it has one only if something is found. */
export function readStartingState(server: Server, certain: boolean, done: () => void): void {
  const read = (unseen: boolean): void =>
    readLeftovers(server, '', (facts) => {
      const found = facts instanceof ErrorResponse ? undefined : facts;
      const settings = found?.settings ?? Settings.NONE;
      const held = (found?.held ?? 0) | (unseen || (certain && found === undefined) ? Effect.Settings : 0);
      if (certain || held !== 0 || settings.size > 0) {
        server.starting = { settings, held };
        server.settings = undefined;
        server.history.addNamesIn(settings);
        server.history.sequences = server.history.plans = 'foreign';
        if (found?.tempSchema) server.history.add(TEMP_SCHEMA);
      }
      done();
    });
  correctOrigin(server, () => {
    if (!certain || server.facts !== undefined) read(false);
    else
      askByQuery(
        server,
        BEYOND_PROBES_SQL,
        ({ rows, error }) => read(error !== undefined || rows.length > 0),
        true,
      );
  });
}

/** The origin that was read first had the triggers' role and settings in it. */
function correctOrigin(server: Server, done: () => void): void {
  const resets = `RESET SESSION AUTHORIZATION; RESET ROLE; RESET ALL; SET LOCAL statement_timeout = 0`;
  query(server, `BEGIN; ${resets}; ${ORIGIN_SQL}`, ({ rows, error }) => {
    if (error !== undefined)
      server.close('error', `could not read its role: ${error.message}`, error.asFatal());
    else server.origin = { ...readOrigin(rows, Settings.NONE), limits: server.origin.limits };
  });
  query(server, 'ROLLBACK', ({ error }) =>
    error === undefined ? done() : server.close('error', `could not roll back: ${error.message}`),
  );
}

/**
 * Runs connect_query on a new server, and keeps what it set, to give that again whenever the server's settings are reset.
 * Any other session state would be gone after the first client, so the server is refused for it.
 */
export function runConnectQuery(server: Server, text: string, log: Log, done: () => void): void {
  const sql = toBytes(text);
  const { starting } = server;
  const refuse = (cause: string): void =>
    server.close(
      'session state',
      cause,
      ErrorResponse.of('FATAL', SqlState.FeatureNotSupported, `connect_query ${cause}`),
    );
  const keep = (facts: SessionState): void => {
    const left = pinReasons(facts.held & ~(starting?.held ?? 0));
    if (left.length > 0) {
      refuse(`left what clients cannot share: ${left.join(', ')}`);
      return;
    }
    const own = [...(facts.settings ?? [])].filter(([name, value]) => starting?.settings.get(name) !== value);
    server.baseline = Settings.of(own);
    server.history.sequences = 'foreign';
    server.setSettings(Settings.NONE);
    if (starting !== undefined) server.settings = undefined;
    done();
  };

  query(server, sql, ({ error }) => {
    if (error !== undefined) log.warn({ cause: error.message }, 'connect_query failed');
    if (server.status !== Status.Idle) return refuse('left a transaction open');
    readLeftovers(server, sql, (facts) =>
      facts instanceof ErrorResponse
        ? refuse(`left a session that cannot be read: ${facts.message}`)
        : keep(facts),
    );
  });
}

/** `sql` has just run, and may name custom settings. Nothing is called for a server that is lost. */
function readLeftovers(
  server: Server,
  sql: string,
  done: (facts: SessionState | ErrorResponse) => void,
): void {
  if (server.failure !== undefined) return;
  if (server.facts !== undefined) {
    done(server.facts.toFacts(Settings.NONE, server.origin));
    return;
  }
  const dirty = new DirtyFlags();
  dirty.addEverything();
  dirty.guessNames(sql);
  const subject = {
    dirty,
    settings: Settings.NONE,
    startup: Settings.NONE,
    held: 0,
    unnamedSettings: false,
  };
  probe(server, dirty.effects, subject, NO_CUSTOM_NAMES, (outcome) => {
    if (server.failure === undefined) done(outcome);
  });
}
