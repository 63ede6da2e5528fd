import { expect, test } from 'vitest';
import { BACKEND } from '../support/backend.js';
import { closeStatement, extended, invoke, parse, query, sync } from '../support/messages.js';
import { startTestPooler } from '../support/pooler.js';
import { usePostgres } from '../support/postgres.js';
import { scenarios } from '../support/scenario.js';
import { fails, free, second, send } from '../support/steps.js';
import { errorsOf, type Message, rowsOf } from '../support/transcript.js';
import { until } from '../support/until.js';

const postgres = usePostgres(`
  CREATE TABLE orders (id serial);
  CREATE FUNCTION latest_order() RETURNS bigint LANGUAGE sql AS $$ SELECT currval('orders_id_seq') $$;
`);
const scenario = scenarios(postgres, 'TRUNCATE orders RESTART IDENTITY');

const ORDER = 'INSERT INTO orders DEFAULT VALUES';
const READS = ['SELECT lastval()', `SELECT currval('orders_id_seq')`, 'SELECT latest_order()'];
const outcome = (replies: Message[]) => rowsOf(replies)[0]?.[0] ?? errorsOf(replies)[0]?.C;

scenario('currval and lastval work within a transaction or a pipeline', [
  free(`${ORDER}; SELECT lastval()`),
  'BEGIN',
  ORDER,
  second(ORDER),
  ...READS,
  free('COMMIT'),
  send(extended(ORDER), sync, extended('SELECT lastval()'), sync),
]);

scenario('a Query behind a Parse without a Sync commits, where a stranger has drawn a value', [
  second(ORDER),
  free(send(parse('ahead', 'SELECT 1'), query(ORDER))),
  second('TABLE orders'),
]);

scenario('a client that drew no value has none', [ORDER, ...READS.map((sql) => second(fails('55000', sql)))]);

test.each(READS)(`%s never gives the value of the server's last client`, async (read) => {
  const pooler = await startTestPooler(postgres, { settings: { default_pool_size: 1 } });
  const [writer, reader] = [await pooler.login(), await pooler.login()];
  // The first round is before the pool has seen such a function, the second after.
  for (let round = 0; round < 2; round++) {
    await writer.rows(ORDER);
    expect(errorsOf(await reader.exchange(query(read)))).toMatchObject([{ C: '55000' }]);
  }
});

test('once it has used lastval inside another statement, a writer keeps its server for the next statement', async () => {
  const pooler = await startTestPooler(postgres, { settings: { default_pool_size: 1 } });
  const [writer, rival] = [await pooler.login(), await pooler.login()];
  await writer.rows(`${ORDER}; SELECT lastval()`);
  // The server is kept only briefly, so a stalled machine may turn a round into error 55000.
  await until(async () => {
    const own = await writer.value(`${ORDER} RETURNING id`);
    const rivalry = rival.rows(ORDER);
    await postgres.backends();
    const read = outcome(await writer.exchange(query('SELECT lastval() + 0')));
    await rivalry;
    expect([own, '55000']).toContain(read);
    return read === own;
  });
});

test('with sequence_linger it does from the start, and while it only deallocates and prepares', async () => {
  const pooler = await startTestPooler(postgres, {
    settings: { default_pool_size: 1, sequence_linger: 600 },
  });
  const [writer, rival] = [await pooler.login(), await pooler.login()];
  await writer.exchange(parse('order', `${ORDER} RETURNING id`), sync);
  const own = outcome(await writer.exchange(invoke('order'), sync));
  const rivalry = rival.rows(ORDER);
  await until(() => pooler.pool().waiting === 1);
  await writer.rows('DEALLOCATE "order"');
  await writer.exchange(parse('id', 'SELECT lastval()'), sync);
  expect(outcome(await writer.exchange(invoke('id'), sync))).toBe(own);
  // Any other statement gives way.
  writer.send(query('SELECT 1'));
  await rivalry;
});

test('with a sequence_linger of 0 it never does', async () => {
  const pooler = await startTestPooler(postgres, { settings: { sequence_linger: 0 } });
  await (await pooler.login()).rows(`${ORDER}; SELECT lastval()`);
  expect(await pooler.controls.clients()).toMatchObject([{ state: 'idle' }]);
});

test('a steady writer leaves a server that is to be closed', async () => {
  const pooler = await startTestPooler(postgres, { settings: { sequence_linger: 600 } });
  const writer = await pooler.login();
  const write = () => writer.value(`${ORDER} RETURNING ${BACKEND}`);
  const first = await write();
  await pooler.controls.reconnect();
  expect(await writer.value('SELECT lastval() > 0')).toBe('t');
  const second = await write();
  await pooler.controls.set('server_lifetime', '0');
  expect(new Set([first, second, await write()]).size).toBe(3);
});

test('steady writers give way in the end, however their requests begin', async () => {
  const pooler = await startTestPooler(postgres, {
    settings: { default_pool_size: 2, sequence_linger: 600 },
  });
  const requests = [[query(`${ORDER}; SELECT lastval()`)], [closeStatement('old'), extended(ORDER), sync]];
  const writers = [await pooler.login(), await pooler.login()];
  const rivals = [await pooler.login(), await pooler.login()];
  for (const writer of writers) await writer.rows(ORDER);
  let served = 0;
  // Neither rival frees a server for the other.
  const rivalry = Promise.all(rivals.map((rival) => rival.rows('BEGIN; SELECT 1').then(() => served++)));
  const writing = writers.map((writer, at) =>
    until(async () => {
      expect(errorsOf(await writer.exchange(...requests[at]))).toEqual([]);
      return served === rivals.length;
    }),
  );
  await rivalry;
  for (const rival of rivals) await rival.rows('COMMIT');
  await Promise.all(writing);
});

test('cached values are wasted only for a client that has not drawn yet, while nobody reads them back', async () => {
  await postgres.admin.rows('CREATE SEQUENCE tickets CACHE 50');
  // Between workers a place moves by connecting anew, and the cache is the backend's.
  const pooler = await startTestPooler(postgres, { settings: { default_pool_size: 1, workers: 1 } });
  const clients = [await pooler.login(), await pooler.login()];
  const drawn = [];
  for (const client of [...clients, ...clients]) drawn.push(await client.value(`SELECT nextval('tickets')`));
  expect(drawn).toEqual(['1', '51', '52', '53']);
  await postgres.admin.rows('DROP SEQUENCE tickets');
});
