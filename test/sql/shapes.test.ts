import fc from 'fast-check';
import { scanSync } from 'libpg-query';
import { beforeAll, describe, expect, test } from 'vitest';
import type { Dialect, Resets } from '../../src/sql/analysis.js';
import { BoundedCache } from '../../src/sql/bounded-cache.js';
import { CatalogCache } from '../../src/sql/catalog-cache.js';
import { allSpans, MAX_KEY_BYTES, scanKey } from '../../src/sql/scanner.js';
import { loadParser, TOO_LONG_SHAPE, UNKNOWN_SHAPE } from '../../src/sql/shapes.js';
import { hasTimeLiteral } from '../../src/sql/time-literal.js';
import { describeAnalysis, shape, UTF8 } from './describe-analysis.js';

const empty = new CatalogCache();

beforeAll(loadParser);

/** In a database that has nothing at all. */
async function effectsOf(text: string | Buffer, dialect?: Dialect): Promise<string> {
  const read = shape(text, dialect);
  await empty.load(empty.lacking([read]), { run: async () => [] });
  return describeAnalysis(empty.analyze(read));
}

test.each([
  ['', ''],
  [' ; -- nothing', ''],
  ['SELECT 1', 'builtin'],
  ['SELECT 1; SELECT 2', ''],
  ['BEGIN; SAVEPOINT a; ROLLBACK TO a; COMMIT', ''],
  ["COMMIT PREPARED 'x'", 'Write Ddl'],
  ['SET TRANSACTION READ ONLY; SET transaction_read_only = on; SHOW work_mem', ''],
  ["SET LOCAL work_mem = '1MB'", ''],
  ["SET LOCAL TIME ZONE 'UTC'", 'ParseContext'],
  ['SET "App".Tenant = 1', 'Settings =app.tenant'],
  ['SET ROLE r', 'Settings =role'],
  ["SET SESSION AUTHORIZATION 'r'", 'Settings =session_authorization'],
  ["SET NAMES 'LATIN1'", 'Settings ParseContext =client_encoding'],
  ["SET SCHEMA 'x'", 'Settings =search_path'],
  ['SET SESSION CHARACTERISTICS AS TRANSACTION READ ONLY', 'Settings =default_transaction_read_only'],
  ['RESET ALL', 'Settings ParseContext =?'],
  ['SET seed = 0.5', 'Indelible'],
  ['SELECT setseed(0.5)', 'Indelible'],
  ["LOAD 'auto_explain'", 'Indelible'],
  ["SELECT set_config('a.b', 'x', true)", ''],
  ["SELECT set_config('a.b', 'x', 't'::boolean)", ''],
  ["SELECT set_config('a.b', 'x', 'f'::boolean)", 'Settings =a.b'],
  ["SELECT set_config('DateStyle', 'x', true)", 'ParseContext'],
  ["SELECT pg_catalog.set_config(E'a\\x2eb'::text, 'x', $1)", 'Settings =a.b'],
  ["SELECT set_config('a.'\n'c', 'x', false)", 'Settings =a.c'],
  ['SELECT set_config($2, $1, false)', 'Settings ParseContext =$2'],
  ["SELECT set_config(U&'a\\002eb', '', false)", 'Settings ParseContext =?'],
  ["PREPARE p AS SELECT set_config($1, '', false)", 'SqlPrepared Settings ParseContext =?'],
  ["VALUES (set_config('a.a', '', false)), (set_config('a.b', '', false))", 'Settings =a.a =a.b'],
  ['DECLARE c CURSOR FOR SELECT 1; FETCH c', ''],
  ['DECLARE c CURSOR WITH HOLD FOR SELECT 1', 'HeldCursors'],
  ['CLOSE ALL', 'HeldCursors'],
  ['UNLISTEN *', 'Listen'],
  ['NOTIFY x', 'Write'],
  ['DISCARD TEMP', 'TempObjects'],
  [
    'DISCARD ALL',
    'TempObjects HeldCursors SqlPrepared Listen AdvisoryLocks Settings SequenceWrite ParseContext =?',
  ],
  ['EXECUTE p', 'any'],
  ['EXPLAIN ANALYZE SELECT pg_advisory_lock(1)', 'AdvisoryLocks'],
  ['COPY (SELECT pg_try_advisory_lock(1)) TO STDOUT', 'AdvisoryLocks'],
  ['CREATE TEMP TABLE s (n int)', 'TempObjects Write'],
  ['SELECT 1 INTO pg_temp.s UNION SELECT 2', 'TempObjects Write'],
  ['CREATE TEMP TABLE s AS SELECT pg_advisory_lock(1)', 'TempObjects AdvisoryLocks Write'],
  ['CREATE TABLE s (n int)', 'any Ddl'],
  ['SELECT * FROM anything', 'any'],
  ["SELECT query_to_xml('SELECT pg_advisory_lock(1)', true, true, '')", 'AdvisoryLocks'],
  ["SELECT query_to_xml($1, true, true, '')", 'any'],
  ['DO $$ BEGIN LISTEN x; END $$', 'Listen'],
  ['DO $$ BEGIN NULL; END $$', ''],
  ["DO $$ BEGIN EXECUTE 'SET a.b = ' || 1; END $$", 'any Ddl =a.b'],
  ["DO $$ BEGIN EXECUTE format('SELECT setseed(%s)', 1); END $$", 'any Indelible'],
  ['DO LANGUAGE plperl $$ spi_exec_query("SELECT set_config(\'a.b\', 1, false)") $$', 'any Ddl =a.b'],
  ['SELEC 1', 'any'],
  ["SELEC 'create'", 'any'],
  ['SELEC 1; CREATE TABLE t ()', 'any Ddl'],
  ["SELECT 'unended", 'any'],
  ['SELECT 1 /* /* */ ; LISTEN x */', 'builtin'],
  ['SELECT 1 AS "\'"; LISTEN x; --\'', 'Listen'],
  ['SELECT 1 AS a$$; LISTEN x; --$$', 'Listen'],
  ['SELECT $a$ $$; LISTEN x; $a$', 'builtin'],
  ["SELECT E'a'\n'\\'; LISTEN x; --'", 'builtin'],
  ["SELECT date'\\'; LISTEN x; --'", 'Listen'],
  ["SELECT 1e'\\''", 'any'],
])('%j: %s', async (text, expected) => {
  expect(await effectsOf(text)).toBe(expected);
});

