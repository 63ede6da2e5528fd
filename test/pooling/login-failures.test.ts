/** What clients, PostgreSQL and the log see when servers cannot be opened. */

import { writeFileSync } from 'node:fs';
import pg from 'pg';
import { beforeAll, beforeEach, describe, expect, onTestFinished, test } from 'vitest';
import { md5Hash } from '../../src/auth/md5.js';
import { workerOf } from '../../src/daemon/login/cancel-key.js';
import { RICH_PARAMETER } from '../../src/wire/rich.js';
import { layCable } from '../faults/cable.js';
import { BACKEND } from '../support/backend.js';
import { query } from '../support/messages.js';
import { moduleLibrary } from '../support/module.js';
import { type PoolerOptions, startTestPooler } from '../support/pooler.js';
import { usePostgres } from '../support/postgres.js';
import { RawClient } from '../support/raw-client.js';
import { errorsOf } from '../support/transcript.js';
import { until } from '../support/until.js';
import { loginOnEach } from '../workers/threads.js';

const postgres = usePostgres('CREATE ROLE app LOGIN; CREATE ROLE free LOGIN', {
  settings: { shared_preload_libraries: moduleLibrary() },
});

const cached = expect.stringMatching(/^server login has been failing/);

beforeAll(async () => {
  const { admin } = postgres;
  const before = await admin.value('SELECT pg_conf_load_time()');
  const rules =
    'host all app 127.0.0.1/32 scram-sha-256\nhost all all 127.0.0.1/32 trust\nlocal all all trust\n';
  writeFileSync((await admin.value('SHOW hba_file')) ?? '', rules);
  await admin.rows('SELECT pg_reload_conf()');
  await until(async () => (await admin.value('SELECT pg_conf_load_time()')) !== before);
});
beforeEach(async () => {
  await postgres.admin.rows(`ALTER ROLE app PASSWORD 'old'; ALTER ROLE free LOGIN CONNECTION LIMIT -1`);
});

/** Only what ends the wait can let a client in again, since server_login_retry outlasts the test. */
async function start({ settings, ...options }: PoolerOptions = {}) {
  const cable = await layCable(postgres.port);
  const pooler = await startTestPooler(postgres, {
    databases: { '*': `port=${cable.port}` },
    secrets: { postgres: '', free: '', app: 'old' },
    settings: { workers: 1, server_login_retry: 600, server_tls_sslmode: 'disable', ...settings },
    ...options,
  });
  async function refusal(parameters = {}) {
    const client = await RawClient.attempt(pooler.port, parameters);
    client.vanish();
    return errorsOf(client.greeting)[0];
  }
  const lines = (message: string) => pooler.logged.filter((line) => line.startsWith(message));
  return { cable, pooler, refusal, lines };
}

