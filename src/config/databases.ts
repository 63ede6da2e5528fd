/** The lines of [databases] and [users]. */

import { Assignments } from './assignments.js';
import type { DatabaseConfig, UserConfig } from './config.js';
import { ConfigError } from './config-error.js';
import type { Entry } from './ini.js';
import { parsePairs } from './pairs.js';
import { DATABASE_SETTINGS, USER_SETTINGS } from './settings.js';

export const DEFAULT_SERVER_PORT = 5432;

/** Spelled as the server reports them. */
const STARTUP_PARAMETERS = ['client_encoding', 'DateStyle', 'TimeZone', 'application_name'] as const;

export function parseDatabase(entry: Entry, defaultHost: string, warnings: string[]): DatabaseConfig {
  if (entry.key === 'pgbouncer') {
    throw new ConfigError(entry.place, 'the database name "pgbouncer" is reserved for the console');
  }
  const given = new Assignments(DATABASE_SETTINGS, parsePairs(entry, DATABASE_SETTINGS), warnings);
  const parameters = new Map<string, string>();
  for (const name of STARTUP_PARAMETERS) {
    const value = given.get(name.toLowerCase() as Lowercase<typeof name>);
    if (value !== undefined) parameters.set(name, value);
  }
  return {
    host: given.get('host') ?? defaultHost,
    port: given.get('port') ?? DEFAULT_SERVER_PORT,
    dbname: given.get('dbname'),
    user: given.get('user'),
    password: given.get('password'),
    poolSize: given.get('pool_size'),
    poolMode: given.get('pool_mode'),
    sharedPipelines: given.get('shared_pipelines'),
    parameters,
  };
}

export function parseUser(entry: Entry, warnings: string[]): UserConfig {
  const given = new Assignments(USER_SETTINGS, parsePairs(entry, USER_SETTINGS), warnings);
  return { poolSize: given.get('pool_size'), poolMode: given.get('pool_mode') };
}
