/** Reads that share a lane get what a direct connection would give them. */

import { describe, expect, test } from 'vitest';
import { bind, execute, extended, invoke, parse, query, sync } from '../support/messages.js';
import { startTestPooler } from '../support/pooler.js';
import { usePostgres } from '../support/postgres.js';
import { RawClient } from '../support/raw-client.js';
import { errorsOf, rowsOf, transcribe } from '../support/transcript.js';
import { until } from '../support/until.js';
import { CROWD, Crowd, PROTOCOLS } from './crowd.js';

const postgres = usePostgres(`
  CREATE TABLE items AS SELECT n, 'item ' || n AS name FROM generate_series(0, 99) n;
  CREATE FUNCTION name_of(int) RETURNS text STABLE LANGUAGE plpgsql AS $$
    BEGIN IF $1 = 1000 THEN RAISE NOTICE 'rare'; END IF; RETURN (SELECT name FROM items WHERE n = $1); END $$;
  CREATE FUNCTION tenant() RETURNS text STABLE LANGUAGE plpgsql AS $$ BEGIN RETURN current_setting('shop.tenant'); END $$;
  CREATE ROLE tenant;
  CREATE TABLE secrets AS SELECT n, t::text AS tenant FROM generate_series(0, 99) n, generate_series(0, 3) t;
  ALTER TABLE secrets ENABLE ROW LEVEL SECURITY;
  CREATE POLICY own ON secrets USING (tenant = current_setting('shop.tenant'));
  GRANT SELECT ON secrets TO tenant;
`);

const ITEM = 'SELECT n, name FROM items WHERE n = $1';
const start = (settings = {}) =>
  startTestPooler(postgres, { settings: { default_pool_size: 4, ...settings } });

test('a shared Parse hides no error that planning a read by itself would raise', async () => {
  const sql = 'SELECT $1::int WHERE random() < 2 OR 1 / ($1 - 99) > 0';
  const crowd = await Crowd.gather(await start({ default_pool_size: 1 }), 'extended', sql);
  const direct = await RawClient.login(postgres.port);
  const expected = transcribe(await direct.exchange(crowd.request(99)));
  expect(expected.join()).toContain('22012');
  await crowd.untilRerun('error', async () => {
    const replies = await Promise.all(crowd.volley((at) => (at === CROWD / 2 ? 99 : at)));
    expect(transcribe(replies[CROWD / 2])).toEqual(expected);
  });
});

describe.each(PROTOCOLS)('%s protocol', (protocol) => {
  test.each([
    ['built-in functions only', `${ITEM} -- a comment at the end`],
    ['a function of the user', 'SELECT $1::int, name_of($1);'],
  ])('every message equals that of a direct connection: %s', async (_, sql) => {
    const crowd = await Crowd.gather(await start(), protocol, sql);
    const direct = await RawClient.login(postgres.port);
    await direct.exchange(parse('s', sql), sync);
    for (const numberOf of [(at: number) => at, (at: number) => (at === 9 ? 1000 : 80 + at)]) {
      await crowd.untilShared();
      for (const [at, reply] of (await Promise.all(crowd.volley(numberOf))).entries()) {
        expect(transcribe(reply)).toEqual(transcribe(await direct.exchange(crowd.request(numberOf(at)))));
      }
    }
    expect(crowd.lanes.sizes.reduce((sum, count) => sum + count)).toBe(crowd.lanes.batches);
  });

  test('tenants under row-level security see their own rows', async () => {
    const crowd = await Crowd.gather(await start(), protocol, 'SELECT n, tenant FROM secrets WHERE n = $1');
    for (const [at, client] of crowd.clients.entries()) {
      await client.rows(`SET ROLE tenant; SET shop.tenant = '${at % 4}'`);
      if (protocol === 'prepared') await client.exchange(query('DEALLOCATE s'), parse('s', crowd.sql), sync);
    }
    await until(async () => {
      const rows = (await Promise.all(crowd.volley())).map(rowsOf);
      expect(rows).toEqual(rows.map((_, at) => [[String(at), String(at % 4)]]));
      return crowd.lanes.reads > 10 * CROWD;
    });
  });

  test.each([
    [
      'built-in functions only',
      `SELECT $1::int, current_setting('application_name'), current_setting('shop.tenant')`,
    ],
    ['a function of the user', `SELECT $1::int, current_setting('application_name'), tenant()`],
  ])('clients with values of their own share a lane, and keep them: %s', async (_, sql) => {
    const own = (at: number) => [String(at), `app ${at}`, at === 7 ? 'é' : `it's \\${at}`];
    const crowd = await Crowd.gather(await start({ default_pool_size: 1 }), protocol, sql, (at) => ({
      application_name: own(at)[1],
      'shop.tenant': own(at)[2],
    }));
    await until(async () => {
      const replies = await Promise.all(crowd.volley());
      expect(replies.map(rowsOf)).toEqual(replies.map((_, at) => [own(at)]));
      expect(replies.flat().filter(({ type }) => type === 'S')).toEqual([]);
      return crowd.lanes.reads > 5 * CROWD;
    });
    expect(crowd.lanes.reads / crowd.lanes.batches).toBeGreaterThan(2);
    expect(crowd.lanes.reruns.error).toBe(0);
  });

  test('a name that only its neighbours have set stays undefined for a read', async () => {
    const sql = `SELECT $1::int, current_setting('shop.tenant', true)`;
    const crowd = await Crowd.gather(await start(), protocol, sql, (at) =>
      at % 2 ? { 'shop.tenant': `${at}` } : {},
    );
    await until(async () => {
      const rows = (await Promise.all(crowd.volley())).map(rowsOf);
      expect(rows).toEqual(rows.map((_, at) => [[String(at), at % 2 ? String(at) : null]]));
      return crowd.lanes.reads > 3 * CROWD;
    });
  });

  test('the unnamed statement is afterwards what it would be directly', async () => {
    const crowd = await Crowd.gather(await start(), protocol, ITEM);
    await Promise.all(crowd.clients.map((client) => client.exchange(parse('', 'SELECT -$1::int'), sync)));
    await crowd.untilShared();
    const reply = await (crowd.clients[20] as RawClient).exchange(bind('', ['5']), execute(), sync);
    const expected = { simple: '26000', extended: '5', prepared: '-5' }[protocol];
    expect(errorsOf(reply)[0]?.C ?? rowsOf(reply)[0]?.[0]).toBe(expected);
  });
});

