import {
  bind,
  closeStatement,
  describeStatement,
  execute,
  extended,
  flush,
  invoke,
  parse,
  query,
  sync,
} from '../support/messages.js';
import { usePostgres } from '../support/postgres.js';
import { scenarios } from '../support/scenario.js';
import { fails, free, pinned, second, send, sendUntil } from '../support/steps.js';

const postgres = usePostgres('CREATE TABLE sales (n int UNIQUE DEFERRABLE INITIALLY DEFERRED)');
const scenario = scenarios(postgres, 'DELETE FROM sales');

const sell = (n: number) => extended('INSERT INTO sales VALUES ($1)', String(n));
const divideByZero = extended('SELECT 1 / 0');
const SALES = 'SELECT n FROM sales ORDER BY n';

scenario('hundreds of segments in one write are answered in order', [
  free(send(...Array.from({ length: 300 }, (_, n) => [n % 3 ? sell(n) : query(`SELECT ${n}`), sync]).flat())),
  'SELECT count(*), sum(n) FROM sales',
]);

scenario('an error undoes its own segment and skips the rest of it', [
  free(fails('22012', send(sell(1), sync, sell(2), divideByZero, sell(3), sync, sell(4), sync))),
  SALES,
]);

scenario('an error raised by the Sync itself undoes the segment', [
  free(fails('23505', send(sell(1), extended(`SET lock_timeout = '2s'`), sell(1), sync, sell(2), sync))),
  `${SALES}; SHOW lock_timeout`,
]);

scenario('a skipped Parse, Close, SET or lock never happened', [
  send(parse('kept', 'SELECT 1'), sync),
  free(
    fails(
      '22012',
      send(
        divideByZero,
        parse('skipped', 'SELECT 2'),
        closeStatement('kept'),
        extended(`SET lock_timeout = '2s'`),
        extended('SELECT pg_advisory_lock(1)'),
        sync,
      ),
    ),
  ),
  send(invoke('kept'), extended('SHOW lock_timeout'), sync),
  fails('26000', send(invoke('skipped'), sync)),
]);

scenario('later segments of one write see that an earlier one failed', [
  send(parse('old', 'SELECT 1'), sync),
  fails(
    '22012 26000',
    send(
      ...[divideByZero, invoke('old'), parse('new', 'SELECT 2'), closeStatement('old'), sync],
      ...[invoke('old'), sync],
      ...[invoke('new'), sync],
      ...[parse('new', 'SELECT 3'), invoke('new'), sync],
    ),
  ),
  send(invoke('old'), invoke('new'), sync),
]);

scenario('a Query is skipped after an error, up to the Sync', [
  free(fails('22012', sendUntil('Z', divideByZero, query('INSERT INTO sales VALUES (1)'), sync))),
  SALES,
]);

scenario('a Query ends a segment that has no Sync', [free(send(sell(1), query(SALES))), second(SALES)]);

scenario('Flush gets answers and keeps the transaction open', [
  sendUntil('tn', parse('', 'INSERT INTO sales VALUES ($1)'), describeStatement(), flush),
  sendUntil('C', bind('', ['1']), execute(), flush),
  second(SALES),
  free(send(sync)),
  second(SALES),
]);

scenario('an error comes without a Flush, and skipping lasts across writes', [
  fails('22012', sendUntil('E', sell(1), divideByZero)),
  sendUntil('', sell(2), flush),
  free(send(sync, query(SALES))),
]);

scenario('a portal is read in pieces, across Syncs only inside a transaction', [
  sendUntil('s', parse('', 'SELECT generate_series(1, 9)'), bind(''), execute('', 2), flush),
  free(send(execute('', 2), sync)),
  fails('34000', send(execute('', 2), sync)),
  send(query('BEGIN'), parse('', 'SELECT generate_series(1, 5)'), bind('', [], { portal: 'rows' }), sync),
  send(execute('rows', 2), sync),
  'FETCH 1 FROM rows',
  send(execute('rows'), sync),
  free('COMMIT'),
]);

scenario('a transaction spans segments, and stays failed until it ends', [
  free(send(extended('BEGIN'), sync, sell(1), sync, extended('COMMIT'), sync)),
  fails('22012 25P02', send(query('BEGIN'), sell(2), divideByZero, sync, sell(3), sync)),
  send(query('COMMIT'), query('BEGIN'), sell(4), sync),
  'COMMIT AND CHAIN',
  free('ROLLBACK'),
  SALES,
]);

scenario('state made in one segment is there for the next', [
  free(send(query(`SET lock_timeout = '2s'`), extended('SHOW lock_timeout'), sync)),
  pinned(send(extended('CREATE TEMP TABLE cart AS SELECT 1'), sync, query('TABLE cart'), sell(1), sync)),
  free(send(query('DROP TABLE cart'), query('SHOW lock_timeout'), sell(2), sync)),
]);

scenario('a segment begun behind a finished one keeps its server', [
  sendUntil('ZC', query('SELECT pg_advisory_unlock_all()'), sell(1), flush),
  free(send(sell(2), sync)),
  SALES,
]);

scenario('messages with nothing to do are answered', [
  free(send(sync)),
  free(send(flush, sync, sync)),
  free(send(query(''), query(';'), query('-- nothing'), extended(''), sync)),
]);
