/** What a SHOW returns. Its columns are known anywhere, and its rows in the supervisor. */

import type { Controls } from '../controls.js';
import type { Overview } from '../status-source.js';
import type { Period } from './traffic.js';

export type ColumnType = 'text' | 'int4' | 'int8' | 'numeric';
/** Numbers are whole, and not negative. */
export type Value = string | number | null;

export interface Column {
  readonly name: string;
  readonly type: ColumnType;
}

export interface Field<Item> extends Column {
  read(item: Item): Value;
}

/** What rows are made from. */
export interface View {
  readonly controls: Controls;
  readonly lastPeriod: Period;
  notify(message: string): void;
}

export interface Table {
  readonly columns: readonly Column[];
  rows(view: View): Promise<Value[][]>;
}

type NumberField = <Item>(name: string, read: (item: Item) => number | boolean | undefined) => Field<Item>;

const MAX_INT4 = 2 ** 31 - 1;

export function table<Item>(
  items: (view: View) => readonly Item[] | Promise<readonly Item[]>,
  fields: readonly Field<Item>[],
): Table {
  return {
    columns: fields,
    rows: async (view) => (await items(view)).map((item) => fields.map((field) => field.read(item))),
  };
}

export function text<Item>(name: string, read: (item: Item) => string | undefined): Field<Item> {
  return { name, type: 'text', read: (item) => read(item) ?? null };
}

/** What does not fit its type is NULL. */
function whole(type: ColumnType, max: number): NumberField {
  return <Item>(name: string, read: (item: Item) => number | boolean | undefined): Field<Item> => ({
    name,
    type,
    read(item: Item): Value {
      const value = Math.max(0, Math.floor(Number(read(item))));
      return value <= max ? value : null;
    },
  });
}

export const int4 = whole('int4', MAX_INT4);
export const int8 = whole('int8', Number.MAX_SAFE_INTEGER);
export const numeric = whole('numeric', 2 ** 64);

/** A time as two columns: its whole seconds, and the microseconds that are left. */
export function duration<Item>(name: string, readMs: (item: Item) => number): Field<Item>[] {
  return [
    int4(name, (item) => readMs(item) / 1000),
    int4(`${name}_us`, (item) => (readMs(item) % 1000) * 1000),
  ];
}

export function sum<Item>(items: readonly Item[], read: (item: Item) => number): number {
  return items.reduce((total, item) => total + read(item), 0);
}

/** Returns a way to find the items that have a key. */
export function indexBy<Item>(
  items: readonly Item[],
  keyOf: (item: Item) => string,
): (key: string) => Item[] {
  const groups = new Map<string, Item[]>();
  for (const item of items) {
    const group = groups.get(keyOf(item));
    if (group === undefined) groups.set(keyOf(item), [item]);
    else group.push(item);
  }
  return (key) => groups.get(key) ?? [];
}

/** The user is told if a worker is missing from it. */
export async function overviewOf({ controls, notify }: View): Promise<Overview> {
  const overview = await controls.overview();
  const { workers, workersAnswering } = overview;
  if (workersAnswering < workers) notify(`only ${workersAnswering} of ${workers} workers answered in time`);
  return overview;
}
