/** Whatever goes wrong with one read, its neighbours in the lane get their answers. */

import { beforeEach, describe, expect, test } from 'vitest';
import { query } from '../support/messages.js';
import { startTestPooler } from '../support/pooler.js';
import { usePostgres } from '../support/postgres.js';
import { RawClient } from '../support/raw-client.js';
import { errorsOf, rowsOf } from '../support/transcript.js';
import { until } from '../support/until.js';
import { CROWD, Crowd, PROTOCOLS, type Protocol } from './crowd.js';

const postgres = usePostgres(`
  CREATE TABLE a AS SELECT generate_series(0, 99) AS n;
  CREATE TABLE b AS TABLE a;
  CREATE TABLE nap AS SELECT 0::float AS seconds;
  CREATE TABLE visits (n int);
  CREATE FUNCTION visit(int) RETURNS int LANGUAGE sql AS $$ INSERT INTO visits VALUES ($1) RETURNING n $$;
  CREATE FUNCTION forgiving(int) RETURNS int STABLE LANGUAGE plpgsql AS $$
    BEGIN RETURN CASE WHEN $1 = 60 THEN (SELECT n FROM b WHERE n = 60) ELSE $1 END; EXCEPTION WHEN OTHERS THEN RETURN -1; END $$;
  CREATE FUNCTION napping(int) RETURNS int LANGUAGE sql AS $$ SELECT pg_sleep(seconds) FROM nap; SELECT $1 $$;
  CREATE FUNCTION grab(int) RETURNS int LANGUAGE sql AS $$ SELECT pg_advisory_lock($1); SELECT $1 $$;
`);
beforeEach(() => napFor(0));

/** The client whose read goes wrong. */
const ODD = 9;
const oddOneAsks = (value: number) => (at: number) => (at === ODD ? value : at);

const NAPPING = `SELECT $1::int, pg_sleep(CASE WHEN $1 = ${ODD} THEN seconds ELSE 0 END) FROM nap`;
const napFor = (seconds: number) => postgres.admin.rows(`UPDATE nap SET seconds = ${seconds}`);
const ASLEEP = `wait_event = 'PgSleep'`;

async function gather(protocol: Protocol, sql: string, settings = {}, startup = {}) {
  const pooler = await startTestPooler(postgres, { settings: { default_pool_size: 4, ...settings } });
  const crowd = await Crowd.gather(pooler, protocol, sql, () => startup);
  return { crowd, pooler, odd: crowd.clients[ODD] as RawClient };
}

const codesOf = async (reply: ReturnType<RawClient['read']> | undefined) =>
  errorsOf((await reply) ?? []).map(({ C }) => C);

describe.each(PROTOCOLS)('%s protocol', (protocol) => {
  test('a read that fails for one parameter', async () => {
    const { crowd } = await gather(protocol, 'SELECT n, 1 / (n - 50) FROM a WHERE n = $1');
    await crowd.untilRerun('error', async () => {
      const replies = crowd.volley(oddOneAsks(50));
      await crowd.expectOwn(replies, ODD);
      expect(await codesOf(replies[ODD])).toEqual(['22012']);
    });
  });

  test('a read that turns slow, and is then cancelled', async () => {
    const { crowd, odd } = await gather(protocol, NAPPING);
    await crowd.untilRerun('stall', async () => {
      await napFor(60);
      const replies = crowd.volley();
      await crowd.expectOwn(replies, ODD);
      await until(() => crowd.pooler.pool().idle === crowd.pooler.pool().servers - 1);
      await postgres.untilBackends(1, ASLEEP);
      await odd.cancel();
      expect(await codesOf(replies[ODD])).toEqual(['57014']);
      await napFor(0);
    });
  });
});

test('a read that blocks on a lock holds up no one else, and waits as long as it must', async () => {
  const { crowd, odd } = await gather('extended', 'SELECT n FROM a WHERE n = $1');
  await crowd.untilRerun('error', async () => {
    const onB = query(`SELECT n FROM b WHERE n = ${ODD}`);
    for (let times = 0; times < 5; times++)
      await Promise.all(crowd.clients.map((client) => client.exchange(onB)));
    await postgres.admin.rows('BEGIN; LOCK b');
    const replies = crowd.clients.map((client, at) =>
      client.exchange(client === odd ? onB : crowd.request(at)),
    );
    await crowd.expectOwn(replies, ODD);
    await until(
      async () => (await postgres.admin.value('SELECT count(*) FROM pg_locks WHERE NOT granted')) === '1',
    );
    await postgres.admin.rows('COMMIT');
    await crowd.expectOwn(replies);
  });
});

