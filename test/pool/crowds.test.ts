import { expect, test } from 'vitest';
import { BACKEND } from '../support/backend.js';
import {
  copyData,
  copyDone,
  describeStatement,
  extended,
  flush,
  invoke,
  parse,
  query,
  startup,
  sync,
} from '../support/messages.js';
import { startTestPooler } from '../support/pooler.js';
import { usePostgres } from '../support/postgres.js';
import { RawClient } from '../support/raw-client.js';
import { errorsOf, rowsOf, transcribe } from '../support/transcript.js';
import { until } from '../support/until.js';

const postgres = usePostgres('CREATE TABLE orders (id serial, clerk int)');

test('thousands that wait to be greeted are greeted', async () => {
  const pooler = await startTestPooler(postgres, { settings: { default_pool_size: 1 } });
  const holder = await pooler.login();
  await holder.rows('BEGIN');
  const crowd: RawClient[] = [];
  for (let i = 0; i < 2500; i++) {
    crowd.push(await RawClient.open(pooler.port));
    crowd[i]?.send(startup({ user: 'postgres', database: 'postgres', work_mem: '5MB' }));
  }
  await until(() => pooler.pool().waiting === crowd.length);
  await holder.rows('COMMIT');
  await Promise.all(crowd.map((client) => client.readGreeting()));
  expect(crowd.filter(({ status }) => status === 'I')).toHaveLength(crowd.length);
  for (const client of crowd) client.vanish();
});

test.each([
  ['a Query', [query('begin;')]],
  ['the unnamed statement', [extended('START TRANSACTION'), sync]],
  ['a named statement', [invoke('begin'), sync]],
])('in a busy pool, transactions that begin with %s are as they would be directly', async (_, begin) => {
  await postgres.admin.rows('TRUNCATE orders');
  const pooler = await startTestPooler(postgres, { settings: { default_pool_size: 2 } });
  const transact = async (client: RawClient, clerk: number, end: string) => [
    ...transcribe(await client.exchange(...begin)),
    ...transcribe(await client.exchange(query('SET TRANSACTION ISOLATION LEVEL REPEATABLE READ'))),
    ...transcribe(
      await client.exchange(extended('INSERT INTO orders (clerk) VALUES ($1)', `${clerk}`), sync),
    ),
    ...transcribe(await client.exchange(query(end))),
  ];
  const direct = await RawClient.login(postgres.port);
  await direct.exchange(parse('begin', 'BEGIN'), sync);
  const expected = {
    COMMIT: await transact(direct, 0, 'COMMIT'),
    ROLLBACK: await transact(direct, 0, 'ROLLBACK'),
  };

  await Promise.all(
    Array.from({ length: 12 }, async (_, index) => {
      const client = await pooler.login();
      await client.exchange(parse('begin', 'BEGIN'), sync);
      for (let round = 0; round < 40; round++) {
        const end = round % 2 ? 'COMMIT' : 'ROLLBACK';
        expect(await transact(client, index + 1, end)).toEqual(expected[end]);
      }
    }),
  );
  const counts = await postgres.admin.rows('SELECT count(*) FROM orders WHERE clerk > 0 GROUP BY clerk');
  expect(counts).toEqual(Array(12).fill(['20']));
});