describe('with two workers, of which one has all the servers', () => {
  const SIZE = 4;
  const user = 'free';
  const alter = (how: string) => postgres.admin.rows(`ALTER ROLE free ${how}`);

  test.for([
    { name: 'connections are reset', set: (cable, on) => void Object.assign(cable, { refusing: on }) },
    { name: 'the role may not log in', set: (_, on) => alter(on ? 'NOLOGIN' : 'LOGIN') },
    { name: 'PostgreSQL has no room', set: (_, on) => alter(`CONNECTION LIMIT ${on ? 1 : -1}`) },
  ])('no client is lost while $name, and at most two servers', async ({ set }) => {
    const { cable, pooler, refusal } = await start({ settings: { workers: 2, default_pool_size: SIZE } });
    const clients = await loginOnEach(pooler, 2, { user });
    const on = (worker: number) => clients.filter(({ key }) => workerOf(key, 2) === worker);
    while (on(0).length < SIZE || on(1).length < SIZE) clients.push(await pooler.login({ user }));
    const [served, starved] = [on(0).slice(0, SIZE), on(1).slice(0, SIZE)];
    const pids: unknown[] = [];
    for (const client of served) pids.push(await client.value(`BEGIN; SELECT ${BACKEND}`));
    for (const client of served) await client.rows('COMMIT');

    await set(cable, true);
    const before = cable.connections;
    for (const client of starved) client.send(query('BEGIN; SELECT 1; COMMIT'));
    await until(() => cable.connections >= before + 4);
    for (const client of served) expect(pids).toContain(await client.value(`SELECT ${BACKEND}`));
    const left = await postgres.admin.value(`SELECT count(*) FROM pg_stat_activity WHERE pid IN (${pids})`);
    expect(Number(left)).toBeGreaterThanOrEqual(SIZE - 2);

    await set(cable, false);
    for (let count = 0; count < 4; count++) expect(await refusal({ user })).toBeUndefined();
    for (const client of starved) expect(errorsOf(await client.read())).toEqual([]);
  });

  test('no client is lost to a password that a reload then corrects', async () => {
    const { pooler, lines } = await start({ settings: { workers: 2 } });
    const clients = await loginOnEach(pooler, 2, { user: 'app' });
    await pooler.controls.reconnect();
    await until(async () => (await pooler.controls.servers()).length === 0);
    const [served, starved] = clients as [RawClient, RawClient];
    await served.rows(`ALTER ROLE app PASSWORD 'new'`);
    starved.send(query('SELECT 1'));
    await until(() => lines('could not open a server').length > 0);
    expect(await served.value('SELECT 1')).toBe('1');
    await pooler.reload({ secrets: { app: 'new' } });
    expect(errorsOf(await starved.read())).toEqual([]);
  });

  test('clients get the error once no worker has a server', async () => {
    const { cable, pooler } = await start({ settings: { workers: 2, server_restart_wait: 0 } });
    const clients = await loginOnEach(pooler, 2);
    cable.refusing = true;
    await postgres.terminateBackends();
    await until(async () => (await pooler.controls.servers()).length === 0);
    for (const client of clients) client.send(query('SELECT 1'));
    for (const client of clients)
      expect(errorsOf(await client.read('E'))).toMatchObject([
        { C: '08006', M: expect.stringMatching(/could not connect/) },
      ]);
  });
});

describe('a wrong password', () => {
  const user = 'app';

  test('is tried once while servers are open, whatever the parameters, and the right one at once', async () => {
    const { cable, pooler, refusal } = await start();
    const waiter = await pooler.login({ user });
    const holders: RawClient[] = [];
    while (holders.length < cable.connections) holders.push(await pooler.login({ user }));
    await until(() => pooler.pool('postgres', user).idle === cable.connections);
    await waiter.rows(`ALTER ROLE app PASSWORD 'new'`);
    for (const holder of holders) await holder.rows('BEGIN; SELECT 1');
    const before = cable.connections;
    waiter.send(query('SELECT 1'));
    await until(() => pooler.logged.some((line) => line.startsWith('could not open a server')));
    for (const holder of holders) await holder.rows('COMMIT');
    expect(errorsOf(await waiter.read())).toEqual([]);
    for (const parameters of [{}, {}, { options: '-c log_statement=none' }])
      expect(await refusal({ user, ...parameters })).toMatchObject({ C: '28P01', M: cached });
    expect(cable.connections - before).toBe(1);

    await pooler.reload({ secrets: { app: 'new' } });
    expect(await refusal({ user })).toBeUndefined();
  });

  test('is tried again as soon as a role is changed through the pooler', async () => {
    const { cable, pooler, refusal } = await start({ secrets: { postgres: '', app: 'new' } });
    const admin = await pooler.login();
    const before = cable.connections;
    expect(await refusal({ user })).toMatchObject({
      C: '28P01',
      M: expect.stringMatching(/^password authentication failed/),
    });
    expect(await refusal({ user })).toMatchObject({ C: '28P01', M: cached });
    expect(cable.connections - before).toBe(1);
    await admin.rows(`ALTER ROLE app PASSWORD 'new'`);
    expect(await refusal({ user })).toBeUndefined();
  });

  test('does not stand in the way of a client that brings the new one', async () => {
    const settings = { auth_type: 'scram-sha-256', auth_user: 'postgres' };
    const { pooler } = await start({ settings, secrets: { postgres: '' } });
    const earlier = await logIn(pooler.port, 'old');
    await postgres.admin.rows(`ALTER ROLE app PASSWORD 'new'`);
    await postgres.terminateBackends();
    await until(() => pooler.pool('postgres', user).servers === 0);
    await expect(earlier.query('SELECT 1')).rejects.toMatchObject({ code: '28P01' });
    expect((await (await logIn(pooler.port, 'new')).query('SELECT 1 AS one')).rows).toEqual([{ one: 1 }]);
  });

  test('is not what a client with the MD5 hash of the right one leaves behind', async () => {
    const secrets = { app: `md5${md5Hash(user, 'old')}` };
    const { pooler } = await start({ settings: { auth_type: 'plain' }, secrets });
    await logIn(pooler.port, 'old');
    await pooler.reload({ settings: { workers: 1, auth_type: 'md5' } });
    await pooler.controls.reconnect();
    expect((await (await logIn(pooler.port, 'old')).query('SELECT 1 AS one')).rows).toEqual([{ one: 1 }]);
  });
});

