import { expect, test } from 'vitest';
import { stated } from '../limits/stated.js';
import { openConsole, show } from '../support/console.js';
import { query } from '../support/messages.js';
import { startTestPooler } from '../support/pooler.js';
import { usePostgres } from '../support/postgres.js';
import { runProgram } from '../support/programs.js';
import { errorsOf } from '../support/transcript.js';
import { until } from '../support/until.js';

const postgres = usePostgres(
  'CREATE TABLE t (n int); CREATE TABLE u AS SELECT 1; CREATE TABLE v AS SELECT 1; CREATE ROLE ann LOGIN SUPERUSER',
);
const SLEEP = query('SELECT pg_sleep(600)');
const SLEEPING = `wait_event = 'PgSleep'`;

async function start(settings, more = {}) {
  const pooler = await startTestPooler(postgres, {
    settings: { admin_users: 'postgres', ...settings },
    secrets: { postgres: '', ann: '' },
    ...more,
  });
  const admin = await openConsole(pooler);
  const named = (name, user = 'postgres') => pooler.login({ application_name: name, user });
  async function crowd(count, name, user?) {
    const clients = [];
    while (clients.length < count) clients.push(await named(name, user));
    return clients;
  }
  const waitingFor = async () =>
    (await show(admin, 'ACTIVITY')).filter(({ state }) => state === 'waiting').map((row) => row.waiting_for);
  /** The group of this client stays active until the condition holds, however long that takes. */
  const activeUntil = (client, condition) =>
    until(async () => (await client.value('SELECT 1')) === '1' && condition());
  return { pooler, admin, named, crowd, waitingFor, activeUntil };
}

test.each([
  ['a pool', { default_pool_size: 4 }, 'postgres'],
  ['a pool on two workers', { default_pool_size: 4, workers: 2 }, 'postgres'],
  ['max_db_connections', { max_db_connections: 4 }, 'ann'],
])('the last server of %s is kept for another active group', async (_, settings, user) => {
  const { named, crowd, waitingFor, activeUntil, admin } = await start(settings);
  const [slow, web] = [await crowd(8, 'reports', user), await named('web')];
  for (const client of slow) client.send(SLEEP);
  await activeUntil(
    web,
    async () => (await postgres.backends(SLEEPING)) === 3 && (await waitingFor()).length === 5,
  );
  for (let n = 0; n < 20; n++) await web.rows('INSERT INTO t VALUES (1)');
  expect(await waitingFor()).toEqual(Array(5).fill('a server that is not kept for other groups'));
  expect((await show(admin, 'GROUPS'))[0]).toMatchObject({
    user,
    application_name: 'reports',
    servers: '3',
    cl_waiting: '5',
  });
  expect(await postgres.backends(SLEEPING)).toBe(3);
});

test('a lone group has the whole pool, as pg_dump --jobs needs', async () => {
  const { pooler, crowd } = await start({ default_pool_size: 4, application_name_add_host: 1 });
  const dump = ['--jobs=3', '--format=directory', `--file=${pooler.socketDir}/dump`];
  expect(await runProgram(postgres, 'pg_dump', pooler, dump)).toMatchObject({ ok: true });
  for (const client of await crowd(4, 'pg_dump')) client.send(SLEEP);
  await postgres.untilBackends(4, SLEEPING);
});

test('a job whose leader waits for it gets the kept server, as one of pg_dump --jobs must', async () => {
  const { named, crowd, activeUntil } = await start({ default_pool_size: 3 });
  const [[leader, job, last], monitor] = [await crowd(3, 'dump'), await named('monitor')];
  for (const client of [leader, job]) await client.rows('BEGIN; TABLE u');
  let done = false;
  const answer = last.value('BEGIN; TABLE u').finally(() => {
    done = true;
    last.send(query('COMMIT'));
  });
  await activeUntil(monitor, () => done);
  expect(await answer).toBe('1');
});

test('a statement that signals goes only one beyond a cap', async () => {
  const { admin, crowd, waitingFor } = await start({});
  await admin.rows('SET USER ann max_servers=1');
  for (const client of await crowd(4, 'evasive', 'ann'))
    client.send(query('SELECT pg_cancel_backend(NULL), pg_sleep(600)'));
  await postgres.untilBackends(2, SLEEPING);
  await expect.poll(waitingFor).toEqual(Array(2).fill(`its user's max_servers`));
});

test('a group that is held back still gets the reserve', async () => {
  const settings = { default_pool_size: 4, reserve_pool_size: 2, reserve_pool_timeout: 0.1 };
  const { named, crowd, activeUntil } = await start(settings);
  const [slow, web] = [await crowd(8, 'reports'), await named('web')];
  for (const client of slow) client.send(SLEEP);
  await activeUntil(web, async () => (await postgres.backends(SLEEPING)) === 5);
  expect(await web.value('SELECT 2')).toBe('2');
});

