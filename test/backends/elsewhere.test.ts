/** Signals and databases where reads do not run on their client's own server. */

import { describe, expect, test } from 'vitest';
import { Crowd } from '../routing/crowd.js';
import { query } from '../support/messages.js';
import { startTestPooler } from '../support/pooler.js';
import { usePostgres } from '../support/postgres.js';
import { untilServing, useReplicas } from '../support/replicas.js';
import { greetingPid } from '../support/routes.js';
import { errorsOf } from '../support/transcript.js';

const set = useReplicas(1, 'CREATE TABLE nap AS SELECT 0::float AS seconds');
const ASLEEP = `wait_event = 'PgSleep' AND query LIKE '%pg_sleep(60)%'`;
const CALLS = [
  ['pg_cancel_backend', '57014'],
  ['pg_terminate_backend', '57P01'],
];

describe.each([1, 2])('with %i workers', (workers) => {
  test('a read on a replica is cancelled and terminated', async () => {
    const pooler = await set.startPooler({ settings: { workers } });
    const [target, caller] = [await pooler.login(), await pooler.login()];
    for (const [call, code] of CALLS) {
      await untilServing(pooler, target, set.standbys);
      target.send(query('SELECT pg_sleep(60)'));
      await set.standby().untilBackends(1, ASLEEP);
      expect(await caller.value(`SELECT ${call}(${greetingPid(target)})`)).toBe('t');
      expect(errorsOf(await target.read(code === '57014' ? 'Z' : 'E'))).toMatchObject([{ C: code }]);
      await set.standby().untilBackends(0, ASLEEP);
    }
  });

  test('monitors do not keep a database from being dropped', async () => {
    await set.primary.admin.rows('CREATE DATABASE scratch');
    await set.catchUp();
    const databases = { postgres: '', scratch: 'user=postgres min_pool_size=1' };
    const pooler = await set.startPooler({ databases, settings: { workers } });
    const runner = await pooler.login();
    await set.primary.untilBackends(1, `datname = 'scratch' AND application_name = 'pgtether monitor'`);
    await runner.rows('DROP DATABASE scratch');
    await runner.rows('CREATE DATABASE scratch');
    await set.primary.untilBackends(1, `datname = 'scratch' AND application_name = ''`);
    await runner.rows('DROP DATABASE scratch');
  });
});

test('a signal for a read in a lane spares its neighbours', async () => {
  const { primary } = set;
  const pooler = await startTestPooler(primary, { settings: { default_pool_size: 4 } });
  const sql = 'SELECT $1::int, pg_sleep(CASE WHEN $1 = 0 THEN seconds ELSE 0 END) FROM nap';
  const [crowd, caller] = [await Crowd.gather(pooler, 'extended', sql), await pooler.login()];
  await crowd.untilShared();
  await primary.admin.rows('UPDATE nap SET seconds = 60');
  const [odd, ...others] = crowd.volley();
  await primary.untilBackends(1, `wait_event = 'PgSleep'`);
  expect(await caller.value(`SELECT pg_cancel_backend(${greetingPid(crowd.clients[0])})`)).toBe('t');
  expect(errorsOf(await odd)).toMatchObject([{ C: '57014' }]);
  await crowd.expectOwn([odd, ...others], 0);
});

describe('with a second cluster', () => {
  const other = usePostgres();

  test('its clients are no processes of the first', async () => {
    const databases = { postgres: '', other: `port=${other.port} dbname=postgres` };
    const pooler = await startTestPooler(set.primary, { databases });
    const [target, caller] = [await pooler.login({ database: 'other' }), await pooler.login()];
    for (const sql of ['SELECT 1', 'BEGIN']) {
      await target.rows(sql);
      expect(await caller.value(`SELECT pg_terminate_backend(${greetingPid(target)})`)).toBe('f');
    }
    expect(await target.value('SHOW port')).toBe(String(other.port));
  });
});
