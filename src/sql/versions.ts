/**
 * Tells whether the catalog cache still holds for what one statement names, at a cost that follows how much that is.
 *
 * The cache keeps a version of each catalog row that can lead to code. A check looks up the rows that the statement's
 * names and objects lead to now, by index. If the cache knew them all, the statement can have run nothing else. A row
 * that has gone does not matter, since the cache then only errs towards "it can".
 *
 * A check runs under a client's settings, so it is plain ASCII and names pg_catalog throughout.
 */
import { isNameKind, type Kind, type NameKind } from './catalog-keys.js';
import { FIRST_USER_OID } from './oid.js';

/** With more names and objects than this, a check would cost more than probing for everything. */
export const MAX_CHECKED_KEYS = 256;

type KeyKind = NameKind | 'routine' | 'relation' | 'written relation' | 'type';

interface Lookup {
  readonly by: KeyKind;
  readonly table: string;
  /** The leading column of an index. */
  readonly key: string;
  /** An OID, and a value that changes with the row. By default, its own and the transaction that wrote it. */
  readonly version?: readonly [string, string];
  readonly where?: string;
  /** Whether the object with that key is user code. */
  readonly code?: string;
}

const IS = 'OPERATOR(pg_catalog.=)';
const IS_NOT = 'OPERATOR(pg_catalog.<>)';
const USER = `OPERATOR(pg_catalog.>=) '${FIRST_USER_OID}'`;

function lasting(schema: string): string {
  return `NOT pg_catalog.pg_is_other_temp_schema(${schema}) AND ${schema} ${IS_NOT} pg_catalog.pg_my_temp_schema()`;
}

const LOOKUPS: readonly Lookup[] = [
  { by: 'routine name', table: 'pg_proc', key: 'proname', where: lasting('pronamespace') },
  // Languages 12 and 13 are internal and C.
  { by: 'routine', table: 'pg_proc', key: 'oid', code: `prolang OPERATOR(pg_catalog.>) '13'` },
  { by: 'operator name', table: 'pg_operator', key: 'oprname', where: lasting('oprnamespace') },
  { by: 'type name', table: 'pg_type', key: 'typname', where: lasting('typnamespace') },
  { by: 'type', table: 'pg_constraint', key: 'contypid' },
  {
    by: 'relation name',
    table: 'pg_class',
    key: 'relname',
    // Not xmin, which TRUNCATE and REFRESH change.
    version: ['oid', 'pg_catalog.hashname(relname)'],
    where: `relpersistence ${IS_NOT} 't' AND relkind ${IS} ANY ('{r,p,v,m,f,S}')`,
  },
  { by: 'relation', table: 'pg_rewrite', key: 'ev_class', code: 'true' },
  { by: 'relation', table: 'pg_policy', key: 'polrelid', code: 'true' },
  {
    by: 'relation',
    table: 'pg_inherits',
    key: 'inhparent',
    version: ['inhrelid', 'inhparent'],
    where: `(SELECT relpersistence ${IS_NOT} 't' FROM pg_catalog.pg_class c WHERE c.oid ${IS} inhrelid)`,
  },
  // A foreign key's actions are triggers too.
  { by: 'written relation', table: 'pg_trigger', key: 'tgrelid' },
  { by: 'written relation', table: 'pg_attrdef', key: 'adrelid' },
  { by: 'written relation', table: 'pg_constraint', key: 'conrelid', where: `contype ${IS} 'c'` },
];

function rowsOf({ by, table, key, where }: Lookup): string {
  const conditions = [`${key} ${IS} k`, isNameKind(by) && onlyUsers(by), where];
  return `pg_catalog.${table} WHERE ${conditions.filter(Boolean).join(' AND ')}`;
}

function columnsOf({ version: [oid, change] = ['oid', 'xmin'] }: Lookup): string[] {
  return [oid, `${change}::pg_catalog.text`];
}

/** The rows that a check would find for an entry of this kind, and whether each makes its object user code. */
export function versionSources(kind: Kind): { kind: 'version'; columns: string[]; rows: string }[] {
  return LOOKUPS.filter(({ by }) => by.replace('written ', '') === kind).map((lookup) => ({
    kind: 'version',
    columns: [...columnsOf(lookup), lookup.code ?? 'false'],
    rows: isNameKind(kind) ? rowsOf(lookup) : `${rowsOf(lookup)} AND k ${USER}`,
  }));
}

/** The text of an array. */
export function arrayOf(elements: Iterable<string>): string {
  return `{${Array.from(elements, (element) => `"${element.replace(/["\\]/g, '\\$&')}"`).join(',')}}`;
}

