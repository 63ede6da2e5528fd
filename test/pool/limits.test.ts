import { describe, expect, test } from 'vitest';
import { BACKEND } from '../support/backend.js';
import { query } from '../support/messages.js';
import { startTestPooler, type TestPooler } from '../support/pooler.js';
import { usePostgres } from '../support/postgres.js';
import { RawClient } from '../support/raw-client.js';
import { errorsOf, rowsOf } from '../support/transcript.js';
import { until } from '../support/until.js';

const postgres = usePostgres('CREATE ROLE clerk LOGIN; CREATE SEQUENCE turns');

const loginMany = (pooler: TestPooler, count: number, parameters: Record<string, string> = {}) =>
  Promise.all(Array.from({ length: count }, () => pooler.login(parameters)));

describe('pool sizes', () => {
  test.each([
    { by: 'default', database: 'postgres', user: 'postgres', size: 3 },
    { by: 'database', database: 'small', user: 'postgres', size: 2 },
    { by: 'user', database: 'postgres', user: 'clerk', size: 4 },
  ])('by $by are reached and never exceeded', async ({ database, user, size }) => {
    const pooler = await startTestPooler(postgres, {
      settings: { default_pool_size: 3 },
      databases: { postgres: '', small: 'dbname=postgres pool_size=2' },
      users: { clerk: 'pool_size=4' },
      secrets: { postgres: '', clerk: '' },
    });
    const clients = await loginMany(pooler, 10, { database, user });
    await postgres.admin.rows('SELECT pg_advisory_lock(1)');
    const answers = clients.map((client) => client.rows('SELECT pg_advisory_xact_lock_shared(1)'));
    await postgres.untilBackends(size, `wait_event = 'advisory'`);
    await until(() => pooler.pool(database, user).waiting === 10 - size);
    const counts = [await postgres.backends()];
    await postgres.admin.rows('SELECT pg_advisory_unlock(1)');
    await Promise.all(answers);
    for (let round = 0; round < 5; round++) {
      const work = clients.map((client) => client.rows('CREATE TEMP TABLE cart () ON COMMIT DROP'));
      counts.push(await postgres.backends());
      await Promise.all(work);
    }
    expect(counts).toEqual(counts.map(() => size));
  });

  test('count pinned servers', async () => {
    const pooler = await startTestPooler(postgres, { settings: { default_pool_size: 1 } });
    const [owner, waiter] = [await pooler.login(), await pooler.login()];
    await owner.rows('CREATE TEMP TABLE cart ()');
    const answer = waiter.value(`SELECT to_regclass('cart')`);
    await until(() => pooler.pool().waiting === 1);
    expect(await postgres.backends()).toBe(1);
    await owner.rows('DROP TABLE cart');
    expect(await answer).toBeNull();
  });
});

test('max_client_conn refuses one client too many, until another leaves', async () => {
  const pooler = await startTestPooler(postgres, { settings: { max_client_conn: 2 } });
  const [leaver, stayer] = [await pooler.login(), await pooler.login()];
  const refused = await RawClient.attempt(pooler.port);
  expect(errorsOf(refused.greeting)).toMatchObject([
    { S: 'FATAL', M: expect.stringContaining('max_client_conn') },
  ]);
  await stayer.cancel();
  leaver.vanish();
  await until(async () => (await RawClient.attempt(pooler.port)).status === 'I');
  expect(await stayer.value('SELECT 1')).toBe('1');
});

describe('the wait queue', () => {
  test('is first come, first served within a group, whatever the settings, and skips those who left', async () => {
    const pooler = await startTestPooler(postgres, { settings: { default_pool_size: 1 } });
    const holder = await pooler.login();
    const waiters = [];
    for (let n = 0; n < 6; n++) waiters.push(await pooler.login(n % 2 ? {} : { work_mem: '9MB' }));
    await holder.rows('BEGIN');
    for (const [ahead, waiter] of waiters.entries()) {
      waiter.send(query(`SELECT nextval('turns')`));
      await until(() => pooler.pool().waiting === ahead + 1);
    }
    for (const leaver of waiters.splice(2, 1)) leaver.socket.resetAndDestroy();
    await until(() => pooler.pool().waiting === 5);
    await holder.rows('COMMIT');
    const late = holder.value(`SELECT nextval('turns')`);
    const turns = await Promise.all(waiters.map(async (waiter) => rowsOf(await waiter.read())[0]?.[0]));
    expect([...turns, await late]).toEqual(['1', '2', '3', '4', '5', '6']);
  });

  test('ends at query_wait_timeout, saying what pins the servers', async () => {
    const pooler = await startTestPooler(postgres, {
      settings: { default_pool_size: 2, query_wait_timeout: 1.5 },
    });
    const [builder, locker, waiter] = [await pooler.login(), await pooler.login(), await pooler.login()];
    await builder.rows('CREATE TEMP TABLE cart ()');
    await locker.rows('SELECT pg_advisory_lock(1)');
    waiter.send(query('SELECT 1'));
    const errors = errorsOf(await waiter.readToEnd());
    expect(errors).toMatchObject([
      { S: 'FATAL', C: '08P01', M: expect.stringMatching(/^query_wait_timeout/) },
    ]);
    for (const part of [/\b2\b/, /pinned/, /temp/i, /advisory/i]) expect(errors[0]?.D).toMatch(part);
    expect(pooler.pool()).toMatchObject({ waiting: 0, pinned: 2 });
    expect(await builder.rows('TABLE cart')).toEqual([]);
  });
});

describe.each(['server_lifetime', 'server_idle_timeout'])('%s', (setting) => {
  test('closes a free server, but none that is pinned or in a transaction', async () => {
    const pooler = await startTestPooler(postgres, { settings: { [setting]: 0.2 } });
    const [pinned, busy, passing] = [await pooler.login(), await pooler.login(), await pooler.login()];
    await pinned.rows('CREATE TEMP TABLE cart AS SELECT 1');
    const busyPid = await busy.value(`BEGIN; SELECT ${BACKEND}`);
    // This server is the last to be used, so by the time it goes the others are overdue.
    const passingPid = await passing.value(`SET lock_timeout = '4s'; SELECT ${BACKEND}`);
    await postgres.untilBackends(0, `pid = ${passingPid}`);
    expect(await passing.value('SHOW lock_timeout')).toBe('4s');
    expect(await pinned.value('TABLE cart')).toBe('1');
    expect(await busy.value(`SELECT ${BACKEND}; COMMIT`)).toBe(busyPid);
  });
});

test('server_lifetime = 0 uses each server once', async () => {
  const pooler = await startTestPooler(postgres, { settings: { server_lifetime: 0, default_pool_size: 1 } });
  const client = await pooler.login();
  const pids = new Set();
  for (let n = 0; n < 3; n++) pids.add(await client.value(`SELECT ${BACKEND}`));
  expect(pids.size).toBe(3);
});
