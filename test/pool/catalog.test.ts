/** What the catalog cache costs follows what statements use, and DDL bears only on what it can change. */

import { describe, expect, test } from 'vitest';
import { histories } from '../support/histories.js';
import { invoke, parse, sync } from '../support/messages.js';
import { startTestPooler, WORKERS } from '../support/pooler.js';
import { usePostgres } from '../support/postgres.js';
import { until } from '../support/until.js';

const postgres = usePostgres();
const RESET = `DROP SCHEMA public CASCADE; CREATE SCHEMA public;
  CREATE TABLE plain (n int); CREATE TABLE other (n int); CREATE TABLE events (n int) PARTITION BY LIST (n);
  CREATE FUNCTION sign_row() RETURNS trigger LANGUAGE plpgsql AS
    $$ BEGIN PERFORM set_config('shop.clerk', 'Ann', false), setseed(0.5); RETURN NEW; END $$;
  CREATE FUNCTION clerk() RETURNS text LANGUAGE sql AS $$ SELECT current_setting('shop.clerk', true) $$`;
const history = histories(postgres, RESET);

const blocked = () =>
  until(async () => (await postgres.admin.value('SELECT count(*) FROM pg_locks WHERE NOT granted')) !== '0');

async function start(settings = {}) {
  await postgres.terminateBackends();
  await postgres.admin.rows(RESET);
  const pooler = await startTestPooler(postgres, { settings });
  const [client, migrator] = [await pooler.login(), await pooler.login()];
  /** The probes and lookups that ten reads and writes of `plain` take. */
  const cost = async () => {
    const before = pooler.pool();
    for (let n = 0; n < 10; n++) await client.rows(n % 2 ? 'TABLE plain' : 'INSERT INTO plain VALUES (1)');
    const { probes, catalogLookups } = pooler.pool();
    return { probes: probes - before.probes, lookups: catalogLookups - before.catalogLookups };
  };
  return { pooler, client, migrator, cost };
}

describe('other tables cost no probe and no lookup', () => {
  test.each([
    [['BEGIN', 'CREATE TABLE n ()']],
    [['BEGIN; CREATE TABLE n ()']],
    [['BEGIN', 'ALTER TABLE other ADD m int']],
    [['BEGIN', `DO $$ BEGIN EXECUTE 'CREATE TABLE ' || 'n ()'; END $$`]],
    [['CREATE TEMP TABLE plain (n int)', 'CREATE INDEX ON plain (n)']],
    [['CREATE TABLE events_1 PARTITION OF events FOR VALUES IN (1)', 'DROP TABLE events_1']],
    [[`CREATE FUNCTION f() RETURNS int LANGUAGE sql AS 'SELECT 1'`]],
  ])('after %j', async (steps) => {
    const { migrator, cost } = await start();
    expect((await cost()).probes).toBe(0);
    for (const step of steps) await migrator.rows(step);
    expect(await cost()).toEqual({ probes: 0, lookups: 0 });
  });

  test('while an index is built concurrently', async () => {
    const { pooler, migrator, cost } = await start();
    const writer = await pooler.login();
    await cost();
    await writer.rows('BEGIN; INSERT INTO other VALUES (1)');
    const built = migrator.rows('CREATE INDEX CONCURRENTLY ON other ((n + 1))');
    await blocked();
    expect(await cost()).toEqual({ probes: 0, lookups: 0 });
    await writer.rows('COMMIT');
    await built;
  });

  test('when a partition is made around the pooler', async () => {
    const { pooler, client, cost } = await start({ default_pool_size: 1 });
    await cost();
    await client.rows('TABLE events');
    await postgres.admin.rows('CREATE TABLE events_1 PARTITION OF events FOR VALUES IN (1)');
    const { probes } = pooler.pool();
    if (postgres.facts === 'probe')
      await until(async () => (await client.rows('TABLE events')) && pooler.pool().probes > probes);
    expect(await cost()).toEqual({ probes: 0, lookups: 0 });
  });
});

test('a statement that waited for DDL keeps what the new trigger makes', async () => {
  const { pooler, client, migrator, cost } = await start({ default_pool_size: 2 });
  await cost();
  await migrator.rows(
    'BEGIN; CREATE TRIGGER sign BEFORE INSERT ON plain FOR EACH ROW EXECUTE FUNCTION sign_row()',
  );
  const inserted = client.rows('INSERT INTO plain VALUES (1)');
  await blocked();
  await migrator.rows('COMMIT');
  await inserted;
  expect(await (await pooler.login()).value('SELECT clerk()')).toBe(null);
  expect(await client.value('SELECT clerk()')).toBe('Ann');
  expect(await client.value('SELECT random()')).toBe(
    await postgres.admin.value('SELECT random() FROM setseed(0.5)'),
  );
});

