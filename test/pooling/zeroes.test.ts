/** What 0 means on a database's or user's line. The right values are PgBouncer's. */

import { expect, test } from 'vitest';
import { parseConfig } from '../../src/config/load.js';
import { openConsole, show } from '../support/console.js';
import { startTestPooler } from '../support/pooler.js';
import { usePostgres } from '../support/postgres.js';

const postgres = usePostgres();

const lines = (section: string, pairs: string) => {
  const { config } = parseConfig(`[pgtether]\n[${section}]\nname = pool_mode=session ${pairs}`);
  return [config.databases, config.users];
};

test.each([
  ['databases', 'max_db_connections'],
  ['databases', 'max_db_client_connections'],
  ['databases', 'server_lifetime'],
  ['users', 'max_user_connections'],
  ['users', 'max_user_client_connections'],
  ['users', 'query_timeout'],
  ['users', 'idle_transaction_timeout'],
  ['users', 'transaction_timeout'],
  ['users', 'client_idle_timeout'],
])('in [%s], %s=0 is as if left out', (section, key) => {
  expect(lines(section, `${key}=5 ${key}=0`)).toEqual(lines(section, ''));
  expect(lines(section, `${key}=5`)).not.toEqual(lines(section, ''));
});

test('the general limits hold and are shown, while a size of 0 is the size', async () => {
  const pooler = await startTestPooler(postgres, {
    settings: {
      admin_users: 'postgres',
      reserve_pool_size: 2,
      max_db_connections: 3,
      max_db_client_connections: 1,
      max_user_connections: 5,
      max_user_client_connections: 6,
      server_lifetime: 70,
      query_timeout: 0.2,
    },
    databases: {
      postgres:
        'max_db_connections=0 max_db_client_connections=0 server_lifetime=0 pool_size=0 reserve_pool_size=0',
    },
    users: { postgres: 'max_user_connections=0 max_user_client_connections=0 query_timeout=0' },
  });
  const admin = await openConsole(pooler);
  expect((await show(admin, 'DATABASES')).find(({ name }) => name === 'postgres')).toMatchObject({
    max_connections: '3',
    max_client_connections: '1',
    server_lifetime: '70',
    pool_size: '0',
    reserve_pool_size: '0',
  });
  expect(await show(admin, 'USERS')).toMatchObject([
    { max_user_connections: '5', max_user_client_connections: '6' },
  ]);
  const client = await pooler.login();
  await expect(pooler.login()).rejects.toThrow('max_db_client_connections');
  await expect(client.rows('SELECT pg_sleep(60)')).rejects.toThrow(/query.timeout/);
});
