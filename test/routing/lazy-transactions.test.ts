/** A lazy block says what a direct connection says, and has a server only when it must. */

import { describe, expect, test } from 'vitest';
import { PoolCell } from '../../src/stats/counters.js';
import { Dice } from '../fidelity/random-moves.js';
import { openConsole, show } from '../support/console.js';
import { bind, execute, extended, invoke, parse, query, sync } from '../support/messages.js';
import { type PoolerOptions, startTestPooler, type TestPooler } from '../support/pooler.js';
import { usePostgres } from '../support/postgres.js';
import { RawClient } from '../support/raw-client.js';
import { errorsOf, transcribe } from '../support/transcript.js';
import { until } from '../support/until.js';

const postgres = usePostgres(`
  CREATE ROLE clerk;
  CREATE ROLE guest LOGIN;
  CREATE ROLE careful LOGIN;
  ALTER ROLE careful SET default_transaction_isolation = 'repeatable read';
  CREATE TABLE items AS SELECT n FROM generate_series(1, 9) n;
  CREATE TABLE notes (note text);
  CREATE VIEW small_items AS SELECT n FROM items WHERE n < 5;
  CREATE VIEW dated AS SELECT current_date > '2000-01-01' AS late;
  CREATE VIEW dumped AS SELECT ('now'::text)::date > '2000-01-01' AS late;
  CREATE TABLE parts (n int) PARTITION BY LIST (n);
  CREATE TABLE part_1 PARTITION OF parts FOR VALUES IN (1);
  CREATE TABLE part_2 PARTITION OF parts FOR VALUES IN (2);
  CREATE TABLE part_3 PARTITION OF parts FOR VALUES IN (3);
  CREATE FUNCTION item_count() RETURNS bigint STABLE LANGUAGE plpgsql AS $$ BEGIN RETURN (SELECT count(*) FROM items); END $$;
  CREATE VIEW mine AS SELECT current_user AS who;
  CREATE SCHEMA other CREATE TABLE items (n int);
  GRANT SELECT ON ALL TABLES IN SCHEMA public TO PUBLIC;
`);

const READ = 'SELECT count(*) FROM items';
const LOOK = `SELECT current_user, nullif(current_setting('shop.tenant', true), ''), current_setting('work_mem'),
  current_setting('application_name'), to_timestamp(0), (SELECT count(*) FROM items)`;

const start = (settings = {}, options: PoolerOptions = {}) =>
  startTestPooler(postgres, {
    secrets: { postgres: '', guest: '', careful: '' },
    settings: { default_pool_size: 3, lazy_transactions: 'on', ...settings },
    ...options,
  });
const count = (pooler: TestPooler, cell: number) => pooler.statistics.snapshot().total.get(cell);
const whole = (sql: string, ...values: (string | null)[]) => Buffer.concat([extended(sql, ...values), sync]);
const isReal = async (pooler: TestPooler) =>
  (await pooler.controls.clients()).some(({ link }) => link !== undefined);
const failureOf = async (client: RawClient) => errorsOf(await client.readToEnd())[0];

/** From this step on, the block has a server. */
const REAL = Symbol('real');
type Step = string | Buffer | typeof REAL;

/** Plays the steps in a block, directly and through the pooler, and then looks at what is left. */
async function compare(pooler: TestPooler, form: typeof query, steps: readonly Step[], user = 'postgres') {
  const [client, direct] = [await pooler.login({ user }), await RawClient.login(postgres.port, { user })];
  let real = false;
  for (const step of [...steps, 'ROLLBACK', LOOK]) {
    if (step === REAL) {
      real = true;
      continue;
    }
    const bytes = typeof step === 'string' ? form(step) : step;
    const label = bytes.toString('latin1');
    expect(transcribe(await client.exchange(bytes)), label).toEqual(transcribe(await direct.exchange(bytes)));
    if (client.status !== 'I' && !label.includes('BEGIN')) expect(await isReal(pooler), label).toBe(real);
  }
  for (const each of [client, direct]) each.vanish();
}

