/** Clients and servers that go away at the worst moment. */

import { describe, expect, onTestFinished, test } from 'vitest';
import { BACKEND } from '../support/backend.js';
import { copyData, extended, flush, invoke, parse, query, sync, terminate } from '../support/messages.js';
import { startTestPooler } from '../support/pooler.js';
import { usePostgres } from '../support/postgres.js';
import { RawClient } from '../support/raw-client.js';
import { look } from '../support/strangers.js';
import { errorsOf, rowsOf } from '../support/transcript.js';
import { until } from '../support/until.js';

const postgres = usePostgres(`
  CREATE TABLE sales (n int);
  CREATE SEQUENCE tickets;
  CREATE SEQUENCE receipts;
  CREATE FUNCTION run_text(text) RETURNS void LANGUAGE plpgsql AS $$ BEGIN EXECUTE $1; END $$;
  -- Waits for as long as the test holds the lock.
  CREATE VIEW gate AS SELECT pg_advisory_xact_lock(7)::text AS open`);

const SELL = 'INSERT INTO sales VALUES (1)';

async function startSingle() {
  const pooler = await startTestPooler(postgres, { settings: { default_pool_size: 1 } });
  await postgres.admin.rows('TRUNCATE sales');
  return { pooler, client: await pooler.login(), next: await pooler.login() };
}

describe('a client that vanishes', () => {
  const moments: [string, (client: RawClient) => Promise<unknown>][] = [
    ['in a transaction', (client) => client.rows(`BEGIN; ${SELL}`)],
    ['in a failed transaction', (client) => client.exchange(query(`BEGIN; ${SELL}; SELECT 1 / 0`))],
    [
      'before its Sync',
      (client) => {
        client.send(extended(SELL), flush);
        return client.read('C');
      },
    ],
    [
      'in the middle of a message',
      (client) => {
        client.send(extended(SELL), flush, parse('', `SELECT '${'x'.repeat(200_000)}'`).subarray(0, 100_000));
        return client.read('C');
      },
    ],
    [
      'in the middle of a COPY',
      (client) => {
        client.send(query('COPY sales FROM STDIN'), copyData('1\n2\n'), copyData('3\n4\n').subarray(0, 7));
        return client.read('G');
      },
    ],
    [
      'while its query runs',
      (client) => {
        client.send(
          query(`BEGIN; ${SELL}; SELECT pg_sleep(0.01), repeat('x', 9000) FROM generate_series(1, 60000)`),
        );
        return client.read('D');
      },
    ],
  ];

  test.each(moments)('%s is rolled back and leaves nothing', async (_, reach) => {
    const { pooler, client, next } = await startSingle();
    const clean = await look(next, true);
    await next.rows('COMMIT');
    await client.rows(`SET lock_timeout = '4s'; CREATE TEMP TABLE cart (); SELECT pg_advisory_lock(1)`);
    await reach(client);
    client.vanish();
    // These locks are granted only once the vanished session has let go of its own.
    expect(await next.rows('LOCK sales; SELECT count(*) FROM sales, pg_advisory_xact_lock(1)')).toEqual([
      ['0'],
    ]);
    await next.rows('SELECT pg_advisory_xact_lock(1)');
    expect(await look(next, true)).toEqual(clean);
    await next.rows('COMMIT');
    expect(pooler.pool()).toMatchObject({ clients: 1, pinned: 0 });
  });

  test('while pinned has its state cleared though nobody needs the server', async () => {
    const { client } = await startSingle();
    await client.rows('CREATE TEMP TABLE cart (); SELECT pg_advisory_lock(1)');
    const leftovers = `SELECT (SELECT count(*) FROM pg_locks WHERE locktype = 'advisory')
      + (SELECT count(*) FROM pg_class WHERE relname = 'cart')`;
    expect(await postgres.admin.value(leftovers)).toBe('2');
    client.vanish();
    await until(async () => (await postgres.admin.value(leftovers)) === '0');
  });

  test('after setseed has its server closed', async () => {
    const { client, next } = await startSingle();
    const pid = await client.value(`SELECT ${BACKEND}, setseed(0.5)`);
    client.send(terminate);
    expect(await next.value(`SELECT ${BACKEND}`)).not.toBe(pid);
  });
});

describe('a Query followed at once by Terminate still runs', () => {
  const sold = async () => (await postgres.admin.value('SELECT count(*) FROM sales')) === '1';

  test('on a free server', async () => {
    const { client, next } = await startSingle();
    client.socket.end(Buffer.concat([query(SELL), terminate]));
    await until(sold);
    expect(await next.rows('TABLE sales')).toEqual([['1']]);
  });

  test('after waiting for a server', async () => {
    const { pooler, client, next } = await startSingle();
    await next.rows('BEGIN');
    client.socket.end(Buffer.concat([query(SELL), terminate]));
    await until(() => pooler.pool().waiting === 1);
    await next.rows('COMMIT');
    expect(await next.rows('TABLE sales')).toEqual([['1']]);
  });
});

