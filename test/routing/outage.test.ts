/** New clients, while the primary is down and a replica is healthy. */

import { beforeEach, expect, test } from 'vitest';
import { ask, told } from '../support/logins.js';
import type { TestPooler } from '../support/pooler.js';
import { psql } from '../support/programs.js';
import { RawClient } from '../support/raw-client.js';
import {
  hostOf,
  PATIENT_WAIT,
  type ReplicaPoolerOptions,
  replicaReads,
  untilServing,
  useReplicas,
} from '../support/replicas.js';
import { errorsOf } from '../support/transcript.js';
import { until } from '../support/until.js';

const set = useReplicas(
  1,
  `CREATE TABLE cell AS SELECT 0 AS n;
   CREATE TABLE unread AS SELECT 7 AS n;
   CREATE USER app PASSWORD 'right';
   ALTER USER app SET TimeZone = 'Asia/Tokyo';
   GRANT ALL ON cell, unread TO app;`,
  { settings: { wal_retrieve_retry_interval: '50ms', autovacuum: 'off' } },
);
const { primary } = set;
const standby = set.standby();

const APP = { user: 'app' };
const READ = 'SELECT count(*) FROM cell';
const WRITE = 'UPDATE cell SET n = 1 RETURNING n';

beforeEach(async () => {
  await primary.revive();
  await set.catchUp();
});

async function start(settings: ReplicaPoolerOptions['settings'] = {}) {
  const pooler = await set.startPooler({
    secrets: { app: '' },
    settings: { workers: 1, read_consistency: 'session', replica_wait_timeout: PATIENT_WAIT, ...settings },
  });
  const client = await pooler.login(APP);
  await client.rows(READ);
  await untilServing(pooler, client);
  return { pooler, client };
}

/** A clean shutdown sends the replica all of the log. */
async function stopPrimary(pooler: TestPooler): Promise<void> {
  await primary.cluster.halt();
  await until(() => hostOf(pooler, primary).role === 'down');
}

const refusal = async ({ port }: TestPooler, parameters = {}) =>
  errorsOf((await RawClient.attempt(port, { ...APP, ...parameters })).greeting);

const reported = ({ greeting }: RawClient) =>
  greeting.flatMap(({ type, body }) => (type === 'S' ? [body.toString()] : [])).sort();

test.each(['session', 'eventual'])(
  'they log in as on the primary, and read under %s',
  async (consistency) => {
    const { pooler, client } = await start({ read_consistency: consistency });
    const parameters = { ...APP, application_name: 'late', DateStyle: 'German, DMY' };
    const direct = await RawClient.login(primary.port, parameters);
    // With no client and no server, the pool is kept for what it knows.
    client.vanish();
    await stopPrimary(pooler);
    await until(() => pooler.pool('postgres', 'app').servers === 0);
    const late = await Promise.all([1, 2, 3].map(() => pooler.login(parameters)));
    for (const each of [...late, await pooler.login(parameters)]) {
      expect(reported(each)).toEqual(reported(direct));
      expect([told(each, 'in_hot_standby'), await each.value(READ)]).toEqual(['off', '1']);
    }
    expect(await late[0]?.value('TABLE unread')).toBe('7');
    await primary.revive();
    await until(() => hostOf(pooler, primary).role === 'primary');
    for (const each of late) expect(await each.value(WRITE)).toBe('1');
  },
);

test('what needs the primary fails for them, and waits for those that were connected', async () => {
  const { pooler, client } = await start({ replica_wait_timeout: 0.03 });
  await stopPrimary(pooler);
  const waiting = client.value(WRITE);
  const strict = { ...APP, 'pgtether.read_consistency': 'cluster' };
  const outcomes = await Promise.all([
    pooler.login(APP).then((late) => ask(late, WRITE)),
    pooler.login(strict).then((late) => ask(late, READ)),
    pooler.login(strict).then((late) => ask(late, 'SHOW pgtether.lsn')),
  ]);
  expect(outcomes).toEqual(['FATAL 57P03', 'FATAL 57P03', 'ERROR 08006']);
  expect(pooler.pool('postgres', 'app').waiting).toBe(1);
  await primary.revive();
  expect(await waiting).toBe('1');
});

test('a replica refuses what the primary would', async () => {
  const { pooler } = await start();
  const bad = [{ work_mem: 'much' }, { role: 'nobody' }];
  const expected = [];
  for (const parameters of bad) {
    const [{ C, M } = {}] = errorsOf(
      (await RawClient.attempt(primary.port, { ...APP, ...parameters })).greeting,
    );
    expected.push([{ C, M }]);
  }
  await stopPrimary(pooler);
  expect(await Promise.all(bad.map((parameters) => refusal(pooler, parameters)))).toMatchObject(expected);
});

test('a replica answers auth_query', async () => {
  const pooler = await set.startPooler({
    settings: { workers: 1, read_consistency: 'session', auth_type: 'scram-sha-256', auth_user: 'postgres' },
  });
  const read = (password: string) => psql(primary, { port: pooler.port, user: 'app', password }, READ);
  await until(() => read('right').then(() => replicaReads(pooler) > 0));
  await stopPrimary(pooler);
  expect(await read('right')).toMatchObject({ ok: true, stdout: '1\n' });
  expect(await read('wrong')).toMatchObject({
    ok: false,
    stderr: expect.stringContaining('authentication failed'),
  });
});

test('a replica that is behind lets no one in, for it may not know that they have been locked out', async () => {
  const { pooler } = await start();
  await standby.pauseReplay();
  await primary.admin.rows(WRITE);
  await until(() => (hostOf(pooler, standby).lagMs ?? 0) > 0);
  await stopPrimary(pooler);
  expect(await refusal(pooler)).toMatchObject([{ C: '57P03', M: 'the primary is down' }]);
});

test('nor does one with other settings, nor any for a pooler that has not seen the primary', async () => {
  const fresh = await set.startPooler({ secrets: { app: '' } });
  const { pooler, client } = await start();
  await standby.configure('DateStyle', 'German');
  await until(() => client.rows(READ).then(() => pooler.pool('postgres', 'app').fallbacks.settings > 0));
  await stopPrimary(pooler);
  for (const errors of await Promise.all([refusal(pooler), refusal(fresh)]))
    expect(errors).toMatchObject([{ C: '57P03' }]);
});
