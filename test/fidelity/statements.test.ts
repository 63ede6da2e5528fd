import { describe, expect, onTestFinished, test } from 'vitest';
import {
  bind,
  closePortal,
  closeStatement,
  cstring,
  describeStatement,
  execute,
  extended,
  flush,
  int16,
  int32,
  invoke,
  message,
  parse,
  query,
  sync,
} from '../support/messages.js';
import { startTestPooler } from '../support/pooler.js';
import { usePostgres } from '../support/postgres.js';
import { scenarios } from '../support/scenario.js';
import { fails, free, pinned, second, send, sendUntil } from '../support/steps.js';
import { errorsOf, rowsOf } from '../support/transcript.js';

const postgres = usePostgres(`
  CREATE FUNCTION forget_all() RETURNS void LANGUAGE plpgsql AS $$ BEGIN DEALLOCATE ALL; END $$;
  CREATE FUNCTION forget_one() RETURNS void LANGUAGE plpgsql AS $$ BEGIN EXECUTE 'DEALLOCATE one'; END $$;
  CREATE PROCEDURE tell(timestamptz, INOUT seconds numeric) LANGUAGE plpgsql AS $$
    BEGIN seconds := extract(epoch FROM $1); COMMIT; END $$;
  CREATE SCHEMA annex;
  CREATE TABLE annex.fruit AS SELECT 'quince'::text AS name;
`);
const scenario = scenarios(
  postgres,
  `DROP TABLE IF EXISTS fruit, noon; CREATE TABLE fruit AS SELECT 'pear'::text AS name`,
);

const [INT4, INT8, TEXT] = [23, 20, 25];
const prepare = (name: string, sql: string, types?: number[]) => send(parse(name, sql, types), sync);
const run = (name: string, ...parameters: (string | null)[]) => send(invoke(name, ...parameters), sync);

