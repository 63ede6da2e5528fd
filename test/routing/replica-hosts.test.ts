/** Hosts that go down, come back, or are not what the configuration says; and who may ask them. */

import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { beforeEach, describe, expect, onTestFinished, test } from 'vitest';
import { parseConfig } from '../../src/config/load.js';
import { startPooler } from '../../src/daemon/pooler.js';
import { query } from '../support/messages.js';
import { RawClient } from '../support/raw-client.js';
import { hostOf, replicaReads, startReplicas, untilServing, useReplicas } from '../support/replicas.js';
import { errorsOf } from '../support/transcript.js';
import { until } from '../support/until.js';
import { Crowd, PROTOCOLS } from './crowd.js';
import { Load } from './load.js';

const set = useReplicas(
  2,
  `CREATE TABLE a AS SELECT generate_series(0, 99) AS n;
   CREATE TABLE cell AS SELECT 0 AS n;
   CREATE USER plain;
   CREATE USER rationed CONNECTION LIMIT 3;
   CREATE USER guarded PASSWORD 'right';
   GRANT SELECT, UPDATE ON cell TO PUBLIC;`,
  {
    settings: { wal_retrieve_retry_interval: '50ms', autovacuum: 'off' },
    hba: 'host all guarded 127.0.0.1/32 scram-sha-256\nhost all all 127.0.0.1/32 trust',
  },
);
const { primary, standbys } = set;
const [first, second] = [set.standby(0), set.standby(1)];

beforeEach(async () => {
  for (const member of set.members) {
    await member.revive();
    await member.terminateBackends();
  }
  await set.catchUp();
});

const WRITE = 'UPDATE cell SET n = n + 1 RETURNING n';
const READ = 'SELECT n FROM cell';

async function expectOwnWrite(client: RawClient): Promise<void> {
  expect(await client.value(WRITE)).toBe(await client.value(READ));
}

describe('a replica that is killed', () => {
  test('fails no read, and is used again when it returns', async () => {
    const pooler = await set.startPooler({ settings: { default_pool_size: 3 } });
    const steps = [];
    for (const protocol of PROTOCOLS) {
      const crowd = await Crowd.gather(pooler, protocol, 'SELECT n FROM a WHERE n = $1');
      steps.push(() => crowd.expectOwn(crowd.volley()));
    }
    const writer = await pooler.login();
    const load = new Load([...steps, () => expectOwnWrite(writer)]);
    const untilUsed = async (standby: typeof first) => {
      const { reads } = hostOf(pooler, standby);
      await until(() => load.advance(1).then(() => hostOf(pooler, standby).reads > reads + 100));
    };
    for (const standby of standbys) {
      await untilUsed(standby);
      await standby.cluster.kill();
      await load.advance(20);
    }
    expect(pooler.pool().hosts.map(({ role }) => role)).toEqual(['primary', 'down', 'down']);
    expect(pooler.pool().fallbacks.unavailable).toBeGreaterThan(0);
    for (const standby of standbys) {
      await standby.revive();
      await untilUsed(standby);
    }
    await load.stop();
  });

  test('does not send its clients back in time, to one that is behind', async () => {
    const pooler = await set.startPooler({ settings: { read_consistency: 'session' } });
    const writer = await pooler.login();
    await untilServing(pooler, writer, standbys);
    await second.pauseReplay();
    const written = await writer.value(WRITE);
    let reader = writer;
    await until(async () => {
      reader.vanish();
      reader = await pooler.login();
      const { reads } = hostOf(pooler, first);
      return (await reader.value(READ)) === written && hostOf(pooler, first).reads > reads;
    });
    await first.cluster.kill();
    for (let times = 0; times < 20; times++) expect(await reader.value(READ)).toBe(written);
  });

  test('before the pooler starts holds up no one', async () => {
    await first.cluster.kill();
    const pooler = await set.startPooler();
    const client = await pooler.login();
    await expectOwnWrite(client);
    await untilServing(pooler, client, [second]);
    expect(hostOf(pooler, first)).toMatchObject({ role: 'down', serving: false });
  });
});

test('a replica whose backends freeze is given up, and its reads run again', async () => {
  const pooler = await set.startPooler({ replicas: [first] });
  const client = await pooler.login();
  await untilServing(pooler, client);
  const pids = await first.admin.rows(
    `SELECT pid FROM pg_stat_activity WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()`,
  );
  const signal = (name: string) => {
    for (const [pid] of pids) process.kill(Number(pid), name);
  };
  signal('SIGSTOP');
  try {
    expect(await client.value('SELECT count(*) FROM a')).toBe('100');
    await until(() => pooler.logged.some((line) => /host is down.*does not answer/.test(line)));
  } finally {
    signal('SIGCONT');
  }
  await untilServing(pooler, client);
});

test('a replica that has no room for more connections is not waited for', async () => {
  const user = { user: 'rationed' };
  const hogs = [await RawClient.login(first.port, user), await RawClient.login(first.port, user)];
  const pooler = await set.startPooler({
    replicas: [first],
    secrets: { rationed: '' },
    settings: { default_pool_size: 1, replica_wait_timeout: 60 },
  });
  const client = await pooler.login(user);
  await until(async () => {
    await client.rows(READ);
    const refused = pooler.logged.some((line) => line.includes('too many connections'));
    return refused && pooler.pool('postgres', 'rationed').fallbacks.unavailable > 0;
  });
  for (const hog of hogs) hog.vanish();
  await untilServing(pooler, client);
});