async function logIn(port: number, password: string) {
  const client = new pg.Client({ host: '127.0.0.1', port, user: 'app', database: 'postgres', password });
  client.on('error', () => {});
  await client.connect();
  onTestFinished(() => client.end());
  return client;
}

test('servers are counted by the reason for which they were closed', async () => {
  const { pooler } = await start({ settings: { default_pool_size: 1 } });
  const client = await pooler.login();
  const closed = () => pooler.statistics.snapshot().ofPool('postgres', 'postgres')[0]?.counts.serversClosed;
  await pooler.controls.reconnect();
  await expect.poll(closed).toMatchObject({ stale: 1, lost: 0 });
  await client.rows('SELECT 1');
  await postgres.terminateBackends();
  await expect.poll(closed).toMatchObject({ stale: 1, lost: 1 });
});

test('a database can be used as soon as it has been created', async () => {
  const { refusal } = await start();
  for (let count = 0; count < 2; count++)
    expect(await refusal({ database: 'late' })).toMatchObject({ M: 'database "late" does not exist' });
  await postgres.admin.rows('CREATE DATABASE late');
  expect(await refusal({ database: 'late' })).toBeUndefined();
});

test('during server_login_retry, clients get the last error without an attempt, until RECONNECT', async () => {
  const { cable, pooler, refusal } = await start();
  cable.refusing = true;
  expect(await refusal()).toMatchObject({ C: '08006', M: expect.stringMatching(/^could not connect/) });
  cable.refusing = false;
  expect(await refusal()).toMatchObject({ C: '08006', M: cached });
  expect(cable.connections).toBe(1);
  await pooler.controls.reconnect();
  expect(await refusal()).toBeUndefined();
});

describe("one client's start-up parameters", () => {
  test('that are refused cost the others no login, and back off each by themselves', async () => {
    const { cable, pooler, refusal } = await start();
    await pooler.login({ user: 'free' });
    const before = cable.connections;
    const bad = ['-c ignore_system_indexes=maybe', '-c log_connections=on'];
    for (const options of bad)
      expect(await refusal({ user: 'free', options })).not.toMatchObject({ M: cached });
    for (const options of bad) expect(await refusal({ user: 'free', options })).toMatchObject({ M: cached });
    expect(await refusal({ user: 'free' })).toBeUndefined();
    expect(cable.connections - before).toBe(bad.length);
  });

  test('do not turn the module off by naming it in an error', async () => {
    const { pooler, refusal } = await start({ settings: { session_facts: 'auto' } });
    expect((await refusal({ options: `-c post_auth_delay=${RICH_PARAMETER}` }))?.M).toContain(RICH_PARAMETER);
    await pooler.login();
    expect(pooler.pool().facts).toBe('module');
  });
});

test.for([{}, { auth_user: 'postgres' }])(
  'an outage is logged once, and its end with counts: %o',
  async (more) => {
    const settings = { server_login_retry: 0, ...more };
    const secrets = 'auth_user' in more ? { postgres: '' } : { postgres: '', free: '' };
    const { cable, pooler, refusal, lines } = await start({ settings, secrets });
    const before = pooler.logged.length;
    cable.refusing = true;
    for (let count = 0; count < 30; count++)
      expect(await refusal({ user: 'free', database: count % 2 ? 'postgres' : 'template1' })).toBeDefined();
    const during = pooler.logged.slice(before).filter((line) => !line.startsWith('still cannot'));
    expect(during).toEqual(lines('could not open a server'));
    // A reset shows either when it connects or when it reads or writes.
    expect(during.length).toBeLessThanOrEqual(3);
    cable.refusing = false;
    await pooler.login();
    expect(lines('servers can be opened again')).toEqual([
      expect.stringMatching(/attempts: 30, refused: 30/),
    ]);
  },
);