const SET_TENANT = `SELECT set_config('shop.tenant', $1, true)`;
const BLOCKS: Record<string, readonly Step[]> = {
  reads: ['BEGIN', READ, 'TABLE mine', 'TABLE small_items', 'COMMIT', 'START TRANSACTION', READ, 'END'],
  'local values': [
    'BEGIN',
    `SET LOCAL shop.tenant = 'it''s é'`,
    'SET LOCAL work_mem = 8192',
    `SET LOCAL TIME ZONE 'Asia/Kabul'`,
    `SET LOCAL application_name = 'till'`,
    LOOK,
    'SET LOCAL search_path = other, "$user"',
    'SET LOCAL shop.tenant = 007',
    LOOK,
    'SET LOCAL ROLE clerk',
    'SELECT current_user',
    'COMMIT',
  ],
  set_config: [
    'BEGIN',
    `SELECT set_config('shop.tenant', 42::text, true), set_config('work_mem', '8192', 'on') AS memory`,
    LOOK,
    whole(
      `SELECT set_config($1, $2::text, $3), pg_catalog.set_config('role', $4, true)`,
      'Shop.Tenant',
      'ø',
      't',
      'clerk',
    ),
    LOOK,
    Buffer.concat([parse('', SET_TENANT, [1043]), bind('', ['b'], { binary: true }), execute(), sync]),
    LOOK,
    REAL,
    'SHOW shop.tenant',
    LOOK,
  ],
  savepoints: [
    'BEGIN',
    `SET LOCAL shop.tenant = 'a'`,
    'SAVEPOINT one',
    `SET LOCAL TimeZone = 'America/Lima'`,
    'SAVEPOINT "Two"',
    `SET LOCAL shop.tenant = 'b'`,
    'SAVEPOINT one',
    'RELEASE "Two"',
    LOOK,
    'ROLLBACK TO one',
    LOOK,
    `SET LOCAL shop.tenant = 'c'`,
    REAL,
    `INSERT INTO notes VALUES ('x') RETURNING current_setting('shop.tenant')`,
    'ROLLBACK TO one',
    LOOK,
    'RELEASE "Two"',
  ],
  'a failed read': [
    'BEGIN',
    READ,
    'SAVEPOINT s',
    REAL,
    'SELECT 1 / (n - 3) FROM items',
    READ,
    'ROLLBACK TO s',
    READ,
  ],
  'a read that times out': [
    'BEGIN',
    'SAVEPOINT s',
    `SET LOCAL TimeZone = 'America/Lima'`,
    'SET LOCAL statement_timeout = 300',
    'SELECT pg_sleep(60)',
    'ROLLBACK TO s',
    LOOK,
    'SET LOCAL statement_timeout = 300',
    'SELECT pg_sleep(60)',
    REAL,
    READ,
    'COMMIT',
  ],
  'a reply too large to keep': [
    'BEGIN',
    `SELECT repeat('x', 300000) FROM items`,
    'SAVEPOINT s',
    `SELECT repeat('x', 300000), 1 / (n - 8) FROM items`,
    'ROLLBACK TO s',
    READ,
  ],
  'READ ONLY': ['BEGIN READ ONLY', READ, REAL, `INSERT INTO notes VALUES ('x')`],
  'SET TRANSACTION': [
    'BEGIN',
    READ,
    'SET TRANSACTION READ ONLY, ISOLATION LEVEL READ COMMITTED',
    REAL,
    'DELETE FROM notes',
  ],
  'a level that comes too late': [
    'BEGIN',
    'SAVEPOINT s',
    READ,
    'ROLLBACK TO s',
    'RELEASE s',
    REAL,
    'SET TRANSACTION ISOLATION LEVEL SERIALIZABLE',
  ],
  'a level that comes in time': [
    'BEGIN',
    `SET LOCAL work_mem = '1MB'`,
    REAL,
    'SET TRANSACTION ISOLATION LEVEL SERIALIZABLE',
    READ,
  ],
  'a level that is only called otherwise': [
    'BEGIN ISOLATION LEVEL READ UNCOMMITTED',
    READ,
    REAL,
    'SET TRANSACTION ISOLATION LEVEL READ COMMITTED',
  ],
  'a moment in a local value': [
    'BEGIN',
    `SET LOCAL shop.as_of = 'now'`,
    REAL,
    `SELECT current_setting('shop.as_of')::date > '2000-01-01'`,
  ],
  'a portal that is used after its Sync': [
    'BEGIN',
    whole(SET_TENANT, 'a'),
    whole('SELECT n FROM items WHERE n < $1', '3'),
    REAL,
    Buffer.concat([execute(), sync]),
  ],
  'a higher level': ['BEGIN ISOLATION LEVEL REPEATABLE READ', REAL, READ],
};

