import { describe, expect, test } from 'vitest';
import { DatabaseError, sql, UsageError } from '../../src/client/index.js';
import { usePostgres } from '../support/postgres.js';
import { open, openWithTable, outcomes, value } from './clients.js';

const postgres = usePostgres();
const SLEEPING = `wait_event = 'PgSleep'`;

describe('values', () => {
  test('of each type come back as they went', async () => {
    const client = await open(postgres);
    await client.query(`SET TIME ZONE 'Asia/Kolkata'`);
    const cases = {
      bool: [true, false, null],
      int2: [-32768, 0],
      int4: [-2147483648, 2147483647],
      oid: [4294967295],
      int8: ['-9223372036854775808'],
      numeric: ['12345678901234567890.000000001', 'NaN'],
      float8: [0.1, -0, 1e300, Number.NaN, Number.NEGATIVE_INFINITY],
      text: ['', `'"\\ żółw 🐘`, 'é'.repeat(200_000)],
      uuid: ['a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11'],
      bytea: [Buffer.alloc(0), Buffer.from([0, 92, 255])],
      date: ['2024-02-29'],
      timestamp: [new Date('2024-02-29T01:02:03.456Z')],
      timestamptz: ['2024-02-29T01:02:03.456Z', '0044-03-15', '-000043-03-15', '+012345-01-01'].map(
        (text) => new Date(text),
      ),
      jsonb: [{ a: [1, null, { b: '"\\' }] }],
      'int4[]': [
        [],
        [
          [1, null],
          [3, 4],
        ],
      ],
      'text[]': [['NULL', null, '', 'a,b', '{"\\}']],
      'bytea[]': [[Buffer.from([0, 92])]],
      'jsonb[]': [[{ a: '"' }]],
      'timestamptz[]': [[new Date(0)]],
    };
    for (const [type, values] of Object.entries(cases)) {
      for (const sent of values)
        expect.soft(await value(client, `SELECT $1::${type}`, sent), type).toEqual(sent);
    }
    expect(await value(client, 'SELECT $1::int8', 2n ** 62n)).toBe('4611686018427387904');
    expect(await value(client, 'SELECT $1::inet', { toPostgres: () => '::1' })).toBe('::1');
    expect(
      await value(client, 'SELECT $1::bytea || $2::text::bytea', Uint8Array.of(1, 2).subarray(1), 'a'),
    ).toEqual(Buffer.of(2, 97));
  });

  test('that cannot be sent are refused, and the connection goes on', async () => {
    const client = await open(postgres);
    for (const bad of [
      undefined,
      [undefined],
      Symbol(),
      () => {},
      new Map(),
      new Date(Number.NaN),
      { toJSON() {} },
    ]) {
      await expect(value(client, 'SELECT $1, $2', 1, bad)).rejects.toThrow('parameter $2 cannot be sent');
    }
    await expect(client.query('SELECT 1', Array(65_536).fill(1))).rejects.toThrow('at most 65535');
    await expect(client.query('SELECT \0')).rejects.toThrow('zero byte');
    expect(await value(client, 'SELECT 1')).toBe(1);
  });

  test('in a template can only be bound', async () => {
    const client = await open(postgres);
    const text = `'; SELECT 1; --`;
    expect(sql`SELECT ${text}AS a, ${1}`).toEqual({ text: 'SELECT $1 AS a, $2', values: [text, 1] });
    expect((await client.sql`SELECT ${text} AS a, ${{ text }}::json AS b`).rows).toEqual([
      { a: text, b: { text } },
    ]);
    await expect(client.sql`SELECT * FROM ${'pg_class'}`).rejects.toMatchObject({ code: '42601' });
    await expect(client.sql`SELECT ${sql`1`}`).rejects.toThrow('another template');
    for (const strings of ['SELECT 1', ['SELECT 1']]) expect(() => sql(strings)).toThrow(UsageError);
  });
});

describe('a result', () => {
  test('has the command, the count and the fields', async () => {
    const { client } = await openWithTable(postgres);
    expect(await client.query('INSERT INTO t VALUES (1), (2) RETURNING n AS "żółw"')).toMatchObject({
      command: 'INSERT',
      rowCount: 2,
      rows: [{ żółw: 1 }, { żółw: 2 }],
      fields: [{ name: 'żółw', typeOid: 23 }],
    });
    expect(await client.script('DELETE FROM t; DROP TABLE t')).toMatchObject([
      { command: 'DELETE', rowCount: 2 },
      { command: 'DROP TABLE', rowCount: undefined },
    ]);
    expect(await client.query('')).toEqual({ command: '', rowCount: undefined, rows: [], fields: [] });
    const { rows } = await client.query('SELECT 1 AS "__proto__"');
    expect(Object.entries(rows[0])).toEqual([['__proto__', 1]]);
  });

  test("is read by the statement's parsers, then the connection's", async () => {
    const client = await open(postgres, { parsers: { 20: BigInt } });
    const read = async (parsers?) => (await client.query('SELECT 1::int8 AS n', [], { parsers })).rows[0].n;
    expect([await read(), await read({ 20: Number }), await read()]).toEqual([1n, 1, 1n]);
    await expect(read({ 20: () => JSON.parse('') })).rejects.toThrow(SyntaxError);
    expect(await read()).toBe(1n);
  });

  test("that is an error has the server's fields, and says whether to retry", async () => {
    const { client } = await openWithTable(postgres);
    const error = await client.query('INSERT INTO t VALUES (1), (1)').catch((error) => error);
    expect(error).toBeInstanceOf(DatabaseError);
    expect(error).toMatchObject({
      code: '23505',
      safeToRetry: true,
      transient: false,
      fields: { severity: 'ERROR', table: 't', constraint: 't_n_key', detail: 'Key (n)=(1) already exists.' },
    });
    await expect(
      client.query('DO $$ BEGIN COMMIT; RAISE serialization_failure; END $$'),
    ).rejects.toMatchObject({ safeToRetry: false, transient: true });
  });
});

