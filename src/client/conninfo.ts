/** libpq's connection parameters, from the places where libpq finds them. */

import { ConfigError, type Place } from '../config/config-error.js';
import { didYouMean } from '../config/suggestion.js';
import { isConnectionUrl, parseUrl } from '../config/url-grammar.js';
import type { Environment } from './environment.js';
import { readService } from './service-file.js';

/** Each with the variable that gives its default. */
const VARIABLES = {
  host: 'PGHOST',
  hostaddr: 'PGHOSTADDR',
  port: 'PGPORT',
  dbname: 'PGDATABASE',
  user: 'PGUSER',
  password: 'PGPASSWORD',
  passfile: 'PGPASSFILE',
  service: 'PGSERVICE',
  connect_timeout: 'PGCONNECT_TIMEOUT',
  client_encoding: 'PGCLIENTENCODING',
  options: 'PGOPTIONS',
  application_name: 'PGAPPNAME',
  fallback_application_name: '',
  keepalives: '',
  keepalives_idle: '',
  sslmode: 'PGSSLMODE',
  sslnegotiation: 'PGSSLNEGOTIATION',
  sslcert: 'PGSSLCERT',
  sslkey: 'PGSSLKEY',
  sslpassword: '',
  sslrootcert: 'PGSSLROOTCERT',
  sslcrl: 'PGSSLCRL',
  sslsni: 'PGSSLSNI',
  ssl_min_protocol_version: 'PGSSLMINPROTOCOLVERSION',
  ssl_max_protocol_version: 'PGSSLMAXPROTOCOLVERSION',
  channel_binding: 'PGCHANNELBINDING',
  gssencmode: 'PGGSSENCMODE',
  target_session_attrs: 'PGTARGETSESSIONATTRS',
  load_balance_hosts: 'PGLOADBALANCEHOSTS',
  min_protocol_version: 'PGMINPROTOCOLVERSION',
  max_protocol_version: 'PGMAXPROTOCOLVERSION',
} as const;

/** They ask for checks that are not made here, so going on would be unsafe. */
const REFUSED_VARIABLES = ['PGREQUIREAUTH', 'PGREQUIREPEER', 'PGREQUIRESSL', 'PGSSLCERTMODE', 'PGSSLCRLDIR'];

const MODES: readonly string[] = [
  'sslmode',
  'sslnegotiation',
  'channel_binding',
  'gssencmode',
  'target_session_attrs',
];

export type Keyword = keyof typeof VARIABLES;
export type Conninfo = { readonly [Key in Keyword]?: string | number | undefined };

export const KEYWORDS = Object.keys(VARIABLES) as readonly Keyword[];
export const CONNINFO_PLACE: Place = { file: 'connection parameters' };

const PAIR = /\s*([^\s=]+)\s*=\s*(?:'((?:[^'\\]|\\.)*)'|(?!')((?:[^\s\\]|\\.)*))/sy;

/** Values that errors and traces repeat, and the signs that a password has strayed into one. */
const REPEATED: readonly Keyword[] = ['host', 'dbname', 'user', 'service', 'application_name'];
const LIKE_URL = /^\s*["']?[\w+:]+:\/[^@]*@|:\/\//;
const LIKE_PASSWORD = /password\s*=/i;

/** What is given wins over a service, and that over the environment. */
export function gatherConninfo(given: string | Conninfo, env: Environment): Map<Keyword, string> {
  const refused = REFUSED_VARIABLES.find((name) => env[name]);
  if (refused !== undefined) throw new ConfigError(CONNINFO_PLACE, `${refused} is set, and is not supported`);
  const stated = typeof given === 'string' ? parseConninfo(given) : entriesOf(given);
  const fromEnvironment = KEYWORDS.flatMap((key) => {
    const value = env[VARIABLES[key]];
    return value ? [[key, value] as const] : [];
  });
  for (const [key, value] of [...fromEnvironment, ...stated]) checkNoPassword(key, value);
  const service = new Map([...fromEnvironment, ...stated]).get('service');
  const all = new Map([
    ...fromEnvironment,
    ...(service ? readService(service, env, checkKeyword) : []),
    ...stated,
  ]);
  for (const [key, value] of all) {
    if (value.includes('\0')) throw new ConfigError(CONNINFO_PLACE, `${key} may not contain a zero byte`);
    // An empty mode has overridden the environment's, and must not fall back to a weaker default.
    if (value === '' && !MODES.includes(key)) all.delete(key);
  }
  return all;
}

function checkNoPassword(key: Keyword, value: string): void {
  if (!REPEATED.includes(key)) return;
  if (LIKE_PASSWORD.test(value)) {
    throw new ConfigError(
      CONNINFO_PLACE,
      `${key} has taken in a password; part pairs by spaces, and write an empty value as ''`,
    );
  }
  if ((key === 'host' || key === 'dbname') && LIKE_URL.test(value)) {
    throw new ConfigError(
      CONNINFO_PLACE,
      `${key} looks like a URL, which must stand alone and start with postgres://`,
    );
  }
}

function entriesOf(given: Conninfo): [Keyword, string][] {
  return Object.entries(given).flatMap(([key, value]): [Keyword, string][] =>
    value === undefined ? [] : [[checkKeyword(key, CONNINFO_PLACE), String(value)]],
  );
}

/** A URL, pairs of `key=value`, or the name of a database. */
export function parseConninfo(text: string): [Keyword, string][] {
  if (isConnectionUrl(text)) {
    const parts = parseUrl(text.trim().replace(/([?&])ssl=true(?=&|$)/, '$1sslmode=require'), KEYWORDS);
    return [...parts].filter((part): part is [Keyword, string] => part[1] !== '');
  }
  if (!text.includes('=')) return text.trim() === '' ? [] : [['dbname', text]];
  const pairs: [Keyword, string][] = [];
  for (let at = 0; text.slice(at).trim() !== ''; at = PAIR.lastIndex) {
    PAIR.lastIndex = at;
    const [, key, quoted, bare = ''] = PAIR.exec(text) ?? [];
    const previous = pairs.at(-1)?.[0];
    // What follows a password may be a piece of it, and is not repeated.
    if (key === undefined || (previous?.endsWith('password') && !KEYWORDS.includes(key as Keyword))) {
      const where = previous === undefined ? 'at the start' : `after the value of ${previous}`;
      throw new ConfigError(
        CONNINFO_PLACE,
        `expected key=value ${where}; put a value with spaces in single quotes`,
      );
    }
    pairs.push([checkKeyword(key, CONNINFO_PLACE), (quoted ?? bare).replace(/\\(.)/gs, '$1')]);
  }
  return pairs;
}

function checkKeyword(key: string, place: Place): Keyword {
  if (KEYWORDS.includes(key as Keyword)) return key as Keyword;
  const name = /^\w+$/.test(key) ? `parameter ${key}` : 'a parameter';
  throw new ConfigError(place, `${name} is not supported${didYouMean(key, KEYWORDS)}`);
}
