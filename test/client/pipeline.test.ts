import { expect, onTestFinished, test, vi } from 'vitest';
import { startTestPooler } from '../support/pooler.js';
import { usePostgres } from '../support/postgres.js';
import { open, openWithTable, outcomes, socketOf, value } from './clients.js';

const postgres = usePostgres();
const insert = (pipeline, n) => pipeline.sql`INSERT INTO t VALUES (${n})`;

test.each(['directly', 'through the pooler'])(
  'an error undoes its own segment and no other, %s',
  async (way) => {
    const { client, stored } = await openWithTable(
      way === 'directly' ? postgres : await startTestPooler(postgres),
    );
    const segments = await client.pipeline((pipeline) => {
      return [[1, 2], [3, 'x', 4], [5, 5], [], [6]].map((values) => [
        ...values.map((n) => insert(pipeline, n)),
        pipeline.sendSync(),
      ]);
    });
    expect(await Promise.all(segments.map(outcomes))).toEqual([
      ['ok', 'ok', 'ok'],
      ['ok', '22P02', '25P02', '22P02'],
      ['ok', 'ok', '23505'],
      ['ok'],
      ['ok', 'ok'],
    ]);
    await expect(segments[1][2]).rejects.toMatchObject({
      name: 'PipelineAbortedError',
      safeToRetry: true,
      cause: { code: '22P02' },
    });
    expect(await stored()).toEqual([1, 2, 6]);
  },
);

test('a flush request gives results before the commit, and what is queued after an error is aborted', async () => {
  const { client, stored } = await openWithTable(postgres);
  await client.pipeline(async (pipeline) => {
    const early = [insert(pipeline, 1), pipeline.query('SELECT 1 / 0')];
    pipeline.sendFlushRequest();
    await pipeline.flush();
    expect(await outcomes(early)).toEqual(['ok', '22012']);
    expect(await outcomes([pipeline.query('SELECT 2'), pipeline.sync()])).toEqual(['25P02', '22012']);
    expect(await outcomes([pipeline.query('SELECT 2'), pipeline.sync()])).toEqual(['ok', 'ok']);
  });
  expect(await stored()).toEqual([]);
});

test('sendSync lets several transactions leave in one write, and sync does not', async () => {
  const { client, stored } = await openWithTable(postgres);
  const write = vi.spyOn(socketOf(client), 'write');
  await client.pipeline(async (pipeline) => {
    const done = [1, 2, 3].flatMap((n) => [insert(pipeline, n), pipeline.sendSync()]);
    await new Promise(setImmediate);
    expect(write).toHaveBeenCalledTimes(0);
    await Promise.all([pipeline.flush(), ...done]);
    expect(write).toHaveBeenCalledTimes(1);
    await Promise.all([4, 5, 6].flatMap((n) => [insert(pipeline, n), pipeline.sync()]));
  });
  expect(write).toHaveBeenCalledTimes(4);
  expect(await stored()).toEqual([1, 2, 3, 4, 5, 6]);
});

test('what is left without a Sync commits if the callback returns, and not if it throws', async () => {
  const { client, stored } = await openWithTable(postgres);
  const ended = await client.pipeline((pipeline) => {
    insert(pipeline, 1);
    return pipeline;
  });
  expect(() => insert(ended, 2)).toThrow('has ended');
  await expect(client.pipeline((pipeline) => void insert(pipeline, 'x'))).rejects.toMatchObject({
    code: '22P02',
  });
  const throwing = (pipeline) => {
    insert(pipeline, 3);
    insert(pipeline, undefined);
  };
  await expect(client.pipeline(throwing)).rejects.toThrow('cannot be sent');
  expect(await stored()).toEqual([1]);
});

test('a failed Sync is an unhandled rejection only if nothing else tells the program', async () => {
  const { client, stored } = await openWithTable(postgres);
  const unhandled = [];
  const record = (error) => unhandled.push(error.code);
  // Vitest leaves unhandled rejections to a test that listens for them.
  process.on('unhandledRejection', record);
  onTestFinished(() => void process.off('unhandledRejection', record));

  await client.pipeline(async (pipeline) => {
    insert(pipeline, 'x');
    const late = pipeline.sendSync();
    await pipeline.sync();
    await new Promise(setImmediate);
    await expect(late).rejects.toMatchObject({ code: '22P02' });
  });
  const throwing = (pipeline) => [insert(pipeline, 'x'), pipeline.sync()][0];
  await expect(client.pipeline(throwing)).rejects.toMatchObject({ code: '22P02' });
  await client.pipeline((pipeline) => {
    for (const n of [1, 1]) insert(pipeline, n);
    pipeline.sendSync();
    insert(pipeline, 2);
    pipeline.sync();
  });
  await expect.poll(() => unhandled).toEqual(['23505']);
  expect(await stored()).toEqual([2]);
});

