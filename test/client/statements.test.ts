/** A statement that has run before gives what it would give the first time. */

import { describe, expect, test } from 'vitest';
import { startTestPooler } from '../support/pooler.js';
import { usePostgres } from '../support/postgres.js';
import { open, outcomes, value } from './clients.js';

const postgres = usePostgres();

/** A server begins to consider a generic plan at the sixth execution. */
const RUNS = 7;

const returning = (signature, body) =>
  `CREATE FUNCTION ${signature} RETURNS text LANGUAGE sql AS $$ SELECT (${body})::text $$`;

/** `ddl` is run by another session, and `own` by the same one, in ways that the server does not report. */
const CHANGES = {
  'a function that is replaced by one of another type': {
    setup: `CREATE TABLE stored (v float8);
      CREATE FUNCTION put(real) RETURNS float8 LANGUAGE sql AS 'INSERT INTO stored VALUES ($1) RETURNING v'`,
    text: 'SELECT put($1)',
    values: [1234567.89],
    ddl: `DROP FUNCTION put;
      CREATE FUNCTION put(float8) RETURNS float8 LANGUAGE sql AS 'INSERT INTO stored VALUES ($1) RETURNING v'`,
    rows: [{ put: 1234567.875 }, { put: 1234567.89 }],
  },
  'a new overload that fits better': {
    setup: returning('f(float8)', `'float8'`),
    text: 'SELECT f(1)',
    ddl: returning('f(int)', `'int'`),
    rows: [{ f: 'float8' }, { f: 'int' }],
  },
  'the type of a column that is compared': {
    setup: 'CREATE TABLE t AS SELECT 0.1::real AS v',
    text: 'SELECT v = $1 AS equal FROM t',
    values: ['0.1000000001'],
    ddl: 'ALTER TABLE t ALTER v TYPE float8',
    rows: [{ equal: true }, { equal: false }],
  },
  'the type of a column that is written': {
    setup: 'CREATE TABLE t (v int)',
    text: 'INSERT INTO t VALUES ($1) RETURNING v::text',
    values: ['007'],
    ddl: 'ALTER TABLE t ALTER v TYPE text',
    rows: [{ v: '7' }, { v: '007' }],
  },
  'the columns of the result': {
    setup: 'CREATE TABLE t AS SELECT 1 AS n',
    text: 'SELECT * FROM t',
    ddl: 'ALTER TABLE t ALTER n TYPE text, ADD m int',
    rows: [{ n: 1 }, { n: '1', m: null }],
  },
  'a new table that comes earlier in the search_path': {
    setup: `CREATE TABLE later.t AS SELECT 'later' AS v`,
    text: 'SELECT v FROM t',
    ddl: `CREATE TABLE t AS SELECT 'earlier' AS v`,
    rows: [{ v: 'later' }, { v: 'earlier' }],
  },
  'labels of an enum that change places': {
    setup: `CREATE TYPE e AS ENUM ('a', 'b')`,
    text: `SELECT 'a'::e AS v`,
    ddl: `ALTER TYPE e RENAME VALUE 'a' TO 'c'; ALTER TYPE e RENAME VALUE 'b' TO 'a'`,
    rows: [{ v: 'a' }, { v: 'a' }],
  },
  'an immutable function that a generic plan would have folded': {
    setup: `CREATE TABLE t AS SELECT 'old' AS v; ${returning('f()', 'SELECT v FROM t')} IMMUTABLE`,
    text: 'SELECT f()',
    ddl: `UPDATE t SET v = 'new'`,
    rows: [{ f: 'old' }, { f: 'new' }],
  },
  'the search_path': {
    setup: `${returning('f(int)', '$1')}; ${returning('later.f(text)', '$1')}; SET search_path = earlier`,
    text: 'SELECT f($1)',
    values: ['007'],
    own: `SELECT set_config('search_path', 'later', false)`,
    rows: [{ f: '7' }, { f: '007' }],
  },
  'the role': {
    setup: `${returning('f(int)', '$1')}; ${returning('later.f(text)', '$1')};
      DROP ROLE IF EXISTS later; CREATE ROLE later SUPERUSER; SET search_path = "$user", earlier`,
    text: 'SELECT f($1)',
    values: ['007'],
    own: `SELECT set_config('role', 'later', false)`,
    rows: [{ f: '7' }, { f: '007' }],
  },
  'the time zone of a literal': {
    setup: `SET TIME ZONE 'UTC'`,
    text: `SELECT timestamptz '2020-01-01 12:00' AS t`,
    own: `SELECT set_config('TimeZone', 'Asia/Tokyo', false)`,
    rows: [{ t: new Date('2020-01-01T12:00Z') }, { t: new Date('2020-01-01T03:00Z') }],
  },
  'a setting of the parser': {
    setup: '',
    text: 'SELECT NULL::int = NULL AS v',
    own: `SELECT set_config('transform_null_equals', 'on', false)`,
    rows: [{ v: null }, { v: true }],
  },
};