describe('a signal', () => {
  test.each(['query', 'script'])('cancels its own %s and no other', async (method) => {
    const client = await open(postgres);
    const controller = new AbortController();
    const options = { signal: controller.signal };
    const text = 'SELECT pg_sleep(600)';
    const before = client.query('SELECT 1');
    const own = method === 'query' ? client.query(text, [], options) : client.script(text, options);
    const all = outcomes([before, own, client.query('SELECT count(*) FROM generate_series(1, 200000)')]);
    await postgres.untilBackends(1, SLEEPING);
    controller.abort(new RangeError('enough'));
    expect(await all).toEqual(['ok', 'RangeError', 'ok']);
  });

  test('that fires while its statement waits leaves the running one alone', async () => {
    const { client, stored } = await openWithTable(postgres);
    await postgres.admin.rows('SELECT pg_advisory_lock(1)');
    const running = client.query('SELECT pg_advisory_xact_lock(1)');
    const controller = new AbortController();
    const insert = () => client.query('INSERT INTO t VALUES (1)', [], { signal: controller.signal });
    const waiting = insert();
    controller.abort(new RangeError('enough'));
    expect(await outcomes([waiting, insert()])).toEqual(['RangeError', 'RangeError']);
    await postgres.admin.rows('SELECT pg_advisory_unlock(1)');
    await running;
    expect(await stored()).toEqual([]);
  });

  test('that fires as its statement ends does not hit the next', async () => {
    const client = await open(postgres);
    for (let round = 0; round < 10; round++) {
      const controller = new AbortController();
      const own = client.query('SELECT 1', [], { signal: controller.signal });
      setImmediate(() => controller.abort());
      expect((await outcomes([own, client.query('SELECT pg_sleep(0.01)')]))[1]).toBe('ok');
    }
  });
});

describe('a transaction', () => {
  const insert = (on, n) => on.sql`INSERT INTO t VALUES (${n})`;

  test('commits, rolls back, and nests as savepoints', async () => {
    const { client, stored } = await openWithTable(postgres);
    const failing = (n) => async (transaction) => {
      await insert(transaction, n);
      throw new RangeError('no');
    };
    await expect(client.transaction(failing(1))).rejects.toThrow(RangeError);
    const status = await client.transaction(async (outer) => {
      await expect(outer.transaction(failing(2))).rejects.toThrow(RangeError);
      await expect(outer.transaction((inner) => insert(inner, 'x'))).rejects.toThrow(DatabaseError);
      await outer.transaction((inner) => insert(inner, 3));
      return client.status;
    });
    expect([status, await stored(), client.status]).toEqual(['in transaction', [3], 'idle']);
  });

  test('fails if an error in it was swallowed, or its commit fails', async () => {
    const { client, stored } = await openWithTable(postgres);
    await expect(
      client.transaction((on) => outcomes([insert(on, 1), insert(on, 'x')])),
    ).rejects.toMatchObject({ code: '25P02', safeToRetry: true });
    await expect(client.transaction((on) => outcomes([insert(on, 1), insert(on, 1)]))).rejects.toMatchObject({
      code: '23505',
      safeToRetry: true,
    });
    expect(await stored()).toEqual([]);
  });

  test("keeps the client's other calls out, and takes none after its end", async () => {
    const { client, stored } = await openWithTable(postgres);
    expect(await outcomes([client.transaction((on) => insert(on, 'x')), insert(client, 2)])).toEqual([
      '22P02',
      'ok',
    ]);
    const ended = await client.transaction((on) => on);
    await expect(insert(ended, 3)).rejects.toThrow('has ended');
    expect(await stored()).toEqual([2]);
  });

  test('takes its modes, and no other text', async () => {
    const client = await open(postgres);
    const modes = (on) =>
      Promise.all(
        ['isolation', 'read_only', 'deferrable'].map((name) => value(on, `SHOW transaction_${name}`)),
      );
    expect(
      await client.transaction(modes, { isolation: 'serializable', readOnly: true, deferrable: true }),
    ).toEqual(['serializable', 'on', 'on']);
    await expect(client.transaction(modes, { isolation: 'serializable; COMMIT' })).rejects.toThrow(
      UsageError,
    );
    await expect(client.transaction((on) => on.transaction(modes, { readOnly: true }))).rejects.toThrow(
      'no options',
    );
  });

  test('that loses its connection fails', async () => {
    const client = await open(postgres);
    await expect(
      client.transaction((on) => on.query('SELECT pg_terminate_backend(pg_backend_pid())')),
    ).rejects.toMatchObject({ name: 'ConnectionError', cause: { code: '57P01' } });
  });
});
