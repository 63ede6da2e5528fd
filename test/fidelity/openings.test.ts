/** What a server is sent ahead of a client's first statement, in the same write: a BEGIN, and the settings that differ. */

import { expect, onTestFinished, test, vi } from 'vitest';
import { Server } from '../../src/server/server.js';
import { execute, extended, flush, invoke, parse, query, sync } from '../support/messages.js';
import { startTestPooler } from '../support/pooler.js';
import { usePostgres } from '../support/postgres.js';
import { RawClient } from '../support/raw-client.js';
import { scenarios } from '../support/scenario.js';
import { fails, send, sendUntil } from '../support/steps.js';
import { errorsOf, rowsOf, transcribe } from '../support/transcript.js';
import { until } from '../support/until.js';

const postgres = usePostgres(`
  CREATE TABLE orders (id int GENERATED ALWAYS AS IDENTITY, clerk int);
  CREATE SEQUENCE tickets;
  CREATE ROLE clerk LOGIN;
  CREATE ROLE auditor;
  CREATE TEXT SEARCH CONFIGURATION shop (COPY = simple);
`);
const scenario = scenarios(postgres);

const MODES = `SELECT current_setting('transaction_isolation'), current_setting('transaction_read_only'),
  current_setting('transaction_deferrable'), now() < statement_timestamp()`;

const onePool = (options = {}) =>
  startTestPooler(postgres, { settings: { default_pool_size: 1, workers: 1 }, ...options });

function spyOn(method) {
  const spy = vi.spyOn(Server.prototype, method);
  onTestFinished(() => spy.mockRestore());
  return spy.mock.calls;
}

/** Has the next Bind of one of the pooler's own statements fail, as a cancel could. */
function failOnce(sql) {
  const { sendBind } = Server.prototype;
  let failed = false;
  const spy = vi.spyOn(Server.prototype, 'sendBind').mockImplementation(function (portal, name, ...rest) {
    const fails = !failed && name === this.statements.shared.get(sql)?.name;
    failed ||= fails;
    return sendBind.call(this, portal, fails ? 'lost' : name, ...rest);
  });
  onTestFinished(() => spy.mockRestore());
  return () => failed;
}

scenario('a BEGIN keeps its options, in every form', [
  `SET default_transaction_read_only = on`,
  ...[
    'begin;',
    'BEGIN READ WRITE',
    'START TRANSACTION ISOLATION LEVEL SERIALIZABLE, READ ONLY, DEFERRABLE',
    'begin work not deferrable isolation level repeatable read',
    'BEGIN READ ONLY, READ WRITE',
  ].flatMap((sql, at) => [
    ...[sql, MODES, 'COMMIT'],
    ...[send(extended(sql), sync), send(extended(MODES), sync), 'COMMIT'],
    ...[send(parse(`begin${at}`, sql), sync), send(invoke(`begin${at}`), sync), MODES, 'COMMIT'],
  ]),
]);

scenario('whatever follows a BEGIN is answered as it is directly', [
  fails('42601', 'BEGIN , READ ONLY'),
  ...['BEGIN', 'SET TRANSACTION ISOLATION LEVEL SERIALIZABLE', MODES, 'COMMIT'],
  ...['BEGIN', 'BEGIN', 'ROLLBACK'],
  ...['BEGIN', send(sync), 'COMMIT'],
  ...['BEGIN', fails('42601', 'SELEC'), fails('25P02', 'SELECT 1'), 'COMMIT'],
  ...['BEGIN', fails('25001', 'VACUUM orders'), 'ROLLBACK'],
  ...['BEGIN', fails('34000', send(execute(), sync)), 'ROLLBACK'],
  ...['BEGIN', sendUntil('1', parse('', MODES), flush), send(invoke(''), sync), 'COMMIT'],
  ...[
    'BEGIN',
    `SELECT length('${'x'.repeat(100_000)}')`,
    'SELECT name FROM pg_prepared_statements',
    'COMMIT',
  ],
]);

