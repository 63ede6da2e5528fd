/** From an ini file or a URL, and what overrides it, to a Config. */

import { resolve } from 'node:path';
import type { Config, DatabaseConfig, Source } from './config.js';
import type { Place } from './config-error.js';
import { parseDatabase, parsePeer, parseSharing, parseUser, requireUser } from './databases.js';
import { secretIn, settingsIn } from './environment.js';
import { Findings } from './findings.js';
import { assign, defaultConfig } from './general.js';
import { type Entry, type Ini, parseIni, type Section } from './ini.js';
import { type Assigned, withFiles } from './named-files.js';
import { SETTINGS } from './settings.js';
import { readTextFile } from './text-file.js';
import { readUrl } from './url.js';
import { URL_PLACE } from './url-grammar.js';
import { reviewUrlConfig } from './url-review.js';

export interface LoadedConfig {
  readonly config: Config;
  /** Each names its file, and its line where there is one. */
  readonly warnings: readonly string[];
}

const NOTHING_ELSE: Source = { variables: {}, flags: [] };

/** With `running`, the settings that cannot change keep the values that they have there. */
export function loadConfig(source: Source, running?: Config): LoadedConfig {
  const findings = new Findings();
  const config = readSource(source, findings, running);
  findings.throwFirstFault();
  return { config: { ...config, source }, warnings: findings.warnings };
}

/** It reads no environment variable. */
export function loadConfigFile(path: string, running?: Config): LoadedConfig {
  const { config, warnings } = loadConfig({ ...NOTHING_ELSE, file: path }, running);
  return { config: { ...config, source: undefined }, warnings };
}

/** The path only names the text in messages. Files that it refers to are relative to the working directory. */
export function parseConfig(text: string, path = '<config>'): LoadedConfig {
  const findings = new Findings();
  const config = readIni(text, path, [], findings);
  findings.throwFirstFault();
  return { config, warnings: findings.warnings };
}

/** Goes on where loading would stop. */
export function checkConfig(source: Source, inspect?: (config: Config) => void): Findings {
  const findings = new Findings();
  const config = findings.attempt(() => readSource(source, findings));
  if (config !== undefined && findings.faults.length === 0) inspect?.(config);
  return findings;
}

export function checkConfigFile(path: string): Findings {
  return checkConfig({ ...NOTHING_ELSE, file: path });
}

function readSource(source: Source, findings: Findings, running?: Config): Config {
  const { file, url, variables, flags } = source;
  const overrides = [...settingsIn(variables, findings), ...flags];
  if (file !== undefined) {
    const config = readIni(readTextFile(file), file, overrides, findings, running);
    return { ...config, file: resolve(config.file ?? file) };
  }
  const given =
    url === undefined
      ? readUrl(secretIn(variables, 'DATABASE_URL') ?? '', secretIn(variables, 'DATABASE_PASSWORD'))
      : readUrl(url);
  // Whoever names more users than the URL's does not mean to trust them.
  const hasUsers = overrides.some(({ key, value }) => value && (key === 'auth_file' || key === 'auth_user'));
  const base: Config = hasUsers ? { ...given, authType: 'scram-sha-256' } : given;
  const [general, assigned] = readGeneral(base, overrides, URL_PLACE, findings, running);
  const config = withFiles(general, assigned, findings);
  if (findings.faults.length > 0) return config;
  if (config.authType === 'any') findings.fault(URL_PLACE, 'auth_type = any needs an ini file');
  reviewUrlConfig(config, URL_PLACE, findings);
  reviewWhole(config, URL_PLACE, findings);
  return config;
}

