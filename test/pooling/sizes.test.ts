/** How many servers and clients a pool, a database and a user may have. */

import { expect, test } from 'vitest';
import { BACKEND } from '../support/backend.js';
import { query } from '../support/messages.js';
import { startTestPooler } from '../support/pooler.js';
import { usePostgres } from '../support/postgres.js';
import { RawClient } from '../support/raw-client.js';
import { errorsOf } from '../support/transcript.js';
import { until } from '../support/until.js';

const postgres = usePostgres('CREATE ROLE ann LOGIN');
const secrets = { postgres: '', ann: '' };

async function inTransaction(pooler, parameters?) {
  const client = await pooler.login(parameters);
  await client.rows('BEGIN; SELECT 1');
  return client;
}

test('min_pool_size is kept for a named user from the start, and against the idle timeout', async () => {
  const databases = { postgres: 'user=postgres min_pool_size=3' };
  const pooler = await startTestPooler(postgres, { databases, settings: { server_idle_timeout: 0.01 } });
  await postgres.untilBackends(3);
  await postgres.terminateBackends();
  await postgres.untilBackends(3);
  await pooler.reload({ databases: { postgres: 'user=postgres min_pool_size=1' } });
  await postgres.untilBackends(1);
});

test('the reserve serves a client that has waited, and is closed when it is idle', async () => {
  const settings = { default_pool_size: 1, reserve_pool_size: 1, reserve_pool_timeout: 0.05 };
  const pooler = await startTestPooler(postgres, { settings });
  const [, second] = [await inTransaction(pooler), await inTransaction(pooler)];
  const third = await pooler.login();
  third.send(query('SELECT 1'));
  await until(() => pooler.pool().longestWaitMs > 200);
  expect(await postgres.backends()).toBe(2);
  await second.rows('COMMIT');
  await third.read();
  await postgres.untilBackends(1);
});

test.each([
  ['max_db_connections', { user: 'ann' }],
  ['max_user_connections', { database: 'other' }],
])('under %s, pools take turns', async (key, elsewhere) => {
  const databases = { postgres: '', other: 'dbname=postgres' };
  const pooler = await startTestPooler(postgres, { databases, secrets, settings: { [key]: 1 } });
  const [there, here] = [await pooler.login(elsewhere), await inTransaction(pooler)];
  there.send(query('SELECT 1'));
  await until(() => pooler.pools().some(({ longestWaitMs }) => longestWaitMs > 100));
  expect(await postgres.backends()).toBe(1);
  await here.rows('COMMIT');
  expect(errorsOf(await there.read())).toEqual([]);
  expect(await here.value('SELECT 2')).toBe('2');
  expect(await postgres.backends()).toBe(1);
});

test.each([
  ['max_db_client_connections', { database: 'other' }],
  ['max_user_client_connections', { user: 'ann' }],
])('%s turns away one client too many, and no one else', async (key, elsewhere) => {
  const databases = { postgres: '', other: 'dbname=postgres' };
  const pooler = await startTestPooler(postgres, { databases, secrets, settings: { [key]: 1 } });
  const first = await pooler.login();
  const refused = await RawClient.attempt(pooler.port);
  expect(errorsOf(refused.greeting)).toMatchObject([
    { C: '53300', M: `client connections exceeded (${key})` },
  ]);
  await pooler.login(elsewhere);
  first.vanish();
  await until(() => pooler.pool().clients === 0);
  await pooler.login();
});

test.each(['default_pool_size', 'max_db_connections', 'max_user_connections'])(
  'a reload that lowers %s closes servers as they come free',
  async (key) => {
    const pooler = await startTestPooler(postgres);
    const clients = [await inTransaction(pooler), await inTransaction(pooler), await inTransaction(pooler)];
    await pooler.reload({ settings: { [key]: 1 } });
    for (const client of clients) await client.rows('COMMIT');
    await postgres.untilBackends(1);
  },
);

test('pool_size = 0 is no limit, even once max_client_conn has been lowered', async () => {
  const databases = { postgres: 'pool_size=0' };
  const pooler = await startTestPooler(postgres, { databases, settings: { default_pool_size: 1 } });
  const clients = [await pooler.login(), await pooler.login(), await pooler.login()];
  await pooler.controls.set('max_client_conn', '1');
  for (const client of clients) await client.rows('BEGIN; SELECT 1');
  expect(await postgres.backends()).toBe(3);
});

test('server_round_robin uses idle servers in turn', async () => {
  const pooler = await startTestPooler(postgres, { settings: { server_round_robin: 1 } });
  const clients = [await inTransaction(pooler), await inTransaction(pooler)];
  for (const client of clients) await client.rows('COMMIT');
  const pids = new Set();
  await until(async () => pids.add(await clients[0].value(`SELECT ${BACKEND}`)).size >= 2);
});
