import { isUtf8 } from 'node:buffer';
import { BoundedCache } from '../sql/bounded-cache.js';
import { CONSISTENCY_SETTING, invalidConsistency, parseConsistency } from '../sql/command.js';
import { foldName } from '../sql/setting-names.js';
import { Refusal, SqlState } from '../wire/error-response.js';
import { toText } from '../wire/protocol.js';
import { RICH_PARAMETER } from '../wire/rich.js';
import { IDENTITY_SETTINGS, Settings } from './settings.js';

/**
 * Settings that SET cannot give the meaning they have at start-up. A role belongs here because RESET ROLE
 * must return to it, never to the wider rights of the user who logged in.
 */
const LOGIN_ONLY: ReadonlySet<string> = new Set([
  ...IDENTITY_SETTINGS,
  'ignore_system_indexes',
  'jit_debugging_support',
  'jit_profiling_support',
  'local_preload_libraries',
  'log_connections',
  'log_disconnections',
  'post_auth_delay',
  'seed',
  'session_preload_libraries',
  'temp_buffers',
  'transaction_deferrable',
  'transaction_isolation',
  'transaction_read_only',
]);

/** At start-up, the half of a DateStyle that is left out comes from the server's file. SET would keep the session's. */
const WHOLE_DATE_STYLE = /^\s*(?:iso|sql|postgres|german)\s*,\s*(?:dmy|mdy|ymd)\s*$/i;

/** In a start-up message these say who logs in where, and how. No setting has such a name. */
export const RESERVED_NAMES: readonly string[] = ['database', 'options', 'replication', 'user'];

const UNDEFINED_OBJECT = '42704';

/** Finds that one setting among switches that are otherwise left to the server. */
const RICH_OPTION = /(?:-c\s*|--)pgtether\.ready[_-]for[_-]query[_-]message=(\S*)/i;

/** What a client asked for when it connected. */
export interface StartupSettings {
  /** What a server must have been opened with to serve this client. */
  readonly login: Settings;
  /** What is applied on any such server, and what RESET returns to. */
  readonly portable: Settings;
  /** Whether it wants its facts in every ReadyForQuery. */
  readonly rich: boolean;
}

/** An application sends the same parameters with every connection. */
const MAX_KNOWN_STARTUPS = 512;
const MAX_KNOWN_STARTUP_BYTES = 256 * 1024;
const known = new BoundedCache<StartupSettings>(MAX_KNOWN_STARTUPS, MAX_KNOWN_STARTUP_BYTES);

/** `parameters` are those of the start-up message, less the ones that are not settings. */
export function startupSettings(parameters: ReadonlyMap<string, string>): StartupSettings {
  let key = '';
  for (const [name, value] of parameters) key += `${name}\0${value}\0`;
  let settings = known.get(key);
  if (settings === undefined) {
    settings = readSettings(parameters);
    known.set(key, settings);
  }
  return settings;
}

function readSettings(parameters: ReadonlyMap<string, string>): StartupSettings {
  // A server reads `options` first, so a parameter of the same name wins.
  const options = parameters.get('options') ?? '';
  const assignments = parseOptions(options);
  const given = [...(assignments ?? []), ...[...parameters].filter(([name]) => name !== 'options')];
  const byName = new Map(given.map(([name, value]) => [currentName(foldName(name)), value]));
  // Passed on in a server's start-up message, it would take the place of what the client has proved.
  const reserved = RESERVED_NAMES.find((name) => byName.has(name));
  if (reserved !== undefined)
    throw new Refusal(UNDEFINED_OBJECT, `unrecognized configuration parameter "${reserved}"`);
  const rich = asksForRich(byName.get(RICH_PARAMETER) ?? RICH_OPTION.exec(options)?.[1]);
  byName.delete(RICH_PARAMETER);
  const consistency = byName.get(CONSISTENCY_SETTING);
  if (consistency !== undefined && parseConsistency(consistency) === undefined) {
    throw new Refusal(SqlState.InvalidParameterValue, invalidConsistency(toText(consistency)));
  }
  const all = [...byName];

  // A role may lack the right to set what its user could, and SET takes only valid text.
  const hasRole = all.some(([name]) => IDENTITY_SETTINGS.includes(name));
  const travels = ([name, value]: [string, string]): boolean =>
    !LOGIN_ONLY.has(name) &&
    (name !== 'datestyle' || WHOLE_DATE_STYLE.test(value)) &&
    (!hasRole || name === 'application_name') &&
    isUtf8(Buffer.from(value, 'latin1'));
  const login = all.filter((entry) => !travels(entry));
  if (assignments === undefined) login.push(['options', options]);
  return { login: Settings.of(login), portable: Settings.of(all.filter(travels)), rich };
}

/** A server takes these old names, but lists the settings under the new ones. */
function currentName(name: string): string {
  if (name === 'sort_mem') return 'work_mem';
  return name === 'vacuum_mem' ? 'maintenance_work_mem' : name;
}

function asksForRich(value = 'plain'): boolean {
  if (/^(?:plain|rich)$/i.test(value)) return foldName(value) === 'rich';
  const message = `invalid value for parameter "${RICH_PARAMETER}": "${toText(value)}"`;
  throw new Refusal(SqlState.InvalidParameterValue, message);
}

/** Reads `-c name=value` and `--name=value`. With any other switch, the whole is left to the server. */
export function parseOptions(options: string): [string, string][] | undefined {
  const words = (options.match(/(?:\\.|[^ \t\n\v\f\r\\])+/gs) ?? []).map((word) =>
    word.replace(/\\(.)/gs, '$1'),
  );
  const assignments: [string, string][] = [];
  for (let word = words.shift(); word !== undefined; word = words.shift()) {
    if (word === '-c') word += words.shift() ?? '';
    const [, name, value] = /^-[c-]([^=]+)=(.*)$/s.exec(word) ?? [];
    if (name === undefined || value === undefined) return undefined;
    assignments.push([name.replaceAll('-', '_'), value]);
  }
  return assignments;
}
