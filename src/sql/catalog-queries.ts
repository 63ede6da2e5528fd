/** Loads a picture, and tells cheaply whether one is still current. */
import { Catalog } from './catalog.js';
import { type RowKind, SOURCES } from './catalog-sources.js';
import { Picture } from './picture.js';
import { VERSION_SOURCES, Versions } from './versions.js';

type Row = readonly (string | null)[];

/** Sends one simple Query on an idle connection, and returns the rows of all its statements as byte strings. */
export type RunQuery = (sql: string) => Promise<readonly Row[]>;

/** The most rows of one kind. A database with more gets a picture in which everything is unknown. */
const MAX_ROWS_PER_SOURCE = 250_000;

/**
 * The statements of one Query form one transaction, which unlike one opened by BEGIN also ends on error.
 * Its single snapshot makes the picture and its fingerprint agree whatever DDL commits meanwhile.
 * The connection may carry any client's settings. Text in SQL_ASCII might not be valid UTF-8.
 */
const PROLOGUE = `SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY;
  SET LOCAL statement_timeout = '60s';
  SET LOCAL search_path = pg_catalog, pg_temp;
  SET LOCAL jit = off;
  SET LOCAL max_parallel_workers_per_gather = 0;
  SET LOCAL work_mem = '16MB';
  SELECT 'encoding', set_config('client_encoding', CASE getdatabaseencoding() WHEN 'SQL_ASCII' THEN 'SQL_ASCII' ELSE 'UTF8' END, true)`;

const CHECKSUMS = SOURCES.filter(({ version }) => version !== undefined).map(
  ({ version, rows }) =>
    `(SELECT coalesce(sum(hashtextextended(concat_ws(' ', ${version}), 0)), 0) FROM ${rows})`,
);

const FINGERPRINT_QUERY = `${PROLOGUE};
  SELECT 'fingerprint', concat_ws(' ', current_setting('server_version_num'), ${CHECKSUMS.join(', ')})`;

const LOAD_QUERY = [
  FINGERPRINT_QUERY,
  ...SOURCES.map(
    ({ columns, rows }, index) => `SELECT ${index}, ${columns} FROM ${rows} LIMIT ${MAX_ROWS_PER_SOURCE + 1}`,
  ),
  ...VERSION_SOURCES.map(
    (sql, index) => `SELECT ${SOURCES.length + index}, ${sql} LIMIT ${MAX_ROWS_PER_SOURCE + 1}`,
  ),
].join(';\n');

/** Returns `previous` itself if the catalog has not changed. Rejects when `run` does. */
export async function refreshPicture(previous: Picture, run: RunQuery): Promise<Picture> {
  if (previous !== Picture.EMPTY && fingerprintIn(await run(FINGERPRINT_QUERY)) === previous.fingerprint) {
    return previous;
  }
  const rows = await run(LOAD_QUERY);
  const fingerprint = fingerprintIn(rows);
  const catalog = new Catalog();
  const counts = [...SOURCES, ...VERSION_SOURCES].map(() => 0);
  const versions = new Versions();
  let hasCachedSequences = false;
  for (const row of rows) {
    const index = Number(row[0]);
    if (Number.isNaN(index)) continue;
    counts[index] = (counts[index] ?? 0) + 1;
    const source = SOURCES[index];
    if (!source) {
      versions.add(row.slice(1));
      continue;
    }
    hasCachedSequences ||= source.kind === 'cached';
    addRow(catalog, source.kind, row);
  }
  if (counts.some((count) => count > MAX_ROWS_PER_SOURCE))
    return new Picture(new Catalog(), fingerprint, true);
  return new Picture(catalog, fingerprint, hasCachedSequences, versions);
}

function fingerprintIn(rows: readonly Row[]): string {
  const fingerprint = rows.find((row) => row[0] === 'fingerprint')?.[1];
  if (!fingerprint) throw new Error('the catalog query returned no fingerprint');
  return fingerprint;
}

function addRow(catalog: Catalog, kind: RowKind, row: Row): void {
  const text = (column: number): string => row[column] ?? '';
  const oid = text(1);
  switch (kind) {
    case 'relation':
      catalog.addRelation(oid, { name: text(2), kind: text(3), unlogged: text(4) === 'u' });
      break;
    case 'routine':
      catalog.addRoutine(oid, {
        name: text(2),
        volatility: text(3) === 'i' ? 'immutable' : text(3) === 's' ? 'stable' : 'volatile',
        language: row[4] ?? undefined,
        source: row[5] ?? undefined,
        settings: text(6),
        takesRow: text(7) === 't',
        strict: text(8) === 't',
        parallelSafe: text(9) === 's',
      });
      break;
    case 'link':
      catalog.addLink(oid, { verbs: text(2), targets: text(3), tree: row[4] ?? undefined });
      break;
    case 'cached':
      break;
    default:
      catalog.addName(kind, text(2), oid);
  }
}