test('what a text says of itself', () => {
  expect(shape('UPDATE t SET n = 1')).toMatchObject({
    plannable: true,
    controlsTransaction: false,
    copyIn: false,
  });
  expect(shape('SELECT 1 INTO t').plannable).toBe(false);
  expect(shape('CALL p()').controlsTransaction).toBe(true);
  expect([shape('SELECT 1; LISTEN a').listens, shape('UNLISTEN a').listens]).toEqual([true, false]);
  expect(shape('SELECT 1; COPY t FROM STDIN').copyIn).toBe(true);
  expect(shape('COPY t TO STDOUT').copyIn).toBe(false);
  expect(shape('COPY t FROM STDIN nonsense(').copyIn).toBe(true);
  expect(shape('nonsense').copyIn).toBe(false);
  expect(TOO_LONG_SHAPE.copyIn).toBe(true);
  expect(describeAnalysis(empty.analyze(TOO_LONG_SHAPE))).toBe('any Ddl');
  expect(describeAnalysis(empty.analyze(UNKNOWN_SHAPE))).toBe('any');
});

test.each<[string, Resets | undefined]>([
  ['RESET a; SET b TO DEFAULT', { all: false, names: ['a', 'b'], local: [] }],
  ['RESET a; SET a = 1', undefined],
  ['SET LOCAL a TO DEFAULT', { all: false, names: ['a'], local: ['a'] }],
  ['SET a = 1; RESET ALL; SET b = 1; SET c = 1; RESET c', { all: true, names: ['b'], local: [] }],
  ["SELECT set_config('A', NULL, false)", { all: false, names: ['a'], local: [] }],
  ["SELECT set_config('a', NULL, false) WHERE false", undefined],
])('the resets of %s', (text, expected) => {
  expect(shape(text).resets).toEqual(expected);
});

