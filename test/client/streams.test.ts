import { once } from 'node:events';
import { Readable } from 'node:stream';
import { text } from 'node:stream/consumers';
import { finished, pipeline } from 'node:stream/promises';
import { describe, expect, test } from 'vitest';
import { usePostgres } from '../support/postgres.js';
import { open, openWithTable, socketOf, value } from './clients.js';

const postgres = usePostgres(`
  CREATE SEQUENCE fetched;
  CREATE TABLE slow (n int CHECK (pg_sleep(n) IS NOT NULL))`);
const SLEEPING = `wait_event = 'PgSleep'`;
const ENDLESS = `COPY (SELECT repeat('x', 1000), generate_series(1, 1000000000)) TO STDOUT`;

async function collect(rows) {
  const all = [];
  for await (const { n } of rows) all.push(n);
  return all;
}

describe('stream', () => {
  test.each([0, 3, 4, 5])('gives all of %i rows', async (count) => {
    const client = await open(postgres);
    const rows = client.stream('SELECT generate_series(1, $1::int) AS n', [count], { batchRows: 2 });
    expect(await collect(rows)).toEqual([1, 2, 3, 4, 5].slice(0, count));
  });

  test('fetches only as rows are taken, and can be left', async () => {
    const client = await open(postgres);
    const rows = client.stream(`SELECT nextval('fetched') FROM generate_series(1, 1000)`, [], {
      batchRows: 10,
    });
    for (let taken = 0; taken < 11; taken++) await rows.next();
    const behind = value(client, 'SELECT last_value FROM fetched');
    expect(await postgres.admin.value('SELECT last_value FROM fetched')).toBe('20');
    await rows.return();
    expect(await behind).toBe('20');
  });

  test('throws what goes wrong, and the connection goes on', async () => {
    const { client } = await openWithTable(postgres);
    const failing = client.stream('SELECT 1 / (5 - generate_series(1, 9))', [], { batchRows: 2 });
    await expect(collect(failing)).rejects.toMatchObject({ code: '22012', safeToRetry: true });
    await expect(collect(client.stream('INSERT INTO t VALUES (1), (1) RETURNING n'))).rejects.toMatchObject({
      code: '23505',
    });
    await expect(client.stream('SELECT 1', [], { batchRows: 0 }).next()).rejects.toThrow('batchRows');
    expect(await client.transaction((on) => collect(on.stream('SELECT 1 AS n')))).toEqual([1]);
  });

  test('ends at a signal, in a fetch or between two rows', async () => {
    const client = await open(postgres);
    const [first, second] = [new AbortController(), new AbortController()];
    const fetching = client.stream('SELECT pg_sleep(600)', [], { signal: first.signal }).next();
    await postgres.untilBackends(1, SLEEPING);
    first.abort();
    await expect(fetching).rejects.toBe(first.signal.reason);
    const rows = client.stream('SELECT generate_series(1, 9)', [], { signal: second.signal });
    await rows.next();
    second.abort();
    await expect(rows.next()).rejects.toBe(second.signal.reason);
    expect(await value(client, 'SELECT 1')).toBe(1);
  });
});

test('COPY carries rows in and out, however they are cut', async () => {
  const { client } = await openWithTable(postgres);
  const data = Array.from({ length: 20_000 }, (_, n) => `${n}\n`).join('');
  const [into, outOf] = [client.copyFrom('COPY t FROM STDIN'), client.copyTo('COPY t TO STDOUT')];
  // The spaces make a chunk that is too long for one message.
  await pipeline(Readable.from([' '.repeat(1_500_000), ...data.match(/.{1,999}/gs)]), into);
  expect(await text(outOf)).toBe(data);
  expect([into.rowCount, outOf.rowCount]).toEqual([20_000, 20_000]);
});

test('the wrong kind of COPY is refused', async () => {
  const { client, stored } = await openWithTable(postgres);
  expect(() => client.copyFrom('COPY t TO STDOUT')).toThrow('FROM STDIN');
  expect(() => client.copyTo('SELECT 1')).toThrow('TO STDOUT');
  await expect(client.script('COPY t FROM STDIN')).rejects.toThrow('no data');
  await expect(client.script('COPY t TO STDOUT')).rejects.toThrow('use copyTo');
  expect(await stored()).toEqual([]);
});

