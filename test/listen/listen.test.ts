import { describe, expect, test } from 'vitest';
import { MAX_SHARED_CHANNELS } from '../../src/relay/subscription.js';
import { layCable } from '../faults/cable.js';
import { extended, query, sync } from '../support/messages.js';
import { moduleLibrary } from '../support/module.js';
import { startTestPooler } from '../support/pooler.js';
import { usePostgres } from '../support/postgres.js';
import { RawClient } from '../support/raw-client.js';
import { errorsOf, transcribe } from '../support/transcript.js';
import { until } from '../support/until.js';

const postgres = usePostgres(
  `CREATE FUNCTION run(sql text) RETURNS void LANGUAGE plpgsql AS $$ BEGIN EXECUTE sql; END $$;
   CREATE TABLE jobs ()`,
  {
    settings: {
      shared_preload_libraries: moduleLibrary(),
      // Whoever turns synchronous_commit on stalls in its commit.
      synchronous_standby_names: 'nobody',
      synchronous_commit: 'off',
    },
  },
);
const HUB = `application_name = 'pgtether listener'`;

/** As `channel:payload`. */
const heard = (messages) =>
  messages
    .filter(({ type }) => type === 'A')
    .map(({ body }) => body.toString('latin1', 4, body.length - 1).replace('\0', ':'));

async function readUntil(client, last, notifications = []) {
  while (!notifications.includes(last)) notifications.push(...heard(await client.read('A')));
  return notifications;
}

describe.each(['probe', 'module'])('with facts by %s', (session_facts) => {
  const start = (settings = {}) =>
    startTestPooler(postgres, { settings: { session_facts, default_pool_size: 2, ...settings } });

  /** After each step, every channel is notified from outside. */
  async function play(client, steps) {
    const transcript = [];
    let deaf = false;
    await client.rows('LISTEN last');
    for (const [at, step] of steps.entries()) {
      const replies = await client.exchange(...(typeof step === 'string' ? [query(step)] : step));
      const rows = replies.filter(({ type }) => type === 'D').map(({ body }) => body.toString('latin1', 6));
      deaf = /UNLISTEN \*|DISCARD/.test(step) || (deaf && !/^LISTEN last/.test(step));
      await postgres.admin.rows(
        ['a', 'b', '"C ""c"""', 'last'].map((name) => `NOTIFY ${name}, '${at}'`).join(';'),
      );
      const later = client.status === 'I' && !deaf ? await readUntil(client, `last:${at}`) : [];
      transcript.push({ at, rows, errors: errorsOf(replies).map(({ C }) => C), own: heard(replies), later });
    }
    return transcript;
  }

  test('a listener hears what it would directly, when it would, and keeps no server', async () => {
    const CHANNELS = 'SELECT pg_listening_channels() ORDER BY 1';
    const COUNT = 'SELECT count(*) FROM pg_listening_channels()';
    const steps = [
      ...[
        'LISTEN a',
        CHANNELS,
        `NOTIFY a, 'own'`,
        `LISTEN b; NOTIFY b, 'new'; NOTIFY a, 'old'`,
        'UNLISTEN a',
      ],
      ...['BEGIN', 'LISTEN a', CHANNELS, 'ROLLBACK', 'BEGIN', 'UNLISTEN b', 'SELECT 1/0', 'COMMIT'],
      ...['BEGIN', 'SAVEPOINT s', 'UNLISTEN b', 'ROLLBACK TO s', 'LISTEN "C ""c"""', 'COMMIT', CHANNELS],
      ...[
        `SELECT run('UNLISTEN b')`,
        `SELECT run('LISTEN a')`,
        'CREATE TEMP TABLE t ()',
        'LISTEN b',
        'DROP TABLE t',
      ],
      [extended('UNLISTEN a'), extended(`NOTIFY b, 'piped'`), sync],
      ...['UNLISTEN *', COUNT, 'LISTEN last; LISTEN a', 'DISCARD ALL', COUNT, 'LISTEN last'],
    ];
    const direct = await RawClient.login(postgres.port);
    const expected = await play(direct, steps);
    const pooler = await start();
    expect(await play(await pooler.login(), steps)).toEqual(expected);
    expect(pooler.pool()).toMatchObject({ pinned: 0 });
  });

  test('under a stream of notifications, busy listeners get each once, in order, from their LISTEN on', async () => {
    const pooler = await start();
    const clients = [await pooler.login(), await pooler.login(), await pooler.login()];
    const notifier = await RawClient.login(postgres.port);
    let [sent, working] = [0, clients.length];
    const sending = (async () => {
      for (; working > 0; sent++) await notifier.rows(`NOTIFY ${'ab'[sent % 2]}, '${sent}'`);
      await notifier.rows(`NOTIFY a, 'end'`);
    })();
    const listen = async (client) => {
      const all = heard(await client.exchange(query('LISTEN a; LISTEN b')));
      const firstDue = sent + 1;
      for (let round = 0; round < 20; round++) {
        for (const sql of ['SELECT 1', `LISTEN c${round}`, 'BEGIN', 'SELECT pg_sleep(0.001)', 'COMMIT'])
          all.push(...heard(await client.exchange(query(sql))));
      }
      working--;
      const numbers = (await readUntil(client, 'a:end', all))
        .slice(0, -1)
        .map((text) => Number(text.slice(2)));
      expect(numbers[0]).toBeLessThanOrEqual(firstDue);
      expect(numbers).toEqual(Array.from({ length: sent - numbers[0] }, (_, at) => numbers[0] + at));
    };
    await Promise.all([sending, ...clients.map(listen)]);
  });

  test('what cannot be shared pins, and is heard all the same', async () => {
    const pooler = await start();
    const client = await pooler.login();
    await client.rows('LISTEN a');
    const many = Array.from({ length: MAX_SHARED_CHANNELS }, (_, at) => `LISTEN c${at}`);
    for (const [sql, pins] of [
      [many.slice(1).join(';'), {}],
      [many[0], { LISTEN: 1 }],
      ['UNLISTEN c0', {}],
    ]) {
      expect(heard(await client.exchange(query(`${sql}; NOTIFY a, 'own'`)))).toEqual(['a:own']);
      expect(pooler.pool().pins).toEqual(pins);
      await postgres.admin.rows(`NOTIFY a, 'other'`);
      expect(heard(await client.read('A'))).toEqual(['a:other']);
    }
  });
});

