import { describe, expect, onTestFinished, test } from 'vitest';
import { PoolCell } from '../../src/stats/counters.js';
import { bind, closeStatement, execute, int32, invoke, parse, query, sync } from '../support/messages.js';
import { startTestPooler } from '../support/pooler.js';
import { usePostgres } from '../support/postgres.js';
import { RawClient } from '../support/raw-client.js';
import { errorsOf, rowsOf } from '../support/transcript.js';
import { until } from '../support/until.js';
import { stated } from './stated.js';

const COLUMNS = Array.from({ length: 1_600 }, (_, at) => `${`c${at}`.padEnd(63, '_')} int`);
const postgres = usePostgres(`CREATE TABLE wide (${COLUMNS})`);

const range = (from: number, to: number) => Array.from({ length: to - from }, (_, at) => from + at);
const setAll = (client: RawClient, from: number, to: number) =>
  client.rows(
    range(from, to)
      .map((at) => `SET app.s${at} = ${at};`)
      .join(''),
  );

async function refusalOf(client: RawClient, ...messages: Buffer[]) {
  client.send(...messages);
  return errorsOf(await client.readToEnd()).map(({ S, C, M }) => `${S} ${C} ${M}`);
}

describe('a message', () => {
  test('is not held to a max_packet_size of 0', async () => {
    const client = await (await startTestPooler(postgres, { settings: { max_packet_size: 0 } })).login();
    expect(await client.value('SELECT 1')).toBe('1');
  });

  test('may be as long as max_packet_size, and is refused by its length alone', async () => {
    const client = await (await startTestPooler(postgres, { settings: { max_packet_size: 5_000 } })).login();
    expect(await client.value('SELECT 1'.padEnd(5_000 - query('').length))).toBe('1');
    expect(await refusalOf(client, Buffer.from('Q'), int32(5_000))).toEqual([
      'FATAL 08P01 a message of 5001 bytes is over max_packet_size',
    ]);
  });

  test('that is too long to keep pins its statement', async () => {
    const pooler = await startTestPooler(postgres);
    const client = await pooler.login();
    const longest = 'SELECT 1'.padEnd(stated('MAX_GATHERED_BYTES') - parse('a', '').length);
    await client.exchange(parse('a', longest), sync);
    expect(pooler.pool().pinned).toBe(0);
    await client.exchange(parse('b', `${longest} `), sync);
    expect(pooler.pool().pinned).toBe(1);
    expect(rowsOf(await client.exchange(invoke('a'), invoke('b'), sync))).toEqual([['1'], ['1']]);
  });
});

describe('statements', () => {
  // It is slow, and facts play no part.
  test.runIf(postgres.facts === 'probe')(
    'with short texts and long descriptions end at the limit on their size',
    async () => {
      const client = await (await startTestPooler(postgres)).login();
      // Of each column, the name is kept, and less than the 19 bytes that follow it.
      const countAt = (columnBytes: number) =>
        Math.floor(stated('MAX_STATEMENT_BYTES_PER_CLIENT') / COLUMNS.length / columnBytes);
      const parses = (from: number, to: number) => range(from, to).map((at) => parse(`s${at}`, 'TABLE wide'));
      expect(errorsOf(await client.exchange(...parses(0, countAt(82)), sync))).toEqual([]);
      // They are counted as they are described, so those of one segment all get in.
      await client.exchange(...parses(countAt(82), countAt(63)), sync);
      expect(await refusalOf(client, parse('more', ''), sync)).toEqual([
        'FATAL 54000 too many prepared statements',
      ]);
    },
  );

  test('behind an unanswered SET pin, once they are too many to check', async () => {
    const pooler = await startTestPooler(postgres);
    const client = await pooler.login();
    const behindSet = (count: number) => [
      parse('', 'SET LOCAL array_nulls = on'),
      invoke(''),
      ...range(1, count).flatMap((at) => [parse(`s${at}`, ''), closeStatement(`s${at}`)]),
      parse(`kept${count}`, 'SELECT 1'),
      sync,
    ];
    await client.exchange(...behindSet(stated('MAX_DOUBTFUL_STATEMENTS')));
    expect(pooler.pool().pinned).toBe(0);
    await client.exchange(...behindSet(stated('MAX_DOUBTFUL_STATEMENTS') + 1));
    expect(pooler.pool().pinned).toBe(1);
  });
});

describe.runIf(postgres.facts === 'probe')(
  'long statements are answered without a Sync, at their limit',
  () => {
    const [count, limit] = [32, stated('MAX_UNANSWERED_PARSE_BYTES')];
    // The count of parameter types is part of it.
    const text = (start: string) => start.padEnd(limit / count - 2);
    const typesOf = (messages: readonly { type: string }[]) => messages.map(({ type }) => type).join('');

    test('when the client parses them', async () => {
      const client = await (await startTestPooler(postgres)).login();
      const parses = range(0, count).map((at) => parse(`s${at}`, text(`SELECT ${at}`)));
      client.send(...parses, parse('more', ''));
      expect(typesOf(await client.read('1'.repeat(count)))).toBe('1'.repeat(count));
      expect(rowsOf(await client.exchange(invoke('s7'), sync))).toEqual([['7']]);
    });

    test('when the pooler parses them again', async () => {
      const pooler = await startTestPooler(postgres, {
        settings: { default_pool_size: 1, max_prepared_statements: 1 },
      });
      const [client, stranger] = [await pooler.login(), await pooler.login()];
      await client.exchange(parse('a', text('CHECKPOINT')), parse('b', text('VACUUM')), sync);
      await stranger.rows('BEGIN; END');
      client.send(...range(0, count + 1).map((at) => bind(at % 2 ? 'a' : 'b')));
      expect(typesOf(await client.read('2'.repeat(count)))).toBe('2'.repeat(count));
      expect(typesOf(await client.exchange(sync))).toBe('2Z');
    });
  },
);