const FOR_A_SERVER = [
  `${READ} WHERE now() IS NOT NULL`,
  `SELECT current_timestamp > '2000-01-01'`,
  `SELECT 'today'::date > '2000-01-01'`,
  whole(`SELECT $1::timestamptz > '2000-01-01'`, 'now'),
  'TABLE dated',
  'TABLE dumped',
  'TABLE items FOR SHARE',
  'LOCK items IN SHARE MODE',
  'DECLARE c CURSOR FOR TABLE items',
  Buffer.concat([parse('', 'TABLE items'), bind(''), execute('', 2), sync]),
  `SET shop.tenant = 'lasting'`,
  `SELECT set_config('shop.tenant', 'lasting', false)`,
  `SELECT set_config('shop.tenant', 1, true)`,
  whole(SET_TENANT, null),
  whole(SET_TENANT, 'a', 'b'),
  whole(SET_TENANT, 'a\0'),
  Buffer.concat([parse('', SET_TENANT, [23]), invoke('', '1'), sync]),
  `SET LOCAL work_mem = 'plenty'`,
  `SET LOCAL no_such_setting = 1`,
  `SET LOCAL application_name = '${'x'.repeat(70)}'`,
  `SAVEPOINT ${'s'.repeat(70)}`,
  'RELEASE missing',
  'ROLLBACK TO missing',
  'COMMIT AND CHAIN',
];

describe.each([
  ['simple', query],
  ['extended', whole],
] as const)('%s protocol', (_, form) => {
  test('blocks get what they get directly, and a server only when they must', async () => {
    const pooler = await start();
    for (const steps of Object.values(BLOCKS)) await compare(pooler, form as typeof query, steps);
  });
});

test('whatever is not known to be harmless makes a block real, with its local values', async () => {
  const pooler = await start();
  for (const step of FOR_A_SERVER)
    await compare(pooler, query, ['BEGIN', `SET LOCAL shop.tenant = 'a'`, READ, REAL, step, LOOK]);
});

test('prepared statements of every kind leave a block lazy', async () => {
  const texts = ['BEGIN', SET_TENANT, LOOK, 'COMMIT'];
  const prepare = Buffer.concat([...texts.map((sql, at) => parse(`s${at}`, sql)), sync]);
  const runs = texts.map((sql, at) =>
    Buffer.concat([invoke(`s${at}`, ...(sql === SET_TENANT ? ['a'] : [])), sync]),
  );
  await compare(await start(), query, [prepare, ...runs]);
});

test('a local value does not change the meaning of a statement that was prepared before it', async () => {
  const run = Buffer.concat([invoke('s'), sync]);
  const prepare = Buffer.concat([parse('s', 'SELECT count(*) FROM items WHERE nullif(n, 1) = NULL'), sync]);
  const pooler = await start({ default_pool_size: 2 });
  const [client, direct] = [await pooler.login(), await RawClient.login(postgres.port)];
  const play = async (...steps: (string | Buffer)[]) => {
    for (const bytes of steps.map((step) => (typeof step === 'string' ? query(step) : step)))
      expect(transcribe(await client.exchange(bytes))).toEqual(transcribe(await direct.exchange(bytes)));
  };
  await play(prepare, run);
  // This takes the server that has the statement.
  await (await pooler.login()).rows('BEGIN; SELECT');
  await play('BEGIN', 'SET LOCAL transform_null_equals = on', run, 'COMMIT', run);
  direct.vanish();
});