test('runners that wait for one advisory lock leave a server for inserts, and all get their turn', async () => {
  const { crowd, waitingFor, activeUntil } = await start({ default_pool_size: 4 });
  const [writer, leader, ...runners] = await crowd(7, '');
  await leader.rows('SELECT pg_advisory_lock(1)');
  for (const runner of runners) runner.send(query('SELECT pg_advisory_lock(1)'));
  await activeUntil(
    writer,
    async () =>
      (await postgres.backends(`wait_event = 'advisory'`)) === 2 && (await waitingFor()).length === 3,
  );
  for (let n = 0; n < 20; n++) await writer.rows('INSERT INTO t VALUES (1)');
  expect(await waitingFor()).toEqual(Array(3).fill('a server that is not kept for quick statements'));
  await leader.rows('SELECT pg_advisory_unlock(1)');
  await Promise.all(
    runners.map((runner) => runner.read().then(() => runner.rows('SELECT pg_advisory_unlock(1)'))),
  );
});

test('a block that waits is known by its first statement, so a quick one gets past slow ones', async () => {
  const { crowd, waitingFor } = await start({ default_pool_size: 4 });
  const [quick, holder, ...slow] = await crowd(7, '');
  await holder.rows('BEGIN; SELECT 1');
  for (const [at, client] of slow.entries()) {
    await client.rows('BEGIN');
    client.send(SLEEP);
    await postgres.untilBackends(Math.min(at + 1, 3), SLEEPING);
  }
  await quick.rows('BEGIN');
  quick.send(query('INSERT INTO t VALUES (1)'));
  await expect.poll(waitingFor).toHaveLength(3);
  await holder.rows('COMMIT');
  expect(errorsOf(await quick.read())).toEqual([]);
  expect(await postgres.backends(SLEEPING)).toBe(3);
}, 20_000);

test('pinned clients do not shut out the rest of their application', async () => {
  const { named, crowd, activeUntil } = await start({ default_pool_size: 3 });
  const [[one, other, third], web] = [await crowd(3, 'jobs'), await named('web')];
  for (const client of [one, other]) await client.rows('CREATE TEMP TABLE cart ()');
  let answered = false;
  const answer = third.value('SELECT count(*) FROM u').finally(() => {
    answered = true;
  });
  await activeUntil(web, () => answered);
  expect(await answer).toBe('1');
});

test.each([
  ['APPLICATION reports', 'application', 'postgres'],
  ['USER ann', 'user', 'ann'],
])('SET %s caps it at once, until a reload', async (whom, kind, user) => {
  const { admin, crowd, waitingFor } = await start({});
  const slow = await crowd(4, 'reports', user);
  await admin.rows(`SET ${whom} max_servers=1 share = 0.5`);
  for (const client of slow) client.send(SLEEP);
  await postgres.untilBackends(1, SLEEPING);
  await expect.poll(waitingFor).toEqual(Array(3).fill(`its ${kind}'s max_servers`));
  await admin.rows(`SET ${whom} max_servers=3`);
  await postgres.untilBackends(3, SLEEPING);
  expect(await show(admin, 'GROUPS')).toMatchObject([
    { share: '0.5', max_servers: '3', servers: '3', cl_waiting: '1' },
  ]);
  await expect(admin.rows(`SET ${whom} share=0`)).rejects.toThrow('share must be a number from 0.01 to 100');
  await expect(admin.rows(`SET ${whom} max_server=1`)).rejects.toThrow('max_servers');
  await admin.rows('RELOAD');
  await postgres.untilBackends(4, SLEEPING);
});

test(`groups are bounded in number, and an application's cap holds beyond that and across users`, async () => {
  const { admin, named, waitingFor } = await start({
    max_client_conn: '1000\n[applications]\n"my reports" = max_servers=1',
  });
  for (let n = 0; n < stated('MAX_GROUPS') + 5; n++) await (await named(`app${n}`)).rows('SELECT 1');
  expect((await show(admin, 'GROUPS')).length).toBeLessThanOrEqual(stated('MAX_GROUPS') + 1);
  for (const user of ['postgres', 'ann']) (await named('my reports', user)).send(SLEEP);
  await postgres.untilBackends(1, SLEEPING);
  await expect.poll(waitingFor).toEqual([`its application's max_servers`]);
});

test.each([
  [{ default_pool_size: 2 }, 'postgres', 'The pool'],
  [{ max_db_connections: 2 }, 'ann', 'The database, under max_db_connections,'],
])(
  'a timeout says who holds the servers, and names other users only in the log',
  async (settings, user, cap) => {
    const { pooler, admin, named, crowd } = await start({ ...settings, query_wait_timeout: 1 });
    const [waiter, holders] = [await named('web'), await crowd(2, 'le"aky', user)];
    for (const holder of holders) await holder.rows('BEGIN; SELECT 1');
    const [{ id }] = await show(admin, 'ACTIVITY');
    waiter.send(query('SELECT 1'));
    const [{ D: detail }] = errorsOf(await waiter.readToEnd());
    const own = `2 idle in transaction (user "${user}", application "le\\"aky", longest N s, client ${id})`;
    expect(detail.replace(/longest \d+/, 'longest N')).toBe(
      `${cap} has 2 of 2 servers in use: ${user === 'postgres' ? own : '2 by other users'}.`,
    );
    expect(pooler.logged).toContainEqual(
      expect.stringMatching(`^query_wait_timeout .*2 idle in transaction .*${user}.*aky`),
    );
  },
);