test('1,000 listeners on a pool of 5 each get every notification', async () => {
  const pooler = await startTestPooler(postgres, { settings: { default_pool_size: 5 } });
  const clients = [];
  // In groups, or on a busy machine the last in the queue would run out of patience.
  while (clients.length < 1000) {
    const group = await Promise.all(Array.from({ length: 50 }, () => pooler.login()));
    await Promise.all(group.map((client, at) => client.rows(`LISTEN jobs; LISTEN worker_${at % 10}`)));
    clients.push(...group);
  }
  expect(await postgres.backends()).toBeLessThanOrEqual(6);
  const sender = await pooler.login();
  for (let n = 0; n < 10; n++) await sender.rows(`NOTIFY worker_${n}, 'you'; NOTIFY jobs, '${n}'`);
  const all = await Promise.all(clients.map((client) => readUntil(client, 'jobs:9')));
  const jobs = Array.from({ length: 10 }, (_, n) => `jobs:${n}`);
  expect(all).toEqual(clients.map((_, at) => jobs.toSpliced(at % 10, 0, `worker_${at % 10}:you`)));
});

test('each listener hears in its own encoding', async () => {
  const pooler = await startTestPooler(postgres);
  const [utf8, latin1] = [await pooler.login(), await pooler.login({ client_encoding: 'LATIN1' })];
  for (const client of [utf8, latin1]) await client.rows('LISTEN a');
  await postgres.admin.rows(`NOTIFY a, 'é'`);
  expect([heard(await utf8.read('A')), heard(await latin1.read('A'))]).toEqual([['a:Ã©'], ['a:é']]);
  await utf8.rows(`SET client_encoding = LATIN1`);
  await postgres.admin.rows(`NOTIFY a, 'è'`);
  expect(heard(await utf8.read('A'))).toEqual(['a:è']);
  await utf8.rows('RESET client_encoding');
  await until(() => pooler.pool().pinned === 1);
  await postgres.admin.rows(`NOTIFY a, 'à'`);
  expect(await utf8.read('A')).toHaveLength(1);
});

test("a payload that a listener's encoding cannot express does not end those of other channels", async () => {
  const pooler = await startTestPooler(postgres);
  const latin1 = () => pooler.login({ client_encoding: 'LATIN1' });
  const [hit, other] = [await latin1(), await latin1()];
  await hit.rows('LISTEN a');
  await other.rows('LISTEN b');
  await postgres.admin.rows(`NOTIFY a, '€'`);
  expect(errorsOf(await hit.readToEnd())).toMatchObject([{ C: '22P05' }]);
  await postgres.admin.rows(`NOTIFY b, 'é'`);
  expect(heard(await other.read('A'))).toEqual(['b:é']);
});

test('when the shared connection is lost its listeners are disconnected, and it closes when none is left', async () => {
  const pooler = await startTestPooler(postgres);
  const [listener, other] = [await pooler.login(), await pooler.login()];
  await listener.rows('LISTEN a');
  await postgres.admin.rows(`SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE ${HUB}`);
  expect(errorsOf(await listener.readToEnd())).toMatchObject([
    { C: '08006', M: expect.stringContaining('listened') },
  ]);
  await other.rows('LISTEN a');
  await until(() => pooler.pool().pinned === 0);
  await postgres.untilBackends(1, HUB);
  other.vanish();
  await postgres.untilBackends(0, HUB);
});