test.runIf(postgres.facts === 'probe')(
  "the pooler's own answers wait for a client that does not read",
  async () => {
    const pooler = await startTestPooler(postgres);
    // A Unix socket holds few small writes.
    const client = await RawClient.login(`${pooler.socketDir}/.s.PGSQL.${pooler.port}`);
    onTestFinished(() => client.vanish());
    const sent = () => pooler.statistics.snapshot().total.get(PoolCell.BytesSent);
    const count = 20_000;
    client.socket.pause();
    client.send(parse('', 'SHOW pgtether.lsn'), bind(''), ...Array(count).fill(execute()), sync);
    await until(() => sent() > 2_000);
    // The pooler runs in this process, and is taken to have stopped when many turns of the loop change nothing.
    for (let before = 0; before < sent(); ) {
      before = sent();
      for (let turn = 0; turn < 20; turn++) await postgres.admin.rows('');
    }
    const unread = sent();
    client.socket.resume();
    expect(rowsOf(await client.read())).toHaveLength(count);
    expect(unread).toBeLessThan(sent() * 0.75);
  },
);

describe('settings', () => {
  const REFUSAL = ['FATAL 54000 the settings of this session are too many or too long'];
  const start = () => startTestPooler(postgres, { settings: { default_pool_size: 1 } });

  test('travel up to their limit in number, and those of a refused client reach no other', async () => {
    const pooler = await start();
    const [client, stranger] = [await pooler.login(), await pooler.login()];
    const [limit, step] = [stated('MAX_SETTINGS'), stated('MAX_SETTING_NAMES')];
    for (let from = 0; from < limit; from += step) await setAll(client, from, from + step);
    expect(await stranger.value(`SELECT current_setting('app.s0', true)`)).toBeNull();
    expect(await client.value(`SHOW app.s${limit - 1}`)).toBe(`${limit - 1}`);
    expect(await refusalOf(client, query('SET app.more = 1'))).toEqual(REFUSAL);
    expect(await stranger.value(`SELECT current_setting('app.more', true)`)).toBeNull();
  });

  test('travel up to their limit in size', async () => {
    const pooler = await start();
    const [client, stranger] = [await pooler.login(), await pooler.login()];
    const longest = stated('MAX_SETTINGS_BYTES') - 'app.long\0\0'.length;
    const set = (length: number) => `SELECT length(set_config('app.long', repeat('x', ${length}), false))`;
    await client.rows(set(longest));
    expect(await stranger.value(`SELECT current_setting('app.long', true)`)).toBeNull();
    expect(await client.value(`SELECT length(current_setting('app.long'))`)).toBe(`${longest}`);
    expect(await refusalOf(client, query(set(longest + 1)))).toEqual(REFUSAL);
    expect(await stranger.value(`SELECT current_setting('app.long', true)`)).toBeNull();
  });

  test.runIf(postgres.facts === 'probe')(
    'that are too many for one probe pin, and none is lost',
    async () => {
      const pooler = await start();
      const client = await pooler.login();
      await setAll(client, 0, stated('MAX_SETTING_NAMES') + 1);
      await client.rows(`SET work_mem = '5MB'`);
      expect(pooler.pool().pinned).toBe(1);
      await client.rows('RESET ALL');
      expect(pooler.pool().pinned).toBe(0);
    },
  );
});

test.runIf(postgres.facts === 'probe')('a function that is too long to analyse gets probes', async () => {
  const limit = stated('MAX_BODY_BYTES');
  for (const length of [limit, limit + 1])
    await postgres.admin.rows(
      `CREATE FUNCTION of_${length}() RETURNS int LANGUAGE sql AS $$${`SELECT length('`.padEnd(length - 2, 'x')}')$$`,
    );
  const pooler = await startTestPooler(postgres);
  const client = await pooler.login();
  const isProbed = async (length: number) => {
    const before = pooler.pool().probes;
    await client.rows(`SELECT of_${length}()`);
    return pooler.pool().probes > before;
  };
  // Everything is, until the catalog has been read.
  await until(async () => !(await isProbed(limit)));
  expect(await isProbed(limit + 1)).toBe(true);
});

test('among many pools at rest, each has its idle server closed', async () => {
  const names = range(0, 40).map((at) => `shop${at}`);
  const pooler = await startTestPooler(postgres, {
    settings: { server_idle_timeout: 0.2 },
    databases: Object.fromEntries(names.map((name) => [name, 'dbname=postgres'])),
  });
  for (const database of names) await pooler.login({ database });
  expect(pooler.pools()).toHaveLength(names.length);
  await postgres.untilBackends(0);
});