test('clients with settings of their own take turns with no round trip of the pooler', async () => {
  const pooler = await onePool();
  const own = [
    { application_name: 'till', work_mem: '5MB' },
    { application_name: 'stock', search_path: '"a, b", public' },
    { application_name: 'web', 'shop.id': `it's 7` },
  ];
  const LOOK = `SELECT current_user, current_setting('application_name'), current_setting('DateStyle'),
    current_setting('work_mem'), current_setting('search_path'), coalesce(current_setting('shop.id', true), '')`;
  const FAILING = 'INSERT INTO orders (clerk) VALUES (1 / 0)';
  const clients = [];
  for (const parameters of own) {
    const pair = [await pooler.login(parameters), await RawClient.login(postgres.port, parameters)];
    for (const client of pair) await client.rows(`SET shop.id = ${clients.length}`);
    if (clients.length === 1)
      for (const client of pair) await client.rows('SET ROLE auditor; SET DateStyle = German');
    clients.push(pair);
  }
  async function takeTurns(first) {
    for (const [pooled, direct] of clients) {
      // What was set for the client must outlast the end of its first transaction.
      for (const sql of [first, 'BEGIN', LOOK, 'ROLLBACK', 'BEGIN', LOOK, 'COMMIT'])
        expect(transcribe(await pooled.exchange(query(sql)))).toEqual(
          transcribe(await direct.exchange(query(sql))),
        );
    }
  }
  await takeTurns(FAILING);
  const queries = spyOn('sendQuery');
  for (const first of [FAILING, 'BEGIN', FAILING, 'BEGIN']) await takeTurns(first);
  // Of 12 hand-overs. The catalog may be looked at meanwhile.
  expect(queries.filter(([sql]) => sql.includes('RESET ALL')).length).toBeLessThan(3);
});

test('a statement whose settings are refused in its own write runs once, with them', async () => {
  const FUNCTION = 'FUNCTION set_config(text, text, boolean)';
  const pooler = await onePool({ secrets: { postgres: '', clerk: '' } });
  const clients = [];
  for (const name of ['till', 'web'])
    clients.push(await pooler.login({ user: 'clerk', application_name: name }));
  await postgres.admin.rows(`TRUNCATE orders; GRANT ALL ON orders TO clerk`);
  const INSERT = `INSERT INTO orders DEFAULT VALUES RETURNING current_setting('application_name')`;
  for (const client of clients) await client.rows(INSERT);
  await postgres.admin.rows(`REVOKE EXECUTE ON ${FUNCTION} FROM PUBLIC`);
  onTestFinished(() => postgres.admin.rows(`GRANT EXECUTE ON ${FUNCTION} TO PUBLIC`));
  const refusals = spyOn('onErrorResponse');

  await clients[0].rows('BEGIN');
  expect(await clients[0].value(INSERT)).toBe('till');
  await clients[0].rows('ROLLBACK');
  expect(await clients[1].value(INSERT)).toBe('web');
  expect(refusals.length).toBeGreaterThan(0);
  expect(await postgres.admin.value('SELECT count(*) FROM orders')).toBe('3');
});

test.each([
  ['a Query', [query('INSERT INTO orders DEFAULT VALUES')]],
  ['the unnamed statement', [extended('INSERT INTO orders DEFAULT VALUES'), sync]],
])('a cancel that meets what is sent ahead of %s fails that statement and its block', async (_, insert) => {
  const pooler = await onePool();
  const [client, other] = [await pooler.login(), await pooler.login()];
  await client.rows(`SET default_text_search_config = shop`);
  await other.exchange(...insert);
  // The server must look the name up again, and so waits in the opening.
  await postgres.admin.rows(`TRUNCATE orders; ALTER TEXT SEARCH CONFIGURATION shop RENAME TO store;
    ALTER TEXT SEARCH CONFIGURATION store RENAME TO shop`);
  const locker = await RawClient.login(postgres.port);
  await locker.rows('BEGIN; LOCK pg_ts_config');
  await client.rows('BEGIN');
  client.send(...insert);
  await postgres.untilBackends(1, `wait_event = 'relation'`);
  await client.cancel();
  await locker.rows('COMMIT');

  expect(errorsOf(await client.read())).toMatchObject([{ S: 'ERROR', C: '57014' }]);
  expect(client.status).toBe('E');
  expect(errorsOf(await client.exchange(...insert))).toMatchObject([{ C: '25P02' }]);
  await client.rows('ROLLBACK');
  expect(await client.value('SHOW default_text_search_config')).toBe('public.shop');
  expect(await other.value('SELECT count(*) FROM orders')).toBe('0');
});

