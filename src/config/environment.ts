/** The variables that configure the pooler: DATABASE_URL, DATABASE_PASSWORD, and PGTETHER_<KEY> for each general key. */

import { existsSync } from 'node:fs';
import type { Variables } from './config.js';
import { ConfigError } from './config-error.js';
import type { Findings } from './findings.js';
import type { Entry } from './ini.js';
import { SETTINGS } from './settings.js';
import { didYouMean } from './suggestion.js';
import { readTextFile } from './text-file.js';

const PREFIX = 'PGTETHER_';

/** These are no settings. The first names the file, and the pooler reads the others elsewhere. */
const OTHER_USES = ['CONFFILE', 'BACKGROUND', 'RESTARTED', 'TEST_ADDON'].map((name) => PREFIX + name);

/** The variables of an environment that are meant for the pooler. */
export function poolerVariables(environment: NodeJS.ProcessEnv): Variables {
  const chosen: Record<string, string> = {};
  for (const [name, value = ''] of Object.entries(environment)) {
    const isOurs = name.startsWith(PREFIX) || /^DATABASE_(URL|PASSWORD)(_FILE)?$/.test(name);
    if (isOurs && !isServiceLink(name, value)) chosen[name] = value;
  }
  return chosen;
}

/**
 * Kubernetes describes each service of a namespace to every pod in it. One named pgtether-http even gives
 * PGTETHER_HTTP_PORT, which only its value tells from the setting.
 */
function isServiceLink(name: string, value: string): boolean {
  if (name.endsWith('_PORT') && /^(tcp|udp|sctp):\/\//.test(value)) return true;
  return /_SERVICE_(HOST|PORT(_\w+)?)$|_PORT_\d+_(TCP|UDP|SCTP)(_ADDR|_PORT|_PROTO)?$/.test(name);
}

/** The variables, as lines that come after a file's own. Other programs share the prefix, so a stray one is no fault. */
export function settingsIn(variables: Variables, findings: Findings): Entry[] {
  const entries: Entry[] = [];
  for (const [name, text] of Object.entries(variables)) {
    if (!name.startsWith(PREFIX) || OTHER_USES.includes(name)) continue;
    const place = { file: name };
    const written = name.slice(PREFIX.length).toLowerCase();
    const key = [written, written.replace(/_file$/, '')].find((each) => SETTINGS.has(each));
    if (key === undefined) {
      const advice = didYouMean(written, [...SETTINGS.keys()]).replace(/\w+(?=\?$)/, variableFor);
      findings.warn(place, `no setting has this name, so it is passed over${advice}`);
      continue;
    }
    // It would be quoted as a path, in errors and by SHOW CONFIG.
    if (text.includes('-----BEGIN ')) {
      findings.fault(place, 'holds a key or a certificate; save that in a file, and give the path');
      continue;
    }
    const value =
      key === written ? text : findings.attempt(() => secretIn(variables, name.slice(0, -'_FILE'.length)));
    if (value !== undefined) entries.push({ key, value: value.trim(), place });
  }
  return entries;
}

/** The value of NAME, or the text of the file that NAME_FILE names. Undefined if both are empty or unset. */
export function secretIn(variables: Variables, name: string): string | undefined {
  const place = { file: `${name}_FILE` };
  const path = variables[place.file];
  if (!path) return variables[name] || undefined;
  if (variables[name]) throw new ConfigError(place, `${name} is set too; unset one of them`);
  // It may be the secret itself, so it is not quoted.
  if (!existsSync(path)) throw new ConfigError(place, "there is no such file within the pooler's reach");
  const text = readTextFile(path, place).replace(/[\r\n]+$/, '');
  if (text === '') throw new ConfigError(place, `${path} is empty`);
  if (/[\0\ufffd]/.test(text)) throw new ConfigError(place, `${path} is not UTF-8 text; save it as that`);
  if (/[\r\n]/.test(text)) throw new ConfigError(place, `${path} must hold one line`);
  return text;
}

function variableFor(key: string): string {
  return PREFIX + key.toUpperCase();
}
