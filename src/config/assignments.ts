import type { Entry } from './ini.js';
import type { LineSetting, Table } from './line-settings.js';
import { parsePairs } from './pairs.js';
import { read } from './setting.js';

type ValueOf<Setting> = Setting extends LineSetting<infer T> ? T : never;

/** The pairs on one line, checked against their table. */
export class Assignments<T extends Table> {
  private readonly assigned = new Map<string, unknown>();

  constructor(table: T, line: Entry) {
    // The last of duplicate keys wins, so only it can be at fault.
    const latest = new Map(parsePairs(line, table).map((pair) => [pair.key, pair]));
    for (const [key, { type, zeroIsGeneral }] of Object.entries(table)) {
      const pair = latest.get(key);
      if (pair === undefined) continue;
      const value = read(type, pair);
      if (!(zeroIsGeneral && value === 0)) this.assigned.set(key, value);
    }
  }

  get<Key extends keyof T & string>(key: Key): ValueOf<T[Key]> | undefined {
    return this.assigned.get(key) as ValueOf<T[Key]> | undefined;
  }
}
