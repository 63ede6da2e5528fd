/** Asks a new server which settings it has started with. */

import { type Answer, query } from '../../server/internal-query.js';
import type { Server } from '../../server/server.js';
import { literal } from '../../session/apply.js';
import { foldName } from '../../sql/setting-names.js';
import { instant } from './recovery-status.js';

/** PostgreSQL's settings that can change the answer to a read which does not name them. */
const IMPLICIT_SETTINGS: readonly string[] = [
  'array_nulls',
  'backslash_quote',
  'bytea_output',
  'client_encoding',
  'client_min_messages',
  'datestyle',
  'default_text_search_config',
  'default_transaction_isolation',
  'escape_string_warning',
  'extra_float_digits',
  'gin_fuzzy_search_limit',
  'intervalstyle',
  'lc_messages',
  'lc_monetary',
  'lc_numeric',
  'lc_time',
  'lo_compat_privileges',
  'lock_timeout',
  'quote_all_identifiers',
  'restrict_nonsystem_relation_kind',
  'row_security',
  'search_path',
  'standard_conforming_strings',
  'statement_timeout',
  'timezone',
  'timezone_abbreviations',
  'transaction_timeout',
  'transform_null_equals',
  'xmlbinary',
  'xmloption',
];

/** A library's setting is taken to bear on answers if a session can change it, unless it is about logs or statistics. */
const OBSERVING = /^(?:auto_explain|pg_stat_\w+|pgaudit|pgtether)\.|\.log(?:_|$)/;

/**
 * pg_settings lists a library's settings only once it is loaded, which validating one of its functions does.
 * Language 13 is C, and lower OIDs are the server's own.
 */
const LIBRARIES_SQL = `SELECT pg_catalog.fmgr_c_validator(pg_catalog.min(oid)) FROM pg_catalog.pg_proc
  WHERE oid OPERATOR(pg_catalog.>=) 12000::pg_catalog.oid AND prolang OPERATOR(pg_catalog.=) 13::pg_catalog.oid
  AND pg_catalog.has_function_privilege(oid, 'EXECUTE') GROUP BY probin`;
const LIBRARY_SETTINGS_SQL = `SELECT name, setting FROM pg_catalog.pg_settings
  WHERE pg_catalog.strpos(name, '.') OPERATOR(pg_catalog.>) 0 AND context OPERATOR(pg_catalog.~~) '%user'`;

const currentSetting = (name: string): string => `pg_catalog.current_setting(${literal(name)}, true)`;
const IMPLICIT_SQL = `SELECT ${instant('pg_catalog.now()')}, ${IMPLICIT_SETTINGS.map(currentSetting).join(', ')}`;

export interface HostSettings {
  /** When they were read, as an `instant` of the host's clock. */
  readonly readAt: string;
  /** Those that any read may depend on. */
  readonly implicit: ReadonlyMap<string, string>;
  /** Whether the settings of libraries are among them. */
  readonly hasLibraries: boolean;
  /** Those that were asked for: null if there is no such setting, and undefined if the user may not read it. */
  readonly named: ReadonlyMap<string, string | null | undefined>;
}

/** Calls `done` with the settings, these among them, or with why they could not be read. */
export function askSettings(
  server: Server,
  names: readonly string[],
  done: (outcome: HostSettings | string) => void,
): void {
  const implicit = new Map<string, string>();
  const named = new Map<string, string | null | undefined>();
  let hasLibraries = true;
  const onLibraries = ({ error }: Answer): void => {
    hasLibraries &&= error === undefined;
  };
  // Each has a transaction of its own, since it may be forbidden.
  for (const name of names)
    query(server, `SELECT ${currentSetting(name)}`, ({ rows }) => named.set(name, rows[0]?.[0]));
  query(server, LIBRARIES_SQL, onLibraries);
  query(server, LIBRARY_SETTINGS_SQL, (answer) => {
    onLibraries(answer);
    for (const [name, value] of answer.rows)
      if (name && !OBSERVING.test(name)) implicit.set(foldName(name), value ?? '');
  });
  query(server, IMPLICIT_SQL, ({ rows, error }) => {
    const [readAt, ...values] = rows[0] ?? [];
    for (const [at, name] of IMPLICIT_SETTINGS.entries()) implicit.set(name, values[at] ?? '');
    done(readAt ? { readAt, implicit, hasLibraries, named } : (error?.message ?? 'it gave no answer'));
  });
}
