/**
 * A login generation is what PostgreSQL gives a session when it logs in, and never changes afterwards: its role, and the
 * defaults of that role and of the database. Each server has one, and each client has that of the time when it connected.
 */

import { isCustomName } from '../sql/setting-names.js';
import { Settings } from './settings.js';

export interface Generation {
  /** Equal for generations of one cluster that give a session the same. */
  readonly key: string;
  /** Tells clusters apart. It is empty where that is not known, and so is `role`. */
  readonly cluster: string;
  /** The OID that went with the user's name. */
  readonly role: string;
  /** What ALTER ROLE and ALTER DATABASE have set, or undefined if the user may not read that. */
  readonly defaults: Settings | undefined;
  /** The reset values of the settings that the user may set, as far as its servers have shown them. */
  resetValues: Settings;
}

/** What it takes for a session to keep what it had on servers of a later generation. */
export type Carryover =
  | {
      /** Start-up parameters, under the session's own. */
      readonly parameters: Settings;
      /** Those of them that stand for custom settings which it did not have at all. They are empty. */
      readonly undefinedNames: readonly string[];
      /** Whether nothing but pg_settings.source could tell. */
      readonly exact: boolean;
    }
  | { readonly refusal: string };

/** For whoever is no session, and can use any server. */
export const ANY_GENERATION: Generation = {
  key: '',
  cluster: '',
  role: '',
  defaults: undefined,
  resetValues: Settings.NONE,
};

/** These bear on what the server records, and on no answer. Where they cannot be kept, they end no session. */
const ONLY_RECORDS = /^(?:log_|track_|debug_print_|(?:auto_explain|pgaudit|pg_stat_statements)\.)/;

/** Whether a session of the one can use a server of the other as it is. Nothing can be kept across clusters. */
export function interchangeable(a: Generation, b: Generation): boolean {
  if (a === b || a === ANY_GENERATION || a.key === b.key) return true;
  return a.cluster !== b.cluster && a.cluster !== '' && b.cluster !== '';
}

/** `given` says whether the session has a start-up value for a setting, and so never had its default. */
export function carryover(from: Generation, to: Generation, given: (name: string) => boolean): Carryover {
  if (from.role !== to.role && from.role !== '' && to.role !== '')
    return { refusal: 'The name of its role now belongs to another role.' };
  const parameters: [string, string][] = [];
  const undefinedNames: string[] = [];
  let exact = true;
  for (const name of changedDefaults(from, to)) {
    if (given(name)) continue;
    const had = from.defaults?.get(name);
    const value = formerValue(from, name, had);
    if (value !== undefined) {
      parameters.push([name, value]);
      continue;
    }
    exact = false;
    if (ONLY_RECORDS.test(name)) continue;
    if (!isCustomName(name))
      return { refusal: `The default of ${name} has changed, and the former value cannot be set.` };
    parameters.push([name, '']);
    undefinedNames.push(name);
  }
  return { parameters: Settings.of(parameters), undefinedNames, exact };
}

function changedDefaults(from: Generation, to: Generation): string[] {
  const [before, after] = [from.defaults, to.defaults];
  if (before === undefined || after === undefined) return [];
  const names = new Set([...before.names(), ...after.names()]);
  return [...names].filter((name) => before.get(name) !== after.get(name));
}

/** Undefined if the session had none, or the user may not set it. */
function formerValue({ resetValues }: Generation, name: string, had: string | undefined): string | undefined {
  if (name === 'role') return had ?? 'none';
  // A default may be partial, as a DateStyle is, or one that the server refused. The reset value is what came of it.
  return resetValues.get(name) ?? (isCustomName(name) && !ONLY_RECORDS.test(name) ? had : undefined);
}
