/** The console of a pooler that was started with a URL. */

import { expect, onTestFinished, test } from 'vitest';
import { rightsOf } from '../../src/admin/console/console.js';
import { connect } from '../../src/client/index.js';
import { loadConfig } from '../../src/config/load.js';
import { configFromUrl } from '../../src/config/url.js';
import { startPooler } from '../../src/daemon/pooler.js';
import { usePostgres } from '../support/postgres.js';

const postgres = usePostgres();

test("the URL's user, with its password, may look and act but not change settings", async () => {
  const url = (port: number, database: string, login = 'postgres:secret') =>
    `postgres://${login}@127.0.0.1:${port}/${database}`;
  const pooler = await startPooler(configFromUrl(url(postgres.port, 'postgres'), { listenPort: 0 }));
  onTestFinished(() => pooler.close());
  for (const login of ['postgres:wrong', 'other:secret'])
    await expect(connect(url(pooler.port, 'pgbouncer', login))).rejects.toThrow('authentication failed');

  const admin = await connect(url(pooler.port, 'pgbouncer'));
  await admin.query('SET APPLICATION reports max_servers=2');
  await admin.query('PAUSE postgres');
  expect((await admin.query('SHOW DATABASES')).rows).toContainEqual(
    expect.objectContaining({ name: 'postgres', paused: 1 }),
  );
  await expect(admin.query("SET logfile = 'pooler.log'")).rejects.toThrow('SET is for admin_users');
  await admin.close();
});

test("where other machines can connect, the URL's user may only look, unless it is an admin", async () => {
  const DATABASE_URL = `postgres://postgres:secret@127.0.0.1:${postgres.port}/postgres`;
  const load = (variables) =>
    loadConfig({ variables: { DATABASE_URL, PGTETHER_LISTEN_PORT: '0', ...variables }, flags: [] }).config;
  const rights = (variables) => rightsOf(load(variables), { user: 'postgres' });
  expect(rights({ PGTETHER_LISTEN_ADDR: 'localhost, ::1' })).toBe('operator');
  expect(rights({ PGTETHER_LISTEN_ADDR: '*' })).toBe('stats');
  expect(rights({ PGTETHER_LISTEN_ADDR: '127.0.0.1, 192.0.2.1' })).toBe('stats');
  expect(rights({ PGTETHER_LISTEN_ADDR: '*', PGTETHER_ADMIN_USERS: 'postgres' })).toBe('admin');

  const pooler = await startPooler(load({ PGTETHER_PROXY_PROTOCOL_NETWORKS: '192.0.2.1' }));
  onTestFinished(() => pooler.close());
  const watcher = await connect(`postgres://postgres:secret@127.0.0.1:${pooler.port}/pgbouncer`);
  for (const order of ['SHUTDOWN', 'PAUSE', 'KILL postgres', 'SET USER postgres max_servers=1'])
    await expect(watcher.query(order)).rejects.toThrow('all but SHOW is for admin_users');
  expect((await watcher.query('SHOW DATABASES')).rows).toContainEqual(
    expect.objectContaining({ name: 'postgres', paused: 0 }),
  );
  await watcher.close();
});