test('a parser that throws fails its statement, and not the Sync that commits it', async () => {
  const { client, stored } = await openWithTable(postgres);
  const parsers = { 23: () => JSON.parse('') };
  const run = (pipeline) =>
    outcomes([pipeline.query('INSERT INTO t VALUES (1) RETURNING n', [], { parsers }), pipeline.sync()]);
  expect(await client.pipeline(run)).toEqual(['SyntaxError', 'ok']);
  expect(await stored()).toEqual([1]);
});

test('100,000 statements fill both directions many times over, and do not deadlock', async () => {
  const client = await open(postgres);
  const padding = 'x'.repeat(1_000);
  // Only the number is kept of each result, so that the test does not hold 100 MB of them.
  const options = { parsers: { 25: (text) => (text.endsWith(padding) ? Number.parseInt(text, 10) : -1) } };
  const results = await client.pipeline((pipeline) => {
    const queued = Array.from({ length: 100_000 }, (_, n) =>
      pipeline.query('SELECT $1::text AS n', [n + padding], options),
    );
    expect(socketOf(client).writableLength).toBeGreaterThan(0);
    return queued;
  });
  expect((await Promise.all(results)).findIndex(({ rows }, n) => rows[0].n !== n)).toBe(-1);
  expect(Math.min(socketOf(client).bytesRead, socketOf(client).bytesWritten)).toBeGreaterThan(100e6);
});

test.each(['COPY t FROM STDIN', '/* a */ copy (SELECT 1) to stdout'])('%s is refused', async (text) => {
  const { client, stored } = await openWithTable(postgres);
  await client.pipeline((pipeline) => {
    insert(pipeline, 1);
    expect(() => pipeline.query(text)).toThrow('cannot share a pipeline');
    insert(pipeline, 2);
  });
  await expect(client.query(text)).rejects.toThrow('use copyFrom or copyTo');
  expect(await stored()).toEqual([1, 2]);
});

const retries = (promises) =>
  Promise.all(
    promises.map((promise) =>
      promise.then(
        () => 'ok',
        (error) => `${error.name} ${error.safeToRetry}`,
      ),
    ),
  );

test('a lost connection settles every promise, and only what never left is safe to retry', async () => {
  const client = await open(postgres);
  await client.pipeline(async (pipeline) => {
    const done = [pipeline.query('SELECT 1'), pipeline.sync()];
    const sent = [pipeline.query('SELECT pg_sleep(600)'), pipeline.query('SELECT 2'), pipeline.sync()];
    const unsent = [pipeline.query('SELECT 3'), pipeline.sendSync()];
    await postgres.untilBackends(1, `wait_event = 'PgSleep'`);
    await postgres.terminateBackends();
    expect(await retries(done)).toEqual(['ok', 'ok']);
    expect(await retries(sent)).toEqual(Array(3).fill('ConnectionError false'));
    expect(await retries(unsent)).toEqual(Array(2).fill('ConnectionError true'));
    await pipeline.flush();
  });
  expect(await client.closed).toMatchObject({ transient: true, cause: { code: '57P01' } });
});

test('a Sync that is queued after the loss does not call its segment safe to retry', async () => {
  const client = await open(postgres);
  const run = async (pipeline) => {
    for (const text of ['BEGIN', 'COMMIT', 'SELECT pg_terminate_backend(pg_backend_pid())'])
      pipeline.query(text);
    await pipeline.flush();
    await client.closed;
  };
  expect(await retries([client.pipeline(run)])).toEqual(['ConnectionError false']);
});

test('outside a pipeline too, a lost connection settles what was sent and what was waiting', async () => {
  const client = await open(postgres);
  const calls = retries([
    value(client, 'SELECT pg_sleep(600)'),
    value(client, 'SELECT 1'),
    client.transaction(() => {}),
    client.stream('SELECT 1').next(),
    value(client, 'SELECT 2'),
  ]);
  await postgres.untilBackends(1, `wait_event = 'PgSleep'`);
  await postgres.terminateBackends();
  expect(await calls).toEqual([false, false, true, true, true].map((safe) => `ConnectionError ${safe}`));
});
