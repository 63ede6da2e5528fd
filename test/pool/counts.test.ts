/** What the statistics say of a real pooler, read straight after the client has had its answer. */

import { expect, test } from 'vitest';
import { PoolCell } from '../../src/stats/counters.js';
import { extended, invoke, parse, query, sync } from '../support/messages.js';
import { startTestPooler, type TestPooler } from '../support/pooler.js';
import { usePostgres } from '../support/postgres.js';
import { until } from '../support/until.js';

const postgres = usePostgres('CREATE TABLE notes (n int); CREATE ROLE clerk');

const CLIENTS = 12;
const READ = 'SELECT $1::int';
const WRITE = 'INSERT INTO notes VALUES ($1)';

const start = (settings = {}) => startTestPooler(postgres, { settings });
const statementOf = ({ statistics }: TestPooler, text: string) =>
  statistics.statements().find((statement) => statement.text === text);
const nonZero = (counts: object = {}) =>
  Object.fromEntries(Object.entries(counts).filter(([, count]) => count > 0));

function figuresOf({ statistics }: TestPooler) {
  const { total } = statistics.snapshot();
  return {
    transactions: total.get(PoolCell.Transactions),
    queries: total.queries.count,
    calls: statistics.statements().reduce((sum, { calls }) => sum + calls, 0),
    errors: total.get(PoolCell.Errors),
    received: total.get(PoolCell.BytesReceived),
    sent: total.get(PoolCell.BytesSent),
  };
}

/** The writes of one client, each answered before the next; then its transactions, queries and errors. */
const KINDS: [string, Buffer[][], number, number, number][] = [
  ['simple read', [[query('SELECT 1')]], 1, 1, 0],
  ['simple write', [[query('INSERT INTO notes VALUES (1)')]], 1, 1, 0],
  ['several statements in one Query', [[query('SELECT 1; SELECT 2')]], 1, 1, 0],
  ['extended read', [[extended(READ, '1'), sync]], 1, 1, 0],
  ['extended write', [[extended(WRITE, '1'), sync]], 1, 1, 0],
  ['prepared read', [[invoke('read', '1'), sync]], 1, 1, 0],
  ['prepared write', [[invoke('write', '1'), sync]], 1, 1, 0],
  ['Parse alone', [[parse('', READ), sync]], 0, 0, 0],
  ['large result', [[query("SELECT repeat('x', 200000)")]], 1, 1, 0],
  ['pipeline, one Sync', [[invoke('write', '1'), invoke('read', '1'), extended(READ, '2'), sync]], 1, 3, 0],
  [
    'pipeline, a Sync each',
    [[invoke('write', '1'), sync, invoke('read', '1'), sync, query('SELECT 1')]],
    3,
    3,
    0,
  ],
  ['block', [[query('BEGIN')], [invoke('write', '1'), sync], [query('COMMIT')]], 1, 3, 0],
  ['empty block', [[query('BEGIN')], [query('COMMIT')]], 1, 2, 0],
  ['pipelined blocks', [['BEGIN', 'SELECT 1', 'COMMIT', 'BEGIN', 'ROLLBACK'].map(query)], 2, 5, 0],
  ['setting', [[query("SET work_mem = '5MB'")]], 1, 1, 0],
  ['failed read', [[query('SELECT 1 / 0')]], 1, 1, 1],
  ['failed Bind', [[invoke('read', 'x'), sync]], 1, 1, 1],
  ['failed Parse', [[extended('SELEC'), sync]], 1, 1, 1],
  ['failed block', ['BEGIN', 'SELECT 1 / 0', 'SELECT 1', 'ROLLBACK'].map((sql) => [query(sql)]), 1, 4, 2],
];

