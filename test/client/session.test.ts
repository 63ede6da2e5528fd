import { once } from 'node:events';
import { describe, expect, test } from 'vitest';
import { exampleLibrary, moduleLibrary } from '../support/module.js';
import { startTestPooler } from '../support/pooler.js';
import { PATIENT_WAIT, useReplicas } from '../support/replicas.js';
import { open, openWithTable, outcomes, value } from './clients.js';

const set = useReplicas(1, 'CREATE TABLE written (n int)', {
  settings: { shared_preload_libraries: [moduleLibrary(), exampleLibrary()].join() },
});
const { primary } = set;

test('close lets calls finish and takes no more, and destroy fails them', async () => {
  const [closing, destroyed] = [await open(primary), await open(primary)];
  const calls = [
    closing.transaction((on) => on.query('SELECT 1')),
    closing.waitForLsn('0/1'),
    closing.close(),
  ];
  expect(await outcomes([...calls, closing.query('SELECT 1'), closing.close()])).toEqual([
    'ok',
    'ok',
    'ok',
    'UsageError',
    'ok',
  ]);
  const call = destroyed.query('SELECT 1');
  destroyed.destroy();
  expect(await outcomes([call])).toEqual(['08006']);
  expect([await closing.closed, await destroyed.closed]).toEqual([undefined, undefined]);
});

test('notices and reported settings arrive, and another encoding ends the connection', async () => {
  const notices = [];
  const client = await open(primary, { onNotice: (notice) => notices.push(notice) });
  await client.script(`DO $$ BEGIN RAISE NOTICE 'żółw'; END $$; SET application_name = 'mine'`);
  expect(notices).toMatchObject([{ severity: 'NOTICE', message: 'żółw' }]);
  expect(client.parameters.get('application_name')).toBe('mine');
  await expect(client.query('SET client_encoding = LATIN1')).rejects.toThrow('must stay UTF8');
});

describe.each(['directly', 'through the pooler'])('%s', (way) => {
  const server = () => (way === 'directly' ? primary : startTestPooler(primary));

  test('each listener hears its channel until it stops', async () => {
    const client = await open(await server());
    const channel = 'Żółw "1"';
    const heard = [];
    const notify = (payload) => primary.admin.rows(`NOTIFY "Żółw ""1""", '${payload}'`);
    const stopA = await client.listen(channel, ({ payload }) => heard.push(`a ${payload}`));
    const stopB = await client.listen(channel, ({ payload }) => heard.push(`b ${payload}`));
    await notify('é');
    await expect.poll(() => heard).toEqual(['a é', 'b é']);
    await stopA();
    await notify('2');
    await expect.poll(() => heard.slice(2)).toEqual(['b 2']);
    await stopB();
    expect(await value(client, 'SELECT pg_listening_channels()')).toBeUndefined();
    await expect(client.listen('é'.repeat(32), () => {})).rejects.toThrow('at most 63 bytes');
  });

  test('whatever is given up half way leaves the session usable, and nothing stored', async () => {
    const { client, stored } = await openWithTable(await server());
    const abandoned = (pipeline) => {
      pipeline.query('INSERT INTO t VALUES (1)');
      throw new RangeError('no');
    };
    await expect(client.pipeline(abandoned)).rejects.toThrow(RangeError);
    const copy = client.copyFrom('COPY t FROM STDIN');
    await new Promise((resolve) => copy.write('2\n', resolve));
    await once(copy.destroy(), 'close');
    for await (const _ of client.copyTo('COPY (SELECT generate_series(1, 1000000000)) TO STDOUT')) break;
    for await (const _ of client.stream('SELECT generate_series(1, 1000000000)')) break;
    const signal = AbortSignal.timeout(20);
    await expect(client.query('SELECT pg_sleep(600)', [], { signal })).rejects.toMatchObject({
      name: 'TimeoutError',
    });
    expect(await stored()).toEqual([]);
  });

  test('facts follow the session, if they were asked for', async () => {
    const target = await server();
    expect((await open(target)).facts).toBeUndefined();
    const client = await open(target, { rich: true });
    const flags = (on) => ({
      tempObjects: on,
      heldCursors: on,
      sqlPrepared: on,
      listening: on,
      advisoryLocks: on,
    });
    expect(client.facts).toMatchObject({ ...flags(false), preparedTransaction: false });
    await client.script(`CREATE TEMP TABLE t (); DECLARE c CURSOR WITH HOLD FOR SELECT 1; PREPARE p AS SELECT 1;
      LISTEN l; SELECT pg_advisory_lock(1); SET search_path = "żółw"`);
    await client.query('SELECT 1');
    expect(client.facts).toMatchObject({ ...flags(true), position: expect.stringMatching(/^\w+\/\w+$/) });
    expect(client.facts.settings.get('search_path')).toBe('"żółw"');
    await client.query('DISCARD ALL');
    expect(client.facts).toMatchObject(flags(false));
    expect(client.facts.settings.has('search_path')).toBe(false);
  });
});

test('facts include keys that the library does not know', async () => {
  const client = await open(primary, { rich: true });
  await client.query(`SET pgtether_example.note = 'żółw'`);
  expect(Object.fromEntries(client.facts.pairs)).toMatchObject({ T: '0', 'example.note': 'żółw' });
});

describe('waitForLsn', () => {
  let writes = 0;

  /** Writes a row that the standby will not have until its replay resumes. */
  async function writeAhead() {
    await set.standby().pauseReplay();
    const writer = await open(primary, { rich: true });
    await writer.sql`INSERT INTO written VALUES (${++writes})`;
    return writer.facts.lastCommit;
  }

  test.each(['on a standby', 'through the pooler'])(
    '%s times out, is cancelled, or succeeds',
    async (way) => {
      await set.catchUp();
      const settings = { replica_wait_timeout: PATIENT_WAIT };
      const client = await open(way === 'on a standby' ? set.standby() : await set.startPooler({ settings }));
      const position = await writeAhead();
      expect(await client.waitForLsn(position, { timeoutMs: 20 })).toBe('timeout');
      await expect(client.waitForLsn(position, { signal: AbortSignal.timeout(20) })).rejects.toMatchObject({
        name: 'TimeoutError',
      });
      const calls = Promise.all([client.waitForLsn(position), value(client, 'SELECT max(n) FROM written')]);
      await set.standby().resumeReplay();
      expect(await calls).toEqual(['success', writes]);
    },
  );

  test('on a primary says so', async () => {
    const client = await open(primary);
    for (const position of ['0/1', 'FF/0']) expect(await client.waitForLsn(position)).toBe('not in recovery');
  });

  test('refuses a bad position, a bad timeout and an open transaction', async () => {
    const client = await open(set.standby());
    await expect(client.waitForLsn(`0/1'`)).rejects.toThrow('not a WAL position');
    await expect(client.waitForLsn('0/1', { timeoutMs: -1 })).rejects.toThrow('timeoutMs');
    await client.query('BEGIN');
    await expect(client.waitForLsn('0/1')).rejects.toThrow('inside a transaction');
  });
});