function readIni(
  text: string,
  path: string,
  overrides: readonly Entry[],
  findings: Findings,
  running?: Config,
): Config {
  const whole: Place = { file: path };
  const ini = parseIni(text, path, findings);
  if (ini.sections.size === 0 && findings.faults.length === 0) {
    findings.fault(whole, 'the file has no sections, such as [databases]');
  }
  const base = defaultConfig(ini.sections.has('pgbouncer') ? 'pgbouncer' : 'pgtether');
  const lines = [...entriesOf(ini, 'pgbouncer', 'pgtether'), ...overrides];
  const [general, assigned] = readGeneral(base, lines, whole, findings, running);
  const each = <Name, T>(section: Section, parse: (entry: Entry) => [Name, T]): Map<Name, T> => {
    const parsed = latest(entriesOf(ini, section)).map((entry) => findings.attempt(() => parse(entry)));
    return new Map(parsed.filter((pair) => pair !== undefined));
  };
  const written: Config = {
    ...general,
    databases: each('databases', (entry) => [entry.key, readDatabase(entry, general, ini, findings)]),
    users: each('users', (entry) => [entry.key, parseUser(entry)]),
    applications: each('applications', (entry) => [entry.key, parseSharing(entry)]),
    peers: each('peers', parsePeer),
  };
  const config = withFiles(written, assigned, findings);
  // After a fault, these would only be its echoes.
  if (findings.faults.length === 0) reviewWhole(config, whole, findings);
  return config;
}

function readGeneral(
  base: Config,
  lines: readonly Entry[],
  whole: Place,
  findings: Findings,
  running: Config | undefined,
): [Config, Assigned] {
  const entries = latest(lines.map((entry) => ({ ...entry, key: entry.key.toLowerCase() })));
  const places = new Map(entries.map(({ key, place }) => [key, place]));
  let config = base;
  for (const entry of entries) config = findings.attempt(() => assign(config, entry, findings)) ?? config;

  for (const [key, { fixed, field, show }] of SETTINGS) {
    if (!running || !fixed || !field || show(config) === show(running)) continue;
    const kept = show(running) || 'empty';
    findings.warn(places.get(key) ?? whole, `${key} cannot change without a restart, and stays ${kept}`);
    config = { ...config, [field]: running[field] };
  }
  const mayLackAuthFile = [...(running?.secrets.keys() ?? [])].every(
    (user) => user === running?.urlLogin?.user,
  );
  return [config, { places, whole, mayLackAuthFile }];
}

function readDatabase(
  entry: Entry,
  { unixSocketDir: directory, authType }: Config,
  ini: Ini,
  findings: Findings,
): DatabaseConfig {
  const defaultHost = directory?.startsWith('@') ? directory : directory && resolve(directory);
  const database = parseDatabase(entry, defaultHost ?? 'localhost');
  if (authType === 'any') requireUser(entry.key, database, entry.place);
  if (database.password === undefined || database.user !== undefined || !ini.sections.has('pgbouncer'))
    return database;
  // PgBouncer passes over it. Used for every user, it would keep out all but one.
  findings.warn(entry.place, `password= on "${entry.key}" has no effect without user=`);
  return { ...database, password: undefined };
}

function reviewWhole(config: Config, whole: Place, findings: Findings): void {
  if (config.listenAddresses.length === 0 && config.unixSocketDir === undefined) {
    findings.fault(whole, 'there is nowhere to listen; set listen_addr or unix_socket_dir');
  }
  if (config.databases.size === 0) findings.warn(whole, 'no client can connect: [databases] lists none');
  const lookups = [config, ...config.databases.values()];
  const byLdap = config.authType === 'ldap' || config.accessRules.some(({ method }) => method === 'ldap');
  if (
    config.secrets.size === 0 &&
    config.authType !== 'any' &&
    !byLdap &&
    !lookups.some(({ authUser }) => authUser)
  ) {
    findings.warn(whole, 'no client can log in until an auth_file lists its user');
  }
  for (const name of new Set(lookups.map(({ authDbname }) => authDbname))) {
    if (name === undefined || config.databases.has(name) || config.databases.has('*')) continue;
    findings.warn(whole, `auth_dbname names "${name}", which [databases] does not list`);
  }
  if (config.peers.size > 0 && config.peerId === 0) {
    findings.warn(whole, '[peers] has no effect until peer_id is set');
  }
}

function entriesOf(ini: Ini, ...sections: Section[]): Entry[] {
  return ini.entries.filter((entry) => sections.includes(entry.section));
}

/** A later line replaces an earlier one of the same name, so only it can be at fault. */
function latest(entries: readonly Entry[]): Entry[] {
  return [...new Map(entries.map((entry) => [entry.key, entry])).values()];
}