test('with 3 workers, the very next read is exact', async () => {
  const pooler = await start({ workers: 3, default_pool_size: 3 });
  const clients = await Promise.all(Array.from({ length: CLIENTS }, () => pooler.login()));
  await Promise.all(
    clients.map((client) => client.exchange(parse('read', READ), parse('write', WRITE), sync)),
  );
  const bytes = (way: 'bytesRead' | 'bytesWritten') =>
    clients.reduce((sum, { socket }) => sum + socket[way], 0);

  const play = async ([kind, writes, transactions, queries, errors]: (typeof KINDS)[number]) => {
    const before = figuresOf(pooler);
    const [written, read] = [bytes('bytesWritten'), bytes('bytesRead')];
    await Promise.all(
      clients.map(async (client) => {
        for (const messages of writes) await client.exchange(...messages);
      }),
    );
    expect.soft(figuresOf(pooler), kind).toEqual({
      transactions: before.transactions + CLIENTS * transactions,
      queries: before.queries + CLIENTS * queries,
      calls: before.calls + CLIENTS * queries,
      errors: before.errors + CLIENTS * errors,
      received: before.received + bytes('bytesWritten') - written,
      sent: before.sent + bytes('bytesRead') - read,
    });
  };

  await until(async () => {
    for (const kind of KINDS.filter(([name]) => name.endsWith('read'))) await play(kind);
    return pooler.statistics.snapshot().total.lanes.reads > 5 * CLIENTS;
  });
  expect(pooler.statistics.statements().some(({ laneCalls }) => laneCalls > 0)).toBe(true);
  for (let round = 0; round < 3; round++) for (const kind of KINDS) await play(kind);
});

test('a wait for a server is counted once, with its length', async () => {
  const pooler = await start({ default_pool_size: 1 });
  const [holder, waiter] = [await pooler.login(), await pooler.login()];
  await holder.rows('BEGIN; SELECT 1');
  const before = pooler.statistics.snapshot().total.waits;
  const startedAtMs = performance.now();
  const answer = waiter.rows('INSERT INTO notes VALUES (1)');
  await until(() => pooler.pool().longestWaitMs > 20);
  await holder.rows('COMMIT');
  await answer;
  const { count, totalMs } = pooler.statistics.snapshot().total.waits;
  expect(count - before.count).toBe(1);
  expect(totalMs - before.totalMs).toBeGreaterThan(20);
  expect(totalMs - before.totalMs).toBeLessThan(performance.now() - startedAtMs);
});

test('a pin is counted once, by its reason, against the statement that caused it', async () => {
  const pooler = await start();
  await pooler.controls.set('shared_listen', 'off');
  const causes = [
    ['temp objects', 'CREATE TEMP TABLE scratch AS SELECT 7'],
    ['held cursors', 'DECLARE c CURSOR WITH HOLD FOR SELECT 7'],
    ['SQL PREPARE', 'PREPARE p AS SELECT 7'],
    ['LISTEN', 'LISTEN news'],
    ['advisory locks', 'SELECT pg_advisory_lock(7)'],
  ];
  for (const [reason, sql] of causes) {
    const client = await pooler.login();
    for (const each of ['BEGIN', 'SELECT 1', sql, 'SELECT 2', 'COMMIT', 'SELECT 3']) await client.rows(each);
    expect(nonZero(statementOf(pooler, sql.replace('7', '?'))?.pins)).toEqual({ [reason]: 1 });
  }
  expect(nonZero(pooler.statistics.snapshot().total.pins)).toEqual(
    Object.fromEntries(causes.map(([reason]) => [reason, 1])),
  );
  const pins = (await pooler.overview()).pinned.flatMap(({ pins }) => pins);
  expect(pins.map(({ reason, statement }) => [reason, statement]).sort()).toEqual(
    causes.map(([reason, sql]) => [reason, sql.replace('7', '?')]).sort(),
  );
});

