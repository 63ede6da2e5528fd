/** What RELOAD, PAUSE and their like do to clients and servers. */

import { setTimeout as delay } from 'node:timers/promises';
import { describe, expect, test } from 'vitest';
import { layCable } from '../faults/cable.js';
import { BACKEND } from '../support/backend.js';
import { openConsole, show } from '../support/console.js';
import { bind, execute, parse, query, sync } from '../support/messages.js';
import { startTestPooler } from '../support/pooler.js';
import { usePostgres } from '../support/postgres.js';
import { RawClient } from '../support/raw-client.js';
import { errorsOf, rowsOf } from '../support/transcript.js';
import { until } from '../support/until.js';

const postgres = usePostgres('CREATE DATABASE elsewhere');
const WHERE = 'SELECT current_database()';
const PID = `SELECT ${BACKEND}`;

describe.each([1, 2])('with %i workers', (workers) => {
  const start = (options = {}) =>
    startTestPooler(postgres, { ...options, settings: { workers, ...options.settings } });

  test('after a reload to another database, clients move there with their sessions, each when it can', async () => {
    const pooler = await start({ settings: { default_pool_size: 2 } });
    const [idle, working, pinned, waiting] = [
      await pooler.login(),
      await pooler.login(),
      await pooler.login(),
      await pooler.login(),
    ];
    await idle.rows(`SET work_mem = '9MB'`);
    await idle.exchange(parse('kept', `${WHERE}, current_setting('work_mem')`), sync);
    await working.rows('BEGIN; SELECT 1');
    await pinned.rows('CREATE TEMP TABLE mine ()');
    waiting.send(query(WHERE));
    await until(() => pooler.pool().waiting === 1);

    await pooler.reload({
      databases: { postgres: 'dbname=elsewhere' },
      settings: { workers, default_pool_size: 2 },
    });
    expect([await working.value(WHERE), await pinned.value(WHERE)]).toEqual(['postgres', 'postgres']);
    expect(await postgres.backends()).toBe(2);
    await working.rows('COMMIT');
    expect(rowsOf(await waiting.read())).toEqual([['elsewhere']]);
    expect(rowsOf(await idle.exchange(bind('kept'), execute(), sync))).toEqual([['elsewhere', '9MB']]);
    await pinned.rows('DROP TABLE mine');
    await pooler.controls.waitClose();
    expect([await working.value(WHERE), await pinned.value(WHERE)]).toEqual(['elsewhere', 'elsewhere']);
  });

  test('PAUSE waits for transactions and closes every server; queries and logins then wait for RESUME', async () => {
    const pooler = await start({ databases: { postgres: '', elsewhere: '' } });
    const [working, other, outsider] = [
      await pooler.login(),
      await pooler.login(),
      await pooler.login({ database: 'elsewhere' }),
    ];
    await working.rows('BEGIN; SELECT 1');
    let paused = false;
    const pausing = pooler.controls.pause('postgres').then(() => {
      paused = true;
    });
    await pooler.controls.usage();
    other.send(query('SELECT 1'));
    const newcomer = pooler.login();
    await until(() => pooler.pool().waiting === 2);
    expect([await outsider.value('SELECT 1'), await working.value('SELECT 1'), paused]).toEqual([
      '1',
      '1',
      false,
    ]);
    await working.rows('COMMIT');
    await pausing;
    expect(await postgres.backends(`datname = 'postgres'`)).toBe(0);
    await pooler.controls.resume('postgres');
    expect(rowsOf(await other.read())).toEqual([['1']]);
    await newcomer;
  });

  test('SHUTDOWN WAIT_FOR_CLIENTS serves those that are there, takes no more, and ends with the last', async () => {
    const pooler = await start();
    const client = await pooler.login();
    await pooler.controls.shutDown('wait for clients');
    await expect(RawClient.open(pooler.port)).rejects.toThrow('ECONNREFUSED');
    const local = await RawClient.attempt(`${pooler.socketDir}/.s.PGSQL.${pooler.port}`);
    expect(errorsOf(local.greeting)).toMatchObject([{ C: '57P03' }]);
    expect(await client.value('SELECT 1')).toBe('1');
    client.vanish();
    await pooler.closed;
  });
});

test('a reload that changes nothing keeps the servers, and one that drops a database ends its clients', async () => {
  const pooler = await startTestPooler(postgres);
  const client = await pooler.login();
  const pid = await client.value(PID);
  await pooler.reload({});
  expect(await client.value(PID)).toBe(pid);
  await pooler.reload({ databases: { elsewhere: '' } });
  expect(errorsOf(await client.readToEnd())).toMatchObject([{ M: 'no such database: postgres' }]);
});

test('RECONNECT replaces a server when it is free, or under server_fast_close when its session is idle', async () => {
  const pooler = await startTestPooler(postgres, {
    databases: { postgres: '', elsewhere: 'pool_mode=session' },
  });
  const [client, session] = [await pooler.login(), await pooler.login({ database: 'elsewhere' })];
  await session.rows('SELECT 1');
  await client.rows('BEGIN');
  const pid = await client.value(PID);
  await pooler.controls.reconnect();
  expect(await client.value(PID)).toBe(pid);
  await client.rows('COMMIT');
  await pooler.controls.waitClose('postgres');
  expect(await client.value(PID)).not.toBe(pid);
  expect(await session.value('SELECT 1')).toBe('1');
  await pooler.controls.set('server_fast_close', '1');
  expect(errorsOf(await session.readToEnd())).toMatchObject([
    { M: expect.stringContaining('server_fast_close') },
  ]);
});

