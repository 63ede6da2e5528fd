/** What a statement is seen to tell of a backend's past, and to leave in it. */

import pg from 'pg';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { Effect } from '../../src/sql/analysis.js';
import { CatalogCache } from '../../src/sql/catalog-cache.js';
import { loadParser } from '../../src/sql/shapes.js';
import { usePostgres } from '../support/postgres.js';
import { shape } from './describe-analysis.js';
import { lookUp, sourceOn } from './look-up.js';

const plpgsql = (head, body) => `CREATE FUNCTION ${head} LANGUAGE plpgsql AS $$ ${body} $$;`;

const postgres = usePostgres(`
  CREATE EXTENSION pg_trgm; CREATE EXTENSION isn; CREATE EXTENSION citext;
  CREATE TABLE plain (n int);
  CREATE TABLE tested (t text); CREATE POLICY p ON tested USING (t = current_setting('app.t', true));
  CREATE TABLE blind (t text DEFAULT coalesce(current_setting('app.d', true), ''));
  CREATE POLICY p ON blind USING (t = nullif(current_setting('app.t', true), ''));
  CREATE TABLE books (id isbn);
  CREATE TABLE searched (t text); CREATE INDEX ON searched USING gin (t gin_trgm_ops);
  CREATE VIEW schemas AS SELECT current_schemas(true);
  CREATE VIEW explicit_schemas AS SELECT current_schemas(false);
  CREATE VIEW all_settings AS SELECT name FROM pg_settings;
  CREATE FUNCTION pure(int) RETURNS bool IMMUTABLE LANGUAGE sql AS 'SELECT $1 + 1 = 2';
  CREATE FUNCTION fibs() RETURNS text IMMUTABLE LANGUAGE sql AS $$ SELECT current_setting('work_mem') $$;
  CREATE FUNCTION who() RETURNS text IMMUTABLE RETURN current_user;
  CREATE FUNCTION today() RETURNS date LANGUAGE sql AS $$ SELECT date 'today' $$;
  CREATE FUNCTION with_clause() RETURNS bigint SET app.t = 1 LANGUAGE sql AS 'SELECT count(*) FROM tested';
  ${plpgsql('enter(t text) RETURNS void', `BEGIN PERFORM set_config('app.t', 'x', true); PERFORM FROM tested; END`)}
  ${plpgsql('strictly(t text) RETURNS void STRICT', `BEGIN SET LOCAL app.t = 1; END`)}
  ${plpgsql('perhaps(b bool) RETURNS void', 'BEGIN IF b THEN SET LOCAL app.t = 1; END IF; END')}
  ${plpgsql('resets() RETURNS void', 'BEGIN RESET search_path; END')}
`);

let db: pg.Client;
const cache = new CatalogCache();
const analyze = (text: string) => lookUp(cache, sourceOn(db), text);

beforeAll(async () => {
  await loadParser();
  db = new pg.Client({ host: '127.0.0.1', port: postgres.port, database: 'postgres', user: 'postgres' });
  await db.connect();
});

afterAll(() => db?.end());

/** The fields that are neither empty nor false. */
async function tracesOf(text: string) {
  const { traces } = await analyze(text);
  return (
    traces &&
    Object.fromEntries(Object.entries(traces).filter(([, value]) => value === true || value.length > 0))
  );
}

const T = ['app.t'];
const CERTAIN = { definedNames: T, certainNames: T };
const PLPGSQL = { libraries: ['plpgsql'], cachesPlans: true };
const DYNAMIC = { opaque: true, libraries: ['plpgsql'] };
const dynamic = (sql: string) => `DO $$ BEGIN EXECUTE ${sql}; END $$`;

test.each([
  'SELECT * FROM plain WHERE n = 1',
  'INSERT INTO blind DEFAULT VALUES',
  `SELECT nullif(current_setting('app.t', true), ''), current_setting('work_mem')`,
  `SELECT setting FROM pg_settings WHERE name = 'work_mem'`,
  'TABLE explicit_schemas',
  'RESET search_path',
  'BEGIN; RESET ALL; SET work_mem = 100; CLOSE ALL; UNLISTEN *',
])('%s has no traces', async (text) => {
  expect(await tracesOf(text)).toBeUndefined();
});