test('no literal or comment is left in a statement', async () => {
  const pooler = await start();
  const client = await pooler.login();
  const unreadable = '(a statement whose literals cannot be told from the rest)';
  const texts = [
    ['SELECT 77, 7.7, 77., .77, 7e7, 7.7E-7, -77', 'SELECT ?, ?, ?, .?, ?, ?, -?'],
    ['SELECT 0x77, 0o77, 0b11, 7_777, 7_7.7_7', 'SELECT ?, ?, ?, ?, ?'],
    ["SELECT 'secret', 'sec''ret', E'sec\\'ret', 'sec'\n'ret', 'sécret'", 'SELECT ?, ?, E?, ?, ?'],
    ["SELECT U&'secret', B'11', X'77', date '1977-07-07'", 'SELECT U&?, B?, X?, date ?'],
    ['SELECT $$secret$$, $a$ $$ secret $a$', 'SELECT ?, ?'],
    ['/* secret /* secret */ secret */ SELECT\n\tn -- secret\nFROM notes', 'SELECT n FROM notes'],
    ["ALTER ROLE clerk PASSWORD 'secret'", 'ALTER ROLE clerk PASSWORD ?'],
    ["DO $$ BEGIN PERFORM 'secret'; END $$", 'DO ?'],
    ['INSERT INTO notes VALUES (77), (78), (79)', 'INSERT INTO notes VALUES (?)'],
    ['SELECT $1 AS "Größe 2", 77 AS n2', 'SELECT $1 AS "Größe 2", ? AS n2'],
    ["SELEC 'secret'", 'SELEC ?'],
    ["SELECT 'secret", unreadable],
  ];
  for (const [sql] of texts) await client.exchange(query(sql));
  expect(
    pooler.statistics
      .statements()
      .map(({ text }) => text)
      .sort(),
  ).toEqual(texts.map(([, text]) => text).sort());
});

test('a statement says why it could not use a lane', async () => {
  const pooler = await start();
  const client = await pooler.login();
  const expectObstacle = async (sql: string, obstacle: string, ahead: Buffer[] = []) => {
    await client.exchange(...ahead, query(sql));
    expect.soft(nonZero(statementOf(pooler, sql)?.obstacles), sql).toEqual({ [obstacle]: 1 });
  };
  await expectObstacle('DELETE FROM notes', 'may write');
  await expectObstacle('SELECT pg_backend_pid()', 'locks rows or depends on its backend');
  await expectObstacle('SELECT pg_advisory_unlock_all()', 'may change the session');
  await expectObstacle('SELECT unheard_of()', 'reaches code or a catalog that is not known');
  // The first read of a table waits for a lookup, and so for what is ahead of it.
  await client.rows('TABLE notes');
  await expectObstacle('SELECT n AS behind FROM notes', 'pipelined', [query('DELETE FROM notes')]);
  await expectObstacle('BEGIN', 'not a single SELECT');
  await expectObstacle('SELECT n AS inside FROM notes', 'in a transaction');
  await client.rows('COMMIT; SELECT pg_advisory_lock(1)');
  await expectObstacle('SELECT n AS pinned FROM notes', 'its client is pinned');
});

test('entries go with their pool, and their counts stay', async () => {
  const pooler = await startTestPooler(postgres, {
    databases: { kept: 'dbname=postgres', '*': '' },
    settings: { server_idle_timeout: 0.05 },
  });
  const clients = [await pooler.login({ database: 'kept' }), await pooler.login()];
  for (const client of clients) await client.rows('SELECT 1');
  expect(
    pooler.statistics
      .statements()
      .map(({ database }) => database)
      .sort(),
  ).toEqual(['kept', 'postgres']);
  for (const client of clients) client.vanish();
  await until(() => pooler.pools().length === 0);
  const { hosts, departed, overflow } = pooler.statistics.snapshot();
  expect([hosts, [...departed.keys()]]).toEqual([[], ['kept']]);
  expect([departed.get('kept')?.queries.count, overflow.queries.count]).toEqual([1, 1]);
  expect(pooler.statistics.statements()).toMatchObject([{ text: undefined, calls: 2 }]);
});