test.each(['PAUSE', 'RELOAD'])(
  '%s leads a waiting client away from a host that is silent',
  async (command) => {
    const cable = await layCable(postgres.port);
    const settings = { default_pool_size: 1, server_connect_timeout: 600, server_login_retry: 600 };
    const pooler = await startTestPooler(postgres, {
      databases: { postgres: `port=${cable.port}` },
      settings,
    });
    cable.cut();
    const arriving = pooler.login();
    await until(async () => (await pooler.controls.servers()).length === 1);
    if (command === 'PAUSE') await pooler.controls.pause();
    await pooler.reload({ databases: { postgres: '' } });
    if (command === 'PAUSE') await pooler.controls.resume();
    expect(await (await arriving).value('SELECT 1')).toBe('1');
  },
);

test.each(['RECONNECT', 'RELOAD'])(
  "%s lets a listener's transaction end before it disconnects it",
  async (command) => {
    const pooler = await startTestPooler(postgres);
    const [idle, working] = [await pooler.login(), await pooler.login()];
    for (const client of [idle, working]) await client.rows('LISTEN news');
    await working.rows(`BEGIN; CREATE TABLE before_${command} ()`);
    if (command === 'RECONNECT') await pooler.controls.reconnect();
    else await pooler.reload({ databases: { postgres: 'dbname=elsewhere' } });
    expect(errorsOf(await idle.readToEnd())).toMatchObject([{ C: '08006' }]);
    await working.rows(`INSERT INTO before_${command} DEFAULT VALUES`);
    working.send(query('COMMIT'), query(`DROP TABLE before_${command}`));
    const last = await working.readToEnd();
    expect([last.map(({ type }) => type).join(''), errorsOf(last)]).toMatchObject(['CZE', [{ C: '08006' }]]);
    expect(await postgres.admin.value(`SELECT count(*) FROM before_${command}`)).toBe('1');
  },
);

test('DISABLE keeps out new clients only, KILL_CLIENT ends one, and KILL all until RESUME', async () => {
  const pooler = await startTestPooler(postgres);
  const { controls } = pooler;
  const [first, second] = [await pooler.login(), await pooler.login()];
  await controls.setEnabled('postgres', false);
  expect(errorsOf((await RawClient.attempt(pooler.port)).greeting)).toMatchObject([
    { M: 'database "postgres" is disabled' },
  ]);
  await controls.setEnabled('postgres', true);

  await controls.killClient({ id: (await controls.clients())[0].id });
  expect(errorsOf(await first.readToEnd())).toMatchObject([{ C: '57P01' }]);
  second.send(query('SELECT pg_sleep(600)'));
  await postgres.untilBackends(1, `wait_event = 'PgSleep'`);
  await controls.kill('postgres');
  expect(errorsOf(await second.readToEnd())).toMatchObject([{ M: 'database killed' }]);
  await postgres.untilBackends(0);
  await controls.resume('postgres');
  await pooler.login();
});

test('SHUTDOWN WAIT_FOR_SERVERS lets a transaction commit, and turns away whoever waits', async () => {
  const pooler = await startTestPooler(postgres);
  const [working, other] = [await pooler.login(), await pooler.login()];
  await working.rows('BEGIN; CREATE TABLE last_word ()');
  await pooler.controls.shutDown('wait for servers');
  other.send(query('SELECT 1'));
  expect(errorsOf(await other.readToEnd())).toMatchObject([{ M: 'server shutting down' }]);
  await working.rows('COMMIT');
  await pooler.closed;
  expect(await postgres.admin.value(`SELECT to_regclass('last_word')`)).toBe('last_word');
});

test('SHUTDOWN WAIT_FOR_SERVERS waits for the end of a reply that its client has yet to take', async () => {
  const pooler = await startTestPooler(postgres, { settings: { workers: 1, admin_users: 'postgres' } });
  const admin = await openConsole(pooler);
  const client = await RawClient.login(`${pooler.socketDir}/.s.PGSQL.${pooler.port}`);
  const total = async (column) => Number((await show(admin, 'STATS')).find(isOurs)[`total_${column}`]);
  const isOurs = ({ database }) => database === 'postgres';
  client.socket.pause();
  // Once the socket is full, the next query is held.
  let sent = 0;
  while ((await total('query_count')) === sent) {
    const received = await total('received');
    client.send(query(`SELECT repeat('x', 7000)`));
    sent++;
    await until(async () => (await total('received')) > received);
    await until(async () => (await pooler.controls.clients()).find(isOurs).state === 'idle');
  }
  await pooler.controls.shutDown('wait for servers');
  await postgres.untilBackends(0);
  expect(await Promise.race([pooler.closed, delay(200, 'running')])).toBe('running');
  client.socket.resume();
  expect(rowsOf(await client.readToEnd())).toHaveLength(sent - 1);
  await pooler.closed;
});