describe('a statement whose client leaves', () => {
  /** Each statement has a pooler of its own. They leave together, since a pooler gives each a while to finish. */
  async function leaveDuring(statements: string[], inBlock: boolean) {
    await postgres.admin.rows('SELECT pg_advisory_lock(7)');
    onTestFinished(async () => void (await postgres.admin.rows('SELECT pg_advisory_unlock_all()')));
    const pairs = [];
    for (const _ of statements) pairs.push(await startSingle());
    for (const [at, { client }] of pairs.entries()) {
      if (inBlock) await client.rows('BEGIN; SELECT 1');
      client.send(query(statements[at]));
    }
    await postgres.untilBackends(statements.length, `wait_event = 'advisory'`);
    for (const { client } of pairs) client.vanish();
    // There is one place in each pool, so its pooler has dealt with the departure.
    await Promise.all(pairs.map(({ next }) => next.rows('SELECT 1')));
  }

  describe.each([false, true])('in a block: %s', (inBlock) => {
    const drawn = (sequence) => `SELECT last_value + is_called::int FROM ${sequence}`;
    /** Each statement, with a query that shows its effect. */
    const effects = new Map([
      [`SELECT nextval('tickets') FROM gate`, drawn('tickets')],
      [`SELECT run_text('SELECT next' || 'val(''receipts'')') FROM gate`, drawn('receipts')],
      [
        `COPY (SELECT random(), open FROM gate) TO PROGRAM 'head -c 9 > new; test ! -s new || mv new copied'`,
        `SELECT pg_read_file('copied', 0, 9, true)`,
      ],
      [
        `SELECT pg_stat_reset_shared('archiver'), open FROM (TABLE gate OFFSET 0) g`,
        'SELECT stats_reset FROM pg_stat_archiver',
      ],
    ]);

    test('is finished if it has an outside effect', async () => {
      const before = new Map();
      for (const [sql, look] of effects) before.set(sql, await postgres.admin.value(look));
      await leaveDuring([...effects.keys()], inBlock);
      await postgres.admin.rows('SELECT pg_advisory_unlock(7)');
      for (const [sql, look] of effects)
        await expect.poll(() => postgres.admin.value(look), { message: sql }).not.toBe(before.get(sql));
    });

    test('is cancelled if it has none', async () => {
      await leaveDuring(
        [inBlock ? 'INSERT INTO sales SELECT length(open) FROM gate' : 'TABLE gate'],
        inBlock,
      );
      await postgres.untilBackends(0, `wait_event = 'advisory'`);
    });
  });
});

describe('a backend that is killed', () => {
  test('while idle is replaced, and its clients keep their sessions', async () => {
    const { pooler, client } = await startSingle();
    await client.exchange(query(`SET lock_timeout = '4s'`), parse('show', 'SHOW lock_timeout'), sync);
    await postgres.terminateBackends();
    // The backend's last words are already in the pooler's socket; one more round trip lets it read them.
    await postgres.backends();
    expect(rowsOf(await client.exchange(invoke('show'), sync))).toEqual([['4s']]);
    expect(pooler.pool().servers).toBe(1);
  });

  test.each([
    ['running a query', 'SELECT pg_sleep(600)', `wait_event = 'PgSleep'`],
    ['in a transaction', 'BEGIN', `state = 'idle in transaction'`],
    ['pinned', 'CREATE TEMP TABLE cart ()', ''],
  ])('while %s ends its client alone, with the real error', async (_, sql, state) => {
    const { pooler, client, next } = await startSingle();
    client.send(query(sql));
    await (state ? postgres.untilBackends(1, state) : client.read());
    await postgres.terminateBackends();
    expect(errorsOf(await client.readToEnd())).toMatchObject([{ S: 'FATAL', C: '57P01' }]);
    expect(await next.value('SELECT 1')).toBe('1');
    expect(pooler.pool()).toMatchObject({ clients: 1, pinned: 0 });
  });
});

test('a server that is down gives the real error, and is used again when it is back', async () => {
  const { pooler, client, next } = await startSingle();
  await pooler.controls.set('server_restart_wait', '0.1');
  await next.rows(`SET lock_timeout = '4s'`);
  await postgres.cluster.halt();
  try {
    const refused = { S: 'FATAL', M: expect.stringMatching(/refused/i) };
    await until(() => pooler.pool().servers === 0);
    client.send(query('SELECT 1'));
    expect(errorsOf(await client.read('E'))).toMatchObject([refused]);
    const newcomer = await RawClient.attempt(pooler.port, { application_name: 'never seen' });
    expect(errorsOf(newcomer.greeting)).toMatchObject([refused]);
  } finally {
    await postgres.cluster.resume();
    postgres.admin = await RawClient.login(postgres.port);
  }
  await until(
    async () => (await RawClient.attempt(pooler.port, { application_name: 'back' })).status === 'I',
  );
  expect(await next.value('SHOW lock_timeout')).toBe('4s');
});
