/** Runs the lookups of the catalog cache on a server, whatever its settings, and leaves its client's statements and portals alone. */

import { hex } from '../session/custom-names.js';
import { Settings } from '../session/settings.js';
import { CATALOGS_READ, LOOKUP_SETTINGS, type RunLookup, setLocally } from '../sql/catalog-queries.js';
import type { Row } from '../wire/backend.js';
import { Refusal } from '../wire/error-response.js';
import { Target } from '../wire/protocol.js';
import { Collector, type OnAnswer, runAll } from './internal-query.js';
import { applySettings, NO_SETUP } from './maintenance.js';
import { ask } from './own-transaction.js';
import type { Server } from './server.js';
import { OWN_NAME } from './statements.js';

const IN_TRANSACTION = { statement_timeout: "'0'", lock_timeout: "'0'", ...LOOKUP_SETTINGS };
const NAMES = Object.keys(IN_TRANSACTION);
const SURVEY = `SELECT ${[
  CATALOGS_READ.map((name) => `pg_catalog.has_table_privilege('pg_catalog.${name}', 'SELECT')`).join(' AND '),
  "pg_catalog.current_setting('transaction_isolation')",
  ...NAMES.map((name) => hex(`pg_catalog.current_setting('${name}')`)),
].join(', ')}`;

/** For a server that is idle. `inBlock` is as for `ask`. */
export function lookupsOn(server: Server, inBlock = false): RunLookup {
  return (statements) =>
    answerOf(server, (onAnswer) =>
      ask(server, [setLocally(LOOKUP_SETTINGS), ...statements], onAnswer, inBlock),
    );
}

/** The same, but first undoes its last client's session authorization, which may have fewer privileges than the user. */
export function lookupsAsUser(server: Server): RunLookup {
  return async (statements) => {
    if (server.settings?.has('session_authorization') ?? true)
      await answerOf(server, (onAnswer) => applySettings(server, NO_SETUP, onAnswer));
    return lookupsOn(server, server.settings !== Settings.NONE)(statements);
  };
}

/**
 * Lets `use` run lookups in the transaction that a client has open, in a block or not, and sends no Sync. An error would
 * abort that transaction, so the timeouts are lifted meanwhile, and nothing is tried that its role may not read.
 * `use` is told whether the transaction keeps one snapshot.
 */
export async function lookUpInTransaction(
  server: Server,
  use: (run: RunLookup, keepsSnapshot: boolean) => Promise<void>,
): Promise<void> {
  const run: RunLookup = (statements) =>
    answerOf(server, (onAnswer) => {
      const collector = new Collector();
      runAll(server, statements, collector);
      server.sendClose(Target.Portal, OWN_NAME, 'pooler', { onSettled: () => onAnswer(collector) });
      server.sendFlush();
    });
  const [[permitted, isolation, ...values] = []] = await run([SURVEY, setLocally(IN_TRANSACTION)]);
  const decoded = values.map(
    (value) =>
      `pg_catalog.convert_from(pg_catalog.decode('${value}', 'hex'), pg_catalog.getdatabaseencoding())`,
  );
  try {
    if (permitted === 't') await use(run, !isolation?.startsWith('read'));
  } finally {
    if (!server.skipping)
      await run([setLocally(Object.fromEntries(NAMES.map((name, at) => [name, decoded[at] ?? ''])))]);
  }
}

function answerOf(server: Server, start: (onAnswer: OnAnswer) => void): Promise<readonly Row[]> {
  return new Promise((resolve, reject) => {
    if (server.failure !== undefined) return reject(new Error(server.failure.message));
    start(({ rows, error }) => {
      if (error === undefined && server.failure === undefined) resolve(rows);
      else reject(error ? new Refusal(error.code, error.message) : new Error(server.failure?.message));
    });
  });
}
