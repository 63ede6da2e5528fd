/** The lines of [databases], [users], [applications] and [peers]. */

import { parseSecret } from '../auth/secret.js';
import { Assignments } from './assignments.js';
import {
  CONSOLE_DATABASE,
  type DatabaseConfig,
  formatAddress,
  type PeerConfig,
  type SharingConfig,
  type UserConfig,
} from './config.js';
import { ConfigError, type Place } from './config-error.js';
import type { Entry } from './ini.js';
import { DATABASE_SETTINGS, PEER_SETTINGS, SHARING_SETTINGS, USER_SETTINGS } from './line-settings.js';
import { parseValue, peerId } from './values.js';

export const DEFAULT_SERVER_PORT = 5432;
const DEFAULT_PEER_PORT = 6432;

/** Spelled as the server reports them. */
const STARTUP_PARAMETERS = ['client_encoding', 'DateStyle', 'TimeZone', 'application_name'] as const;

const PASSWORD_KEYS = ['password', 'password_command', 'password_file'] as const;

/** An unquoted list of replicas, and after it a word that begins neither a pair nor a comment. */
const SPACED_REPLICAS = /(?:^|\s)replicas\s*=\s*[^\s'"]\S*\s+(?![\w.-]+\s*=)[^\s#;=]/i;

export function parseDatabase(entry: Entry, defaultHost: string): DatabaseConfig {
  if (entry.key === CONSOLE_DATABASE) {
    throw new ConfigError(entry.place, 'the database name "pgbouncer" is reserved for the console');
  }
  if (SPACED_REPLICAS.test(entry.value.replace(/'[^']*'/g, "''"))) {
    const advice = "write replicas=a:5432,b:5432 or replicas='a:5432, b:5432'";
    throw new ConfigError(entry.place, `replicas has a space in its list; ${advice}`);
  }
  const given = new Assignments(DATABASE_SETTINGS, entry);
  const parameters = new Map<string, string>();
  for (const name of STARTUP_PARAMETERS) {
    const value = given.get(name.toLowerCase() as Lowercase<typeof name>);
    if (value !== undefined) parameters.set(name, value);
  }
  const hosts = given.get('host') ?? [];
  const host = hosts[0] ?? defaultHost;
  const port = given.get('port') ?? DEFAULT_SERVER_PORT;
  const replicas = (given.get('replicas') ?? []).map((replica) => ({
    ...replica,
    port: replica.port ?? port,
  }));
  if (hosts.length > 1 && replicas.length > 0) {
    throw new ConfigError(entry.place, 'replicas needs one primary, but host is a list');
  }
  const names = [{ host, port }, ...replicas].map(formatAddress);
  const twice = names.find((name, at) => names.indexOf(name) < at);
  if (twice !== undefined)
    throw new ConfigError(
      entry.place,
      `replicas lists ${twice}${twice === names[0] ? ', which is the host itself' : ' twice'}`,
    );
  if (PASSWORD_KEYS.filter((key) => given.get(key) !== undefined).length > 1)
    throw new ConfigError(entry.place, `"${entry.key}" may have only one of ${PASSWORD_KEYS.join(', ')}`);
  const secret = given.get('password');
  const isVerifier = parseSecret(secret).kind === 'verifier';
  if (!isVerifier && secret?.startsWith('SCRAM-SHA-256$'))
    throw new ConfigError(
      entry.place,
      `the SCRAM verifier of "${entry.key}" is damaged; copy it again from pg_authid`,
    );
  const policy = {
    readConsistency: given.get('read_consistency'),
    waitTimeoutMs: given.get('replica_wait_timeout'),
    maxLagMs: given.get('replica_max_lag'),
    readOnlyTransactions: given.get('replica_transactions'),
  };
  return {
    host,
    port,
    dbname: given.get('dbname'),
    user: given.get('user'),
    password: isVerifier ? undefined : secret,
    poolSize: given.get('pool_size'),
    poolMode: given.get('pool_mode'),
    sharedPipelines: given.get('shared_pipelines'),
    replicas,
    replicaPolicy: defined(policy),
    parameters,
    ...defined({
      hosts: hosts.length > 1 ? hosts : undefined,
      loadBalanceHosts: given.get('load_balance_hosts'),
      verifier: isVerifier ? secret : undefined,
      minPoolSize: given.get('min_pool_size'),
      reservePoolSize: given.get('reserve_pool_size') ?? given.get('reserve_pool'),
      maxConnections: given.get('max_db_connections'),
      maxClientConnections: given.get('max_db_client_connections'),
      serverLifetimeMs: given.get('server_lifetime'),
      passwordCommand: given.get('password_command'),
      passwordFile: given.get('password_file'),
      serverPasswordRefreshMs: given.get('server_password_refresh'),
      queryWaitTimeoutMs: given.get('query_wait_timeout'),
      connectQuery: given.get('connect_query'),
      authUser: given.get('auth_user'),
      authQuery: given.get('auth_query'),
      authDbname: given.get('auth_dbname'),
      lazyTransactions: given.get('lazy_transactions'),
    }),
  };
}

/** Under auth_type = any, a client could otherwise become whom it likes on the server. */
export function requireUser(name: string, database: DatabaseConfig, place: Place): void {
  if (database.user === undefined) throw new ConfigError(place, `auth_type = any needs user= on "${name}"`);
}

export function parseUser(entry: Entry): UserConfig {
  const given = new Assignments(USER_SETTINGS, entry);
  return {
    poolSize: given.get('pool_size'),
    poolMode: given.get('pool_mode'),
    ...defined({
      maxServers: given.get('max_servers'),
      share: given.get('share'),
      reservePoolSize: given.get('reserve_pool_size'),
      maxConnections: given.get('max_user_connections'),
      maxClientConnections: given.get('max_user_client_connections'),
      queryWaitTimeoutMs: given.get('query_wait_timeout'),
      queryTimeoutMs: given.get('query_timeout'),
      idleTransactionTimeoutMs: given.get('idle_transaction_timeout'),
      transactionTimeoutMs: given.get('transaction_timeout'),
      clientIdleTimeoutMs: given.get('client_idle_timeout'),
      lazyTransactions: given.get('lazy_transactions'),
    }),
  };
}

export function parseSharing(entry: Entry): SharingConfig {
  const given = new Assignments(SHARING_SETTINGS, entry);
  return defined({ maxServers: given.get('max_servers'), share: given.get('share') });
}

export function parsePeer(entry: Entry): [id: number, peer: PeerConfig] {
  const id = parseValue(peerId(1), "a peer's name", entry.key, entry.place);
  const given = new Assignments(PEER_SETTINGS, entry);
  const host = given.get('host');
  if (host === undefined) throw new ConfigError(entry.place, `peer ${id} needs host=`);
  return [id, { host, port: given.get('port') ?? DEFAULT_PEER_PORT, poolSize: given.get('pool_size') }];
}

/** These are spread over the general settings, which an undefined field would hide. */
function defined<T extends object>(fields: T): Partial<T> {
  return Object.fromEntries(Object.entries(fields).filter(([, value]) => value !== undefined)) as Partial<T>;
}