test('with no room under max_db_connections for it, a listener keeps its server', async () => {
  const pooler = await startTestPooler(postgres, { settings: { max_db_connections: 1 } });
  expect(heard(await (await pooler.login()).exchange(query('LISTEN a; NOTIFY a')))).toEqual(['a:']);
  expect([pooler.pool().pins, await postgres.backends()]).toEqual([{ LISTEN: 1 }, 1]);
});

test.each([
  ['LISTEN a', 8],
  [`SELECT run('LISTEN a')`, 1],
])('%s makes room for it in a pool that has filled max_db_connections', async (sql, count) => {
  const pooler = await startTestPooler(postgres, {
    settings: { default_pool_size: 2, max_db_connections: 2 },
  });
  const clients = [];
  while (clients.length < 8) clients.push(await pooler.login());
  for (const step of ['BEGIN; SELECT 1', 'COMMIT'])
    for (const client of clients.slice(0, 2)) await client.rows(step);
  const listeners = clients.slice(0, count);
  await Promise.all(listeners.map((client) => client.rows(sql)));
  await until(() => pooler.pool().pinned === 0);
  expect(await postgres.backends()).toBeLessThanOrEqual(2);
  await postgres.admin.rows('NOTIFY a');
  for (const client of listeners) expect(transcribe(await client.read('A'))).toEqual(['A ["a",""]']);
});

test('a listener that stops and starts under a stream of notifications has no gap and none twice', async () => {
  const client = await (await startTestPooler(postgres)).login();
  const notifier = await RawClient.login(postgres.port);
  let [sent, going] = [0, true];
  const sending = (async () => {
    while (going)
      await notifier.exchange(...Array.from({ length: 10 }, () => query(`NOTIFY a, '${sent++}'`)));
  })();
  const numbersDuring = async (...steps) => {
    const all = [];
    for (const sql of steps) all.push(...heard(await client.exchange(query(sql))));
    return all.map((text) => Number(text.slice(2)));
  };
  try {
    for (let round = 0; round < 20; round++) {
      const unbroken = await numbersDuring('LISTEN a', 'UNLISTEN a');
      expect(unbroken).toEqual(unbroken.map((_, at) => unbroken[0] + at));
      const broken = await numbersDuring('LISTEN a', 'BEGIN; UNLISTEN *; COMMIT; LISTEN a', 'UNLISTEN a');
      expect(broken).toEqual([...new Set(broken)].sort((a, b) => a - b));
    }
  } finally {
    going = false;
    await sending;
  }
});

test(`a LISTEN outwaits a notifier that is stuck in its commit, whatever the client's lock_timeout`, async () => {
  const client = await (await startTestPooler(postgres)).login({ lock_timeout: '20ms' });
  await client.rows('LISTEN a');
  const stuck = await RawClient.login(postgres.port, { synchronous_commit: 'on' });
  stuck.send(query('INSERT INTO jobs DEFAULT VALUES; NOTIFY c'));
  await postgres.untilBackends(1, `wait_event = 'SyncRep'`);
  client.send(query('LISTEN b'));
  await postgres.untilBackends(1, `wait_event_type = 'Lock' AND now() - query_start > '100ms'`);
  await stuck.cancel();
  expect(errorsOf(await client.read())).toEqual([]);
  expect(await client.value('SHOW lock_timeout')).toBe('20ms');
});

test('a cancel fails the statement that waits for its channels to be lent', async () => {
  const cable = await layCable(postgres.port);
  const pooler = await startTestPooler(postgres, { databases: { postgres: `port=${cable.port}` } });
  const client = await pooler.login();
  await client.rows('LISTEN a');
  for (const request of [[query('UNLISTEN a')], [extended('UNLISTEN a'), sync]]) {
    cable.cut();
    client.send(...request);
    await until(async () => (await pooler.controls.clients())[0].state !== 'idle');
    await client.cancel();
    cable.mend();
    expect(transcribe(await client.read())).toEqual([expect.stringContaining('57014'), 'Z "I"']);
    expect(heard(await client.exchange(query('NOTIFY a')))).toEqual(['a:']);
  }
});

test('a listener for which too much is waiting is disconnected', async () => {
  const client = await (await startTestPooler(postgres)).login();
  await client.rows('LISTEN a');
  await client.rows('BEGIN');
  const flood = (count) =>
    postgres.admin.rows(
      `SELECT count(pg_notify('a', lpad(n::text, 7900))) FROM generate_series(1, ${count}) n`,
    );
  await flood(2000);
  expect(heard(await client.exchange(query('COMMIT')))).toHaveLength(2000);
  await client.rows('BEGIN');
  await flood(2200);
  expect(errorsOf(await client.readToEnd())).toMatchObject([{ C: '54000' }]);
});
