/** Users who may not ask a host which cluster it belongs to. */

import { expect, test } from 'vitest';
import { hostOf, PATIENT_WAIT, untilServing, useReplicas } from '../support/replicas.js';
import { until } from '../support/until.js';

const set = useReplicas(
  1,
  `CREATE ROLE member LOGIN; CREATE TABLE visits (n int); GRANT ALL ON visits TO member;
   REVOKE EXECUTE ON FUNCTION pg_control_system(), pg_control_checkpoint() FROM PUBLIC`,
);
const start = () =>
  set.startPooler({
    secrets: { postgres: '', member: '' },
    settings: { default_pool_size: 1, replica_wait_timeout: PATIENT_WAIT },
  });
const closures = (logged: readonly string[]) =>
  logged.filter((line) => /server closed|host is down/.test(line));

test('where the monitors may, such a user writes and reads on replicas', async () => {
  const pooler = await start();
  await untilServing(pooler, await pooler.login());
  const client = await pooler.login({ user: 'member' });
  await client.rows('INSERT INTO visits VALUES (1)');
  await until(async () => {
    expect(await client.value('SELECT max(n) FROM visits')).toBe('1');
    return pooler.pool('postgres', 'member').hosts.some(({ reads }) => reads > 0);
  });
  expect(closures(pooler.logged)).toEqual([]);
});

test('where they may not, the primary serves everything and the log says why, until a user comes who may', async () => {
  const pooler = await start();
  const client = await pooler.login({ user: 'member' });
  await client.rows('INSERT INTO visits VALUES (2)');
  await until(() => hostOf(pooler, set.standby()).role === 'replica');
  expect(await client.value('SELECT max(n) FROM visits')).toBe('2');
  expect(hostOf(pooler, set.primary).role).toBe('primary');
  expect(hostOf(pooler, set.standby())).toMatchObject({ serving: false, reads: 0 });
  expect(pooler.logged.filter((line) => /cannot tell which cluster/.test(line))).toHaveLength(2);
  expect(closures(pooler.logged)).toEqual([]);

  const privileged = await pooler.login();
  expect(await privileged.value('SELECT max(n) FROM visits')).toBe('2');
  for (const each of [privileged, client]) await untilServing(pooler, each);
  await client.rows('INSERT INTO visits VALUES (3)');
  expect(await client.value('SELECT max(n) FROM visits')).toBe('3');
  expect(closures(pooler.logged).filter((line) => !line.includes('another user'))).toEqual([]);
});
