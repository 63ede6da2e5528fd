/** Which reads go to a replica, and what becomes of those that go wrong there. */

import { beforeEach, describe, expect, test } from 'vitest';
import { extended, query, sync } from '../support/messages.js';
import type { TestPooler } from '../support/pooler.js';
import type { RawClient } from '../support/raw-client.js';
import { hostOf, PATIENT_WAIT, replicaReads, untilServing, useReplicas } from '../support/replicas.js';
import { errorsOf, type Message, rowsOf, transcribe } from '../support/transcript.js';
import { until } from '../support/until.js';
import { CROWD, Crowd, PROTOCOLS } from './crowd.js';

const set = useReplicas(
  1,
  `CREATE TABLE a AS SELECT generate_series(0, 99) AS n;
   CREATE TABLE nap AS SELECT 0::float AS seconds;
   CREATE TABLE visits (n int);
   CREATE SEQUENCE counter;
   CREATE UNLOGGED TABLE fleeting AS SELECT 7 AS n;
   CREATE VIEW over_fleeting AS TABLE fleeting;
   CREATE FUNCTION turncoat() RETURNS int LANGUAGE sql AS 'SELECT 1';`,
  { settings: { max_standby_streaming_delay: '0', autovacuum: 'off' } },
);
const { primary } = set;
const standby = set.standby();

const NAPPING = 'SELECT seconds FROM nap, pg_sleep(seconds)';
const ASLEEP = `wait_event = 'PgSleep'`;
const ACTIVE = `state = 'active' AND application_name <> 'pgtether monitor'`;

async function napFor(seconds: number): Promise<void> {
  await primary.admin.rows(`UPDATE nap SET seconds = ${seconds}`);
  await set.catchUp();
}

beforeEach(async () => {
  await standby.terminateBackends();
  await napFor(0);
});

async function start(settings: Record<string, string | number> = {}) {
  const pooler = await set.startPooler({
    settings: { default_pool_size: 2, replica_wait_timeout: PATIENT_WAIT, ...settings },
  });
  const client = await pooler.login();
  await untilServing(pooler, client);
  return { pooler, client };
}

const codesOf = (messages: Message[]) => errorsOf(messages).map(({ C }) => C);
const failed = (pooler: TestPooler) => pooler.pool().fallbacks.failed;

test.each(PROTOCOLS)('lanes run on a replica, in the %s protocol', async (protocol) => {
  const { pooler } = await start();
  const crowd = await Crowd.gather(pooler, protocol, 'SELECT n FROM a WHERE n = $1');
  await until(async () => {
    const before = hostOf(pooler, standby).lanes.reads;
    await crowd.expectOwn(crowd.volley());
    return hostOf(pooler, standby).lanes.reads - before >= CROWD / 2;
  });
});

test("a replica's answers are the primary's, under the client's settings", async () => {
  const { pooler, client } = await start();
  const sql = `SELECT n, timestamptz '2001-02-03 04:05Z' FROM a WHERE n < 3 ORDER BY n`;
  const zone = `SET TimeZone = 'Asia/Tokyo'`;
  await client.rows(zone);
  const before = replicaReads(pooler);
  await primary.admin.rows(zone);
  for (const request of [query(sql), Buffer.concat([extended(sql), sync])])
    expect(transcribe(await client.exchange(request))).toEqual(
      transcribe(await primary.admin.exchange(request)),
    );
  await primary.admin.rows('RESET TimeZone');
  expect(replicaReads(pooler)).toBe(before + 2);
});

test.each([
  'SELECT last_value FROM counter',
  `SELECT last_value FROM pg_sequences WHERE sequencename = 'counter'`,
  'SELECT n FROM fleeting',
  'SELECT n FROM over_fleeting',
  `SELECT reltuples FROM pg_class WHERE relname = 'a'`,
  'SELECT count(*) FROM pg_stat_replication',
  `SELECT count(*) FROM pg_stat_activity WHERE backend_type = 'walsender'`,
  `SELECT relname FROM pg_stat_user_tables WHERE relname = 'a'`,
  'SELECT pg_is_in_recovery()',
  'SELECT n FROM a WHERE n = 1 FOR SHARE',
])('%s goes straight to the primary', async (sql) => {
  const { pooler, client } = await start();
  await primary.admin.rows(`SELECT nextval('counter')`);
  const before = [replicaReads(pooler), pooler.pool().fallbacks];
  expect(await client.rows(sql)).toEqual(await primary.admin.rows(sql));
  expect([replicaReads(pooler), pooler.pool().fallbacks]).toEqual(before);
});

test('a temp table that hides a real one is read on the primary', async () => {
  const { client } = await start();
  await client.rows('CREATE TEMP TABLE a AS SELECT -1 AS n');
  for (let times = 0; times < 10; times++) expect(await client.rows('SELECT n FROM a')).toEqual([['-1']]);
});

