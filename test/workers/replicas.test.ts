import { expect, test } from 'vitest';
import { PATIENT_WAIT, replicaReads, untilServing, useReplicas } from '../support/replicas.js';
import { loginOnEach } from './threads.js';

const set = useReplicas(1, 'CREATE TABLE counter AS SELECT 0 AS n');

test.each(['pool', 'cluster'])(
  '%s: a write through one worker is read through the other, from a replica',
  async (read_consistency) => {
    const pooler = await set.startPooler({
      settings: { workers: 2, read_consistency, replica_wait_timeout: PATIENT_WAIT },
    });
    const clients = await loginOnEach(pooler, 2);
    for (const client of clients) await untilServing(pooler, client, set.standbys);
    const before = replicaReads(pooler);
    for (let n = 1; n <= 200; n++) {
      await clients[n % 2].rows(`UPDATE counter SET n = ${n}`);
      expect(await clients[1 - (n % 2)].value('SELECT n FROM counter')).toBe(String(n));
    }
    expect(replicaReads(pooler) - before).toBeGreaterThan(100);
  },
);

test('a worker follows a new primary as soon as another has, although the old one runs on', async () => {
  const pooler = await set.startPooler({ settings: { workers: 2 } });
  const [first, second] = await loginOnEach(pooler, 2);
  const [heir] = set.standbys;
  for (const client of [first, second]) await untilServing(pooler, client, set.standbys);
  await heir.cluster.promote();
  const port = (client) =>
    client.value('SELECT inet_server_port() FROM counter FOR UPDATE').catch(() => undefined);
  await expect.poll(async () => port(await pooler.login())).toBe(String(heir.port));
  expect([await port(first), await port(second)]).toEqual([String(heir.port), String(heir.port)]);
});