test('DDL does not wait for its own block', async () => {
  const client = await (await start()).login();
  for (const sql of ['BEGIN', 'TABLE parts', 'ALTER TABLE parts ADD extra int', 'ROLLBACK'])
    expect(errorsOf(await client.exchange(whole(sql)))).toEqual([]);
});

test('a block goes on though a table that it has read is gone', async () => {
  await postgres.admin.rows('CREATE TABLE brief (n int)');
  const client = await (await start()).login();
  for (const sql of ['BEGIN', 'TABLE brief', `SET LOCAL shop.tenant = 'a'`, READ]) await client.rows(sql);
  await postgres.admin.rows('DROP TABLE brief');
  expect(await client.value(`INSERT INTO notes VALUES ('x') RETURNING current_setting('shop.tenant')`)).toBe(
    'a',
  );
  expect(
    await client.value(
      `SELECT count(*) FROM pg_locks WHERE relation = 'items'::regclass AND pid = pg_backend_pid()`,
    ),
  ).toBe('1');
});

test('a block that has written holds the locks of the partitions that it has read', async () => {
  await compare(await start(), query, [
    'BEGIN',
    ...['1', '3'].map((n) => whole('SELECT * FROM parts WHERE n = $1', n)),
    REAL,
    `INSERT INTO notes VALUES ('x')`,
    `SELECT relname FROM pg_locks JOIN pg_class ON oid = relation WHERE relname ~ '^part' AND pid = pg_backend_pid() ORDER BY 1`,
  ]);
});

test('a BEGIN with the first read behind it, as JDBC and Npgsql send it, leaves a block lazy', async () => {
  const commit = Buffer.concat([parse('', 'COMMIT'), bind(''), execute('', 1), sync]);
  const pooler = await start();
  for (const begin of [query('BEGIN'), extended('BEGIN')]) {
    const block = (sql: string) => Buffer.concat([begin, whole(sql)]);
    await compare(pooler, query, [
      block(READ),
      READ,
      commit,
      block('SELECT 1 / 0'),
      REAL,
      READ,
      commit,
      block('DELETE FROM notes'),
    ]);
  }
  expect(count(pooler, PoolCell.LazyTransactions)).toBe(2);
});

test('random blocks match direct ones', async () => {
  const pooler = await start();
  const moves = [
    ...['BEGIN', 'BEGIN', 'BEGIN READ ONLY', 'COMMIT', 'ROLLBACK', LOOK, LOOK, LOOK, READ],
    ...['a', 'b'].flatMap((name) => [
      `SAVEPOINT ${name}`,
      `SAVEPOINT ${name}`,
      `RELEASE ${name}`,
      `ROLLBACK TO ${name}`,
    ]),
    ...['a', 'b'].flatMap((name) => [
      `SET LOCAL shop.tenant = ${name}`,
      `SELECT set_config('application_name', '${name}', true)`,
    ]),
    ...[
      `SET LOCAL TimeZone = 'Asia/Kabul'`,
      'SET LOCAL ROLE clerk',
      'SET LOCAL ROLE NONE',
      `SET LOCAL search_path = other`,
    ],
    ...[`SET shop.tenant = 'c'`, `SET LOCAL work_mem = '2MB'`, 'SELECT 1 / 0', 'DELETE FROM public.notes'],
  ];
  for (let seed = 1; seed <= Number(process.env.PGTETHER_SEEDS ?? 2); seed++) {
    const dice = new Dice(seed);
    const [client, direct] = [await pooler.login(), await RawClient.login(postgres.port)];
    const sent: string[] = [];
    while (sent.length < 400) {
      sent.push(
        client.status === 'T' || dice.below(3) === 0
          ? dice.pick(moves)
          : client.status === 'I'
            ? 'BEGIN'
            : 'END',
      );
      const bytes = dice.pick([query, whole])(sent.at(-1) as string);
      const replies = transcribe(await client.exchange(bytes));
      expect(replies, `seed ${seed}: ${sent.slice(-12).join('; ')}`).toEqual(
        transcribe(await direct.exchange(bytes)),
      );
    }
    for (const each of [client, direct]) each.vanish();
  }
  expect(count(pooler, PoolCell.LazyTransactions)).toBeGreaterThan(10);
});

