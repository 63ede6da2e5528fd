/**
 * The SQL that puts a client's settings on a server.
 *
 * It is plain ASCII and names pg_catalog throughout, so it reads the same under whatever encoding,
 * search_path and string syntax the server was left with. Values are bytes in the server's encoding.
 */

import type { Resets } from '../sql/analysis.js';
import { foldName } from '../sql/setting-names.js';
import { isAscii } from '../wire/protocol.js';
import { IDENTITY_SETTINGS, type Settings } from './settings.js';
import { lift } from './timeouts.js';

/** SET quotes each element of these lists, so it cannot be given one as a single string. */
const QUOTED_LISTS: ReadonlySet<string> = new Set([
  'local_preload_libraries',
  'search_path',
  'session_preload_libraries',
  'temp_tablespaces',
]);

const PLAIN_NAME = /^[a-z_]\w{0,62}(\.[a-z_]\w{0,62})*$/;

export function literal(value: string | null): string {
  if (value === null) return 'NULL';
  const escaped = value.replace(
    /[^ -~]|['\\]/g,
    (byte) => `\\x${byte.charCodeAt(0).toString(16).padStart(2, '0')}`,
  );
  return `E'${escaped}'`;
}

/** To set these takes a right to the object that they name, which may be the role's alone. */
const NAMING_OBJECTS: readonly string[] = ['default_text_search_config', 'temp_tablespaces'];

/** Whether the settings may need `asRole`. */
export function mayNeedRole(settings: Settings): boolean {
  const has = (name: string): boolean => settings.has(name);
  return IDENTITY_SETTINGS.some(has) && NAMING_OBJECTS.some(has);
}

/**
 * The statements that take a server from any settings to exactly these. In one Query, they do that or change nothing.
 * Settings are made with the rights of the user who logged in, but with `asRole`, those that name objects are not.
 * The timeouts in `lifted` stay off until the transaction ends.
 */
export function applyStatements(settings: Settings, asRole: boolean, lifted: readonly string[]): string[] {
  // A leftover role could forbid the other settings, and session_authorization clears role.
  const statements = ['RESET SESSION AUTHORIZATION', 'RESET ROLE', 'RESET ALL', ...lifted.map(lift)];
  const order = asRole ? [...IDENTITY_SETTINGS, ...NAMING_OBJECTS] : IDENTITY_SETTINGS;
  for (const [name, value] of [...settings].sort(([a], [b]) => order.indexOf(a) - order.indexOf(b))) {
    statements.push(QUOTED_LISTS.has(name) ? setConfig(name, value, false) : set(name, value, false));
    if (lifted.includes(name)) statements.push(lift(name));
  }
  return statements;
}

/** A statement of the pooler's that is worth keeping prepared, and its parameters. */
export interface OwnStatement {
  readonly sql: string;
  readonly values: readonly (string | null)[];
}

const MAX_CHANGES = 16;

const setConfigTexts = { local: [] as string[], lasting: [] as string[] };

/** The statement whose parameters are so many names and values in turn. */
export function setConfigStatement(count: number, scope: 'local' | 'lasting'): string {
  const texts = setConfigTexts[scope];
  texts[count] ??= `SELECT ${Array.from(
    { length: count },
    (_, at) => `pg_catalog.set_config($${2 * at + 1}, $${2 * at + 2}, ${scope === 'local'})`,
  ).join(', ')}`;
  return texts[count];
}

/**
 * One statement that takes a server from some settings to others, by setting only those that differ. Undefined where it
 * takes `applyStatements`. Parameters are read in whatever client_encoding the server has, so they must be ASCII.
 */
export function changeStatement(from: Settings, to: Settings): OwnStatement | undefined {
  if (from.has('session_authorization') || to.has('session_authorization') || mayNeedRole(to))
    return undefined;
  // The others are set with the rights of the user who logged in.
  const values: (string | null)[] = from.has('role') ? ['role', null] : [];
  for (const name of from.names()) if (name !== 'role' && !to.has(name)) values.push(name, null);
  for (const [name, value] of to) {
    if (name === 'role' || from.get(name) === value) continue;
    // A value may give only half of it, and the other half must not be the last client's.
    if (name === 'datestyle' && from.has(name)) values.push(name, null);
    values.push(name, value);
  }
  const role = to.get('role');
  if (role !== undefined) values.push('role', role);
  const count = values.length / 2;
  return count > 0 && count <= MAX_CHANGES && values.every((value) => value === null || isAscii(value))
    ? { sql: setConfigStatement(count, 'lasting'), values }
    : undefined;
}

/** Gives a custom setting that does not exist the empty value that it has once a session has set and reset it. */
export function defineStatement(name: string): string {
  const quoted = literal(name);
  return `SELECT pg_catalog.set_config(${quoted}, NULL, true) WHERE pg_catalog.current_setting(${quoted}, true) IS NULL`;
}

/** The statements that give the settings which a client has just reset their start-up values. */
export function restoreStatements(startup: Settings, resets: Resets): string[] {
  return [...startup]
    .filter(([name]) => resets.names.includes(name) !== resets.all)
    .map(([name, value]) => set(name, value, resets.local.includes(name)));
}

/** Prefers SET, which takes no snapshot and so can run inside a client's transaction. */
function set(name: string, value: string, local: boolean): string {
  if (!PLAIN_NAME.test(name)) return setConfig(name, value, local);
  const values = QUOTED_LISTS.has(name) ? splitIdentifiers(value) : [value];
  return `SET ${local ? 'LOCAL ' : ''}"${name.replaceAll('.', '"."')}" TO ${values.map(literal).join(', ')}`;
}

function setConfig(name: string, value: string, local: boolean): string {
  return `SELECT pg_catalog.set_config(${literal(name)}, ${literal(value)}, ${local})`;
}

function splitIdentifiers(list: string): string[] {
  const identifiers = Array.from(
    list.matchAll(/"((?:[^"]|"")*)"|[^ \t\n\f\r,]+/g),
    ([word, quoted]) => quoted?.replaceAll('""', '"') ?? foldName(word),
  );
  return identifiers.length > 0 ? identifiers : [''];
}
