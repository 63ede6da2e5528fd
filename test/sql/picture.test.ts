import { readFileSync } from 'node:fs';
import pg from 'pg';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { type RunQuery, refreshPicture } from '../../src/sql/catalog-queries.js';
import { Picture } from '../../src/sql/picture.js';
import { loadParser } from '../../src/sql/shapes.js';
import { type Cluster, startCluster } from '../support/cluster.js';
import { describeAnalysis, shape } from './describe-analysis.js';

let cluster: Cluster;
let owner: pg.Client;
let stranger: pg.Client;
let picture: Picture;

const asByteStrings = { getTypeParser: () => (value: string) => Buffer.from(value).toString('latin1') };

const run: RunQuery = async (text) => {
  const results = await stranger.query({ text, rowMode: 'array', types: asByteStrings });
  return [results].flat().flatMap((result) => result.rows);
};

async function connect(user: string): Promise<pg.Client> {
  const client = new pg.Client({ host: '127.0.0.1', port: cluster.port, database: 'postgres', user });
  await client.connect();
  return client;
}

function effectsOf(text: string, of: Picture = picture): string {
  return describeAnalysis(of.analyze(shape(text)));
}

beforeAll(async () => {
  await loadParser();
  cluster = await startCluster();
  owner = await connect('postgres');
  await owner.query(readFileSync(new URL('schema.sql', import.meta.url), 'utf8'));
  stranger = await connect('nobody');
  await stranger.query("SET search_path = ''; SET standard_conforming_strings = off");
  picture = await refreshPicture(Picture.EMPTY, run);
});

afterAll(async () => {
  await Promise.all([owner?.end(), stranger?.end()]);
  await cluster?.stop();
});

test.each([
  [
    "SELECT count(*), max(p.n) + 1, now() FROM plain p WHERE id BETWEEN 1 AND 2 AND n::text LIKE 'a'",
    'builtin',
  ],
  ['SELECT * FROM plain_view, stored, by_tenant, by_domain, by_default, guarded_view, größe', 'builtin'],
  [
    'SELECT pg_get_indexdef(oid), random(), pg_sleep(0) FROM pg_class, pg_tables, information_schema.columns',
    'builtin',
  ],
  ['WITH locking_view AS (SELECT 1) SELECT * FROM locking_view', 'builtin'],
  ['WITH locking_view AS (TABLE locking_view) SELECT 1', 'AdvisoryLocks'],
  ['SELECT (WITH locking_view AS (SELECT 1) SELECT 1) FROM locking_view', 'AdvisoryLocks'],
  ["SELECT every_construct('{}')", 'plain'],
  ['SELECT * FROM plain p FOR UPDATE OF p', ''],
  ['SELECT pg_advisory_xact_lock(1)', ''],
  ['SELECT atomic_local()', ''],
  ['INSERT INTO plain VALUES (1) ON CONFLICT (id) DO UPDATE SET n = excluded.n', 'Write'],
  ['WITH gone AS (DELETE FROM plain RETURNING *) SELECT * FROM gone', 'Write'],
  ['INSERT INTO with_serial DEFAULT VALUES', 'SequenceWrite Write'],
  ['COPY with_identity FROM STDIN', 'SequenceWrite Write'],
  ['UPDATE with_serial SET id = 1', 'Write'],
  ['UPDATE with_serial SET id = DEFAULT', 'SequenceWrite Write'],
  ['UPDATE by_default SET n = 1', 'Write'],
  ['INSERT INTO guarded_view VALUES (1)', 'Write'],
  ['INSERT INTO audited VALUES (1)', 'Write'],
  ['SELECT last_id()', 'SequenceRead'],
  ['SELECT ping(1)', 'Listen'],
  ['TABLE setting_view', 'Settings =app.view'],
  ['SELECT atomic()', 'AdvisoryLocks Settings Write =app.atomic'],
  ["UPDATE pg_settings SET setting = '1'", 'Settings Write ParseContext =?'],
  ['CALL scratch()', 'TempObjects Write'],
  ['DROP TABLE plain', 'TempObjects Write Ddl'],
  ['TABLE missing', 'any'],
  ['TABLE pg_temp.plain', 'any'],
  ['SELECT missing()', 'any'],
  ['SELECT 1 <<<>>> 1', 'any'],
  ['SELECT alias(1)', 'any'],
  ['TABLE remote', 'any'],
  ["SELECT table_to_xml('plain', true, true, '')", 'any'],
])('%s: %s', (text, expected) => {
  expect(effectsOf(text)).toBe(expected);
});

