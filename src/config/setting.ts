/** The kinds of row in the table of general settings. */

import type { Config } from './config.js';
import type { Entry } from './ini.js';
import { parseValue, type ValueType } from './values.js';

/** As written in a file. A pair is for a file without a [pgbouncer] section, then for one with. */
type Default = string | readonly [pgtether: string, pgbouncer: string];

export interface Setting<Field extends keyof Config = keyof Config> {
  readonly default: Default;
  /** Its line in docs/settings.md. Undefined if it has no effect. */
  readonly meaning: string | undefined;
  /** The field that it fills all by itself. */
  readonly field?: Field;
  /** Whether it keeps its value until a restart. */
  readonly fixed?: boolean;
  /** Whether the console may not change it, since it would give an admin the run of the machine. */
  readonly notForSet?: boolean;
  /** Checks the value and stores it. It reads no file. */
  apply(config: Config, entry: Entry): Config;
  /** Spelled as PgBouncer shows it, which `apply` takes back. */
  show(config: Config): string;
}

export function field<Field extends keyof Config>(
  name: Field,
  type: ValueType<Config[Field]>,
  initial: Default,
  meaning: string,
): Setting<Field> {
  return {
    default: initial,
    meaning,
    field: name,
    apply: (config, entry) => ({ ...config, [name]: read(type, entry) }),
    show: (config) => spell(name, config[name]),
  };
}

type Group = 'replicaPolicy' | 'clientTls' | 'serverTls';

/** One field of a group. */
export function member<Name extends Group, Member extends keyof Config[Name] & string>(
  [group, name]: readonly [Name, Member],
  type: ValueType<Config[Name][Member]>,
  initial: Default,
  meaning: string,
): Setting<never> {
  return {
    default: initial,
    meaning,
    apply: (config, entry) => ({ ...config, [group]: { ...config[group], [name]: read(type, entry) } }),
    show: (config) => spell(name, config[group][name]),
  };
}

/** A setting that no field holds. Its text is kept in `written`. */
export function text(key: string, initial: Default, meaning?: string): Setting<never> {
  return {
    default: initial,
    meaning,
    apply: (config, { value }) => ({ ...config, written: new Map(config.written).set(key, value) }),
    show: (config) => config.written.get(key) ?? '',
  };
}

export function fixed<Field extends keyof Config>(setting: Setting<Field>): Setting<Field> {
  return { ...setting, fixed: true };
}

export function defaultOf(setting: Setting, flavour: Config['flavour']): string {
  return typeof setting.default === 'string'
    ? setting.default
    : setting.default[flavour === 'pgtether' ? 0 : 1];
}

export function read<T>(type: ValueType<T>, { key, value, place }: Entry): T {
  return parseValue(type, key, value, place);
}

function spell(name: string, value: unknown): string {
  if (typeof value === 'boolean') return value ? '1' : '0';
  if (typeof value === 'number' && name.endsWith('Ms')) return String(value / 1000);
  return String(value ?? '');
}
