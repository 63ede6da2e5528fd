/** What a client has read or written before a restart binds its reads afterwards. */

import { expect, test } from 'vitest';
import { login, startRestartable, untilEnded } from '../operations/restartable.js';
import { useReplicas } from '../support/replicas.js';

const set = useReplicas(1, 'CREATE TABLE cell AS SELECT 0 AS n');
const WRITE = 'UPDATE cell SET n = n + 1 RETURNING n';
const READ = 'SELECT n FROM cell';

test('no read goes back in time, where the new file adds a replica and where it keeps one', async () => {
  const standby = set.standby();
  const pooler = await startRestartable({ read_consistency: 'session' }, set.primary.port);
  const [reader, writer] = [await login(pooler.port), await login(pooler.port)];
  const restart = async () => {
    await pooler.restart();
    await untilEnded(pooler.pids().at(-2) as number);
    const newcomer = await login(pooler.port, { options: '-c pgtether.read_consistency=eventual' });
    await expect.poll(() => newcomer.value(READ)).toBe('0');
  };
  await set.catchUp();
  await standby.pauseReplay();
  await set.primary.admin.rows(WRITE);
  expect(await reader.value(READ)).toBe('1');

  pooler.rewrite({}, `postgres = host=127.0.0.1 port=${set.primary.port} replicas=${standby.address}\n`);
  await restart();
  expect(await reader.value(READ)).toBe('1');

  expect(await writer.value(WRITE)).toBe('2');
  await restart();
  expect([await writer.value(READ), await reader.value(READ)]).toEqual(['2', '2']);
  await standby.resumeReplay();
  const servedByStandby = async () => {
    await writer.rows(`${READ} AS served`);
    return standby.backends(`query LIKE '%AS served'`);
  };
  await expect.poll(servedByStandby).toBeGreaterThan(0);
});
