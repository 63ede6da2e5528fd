/** What one client does on a replica costs the others nothing. */

import { beforeEach, describe, expect, test } from 'vitest';
import { openConsole, show } from '../support/console.js';
import { extended, invoke, parse, query, sync } from '../support/messages.js';
import type { TestPooler } from '../support/pooler.js';
import type { RawClient } from '../support/raw-client.js';
import {
  hostOf,
  PATIENT_WAIT,
  type ReplicaPoolerOptions,
  replicaReads,
  untilServing,
  useReplicas,
} from '../support/replicas.js';
import { errorsOf, rowsOf } from '../support/transcript.js';
import { until } from '../support/until.js';

const set = useReplicas(2, 'CREATE TABLE cell AS SELECT 0 AS n', { settings: { autovacuum: 'off' } });
const [first, second] = [set.standby(0), set.standby(1)];

const SLOW = 'SELECT pg_sleep(60)';
const READ = 'SELECT count(*) FROM cell';
const ASLEEP = `wait_event = 'PgSleep'`;

beforeEach(async () => {
  for (const member of set.members) await member.terminateBackends();
});

async function start(settings: ReplicaPoolerOptions['settings'], replicas = [first]) {
  const pooler = await set.startPooler({
    replicas,
    settings: { workers: 1, read_consistency: 'eventual', replica_wait_timeout: PATIENT_WAIT, ...settings },
  });
  const client = await pooler.login();
  await untilServing(pooler, client, replicas);
  return { pooler, client };
}

async function isServed(pooler: TestPooler, client: RawClient, sql = READ): Promise<boolean> {
  const before = replicaReads(pooler);
  await client.rows(sql);
  return replicaReads(pooler) > before;
}

describe('a replica whose pool is full', () => {
  /** A slow read that has given up on the replica, as on a busy machine, is tried again. */
  async function fill(pooler: TestPooler, size: number): Promise<RawClient[]> {
    const sleepers: RawClient[] = [];
    while ((await first.backends(ASLEEP)) < size) {
      const sleeper = await pooler.login();
      sleeper.send(query(SLOW));
      sleepers.push(sleeper);
      const asleep = async () => (await first.backends(ASLEEP)) + (await set.primary.backends(ASLEEP));
      await until(async () => (await asleep()) === sleepers.length);
      if ((await set.primary.backends(ASLEEP)) > 0) await sleepers.pop()?.cancel();
      await set.primary.untilBackends(0, ASLEEP);
    }
    return sleepers;
  }

  test.each([0, 0.03])('loses the next read to the primary after %s s', async (timeout) => {
    const { pooler, client } = await start({ default_pool_size: 4, replica_wait_timeout: timeout });
    const sleepers = await fill(pooler, 4);
    const { busy } = pooler.pool().fallbacks;
    expect(await client.value(READ)).toBe('1');
    expect(pooler.pool()).toMatchObject({ waiting: 0, fallbacks: { busy: busy + 1 } });
    await sleepers[0]?.cancel();
    await untilServing(pooler, client);
  });

  test('loses it to another replica, if that has a server to spare by then', async () => {
    const { pooler, client } = await start({ default_pool_size: 1, replica_wait_timeout: 2 }, [
      first,
      second,
    ]);
    // A statement's first run is on the primary, where its names are looked up.
    await client.rows(`${SLOW.replace('60', '0')}; ${READ}`);
    for (const sleeper of [await pooler.login(), await pooler.login()]) sleeper.send(query(SLOW));
    for (const standby of set.standbys) await standby.untilBackends(1, ASLEEP);
    const reply = client.value(READ);
    await until(() => pooler.pool().waiting === 1);
    const other = hostOf(pooler, first).waiting === 1 ? second : first;
    const { reads } = hostOf(pooler, other);
    await other.admin.rows(`SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE ${ASLEEP}`);
    expect(await reply).toBe('1');
    // The cancelled read counts too.
    expect([hostOf(pooler, other).reads - reads, pooler.pool().fallbacks.busy]).toEqual([2, 0]);
  });

  test('shows its servers and its waiters in the console and the metrics', async () => {
    const { pooler, client } = await start({ default_pool_size: 2, stats_users: 'postgres', http_port: 0 });
    const sleepers = await fill(pooler, 2);
    const reply = client.value(READ);
    await until(() => pooler.pool().waiting === 1 && pooler.pool().longestWaitMs > 0);
    const watcher = await openConsole(pooler);
    expect((await show(watcher, 'POOLS'))[0]).toMatchObject({
      cl_waiting: '1',
      sv_active: '0',
      sv_replica: '2',
    });
    expect(await show(watcher, 'REPLICAS')).toMatchObject([
      { role: 'primary', cl_waiting: '0', sv_active: '0' },
      { role: 'replica', cl_waiting: '1', sv_active: '2', sv_idle: '0' },
    ]);
    expect((await show(watcher, 'CLIENTS')).filter(({ state }) => state === 'waiting')).toHaveLength(1);
    const activity = await show(watcher, 'ACTIVITY');
    const running = {
      state: 'active',
      statement: 'SELECT pg_sleep(?)',
      host: first.address,
      role: 'replica',
    };
    expect(activity).toMatchObject([running, running, { state: 'waiting', statement: READ, host: null }]);
    expect(activity.map(({ pid }) => pid)).toEqual(
      expect.arrayContaining(
        (await first.admin.rows(`SELECT pid FROM pg_stat_activity WHERE ${ASLEEP}`)).flat(),
      ),
    );
    const metrics = (await (await fetch(`http://127.0.0.1:${pooler.httpPort}/metrics`)).text()).split('\n');
    const names = 'database="postgres",user="postgres"';
    expect(metrics).toEqual(
      expect.arrayContaining([
        `pgtether_clients_waiting{${names}} 1`,
        `pgtether_host_clients_waiting{${names},server="${first.address}"} 1`,
        `pgtether_host_servers{${names},server="${first.address}"} 2`,
        `pgtether_host_servers_idle{${names},server="${first.address}"} 0`,
      ]),
    );
    await sleepers[0]?.cancel();
    expect(await reply).toBe('1');
  });
});