test('many open blocks leave the only server free, and each read sees the latest commit', async () => {
  const pooler = await start({ default_pool_size: 1 });
  const [writer, ...readers] = await Promise.all(Array.from({ length: 9 }, () => pooler.login()));
  await writer.rows('DELETE FROM notes');
  for (const reader of readers) await reader.rows('BEGIN');
  for (const expected of ['0', '1']) {
    for (const reader of readers) expect(await reader.value('SELECT count(*) FROM notes')).toBe(expected);
    await writer.rows(`INSERT INTO notes VALUES ('x')`);
  }
  await writer.rows('BEGIN; DELETE FROM notes');
  for (const reader of readers) await reader.rows('COMMIT');
  expect(count(pooler, PoolCell.LazyTransactions)).toBe(readers.length);
});

test("a role's default level, and a role that has been taken away, count", async () => {
  const pooler = await start();
  await compare(pooler, query, ['BEGIN', REAL, READ], 'careful');
  await compare(pooler, query, ['BEGIN ISOLATION LEVEL READ COMMITTED', READ], 'careful');
  const owner = await pooler.login();
  await owner.rows('GRANT clerk TO guest');
  await compare(pooler, query, ['BEGIN', 'SET LOCAL ROLE clerk', LOOK], 'guest');
  await owner.rows('REVOKE clerk FROM guest');
  await compare(pooler, query, ['BEGIN', REAL, 'SET LOCAL ROLE clerk'], 'guest');
});

test.each([
  ['for the database', { databases: { postgres: 'lazy_transactions=on' } }, 1],
  ['for the user', { users: { postgres: 'lazy_transactions=on' } }, 1],
  [
    'but not for the user',
    { databases: { postgres: 'lazy_transactions=on' }, users: { postgres: 'lazy_transactions=off' } },
    0,
  ],
])('it can be on %s, and is estimated where it is off', async (_, options, lazy) => {
  const pooler = await start({ lazy_transactions: 'off', admin_users: 'postgres' }, options);
  const client = await pooler.login();
  for (const middle of [READ, 'DELETE FROM notes', 'SELECT now()'])
    for (const sql of ['BEGIN', `SET LOCAL shop.tenant = 'a'`, middle, 'COMMIT']) await client.rows(sql);
  expect(await show(await openConsole(pooler), 'LAZY')).toContainEqual({
    database: 'postgres',
    xact_count: '3',
    lazy_count: `${lazy}`,
    would_be_lazy_count: `${1 - lazy}`,
    lazy_percent: `${33 * lazy}`,
    would_be_lazy_percent: `${33 * (1 - lazy)}`,
  });
});

test('a cancel fails the block, and ROLLBACK TO recovers it', async () => {
  const pooler = await start();
  const client = await pooler.login();
  for (const sql of ['BEGIN', `SET LOCAL shop.tenant = 'a'`, 'SAVEPOINT s', `SET LOCAL shop.tenant = 'b'`])
    await client.rows(sql);
  client.send(query('SELECT pg_sleep(60)'));
  await postgres.untilBackends(1, `wait_event = 'PgSleep'`);
  await client.cancel();
  expect([errorsOf(await client.read())[0]?.C, client.status]).toEqual(['57014', 'E']);
  await postgres.untilBackends(0, `wait_event = 'PgSleep'`);
  await client.rows('ROLLBACK TO s');
  expect([await client.value(`SELECT current_setting('shop.tenant')`), await isReal(pooler)]).toEqual([
    'a',
    false,
  ]);
});

test.each([
  ['idle transaction timeout', { idle_transaction_timeout: 0.5 }, READ],
  ['transaction timeout', { transaction_timeout: 1 }, READ],
  ['transaction timeout', { transaction_timeout: 1 }, 'DELETE FROM notes'],
  [
    'terminating connection due to idle-in-transaction timeout',
    {},
    'SET LOCAL idle_in_transaction_session_timeout = 300',
  ],
])('%s, with %j, after %s', async (message, settings, sql) => {
  const client = await (await start(settings)).login();
  for (const each of [READ, 'BEGIN', sql]) await client.rows(each);
  expect((await failureOf(client))?.M).toBe(message);
});

