import { join } from 'node:path';
import { expect, test } from 'vitest';
import { workerOf } from '../../src/daemon/login/cancel-key.js';
import { query } from '../support/messages.js';
import { startTestPooler } from '../support/pooler.js';
import { usePostgres } from '../support/postgres.js';
import { runProgram } from '../support/programs.js';
import { RawClient } from '../support/raw-client.js';
import { errorsOf } from '../support/transcript.js';
import { until } from '../support/until.js';
import { loginOnEach, watchThreads } from './threads.js';

const postgres = usePostgres(`CREATE FUNCTION quiet() RETURNS int LANGUAGE sql AS 'SELECT 1'`);

test('under churn, four workers never have more backends than the cap, and serve everyone', async () => {
  const pooler = await startTestPooler(postgres, {
    settings: { workers: 4, default_pool_size: 3, server_lifetime: 0.2 },
  });
  const script = 'BEGIN; SELECT pg_sleep(random() / 500); COMMIT;\nSELECT 1;';
  let running = true;
  const loads = Promise.all(
    [
      ['-c', '8', '-t', '50'],
      ['-c', '4', '-t', '25', '-C'],
    ].map((flags) => runProgram(postgres, 'pgbench', pooler, ['-n', '-f', '-', ...flags], script)),
  ).finally(() => {
    running = false;
  });
  let most = 0;
  while (running) most = Math.max(most, await postgres.backends());
  expect(await loads).toMatchObject([{ ok: true }, { ok: true }]);
  expect(most).toBeGreaterThan(1);
  expect(most).toBeLessThanOrEqual(3);
});

test('one server serves four workers, whether it is idle or in constant demand', async () => {
  const pooler = await startTestPooler(postgres, { settings: { workers: 4, default_pool_size: 1 } });
  const clients = await loginOnEach(pooler, 4);
  for (const client of [...clients, ...clients]) expect(await client.value('SELECT 1')).toBe('1');

  let done = false;
  const [hog, ...others] = clients;
  const hogging = until(async () => (await hog.value('SELECT 1')) === '1' && done);
  expect(await Promise.all(others.map((client) => client.value('SELECT 2')))).toEqual(['2', '2', '2']);
  done = true;
  await hogging;
});

test('what one worker holds is known to the other', async () => {
  const settings = { workers: 2, default_pool_size: 1, query_wait_timeout: 2, max_client_conn: 6 };
  const pooler = await startTestPooler(postgres, { settings });
  const [holder, other] = await loginOnEach(pooler, 2);
  await holder.rows('SELECT pg_advisory_lock(1)');

  // Logins need no server, on either worker and by either kind of socket, until the cap on clients is reached.
  const local = await RawClient.login(join(pooler.socketDir, `.s.PGSQL.${pooler.port}`));
  while (pooler.pool().clients < 6) await pooler.login();
  expect(errorsOf((await RawClient.attempt(pooler.port)).greeting)).toMatchObject([{ C: '53300' }]);
  local.vanish();

  other.send(query('SELECT 1'));
  expect(errorsOf(await other.readToEnd())).toMatchObject([
    {
      D: expect.stringMatching(
        /^The pool has 1 of 1 servers in use: 1 pinned \(user "postgres", .*\)\. 1 of 1 servers are pinned: 1 by advisory locks\.$/,
      ),
    },
  ]);
});

test('a cancel finds its client, whichever worker it reaches, and clients are spread', async () => {
  const pooler = await startTestPooler(postgres, { settings: { workers: 2 } });
  const clients = [];
  while (clients.length < 12) clients.push(await pooler.login());
  expect(new Set(clients.map(({ key }) => workerOf(key, 2))).size).toBe(2);
  for (const client of clients) {
    client.send(query('SELECT pg_sleep(600)'));
    await postgres.untilBackends(1, `wait_event = 'PgSleep'`);
    await client.cancel();
    expect(errorsOf(await client.read())).toMatchObject([{ C: '57014' }]);
  }
});

test('DDL through one worker is known to the other at once', async () => {
  const pooler = await startTestPooler(postgres, { settings: { workers: 2 } });
  const [changer, caller] = await loginOnEach(pooler, 2);
  await until(async () => {
    const { probes } = pooler.pool();
    await caller.rows('SELECT quiet()');
    return pooler.pool().probes === probes;
  });
  await changer.rows(
    `CREATE OR REPLACE FUNCTION quiet() RETURNS int LANGUAGE sql AS 'SELECT pg_advisory_lock(7); SELECT 1'`,
  );
  await caller.rows('SELECT quiet()');
  expect(pooler.pool().pins).toEqual({ 'advisory locks': 1 });
});

test('a worker that dies gives back its share, and is replaced', async () => {
  const threads = watchThreads();
  const pooler = await startTestPooler(postgres, { settings: { workers: 2, default_pool_size: 1 } });
  const [victim, survivor] = await loginOnEach(pooler, 2);
  await victim.rows('BEGIN; CREATE TABLE never ()');
  const waiting = survivor.value(`SELECT to_regclass('never') IS NULL`);
  await threads[0].terminate();
  await victim.readToEnd();
  expect(await waiting).toBe('t');

  const [newcomer] = await loginOnEach(pooler, 1);
  expect(await newcomer.value('SELECT 1')).toBe('1');
  await until(() => pooler.logged.some((line) => line.includes('has been replaced')));
  expect(pooler.logged.join()).toContain('a worker has died');
});

test('one that cannot be replaced ends the pooler, with the reason', async () => {
  const threads = watchThreads();
  const pooler = await startTestPooler(postgres, { settings: { workers: 2 } });
  process.once('worker', (replacement) => void replacement.terminate());
  await threads[1].terminate();
  await expect(pooler.closed).rejects.toThrow(/^worker 1 died \(.*\) and could not be replaced: /);
});

test("where PostgreSQL's limit is below the pool's size, the workers share what there is", async () => {
  await postgres.admin.rows('CREATE ROLE scarce LOGIN CONNECTION LIMIT 1');
  const pooler = await startTestPooler(postgres, { settings: { workers: 2 }, secrets: { scarce: '' } });
  const clients = await loginOnEach(pooler, 2, { user: 'scarce' });
  for (const client of [...clients, ...clients]) expect(await client.value('SELECT 1')).toBe('1');
});

test.each([
  ['keeps its server for currval', (client) => client.rows(`SELECT nextval('ids')`)],
  ['pipelines without pause', (client) => client.exchange(query('SELECT 1'))],
])('a client that %s gives way to one on another worker', async (habit, step) => {
  await postgres.admin.rows('CREATE SEQUENCE IF NOT EXISTS ids');
  const pooler = await startTestPooler(postgres, { settings: { workers: 2, default_pool_size: 1 } });
  const [hog, other] = await loginOnEach(pooler, 2);
  if (habit.includes('pipelines')) hog.send(...Array(200).fill(query('SELECT pg_sleep(0.001)')));
  else await hog.rows(`SELECT nextval('ids'), currval('ids')`);
  await step(hog);
  let served = false;
  const hogging = (async () => {
    while (!served) await step(hog);
  })();
  expect(await other.value('SELECT 2')).toBe('2');
  served = true;
  await hogging;
});
