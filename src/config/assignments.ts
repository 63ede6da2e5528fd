import { ConfigError, located, type Place } from './config-error.js';
import type { Entry } from './ini.js';
import type { Supported, Table, Unsupported } from './settings.js';
import { didYouMean } from './suggestion.js';
import { parseValue } from './values.js';

type ValueOf<Setting> = Setting extends Supported<infer T> ? T : never;

/** The keys given in one section or on one line, checked against their table. */
export class Assignments<T extends Table> {
  private readonly assigned = new Map<string, { readonly value: unknown; readonly place: Place }>();

  constructor(table: T, entries: readonly Entry[], warnings: string[]) {
    // The last of duplicate keys wins, so only it can be at fault: an include may override a refused value.
    const latest = new Map(entries.map((entry) => [entry.key.toLowerCase(), entry]));
    for (const [key, { value, place }] of latest) {
      const setting = Object.hasOwn(table, key) ? table[key] : undefined;
      if (!setting)
        throw new ConfigError(place, `unknown setting ${key}${didYouMean(key, Object.keys(table))}`);
      if (setting.kind === 'unsupported') warnings.push(warnOrRefuse(setting, { key, value, place }));
      else this.assigned.set(key, { value: parseValue(setting.type, key, value, place), place });
    }
  }

  get<Key extends keyof T & string>(key: Key): ValueOf<T[Key]> | undefined {
    return this.assigned.get(key)?.value as ValueOf<T[Key]> | undefined;
  }

  placeOf(key: keyof T & string): Place | undefined {
    return this.assigned.get(key)?.place;
  }
}

function warnOrRefuse({ danger }: Unsupported, { key, value, place }: Entry): string {
  if (danger && !danger.except.includes(value.toLowerCase())) {
    throw new ConfigError(place, `${key} is not supported yet, and ignoring it is unsafe: ${danger.outcome}`);
  }
  return located(place, `${key} is not supported yet and has no effect`);
}