describe('the server of a read is kept, with no warning', () => {
  const pids = () =>
    first.admin.rows(`SELECT pid FROM pg_stat_activity WHERE backend_type = 'client backend'
      AND application_name <> 'pgtether monitor' AND pid <> pg_backend_pid()`);

  async function expectKept(pooler: TestPooler, before: unknown): Promise<void> {
    await until(() => hostOf(pooler, first).idle === 1);
    expect(await isServed(pooler, await pooler.login())).toBe(true);
    expect(await pids()).toEqual(before);
    expect(pooler.logged.filter((line) => line.startsWith('server closed'))).toEqual([]);
  }

  test.each([
    ['simple', query(SLOW)],
    ['extended', Buffer.concat([extended(SLOW), sync])],
    ['prepared', Buffer.concat([invoke('slow'), sync])],
  ])('when it is cancelled, in the %s protocol', async (_, request) => {
    const { pooler, client } = await start({ default_pool_size: 1, log_disconnections: 0 });
    await client.exchange(parse('slow', SLOW), sync);
    const before = await pids();
    for (let times = 0; times < 6; times++) {
      const reply = client.exchange(request);
      // Every other cancel may reach the server before the read does.
      if (times % 2 === 0) await first.untilBackends(1, ASLEEP);
      else await until(() => hostOf(pooler, first).idle === 0);
      await client.cancel();
      expect(errorsOf(await reply)).toMatchObject([{ C: '57014' }]);
      await until(() => hostOf(pooler, first).idle === 1);
    }
    await expectKept(pooler, before);
  });

  test('when its client leaves', async () => {
    const { pooler, client } = await start({ default_pool_size: 1, log_disconnections: 0 });
    const before = await pids();
    client.send(query(SLOW));
    await first.untilBackends(1, ASLEEP);
    client.vanish();
    await expectKept(pooler, before);
  });
});

test('start-up parameters that a replica refuses keep only their own client off it', async () => {
  await first.configure('dynamic_library_path', '/nowhere');
  const { pooler, client } = await start({});
  const odd = await pooler.login({ session_preload_libraries: 'auto_explain' });
  for (let times = 0; times < 5; times++)
    expect([await isServed(pooler, odd), await isServed(pooler, client)]).toEqual([false, true]);
  expect(pooler.pool().fallbacks.failed).toBeGreaterThan(0);
});

test('a client that reads ever more settings leaves room for those that others read', async () => {
  const { pooler, client } = await start({});
  const reading = (names: string[]) => `SELECT ${names.map((name) => `current_setting('${name}', true)`)}`;
  for (let from = 0; from < 320; from += 16)
    await client.rows(reading(Array.from({ length: 16 }, (_, at) => `many.n${from + at}`)));
  const other = await pooler.login();
  await until(() => isServed(pooler, other, reading(['work_mem'])));
});

test('a read that gives up on a replica does not stop another from waiting longer', async () => {
  const pooler = await set.startPooler({
    replicas: [first],
    databases: { postgres: '', hasty: 'dbname=postgres replica_wait_timeout=0' },
    settings: { workers: 1, read_consistency: 'session', replica_wait_timeout: PATIENT_WAIT },
  });
  const [patient, hasty] = [await pooler.login(), await pooler.login({ database: 'hasty' })];
  for (const client of [patient, hasty]) await untilServing(pooler, client);
  await first.pauseReplay();
  await hasty.rows('UPDATE cell SET n = 1');
  await hasty.rows('SHOW pgtether.lsn');
  await hasty.rows(READ);
  await patient.rows('UPDATE cell SET n = 2');
  const before = pooler.pool().fallbacks;
  const reply = patient.exchange(query('TABLE cell'));
  await hasty.rows(READ);
  await first.resumeReplay();
  expect([rowsOf(await reply), pooler.pool().fallbacks]).toEqual([[['2']], before]);
});
