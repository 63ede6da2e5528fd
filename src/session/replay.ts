/**
 * The SQL that puts a client's settings on a server.
 *
 * It is plain ASCII and names pg_catalog throughout, so it reads the same under whatever encoding,
 * search_path and string syntax the server was left with. Values are bytes in the server's encoding.
 */

import type { Resets } from '../sql/analysis.js';
import { foldName } from '../sql/setting-names.js';
import { IDENTITY_SETTINGS, type Settings } from './settings.js';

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

/** One Query that takes a server from any settings to exactly these, or fails and changes nothing. */
export function replaySql(settings: Settings): string {
  // A leftover role could forbid the other settings, and session_authorization clears role.
  const statements = ['RESET SESSION AUTHORIZATION', 'RESET ROLE', 'RESET ALL'];
  const rank = (name: string): number => IDENTITY_SETTINGS.indexOf(name);
  for (const [name, value] of [...settings].sort(([a], [b]) => rank(a) - rank(b))) {
    statements.push(QUOTED_LISTS.has(name) ? setConfig(name, value, false) : set(name, value, false));
  }
  return statements.join('; ');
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
