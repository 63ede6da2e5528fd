/**
 * Reads the settings that a session of one user starts with on one host.
 *
 * That takes a connection of its own, for a moment. A pooled server has its clients' start-up parameters in place of
 * some, and the monitor has those of another role.
 */

import type { Pool } from '../../pool/pool.js';
import { type Answer, query } from '../../server/internal-query.js';
import type { Server } from '../../server/server.js';
import { ServerSet, type ServerSetListener } from '../../server/server-set.js';
import { literal } from '../../session/apply.js';
import { Settings } from '../../session/settings.js';
import { foldName } from '../../sql/setting-names.js';
import type { ErrorResponse } from '../../wire/error-response.js';
import type { Monitor } from './monitor.js';
import { instant } from './recovery-status.js';

const TIMEOUT_MS = 5_000;
const PARAMETERS = Settings.of([['application_name', 'pgtether monitor']]);

/** PostgreSQL's settings that can change the answer to a read which does not name them. */
const BEARING_SETTINGS: readonly string[] = [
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
const BEARING_SQL = `SELECT ${instant('pg_catalog.now()')}, ${BEARING_SETTINGS.map(currentSetting).join(', ')}`;

export interface HostSettings {
  /** When they were read, as an `instant` of the host's clock. */
  readonly readAt: string;
  /** Those that any read may depend on. */
  readonly bearing: ReadonlyMap<string, string>;
  /** Whether the settings of libraries are among them. */
  readonly hasLibraries: boolean;
  /** Those that were asked for: null if there is no such setting, and undefined if the user may not read it. */
  readonly named: ReadonlyMap<string, string | null | undefined>;
}

export class Survey implements ServerSetListener {
  private readonly servers: ServerSet;
  private done: ((outcome: HostSettings | string) => void) | undefined;
  private names: readonly string[] = [];
  private startedAtMs = 0;

  constructor(
    private readonly pool: Pool,
    { address }: Monitor,
  ) {
    const destination = { ...pool.spec.destination, address, connectQuery: undefined };
    this.servers = new ServerSet(pool.runtime, destination, this, { sessionFacts: 'probe' });
  }

  get connections(): number {
    return this.servers.size;
  }

  get underWay(): boolean {
    return this.done !== undefined;
  }

  /** Calls `done` with the settings, or with why they could not be read. */
  start(names: readonly string[], done: (outcome: HostSettings | string) => void): void {
    [this.names, this.done, this.startedAtMs] = [names, done, this.pool.runtime.now()];
    this.servers.credentials = this.pool.servers.credentials;
    this.servers.add(PARAMETERS);
  }

  tick(nowMs: number): void {
    this.servers.tick(nowMs);
    if (this.underWay && nowMs - this.startedAtMs > TIMEOUT_MS) this.stop('it does not answer');
  }

  stop(reason: string): void {
    this.servers.dropAll(reason);
  }

  vet(_server: Server, accept: () => void): void {
    accept();
  }

  onServerReady(server: Server): void {
    const bearing = new Map<string, string>();
    const named = new Map<string, string | null | undefined>();
    let hasLibraries = true;
    const onLibraries = ({ error }: Answer): void => {
      hasLibraries &&= error === undefined;
    };
    // Each has a transaction of its own, since it may be forbidden.
    for (const name of this.names)
      query(server, `SELECT ${currentSetting(name)}`, ({ rows }) => named.set(name, rows[0]?.[0]));
    query(server, LIBRARIES_SQL, onLibraries);
    query(server, LIBRARY_SETTINGS_SQL, (answer) => {
      onLibraries(answer);
      for (const [name, value] of answer.rows)
        if (name && !OBSERVING.test(name)) bearing.set(foldName(name), value ?? '');
    });
    query(server, BEARING_SQL, ({ rows, error }) => {
      const [readAt, ...values] = rows[0] ?? [];
      if (server.failure !== undefined) return;
      for (const [at, name] of BEARING_SETTINGS.entries()) bearing.set(name, values[at] ?? '');
      const { done } = this;
      this.done = undefined;
      server.close('its settings have been read');
      done?.(readAt ? { readAt, bearing, hasLibraries, named } : (error?.message ?? 'it gave no answer'));
    });
  }

  onServerRefused(_login: Settings, error: ErrorResponse): void {
    this.fail(error.message);
  }

  onServerGone(server: Server): void {
    this.fail(server.failure?.message ?? '');
  }

  onRoom(): void {}

  private fail(cause: string): void {
    const { done } = this;
    this.done = undefined;
    done?.(cause);
  }
}