test.each([
  ['one row', `SELECT $1::int, repeat('x', CASE WHEN $1 < 0 THEN 100000000 ELSE 0 END)`],
  [
    'many rows',
    `SELECT $1::int, repeat('x', 1000) FROM generate_series(1, CASE WHEN $1 < 0 THEN 100000 ELSE 1 END)`,
  ],
])('a read that suddenly returns 100 MB in %s', async (_, sql) => {
  const { crowd } = await gather('prepared', sql);
  await crowd.untilShared();
  const replies = crowd.volley(oddOneAsks(-1));
  await crowd.expectOwn(replies, ODD);
  const rows = (await replies[ODD])?.filter(({ type }) => type === 'D') ?? [];
  expect(rows.reduce((bytes, { body }) => bytes + body.length - 12, 0)).toBe(100_000_000);
});

test('a reply that is too large for a lane is counted', async () => {
  const { crowd } = await gather(
    'simple',
    `SELECT $1::int, repeat('x', CASE WHEN $1 > 99 THEN 70000 ELSE 0 END)`,
  );
  await crowd.untilRerun('oversized', async () => {
    const replies = crowd.volley(oddOneAsks(100));
    await crowd.expectOwn(replies, ODD);
    expect(rowsOf((await replies[ODD]) ?? [])).toEqual([['100', 'x'.repeat(70000)]]);
  });
});

test('a function that catches errors is not given a timeout to catch', async () => {
  const { crowd } = await gather('prepared', 'SELECT forgiving($1)');
  await crowd.untilShared();
  await postgres.admin.rows('BEGIN; LOCK b');
  const replies = crowd.volley(oddOneAsks(60));
  await until(
    async () => (await postgres.admin.value('SELECT count(*) FROM pg_locks WHERE NOT granted')) !== '0',
  );
  await postgres.admin.rows('SELECT pg_sleep(0.05); COMMIT');
  await crowd.expectOwn(replies, ODD);
  expect(rowsOf((await replies[ODD]) ?? [])).toEqual([['60']]);
});

test('a lane whose reads are all slow and cancelled gives its server back', async () => {
  const { crowd, pooler } = await gather('prepared', 'SELECT napping($1)', { default_pool_size: 1 });
  await crowd.untilShared();
  await napFor(60);
  const replies = crowd.volley();
  let unanswered = CROWD;
  for (const reply of replies) void reply.then(() => unanswered--);
  await until(async () => {
    for (const client of crowd.clients) await client.cancel();
    return unanswered === 0;
  });
  await until(() => pooler.pool().idle === 1);
  expect(pooler.pool().waiting).toBe(0);
});

test('each client in a queued batch counts as waiting, until it cancels', async () => {
  const { crowd, pooler } = await gather('prepared', 'SELECT $1::int', { default_pool_size: 1 });
  await crowd.untilShared();
  await (await pooler.login()).rows('BEGIN');
  const replies = crowd.volley();
  await until(() => pooler.pool().waiting === CROWD);
  for (const client of crowd.clients) await client.cancel();
  expect(await Promise.all(replies.map(codesOf))).toEqual(replies.map(() => ['57014']));
  expect(pooler.pool().waiting).toBe(0);
});

test.each([
  ['an error', 'SELECT 1::float(99)', 'E'],
  ['a notice', `SELECT 1 AS ${'x'.repeat(70)}`, 'N'],
])('%s that comes as a joined text is parsed reaches its own client only', async (_, sql, type) => {
  const { crowd, odd } = await gather('simple', 'SELECT $1::int');
  await crowd.untilShared();
  await until(async () => {
    const before = crowd.lanes;
    const replies = crowd.clients.map((client, at) =>
      client.exchange(client === odd ? query(sql) : crowd.request(at)),
    );
    await crowd.expectOwn(replies, ODD);
    expect((await Promise.all(replies)).map(([first]) => first?.type === type)).toEqual(
      crowd.clients.map((client) => client === odd),
    );
    const { reads, reruns } = crowd.lanes;
    return (
      before.reruns.error > 0 && reruns.error === before.reruns.error && reads - before.reads > CROWD / 2
    );
  });
});

test('a client that stops reading holds up no one else, and loses nothing', async () => {
  const { crowd, odd } = await gather('prepared', `SELECT $1::int, repeat('x', 4000)`);
  await crowd.untilShared();
  odd.socket.pause();
  const others = crowd.clients.filter((client) => client !== odd).slice(0, 4);
  const rounds = 2000;
  for (let round = 0; round < rounds; round++) {
    const replies = others.map((client, at) => client.exchange(crowd.request(at)));
    odd.send(crowd.request(round));
    await crowd.expectOwn(replies);
  }
  odd.socket.resume();
  const numbers = rowsOf(await odd.read('Z'.repeat(rounds))).map(([n]) => Number(n));
  expect(numbers).toEqual([...numbers.keys()]);
  expect(numbers.length).toBe(rounds);
});