test.for([READ, 'DELETE FROM notes'])(
  "PostgreSQL's transaction_timeout ends a block after %s",
  async (sql, { skip }) => {
    if (Number(await postgres.admin.value('SHOW server_version_num')) < 170_000)
      skip('it is new in PostgreSQL 17');
    const client = await (await start()).login({ transaction_timeout: '1500' });
    for (const each of ['BEGIN', sql]) await client.rows(each);
    expect((await failureOf(client))?.C).toBe('25P04');
  },
);

test("a block can turn PostgreSQL's transaction_timeout off", async ({ skip }) => {
  if (Number(await postgres.admin.value('SHOW server_version_num')) < 170_000)
    skip('it is new in PostgreSQL 17');
  const client = await (await start()).login({ transaction_timeout: '1500' });
  for (const sql of ['BEGIN', READ]) await client.rows(sql);
  expect(await client.value('SHOW transaction_timeout')).toBe('1500ms');
  for (const sql of ['SET LOCAL transaction_timeout = 0', 'SELECT pg_sleep(2)', 'COMMIT'])
    await client.rows(sql);
});

test.each([
  ['SELECT * FROM parts WHERE n = 2', 'part_2'],
  ['SELECT item_count()', 'items'],
])('after %s, DDL on %s waits', async (read, table) => {
  const pooler = await start();
  const [reader, migrator] = [await pooler.login(), await pooler.login()];
  for (const sql of ['BEGIN', read]) await reader.rows(sql);
  expect(await isReal(pooler)).toBe(false);
  await migrator.rows(`SET lock_timeout = '50ms'`);
  expect(
    errorsOf(await migrator.exchange(query(`ALTER TABLE ${table} ALTER n SET STORAGE PLAIN`)))[0]?.C,
  ).toBe('55P03');
});

describe.each([1, 2])('DDL through a pooler with %i workers', (workers) => {
  /** Each has begun a block and run this in it. Several, so that every worker has one. */
  async function readersOf(pooler: TestPooler, sql: string) {
    const readers = await Promise.all([1, 2, 3, 4].map(() => pooler.login()));
    for (const reader of readers) for (const each of ['BEGIN', sql]) await reader.rows(each);
    return readers;
  }

  test('waits for the blocks that have read its tables, and for no others', async () => {
    const pooler = await start({ workers, default_pool_size: 6 });
    const migrator = await pooler.login();
    await migrator.rows(`SET lock_timeout = '50ms'`);
    const statements = [
      'ALTER TABLE items ADD extra int',
      'TRUNCATE items',
      'DROP VIEW small_items',
      'DO $$ BEGIN LOCK items; END $$',
    ];
    for (const sql of statements) {
      await until(async () => {
        const readers = await readersOf(pooler, 'TABLE small_items');
        // Until the last statement's claim has lapsed, they are real from the start.
        const lazy = !(await isReal(pooler));
        await migrator.rows('TRUNCATE notes');
        expect(await isReal(pooler)).toBe(!lazy);
        expect(errorsOf(await migrator.exchange(query(sql)))[0]?.C, sql).toBe('55P03');
        for (const reader of readers) await reader.rows('COMMIT');
        return lazy;
      });
    }
  });

  test('waits for a block that has since written, and goes on when that ends', async () => {
    const pooler = await start({ workers, default_pool_size: 6 });
    const [reader, migrator] = [await pooler.login(), await pooler.login()];
    for (const sql of ['BEGIN', READ, 'DELETE FROM notes']) await reader.rows(sql);
    const done = migrator.rows('ALTER TABLE items ALTER n DROP NOT NULL');
    await postgres.untilBackends(1, `wait_event = 'relation'`);
    expect(await reader.value(READ)).toBe('9');
    await reader.rows('COMMIT');
    await done;
  });
});