const run = (sql: string) => Buffer.concat([parse('', sql), invoke('')]);
const READ = 'SELECT clerk()';

for (const [where, steps] of Object.entries({
  alone: [READ],
  'in a block': ['BEGIN', READ, 'COMMIT'],
  'in a block that keeps its snapshot': ['BEGIN ISOLATION LEVEL REPEATABLE READ', READ, 'COMMIT'],
  'behind a BEGIN with no Sync': [Buffer.concat([run('BEGIN'), run(READ), sync]), 'COMMIT'],
})) {
  history(
    `the first call of a function ${where} does not see a stranger's name`,
    async ({ connect }) => {
      const [client, stranger] = [await connect(), await connect()];
      await stranger.send(`SET shop.clerk = 'Ann'; RESET shop.clerk`);
      for (const step of steps) await client.send(step);
    },
    1,
  );
}

history(
  'a function that another client has just created is read before it runs',
  async ({ connect }) => {
    const [client, stranger] = [await connect(), await connect()];
    await client.send(`DO $$ BEGIN PERFORM fresh(); EXCEPTION WHEN undefined_function THEN END $$`);
    await stranger.send(`SET shop.clerk = 'Ann'; RESET shop.clerk`);
    await stranger.send(`CREATE FUNCTION fresh() RETURNS text LANGUAGE sql AS 'SELECT clerk()'`);
    await client.send('SELECT fresh()');
  },
  1,
);

history(
  'a lookup leaves a transaction as it was',
  async ({ connect }) => {
    const client = await connect();
    const LOOK = `current_setting('search_path'), current_setting('statement_timeout'), current_setting('jit'), 'é'`;
    await client.send(`BEGIN; SET search_path = "é", public; SET LOCAL statement_timeout = '1min'`);
    await client.send(`SELECT count(*), ${LOOK} FROM plain`);
    await client.send('COMMIT');
    // The error must undo the INSERT before it.
    await client.send(
      Buffer.concat([run('INSERT INTO other VALUES (1)'), run('SELECT 1 / count(*) FROM events'), sync]),
    );
    await client.send(`SELECT count(*), ${LOOK} FROM other`);
  },
  1,
);

test('a first query opens one server, and a statement that names nothing asks nothing of the catalog', async () => {
  const { pooler, client, cost } = await start();
  await client.rows('SELECT 1');
  expect(pooler.pool().catalogLookups).toBe(0);
  await cost();
  const backends = `SELECT count(*) FROM pg_stat_activity WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()`;
  expect(Number(await postgres.admin.value(backends))).toBeLessThanOrEqual(WORKERS);
});

const MIGRATE = `CREATE OR REPLACE FUNCTION migrate() RETURNS void LANGUAGE plpgsql AS
  $$ BEGIN CREATE TRIGGER sign BEFORE INSERT ON plain FOR EACH ROW EXECUTE FUNCTION sign_row(); END $$`;

for (const [how, steps] of Object.entries({
  'in one text': [`${MIGRATE}; SELECT migrate()`],
  'in a block': [
    `CREATE FUNCTION migrate() RETURNS void LANGUAGE sql AS ''`,
    'SELECT migrate()',
    'BEGIN',
    MIGRATE,
    'SELECT migrate()',
    'COMMIT',
  ],
})) {
  history(
    `DDL is noticed in a function that is defined and called ${how}`,
    async ({ connect }) => {
      const [client, migrator] = [await connect(), await connect()];
      await client.send('INSERT INTO plain VALUES (1)');
      for (const step of steps) await migrator.send(step);
      await client.send('INSERT INTO plain VALUES (1)');
      await migrator.send(READ);
      await client.send(READ);
    },
    2,
  );
}

for (const sql of [
  'CREATE INDEX CONCURRENTLY ON plain (n)',
  'DO $$ BEGIN INSERT INTO plain VALUES (1); COMMIT; END $$',
]) {
  history(`a lookup does not put ${sql} in a pipeline`, async ({ connect }) => {
    const client = await connect();
    await client.send(Buffer.concat([parse('first', 'SELECT 1'), run(sql), sync]));
  });
}
