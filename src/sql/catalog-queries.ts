/** Reads entries of the catalog cache from a server. */
import { isUtf8 } from 'node:buffer';
import { createHash } from 'node:crypto';
import type { Volatility } from './builtins.js';
import { isNameKind, type Key, type Kind, splitKey, type Tag, tagOf } from './catalog-keys.js';
import { type RowKind, SOURCES, type Source } from './catalog-sources.js';
import type { Footprint, Verb } from './footprint.js';
import { arrayOf, versionSources } from './versions.js';

type Row = readonly (string | null)[];

/** Runs statements in one transaction that has `LOOKUP_SETTINGS`, and returns all their rows as byte strings. */
export type RunLookup = (statements: readonly string[]) => Promise<readonly Row[]>;

/** The connection may carry any client's settings. Each value is an SQL expression. Text in SQL_ASCII might not be UTF-8. */
export const LOOKUP_SETTINGS: Readonly<Record<string, string>> = {
  search_path: "'pg_catalog, pg_temp'",
  jit: "'off'",
  enable_indexscan: "'on'",
  max_parallel_workers_per_gather: "'0'",
  client_encoding: `CASE WHEN pg_catalog.texteq(pg_catalog.getdatabaseencoding(), 'SQL_ASCII') THEN 'SQL_ASCII' ELSE 'UTF8' END`,
};

/** A statement that gives settings these values until the transaction ends. It returns no row. */
export function setLocally(settings: Readonly<Record<string, string>>): string {
  const calls = Object.entries(settings).map(
    ([name, value]) => `pg_catalog.set_config('${name}', ${value}, true)`,
  );
  return `SELECT WHERE pg_catalog.concat(${calls.join(', ')}) IS NULL`;
}

/** What an entry takes in memory, with its footprints, and each of its rows, apart from their text. */
const ENTRY_OVERHEAD_BYTES = 512;
const ROW_OVERHEAD_BYTES = 64;
const COLUMNS = 6;

export interface Relation {
  readonly name: string;
  /** pg_class.relkind. */
  readonly kind: string;
  readonly unlogged: boolean;
}

export interface Routine {
  readonly name: string;
  readonly volatility: Volatility;
  /** Undefined for a built-in function. */
  readonly language: string | undefined;
  /** Undefined when it is too long. Empty for BEGIN ATOMIC, whose body is a link's tree. For C, the library's path. */
  readonly source: string | undefined;
  /** Its SET clauses, as the text of an array. */
  readonly settings: string;
  /** Whether t.name can be a call to it. */
  readonly takesRow: boolean;
  /** Whether a NULL argument keeps it from running. */
  readonly strict: boolean;
  readonly parallelSafe: boolean;
  readonly isOperator: boolean;
}

/** Says that using an object in one of some ways also uses other objects, or runs a stored tree. */
export interface Link {
  /** Separated by spaces. */
  readonly verbs: string;
  /** References separated by spaces. The verb `same` passes the use on, and alone, to the tree's relations. */
  readonly targets: string;
  readonly tree: string | undefined;
}

/** What the catalog had under one key. For a name or an object that does not exist, that is nothing. */
export class Entry {
  /** The OIDs that have this name. */
  readonly members: string[] = [];
  /** Whether a trigger calls its transition table so. */
  transition = false;
  relation: Relation | undefined = undefined;
  routine: Routine | undefined = undefined;
  readonly links: Link[] = [];
  /** Whether any sequence of the database has a CACHE above 1. */
  cachedSequences = false;
  /** Of the rows that a version check would find for this key. */
  readonly versions: string[] = [];
  /** Whether this is a function that is not compiled, or a relation with a rule, a view's query or a policy. */
  isCode = false;
  readonly tags: Tag[];
  /** Equal for two entries that were made of the same rows. */
  readonly checksum: string;
  readonly bytes: number;
  /** Each is worked out when it is first asked for. */
  footprints: Partial<Record<Verb, Footprint>> = {};

  /** `readAt` is on the clock of the invalidations. */
  constructor(
    readonly key: Key,
    rows: readonly Row[],
    readonly readAt: number,
  ) {
    this.tags = [tagOf(key)];
    for (const row of rows) this.add(row);
    const text = rows
      .map((row) => row.slice(1).join('\0'))
      .sort()
      .join('\0');
    this.checksum = createHash('sha256').update(text, 'latin1').digest('base64');
    this.bytes = ENTRY_OVERHEAD_BYTES + rows.length * ROW_OVERHEAD_BYTES + text.length;
  }

