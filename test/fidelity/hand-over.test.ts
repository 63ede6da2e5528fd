/** What one client leaves on a server must not show, nor what the pooler does to remove it. */

import { expect, test } from 'vitest';
import {
  bind,
  closePortal,
  cstring,
  describeStatement,
  execute,
  int16,
  invoke,
  message,
  parse,
  query,
  sync,
} from '../support/messages.js';
import { startTestPooler } from '../support/pooler.js';
import { usePostgres } from '../support/postgres.js';
import { scenarios } from '../support/scenario.js';
import { free, send } from '../support/steps.js';
import { rowsOf } from '../support/transcript.js';

const postgres = usePostgres(`
  CREATE TABLE orders (id serial);
  CREATE TABLE prices AS SELECT 1 AS n;
  CREATE FUNCTION run_text(text) RETURNS void LANGUAGE plpgsql AS $$ BEGIN EXECUTE $1; END $$;
  CREATE FUNCTION region() RETURNS text IMMUTABLE LANGUAGE sql AS $$ SELECT current_setting('shop.region') $$;
`);
const scenario = scenarios(postgres);
const ORDER = 'INSERT INTO orders DEFAULT VALUES';

async function twoOnOneServer(first = {}, second = {}) {
  const pooler = await startTestPooler(postgres, { settings: { default_pool_size: 1 } });
  return [await pooler.login(first), await pooler.login(second)] as const;
}

test('a simple INSERT commits where a stranger has used a sequence', async () => {
  await postgres.admin.rows('TRUNCATE orders');
  const [a, b] = await twoOnOneServer();
  await a.rows(ORDER);
  await b.rows(ORDER);
  expect(b.status).toBe('I');
  expect(await postgres.admin.value('SELECT count(*) FROM orders')).toBe('2');
});

test('discarding sequences takes no snapshot in a transaction that began in a pipeline', async () => {
  const [a, b] = await twoOnOneServer();
  await a.rows(ORDER);
  await b.exchange(query('SELECT 1'), query('BEGIN'));
  const sql = `SET TRANSACTION ISOLATION LEVEL SERIALIZABLE; ${ORDER}; SHOW transaction_isolation`;
  expect(await b.value(sql)).toBe('serializable');
});

test('a steady writer does not starve the others once lastval has been seen', async () => {
  const [a, b] = await twoOnOneServer();
  await a.rows(`${ORDER}; SELECT lastval()`);
  let answer: unknown;
  void b.value('SELECT 1').then((value) => {
    answer = value;
  });
  for (let writes = 0; answer === undefined && writes < 1000; writes++) await a.rows(ORDER);
  expect(answer).toBe('1');
});

test('temp_buffers can be set after a stranger has had a temp table', async () => {
  const [a, b] = await twoOnOneServer();
  await a.rows('CREATE TEMP TABLE s ON COMMIT DROP AS SELECT 1');
  await b.rows(`SET temp_buffers = '16MB'`);
  expect(await b.value('SHOW temp_buffers')).toBe('16MB');
});

test('a temp table hides the real one from an earlier statement', async () => {
  const [a, b] = await twoOnOneServer();
  await a.rows('CREATE TEMP TABLE s (); DROP TABLE s');
  await b.exchange(parse('s', 'SELECT n FROM prices'), sync);
  await b.rows('CREATE TEMP TABLE prices AS SELECT 2 AS n');
  expect(rowsOf(await b.exchange(invoke('s'), sync))).toEqual([['2']]);
});

test('a plan does not carry a value that was folded for a stranger', async () => {
  const clients = await twoOnOneServer({ 'shop.region': 'eu' }, { 'shop.region': 'us' });
  for (const client of clients) await client.exchange(parse('s', 'SELECT region()'), sync);
  const seen = [];
  for (const client of clients) seen.push(...rowsOf(await client.exchange(invoke('s'), sync)));
  expect(seen).toEqual([['eu'], ['us']]);
});

test('neither a probe nor the catalog waits for a lock on a table', async () => {
  const pooler = await startTestPooler(postgres);
  await postgres.admin.rows(
    'CREATE FUNCTION atomic() RETURNS bigint BEGIN ATOMIC SELECT count(*) FROM prices; END',
  );
  await postgres.admin.rows('BEGIN; LOCK prices');
  const answer = await (await pooler.login()).rows(`SELECT run_text('SELECT 1')`);
  await postgres.admin.rows('ROLLBACK; DROP FUNCTION atomic');
  expect(answer).toEqual([['']]);
});

scenario('Close ends the pin of a held cursor', [
  'DECLARE c CURSOR WITH HOLD FOR SELECT 1',
  free(send(closePortal('c'), sync)),
]);

scenario('EXECUTE of a moved statement is described', [
  send(parse('a', 'SELECT 1'), sync),
  send(parse('', 'EXECUTE a'), describeStatement(), bind(''), execute(), sync),
]);

scenario('EXECUTE of a statement from another time zone ends its transaction', [
  send(parse('a', `SELECT timestamptz '2020-01-01'`), sync),
  `SET TimeZone = 'Asia/Tokyo'`,
  free('EXECUTE a'),
]);

scenario('DEALLOCATE ALL in a function is seen while pinned', [
  send(parse('a', 'SELECT 1'), sync),
  'CREATE TEMP TABLE s ()',
  `SELECT run_text('DEALLOCATE ALL')`,
  send(parse('a', 'SELECT 2'), sync),
]);

const LATIN1_NAME = cstring(Buffer.from('\xe9', 'latin1'));

scenario('a statement whose name is not ASCII survives a probe', [
  'SET client_encoding = LATIN1',
  'BEGIN',
  send(message('P', LATIN1_NAME, cstring('SELECT 1'), int16(0)), sync),
  `SELECT run_text('SELECT 1')`,
  'COMMIT',
  send(message('B', cstring(''), LATIN1_NAME, int16(0), int16(0), int16(0)), execute(), sync),
]);