describe('a named statement', () => {
  scenario('travels until it is closed', [
    free(prepare('double', 'SELECT $1::int * 2 AS doubled')),
    free(run('double', '4')),
    send(describeStatement('double'), sync),
    run('double', null),
    send(bind('double', [int32(21)], { binary: true }), execute(), sync),
    free(send(closeStatement('double'), closeStatement('never parsed'), sync)),
    fails('26000', run('double', '4')),
    fails('26000', send(describeStatement('double'), sync)),
    prepare('double', `SELECT 'another text'`),
    run('double'),
  ]);

  scenario('is private to its client, whatever they share', [
    prepare('one', 'SELECT $1', [INT4]),
    second(fails('26000', run('one', '1'))),
    second(send(parse('one', 'SELECT $1', [TEXT]), parse('two', 'SELECT $1', [INT4]), sync)),
    run('one', '01'),
    second(run('one', '01')),
    second(send(closeStatement('two'), sync)),
    run('one', '02'),
    second('DISCARD ALL'),
    run('one', '03'),
    second(fails('26000', run('one', '1'))),
  ]);

  scenario(`gives the server's errors under its own name`, [
    fails('42601', prepare('bad', 'SELEC 1')),
    fails('42P01', prepare('bad', 'TABLE nowhere')),
    fails('42601', prepare('bad', 'SELECT 1; SELECT 2')),
    fails('26000', run('bad')),
    prepare('good', 'SELECT $1', [INT8]),
    fails('42P05', prepare('good', 'SELECT 2')),
    fails('42601', prepare('good', 'SELEC 2')),
    fails('08P01', run('good')),
    fails('22P02', run('good', 'many')),
    free(run('good', '1')),
  ]);

  scenario('is checked at Parse, though the same text was good before', [
    prepare('early', 'TABLE fruit'),
    run('early'),
    'DROP TABLE fruit',
    fails('42P01', prepare('late', 'TABLE fruit')),
    fails('42P01', run('early')),
    `CREATE TABLE fruit AS SELECT 'fig'::text AS name`,
    run('early'),
  ]);

  scenario('may be empty, or a utility statement', [
    send(parse('empty', ''), parse('set', `SET lock_timeout = '3s'`), parse('begin', 'BEGIN'), sync),
    run('empty'),
    free(run('set')),
    'SHOW lock_timeout',
    run('begin'),
    free('COMMIT'),
  ]);

  scenario('is known by the first 63 bytes of its name', [
    prepare(`${'n'.repeat(63)}-one`, 'SELECT 1'),
    run(`${'n'.repeat(63)}-two`),
    fails('42P05', prepare('n'.repeat(63), 'SELECT 2')),
    prepare('naïve "name"', 'SELECT 3'),
    run('naïve "name"'),
  ]);

  scenario('has another namespace than portals', [
    send(parse('twin', 'TABLE fruit'), bind('twin', [], { portal: 'twin' }), closePortal('twin'), sync),
    run('twin'),
    'BEGIN',
    send(bind('twin', [], { portal: 'twin' }), closeStatement('twin'), execute('twin'), sync),
    free('COMMIT'),
  ]);

  scenario('outlives a failed transaction, in which only an exit can run', [
    send(parse('before', 'SELECT 1'), parse('undo', 'ROLLBACK'), sync),
    'BEGIN',
    prepare('during', 'SELECT 2'),
    fails('22012', 'SELECT 1 / 0'),
    fails('25P02', run('before')),
    fails('25P02', prepare('after', 'SELECT 3')),
    free(run('undo')),
    send(invoke('before'), invoke('during'), sync),
    fails('26000', run('after')),
  ]);

  scenario('is described and refused in a failed transaction as if it had not moved', [
    send(parse('write', 'DELETE FROM fruit WHERE name = $1'), parse('read', 'SELECT $1::int'), sync),
    fails('22012', 'BEGIN; SELECT 1 / 0'),
    send(describeStatement('write'), sync),
    fails('25P02', send(describeStatement('read'), sync)),
    fails('08P01', run('read')),
    fails('25P02', run('write', 'pear')),
    free('ROLLBACK'),
    fails('22012', send(query('BEGIN; SELECT 1 / 0'), describeStatement('write'), sync)),
    free('ROLLBACK'),
    run('write', 'pear'),
  ]);

  scenario('has its parameters in a failed transaction, though it was never described', [
    send(parse('begin', 'BEGIN'), parse('divide', 'SELECT 1 / count(*) FROM fruit WHERE false'), sync),
    prepare('savepoint', 'SAVEPOINT here'),
    prepare('prepare', 'PREPARE later AS SELECT $1::int'),
    send(extended(`SELECT $2::int AS "$3", $1::int, '$4' AS a$5`, '1', '2'), sync),
    fails('22012', send(invoke('begin'), invoke('divide'), sync)),
    fails('08P01', run('')),
    fails('25P02', run('', '1', '2')),
    fails('25P02', run('prepare')),
    fails('08P01', run('savepoint', '1')),
    free('ROLLBACK'),
  ]);

  scenario('pins no one for a change of settings that cannot bear on it', [
    send(extended(`SET TimeZone = 'Asia/Tokyo'`), parse('commit', 'COMMIT'), sync),
    free('SELECT 1'),
    run('commit'),
  ]);

  const names = Array.from({ length: 9 }, (_, n) => `s${n}`);
  scenario(
    'works beyond max_prepared_statements',
    [
      free(send(...names.map((name) => parse(name, `SELECT '${name}'`)), sync)),
      send(...names.map((name) => invoke(name)), sync),
      fails(
        '22012',
        send(invoke('s0'), extended('SELECT 1 / 0'), ...names.map((name) => invoke(name)), sync),
      ),
      'BEGIN',
      send(...names.map((name) => bind(name, [], { portal: name })), sync),
      send(...names.map((name) => execute(name)), sync),
      free('COMMIT'),
      send(...names.toReversed().flatMap((name) => [invoke(name), sync])),
    ],
    { settings: { max_prepared_statements: 3 } },
  );
});

