import { expect, test } from 'vitest';
import { extended, flush, parse, query, sync } from '../support/messages.js';
import { startTestPooler } from '../support/pooler.js';
import { usePostgres } from '../support/postgres.js';
import { RawClient } from '../support/raw-client.js';
import { errorsOf } from '../support/transcript.js';

const postgres = usePostgres(
  'CREATE TABLE t (n int); CREATE ROLE ann LOGIN; CREATE ROLE brief LOGIN; ALTER ROLE brief SET idle_session_timeout = 900',
);

test.each([
  ['query_timeout', 'query timeout', 'INSERT INTO t SELECT 1 FROM pg_sleep(600)'],
  ['idle_transaction_timeout', 'idle transaction timeout', 'BEGIN; INSERT INTO t VALUES (1)'],
  ['transaction_timeout', 'transaction timeout', 'BEGIN; INSERT INTO t VALUES (1); SELECT pg_sleep(600)'],
  ['client_idle_timeout', 'client_idle_timeout', 'SELECT 1'],
  ['client_idle_timeout', 'client_idle_timeout', 'SELECT pg_advisory_lock(1)'],
])("a user's %s ends its client, and what that was doing", async (key, phrase, sql) => {
  const pooler = await startTestPooler(postgres, {
    users: { postgres: `${key}=0.3` },
    secrets: { postgres: '', ann: '' },
  });
  const [other, client] = [await pooler.login({ user: 'ann' }), await pooler.login()];
  client.send(query(sql));
  expect(errorsOf(await client.readToEnd())).toMatchObject([{ S: 'FATAL', M: phrase }]);
  await postgres.untilBackends(0, `state <> 'idle'`);
  expect(await postgres.admin.value('SELECT count(*) FROM t')).toBe('0');
  expect(await other.value('SELECT 1')).toBe('1');
});

test.each([
  ['SET', {}, `SET idle_session_timeout = '0.3s'`],
  ['a start-up parameter', { idle_session_timeout: '900 ms' }, 'SELECT 1'],
  ["a role's default", { user: 'brief' }, 'SELECT 1'],
])('idle_session_timeout by %s ends a client that has no server', async (_, startup, sql) => {
  const pooler = await startTestPooler(postgres, { secrets: { postgres: '', brief: '' } });
  const other = await pooler.login();
  const [direct, pooled] = await Promise.all(
    [RawClient.login(postgres.port, startup), pooler.login(startup)].map(async (login) => {
      const client = await login;
      await client.rows(sql);
      return errorsOf(await client.readToEnd()).map(({ S, C, M }) => [S, C, M]);
    }),
  );
  expect([pooled, direct.length]).toEqual([direct, 1]);
  expect(await other.value('SHOW idle_session_timeout')).toBe('0');
});

test('a client that is busy is not idle, in or out of a transaction', async () => {
  const settings = { client_idle_timeout: 1, idle_transaction_timeout: 1 };
  const client = await (await startTestPooler(postgres, { settings })).login();
  client.send(query('BEGIN'), query('SELECT pg_sleep(1.5)'), query('COMMIT'));
  expect(errorsOf(await client.read('ZZZ'))).toEqual([]);
  expect(await client.value('SELECT 1')).toBe('1');
});

test('neither statements without a Sync nor Parses add up to a timeout', async () => {
  const pooler = await startTestPooler(postgres, {
    settings: { query_timeout: 1, idle_transaction_timeout: 1 },
  });
  const [flusher, preparer] = [await pooler.login(), await pooler.login()];
  await preparer.rows('BEGIN; SELECT 1');
  for (let round = 0; round < 13; round++) {
    flusher.send(extended('SELECT pg_sleep(0.1)'), flush);
    await flusher.read('C');
    await preparer.exchange(parse(`s${round}`, `SELECT ${round}`), sync);
  }
  expect(errorsOf(await flusher.exchange(sync))).toEqual([]);
  await preparer.rows('COMMIT');
});

test('query_wait_notify tells a waiting client once', async () => {
  const pooler = await startTestPooler(postgres, {
    settings: { default_pool_size: 1, query_wait_notify: 1 },
  });
  const [holder, waiter] = [await pooler.login(), await pooler.login()];
  await holder.rows('BEGIN; SELECT 1');
  waiter.send(query('SELECT 1'));
  expect((await waiter.read('N')).at(-1).body.toString()).toContain('client being queued');
  await holder.rows('COMMIT');
  expect((await waiter.read()).map(({ type }) => type).join('')).toBe('TDCZ');
});

test('disable_pqexec and max_packet_size end a client that goes against them', async () => {
  const pooler = await startTestPooler(postgres, { settings: { disable_pqexec: 1, max_packet_size: 1000 } });
  const [simple, long] = [await pooler.login(), await pooler.login()];
  expect(errorsOf(await long.exchange(extended('SELECT 1'), sync))).toEqual([]);
  simple.send(query('SELECT 1'));
  long.send(extended(`SELECT '${'x'.repeat(1000)}'`), sync);
  expect(errorsOf(await simple.readToEnd())).toMatchObject([{ M: 'PQexec disallowed' }]);
  expect(errorsOf(await long.readToEnd())).toMatchObject([{ M: expect.stringContaining('max_packet_size') }]);
});
