/** PgBouncer's newer settings, and its ways in the less common cases. */

import { expect, test } from 'vitest';
import { openConsole, show } from '../support/console.js';
import { query } from '../support/messages.js';
import { type PoolerOptions, startTestPooler } from '../support/pooler.js';
import { usePostgres } from '../support/postgres.js';
import { psql } from '../support/programs.js';
import { RawClient } from '../support/raw-client.js';
import { errorsOf, rowsOf } from '../support/transcript.js';
import { until } from '../support/until.js';

const postgres = usePostgres(`CREATE ROLE hasty LOGIN; CREATE ROLE app LOGIN PASSWORD 'sesame'`, {
  hba: 'host all app 127.0.0.1/32 scram-sha-256\nhost all all 127.0.0.1/32 trust',
});

async function start({ settings, ...options }: PoolerOptions = {}) {
  const pooler = await startTestPooler(postgres, {
    secrets: { postgres: '', hasty: '', watcher: '' },
    ...options,
    settings: { admin_users: 'postgres', stats_users: 'watcher', ...settings },
  });
  async function refusal(parameters = {}) {
    const client = await RawClient.attempt(pooler.port, parameters);
    client.vanish();
    return errorsOf(client.greeting)[0]?.M;
  }
  return { pooler, refusal };
}

test("query_wait_timeout is the user's, or else the database's, and there 0 is no limit", async () => {
  const { pooler } = await start({
    settings: { query_wait_timeout: 0.01, default_pool_size: 1 },
    databases: { postgres: 'user=postgres query_wait_timeout=0' },
    users: { hasty: 'query_wait_timeout=0.3', postgres: 'query_wait_timeout=-1' },
  });
  const [holder, patient, hasty] = [
    await pooler.login(),
    await pooler.login(),
    await pooler.login({ user: 'hasty' }),
  ];
  await holder.rows('BEGIN; SELECT 1');
  patient.send(query('VACUUM pg_am'));
  await until(() => pooler.pool().waiting === 1);
  hasty.send(query('VACUUM pg_am'));
  expect(errorsOf(await hasty.read('E'))).toMatchObject([{ M: 'query_wait_timeout' }]);
  await holder.rows('COMMIT');
  expect(errorsOf(await patient.read())).toEqual([]);
});

test('each login gets login_notify_message, and is counted', async () => {
  const { pooler } = await start({ settings: { login_notify_message: '"Grüße" # 1' } });
  for (let count = 0; count < 2; count++)
    expect((await psql(postgres, pooler, 'SELECT 1')).stderr).toBe('NOTICE:  "Grüße" # 1\n');
  const admin = await openConsole(pooler);
  expect(await show(admin, 'STATS')).toMatchObject([
    { total_client_login_count: '2', avg_client_login_count: '0' },
  ]);
  expect(await show(admin, 'STATS_TOTALS')).toMatchObject([{ client_login_count: '2' }]);
  expect(await show(admin, 'TOTALS')).toContainEqual({ name: 'total_client_login_count', value: '2' });
});

test('an empty pool stays for pool_idle_timeout', async () => {
  const { pooler } = await start({ settings: { pool_idle_timeout: 600, server_idle_timeout: 0.01 } });
  (await pooler.login()).vanish();
  await until(() => pooler.pool().servers + pooler.pool().clients === 0);
  // Another pool's server is closed by a later tick.
  await pooler.login({ user: 'hasty' });
  await until(() => pooler.pool('postgres', 'hasty').servers === 0);
  expect(pooler.pools()).toHaveLength(2);
  await pooler.controls.set('pool_idle_timeout', '0.01');
  await expect.poll(() => pooler.pools().map(({ user }) => user)).toEqual(['hasty']);
});

test('a verifier in password= serves once a client has logged in against the same, and after a reload', async () => {
  const verifier = await postgres.admin.value(`SELECT rolpassword FROM pg_authid WHERE rolname = 'app'`);
  const { pooler } = await start({
    settings: { auth_type: 'scram-sha-256' },
    databases: { postgres: `user=app password=${verifier}` },
    secrets: { alias: verifier, other: 'own' },
  });
  const who = (user, password) =>
    psql(postgres, { port: pooler.port, user, password }, 'SELECT current_user');
  expect((await who('other', 'own')).stderr).toContain('no password is known');
  expect((await who('alias', 'sesame')).stdout).toBe('app\n');
  await pooler.reload({});
  await postgres.terminateBackends();
  expect((await who('alias', 'sesame')).stdout).toBe('app\n');
});