describe('the unnamed statement', () => {
  scenario('travels, and is not lost to replayed settings or probes', [
    `SET lock_timeout = '3s'`,
    free(prepare('', 'SELECT $1::text, pg_advisory_unlock_all()')),
    second(send(extended(`SELECT 'theirs'`), sync)),
    send(describeStatement(), sync),
    free(run('', 'a')),
    free(run('', 'b')),
  ]);

  scenario('ends with a Query, a Close or a failed Parse', [
    fails('26000', run('')),
    prepare('', 'SELECT 1'),
    '',
    fails('26000', run('')),
    prepare('', 'SELECT 2'),
    send(closeStatement(), sync),
    fails('26000', run('')),
    prepare('', 'SELECT 3'),
    fails('42601', prepare('', 'SELEC')),
    fails('26000', run('')),
  ]);

  scenario('keeps its columns, though it was bound at once', [
    free(send(extended('TABLE fruit'), sync)),
    second('CREATE TABLE noon ()'),
    run(''),
    second('ALTER TABLE fruit ALTER name TYPE varchar'),
    fails('0A000', run('')),
  ]);

  test('is refused where parsing it again would move its moment', async () => {
    const pooler = await startTestPooler(postgres, { settings: { default_pool_size: 1 } });
    const [client, other] = [await pooler.login(), await pooler.login()];
    await client.exchange(extended(`SELECT timestamptz 'now'`), sync);
    await other.rows('BEGIN; SELECT 1; COMMIT');
    expect(errorsOf(await client.exchange(invoke(''), sync))).toMatchObject([{ C: '26000' }]);
  });

  scenario('survives a Parse and a Query that are skipped', [
    prepare('', `SELECT 'kept'`),
    fails('26000', {
      ...send(invoke('missing'), parse('', 'SELECT 2'), query('SELECT 3'), sync),
      awaits: 'Z',
    }),
    run(''),
  ]);
});

describe('SQL and the protocol share one namespace', () => {
  scenario('for EXECUTE and DEALLOCATE', [
    prepare('Plus', 'SELECT $1::int + 1'),
    free('EXECUTE "Plus"(1)'),
    send(extended('EXECUTE "Plus"(2)'), sync),
    'EXPLAIN (COSTS OFF) EXECUTE "Plus"(3)',
    fails('26000', 'EXECUTE plus(1)'),
    fails('42P05', 'PREPARE "Plus" AS SELECT 0'),
    fails('22012', 'SELECT 1 / 0; DEALLOCATE "Plus"'),
    run('Plus', '4'),
    free('DEALLOCATE "Plus"'),
    fails('26000', run('Plus', '5')),
    fails('26000', 'DEALLOCATE "Plus"'),
  ]);

  scenario('for Bind, Describe and Close', [
    pinned('PREPARE made_in_sql (int) AS SELECT $1 + 1'),
    send(describeStatement('made_in_sql'), invoke('made_in_sql', '1'), sync),
    fails('42P05', prepare('made_in_sql', 'SELECT 0')),
    free(send(closeStatement('made_in_sql'), sync)),
    fails('26000', 'EXECUTE made_in_sql(1)'),
  ]);

  for (const sql of ['DEALLOCATE ALL', 'DISCARD ALL', 'SELECT forget_all()']) {
    scenario(`so ${sql} drops the sender's statements, and nobody else's`, [
      prepare('one', 'SELECT 1'),
      second(prepare('one', 'SELECT 1')),
      second(run('one')),
      second(run('one')),
      free(sql),
      fails('26000', run('one')),
      second(run('one')),
      second(run('one')),
      second(run('one')),
      send(parse('one', 'SELECT 1'), sync, query(sql), parse('one', 'SELECT 2'), invoke('one'), sync),
    ]);
  }

  for (const sql of ['DEALLOCATE one', 'DEALLOCATE ALL']) {
    scenario(`so a name is free for a Parse behind ${sql}, before any Sync`, [
      prepare('one', 'SELECT 1'),
      free(send(extended(sql), parse('one', 'SELECT 2'), sync)),
      run('one'),
      second(send(parse('one', 'SELECT 3'), invoke('one'), sync)),
    ]);
  }

  scenario(`which pg_prepared_statements lists by the client's names`, [
    second(prepare('theirs', 'SELECT 0')),
    send(parse('a', 'SELECT $1', [INT4]), parse('b', 'TABLE fruit'), sync),
    run('a', '1'),
    free('SELECT name, statement, parameter_types, from_sql FROM pg_prepared_statements ORDER BY name'),
    second('SELECT name FROM pg_prepared_statements'),
    run('b'),
  ]);

  const LIST = 'SELECT name, statement, parameter_types FROM pg_prepared_statements';
  scenario('inside a transaction too', [
    send(parse('a', 'SELECT $1', [INT4]), parse('b', 'TABLE fruit'), sync),
    'BEGIN',
    `${LIST} ORDER BY name`,
    free('COMMIT'),
    free(send(query('BEGIN'), query(`${LIST} ORDER BY name`), query('COMMIT'))),
    free(send(extended('BEGIN'), extended(`${LIST} ORDER BY name`), extended('COMMIT'), sync)),
    'DROP TABLE fruit',
    'BEGIN',
    `${LIST} WHERE name = 'a'`,
    free('COMMIT'),
  ]);

  for (const sql of ['SELECT forget_one()', 'SELECT forget_all()']) {
    scenario(`so what ${sql} has dropped does not run before the next Sync`, [
      prepare('one', 'DELETE FROM fruit'),
      fails('26000', send(extended(sql), invoke('one'), sync)),
      fails('26000', run('one')),
      prepare('one', 'DELETE FROM fruit'),
      'BEGIN',
      sql,
      fails('26000', run('one')),
      free('ROLLBACK'),
    ]);
  }

  const latin = (text: string) => Buffer.from(text, 'latin1');
  const parseLatin = (sql: string) => message('P', cstring(latin('é')), cstring(sql), int16(0));
  scenario(
    'also in an encoding that the pooler does not parse',
    [
      send(parseLatin('SELECT 1'), sync),
      send(query(latin('EXECUTE é'))),
      fails('42P05', send(query(latin('PREPARE é AS SELECT 2')))),
      free(send(query(latin('DEALLOCATE "é"')))),
      fails('26000', send(query(latin('EXECUTE é')))),
      fails('26000', send(message('D', Buffer.from('S'), cstring(latin('é'))), sync)),
      send(parseLatin('SELECT 3'), sync),
      send(query(latin('EXECUTE é'))),
    ],
    { startup: { client_encoding: 'LATIN1' } },
  );

  scenario('even for a statement that has moved itself', [
    prepare('list', 'SELECT name FROM pg_prepared_statements'),
    free(run('list')),
    send(query('BEGIN'), invoke('list'), invoke('list'), sync),
  ]);

  scenario('an EXECUTE that fails is answered, though no Sync came before its Query', [
    prepare('all', 'TABLE fruit'),
    'DROP TABLE fruit',
    free(fails('42P01', send(closeStatement('old'), query('EXECUTE "all"')))),
    free(
      fails(
        '42P01',
        send(query(`SET TimeZone = 'Asia/Kabul'`), closeStatement('old'), query('EXECUTE "all"')),
      ),
    ),
    free(fails('42601', sendUntil('EZ', parse('', '?'), query('EXECUTE "all"'), sync))),
  ]);
});

