/** Tenants whose role and identity are local to each block, as row-level security has them. */

import { expect, test } from 'vitest';
import { extended, query, sync } from '../support/messages.js';
import { startTestPooler, type TestPooler } from '../support/pooler.js';
import type { RawClient } from '../support/raw-client.js';
import { PATIENT_WAIT, replicaReads, untilServing, useReplicas } from '../support/replicas.js';
import { errorsOf, rowsOf } from '../support/transcript.js';
import { until } from '../support/until.js';

const TENANTS = 32;
const set = useReplicas(
  1,
  `CREATE ROLE tenant;
  CREATE FUNCTION tenant() RETURNS int STABLE LANGUAGE plpgsql AS $$ BEGIN RETURN current_setting('shop.tenant'); END $$;
  CREATE TABLE orders AS SELECT tenant, 0 AS version FROM generate_series(0, ${TENANTS - 1}) tenant;
  CREATE TABLE invoices AS TABLE orders;
  ALTER TABLE orders ENABLE ROW LEVEL SECURITY;
  ALTER TABLE invoices ENABLE ROW LEVEL SECURITY;
  CREATE POLICY own ON orders USING (tenant = current_setting('shop.tenant')::int);
  CREATE POLICY own ON invoices USING (tenant = tenant());
  GRANT ALL ON orders, invoices TO tenant;`,
);
const settings = { lazy_transactions: 'on', default_pool_size: 4, replica_wait_timeout: PATIENT_WAIT };

/** One request of a tenant's. Even tenants use the extended protocol. Returns the rows of each statement. */
async function request(client: RawClient, tenant: number, statements: readonly string[]) {
  const send = async (sql: string, ...values: string[]) => {
    const replies = await client.exchange(
      tenant % 2 ? query(sql) : Buffer.concat([extended(sql, ...values), sync]),
    );
    expect(errorsOf(replies)).toEqual([]);
    return rowsOf(replies);
  };
  await send('BEGIN');
  await send('SET LOCAL ROLE tenant');
  await (tenant % 2
    ? send(`SET LOCAL shop.tenant = ${tenant}`)
    : send(`SELECT set_config('shop.tenant', $1, true)`, `${tenant}`));
  const rows: unknown[] = [];
  for (const sql of statements) rows.push(await send(sql));
  await send('COMMIT');
  return rows;
}

/** In each round every connection serves another tenant, and one tenant writes. Plays until `enough` says so. */
async function play(pooler: TestPooler, enough: (reads: number) => boolean) {
  await set.primary.admin.rows('UPDATE orders SET version = 0');
  const clients = await Promise.all(Array.from({ length: TENANTS }, () => pooler.login()));
  const versions = clients.map(() => 0);
  let round = 0;
  await until(async () => {
    const writer = round++ % TENANTS;
    await request(clients[0], writer, ['TABLE orders', 'UPDATE orders SET version = version + 1']);
    versions[writer]++;
    await Promise.all(
      clients.map(async (client, at) => {
        const tenant = (at + round) % TENANTS;
        const rows = await request(client, tenant, ['TABLE orders', 'SELECT tenant FROM invoices']);
        expect(rows).toEqual([[[`${tenant}`, `${versions[tenant]}`]], [[`${tenant}`]]]);
      }),
    );
    return round >= 8 && enough(2 * TENANTS * round);
  });
  for (const client of clients)
    expect(
      await client.rows(`SELECT current_user, current_setting('shop.tenant'), count(*) FROM orders`),
    ).toEqual([['postgres', '', `${TENANTS}`]]);
}

test('each sees only its own rows, through lanes', async () => {
  const pooler = await startTestPooler(set.primary, { settings });
  await play(pooler, () => pooler.pool().lanes.reads > 8 * TENANTS);
});

test('each sees only its own rows, and all its writes, through lanes on a replica', async () => {
  const pooler = await set.startPooler({ settings });
  await untilServing(pooler, await pooler.login(), set.standbys);
  await play(
    pooler,
    (reads) =>
      replicaReads(pooler) > 0.9 * reads && pooler.statistics.snapshot().total.lanes.reads > 8 * TENANTS,
  );
});

test('a block that has read from the primary does not go back in time, even under eventual', async () => {
  const pooler = await set.startPooler({ settings: { ...settings, read_consistency: 'eventual' } });
  const client = await pooler.login();
  await untilServing(pooler, client, set.standbys);
  const read = 'SELECT max(version) FROM invoices';
  await client.rows(read);
  await set.standby().pauseReplay();
  await set.primary.admin.rows('UPDATE invoices SET version = 1');
  await client.rows('BEGIN');
  // It fails on the replica, and so runs again on the primary.
  expect(await client.value('SELECT 1 / max(version) FROM invoices')).toBe('1');
  expect(await client.value(read)).toBe('1');
  await client.rows('COMMIT');
  expect(await client.value(read)).toBe('0');
});