test('prepared names are byte strings, in order', () => {
  const text = 'PREPARE "é" AS SELECT 1; EXECUTE B; DO $$ BEGIN DEALLOCATE c; END $$';
  expect(empty.analyze(shape(text)).preparedUses).toEqual([
    { verb: 'prepare', name: '\xc3\xa9', topLevel: true },
    { verb: 'execute', name: 'b', topLevel: true },
    { verb: 'deallocate', name: 'c', topLevel: false },
  ]);
});

describe('dialects', () => {
  test.each([
    [true, 'Listen'],
    [false, 'builtin'],
    [undefined, 'any'],
  ])('a backslash with standard strings %s', async (standardStrings, expected) => {
    expect(await effectsOf("SELECT '\\'; LISTEN x; --'", { ...UTF8, standardStrings })).toBe(expected);
  });

  test.each([
    ['LATIN1', 'builtin'],
    ['SJIS', 'any'],
    [undefined, 'any'],
  ])('a high byte in %s', async (encoding, expected) => {
    expect(await effectsOf(Buffer.from("SELECT '\x95'", 'latin1'), { ...UTF8, encoding })).toBe(expected);
    expect(await effectsOf("SELECT 'a'", { encoding, standardStrings: undefined })).toBe('builtin');
  });
});

describe('keys', () => {
  test.each([
    ["SELECT 1, 'a' /* one */", 'SELECT 2.5e-3, $x$b$x$ /* two */'],
    ["SET app.tenant = 'a'", "SET app.tenant = 'b'"],
    ["SELECT set_config('app.tenant', 'a', true)", "SELECT set_config('app.tenant', 'b', true)"],
    ["INSERT INTO t VALUES (1, 'a')", `INSERT INTO t VALUES (1, 'a')${", (22, 'b')".repeat(100_000)}`],
    [
      'TABLE t; DELETE FROM t WHERE n IN (1)',
      `TABLE t; DELETE FROM t WHERE n IN (1${', -22,3'.repeat(50_000)})`,
    ],
    ["SELECT n in('a'::uuid), array[$1]", "SELECT n in('a'::uuid, 'b'::uuid ), array[$1, $2, $3]"],
    ['SELECT n NOT IN ($2) AND m = $1 LIMIT $3', 'SELECT n NOT IN ($2, $3, $4) AND m = $1 LIMIT $5'],
    ['INSERT INTO t VALUES ($1, $2)', `INSERT INTO t VALUES ($1, $2)${', ($33, $444)'.repeat(10)}`],
  ])('%s shares its shape', (one, other) => {
    expect(shape(one)).toBe(shape(other));
  });

  test.each([
    ['SELECT ARRAY[1, pg_advisory_lock(1), 1]', 'AdvisoryLocks'],
    ["SELECT ARRAY['a', 'b'], query_to_xml('LISTEN x', true, true, '')", 'Listen'],
    ['SELECT ARRAY[$1, $2], set_config($3, $4, false)', 'Settings ParseContext =$3'],
  ])('folding a list hides nothing in %s', async (text, expected) => {
    expect(await effectsOf(text)).toBe(expected);
  });

  test('names that only look like parameters are kept', () => {
    expect(shape('SELECT ARRAY[t.a$1, t.a$2, "$1", "$2"]').describe()).toContain('t.a$2, "$1", "$2"');
  });

  test.each([
    ['SET app.key = "x"', 'SET app.key = ?'],
    ['set local "app" . key TO x, "y;z"; RESET a', 'set local "app" . key TO ?; RESET a'],
    ['ALTER ROLE r IN DATABASE d SET app.key="x"', 'ALTER ROLE r IN DATABASE d SET app.key=?'],
    ['SET a TO DEFAULT; UPDATE t SET a = b', 'SET a TO DEFAULT; UPDATE t SET a = b'],
  ])('%s is described as %s', (text, expected) => {
    expect(shape(text).describe()).toBe(expected);
  });

  test('a key over the limit is unknown', async () => {
    expect(await effectsOf(`SELECT 1${', 1'.repeat(MAX_KEY_BYTES)}`)).toBe('any');
  });

  test('deep nesting is unknown, and the parser survives it', async () => {
    expect(await effectsOf(`SELECT ${'1+'.repeat(30_000)}1`)).toBe('any');
    expect(await effectsOf('LISTEN survived')).toBe('Listen');
  });

  const pieces = [
    "'",
    "''",
    '\\',
    "E'",
    'e',
    '$$',
    '$a$',
    '$1',
    '--',
    '/*',
    '*/',
    '"',
    '\n',
    ' ',
    'y',
    '1',
    '.',
    'é',
    ';',
    '-',
  ];
  const soup = fc.array(fc.constantFrom(...pieces), { maxLength: 12 }).map((parts) => parts.join(''));

  test('strings end where the lexer of PostgreSQL ends them', () => {
    const agrees = (text: string): void => {
      const bytes = Buffer.from(text);
      if (scanKey(bytes, 0, bytes.length, UTF8, false) === undefined) return;
      const ours = allSpans().map((span) => span.end);
      let theirs: number[];
      try {
        theirs = scanSync(text).tokens.flatMap((token) =>
          /^(?:e?'|\$[^\d])/i.test(token.text) ? [token.end] : [],
        );
      } catch {
        return;
      }
      expect(ours).toEqual(theirs);
    };
    fc.assert(fc.property(soup, agrees), { numRuns: 10_000 });
  });

  test('texts with one key have the answer that each would have alone', () => {
    const value = fc.oneof(
      soup,
      fc.constantFrom('a.b', 'timezone', 't', 'f', 'BEGIN LISTEN x; END', 'SELECT setseed(1)'),
    );
    const template = fc.constantFrom(
      'SELECT ?, ?, ?',
      'SELECT set_config(?, ?, ?)',
      'VALUES (?), (?); SELECT set_config(?, NULL, false)',
      'SET a.b = ?; DO ?; SELECT current_setting(?)',
      'SELECT query_to_xml(?, true, true, ?), ?',
      'nonsense ? ? ?',
    );
    let unique = 0;
    const sameAlone = (form: string, values: string[]): void => {
      const text = form.replaceAll('?', () => `'${values.pop()?.replaceAll("'", "''")}'`);
      // White space is part of the key, so a run of it that no other text has forces a fresh parse.
      const alone = text + (++unique).toString(2).replaceAll('0', ' ').replaceAll('1', '\t');
      expect(empty.analyze(shape(text))).toEqual(empty.analyze(shape(alone)));
      expect(shape(text).resets).toEqual(shape(alone).resets);
    };
    fc.assert(fc.property(template, fc.array(value, { minLength: 3, maxLength: 3 }), sameAlone), {
      numRuns: 1000,
    });
  });
});

test('the cache keeps what is in use and forgets the rest', () => {
  const cache = new BoundedCache<number>(8, 1000);
  cache.set('hot', 0);
  for (let n = 0; n < 100; n++) {
    cache.set(`cold ${n}`, n);
    expect(cache.get('hot')).toBe(0);
  }
  expect(cache.get('cold 80')).toBeUndefined();
});

test.each([
  ["SELECT 'now'::timestamptz", true],
  ['SELECT $$ Today 10:00 $$', true],
  ["SELECT 'tomorrow 10:00 Europe/Paris'", true],
  ["SELECT '[yesterday,infinity)'::daterange", true],
  ["VALUES ('2020-01-01'), ('now')", true],
  ["SELECT 'buy it now'", false],
  ["SELECT 'now playing', 'snow'", false],
  ["SELECT now() AS today -- 'now'", false],
])('a time literal in %s: %s', (text, expected) => {
  expect(hasTimeLiteral(text)).toBe(expected);
});