test('while the primary restarts, replicas serve what they can and writes wait', async () => {
  const pooler = await set.startPooler({ settings: { read_consistency: 'session' } });
  const [reader, writer] = [await pooler.login(), await pooler.login()];
  await untilServing(pooler, reader, standbys);
  await primary.cluster.kill();
  await until(() => pooler.pool().servers === 0 && hostOf(pooler, primary).role === 'down');
  const written = writer.value(WRITE);
  expect(await reader.value('SELECT count(*) FROM a')).toBe('100');
  await primary.revive();
  expect(await written).toBe(await writer.value(READ));
  await untilServing(pooler, writer, standbys);
});

test('the configured host may be a standby, and the primary one of its replicas', async () => {
  const pooler = await set.startPooler({ host: first, replicas: [primary] });
  const client = await pooler.login();
  await expectOwnWrite(client);
  await untilServing(pooler, client, [first]);
  expect(pooler.pool().hosts.map(({ role }) => role)).toEqual(['replica', 'primary']);
});

test('a host of another cluster is reported, and never used', async () => {
  const stranger = await startReplicas(1, 'CREATE TABLE cell AS SELECT -1 AS n');
  const pooler = await set.startPooler({
    replicas: stranger.members,
    settings: { read_consistency: 'eventual' },
  });
  const client = await pooler.login();
  await until(() => stranger.members.every((member) => hostOf(pooler, member).role === 'foreign'));
  for (let times = 0; times < 10; times++) await expectOwnWrite(client);
  expect(replicaReads(pooler)).toBe(0);
  expect(pooler.logged).toContainEqual(expect.stringContaining('belongs to another cluster'));
});

describe('logins', () => {
  test.each([
    ['plain', ''],
    ['guarded', 'right'],
  ])('%s, a user without privileges, reads from replicas', async (user, secret) => {
    const pooler = await set.startPooler({ secrets: { [user]: secret } });
    const client = await pooler.login({ user });
    await untilServing(pooler, client, standbys);
    for (const standby of standbys) await standby.pauseReplay();
    await expectOwnWrite(client);
  });

  test('a user that may not ask where a host stands has the primary', async () => {
    const right = 'EXECUTE ON FUNCTION pg_control_system()';
    await primary.admin.rows(`REVOKE ${right} FROM PUBLIC`);
    onTestFinished(async () => void (await primary.admin.rows(`GRANT ${right} TO PUBLIC`)));
    await set.catchUp();
    const pooler = await set.startPooler({ secrets: { plain: '' } });
    await expectOwnWrite(await pooler.login({ user: 'plain' }));
    expect(pooler.logged).toContainEqual(expect.stringContaining('permission denied'));
  });

  // The timeouts are longer than a client's patience here, so a refusal that waited for them would fail.
  describe.each([
    ['the primary', primary, false],
    ['a standby', first, false],
    ['down', first, true],
  ])('when the configured host is %s', (_, host, down) => {
    test.each([
      ['a wrong password', { user: 'guarded' }, '28P01'],
      ['a missing database', { database: 'missing' }, '3D000'],
    ])("%s gets the server's error, and harms no one else", async (_, parameters, code) => {
      const pooler = await set.startPooler({
        host,
        databases: { postgres: '', missing: '' },
        secrets: { postgres: '', guarded: 'wrong' },
      });
      if (down) await host.cluster.kill();
      const refusal = async () => errorsOf((await RawClient.attempt(pooler.port, parameters)).greeting);
      expect(await refusal()).toMatchObject([{ C: code }]);
      const client = await pooler.login();
      expect(await refusal()).toMatchObject([{ C: code }]);
      await expectOwnWrite(client);
      await untilServing(pooler, client);
    });
  });
});

test('closing the pooler ends waiting and running reads, and every connection to every host', async () => {
  const authFile = join(primary.cluster.socketDir, 'users.txt');
  writeFileSync(authFile, '"postgres" ""\n');
  const { config } = parseConfig(`[databases]
postgres = host=127.0.0.1 port=${primary.port} replicas=${first.address}
[pgtether]
listen_addr = 127.0.0.1
listen_port = 0
unix_socket_dir =
auth_type = trust
auth_file = ${authFile}
read_consistency = session
replica_wait_timeout = 60`);
  const pooler = await startPooler(config);
  onTestFinished(() => pooler.close());
  const [waiting, running] = [await RawClient.login(pooler.port), await RawClient.login(pooler.port)];
  await until(() => running.rows(READ).then(() => pooler.pools()[0]?.hosts[1]?.reads !== 0));
  await first.pauseReplay();
  await waiting.rows(WRITE);
  waiting.send(query(READ));
  running.send(query('SELECT pg_sleep(60)'));
  await first.untilBackends(1, `wait_event = 'PgSleep'`);
  await pooler.close();
  for (const client of [waiting, running])
    expect(errorsOf(await client.readToEnd())).toMatchObject([
      { M: expect.stringContaining('shutting down') },
    ]);
  // A backend notices that its connection is gone only when it next uses it.
  for (const member of set.members) await member.untilBackends(0, `wait_event IS DISTINCT FROM 'PgSleep'`);
});