const WAYS = {
  query: (client, text) => (values) => client.query(text, values),
  prepare: async (client, text) => (await client.prepare(text)).execute,
  'a pipeline in a transaction': (client, text) => async (values) =>
    client
      .transaction((on) => on.pipeline((pipeline) => [pipeline.query(text, values)]))
      .then(([one]) => one),
};

describe.each(Object.keys(WAYS))('a statement that is run by %s', (way) => {
  test.each(Object.keys(CHANGES))('follows %s', async (name) => {
    const { setup, text, values, ddl, own, rows } = CHANGES[name];
    const client = await open(postgres);
    await client.script(`DROP SCHEMA IF EXISTS earlier, later CASCADE; CREATE SCHEMA earlier; CREATE SCHEMA later;
      SET search_path = earlier, later; ${setup}`);
    const run = await WAYS[way](client, text);
    for (let count = 0; count < RUNS; count++) expect((await run(values)).rows).toEqual([rows[0]]);
    if (own) await client.query(own);
    else await postgres.admin.rows(`BEGIN; SET LOCAL search_path = earlier; ${ddl}; COMMIT`);
    expect((await run(values)).rows).toEqual([rows[1]]);
  });

  test("reads 'now' anew, however it is spelled", async () => {
    const client = await open(postgres);
    const run = await WAYS[way](client, `SELECT 'n'\n'ow'::timestamptz = now() AS fresh`);
    for (let count = 0; count < 2; count++) expect((await run()).rows).toEqual([{ fresh: true }]);
  });
});

test('a query through the pooler follows a function that is replaced around it', async () => {
  const { setup, text, values, ddl, rows } = CHANGES['a function that is replaced by one of another type'];
  const client = await open(await startTestPooler(postgres));
  await postgres.admin.rows(setup);
  for (let count = 0; count < RUNS; count++)
    expect((await client.query(text, values)).rows).toEqual([rows[0]]);
  await postgres.admin.rows(ddl);
  expect((await client.query(text, values)).rows).toEqual([rows[1]]);
});

test('prepare checks a statement without running it, and leaves nothing on the server', async () => {
  const client = await open(postgres);
  await expect(client.prepare('SELEC')).rejects.toMatchObject({ code: '42601' });
  const statement = await client.prepare('SELECT 6 / $1::int AS n');
  expect((await statement.execute([2])).rows).toEqual([{ n: 3 }]);
  expect((await client.query(statement, [3])).rows).toEqual([{ n: 2 }]);
  expect(await value(client, 'SELECT count(*)::int FROM pg_prepared_statements')).toBe(0);
  statement.close();
});

test('a statement follows those that were sent just before it', async () => {
  const client = await open(postgres);
  const texts = [
    'TABLE t',
    'CREATE TEMP TABLE t ()',
    'TABLE t',
    'DEALLOCATE ALL',
    'TABLE t',
    'DISCARD ALL',
    'TABLE t',
  ];
  expect((await outcomes(texts.map((text) => client.query(text)))).join(' ')).toBe(
    '42P01 ok ok ok ok ok 42P01',
  );
});

test.each([
  [0, [false, false]],
  [2, [true, false]],
])('cachedStatements of %i keeps the readers that were used last', async (cachedStatements, kept) => {
  const client = await open(postgres, { cachedStatements });
  const fieldsOf = async (name) => (await client.query(`SELECT 1 AS ${name}`)).fields;
  const [a, b] = await Promise.all(['a', 'b', 'a', 'c'].map(fieldsOf));
  expect([a === (await fieldsOf('a')), b === (await fieldsOf('b'))]).toEqual(kept);
});

test('100 at once get their own rows, while readers are dropped and some fail', async () => {
  const client = await open(postgres, { cachedStatements: 3 });
  const numbers = Array.from({ length: 100 }, (_, n) => n);
  const calls = numbers.map((n) =>
    client.query(n % 10 ? `SELECT $1::int AS c${n % 7}` : 'SELECT nothing', [n]),
  );
  expect(
    await Promise.all(
      calls.map((call) =>
        call.then(
          ({ rows }) => rows[0],
          ({ code }) => code,
        ),
      ),
    ),
  ).toEqual(numbers.map((n) => (n % 10 ? { [`c${n % 7}`]: n } : '42703')));
});
