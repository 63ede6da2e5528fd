/** Ways in which a host that is not the primary could be taken for it. */

import { expect, test } from 'vitest';
import { query } from '../support/messages.js';
import { RawClient } from '../support/raw-client.js';
import { hostOf, replicaReads, startReplicas } from '../support/replicas.js';
import { errorsOf } from '../support/transcript.js';
import { until } from '../support/until.js';

const SCHEMA = 'CREATE TABLE cell AS SELECT 0 AS n';
const WRITE = 'UPDATE cell SET n = n + 1';
const READ = 'SELECT n FROM cell';

test('a failover is remembered when the pool has gone, and learned although the first user was refused', async () => {
  const set = await startReplicas(1, SCHEMA);
  const [old, promoted] = [set.primary, set.standby()];
  await promoted.cluster.promote();
  const pooler = await set.startPooler({
    secrets: { postgres: '', ghost: '' },
  });
  expect(errorsOf((await RawClient.attempt(pooler.port, { user: 'ghost' })).greeting)).toMatchObject([
    { C: '28000' },
  ]);
  const client = await pooler.login();
  await client.rows(WRITE);
  expect(await promoted.admin.value(READ)).toBe('1');

  client.vanish();
  await promoted.cluster.kill();
  await until(() => pooler.pools().length === 0);
  expect(errorsOf((await RawClient.attempt(pooler.port)).greeting)).toMatchObject([
    { C: '57P03', M: 'the primary is down' },
  ]);
  expect(await old.admin.value(READ)).toBe('0');
});

test('while the named host is down, hosts of two clusters elect neither', async () => {
  const [set, other] = [await startReplicas(1, SCHEMA), await startReplicas(0, SCHEMA)];
  await set.standby().cluster.kill();
  const pooler = await set.startPooler({
    replicas: [other.primary, set.primary],
    databases: { postgres: `port=${set.standby().port}` },
  });
  const refused = RawClient.attempt(pooler.port);
  await until(() => pooler.logged.filter((line) => line.includes('another cluster')).length === 2);
  expect(errorsOf((await refused).greeting)).toMatchObject([{ C: '57P03' }]);
  await set.standby().revive();
  await (await pooler.login()).exchange(query(WRITE));
  expect([await set.primary.admin.value(READ), await other.primary.admin.value(READ)]).toEqual(['1', '0']);
});

test('no replica serves on a timeline that two primaries have', async () => {
  const set = await startReplicas(3, SCHEMA, { settings: { wal_retrieve_retry_interval: '50ms' } });
  const [first, second, follower] = [set.standby(0), set.standby(1), set.standby(2)];
  await set.primary.cluster.halt();
  await first.cluster.promote();
  await second.cluster.promote();
  await follower.cluster.follow(second.cluster);
  await second.admin.rows('CREATE TABLE ahead AS SELECT generate_series(1, 10000)');
  const pooler = await set.startPooler({ host: first, replicas: [second, follower] });
  const client = await pooler.login();
  await until(() => hostOf(pooler, follower).timeline === 2);
  await client.rows(WRITE);
  expect([await client.value(READ), replicaReads(pooler)]).toEqual(['1', 0]);
});