test.each([
  'UPDATE guarded SET n = 1',
  'UPDATE guarded_view SET n = 1',
  'MERGE INTO guarded USING plain ON true WHEN MATCHED THEN UPDATE SET n = 1',
  'DELETE FROM owner',
  'DELETE FROM ruled',
  'INSERT INTO parted VALUES (1)',
  'UPDATE parted SET n = 1',
  'COPY by_policy TO STDOUT',
  'INSERT INTO by_default DEFAULT VALUES',
  'UPDATE by_generated SET n = 1',
  'UPDATE by_check SET n = 1',
  'UPDATE by_index SET n = 1',
  'INSERT INTO by_domain VALUES ($1)',
  'SELECT 1::locking',
  'SELECT locking(1)',
  'SELECT !!! 1',
  'SELECT m + 1 FROM moods',
  'SELECT total(1)',
  'SELECT p.computed FROM plain p',
  'SELECT (1).locks',
  'SELECT defaulted()',
  'SELECT twin()',
  'DO $$ DECLARE n locking; BEGIN END $$',
  'DO $$ DECLARE n int := locks(1); BEGIN END $$',
  'DO $$ DECLARE c CURSOR FOR SELECT locks(1); BEGIN END $$',
  'DO $$ BEGIN a[locks(1)] := 1; END $$',
  'DO $$ BEGIN IF false THEN ELSIF locks(1) = 1 THEN END IF; END $$',
  'DO $$ BEGIN CASE locks(1) WHEN 1 THEN END CASE; END $$',
  'DO $$ BEGIN FOR i IN 1..2 BY locks(1) LOOP END LOOP; END $$',
  'DO $$ BEGIN FOREACH i IN ARRAY ARRAY[locks(1)] LOOP END LOOP; END $$',
  'DO $$ BEGIN LOOP EXIT WHEN locks(1) = 1; END LOOP; END $$',
  "DO $$ BEGIN RAISE 'x' USING HINT = 'y', DETAIL = locks(1); END $$",
  'DO $$ BEGIN OPEN c(locks(1)); END $$',
  'DO $$ BEGIN FETCH ABSOLUTE locks(1) FROM c INTO n; END $$',
  'DO $$ BEGIN SELECT INTO n locks(1); END $$',
  'DO $$ BEGIN RETURN QUERY SELECT locks(1); END $$',
])('%s is seen to lock', (text) => {
  expect(effectsOf(text)).toMatch(/^AdvisoryLocks(?: Write)?$/);
});

test.each([
  'SELECT pg_backend_pid()',
  'SELECT txid_current()',
  'SELECT current_query()',
  'SELECT pg_current_wal_lsn()',
  'SELECT lo_get(1)',
  "SELECT current_setting('transaction_read_only')",
  'TABLE pg_cursors',
  'TABLE pg_locks',
  'TABLE pg_stat_activity',
  'TABLE unlogged',
  'TABLE with_serial_id_seq',
])('%s is no plain read', (text) => {
  expect(effectsOf(text)).toBe('');
});

test('what is seen is told apart from what is assumed', () => {
  expect(picture.analyze(shape('SELECT last_id()')).namesSequenceRead).toBe(true);
  expect(picture.analyze(shape('SELECT missing()')).namesSequenceRead).toBe(false);
  expect(picture.analyze(shape('TABLE pg_prepared_statements')).listsPrepared).toBe(true);
});