test('DDL leaves the only server to the block that it waits for', async () => {
  const pooler = await start({ default_pool_size: 1 });
  const [reader, migrator] = [await pooler.login(), await pooler.login()];
  for (const sql of ['BEGIN', READ]) await reader.rows(sql);
  const done = migrator.rows('ALTER TABLE items ALTER n DROP NOT NULL');
  await postgres.untilBackends(1, `state = 'idle in transaction'`);
  expect(await reader.value(READ)).toBe('9');
  await reader.rows('COMMIT');
  await done;
});

test('DDL that has the only server can be cancelled, and in the end fails the blocks that need it', async () => {
  const pooler = await start({ default_pool_size: 1 });
  const [migrator, ...readers] = await Promise.all([1, 2, 3, 4].map(() => pooler.login()));
  const [reader, writer, finished] = readers;
  for (const client of readers)
    for (const sql of ['BEGIN', 'SET LOCAL ROLE clerk', READ, 'SAVEPOINT s']) await client.rows(sql);
  for (const sql of ['BEGIN', 'DELETE FROM notes', 'SAVEPOINT s']) await migrator.rows(sql);
  migrator.send(query('LOCK items'));
  await until(() => pooler.pool().waiting === readers.length);
  const written = writer.exchange(whole('DELETE FROM notes'));
  await migrator.cancel();
  expect(errorsOf(await migrator.read())[0]?.C).toBe('57014');
  await migrator.rows('ROLLBACK TO s');
  await migrator.rows('LOCK items');
  expect([errorsOf(await written)[0]?.C, writer.status]).toEqual(['40001', 'E']);
  await finished.rows('COMMIT');
  await migrator.rows('COMMIT');
  expect([errorsOf(await reader.exchange(query(READ)))[0]?.C, reader.status]).toEqual(['40001', 'E']);
  expect(errorsOf(await reader.exchange(query(READ)))[0]?.C).toBe('25P02');
  for (const client of [reader, writer]) {
    await client.rows('ROLLBACK TO s');
    expect(await client.value('SELECT current_user')).toBe('clerk');
    expect(await client.value('SHOW role')).toBe('clerk');
    await client.rows('ROLLBACK');
    expect(await client.value('SELECT current_user')).toBe('postgres');
  }
});

test('a block that DDL waits for gets a server beyond its cap', async () => {
  const pooler = await start({ admin_users: 'postgres' });
  const [reader, migrator] = [await pooler.login(), await pooler.login()];
  await (await openConsole(pooler)).rows('SET USER postgres max_servers=1');
  for (const sql of ['BEGIN', READ]) await reader.rows(sql);
  for (const sql of ['BEGIN', 'DELETE FROM notes']) await migrator.rows(sql);
  const done = migrator.rows('LOCK items');
  await postgres.untilBackends(1, `wait_event = 'relation'`);
  expect(await reader.value(READ)).toBe('9');
  await reader.rows('COMMIT');
  await done;
  await migrator.rows('COMMIT');
});

test('DDL that has the only server goes on when the block that it waits for ends', async () => {
  const pooler = await start({ default_pool_size: 1 });
  const [reader, migrator] = [await pooler.login(), await pooler.login()];
  for (const sql of ['BEGIN', READ]) await reader.rows(sql);
  for (const sql of ['BEGIN', 'DELETE FROM notes']) await migrator.rows(sql);
  const done = migrator.rows('LOCK items');
  await until(() => pooler.pool().waiting === 1);
  await reader.rows('COMMIT');
  await done;
  await migrator.rows('COMMIT');
  expect(await reader.value(READ)).toBe('9');
});

test('a block and a migration that wait for each other are in a deadlock that the server sees', async () => {
  const pooler = await start();
  const [reader, migrator] = [await pooler.login(), await pooler.login()];
  for (const sql of ['BEGIN', READ]) await reader.rows(sql);
  for (const sql of ['BEGIN', 'LOCK notes']) await migrator.rows(sql);
  const replies = await Promise.all([
    reader.exchange(query('TABLE notes')),
    migrator.exchange(query('LOCK items')),
  ]);
  expect(errorsOf(replies.flat()).map(({ C }) => C)).toEqual(['40P01']);
});