describe('a read runs again on the primary', () => {
  test.each([
    ['a recovery conflict', () => primary.admin.rows('BEGIN; LOCK nap; COMMIT')],
    ['the loss of its backend', () => standby.terminateBackends()],
  ])('after %s', async (_, disturb) => {
    await napFor(60);
    const { pooler, client } = await start();
    const reply = client.exchange(query(NAPPING));
    await standby.untilBackends(1, ASLEEP);
    await napFor(0);
    await disturb();
    expect(transcribe(await reply)).toEqual(transcribe(await primary.admin.exchange(query(NAPPING))));
    expect(failed(pooler)).toBe(1);
    await untilServing(pooler, client);
  });

  test('when it writes after all, and that write is then seen', async () => {
    const { pooler, client } = await start({ replica_wait_timeout: 0.05 });
    const other = await pooler.login();
    const define = (body: string) =>
      `CREATE OR REPLACE FUNCTION turncoat() RETURNS int LANGUAGE sql AS '${body}'; DELETE FROM visits`;
    // A round is void if the pooler happens to look at the catalog in the middle of it.
    await until(async () => {
      await standby.resumeReplay();
      await client.rows(define('SELECT 1'));
      await client.rows('SELECT turncoat()');
      await untilServing(pooler, other);
      await untilServing(pooler, client);
      await primary.admin.rows(define('INSERT INTO visits VALUES (1) RETURNING n'));
      await set.catchUp();
      await standby.pauseReplay();
      const before = failed(pooler);
      expect(await client.value('SELECT turncoat()')).toBe('1');
      return failed(pooler) > before;
    });
    const { behind } = pooler.pool().fallbacks;
    await until(async () => {
      expect(await other.value('SELECT count(*) FROM visits')).toBe('1');
      return pooler.pool().fallbacks.behind > behind;
    });
  });

  test('after an error, which its client gets once', async () => {
    const { pooler, client } = await start();
    const request = query('SELECT 1 / (n - 50) FROM a');
    expect(transcribe(await client.exchange(request))).toEqual(
      transcribe(await primary.admin.exchange(request)),
    );
    expect(failed(pooler)).toBe(1);
  });

  test('but not after statement_timeout', async () => {
    await napFor(60);
    const { pooler, client } = await start();
    await client.rows(`SET statement_timeout = '200ms'`);
    expect([codesOf(await client.exchange(query(NAPPING))), failed(pooler)]).toEqual([['57014'], 0]);
  });

  test('nor after a cancel, which stops it on the replica', async () => {
    await napFor(60);
    const { pooler, client } = await start();
    const reply = client.exchange(query(NAPPING));
    await standby.untilBackends(1, ASLEEP);
    await client.cancel();
    expect([codesOf(await reply), failed(pooler)]).toEqual([['57014'], 0]);
    await standby.untilBackends(0, ASLEEP);
    await untilServing(pooler, client);
  });
});

test('closing the pooler stops the reads that are running, on the replica and on the primary', async () => {
  await napFor(60);
  const { pooler, client } = await start();
  client.send(query(NAPPING));
  (await pooler.login()).send(query(`BEGIN; ${NAPPING}`));
  for (const member of set.members) await member.untilBackends(1, ASLEEP);
  await pooler.controls.close();
  for (const member of set.members) await member.untilBackends(0, ASLEEP);
});

