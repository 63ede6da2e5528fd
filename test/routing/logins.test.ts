/** Logins where hosts change their roles, and on replicas. */

import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { aSecondPasses, ask, told } from '../support/logins.js';
import { startTestPooler } from '../support/pooler.js';
import { PATIENT_WAIT, replicaReads, startReplicas, untilServing } from '../support/replicas.js';
import { until } from '../support/until.js';

test('a promotion reaches greetings, and a client that was told of it is not left on a standby', async () => {
  const host = (await startReplicas(1)).standby();
  const pooler = await startTestPooler(host);
  const first = await pooler.login();
  expect(told(first, 'in_hot_standby')).toBe('on');

  await host.admin.rows('SELECT pg_promote()');
  await aSecondPasses();
  const [writer, reader] = [await pooler.login(), await pooler.login()];
  expect(told(writer, 'in_hot_standby')).toBe('off');

  writeFileSync(join((await host.admin.value('SHOW data_directory')) ?? '', 'standby.signal'), '');
  await host.cluster.halt();
  await host.revive();
  expect(await ask(writer, 'CREATE TABLE t ()')).toBe('FATAL 57P01');
  expect(await ask(reader, 'SELECT 1')).toBe('FATAL 57P01');
  expect(await ask(first, 'SELECT pg_is_in_recovery()')).toEqual([['t']]);
  expect(told(await pooler.login(), 'in_hot_standby')).toBe('on');
});

test('a replica serves each client under its own defaults, and none under those that it has yet to replay', async () => {
  const set = await startReplicas(
    1,
    `CREATE SCHEMA other; CREATE TABLE other.place AS SELECT 'other'; CREATE TABLE place AS SELECT 'public'`,
  );
  const settings = { replica_wait_timeout: PATIENT_WAIT, read_consistency: 'eventual', workers: 1 };
  const pooler = await set.startPooler({ settings });
  const earlier = await pooler.login();
  await untilServing(pooler, earlier);
  await set.standby().pauseReplay();
  await earlier.rows('ALTER DATABASE postgres SET search_path = other');
  const later = await pooler.login();
  expect([await later.value('TABLE place'), await earlier.value('TABLE place')]).toEqual(['other', 'public']);

  await set.standby().resumeReplay();
  for (const [client, place] of [
    [later, 'other'],
    [earlier, 'public'],
  ] as const) {
    await until(async () => {
      const before = replicaReads(pooler);
      expect(await client.value('TABLE place')).toBe(place);
      return replicaReads(pooler) > before;
    });
  }
});