test('clients that cancel or leave in a batch touch no one else', async () => {
  const { crowd, odd } = await gather('prepared', NAPPING, { default_pool_size: 1 });
  await crowd.untilShared();
  await napFor(60);
  const [leaver, canceller] = crowd.clients.slice(-2) as [RawClient, RawClient];
  const replies = crowd.volley();
  replies.at(-2)?.catch(() => {});
  await postgres.untilBackends(1, ASLEEP);
  leaver.vanish();
  await canceller.cancel();
  await napFor(0);
  await odd.cancel();
  await crowd.expectOwn(replies.slice(0, -2), ODD);
  // On a slow machine its answer may have come first.
  const last = (await replies.at(-1)) ?? [];
  expect(['57014', String(CROWD - 1)]).toContain(errorsOf(last)[0]?.C ?? rowsOf(last)[0]?.[0]);
  expect(await canceller.value('SELECT 1')).toBe('1');
});

test('statement_timeout ends only the statement that is too slow', async () => {
  const { crowd } = await gather('simple', NAPPING, {}, { statement_timeout: '1500' });
  await crowd.untilShared();
  await napFor(60);
  const replies = crowd.volley();
  await crowd.expectOwn(replies, ODD);
  expect(errorsOf((await replies[ODD]) ?? [])).toMatchObject([
    { M: expect.stringContaining('statement timeout') },
  ]);
});

test('a backend that is killed in a batch fails no read', async () => {
  // The whole crowd must be in one batch, and a lane serves one worker's clients.
  const { crowd } = await gather('extended', NAPPING, { default_pool_size: 1, workers: 1 });
  const kill = `SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE ${ASLEEP}`;
  await crowd.untilRerun('lost', async () => {
    await napFor(60);
    const before = crowd.lanes;
    const replies = crowd.volley();
    await postgres.untilBackends(1, ASLEEP);
    await napFor(0);
    // A client that has the server to itself would be disconnected, as it would be directly.
    const { reads, reruns } = crowd.lanes;
    const inLane = reads - before.reads >= CROWD - 1 && reruns.stall === before.reruns.stall;
    await postgres.admin.rows(inLane ? kill : kill.replace('terminate', 'cancel'));
    await crowd.expectOwn(replies, inLane ? undefined : ODD);
    await replies[ODD];
  });
});

test('a migration that locks two tables beside batches does not deadlock', async () => {
  const { crowd } = await gather('simple', 'SELECT n FROM a WHERE n = $1');
  const migration = await RawClient.login(postgres.port);
  await migration.rows(`SET deadlock_timeout = '200ms'`);
  let migrating = true;
  const reading = (async () => {
    while (migrating) {
      const sql = (at: number) => `SELECT n FROM ${at % 2 ? 'a' : 'b'} WHERE n = ${at}`;
      await crowd.expectOwn(crowd.clients.map((client, at) => client.exchange(query(sql(at)))));
    }
  })();
  await until(async () => {
    const before = crowd.lanes.batches;
    await until(() => crowd.lanes.batches > before + 4);
    await migration.rows('BEGIN; LOCK a; SELECT pg_sleep(0.03); LOCK b; COMMIT');
    return crowd.lanes.reruns.error > CROWD;
  }).finally(() => {
    migrating = false;
  });
  await reading;
});

describe.each(['through the pooler', 'behind its back'])('a view that is replaced %s', (how) => {
  async function replaceView(expression: string) {
    await postgres.admin.rows('TRUNCATE visits; CREATE OR REPLACE VIEW v AS SELECT n, n AS m FROM a');
    const { crowd, pooler } = await gather('extended', 'SELECT n, m FROM v WHERE n = $1 AND n >= 0', {
      default_pool_size: CROWD + 4,
    });
    await crowd.untilShared();
    const author = how === 'through the pooler' ? await pooler.login() : postgres.admin;
    await author.rows(`CREATE OR REPLACE VIEW v AS SELECT n, (SELECT ${expression}) AS m FROM a`);
    await crowd.expectOwn(crowd.volley());
    return { crowd, pooler };
  }

  test('by one that writes: each write is made once', async () => {
    await replaceView('visit(n)');
    const counts = await postgres.admin.rows(`SELECT count(*) FROM visits WHERE n < ${CROWD} GROUP BY n`);
    expect(new Set(counts.flat())).toEqual(new Set(['1']));
    expect(counts.length).toBe(CROWD);
  });

  test('by one that takes a lock: it stays with its client', async () => {
    const { crowd, pooler } = await replaceView('grab(n)');
    expect(pooler.pool().pins).toEqual({ 'advisory locks': CROWD });
    for (const [at, client] of crowd.clients.entries()) {
      expect(await client.value(`SELECT pg_advisory_unlock(${at})`)).toBe('t');
    }
    const locks = `SELECT count(*) FROM pg_locks WHERE locktype = 'advisory'`;
    await until(async () => (await postgres.admin.value(locks)) === '0');
  });
});
