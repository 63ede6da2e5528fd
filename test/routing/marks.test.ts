/** Writes and reads that reach the primary by other ways than the usual one still move the marks. */

import { expect, test } from 'vitest';
import { extended, query, sync, terminate } from '../support/messages.js';
import { startTestPooler } from '../support/pooler.js';
import { untilServing, useReplicas } from '../support/replicas.js';
import { errorsOf, rowsOf } from '../support/transcript.js';
import { until } from '../support/until.js';

const set = useReplicas(2, 'CREATE TABLE cell AS SELECT 0 AS n; CREATE USER solitary CONNECTION LIMIT 1');
const WRITE = 'UPDATE cell SET n = n + 1 RETURNING n';
const READ = 'SELECT n FROM cell';

async function pauseAll(): Promise<void> {
  for (const standby of set.standbys) await standby.pauseReplay();
}

test.each(['narrow', 'bare'])(
  'a write through another name for the database is seen: %s',
  async (database) => {
    const databases = {
      postgres: '',
      narrow: `dbname=postgres replicas=${set.standby().address}`,
      bare: `dbname=postgres replicas=''`,
    };
    const pooler = await set.startPooler({ databases, settings: { read_consistency: 'pool' } });
    const reader = await pooler.login();
    await untilServing(pooler, reader);
    await pauseAll();
    expect(await (await pooler.login({ database })).value(WRITE)).toBe(await reader.value(READ));
  },
);

test('reads that were pipelined on the primary are not followed by an older one', async () => {
  const pooler = await set.startPooler({ settings: { read_consistency: 'session' } });
  const client = await pooler.login();
  await untilServing(pooler, client);
  await pauseAll();
  const latest = await set.primary.admin.value(WRITE);
  expect(rowsOf(await client.exchange(query(READ), query(READ)))[0]).toEqual([latest]);
  expect(await client.value(READ)).toBe(latest);
});

test.each([
  `SET work_mem = '8MB'; ${READ}`,
  `BEGIN; ${READ}; COMMIT`,
  `BEGIN; DECLARE c CURSOR FOR ${READ}; FETCH c; COMMIT`,
  `COPY (${READ}) TO STDOUT`,
  `DO $$ BEGIN RAISE NOTICE '%', (${READ}); END $$`,
])('nor is what this has shown: %s', async (sql) => {
  const pooler = await set.startPooler({ settings: { read_consistency: 'session' } });
  const client = await pooler.login();
  await untilServing(pooler, client);
  await pauseAll();
  const latest = await set.primary.admin.value(WRITE);
  expect(errorsOf(await client.exchange(query(sql)))).toEqual([]);
  expect(await client.value(READ)).toBe(latest);
});

const COMMIT_AND_READ = ['BEGIN', WRITE, 'COMMIT', 'SELECT pg_advisory_xact_lock(1)', READ, 'SHOW work_mem'];

test.each([
  ['one Query', [query(COMMIT_AND_READ.join('; '))]],
  ['one segment', [...COMMIT_AND_READ.map((sql) => extended(sql)), sync]],
])('nor is a read behind a commit in %s', async (_, messages) => {
  const pooler = await set.startPooler({ settings: { read_consistency: 'session' } });
  const client = await pooler.login();
  const { admin } = set.primary;
  await untilServing(pooler, client);
  const before = await admin.value('SELECT n, pg_advisory_lock(1) FROM cell');
  const answer = client.exchange(...messages);
  await until(async () => (await admin.value(READ)) !== before);
  const committed = await admin.value(READ);
  for (const standby of set.standbys)
    await until(async () => (await standby.admin.value(READ)) === committed);
  await pauseAll();
  const latest = await admin.value(WRITE);
  await admin.rows('SELECT pg_advisory_unlock(1)');
  expect(rowsOf(await answer)).toContainEqual([latest]);
  expect(await client.value(READ)).toBe(latest);
});

test('a read does not stay behind a lock on a replica that has stopped', async () => {
  const standby = set.standby();
  const pooler = await set.startPooler({
    replicas: [standby],
    settings: { replica_max_lag: 1, read_consistency: 'eventual' },
  });
  const client = await pooler.login();
  await untilServing(pooler, client);
  await set.primary.admin.rows('BEGIN; LOCK cell; SELECT pg_switch_wal()');
  await until(
    async () =>
      (await standby.admin.value(`SELECT count(*) FROM pg_locks WHERE mode = 'AccessExclusiveLock'`)) === '1',
  );
  await standby.pauseReplay();
  await set.primary.admin.rows('COMMIT');
  expect(await client.value(READ)).toBe(await set.primary.admin.value(READ));
});

test('SHOW pgtether.lsn covers a commit earlier in its segment', async () => {
  const client = await (await set.startPooler({ settings: { read_consistency: 'session' } })).login();
  const before = await set.primary.admin.value('SELECT pg_current_wal_insert_lsn()');
  const steps = ['BEGIN', WRITE, 'COMMIT', 'SHOW pgtether.lsn'].map((sql) => extended(sql));
  const [lsn] = rowsOf(await client.exchange(...steps, sync)).at(-1) ?? [];
  expect(await set.primary.admin.value(`SELECT '${lsn}'::pg_lsn > '${before}'`)).toBe('t');
});

test('a command says so if the server cannot be asked', async () => {
  const client = await (await startTestPooler(set.primary, { secrets: { solitary: '' } })).login({
    user: 'solitary',
  });
  expect(errorsOf(await client.exchange(query('SHOW pgtether.lsn')))).toMatchObject([
    { C: '08006', M: expect.stringContaining('too many connections') },
  ]);
});

test.each(['SELECT 1', 'BEGIN'])(
  'a client that says goodbye behind an endless wait is let go, after %s',
  async (sql) => {
    const pooler = await set.startPooler();
    const client = await pooler.login();
    await client.rows(sql);
    client.send(query(`WAIT FOR LSN 'FFFF/0'`), terminate);
    client.socket.end();
    await until(() => pooler.pool().clients === 0);
    expect(errorsOf(await client.readToEnd())).toEqual([]);
  },
);
