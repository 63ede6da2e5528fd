import { readFileSync } from 'node:fs';
import pg from 'pg';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { CatalogCache } from '../../src/sql/catalog-cache.js';
import type { CatalogSource } from '../../src/sql/catalog-entries.js';
import { EVERYTHING, tagOf } from '../../src/sql/catalog-keys.js';
import { Invalidations } from '../../src/sql/invalidations.js';
import { loadParser } from '../../src/sql/shapes.js';
import { type Cluster, startCluster } from '../support/cluster.js';
import { describeAnalysis, shape } from './describe-analysis.js';
import { lookUp, sourceOn } from './look-up.js';

let cluster: Cluster;
let owner: pg.Client;
let stranger: pg.Client;
let source: CatalogSource;
const invalidations = new Invalidations();
const cache = new CatalogCache(invalidations);

async function connect(user: string): Promise<pg.Client> {
  const client = new pg.Client({ host: '127.0.0.1', port: cluster.port, database: 'postgres', user });
  await client.connect();
  return client;
}

const analyze = (text: string) => lookUp(cache, source, text);
const effectsOf = async (text: string) => describeAnalysis(await analyze(text));

beforeAll(async () => {
  await loadParser();
  cluster = await startCluster();
  owner = await connect('postgres');
  await owner.query(readFileSync(new URL('schema.sql', import.meta.url), 'utf8'));
  stranger = await connect('nobody');
  await stranger.query("SET search_path = ''; SET standard_conforming_strings = off");
  source = sourceOn(stranger);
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
    'SELECT pg_get_indexdef(indexrelid), random(), pg_sleep(0) FROM pg_index, pg_tables, information_schema.columns',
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
])('%s: %s', async (text, expected) => {
  expect(await effectsOf(text)).toBe(expected);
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
])('%s is seen to lock', async (text) => {
  expect(await effectsOf(text)).toMatch(/^AdvisoryLocks(?: Write)?$/);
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
])('%s is no plain read', async (text) => {
  expect(await effectsOf(text)).toBe('');
});

test('what is seen is told apart from what is assumed', async () => {
  expect((await analyze('SELECT last_id()')).namesSequenceRead).toBe(true);
  expect((await analyze('SELECT missing()')).namesSequenceRead).toBe(false);
  expect((await analyze('TABLE pg_prepared_statements')).listsPrepared).toBe(true);
});

test.each([
  ['BEGIN', ''],
  ['SET a.b = 1', 'Settings =a.b'],
  ['TABLE plain', 'any'],
  ['TABLE setting_view', 'any =app.view'],
  ['DROP TABLE plain', 'any Ddl'],
])('in doubt, %s: %s', async (text, expected) => {
  await analyze(text);
  expect(describeAnalysis(cache.analyzeInDoubt(shape(text)))).toBe(expected);
});