test.each([
  ['TABLE tested', { testedNames: T }],
  ['SHOW App.T', { testedNames: T }],
  [`SELECT nullif(current_setting('app.t'), '')`, { testedNames: T }],
  [`SELECT coalesce(current_setting('app.t', true), 'none')`, { testedNames: T }],
  ['SELECT current_setting($2)', { testedNameParameters: [1] }],
  [`SELECT current_setting('app.' || 't')`, { testsAnyName: true }],
  ['BEGIN; SET LOCAL app.t = 1; TABLE tested', CERTAIN],
  ['TABLE tested; SET app.t = 1', { ...CERTAIN, testedNames: T }],
  [`SELECT set_config('app.t', 'x', true) FROM plain`, { definedNames: T }],
  [
    `SELECT set_config($1, $2, true)`,
    { definedNameParameters: [0], nullableValues: [{ name: 0, parameter: 1 }] },
  ],
  ['SELECT enter($1)', { ...CERTAIN, ...PLPGSQL }],
  ['SELECT enter(t) FROM tested', { definedNames: T, testedNames: T, ...PLPGSQL }],
  ['SELECT strictly($1)', { definedNames: T, ...PLPGSQL }],
  ['SELECT perhaps($1)', { definedNames: T, ...PLPGSQL }],
  ['SELECT with_clause()', { ...CERTAIN, cachesPlans: true }],
  ['ALTER ROLE r SET app.t = 1', { definedNames: T, opaque: true }],
  [`SELECT similarity('a', 'b')`, { libraries: ['pg_trgm'] }],
  ['TABLE searched', { libraries: ['pg_trgm'] }],
  ['SELECT $1::isbn', { libraries: ['isn'] }],
  ['TABLE books', { libraries: ['isn'] }],
  [`LOAD '$libdir/auto_explain.so'`, { libraries: ['auto_explain'] }],
  ['SHOW ALL', { seesLibraries: true }],
  ['SELECT count(*) FROM pg_settings', { seesLibraries: true }],
  ['SELECT to_json(s) FROM pg_settings s', { seesLibraries: true, resetsAnyName: true }],
  ['TABLE all_settings', { seesLibraries: true, resetsAnyName: true }],
  [`SELECT source FROM pg_settings WHERE name IN ('TimeZone')`, { resetNames: ['timezone'] }],
  ['TABLE schemas', { seesTempSchema: true }],
  [`SELECT 'pg_temp'::regnamespace, pg_my_temp_schema()`, { seesTempSchema: true }],
  ['RESET search_path; TABLE plain', { resetNames: ['search_path'] }],
  ['BEGIN; RESET ALL; COMMIT', { resetsAnyName: true }],
  [`SELECT set_config('search_path', NULL, false)`, { resetNames: ['search_path'] }],
  ['SELECT resets()', { resetNames: ['search_path'], ...PLPGSQL }],
  ['SELECT pure(1)', { cachesPlans: true }],
  ['SELECT fibs()', { cachesPlans: true, cachesValues: true }],
  ['SELECT who()', { cachesPlans: true, cachesValues: true }],
  ['SELECT today()', { cachesPlans: true, cachesValues: true }],
  [`SELECT setval('s', 1)`, { setsSequence: true }],
  [dynamic(`'SELECT current_setting(''app.t'') FROM ' || t`), { ...DYNAMIC, testedNames: T }],
  [dynamic(`format('SET LOCAL %I = 1', n)`), { ...DYNAMIC, definesAnyName: true }],
  [dynamic(`'SET work_mem TO DEFAULT;' || s`), { ...DYNAMIC, resetNames: ['work_mem'] }],
  [dynamic(`'UPDATE ' || t || ' SET ' || c || ' = 1'`), DYNAMIC],
  [dynamic(`'SET ROLE ' || r`), DYNAMIC],
])('%s', async (text, expected) => {
  expect(await tracesOf(text)).toEqual(expected);
});

test('a setting counts as read whatever the idiom', async () => {
  const { settingsRead } = await analyze('SELECT fibs() FROM blind; SHOW TimeZone');
  expect([...settingsRead].sort()).toEqual(['app.t', 'timezone', 'work_mem']);
});

test('the value given to set_config is no part of a shape', () => {
  const withValue = (value: string) => shape(`SELECT set_config('app.t', '${value}', true)`);
  expect(withValue('a')).toBe(withValue('b'));
});

test.each([
  ['BEGIN ISOLATION LEVEL SERIALIZABLE; SET TRANSACTION READ ONLY; SAVEPOINT s; SET LOCAL ROLE r', true],
  [`SELECT set_config($1, $2::int::text, true), set_config('a.b', 'c', true)`, true],
  [`SET TRANSACTION SNAPSHOT 'x'`, false],
  ['SET a.b = 1', false],
  ['SET LOCAL a.b TO DEFAULT', false],
  [`SELECT set_config('a.b', 'c', false)`, false],
  [`SELECT set_config('a.b', now()::text, true)`, false],
  [`SELECT set_config('a.b', 'c', true) FROM plain`, false],
  ['BEGIN; COMMIT', false],
])('%s is a prologue: %s', (text, expected) => {
  expect(shape(text).prologue).toBe(expected);
});

test('every volatile built-in function is listed', async () => {
  const { rows } = await db.query(`SELECT DISTINCT proname FROM pg_proc
    WHERE oid < 16384 AND provolatile = 'v' AND prorettype <> 'trigger'::regtype`);
  const calls = rows.map(({ proname }) => `"${proname}"()`);
  await analyze(`SELECT ${calls}`);
  const pinning = rows
    .map(({ proname }) => proname)
    .filter((name) => cache.analyze(shape(`SELECT "${name}"()`)).effects & Effect.Indelible);
  expect(pinning.map((name) => name.replace('start_backup', 'backup_start')).sort()).toEqual([
    'pg_backup_start',
    'pg_copy_logical_replication_slot',
    'pg_copy_physical_replication_slot',
    'pg_replication_origin_session_setup',
    'setseed',
  ]);
});

test.each([
  [{ source: '$libdir/unheard_of' }, true],
  [{ source: '$libdir/unheard_of', parallelSafe: true }, false],
  [{ source: '$libdir/unheard_of', volatility: 'stable' }, false],
  [{ source: '$libdir/postgis-3' }, false],
  [{ language: 'plpython3u', source: 'GD["n"] = 1' }, true],
  [{ language: 'plpython3u', source: 'return 1' }, false],
  [{ language: 'plperl', source: '$_SHARED{n} = 1' }, true],
])('a function with %j may keep state: %s', async (routine, expected) => {
  const { language = 'c', source, volatility = 'volatile', parallelSafe } = routine;
  const run = async ([first, ...more]) =>
    first.includes('AS "routine"')
      ? [['1', 'routine', 'f', volatility[0], language, source, null, parallelSafe ? 'safe' : '']]
      : [first, ...more].flatMap((sql, at) =>
          sql.includes('AS "routine name"') ? [[`${at + 1}`, 'member', '20000']] : [],
        );
  const { effects, basis } = await lookUp(new CatalogCache(), { run }, 'SELECT f()');
  expect(basis?.keys).toContain('routine:20000');
  expect((effects & Effect.Indelible) !== 0).toBe(expected);
});
