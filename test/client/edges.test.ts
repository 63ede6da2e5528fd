/** Cases in which the easy thing to do would give a wrong value, commit what has failed, or hang. */

import { expect, test } from 'vitest';
import { type ClientError, connect } from '../../src/client/index.js';
import { copyDirection } from '../../src/client/sql-text.js';
import { usePostgres } from '../support/postgres.js';
import { open, openWithTable, value } from './clients.js';

const postgres = usePostgres();
const failureOf = (promise: Promise<unknown>) =>
  promise.then(
    () => expect.fail('it succeeded'),
    (error: ClientError) => error,
  );

test('of columns with equal names, none is taken for another', async () => {
  const client = await open(postgres);
  const text = `SELECT * FROM (SELECT 1 AS id, '{1}'::int[] AS tags) a JOIN (SELECT 2 AS id, '{1}'::int[] AS tags, 3 AS n) b ON true`;
  const [row] = (await client.query(text)).rows;
  expect([row.tags, row.n]).toEqual([[1], 3]);
  expect(() => row.id).toThrow('column "id" is ambiguous');
  expect(() => JSON.stringify(row)).toThrow('column "id" is ambiguous');
  expect((await client.query(text, [], { rowMode: 'array' })).rows).toEqual([[1, [1], 2, [1], 3]]);
});

test('a value that its parser would alter stays text', async () => {
  const client = await open(postgres);
  const texts = {
    timestamp: 'infinity',
    'timestamp[]': '{-infinity}',
    numrange: '[1.00000000000000000001,2)',
  };
  for (const [type, text] of Object.entries(texts))
    expect(await value(client, `SELECT $1::${type}`, text)).toBe(text);
  const results = await client.script(`SET DateStyle = SQL, DMY; SET IntervalStyle = iso_8601;
    SELECT timestamp '2024-02-01' AS t, interval '3 days' AS i`);
  expect(results.at(-1)?.rows).toEqual([{ t: '01/02/2024 00:00:00', i: 'P3D' }]);
});

test('numbers and hostile names come out the same in a long result', async () => {
  const client = await open(postgres);
  const name = '"}); process.exit(1); //\u2028';
  const { rows } = await client.query(`SELECT x AS "__proto__", x::text AS "${name.replace('"', '""')}" FROM (
    SELECT round(((random() - 0.5) * 10 ^ (n % 19))::numeric, n % 13)::float8 FROM generate_series(1, 5000) n
    UNION ALL SELECT unnest('{NaN,-Infinity,-0,1e-300}'::float8[])) numbers (x)`);
  expect(rows.map(Object.entries)).toEqual(
    rows.map((row) => [
      ['__proto__', Number(row[name])],
      [name, row[name]],
    ]),
  );
});

test('toPostgres may return any value, and bytes are those of the call', async () => {
  const client = await open(postgres);
  const bytes = Buffer.from([0xff, 0x41]);
  const before = client.script('SELECT 1');
  const read = value(
    client,
    `SELECT concat($1::text IS NULL, $2::bytea)`,
    { toPostgres: () => null },
    { toPostgres: () => bytes },
  );
  bytes.fill(0);
  await before;
  expect(await read).toBe('t\\xff41');
});

test('a segment that has committed is not safe to retry', async () => {
  const { client, stored } = await openWithTable(postgres);
  const errors = await client.pipeline((pipeline) => {
    const sent = ['BEGIN', 'INSERT INTO t VALUES (1)', 'COMMIT', 'SELECT 1 / 0', 'SELECT 1'].map((text) =>
      pipeline.query(text),
    );
    return Promise.all([...sent.slice(3), pipeline.sync()].map(failureOf));
  });
  expect([errors.map(({ safeToRetry }) => safeToRetry), await stored()]).toEqual([
    [false, false, false],
    [1],
  ]);
});

test('a pipeline that throws leaves no transaction of its own', async () => {
  const client = await open(postgres);
  const run = client.pipeline(async (pipeline) => {
    void pipeline.query('BEGIN');
    await pipeline.sync();
    throw new Error('enough');
  });
  await expect(run).rejects.toThrow('enough');
  expect(client.status).toBe('idle');
});

test('a stream that is aborted commits nothing', async () => {
  const { client, stored } = await openWithTable(postgres);
  const controller = new AbortController();
  const rows = client.stream('INSERT INTO t SELECT generate_series(1, 9) RETURNING n', [], {
    signal: controller.signal,
    batchRows: 2,
  });
  await rows.next();
  controller.abort();
  await expect(rows.next()).rejects.toThrow('aborted');
  expect(await stored()).toEqual([]);
});

test.each(['copyFrom', 'copyTo', 'stream'])(
  'a transaction that throws with a %s open rolls back',
  async (kind) => {
    const { client, stored } = await openWithTable(postgres);
    const many = 'SELECT generate_series(1, 1000000)';
    const run = client.transaction(async (transaction) => {
      await transaction.query('INSERT INTO t VALUES (1)');
      if (kind === 'copyFrom') transaction.copyFrom('COPY t FROM STDIN').write('2\n');
      else if (kind === 'copyTo') transaction.copyTo(`COPY (${many}) TO STDOUT`);
      else await transaction.stream(many).next();
      throw new Error('enough');
    });
    await expect(run).rejects.toThrow('enough');
    expect(await stored()).toEqual([]);
  },
);

test('calls behind a stream that was left open fail when the connection ends', async () => {
  const client = await open(postgres);
  const rows = client.stream('SELECT generate_series(1, 9)', [], { batchRows: 1 });
  await rows.next();
  const behind = failureOf(client.query('SELECT 1'));
  client.destroy();
  expect([(await behind).code, (await failureOf(rows.next())).code]).toEqual(['08006', '08006']);
});

test('a COPY is told by its words, not by its comments', () => {
  const texts = [
    `COPY t FROM\n${'-'.repeat(200)}\n'/f' -- from stdin`,
    '/* /* */ */ copy t from /**/ stdin',
    `COPY (SELECT $$'$$) TO STDOUT (NULL '')`,
  ];
  expect(texts.map(copyDirection)).toEqual([undefined, 'in', 'out']);
});

test('an empty sslmode does not override a strict one', async () => {
  const conninfo = `host=127.0.0.1 port=${postgres.port} user=postgres sslmode=''`;
  await expect(connect(conninfo, { env: { PGSSLMODE: 'require' } })).rejects.toThrow(
    'sslmode must be one of',
  );
});