describe('changes', () => {
  const announce = (tags: readonly number[]) => {
    for (const tag of tags) invalidations.invalidate(tag);
  };

  test('temp objects, ANALYZE and TRUNCATE are none', async () => {
    await analyze('TABLE s; TABLE v; SELECT f(); TRUNCATE plain, by_index');
    const { now } = invalidations;
    await owner.query(`
      CREATE TEMP TABLE s (id serial PRIMARY KEY, up int REFERENCES s, n locking CHECK (n > 0),
        i int GENERATED ALWAYS AS IDENTITY (CACHE 5));
      CREATE INDEX ON s ((n + 1));
      CREATE TEMP VIEW v AS TABLE s;
      CREATE TEMP TABLE heir () INHERITS (plain);
      CREATE TRIGGER t AFTER INSERT ON s EXECUTE FUNCTION lock_trigger();
      CREATE FUNCTION pg_temp.f() RETURNS int LANGUAGE sql AS 'SELECT 1';
      ANALYZE plain; TRUNCATE by_index`);
    expect(await cache.recheck(cache.keys(), source, announce)).toBe(false);
    expect(invalidations.now).toBe(now);
    await owner.query('DISCARD TEMP');
  });

  test('a lookup leaves no settings behind, and waits for no table', async () => {
    const settings = async () => (await stranger.query('SELECT name, setting FROM pg_settings')).rows;
    const before = await settings();
    await owner.query('BEGIN; LOCK plain, guarded, by_default, by_policy, plain_view');
    await lookUp(new CatalogCache(), source, 'SELECT FROM plain, guarded, by_default, by_policy, plain_view');
    await owner.query('ROLLBACK');
    expect(await settings()).toEqual(before);
  });

  test('only what is named is read, and after DDL only what that has changed', async () => {
    await owner.query(
      `CREATE TABLE log (n int) PARTITION BY LIST (n); CREATE TABLE log_1 PARTITION OF log FOR VALUES IN (1)`,
    );
    const fresh = new CatalogCache(invalidations);
    await lookUp(fresh, source, 'TABLE log');
    expect([...fresh.keys()]).toHaveLength(4);
    const ddl = 'CREATE TABLE log_2 PARTITION OF log FOR VALUES IN (2)';
    await owner.query(ddl);
    announce((await analyze(ddl)).changes);
    const asked: string[] = [];
    const run = (statements) => {
      asked.push(...statements.flatMap((sql) => sql.match(/"\d+"|decode/g)));
      return source.run(statements);
    };
    expect((await lookUp(fresh, { run }, 'TABLE log')).basis?.holds).toBe(true);
    expect(asked).toHaveLength(2);
  });

  test('what DDL overtakes is stale from the start', async () => {
    const run = (statements) => source.run(statements).finally(() => announce([tagOf('relations:plain')]));
    const analysis = await lookUp(new CatalogCache(invalidations), { run }, 'TABLE plain');
    expect([describeAnalysis(analysis), analysis.basis?.needsLookup]).toEqual(['any', true]);
  });

  const TRIGGER = 'AFTER INSERT ON tree FOR EACH ROW EXECUTE FUNCTION lock_trigger()';
  const SCHEMA = `DROP SCHEMA IF EXISTS lab CASCADE; CREATE SCHEMA lab; SET search_path = lab, public;
    CREATE TABLE tree (n int PRIMARY KEY) PARTITION BY RANGE (n);
    CREATE TABLE branch PARTITION OF tree FOR VALUES FROM (0) TO (9) PARTITION BY LIST (n);
    CREATE TABLE leaf PARTITION OF branch DEFAULT;
    CREATE TABLE loose (n int NOT NULL CHECK (locks(n) > 0));
    CREATE DOMAIN small AS int; CREATE TABLE sized (n small);
    CREATE VIEW shown AS SELECT 1 AS n;
    CREATE FUNCTION calm() RETURNS int LANGUAGE sql AS 'SELECT 1';
    CREATE FUNCTION fixed(int) RETURNS int IMMUTABLE LANGUAGE sql AS 'SELECT public.locks(1)';
    CREATE FUNCTION on_ddl() RETURNS event_trigger LANGUAGE plpgsql AS 'BEGIN PERFORM locks(1); END';
    CREATE FUNCTION as_point(int) RETURNS point LANGUAGE sql AS 'SELECT point(locks(1), 1)'`;

  describe.each(['announced', 'found by a check'])('%s', (how) => {
    test.each([
      ["CREATE OR REPLACE FUNCTION calm() RETURNS int LANGUAGE sql AS 'SELECT locks(1)'", 'SELECT calm()'],
      ["CREATE FUNCTION calm(int) RETURNS int LANGUAGE sql AS 'SELECT locks(1)'", 'SELECT calm()'],
      ['CREATE OR REPLACE VIEW lab.shown AS SELECT locks(1) AS n', 'TABLE shown'],
      ['CREATE POLICY p ON tree USING (locks(1) = 1)', 'TABLE tree'],
      ['CREATE RULE r AS ON DELETE TO sized DO ALSO SELECT locks(1)', 'DELETE FROM sized'],
      [`CREATE TRIGGER t ${TRIGGER}`, 'INSERT INTO leaf VALUES (1)'],
      ['CREATE INDEX ON tree (fixed(n))', 'UPDATE leaf SET n = 1'],
      ['ALTER TABLE tree ALTER n SET DEFAULT locks(1)', 'INSERT INTO leaf DEFAULT VALUES'],
      ['ALTER TABLE sized ALTER n TYPE locking', 'UPDATE sized SET n = 1'],
      ['ALTER TABLE tree ATTACH PARTITION loose DEFAULT', 'INSERT INTO tree VALUES (1)'],
      ['CREATE TABLE twig PARTITION OF tree (CHECK (locks(n) > 0)) DEFAULT', 'INSERT INTO tree VALUES (1)'],
      ['CREATE TABLE kept (n locking REFERENCES tree ON UPDATE CASCADE)', 'UPDATE leaf SET n = 1'],
      ['ALTER TABLE loose ADD FOREIGN KEY (n) REFERENCES tree ON UPDATE CASCADE', 'UPDATE tree SET n = 1'],
      ['ALTER TABLE loose RENAME TO renamed', 'UPDATE renamed SET n = 1'],
      ['ALTER DOMAIN small ADD CHECK (locks(VALUE) > 0)', 'UPDATE sized SET n = 1'],
      ['CREATE EVENT TRIGGER e ON ddl_command_end EXECUTE FUNCTION on_ddl()', 'CREATE TEMP TABLE s ()'],
      ['CREATE CAST (int AS point) WITH FUNCTION as_point AS IMPLICIT', 'TABLE plain'],
    ])('%s', async (ddl, text) => {
      await owner.query(SCHEMA);
      announce([EVERYTHING]);
      const { changes } = await analyze(ddl);
      const before = await effectsOf(text);
      expect(before).not.toContain('AdvisoryLocks');
      await owner.query(ddl);
      if (how === 'announced') announce(changes);
      else expect(await cache.recheck(cache.keys(), source, announce)).toBe(before !== 'any');
      expect(await effectsOf(text)).toContain('AdvisoryLocks');
    });
  });

  test('a cached sequence is seen', async () => {
    const ddl = 'ALTER SEQUENCE with_serial_id_seq CACHE 10';
    const { changes } = await analyze(ddl);
    expect(cache.hasCachedSequences).toBe(false);
    await owner.query(ddl);
    announce(changes);
    await analyze('TABLE plain');
    expect(cache.hasCachedSequences).toBe(true);
  });
});