  private add([, kind, ...columns]: Row): void {
    const text = (column: number): string => columns[column] ?? '';
    const name = text(0);
    switch (kind as RowKind) {
      case 'member':
        this.members.push(text(0));
        break;
      case 'transition':
        this.transition = true;
        break;
      case 'relation':
        this.relation = { name, kind: text(1), unlogged: text(2) === 'u' };
        this.tags.push(tagOf(`relations:${name}`), tagOf(`relations:${text(3)}.${name}`));
        break;
      case 'ancestor':
        this.tags.push(tagOf(`descendants:${name}`));
        break;
      case 'routine':
        this.routine = {
          name,
          volatility: text(1) === 'i' ? 'immutable' : text(1) === 's' ? 'stable' : 'volatile',
          language: columns[2] ?? undefined,
          source: columns[3] ?? undefined,
          settings: text(4),
          takesRow: text(5).includes('row'),
          strict: text(5).includes('strict'),
          parallelSafe: text(5).includes('safe'),
          isOperator: text(5).includes('operator'),
        };
        this.tags.push(tagOf(`routines:${name}`));
        break;
      case 'type':
        this.tags.push(tagOf(`types:${name}`));
        break;
      case 'link':
        this.links.push({ verbs: text(0), targets: text(1), tree: columns[2] ?? undefined });
        break;
      case 'cached':
        this.cachedSequences = true;
        break;
      case 'version':
        this.versions.push(`${text(0)} ${text(1)}`);
        this.isCode ||= text(2) === 'true';
        break;
    }
  }
}

/** Each kind is read by one statement, so an entry and its versions agree whatever DDL commits meanwhile. */
export async function readEntries(keys: readonly Key[], readAt: number, run: RunLookup): Promise<Entry[]> {
  const byKind = new Map<Kind, Key[]>();
  // No object has a name that is not text, and a server would refuse to look for one.
  for (const key of keys.filter((key) => isUtf8(Buffer.from(key, 'latin1')))) {
    const [kind] = splitKey(key);
    byKind
      .set(kind, byKind.get(kind) ?? [])
      .get(kind)
      ?.push(key);
  }
  const asked: Key[] = [];
  const statements = Array.from(byKind, ([kind, some]) =>
    lookupOf(kind, some, asked.push(...some) - some.length),
  );
  const found = new Map<Key | undefined, Row[]>(keys.map((key) => [key, []]));
  for (const row of await run(statements)) found.get(asked[Number(row[0]) - 1])?.push(row);
  return keys.map((key) => new Entry(key, found.get(key) ?? [], readAt));
}

/** Each row begins with the ordinal of its key, counted from `offset`. */
function lookupOf(kind: Kind, keys: readonly Key[], offset: number): string {
  const array = arrayOf(keys.map((key) => splitKey(key)[1]));
  const list = isNameKind(kind)
    ? `convert_from(decode('${Buffer.from(array, 'latin1').toString('hex')}', 'hex'), 'UTF8')::name[]`
    : `'${array}'::oid[]`;
  const arms = [...SOURCES[kind], ...versionSources(kind)].map(select).join(' UNION ALL ');
  return `SELECT ${offset} + ordinal, found.* FROM unnest((SELECT ${list})) WITH ORDINALITY AS "${kind}" (k, ordinal),
    LATERAL (${arms} OFFSET 0) found`;
}

function select({ kind, columns, rows }: Source): string {
  const values = Array.from({ length: COLUMNS }, (_, at) => `(${columns[at] ?? 'NULL'})::text COLLATE "C"`);
  return `SELECT '${kind}', ${values.join(', ')} FROM ${rows}`;
}

/** The catalogs that a user must be allowed to read. */
export const CATALOGS_READ: readonly string[] = [
  ...new Set(
    Object.values(SOURCES)
      .flatMap((sources) => sources.map(select))
      .flatMap((sql) => sql.match(/\bpg_\w+\b(?!\()/g) ?? []),
  ),
];