test('texts and protocols of every kind keep their own answers in one batch', async () => {
  const crowd = await Crowd.gather(await start(), 'prepared', ITEM);
  const direct = await RawClient.login(postgres.port);
  await direct.exchange(parse('s', ITEM), sync);
  const requests = (at: number) => [
    crowd.request(at),
    query(`SELECT '${at}; SELECT 0 --' /* ; */;;`),
    query(`SELECT ${at} -- '`),
    query(`SELECT E'\\'${at}', $$;é$$`),
    query(`SELECT FROM items WHERE n < ${at % 3}`),
    Buffer.concat([extended(`SELECT $1::text, ${at % 2}`, String(at)), sync]),
    Buffer.concat([parse('', 'SELECT $1', [at % 2 ? 23 : 25]), invoke('', String(at)), sync]),
    Buffer.concat([parse('', 'SELECT $1::text'), bind('', [String(at)], { binary: true }), execute(), sync]),
  ];
  let round = 0;
  await until(async () => {
    const sent = crowd.clients.map((_, at) => requests(at)[((at >> 2) + round) % 8] as Buffer);
    const replies = await Promise.all(crowd.clients.map((client, at) => client.exchange(sent[at] as Buffer)));
    for (const [at, reply] of replies.entries()) {
      expect(transcribe(reply)).toEqual(transcribe(await direct.exchange(sent[at] as Buffer)));
    }
    return ++round >= 16 && crowd.lanes.reads > 8 * CROWD;
  });
  expect(crowd.lanes.reruns.error).toBe(0);
});

test('a prepared statement whose columns have changed gets 0A000, and a new one its rows', async () => {
  await postgres.admin.rows('CREATE TABLE growing AS SELECT n FROM items');
  const sql = 'SELECT * FROM growing WHERE n = $1';
  const crowd = await Crowd.gather(await start(), 'prepared', sql);
  await crowd.untilShared();
  await postgres.admin.rows('ALTER TABLE growing ADD extra int');
  await postgres.terminateBackends();
  await until(() => crowd.pooler.pool().servers === 0);
  for (const client of crowd.clients.slice(0, 8))
    await client.exchange(query('DEALLOCATE s'), parse('s', sql), sync);
  const replies = await Promise.all(crowd.volley());
  expect(replies.map((reply) => errorsOf(reply)[0]?.C ?? rowsOf(reply))).toEqual(
    replies.map((_, at) => (at < 8 ? [[String(at), null]] : '0A000')),
  );
});

test('a server keeps no more statements than it may, give or take a batch', async () => {
  const pooler = await start({ default_pool_size: 1, max_prepared_statements: 4 });
  const crowd = await Crowd.gather(pooler, 'prepared', ITEM);
  for (const [at, client] of crowd.clients.entries()) {
    await client.exchange(query('DEALLOCATE s'), parse('s', `${ITEM} /* ${at} */`), sync);
  }
  await crowd.untilShared();
  await crowd.untilShared();
  const count = `SELECT count(*) FROM pg_backend_memory_contexts WHERE name = 'CachedPlanSource'`;
  expect(Number(await crowd.clients[0]?.value(count))).toBeLessThanOrEqual(4 + CROWD + 1);
});

test('a client that goes on at once is answered in order', async () => {
  const crowd = await Crowd.gather(await start(), 'prepared', ITEM);
  await crowd.untilShared();
  for (const [at, client] of crowd.clients.entries()) client.send(crowd.request(at));
  await new Promise(setImmediate);
  for (const client of crowd.clients) client.send(invoke('s', '50'), sync);
  for (const [at, client] of crowd.clients.entries()) {
    expect(rowsOf(await client.read('ZZ')).map(([n]) => n)).toEqual([String(at), '50']);
  }
});

test.each([
  ['off', { settings: { shared_pipelines: 'off' } }, ITEM],
  ['off for the database', { databases: { postgres: 'shared_pipelines=off' } }, ITEM],
  // Far above what a busy machine can add to the first samples of the round trip.
  ['slow', {}, 'SELECT $1::int, pg_sleep(0.2)'],
  ['large', {}, `SELECT $1::int, repeat('x', 20000)`],
  ['locking', {}, `${ITEM} FOR SHARE`],
  ['able to tell', {}, `SELECT $1::int, current_setting('lock_timeout')`],
])('no lane is used: %s', async (_, options, sql) => {
  const crowd = await Crowd.gather(await startTestPooler(postgres, options), 'extended', sql);
  for (let round = 0; round < 5; round++) await crowd.expectOwn(crowd.volley());
  expect(crowd.lanes.batches).toBe(0);
});
