/** From the lines of [pgbouncer], or from one SET, to a Config. */

import { NO_ACCESS_RULES } from '../auth/hba.js';
import type { Config, ReplicaPolicy, TlsConfig } from './config.js';
import { ConfigError } from './config-error.js';
import type { Findings } from './findings.js';
import type { Entry } from './ini.js';
import { defaultOf, type Setting } from './setting.js';
import { DEFAULT_PREPARED_STATEMENTS, SETTINGS, type TableField } from './settings.js';
import { didYouMean } from './suggestion.js';

/** Defaults are read as if they were the file's first lines, and so pass the same checks. */
export function defaultConfig(flavour: Config['flavour'] = 'pgtether'): Config {
  const blank: Omit<Config, TableField> = {
    flavour,
    written: new Map(),
    secrets: new Map(),
    databases: new Map(),
    users: new Map(),
    applications: new Map(),
    peers: new Map(),
    accessRules: NO_ACCESS_RULES,
    replicaPolicy: {} as ReplicaPolicy,
    clientTls: {} as TlsConfig,
    serverTls: {} as TlsConfig,
  };
  const place = { file: 'defaults' };
  return [...SETTINGS].reduce(
    (config, [key, setting]) => setting.apply(config, { key, value: defaultOf(setting, flavour), place }),
    blank as Config,
  );
}

export function settingOf({ key, place }: Entry): Setting {
  const setting = SETTINGS.get(key);
  if (setting) return setting;
  throw new ConfigError(place, `unknown setting ${key}${didYouMean(key, [...SETTINGS.keys()])}`);
}

/** The key is in lower case. */
export function assign(config: Config, entry: Entry, findings: Findings): Config {
  const { key, value, place } = entry;
  const setting = settingOf(entry);
  const next = setting.apply(config, entry);
  if (setting.meaning === undefined && !asksForNothing(value, defaultOf(setting, config.flavour))) {
    findings.warn(place, `${key} has no effect in pgtether`);
  }
  if (setting.meaning !== undefined && !/_(query|message)$/.test(key)) {
    if (/(^|\s)[#;]/.test(value))
      findings.warn(place, `${key} seems to end in a comment, which needs a line of its own`);
    else if (/^["'‘“]/.test(value)) findings.warn(place, `the quotes are read as part of ${key}`);
  }
  if (key === 'max_prepared_statements' && next.maxPreparedStatements === 0) {
    findings.warn(
      place,
      `prepared statements are always tracked; ${key} is ${DEFAULT_PREPARED_STATEMENTS}, not 0`,
    );
    return { ...next, maxPreparedStatements: DEFAULT_PREPARED_STATEMENTS };
  }
  return next;
}

function asksForNothing(value: string, initial: string): boolean {
  return value === initial || Number(value) === 0 || (initial !== '' && Number(value) === Number(initial));
}
