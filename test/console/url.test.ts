/** The console of a pooler that was started with a URL. */

import { expect, onTestFinished, test } from 'vitest';
import { connect } from '../../src/client/index.js';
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
