/**
 * Asks a server what a login depends on.
 *
 * Any user must be able to, on a server with any client's settings. So the question is made of parts, and one that needs
 * what the user may not read is left out. Names and values come in hex, which no client_encoding alters.
 */

import { foldName } from '../sql/setting-names.js';
import type { Row } from '../wire/backend.js';
import { literal } from './apply.js';
import { hex, unhex } from './custom-names.js';
import { Settings } from './settings.js';

/** The catalogs and functions that a part may need. */
export const LOGIN_SOURCES = [
  'pg_roles',
  'pg_authid',
  'pg_auth_members',
  'pg_parameter_acl',
  'pg_database',
  'pg_db_role_setting',
  'pg_event_trigger',
  'pg_settings',
  'pg_control_system()',
  'pg_stat_get_tuples_updated(oid)',
] as const;

export type LoginSource = (typeof LOGIN_SOURCES)[number];

/** These run in a transaction of the pooler's own, which sets the role and the timeouts aside. */
const PROLOGUE = 'SET LOCAL search_path = pg_catalog, pg_temp; SET LOCAL jit = off; ';

const PG_AUTHID_OID = 1260;

/** It has a row for each source that the user may read. */
export const READABLE_SQL: string =
  PROLOGUE +
  LOGIN_SOURCES.map((source) => {
    const [kind, right] = source.endsWith(')') ? ['function', 'EXECUTE'] : ['table', 'SELECT'];
    const object = kind === 'table' ? `to_regclass('${source}')` : `'${source}'`;
    return `SELECT '${source}' WHERE has_${kind}_privilege(${object}, '${right}')`;
  }).join(' UNION ALL ');

export interface LoginQuestion {
  /** A byte string. */
  readonly user: string;
  readonly readable: ReadonlySet<string>;
  /** Whether the server asks the user for a password. */
  readonly password: boolean;
  readonly version: number;
  /** Whether to ask for what only a new server needs to tell. */
  readonly fresh: boolean;
}

export interface LoginReading {
  /** Changes with whatever a login to this host depends on, its files aside. */
  readonly stamp: string;
  /** The part of that which changes with the roles and parameters that a start-up packet may name. */
  readonly grants: string;
  /** When this backend last read the files. A new one has the postmaster's time. */
  readonly loadedAt: string;
  readonly cluster: string;
  readonly role: string;
  readonly superuser: string;
  readonly defaults: Settings | undefined;
  /** Whether a connection limit of 0 keeps everyone out. */
  readonly closed: boolean;
  /** Whether there are login triggers, or undefined if the user may not know. */
  readonly triggers: boolean | undefined;
}

export function loginSql({ user, readable, password, version, fresh }: LoginQuestion): string {
  const role = `to_regrole(quote_ident(${literal(user)}::name))::oid`;
  const database = 'pg_database WHERE datname = current_database()';
  const parts = [
    `SELECT 'login', ${role}::text, pg_is_in_recovery()::text`,
    `SELECT 'loaded', extract(epoch FROM pg_conf_load_time())::text, ''`,
    `SELECT 'connect', has_database_privilege(${role}, current_database(), 'CONNECT')::text, ''`,
  ];
  const add = (sql: string, ...needs: LoginSource[]): void => {
    if (needs.every((source) => readable.has(source))) parts.push(sql);
  };
  add(
    `SELECT 'role', rolsuper::text, concat_ws(' ', rolcanlogin, rolvaliduntil < now()) FROM pg_roles WHERE oid = ${role}`,
    'pg_roles',
  );
  add(`SELECT 'limit', rolconnlimit::text, 'role' FROM pg_roles WHERE oid = ${role}`, 'pg_roles');
  add(`SELECT 'limit', datconnlimit::text, datallowconn::text FROM ${database}`, 'pg_database');
  const grants = `SELECT 'grants', count(*)::text, sum(xmin::text::int8)::text FROM`;
  add(`${grants} pg_auth_members`, 'pg_auth_members');
  if (version >= 15) add(`${grants} pg_parameter_acl`, 'pg_parameter_acl');
  // A login passes over a default role that the user may not take.
  const mayTake = `pg_has_role(${role}, to_regrole(quote_ident(substr(entry, 6))), '${version >= 16 ? 'SET' : 'MEMBER'}')`;
  add(
    `SELECT 'default', concat((setrole <> 0)::int, (setdatabase <> 0)::int), ${hex('entry')} ` +
      `FROM pg_db_role_setting, unnest(setconfig) entry ` +
      `WHERE setrole IN (0, ${role}) AND setdatabase IN (0, (SELECT oid FROM ${database})) ` +
      `AND CASE WHEN entry LIKE 'role=%' AND entry <> 'role=none' THEN ${mayTake} ELSE true END`,
    'pg_db_role_setting',
    'pg_database',
  );
  if (version >= 17) {
    add(
      `SELECT 'trigger', oid::text, xmin::text FROM pg_event_trigger WHERE evtevent = 'login' AND evtenabled <> 'D'`,
      'pg_event_trigger',
    );
  }
  if (password && readable.has('pg_authid')) {
    add(`SELECT 'password', xmin::text, '' FROM pg_authid WHERE oid = ${role}`);
  } else if (password && version >= 15) {
    // It is all that others can see of a new password. Before 15, reading it takes a wait for the collector.
    add(
      `SELECT 'password', pg_stat_get_tuples_updated(${PG_AUTHID_OID})::text, ''`,
      'pg_stat_get_tuples_updated(oid)',
    );
  }
  if (fresh)
    add(`SELECT 'cluster', system_identifier::text, '' FROM pg_control_system()`, 'pg_control_system()');
  return PROLOGUE + parts.join(' UNION ALL ');
}

/** With no rows, nothing is known. */
export function readLogin(rows: readonly Row[], { readable, version }: LoginQuestion): LoginReading {
  const ofKind = (wanted: string): Row[] => rows.filter(([kind]) => kind === wanted);
  const first = (kind: string): string => ofKind(kind)[0]?.[1] ?? '';
  const knows = (source: LoginSource): boolean => rows.length > 0 && readable.has(source);
  // The role's default comes before the database's, and one for both before either.
  const entries = ofKind('default')
    .sort((a, b) => Number(a[1]) - Number(b[1]))
    .map(([, , entry]) => /^([^=]*)=(.*)$/s.exec(unhex(entry)) ?? [])
    .map(([, name = '', value = '']) => [foldName(name), value] as const);
  const stamped = rows.filter(([kind]) => kind !== 'loaded' && kind !== 'cluster');
  return {
    stamp: stamped.map(String).sort().join(';'),
    grants: ofKind('grants').join(';'),
    loadedAt: first('loaded'),
    cluster: first('cluster'),
    role: first('login'),
    superuser: first('role'),
    defaults: knows('pg_db_role_setting') && knows('pg_database') ? Settings.of(entries) : undefined,
    closed: ofKind('limit').some(([, limit]) => limit === '0'),
    triggers: version < 17 || knows('pg_event_trigger') ? ofKind('trigger').length > 0 : undefined,
  };
}

/** A start-up parameter hides the reset value that other sessions have. */
export const RESET_VALUES_SQL: string =
  `${PROLOGUE}SELECT 'reset value', ${hex('name')}, ${hex('reset_val')} FROM pg_settings ` +
  `WHERE source <> 'client' AND (context = 'user' OR context = 'superuser' AND current_setting('is_superuser')::bool)`;

export function readResetValues(rows: readonly Row[]): [string, string][] {
  return rows.map(([, name, value]) => [foldName(unhex(name)), unhex(value)]);
}
