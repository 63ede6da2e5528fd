/** The lines of [databases] and [users]. */

import { Assignments } from './assignments.js';
import { type DatabaseConfig, formatAddress, type UserConfig } from './config.js';
import { ConfigError } from './config-error.js';
import type { Entry } from './ini.js';
import { parsePairs } from './pairs.js';
import { DATABASE_SETTINGS, USER_SETTINGS } from './settings.js';

export const DEFAULT_SERVER_PORT = 5432;

/** Spelled as the server reports them. */
const STARTUP_PARAMETERS = ['client_encoding', 'DateStyle', 'TimeZone', 'application_name'] as const;

/** An unquoted list of replicas, and after it a word that begins neither a pair nor a comment. */
const SPACED_REPLICAS = /(?:^|\s)replicas\s*=\s*[^\s'"]\S*\s+(?![\w.-]+\s*=)[^\s#;=]/i;

export function parseDatabase(entry: Entry, defaultHost: string, warnings: string[]): DatabaseConfig {
  if (entry.key === 'pgbouncer') {
    throw new ConfigError(entry.place, 'the database name "pgbouncer" is reserved for the console');
  }
  if (SPACED_REPLICAS.test(entry.value.replace(/'[^']*'/g, "''"))) {
    const advice = "write replicas=a:5432,b:5432 or replicas='a:5432, b:5432'";
    throw new ConfigError(entry.place, `replicas has a space in its list; ${advice}`);
  }
  const given = new Assignments(DATABASE_SETTINGS, parsePairs(entry, DATABASE_SETTINGS), warnings);
  const parameters = new Map<string, string>();
  for (const name of STARTUP_PARAMETERS) {
    const value = given.get(name.toLowerCase() as Lowercase<typeof name>);
    if (value !== undefined) parameters.set(name, value);
  }
  const host = given.get('host') ?? defaultHost;
  const port = given.get('port') ?? DEFAULT_SERVER_PORT;
  const replicas = (given.get('replicas') ?? []).map((replica) => ({
    ...replica,
    port: replica.port ?? port,
  }));
  const names = [{ host, port }, ...replicas].map(formatAddress);
  const twice = names.find((name, at) => names.indexOf(name) < at);
  if (twice !== undefined)
    throw new ConfigError(
      entry.place,
      `replicas lists ${twice}${twice === names[0] ? ', which is the host itself' : ' twice'}`,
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
    password: given.get('password'),
    poolSize: given.get('pool_size'),
    poolMode: given.get('pool_mode'),
    sharedPipelines: given.get('shared_pipelines'),
    replicas,
    replicaPolicy: Object.fromEntries(Object.entries(policy).filter(([, value]) => value !== undefined)),
    parameters,
  };
}

export function parseUser(entry: Entry, warnings: string[]): UserConfig {
  const given = new Assignments(USER_SETTINGS, parsePairs(entry, USER_SETTINGS), warnings);
  return { poolSize: given.get('pool_size'), poolMode: given.get('pool_mode') };
}