test.each([
  ['BEGIN', ''],
  ['SET a.b = 1', 'Settings =a.b'],
  ['TABLE plain', 'any'],
  ['TABLE setting_view', 'any =app.view'],
  ['DROP TABLE plain', 'any Ddl'],
])('in doubt, %s: %s', (text, expected) => {
  expect(describeAnalysis(picture.analyzeInDoubt(shape(text)))).toBe(expected);
});

describe('refreshing', () => {
  test('temp objects, ANALYZE and TRUNCATE change nothing', async () => {
    const before = await refreshPicture(picture, run);
    await owner.query(`
      CREATE TEMP TABLE s (id serial PRIMARY KEY, up int REFERENCES s, n locking CHECK (n > 0),
        i int GENERATED ALWAYS AS IDENTITY (CACHE 5));
      CREATE INDEX ON s ((n + 1));
      CREATE TEMP VIEW v AS TABLE s;
      CREATE TEMP TABLE heir () INHERITS (plain);
      CREATE TRIGGER t AFTER INSERT ON s EXECUTE FUNCTION lock_trigger();
      CREATE FUNCTION pg_temp.f() RETURNS int LANGUAGE sql AS 'SELECT 1';
      ANALYZE plain; TRUNCATE by_index`);
    expect(await refreshPicture(before, run)).toBe(before);
    await owner.query('DISCARD TEMP');
  });

  test('it leaves no settings behind, and waits for no table', async () => {
    const settings = 'SELECT name, setting FROM pg_settings';
    const before = await run(settings);
    await owner.query('BEGIN; LOCK plain, guarded, by_default, by_policy, plain_view');
    await refreshPicture(Picture.EMPTY, run);
    await owner.query('ROLLBACK');
    expect(await run(settings)).toEqual(before);
  });

  test.each([
    [
      "CREATE OR REPLACE FUNCTION last_id() RETURNS bigint LANGUAGE sql AS 'SELECT locks(1)'",
      'SELECT last_id()',
    ],
    [
      'CREATE OR REPLACE VIEW plain_view AS SELECT locks(id) AS id, lower(n::text) FROM plain',
      'TABLE plain_view',
    ],
    ['ALTER POLICY p ON by_tenant USING (locks(1) = 1)', 'TABLE by_tenant'],
    ['ALTER TABLE unlogged ALTER n TYPE locking', 'UPDATE unlogged SET n = 1'],
    ['ALTER TABLE locking_view RENAME TO renamed', 'TABLE renamed'],
    [
      `CREATE FUNCTION on_ddl() RETURNS event_trigger LANGUAGE plpgsql AS 'BEGIN PERFORM locks(1); END';
       CREATE EVENT TRIGGER e ON ddl_command_end EXECUTE FUNCTION on_ddl()`,
      'CREATE TEMP TABLE s ()',
    ],
    [
      `CREATE FUNCTION as_point(int) RETURNS point LANGUAGE sql AS 'SELECT point(locks(1), 1)';
       CREATE CAST (int AS point) WITH FUNCTION as_point AS IMPLICIT`,
      'TABLE plain',
    ],
  ])('it sees %s', async (ddl, text) => {
    const before = await refreshPicture(picture, run);
    await owner.query(ddl);
    expect(effectsOf(text, await refreshPicture(before, run))).toContain('AdvisoryLocks');
    expect(effectsOf(text, before)).not.toContain('AdvisoryLocks');
  });

  test('it sees cached sequences', async () => {
    const before = await refreshPicture(picture, run);
    expect(before.hasCachedSequences).toBe(false);
    await owner.query('ALTER SEQUENCE with_serial_id_seq CACHE 10');
    expect((await refreshPicture(before, run)).hasCachedSequences).toBe(true);
  });
});