describe('a reply over 1 MiB', () => {
  const WIDTH = 20_000;
  const rows = (count: number) => `SELECT generate_series(1, ${count}), repeat('x', ${WIDTH})`;

  /** Returns once the replica is held up by a client that does not read. */
  async function stall(client: RawClient, count: number): Promise<void> {
    client.socket.pause();
    client.send(query(rows(count)));
    await standby.untilBackends(1, `wait_event = 'ClientWrite'`);
    await until(() => client.socket.readableLength > 0);
  }

  test.each([
    ['many rows', rows(150)],
    ['one row', `SELECT repeat('x', 3000000)`],
  ])('comes whole in %s', async (_, sql) => {
    const { pooler, client } = await start();
    const before = replicaReads(pooler);
    for (const request of [query(sql), Buffer.concat([extended(sql), sync])]) {
      const [got, expected] = [await client.exchange(request), await primary.admin.exchange(request)];
      expect(transcribe(got).join() === transcribe(expected).join()).toBe(true);
    }
    expect(replicaReads(pooler)).toBe(before + 2);
  });

  test('goes at the pace of a slow client, while others read on', async () => {
    const { pooler, client } = await start();
    await stall(client, 2_000);
    await untilServing(pooler, await pooler.login());
    expect(await standby.backends(ACTIVE)).toBe(1);
    client.socket.resume();
    const numbers = rowsOf(await client.read()).map(([n]) => Number(n));
    expect(numbers).toEqual(Array.from({ length: 2_000 }, (_, at) => at + 1));
    await untilServing(pooler, client);
  });

  test('can be cancelled', async () => {
    const { pooler, client } = await start();
    await stall(client, 50_000);
    await client.cancel();
    client.socket.resume();
    expect(codesOf(await client.read())).toEqual(['57014']);
    await untilServing(pooler, client);
  });

  test('stops when its client leaves, and frees the server', async () => {
    const { pooler, client } = await start({ default_pool_size: 1 });
    await stall(client, 50_000);
    client.vanish();
    await standby.untilBackends(0, ACTIVE);
    await untilServing(pooler, await pooler.login());
  });

  test('is not sent again after an error', async () => {
    const { pooler, client } = await start();
    const reply = await client.exchange(query(`SELECT repeat('x', ${WIDTH}), 1 / (n - 90) FROM a`));
    expect([rowsOf(reply).length, codesOf(reply), failed(pooler)]).toEqual([90, ['22012'], 0]);
    await untilServing(pooler, client);
  });

  test('nor after the loss of its backend, which ends its client', async () => {
    const { pooler, client } = await start();
    await stall(client, 50_000);
    await standby.terminateBackends();
    client.socket.resume();
    const types = (await client.readToEnd()).map(({ type }) => type).join('');
    expect([types, failed(pooler)]).toEqual([expect.stringMatching(/^TD+E?$/), 0]);
  });
});

describe('a read-only transaction', () => {
  const ON = { replica_transactions: 'on' };

  async function isOnReplica(client: RawClient, begin: Buffer): Promise<boolean> {
    await client.exchange(begin);
    const answer = await client.value('SELECT pg_is_in_recovery()');
    await client.rows('COMMIT');
    return answer === 't';
  }

  test('stays on the primary by default', async () => {
    const { client } = await start();
    expect(await isOnReplica(client, query('BEGIN READ ONLY'))).toBe(false);
  });

  test('goes to a replica under replica_transactions, if a standby can run it', async () => {
    const { client } = await start(ON);
    for (const [sql, expected] of [
      ['BEGIN READ ONLY', true],
      ['start transaction isolation level repeatable read, read only;', true],
      ['BEGIN', false],
      ['BEGIN READ ONLY, READ WRITE', false],
      ['BEGIN ISOLATION LEVEL SERIALIZABLE READ ONLY', false],
    ] as const) {
      for (const begin of [query(sql), Buffer.concat([extended(sql), sync])])
        expect([sql, await isOnReplica(client, begin)]).toEqual([sql, expected]);
    }
  });

  test("sees its client's writes, on the primary if need be", async () => {
    const { client } = await start({ ...ON, replica_wait_timeout: 0.05 });
    await standby.pauseReplay();
    await client.rows('UPDATE nap SET seconds = 5');
    await client.rows('BEGIN READ ONLY');
    expect(await client.rows('SELECT seconds, pg_is_in_recovery() FROM nap')).toEqual([['5', 'f']]);
  });

  test('leaves its settings to the client, which then writes on the primary', async () => {
    const { pooler, client } = await start(ON);
    for (const sql of ['BEGIN READ ONLY', `SET work_mem = '7MB'`, 'COMMIT']) await client.rows(sql);
    const sql = `UPDATE nap SET seconds = 0 RETURNING current_setting('work_mem')`;
    expect([await client.value(sql), pooler.pool().pinned]).toEqual(['7MB', 0]);
    const other = await pooler.login();
    await other.rows('BEGIN READ ONLY');
    expect(await other.rows(`SELECT current_setting('work_mem'), pg_is_in_recovery()`)).toEqual([
      ['4MB', 't'],
    ]);
  });

  test('shows its client a recovery conflict', async () => {
    await napFor(60);
    const { client } = await start(ON);
    await client.rows('BEGIN READ ONLY');
    client.send(query(NAPPING));
    await standby.untilBackends(1, ASLEEP);
    await primary.admin.rows('BEGIN; LOCK nap; COMMIT');
    expect(codesOf(await client.read('E'))).toEqual(['40001']);
  });
});

test('reads stay on the replica from the first, and while DDL on another table is open', async () => {
  const { pooler, client } = await start();
  const migrator = await pooler.login();
  await migrator.rows('BEGIN; CREATE TABLE n (); ALTER TABLE visits ADD m int');
  const [reads, { probes }] = [replicaReads(pooler), pooler.pool()];
  for (let n = 0; n < 5; n++) await client.rows('SELECT count(*) FROM a');
  expect([replicaReads(pooler), pooler.pool().probes]).toEqual([reads + 5, probes]);
  await migrator.rows('ROLLBACK');
});
