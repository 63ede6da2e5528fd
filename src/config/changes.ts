/** The configuration of a running pooler: showing it, and changing it. */

import type { Config, Sharer } from './config.js';
import { ConfigError, type Place } from './config-error.js';
import { parseSharing, requireUser } from './databases.js';
import { Findings } from './findings.js';
import { assign, defaultConfig, settingOf } from './general.js';
import { type LoadedConfig, loadConfig, loadConfigFile } from './load.js';
import { withFiles } from './named-files.js';
import { SETTINGS } from './settings.js';
import { Unpaired } from './tls-files.js';
import { reviewUrlConfig } from './url-review.js';

/** The console adds no user or application beyond this many. */
const MAX_SHARERS = 10_000;

export interface ListedSetting {
  readonly key: string;
  readonly value: string;
  readonly default: string;
  readonly changeable: boolean;
}

/** The rows of SHOW CONFIG, in alphabetical order. None holds a secret. */
export function listSettings(config: Config): ListedSetting[] {
  const defaults = defaultConfig(config.flavour);
  return Array.from(SETTINGS, ([key, { show, fixed, notForSet }]) => ({
    key,
    value: show(config),
    default: show(defaults),
    changeable: !fixed && !notForSet,
  })).sort((one, other) => (one.key < other.key ? -1 : 1));
}

/** Reads the configuration's files again. What cannot change while running keeps its value, with a warning. Throws a ConfigError. */
export function reloadConfig(current: Config): LoadedConfig {
  const { source, file } = current;
  if (source !== undefined) return loadConfig({ ...source, file }, current);
  if (file !== undefined) return loadConfigFile(file, current);
  throw new ConfigError(
    { file: 'RELOAD' },
    'the pooler was not started from a file, so there is none to read',
  );
}

/** The console's SET, which lasts until the next reload. Throws a ConfigError. */
export function changeSetting(current: Config, key: string, value: string): LoadedConfig {
  const place: Place = { file: 'SET' };
  const entry = { key: key.toLowerCase(), value: value.trim(), place };
  if (settingOf(entry).fixed) throw new ConfigError(place, `${entry.key} cannot change without a restart`);
  if (settingOf(entry).notForSet) throw new ConfigError(place, `${entry.key} can change only by a reload`);
  if (value.includes('\0')) throw new ConfigError(place, `${entry.key} may not contain a NUL`);
  const findings = new Findings();
  const assigned = { places: new Map([[entry.key, place]]), whole: place };
  const config = withFiles(assign(current, entry, findings), assigned, findings);
  if (config.source && config.urlLogin) reviewUrlConfig(config, place, findings);
  if (findings.faults.length === 1 && findings.faults[0] instanceof Unpaired) {
    // SET takes one key at a time. The name is kept, and read again when the other of the two is set.
    const warning = `${findings.faults[0].message}; TLS stays as it was until both are set`;
    return { config: { ...current, written: config.written }, warnings: [warning] };
  }
  findings.throwFirstFault();
  if (config.authType === 'any') {
    for (const [name, database] of config.databases) requireUser(name, database, place);
  }
  return { config: { ...config, file: config.file ?? current.file }, warnings: findings.warnings };
}

/** The console's SET USER and SET APPLICATION, which last until the next reload. What `pairs` leaves out stays as it is. */
export function changeSharing(current: Config, whose: Sharer, pairs: string): LoadedConfig {
  const place: Place = { file: 'SET' };
  const name = 'user' in whose ? whose.user : whose.application;
  const given = parseSharing({ key: name, value: pairs, place });
  const changed = <Line>(lines: ReadonlyMap<string, Line>, blank: Line): Map<string, Line> => {
    if (!lines.has(name) && lines.size >= MAX_SHARERS)
      throw new ConfigError(place, 'too many names have been set');
    return new Map(lines).set(name, { ...(lines.get(name) ?? blank), ...given });
  };
  const config =
    'user' in whose
      ? { ...current, users: changed(current.users, { poolSize: undefined, poolMode: undefined }) }
      : { ...current, applications: changed(current.applications, {}) };
  return { config, warnings: [] };
}
