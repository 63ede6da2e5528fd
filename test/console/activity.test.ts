import { expect, test } from 'vitest';
import { openConsole, show } from '../support/console.js';
import { extended, query, sync } from '../support/messages.js';
import { startTestPooler } from '../support/pooler.js';
import { usePostgres } from '../support/postgres.js';
import { errorsOf } from '../support/transcript.js';
import { until } from '../support/until.js';

const postgres = usePostgres('CREATE TABLE t (n int); CREATE ROLE ann LOGIN');
const SLEEPING = `wait_event = 'PgSleep'`;

async function start(settings = {}) {
  const pooler = await startTestPooler(postgres, {
    settings: { admin_users: 'postgres', ...settings },
    secrets: { postgres: '', ann: '' },
  });
  const named = (name, user = 'postgres') => pooler.login({ application_name: name, user });
  return { pooler, admin: await openConsole(pooler), named };
}

test('SHOW ACTIVITY and the gauges have each client that is not simply idle', async () => {
  const { pooler, admin, named } = await start({ default_pool_size: 4, http_port: 0 });
  const [open, failed, pinned, running, waiting] = await Promise.all(
    ['open', 'failed', 'pinned', 'running', 'waiting', 'idle'].map((name) => named(name)),
  );
  await open.rows('BEGIN');
  await open.rows(`SELECT 'secret'`);
  await failed.exchange(query('BEGIN'), query('SELECT 1 / 0'));
  await pinned.rows('SELECT pg_advisory_lock(42)');
  running.send(query('SELECT pg_sleep(600)'), query('SELECT 2 AS later'));
  await postgres.untilBackends(1, SLEEPING);
  waiting.send(extended('INSERT INTO t VALUES (7)'), sync);
  await until(() => pooler.pool().waiting === 1);

  const rows = await show(admin, 'ACTIVITY');
  expect(
    rows.map((row) => [
      row.application_name,
      row.state,
      row.statement,
      row.transaction_ms !== null,
      row.statement_ms !== null,
    ]),
  ).toEqual([
    ['open', 'idle in transaction', 'SELECT ?', true, false],
    ['failed', 'idle in transaction (aborted)', 'SELECT ? / ?', true, false],
    ['pinned', 'pinned', 'SELECT pg_advisory_lock(?)', false, false],
    ['running', 'active', 'SELECT pg_sleep(?)', true, true],
    ['waiting', 'waiting', 'INSERT INTO t VALUES (?)', false, true],
  ]);
  expect(rows.slice(2)).toMatchObject([
    { pins: 'advisory locks' },
    {
      client: `127.0.0.1:${running.socket.localPort}`,
      host: `127.0.0.1:${postgres.port}`,
      role: 'primary',
      pid: await postgres.admin.value(`SELECT pid FROM pg_stat_activity WHERE ${SLEEPING}`),
    },
    { waiting_for: 'a server', pid: null },
  ]);
  expect(await pooler.controls.activity(1)).toMatchObject({
    rows: [{ applicationName: 'open' }, { applicationName: 'waiting' }],
    total: 5,
  });

  const metrics = await (await fetch(`http://127.0.0.1:${pooler.httpPort}/metrics`)).text();
  expect(metrics.match(/^pgtether_client_states\{.*\} 1$/gm)).toHaveLength(5);
  const [, oldest] = /^pgtether_oldest_transaction_seconds\{.*\} (.*)$/m.exec(metrics);
  expect(1000 * oldest).toBeGreaterThanOrEqual(Number(rows[0].transaction_ms));
});

test('a block that has only begun is idle in transaction', async () => {
  const { admin, named } = await start();
  const client = await named('open');
  await client.rows('BEGIN');
  await expect
    .poll(() => show(admin, 'ACTIVITY'))
    .toMatchObject([{ state: 'idle in transaction', transaction_ms: expect.any(String) }]);
  await client.rows('ROLLBACK');
  expect(await show(admin, 'ACTIVITY')).toEqual([]);
});

test('CANCEL_CLIENT cancels by id, application or user, and leaves the clients connected', async () => {
  const { admin, named } = await start({ application_name_add_host: 1 });
  const clients = [await named('one'), await named('batch'), await named('batch'), await named('web', 'ann')];
  for (const client of clients) client.send(query('SELECT pg_sleep(600)'));
  await postgres.untilBackends(4, SLEEPING);
  const { id } = (await show(admin, 'ACTIVITY')).find((row) => row.application_name.startsWith('one'));
  for (const [whom, left] of [
    [id, 3],
    ['APPLICATION batch', 1],
    ['USER ann', 0],
  ]) {
    await admin.rows(`CANCEL_CLIENT ${whom}`);
    await postgres.untilBackends(left, SLEEPING);
  }
  for (const client of clients) {
    expect(errorsOf(await client.read())).toMatchObject([{ C: '57014' }]);
    expect(await client.value('SELECT 1')).toBe('1');
  }
  await expect(admin.rows('CANCEL_CLIENT APPLICATION none')).rejects.toThrow('client not found');
});

test.each(['KILL_CLIENT USER postgres', 'KILL_CLIENT APPLICATION batch', 'KILL postgres'])(
  '%s stops a write, which does not commit',
  async (command) => {
    const { admin, named } = await start();
    const client = await named('batch');
    client.send(query('INSERT INTO t SELECT 1 FROM pg_sleep(600)'));
    await postgres.untilBackends(1, SLEEPING);
    await admin.rows(command);
    expect(errorsOf(await client.readToEnd())).toMatchObject([{ C: '57P01' }]);
    await postgres.untilBackends(0, `application_name = 'batch'`);
    expect(await postgres.admin.value('SELECT count(*) FROM t')).toBe('0');
  },
);

test.each(['KILL_CLIENT APPLICATION batch', 'KILL postgres'])(
  '%s stops the writes that were pipelined behind the one that runs',
  async (command) => {
    const { admin, named } = await start();
    const client = await named('batch');
    // Once it is known, a statement is not held for the catalog.
    await client.rows('INSERT INTO t SELECT 1 WHERE 1 = 0');
    await client.rows('SELECT pg_sleep(0)');
    client.send(extended('SELECT pg_sleep(600)'), sync, extended('INSERT INTO t SELECT 1 WHERE 1 = 1'), sync);
    await postgres.untilBackends(1, SLEEPING);
    await admin.rows(command);
    await postgres.untilBackends(0, `application_name IN ('batch', 'pgtether kill')`);
    expect(await postgres.admin.value('SELECT count(*) FROM t')).toBe('0');
  },
);

test('a killed backend that outlasts its cancels keeps its place until it has gone', async () => {
  const { admin, named } = await start({ default_pool_size: 1 });
  const [stubborn, next] = [await named('stubborn'), await named('next')];
  // Longer than any other backend is waited for.
  stubborn.send(
    query(`DO $$ BEGIN
      WHILE clock_timestamp() < now() + '5.5 s' LOOP
        BEGIN PERFORM pg_sleep(600); EXCEPTION WHEN query_canceled THEN END;
      END LOOP;
      PERFORM pg_sleep(600);
    END $$`),
  );
  await postgres.untilBackends(1, SLEEPING);
  await admin.rows('KILL_CLIENT APPLICATION stubborn');
  expect(await next.value(`SELECT count(*) FROM pg_stat_activity WHERE ${SLEEPING}`)).toBe('0');
});