test('DISABLE of an auth_dbname stops the logins that are looked up there', async () => {
  const { pooler, refusal } = await start({
    settings: { auth_user: 'postgres', auth_dbname: 'users' },
    databases: { postgres: '', users: 'dbname=postgres' },
    secrets: { postgres: '' },
  });
  await pooler.controls.setEnabled('users', false);
  expect(await refusal({ user: 'hasty' })).toBe('authentication database "users" is disabled');
  expect(await refusal()).toBeUndefined();
  await pooler.controls.setEnabled('users', true);
  expect(await refusal({ user: 'hasty' })).toBeUndefined();
});

test("consoles count toward the limits on clients, which never refuse an admin's", async () => {
  const { pooler, refusal } = await start({
    settings: { max_client_conn: 3, max_user_client_connections: 1, max_db_client_connections: 2 },
  });
  const watching = { database: 'pgbouncer', user: 'watcher' };
  await pooler.login(watching);
  expect(await refusal(watching)).toContain('max_user_client_connections');
  await openConsole(pooler);
  expect(await refusal()).toContain('max_user_client_connections');
  expect(await refusal(watching)).toContain('max_db_client_connections');
  await openConsole(pooler);
  expect(await refusal({ user: 'hasty' })).toContain('max_client_conn');
  expect(await refusal({ database: 'pgbouncer' })).toBeUndefined();
});

test('a failed RELOAD is F0000', async () => {
  const { pooler } = await start();
  await expect(pooler.reload({ settings: { pool_mode: 'none' } })).rejects.toThrow();
  const replies = await (await openConsole(pooler)).exchange(query('RELOAD'));
  expect(errorsOf(replies)).toMatchObject([{ C: 'F0000', M: expect.stringContaining('pool_mode must be') }]);
});

test("a database line can lead to another pooler's console", async () => {
  const { pooler: far } = await start({ settings: { default_pool_size: 77 } });
  const { pooler } = await start({
    databases: { far: `port=${far.port} dbname=pgbouncer user=postgres min_pool_size=1` },
  });
  const admin = await pooler.login({ database: 'far', user: 'hasty' });
  expect(await show(admin, 'CONFIG')).toContainEqual(
    expect.objectContaining({ key: 'default_pool_size', value: '77' }),
  );
  await admin.rows('SET default_pool_size = 78');
  expect(far.controls.config.defaultPoolSize).toBe(78);
  expect(pooler.logged.filter((line) => line.startsWith('could not'))).toEqual([]);
});

test.each([1, 2])('a real database named pgbouncer is pooled, with %i workers', async (workers) => {
  await postgres.admin.rows('DROP DATABASE IF EXISTS pgbouncer WITH (FORCE)');
  const { pooler, refusal } = await start({
    settings: { workers },
    databases: { auth: 'dbname=pgbouncer pool_size=1', ready: 'dbname=pgbouncer user=hasty min_pool_size=2' },
  });
  expect(await refusal({ database: 'auth' })).toBe('database "pgbouncer" does not exist');
  await postgres.admin.rows('CREATE DATABASE pgbouncer');
  const clients = await Promise.all([1, 2, 3, 4].map(() => pooler.login({ database: 'auth' })));
  for (const client of clients) expect(await client.value('SELECT current_database()')).toBe('pgbouncer');
  await pooler.controls.set('server_login_retry', '0');
  await postgres.untilBackends(2, `usename = 'hasty' AND datname = 'pgbouncer'`);
});

test('clients wait out a restart of the server, for server_restart_wait', async () => {
  const { pooler, refusal } = await start({
    settings: { server_login_retry: 600, server_restart_wait: 600 },
  });
  const [client, later] = [await pooler.login(), await pooler.login()];
  await postgres.cluster.halt();
  await until(() => pooler.pool().servers === 0);
  client.send(query('SELECT 1'));
  await until(() => pooler.logged.some((line) => line.startsWith('could not open a server')));
  const newcomer = refusal();
  await postgres.cluster.resume();
  expect(rowsOf(await client.read())).toEqual([['1']]);
  expect(await newcomer).toBeUndefined();

  await pooler.controls.set('server_restart_wait', '0.1');
  await postgres.cluster.halt();
  await until(() => pooler.pool().servers === 0);
  later.send(query('SELECT 1'));
  expect(errorsOf(await later.read('E'))).toMatchObject([{ C: '08006' }]);
});