type Row = readonly (string | null)[];

/** A statement whose parameters are all text. */
export interface VersionQuery {
  readonly sql: string;
  readonly values: readonly string[];
}

/** The names and objects on which an analysis rests. */
export class Dependencies {
  /** Whether they include a function, view, rule or policy of the user's. */
  userCode = false;
  /** Whether they are too many to check. They are then not all kept. */
  tooMany = false;
  private readonly keys = new Map<KeyKind, Set<string>>();
  private readonly versions = new Set<readonly string[]>();
  private known: Set<string> | undefined;
  private size = 0;
  private ownQuery: VersionQuery | undefined;

  get empty(): boolean {
    return this.size === 0 && !this.tooMany;
  }

  /** To be read once all have been added. */
  get query(): VersionQuery {
    this.ownQuery ??= queryFor(this.keys);
    return this.ownQuery;
  }

  /** Whether it rests on this row, which a check has found. To be asked once all have been added. */
  knows([oid, change]: Row): boolean {
    this.known ??= new Set([...this.versions].flat());
    return this.known.has(`${oid} ${change}`);
  }

  addEntry({ versions, isCode }: { readonly versions: readonly string[]; readonly isCode: boolean }): void {
    this.userCode ||= isCode;
    if (!this.tooMany && versions.length > 0) this.versions.add(versions);
  }

  /** Takes a footprint's `Reference`. */
  add(reference: string): void {
    const split = reference.search(/[:#]/);
    const [verb, object] = [reference.slice(0, split), reference.slice(split + 1)];
    const byName = reference[split] === ':';
    if (!byName && Number(object) < FIRST_USER_OID) return;
    for (const kind of byName ? nameKinds(verb) : objectKinds(verb)) this.addKey(kind, object);
  }

  absorb(other: Dependencies): this {
    this.userCode ||= other.userCode;
    this.tooMany ||= other.tooMany;
    for (const versions of other.versions) this.versions.add(versions);
    for (const [kind, keys] of other.keys) for (const key of keys) this.addKey(kind, key);
    return this;
  }

  private addKey(kind: KeyKind, key: string): void {
    const keys = this.keys.get(kind) ?? new Set();
    if (keys.has(key)) return;
    this.tooMany ||= this.size >= MAX_CHECKED_KEYS;
    if (this.tooMany) return;
    this.keys.set(kind, keys.add(key));
    this.size++;
  }
}

function nameKinds(verb: string): readonly KeyKind[] {
  if (verb === 'call' || verb === 'attribute' || verb === 'field' || verb === 'mention')
    return ['routine name'];
  if (verb === 'operate') return ['operator name'];
  return [verb === 'coerce' ? 'type name' : 'relation name'];
}

function objectKinds(verb: string): readonly KeyKind[] {
  if (verb === 'call') return ['routine'];
  if (verb === 'select') return ['relation'];
  if (verb === 'coerce') return ['type'];
  return /^(?:value|preset|load|input)$/.test(verb) ? [] : ['written relation'];
}

/** Built-in operators are many to a name, and the user's are few. Otherwise the cast keeps the planner to the name's index. */
function onlyUsers(kind: NameKind): string {
  return `oid${kind === 'operator name' ? '' : '::pg_catalog.int8'} ${USER}`;
}

/**
 * The text depends only on which kinds there are. The keys are hidden from the planner and looked up one by one, so
 * that a server settles on one plan, and that plan uses the indexes.
 */
function queryFor(keys: ReadonlyMap<KeyKind, ReadonlySet<string>>): VersionQuery {
  const values: string[] = [];
  const arms = [...keys.keys()].sort().map((kind) => {
    const array = arrayOf(keys.get(kind) ?? []);
    const parameter = `$${values.push(isNameKind(kind) ? Buffer.from(array, 'latin1').toString('hex') : array)}`;
    const list = isNameKind(kind)
      ? `pg_catalog.convert_from(pg_catalog.decode(${parameter}, 'hex'), 'UTF8')::pg_catalog.name[]`
      : `${parameter}::pg_catalog.oid[]`;
    const lookups = LOOKUPS.filter(({ by }) => by === kind).map(
      (lookup) => `SELECT ${columnsOf(lookup).join(', ')} FROM ${rowsOf(lookup)}`,
    );
    return `SELECT found.* FROM pg_catalog.unnest((SELECT ${list})) k, LATERAL (${lookups.join(' UNION ALL ')} OFFSET 0) found`;
  });
  return { sql: arms.join(' UNION ALL '), values };
}
