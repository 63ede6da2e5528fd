/**
 * From a connection URL to a Config for one user and one database.
 *
 * The grammar is libpq's. The URL class will not do: it refuses `postgres://user@/db`, ends a password
 * at `#`, and reads `+` in a parameter as a space.
 */

import { userInfo } from 'node:os';
import type { Config, DatabaseConfig, PoolMode } from './config.js';
import { ConfigError, type Place } from './config-error.js';
import { DEFAULT_SERVER_PORT } from './databases.js';
import { defaultConfig } from './load.js';
import { didYouMean } from './suggestion.js';
import * as values from './values.js';

export interface UrlOverrides {
  readonly listenPort?: number;
  readonly poolSize?: number;
  readonly poolMode?: PoolMode;
}

const PLACE: Place = { file: 'connection URL' };
const SCHEME = /^postgres(?:ql)?:\/\//i;
const STARTUP_PARAMETERS = ['application_name', 'client_encoding'];
const PARAMETERS = [
  'host',
  'port',
  'dbname',
  'user',
  'password',
  'sslmode',
  'connect_timeout',
  ...STARTUP_PARAMETERS,
];
const ENCODING_ADVICE = 'percent-encode any @, /, ?, & or % in the user name and password';

const sslMode = values.oneOf(['disable', 'allow', 'prefer', 'require', 'verify-ca', 'verify-full']);

export function isConnectionUrl(text: string): boolean {
  return SCHEME.test(text.trimStart());
}

export function configFromUrl(url: string, overrides: UrlOverrides = {}): Config {
  const fields = parseUrl(url.trim());
  const read = <T>(key: string, type: values.ValueType<T>): T | undefined => {
    const value = fields.get(key);
    return value ? values.parseValue(type, key, value, PLACE) : undefined;
  };

  const mode = read('sslmode', sslMode);
  if (mode === 'require' || mode === 'verify-ca' || mode === 'verify-full') {
    throw new ConfigError(PLACE, `sslmode=${mode} needs TLS, which is not supported yet`);
  }
  const user = fields.get('user') || systemUser();
  const password = fields.get('password') ?? '';
  const dbname = fields.get('dbname') || user;
  const database: DatabaseConfig = {
    host: read('host', values.serverHost) ?? 'localhost',
    port: read('port', values.serverPort) ?? DEFAULT_SERVER_PORT,
    dbname,
    user: undefined,
    password: undefined,
    poolSize: undefined,
    poolMode: undefined,
    parameters: new Map([...fields].filter(([key, value]) => value && STARTUP_PARAMETERS.includes(key))),
  };
  const defaults = defaultConfig();
  return {
    ...defaults,
    listenPort: overrides.listenPort ?? defaults.listenPort,
    unixSocketDir: undefined,
    authType: password === '' ? 'trust' : 'scram-sha-256',
    secrets: new Map([[user, password]]),
    poolMode: overrides.poolMode ?? defaults.poolMode,
    defaultPoolSize: overrides.poolSize ?? defaults.defaultPoolSize,
    serverConnectTimeoutMs: read('connect_timeout', values.secondsAsMs) ?? defaults.serverConnectTimeoutMs,
    databases: new Map([[dbname, database]]),
  };
}

/** The parts by their libpq names, decoded. A query parameter overrides the part of the same name. */
function parseUrl(url: string): Map<string, string> {
  if (!SCHEME.test(url)) throw new ConfigError(PLACE, 'it must start with postgres:// or postgresql://');
  const [beforeQuery, query] = cut(url.replace(SCHEME, ''), '?');
  const [authority, dbname] = cut(beforeQuery, '/');
  // A raw / or ? in a password ends the authority early, and its pieces would be logged as host and database.
  if (dbname.includes('@') || (!authority.includes('@') && /^[^=]*@/.test(query))) {
    throw new ConfigError(PLACE, `there is an @ after the host; ${ENCODING_ADVICE}`);
  }
  const at = authority.lastIndexOf('@');
  const [user, password] = cut(authority.slice(0, Math.max(at, 0)), ':');
  const [host, port] = splitAddress(authority.slice(at + 1));
  const parts = Object.entries({ user, password, host, port, dbname });
  const fields = new Map(parts.map(([key, value]) => [key, decode(key, value)]));

  // Unless the authority is whole and the query has given no password, a stray key may be a piece of one.
  let mayQuoteKeys = at >= 0 || port === '';
  for (const pair of query.split('&').filter(Boolean)) {
    const [key, value] = cut(pair, '=');
    if (!PARAMETERS.includes(key)) {
      const name = mayQuoteKeys && /^\w+$/.test(key) ? `parameter ${key}` : 'a parameter';
      const advice = didYouMean(key, PARAMETERS) || `; the supported ones are ${PARAMETERS.join(', ')}`;
      throw new ConfigError(PLACE, `${name} is not supported${advice}`);
    }
    if (key === pair) throw new ConfigError(PLACE, `parameter ${key} has no value`);
    if (key === 'password') mayQuoteKeys = false;
    fields.set(key, decode(key, value));
  }
  return fields;
}

function splitAddress(address: string): [host: string, port: string] {
  if (address.includes(',')) throw new ConfigError(PLACE, 'host is a list, which is not supported yet');
  const [, bracketed, plain, port = ''] = /^(?:\[([^\]]+)\]|([^:[\]]*))(?::([^:]*))?$/.exec(address) ?? [];
  const host = bracketed ?? plain;
  if (host === undefined)
    throw new ConfigError(PLACE, 'expected host:port, with an IPv6 address in brackets');
  return [host, port];
}

function cut(text: string, separator: string): [before: string, after: string] {
  const at = text.indexOf(separator);
  return at < 0 ? [text, ''] : [text.slice(0, at), text.slice(at + 1)];
}

function decode(key: string, encoded: string): string {
  let value: string;
  try {
    value = decodeURIComponent(encoded);
  } catch {
    throw new ConfigError(PLACE, `${key} is not percent-encoded UTF-8; write a % itself as %25`);
  }
  if (value.includes('\0')) throw new ConfigError(PLACE, `${key} may not contain %00`);
  return value;
}

function systemUser(): string {
  try {
    return userInfo().username;
  } catch {
    // Containers often run under a number that has no name.
    throw new ConfigError(PLACE, 'it names no user; write postgres://user@host/database');
  }
}