describe('copyFrom', () => {
  const write = (stream, data) => new Promise((resolve) => stream.write(data, resolve));

  test.each([
    ['42P01', 'missing', '1\n'],
    ['22P02', 't', 'x\n'],
    ['23505', 't', '1\n'],
  ])('fails with %s at the start, in the data or at the commit', async (code, table, line) => {
    const { client, stored } = await openWithTable(postgres);
    const copying = pipeline(
      Readable.from(Array(50).fill(line)),
      client.copyFrom(`COPY ${table} FROM STDIN`),
    );
    await expect(copying).rejects.toMatchObject({ code });
    expect(await stored()).toEqual([]);
  });

  test.each([
    ['before its turn', () => {}],
    ['as it starts', () => new Promise(setImmediate)],
    ['amid the data', (stream) => write(stream, '2\n')],
  ])('that is destroyed %s stores nothing, and answers every write', async (_, reach) => {
    const { client, stored } = await openWithTable(postgres);
    const stream = client.copyFrom('COPY t FROM STDIN');
    const written = write(stream, '1\n');
    await reach(stream);
    await Promise.all([once(stream.destroy(), 'close'), written]);
    expect(await stored()).toEqual([]);
  });

  test.each([
    ['before', (stream) => stream.write(`600\n${'0\n'.repeat(50_000)}`)],
    ['after', (stream) => stream.end('600\n')],
  ])('that is destroyed %s its end interrupts a busy server', async (_, send) => {
    const client = await open(postgres);
    const stream = client.copyFrom('COPY slow FROM STDIN');
    send(stream);
    await postgres.untilBackends(1, SLEEPING);
    await once(stream.destroy(), 'close');
    expect(await value(client, 'SELECT count(*) FROM slow')).toBe('0');
  });
});

describe('copyTo', () => {
  test('holds the server back while it is not read', async () => {
    const client = await open(postgres);
    const stream = client.copyTo(ENDLESS);
    await postgres.untilBackends(1, `wait_event = 'ClientWrite'`);
    await expect.poll(() => socketOf(client).isPaused()).toBe(true);
    expect(stream.readableLength).toBeLessThan(1e6);
    let bytes = 0;
    for await (const chunk of stream) {
      bytes += chunk.length;
      if (bytes > 10e6) break;
    }
    expect(await value(client, 'SELECT 1')).toBe(1);
  });

  test.each([
    ['before its turn', ENDLESS, () => {}],
    ['before any data', 'COPY (SELECT pg_sleep(600)) TO STDOUT', () => postgres.untilBackends(1, SLEEPING)],
    ['while it is held back', ENDLESS, () => postgres.untilBackends(1, `wait_event = 'ClientWrite'`)],
    ['with all its data unread', 'COPY (SELECT 1) TO STDOUT', (client) => client.query('SELECT 1')],
  ])('that is destroyed %s frees the connection', async (_, copy, reach) => {
    const client = await open(postgres);
    const stream = client.copyTo(copy);
    await reach(client);
    await once(stream.destroy(), 'close');
    expect(await value(client, 'SELECT 1')).toBe(1);
  });

  test("fails with the server's error", async () => {
    const client = await open(postgres);
    await expect(
      text(client.copyTo('COPY (SELECT 1 / (5 - generate_series(1, 9))) TO STDOUT')),
    ).rejects.toMatchObject({ code: '22012' });
  });
});

describe.each([
  ['copyFrom', 'COPY t FROM STDIN'],
  ['copyTo', 'COPY (SELECT pg_sleep(600)) TO STDOUT'],
])('%s', (method, copy) => {
  const running = () => postgres.untilBackends(1, `state = 'active' AND query LIKE 'COPY%'`);

  test('ends at a signal, even one that has already fired', async () => {
    const { client, stored } = await openWithTable(postgres);
    const controller = new AbortController();
    const start = () => finished(client[method](copy, { signal: controller.signal }));
    const first = start();
    await running();
    controller.abort();
    await expect(first).rejects.toMatchObject({ name: 'AbortError' });
    await expect(start()).rejects.toMatchObject({ name: 'AbortError' });
    expect(await stored()).toEqual([]);
  });

  test('fails when the connection is lost', async () => {
    const { client } = await openWithTable(postgres);
    const ended = finished(client[method](copy)).catch((error) => error);
    await running();
    await postgres.terminateBackends();
    expect(await ended).toMatchObject({ name: 'ConnectionError', safeToRetry: false });
  });
});
