/** From a connection URL to a Config for one user and one database. */

import { userInfo } from 'node:os';
import type { Config, DatabaseConfig, PoolMode, SslMode } from './config.js';
import { ConfigError } from './config-error.js';
import { DEFAULT_SERVER_PORT } from './databases.js';
import { defaultConfig } from './general.js';
import { checkPair, readPem } from './tls-files.js';
import type { PemPart } from './tls-settings.js';
import { URL_PLACE as PLACE, parseUrl } from './url-grammar.js';
import * as values from './values.js';

export interface UrlOverrides {
  readonly listenPort?: number;
  readonly poolSize?: number;
  readonly poolMode?: PoolMode;
  readonly workers?: number;
  readonly httpPort?: number;
}

const STARTUP_PARAMETERS = ['application_name', 'client_encoding'];
const PARAMETERS = [
  'host',
  'port',
  'dbname',
  'user',
  'password',
  'sslmode',
  'sslrootcert',
  'sslcert',
  'sslkey',
  'connect_timeout',
  ...STARTUP_PARAMETERS,
];

export function configFromUrl(url: string, overrides: UrlOverrides = {}): Config {
  const config = readUrl(url);
  return {
    ...config,
    listenPort: overrides.listenPort ?? config.listenPort,
    workers: overrides.workers ?? config.workers,
    httpPort: overrides.httpPort,
    poolMode: overrides.poolMode ?? config.poolMode,
    defaultPoolSize: overrides.poolSize ?? config.defaultPoolSize,
  };
}

/** A password that is given apart wins over the URL's. */
export function readUrl(url: string, givenPassword?: string): Config {
  const fields = parseUrl(url.trim(), PARAMETERS);
  const read = <T>(key: string, type: values.ValueType<T>): T | undefined => {
    const value = fields.get(key);
    return value ? values.parseValue(type, key, value, PLACE) : undefined;
  };

  const user = fields.get('user') || systemUser();
  const password = givenPassword ?? fields.get('password') ?? '';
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
  const defaults = withServerTls(defaultConfig(), read('sslmode', values.sslMode), fields);
  return {
    ...defaults,
    urlLogin: { user, password },
    unixSocketDir: undefined,
    authType: password === '' ? 'trust' : 'scram-sha-256',
    secrets: new Map([[user, password]]),
    serverConnectTimeoutMs: read('connect_timeout', values.secondsAsMs) ?? defaults.serverConnectTimeoutMs,
    databases: new Map([[dbname, database]]),
  };
}

/** As in libpq, `require` checks the authority if it is given one, and `system` means verify-full. */
function withServerTls(
  config: Config,
  asked: SslMode | undefined,
  fields: ReadonlyMap<string, string>,
): Config {
  const root = fields.get('sslrootcert') || undefined;
  if (root === 'system' && (asked ?? 'verify-full') !== 'verify-full') {
    throw new ConfigError(PLACE, 'sslrootcert=system needs sslmode=verify-full');
  }
  let mode = root === 'system' ? 'verify-full' : (asked ?? config.serverTls.mode);
  if (mode === 'require' && root !== undefined) mode = 'verify-ca';
  if (mode === 'verify-ca' && root === undefined)
    throw new ConfigError(PLACE, 'sslmode=verify-ca needs sslrootcert');

  const written = new Map(config.written);
  const pem = (part: PemPart, path: string | undefined): string | undefined => {
    if (!path || mode === 'disable') return undefined;
    written.set(`server_tls_${part}_file`, path);
    return readPem(path, part, PLACE);
  };
  const serverTls = {
    ...config.serverTls,
    mode,
    ca: pem('ca', root === 'system' ? undefined : root),
    cert: pem('cert', fields.get('sslcert')),
    key: pem('key', fields.get('sslkey')),
  };
  if (serverTls.key && serverTls.cert) checkPair(serverTls, PLACE);
  else if (serverTls.key || serverTls.cert) throw new ConfigError(PLACE, 'sslcert and sslkey go together');
  return { ...config, serverTls, written };
}

function systemUser(): string {
  try {
    return userInfo().username;
  } catch {
    // Containers often run under a number that has no name.
    throw new ConfigError(PLACE, 'it names no user; write postgres://user@host/database');
  }
}