describe(`a statement's meaning`, () => {
  const NOON = `SELECT extract(epoch FROM timestamptz '2020-06-01 12:00'), date '01/02/2020' - date '2020-01-01'`;

  scenario('is fixed by the settings at Parse', [
    `SET TimeZone = 'Asia/Kabul'; SET DateStyle = 'ISO, DMY'`,
    prepare('noon', NOON),
    second(prepare('noon', NOON)),
    `SET TimeZone = 'America/Lima'; SET DateStyle = 'ISO, MDY'`,
    run('noon'),
    second(run('noon')),
    run('noon'),
    'SHOW TimeZone',
  ]);

  scenario('is fixed by a setting that was local at Parse', [
    `BEGIN; SET LOCAL TimeZone = 'Asia/Kabul'`,
    prepare('noon', NOON),
    'COMMIT',
    run('noon'),
    second(send(parse('noon', NOON), invoke('noon'), sync)),
  ]);

  scenario('is fixed by a setting that the server has yet to report', [
    free(send(extended(`SET TimeZone = 'Asia/Kabul'`), parse('noon', NOON), sync)),
    run('noon'),
    free(send(extended(`SET LOCAL TimeZone = 'America/Lima'`), parse('local', NOON), sync)),
    run('local'),
  ]);

  scenario('is fixed by a setting that is never reported', [
    free(send(extended('SET LOCAL transform_null_equals = on'), parse('local', 'SELECT NULL = NULL'), sync)),
    run('local'),
    'BEGIN; SET transform_null_equals = on',
    prepare('null', 'SELECT NULL = NULL'),
    free('COMMIT'),
    run('null'),
    free(send(extended('RESET transform_null_equals'), parse('', 'SELECT NULL = NULL'), sync)),
    run(''),
  ]);

  scenario('is fixed where the pooler cannot parse the text, or the query is inside another statement', [
    send(extended(`SET LOCAL TimeZone = 'America/Lima'`), parse('accent', `/* é */ ${NOON}`), sync),
    prepare('long', `${NOON}, * FROM fruit WHERE 1 IN (${'1, '.repeat(25_000)}1)`),
    prepare('plan', `EXPLAIN (VERBOSE, COSTS OFF) ${NOON}`),
    `SET TimeZone = 'Asia/Kabul'`,
    ...['accent', 'long', 'plan'].map((name) => run(name)),
    'ALTER TABLE fruit ADD ripe bool',
    fails('0A000', run('long')),
  ]);

  scenario('is asked for without opening a transaction around what follows', [
    sendUntil('1', parse('day', `SELECT date 'today'`), flush),
    free(`INSERT INTO fruit VALUES ('fig')`),
    send(query(`SET TimeZone = 'Asia/Kabul'`), parse('noon', NOON), extended('VACUUM fruit'), sync),
    'RESET TimeZone',
    send(describeStatement('noon'), query('VACUUM fruit')),
    fails(
      '42601',
      sendUntil('EZ', parse('', `SELECT date 'today'`), parse('', '?'), query('DELETE FROM fruit'), sync),
    ),
    'TABLE fruit',
  ]);

  scenario('is fixed for CALL and CREATE TABLE AS', [
    `SET TimeZone = 'Asia/Kabul'`,
    prepare('call', `CALL tell('2020-06-01 12:00', NULL)`),
    prepare('create', `CREATE TABLE noon AS SELECT timestamptz '2020-06-01 12:00' AS at`),
    `SET TimeZone = 'America/Lima'`,
    free(run('call')),
    free(run('create')),
    'TABLE noon',
  ]);

  scenario('is fixed for an unnamed statement that was bound at once, behind a SET', [
    free(send(extended(`SET TimeZone = 'Asia/Kabul'`), extended(NOON), sync)),
    run(''),
  ]);

  scenario('is restored without making a block for a DECLARE', [
    prepare('open', `DECLARE c CURSOR FOR ${NOON}`),
    `SET TimeZone = 'Asia/Kabul'`,
    free(fails('25P01', run('open'))),
  ]);

  scenario('is asked for without opening a transaction behind one that has ended with no Sync', [
    ...['COMMIT', 'ROLLBACK'].flatMap((end) => [
      'BEGIN',
      free(send(extended(end), parse('', `SELECT date 'today'`), query(`INSERT INTO fruit VALUES ('fig')`))),
      'BEGIN',
      free(send(extended(end), parse('', `SELECT date 'today'`), extended('VACUUM fruit'), sync)),
    ]),
    free(
      send(
        extended('ALTER SYSTEM RESET work_mem'),
        parse('', `SELECT date 'today'`),
        query('DELETE FROM fruit WHERE name = $$pear$$'),
      ),
    ),
    free(send(parse('', `SELECT date 'today'`), bind(''), query(`INSERT INTO fruit VALUES ('lime')`))),
    second('TABLE fruit'),
  ]);

  scenario('is asked for without ending a transaction that goes on', [
    'BEGIN; DELETE FROM fruit; SAVEPOINT s',
    send(extended('ROLLBACK TO s'), parse('', `SELECT date 'today'`), query('SELECT 1')),
    send(extended('ROLLBACK AND CHAIN'), parse('', `SELECT date 'today'`), query('DELETE FROM fruit')),
    free('ROLLBACK'),
    'TABLE fruit',
  ]);

  scenario(
    'is put back behind a DISCARD ALL without opening a transaction',
    [
      free(
        send(extended('DISCARD ALL'), query(`INSERT INTO fruit VALUES (current_setting('lock_timeout'))`)),
      ),
      free(send(extended('DISCARD ALL'), extended('VACUUM fruit'), sync)),
      second('TABLE fruit'),
    ],
    { startup: { lock_timeout: '3s' } },
  );

  scenario('follows a new search_path', [
    prepare('list', 'TABLE fruit'),
    'SET search_path = annex',
    run('list'),
    second(send(parse('list', 'TABLE fruit'), invoke('list'), sync)),
    'RESET search_path',
    run('list'),
  ]);

  scenario('cannot gain a column, except by a new Parse', [
    prepare('old', 'TABLE fruit'),
    second('ALTER TABLE fruit ADD ripe bool'),
    fails('0A000', run('old')),
    fails('0A000', run('old')),
    second(send(parse('new', 'TABLE fruit'), invoke('new'), sync)),
    fails('0A000', run('old')),
    send(closeStatement('old'), parse('old', 'TABLE fruit'), sync),
    run('old'),
    run('old'),
  ]);

  scenario('travels with its dates fixed, and pins where a word may be mere text', [
    free(
      send(
        parse('days', `SELECT date 'tomorrow' - 'yesterday'::date, CAST('now' AS date) <= current_date`),
        sync,
      ),
    ),
    send(invoke('days'), sync),
    pinned(send(parse('word', `SELECT 'today'`), sync)),
    send(invoke('word'), sync),
    free(send(closeStatement('word'), sync)),
  ]);

  test('keeps what connect_query has set, and what the client has reset', async () => {
    const pooler = await startTestPooler(postgres, {
      databases: { postgres: `connect_query='SET transform_null_equals = on'` },
      settings: { default_pool_size: 1 },
    });
    const [client, other] = [await pooler.login(), await pooler.login()];
    const reset = extended('SET LOCAL transform_null_equals TO DEFAULT');
    await client.exchange(parse('on', 'SELECT NULL = NULL'), sync);
    await client.exchange(reset, parse('off', 'SELECT NULL = NULL'), sync);
    await other.rows('BEGIN; SELECT 1; COMMIT');
    const replies = await client.exchange(
      extended(`SET LOCAL TimeZone = 'UTC'`),
      invoke('on'),
      invoke('off'),
      sync,
    );
    expect(rowsOf(replies)).toEqual([['t'], [null]]);
  });

  test('stays on its server if the question about its settings fails', async () => {
    // This fails the question every time, where a cancel or a timeout would have to be lucky.
    await postgres.admin.rows('REVOKE EXECUTE ON FUNCTION current_setting(text) FROM PUBLIC');
    onTestFinished(async () => {
      await postgres.admin.rows('GRANT EXECUTE ON FUNCTION current_setting(text) TO PUBLIC');
    });
    const pooler = await startTestPooler(postgres, { settings: { default_pool_size: 2 } });
    const [client, other] = [await pooler.login(), await pooler.login()];
    const inKabul = extended(`SET LOCAL TimeZone = 'Asia/Kabul'`);
    const expected = rowsOf(await other.exchange(inKabul, extended(NOON), sync));
    const replies = await client.exchange(
      inKabul,
      extended('SET LOCAL ROLE pg_monitor'),
      parse('noon', NOON),
      sync,
    );
    expect(errorsOf(replies).map((error) => error.C)).toEqual(['42501']);
    await other.exchange(query('BEGIN; SELECT 1'));
    expect(rowsOf(await client.exchange(invoke('noon'), sync))).toEqual(expected);
    await client.exchange(closeStatement('noon'), sync);
    expect(pooler.pool().pinned).toBe(0);
  });

  test('is not taken on trust if the question about its columns fails', async () => {
    const pooler = await startTestPooler(postgres, { settings: { default_pool_size: 1 } });
    const [client, other] = [await pooler.login({ client_encoding: 'LATIN1' }), await pooler.login()];
    const codes = async (...messages: Buffer[]) =>
      errorsOf(await client.exchange(...messages, sync)).map((error) => error.C);
    await other.exchange(query('CREATE TABLE growing AS SELECT 1 AS id'));
    expect(await codes(parse('old', 'TABLE growing'), parse('', 'TABLE growing'))).toEqual([]);
    // A Describe fails on this name, which the client's encoding cannot spell.
    await other.exchange(query('ALTER TABLE growing ADD "Ж" int'));
    for (const name of ['old', 'old', '', '']) expect(await codes(bind(name), execute())).toEqual(['22P05']);
    await other.exchange(query('ALTER TABLE growing RENAME "Ж" TO spelled'));
    expect(await codes(invoke('old'))).toEqual(['0A000']);

    await other.exchange(query('ALTER TABLE growing ADD "Ж" int'));
    expect(await codes(parse('new', 'TABLE growing'))).toEqual(['22P05']);
    expect(pooler.pool().pinned).toBe(1);
  });

  test(`keeps the 'now' of its own Parse`, async () => {
    const pooler = await startTestPooler(postgres, { settings: { default_pool_size: 1 } });
    const [early, late] = [await pooler.login(), await pooler.login()];
    const parseNow = [parse('now', `SELECT timestamptz 'now'`), invoke('now'), sync];
    const first = rowsOf(await early.exchange(...parseNow));
    expect(rowsOf(await late.exchange(...parseNow))).not.toEqual(first);
    expect(rowsOf(await early.exchange(invoke('now'), sync))).toEqual(first);
  });
});