test.each([
  ['by itself', []],
  ['in a block', ['BEGIN']],
])('in a busy pool, each client gets the lastval of its own INSERT %s', async (_, begin) => {
  const pooler = await onePool();
  await Promise.all(
    Array.from({ length: 4 }, async (_, index) => {
      const client = await pooler.login();
      for (let round = 0; round < 25; round++) {
        const fails = round % 10 === 9;
        for (const sql of begin) await client.rows(sql);
        const insert = extended('INSERT INTO orders (clerk) VALUES ($1) RETURNING id', `${index}`);
        const [[id]] = rowsOf(await client.exchange(insert, sync));
        if (begin.length > 0) await client.rows('COMMIT');
        // One that draws nothing leaves the values as they were.
        if (fails)
          await client.exchange(extended('INSERT INTO orders (clerk) VALUES ($1) RETURNING id', 'x'), sync);
        if (round % 3 === 0)
          expect(await client.rows(`SELECT lastval(), currval('orders_id_seq')`)).toEqual([[id, id]]);
      }
    }),
  );
});

test.each([
  ['a Query', (sql) => [query(sql)]],
  ['the unnamed statement', (sql) => [extended(sql), sync]],
])('as %s behind a BEGIN, currval finds both what was saved and what the server still has', async (_, as) => {
  const pooler = await onePool();
  const [client, other] = [await pooler.login(), await pooler.login()];
  const INSERT = 'INSERT INTO orders DEFAULT VALUES RETURNING id';
  for (let round = 0; round < 5; round++) {
    const ticket = await client.value(`SELECT nextval('tickets')`);
    await other.rows(INSERT);
    const id = await client.value(INSERT);
    await client.rows('BEGIN');
    const reply = await client.exchange(
      ...as(`SELECT currval('tickets'), currval('orders_id_seq'), lastval()`),
    );
    expect([errorsOf(reply), rowsOf(reply)]).toEqual([[], [[ticket, id, id]]]);
    await client.rows('COMMIT');
  }
});

test('a BEGIN waits for RESUME, so that now() is no later than its answer', async () => {
  const pooler = await onePool();
  const client = await pooler.login();
  await client.rows('SELECT 1');
  await pooler.controls.pause();
  client.send(query('BEGIN'));
  const answeredAt = client.read().then(() => postgres.admin.value('SELECT clock_timestamp()'));
  await until(() => pooler.pool().waiting === 1);
  await pooler.controls.resume();
  expect(await client.value(`SELECT now() < '${await answeredAt}'::timestamptz + '10 ms'`)).toBe('t');
});

test('a block that waits for its server follows a reload, and its idle timeout applies there', async () => {
  const pooler = await onePool();
  const [holder, client] = [await pooler.login(), await pooler.login()];
  await client.rows('SET idle_in_transaction_session_timeout = 50');
  await holder.rows('BEGIN; SELECT 1');
  await client.rows('BEGIN');
  await pooler.reload({
    databases: { postgres: 'dbname=template1' },
    settings: { default_pool_size: 1, workers: 1 },
  });
  await holder.rows('COMMIT');
  expect(errorsOf(await client.readToEnd())).toMatchObject([{ C: '25P03' }]);
}, 20_000);

test('a statement that SQL lists is parsed under its own settings, though the set-up before it fails', async () => {
  const pooler = await onePool();
  const [client, other] = [await pooler.login({ DateStyle: 'ISO, DMY' }), await pooler.login()];
  for (const name of ['first', 'second']) await client.exchange(parse(name, `SELECT '1/2/2020'::date`), sync);
  const LIST = 'SELECT name FROM pg_prepared_statements ORDER BY 1';
  await other.rows(LIST);
  for (const one of [other, client, other]) await one.rows('INSERT INTO orders DEFAULT VALUES');
  const hasFailed = failOnce('BEGIN');
  expect(await client.rows(LIST)).toEqual([['first'], ['second']]);
  for (const name of ['first', 'second']) expect(await client.value(`EXECUTE ${name}`)).toBe('2020-02-01');
  expect(hasFailed()).toBe(true);
});

test(`a stranger's lastval stays hidden when the first DISCARD SEQUENCES on a server is parsed, and then fails`, async () => {
  const pooler = await onePool();
  const [client, other] = [await pooler.login(), await pooler.login()];
  const LASTVAL = 'SELECT lastval() + 0';
  expect(errorsOf(await client.exchange(query(LASTVAL)))).toMatchObject([{ C: '55000' }]);
  await other.rows('INSERT INTO orders DEFAULT VALUES');
  const hasFailed = failOnce('DISCARD SEQUENCES');
  await client.rows('BEGIN');
  expect(errorsOf(await client.exchange(query(LASTVAL)))).toMatchObject([{ C: '55000' }]);
  expect(hasFailed()).toBe(true);
});