test('under cancels, killed backends and hang-ups, every answer is its own and no server leaks', async () => {
  const pooler = await startTestPooler(postgres, { settings: { default_pool_size: 3 } });
  const moves = [
    [invoke('who'), sync],
    [query('BEGIN')],
    [query('INSERT INTO orders DEFAULT VALUES')],
    [query('BEGIN'), invoke('who'), sync],
    [query('COPY orders (clerk) FROM STDIN'), copyData('1\n'), copyDone],
    [query('BEGIN')],
    [query('RESET ALL')],
    [extended('SELECT pg_sleep(0.002)'), sync],
    [query('ROLLBACK')],
  ];
  const oddities: string[] = [];
  let answers = 0;

  async function visit(id: number, turn: number) {
    const client = await pooler.login({ 'shop.clerk': `clerk ${id}` });
    await client.exchange(parse('who', `SELECT current_setting('shop.clerk')`), sync);
    const cancels = id % 2 === 1;
    for (let step = turn; step < turn + 25; step++) {
      const replies = client.exchange(...(moves[(step * (id + 1) + id) % moves.length] as Buffer[]));
      replies.catch(() => {});
      if (cancels && step % 3 === 0) await client.cancel();
      if (step % 41 === 40) break;
      for (const { C, M } of errorsOf(await replies)) {
        if (!cancels || !['57014', '25P02'].includes(C ?? '')) oddities.push(`${id}: ${C} ${M}`);
      }
      for (const [value] of rowsOf(await replies))
        if (value && value !== `clerk ${id}`) oddities.push(`${id}: ${value}`);
      if (client.status === 'E') await client.exchange(query('ROLLBACK'));
      if (++answers % 150 === 0) {
        await postgres.admin.rows(`SELECT pg_terminate_backend(min(pid)) FROM pg_stat_activity
          WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()`);
      }
    }
    client.vanish();
  }

  await Promise.all(
    Array.from({ length: 10 }, async (_, id) => {
      for (let turn = 0; turn < 200; turn += 25) {
        await visit(id, turn).catch(
          (error) => /57P01|08006|57014/.test(`${error}`) || oddities.push(`${error}`),
        );
      }
    }),
  );
  expect(oddities).toEqual([]);
  await until(() => pooler.pool().clients === 0 && pooler.pool().idle === pooler.pool().servers);
});

test('a client that has closed its side still gets its answer', async () => {
  const client = await (await startTestPooler(postgres)).login();
  await client.rows('BEGIN');
  client.socket.end(query('SELECT 7'));
  expect(rowsOf(await client.readToEnd())).toEqual([['7']]);
});

test('clients that prepare with a Flush and then fall silent give way, and keep their statements', async () => {
  const pooler = await startTestPooler(postgres, { settings: { default_pool_size: 1 } });
  const clients = [await pooler.login(), await pooler.login(), await pooler.login()];
  for (const [n, client] of clients.entries()) {
    client.send(parse('named', `SELECT ${n}`), parse('', `SELECT -${n + 1}`), describeStatement(), flush);
    await client.read('11tT');
  }
  for (const [n, client] of clients.entries()) {
    const replies = await client.exchange(invoke(''), invoke('named'), sync);
    expect(replies.map(({ type }) => type).join('')).toMatch(/^(2T?DC){2}Z$/);
    expect(rowsOf(replies)).toEqual([[`-${n + 1}`], [`${n}`]]);
  }
});

test('a client that has run something without a Sync keeps its server, and its work is not committed', async () => {
  const pooler = await startTestPooler(postgres, { settings: { default_pool_size: 1 } });
  const [writer, rival] = [await pooler.login(), await pooler.login()];
  writer.send(extended('CREATE TABLE unsynced ()'), parse('named', 'SELECT 1'), flush);
  await writer.read('C1');
  await pooler.controls.set('query_wait_timeout', '0.4');
  rival.send(query('SELECT 1'));
  expect(errorsOf(await rival.read('E'))[0]?.M).toContain('query_wait_timeout');
  expect(await postgres.admin.value(`SELECT to_regclass('unsynced') IS NULL`)).toBe('t');
});

test('a client that pipelines without pause leaves a server that is to be replaced', async () => {
  const pooler = await startTestPooler(postgres);
  const client = await pooler.login();
  const where = query(`SELECT ${BACKEND}`);
  // A statement whose names have yet to be looked up would not be sent behind another.
  await client.exchange(where);
  await postgres.admin.rows('SELECT pg_advisory_lock(1)');
  client.send(query('SELECT pg_advisory_xact_lock(1)'), where);
  await postgres.untilBackends(1, `wait_event = 'advisory'`);
  await pooler.controls.reconnect();
  client.send(...Array(300).fill(where));
  await postgres.admin.rows('SELECT pg_advisory_unlock(1)');
  await client.read();
  expect(new Set(rowsOf(await client.read('Z'.repeat(301))).flat()).size).toBe(2);
});

test('a Query between an Execute and its Sync leaves no transaction for the next client', async () => {
  const pooler = await startTestPooler(postgres, { settings: { default_pool_size: 1 } });
  const [careless, next] = [await pooler.login(), await pooler.login()];
  await careless.exchange(extended('SELECT 1'), query('SELECT 2'), sync);
  expect(await next.value('SELECT 3')).toBe('3');
});
