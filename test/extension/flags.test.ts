/** The keys that every rich message has, and M. */

import { describe, expect, test } from 'vitest';
import { Frame } from '../../src/wire/frame.js';
import { readRichPairs } from '../../src/wire/rich.js';
import { closePortal, closeStatement, parse, query, sync } from '../support/messages.js';
import { lsn, pairsOf } from './pairs.js';
import { login, RichSession, readiesOf, useModule } from './rich-session.js';

const postgres = useModule(
  'CREATE TABLE ledger (amount int); CREATE TABLE once (n int UNIQUE INITIALLY DEFERRED)',
);
const connect = () => RichSession.login(postgres.port);

const TABLE = 'CREATE TEMP TABLE cart (n int)';
const CURSOR = 'DECLARE page CURSOR WITH HOLD FOR SELECT 1';
const STATEMENT = 'PREPARE one AS SELECT 1';
const LOCK = 'SELECT pg_advisory_lock_shared(1)';

test('the first message has the six flags in order, then L', async () => {
  const { pairs } = await connect();
  expect(Object.entries(pairs)).toEqual([
    ...[...'THPSNA'].map((key) => [key, '0']),
    ['L', expect.any(String)],
  ]);
});

describe.each([
  ['T', TABLE, ['DROP TABLE cart', 'DISCARD TEMP']],
  ['T', 'CREATE TABLE pg_temp.cart AS SELECT 1', ['DROP TABLE cart']],
  ['T', 'CREATE TEMP SEQUENCE ticket', ['DROP SEQUENCE ticket']],
  ['T', 'CREATE TYPE pg_temp.mood AS ENUM ()', ['DROP TYPE pg_temp.mood']],
  ['T', 'CREATE FUNCTION pg_temp.one() RETURNS int RETURN 1', ['DROP FUNCTION pg_temp.one']],
  ['H', CURSOR, ['CLOSE page', 'CLOSE ALL']],
  ['S', STATEMENT, ['DEALLOCATE one', 'DEALLOCATE ALL']],
  ['N', 'LISTEN bell', ['UNLISTEN bell', 'UNLISTEN *']],
  ['A', LOCK, ['SELECT pg_advisory_unlock_shared(1)', 'SELECT pg_advisory_unlock_all()']],
])('%s after %s', (flag, cause, cures) => {
  test.each([...cures, 'DISCARD ALL'])('is cleared by %s', async (cure) => {
    const [session, bystander] = [await connect(), await connect()];
    await session.run(cause);
    expect(session.flags).toBe(flag);
    await bystander.run('SELECT 1');
    expect(bystander.flags).toBe('');
    await session.run(cure);
    expect(session.flags).toBe('');
  });

  test('is seen inside a function', async () => {
    const session = await connect();
    await session.run(`SELECT run_text('${cause}')`);
    expect(session.flags).toBe(flag);
    await session.run(`SELECT run_text('${cures[0]}')`);
    expect(session.flags).toBe('');
  });
});

test('inside a transaction the flags are those of the last idle moment', async () => {
  const session = await connect();
  await session.run(TABLE, 'BEGIN', 'DROP TABLE cart', STATEMENT, LOCK, CURSOR, 'LISTEN bell');
  expect(session.flags).toBe('T');
  await session.fail('SELECT 1/0');
  expect(session.flags).toBe('T');
  // Prepared statements and session locks ignore a rollback.
  await session.run('ROLLBACK');
  expect(session.flags).toBe('TSA');
});

test('a commit that fails leaves no flag behind', async () => {
  const session = await connect();
  await session.run('BEGIN', TABLE, CURSOR, 'LISTEN bell', 'INSERT INTO once VALUES (1), (1)');
  await session.fail('COMMIT');
  expect(session.flags).toBe('');
});

describe('T and M', () => {
  test('a table that is dropped on commit leaves only the schema, which stays for good', async () => {
    const session = await connect();
    expect(await session.run(`${TABLE} ON COMMIT DROP`)).toMatchObject({ T: '0', M: '1' });
    expect(await session.run('DISCARD ALL')).toMatchObject({ T: '0', M: '1' });
    expect(await session.run(`${TABLE}; CREATE TEMP TABLE brief () ON COMMIT DROP`)).toMatchObject({
      T: '1',
    });
  });

  test('a rollback takes the schema back too', async () => {
    const session = await connect();
    expect(await session.run(`BEGIN; ${TABLE}; ROLLBACK`)).not.toHaveProperty('M');
  });

  test('a drop that is rolled back to a savepoint does not count', async () => {
    const session = await connect();
    await session.run(TABLE, 'BEGIN; SAVEPOINT s; DROP TABLE cart; ROLLBACK TO s; COMMIT');
    expect(session.flags).toBe('T');
  });

  test.each([
    ['CREATE TEMP VIEW glance AS TABLE base'],
    ['CREATE FUNCTION pg_temp.first(base) RETURNS int RETURN 1'],
    ['CREATE DOMAIN pg_temp.alias AS base'],
  ])('T clears when the cascade of another session undoes %s', async (sql) => {
    const session = await connect();
    await session.run('CREATE TABLE base (n int)', sql);
    expect(session.flags).toBe('T');
    await postgres.admin.rows('DROP TABLE base CASCADE');
    expect(await session.run('SELECT 1')).toMatchObject({ T: '0' });
  });
});

describe('H', () => {
  const declare = (count: number, hold: string) =>
    Array.from({ length: count }, (_, n) => `DECLARE "${hold} ${n}" CURSOR ${hold} HOLD FOR SELECT 1;`).join(
      '',
    );

  test('is right among 1,000 cursors', async () => {
    const session = await connect();
    expect(await session.run('BEGIN', declare(1000, 'WITHOUT'), 'COMMIT')).toMatchObject({ H: '0' });
    expect(await session.run(declare(1000, 'WITH'))).toMatchObject({ H: '1' });
    const allButOne = Array.from({ length: 999 }, (_, n) => `CLOSE "WITH ${n}";`).join('');
    expect(await session.run(allButOne)).toMatchObject({ H: '1' });
    expect(await session.run('CLOSE "WITH 999"')).toMatchObject({ H: '0' });
  });

  test('stays 0 if the query of the cursor fails at commit', async () => {
    const session = await connect();
    const sql = 'DECLARE page CURSOR WITH HOLD FOR SELECT 1 / n FROM generate_series(0, 0) n';
    expect(await session.fail(sql)).toMatchObject({ H: '0' });
  });
});

test('a protocol Close clears H and S, and a Parse does not set S', async () => {
  const session = await connect();
  await session.run(CURSOR, STATEMENT);
  await session.exchange(closePortal('page'), closeStatement('one'), parse('two', 'SELECT 2'), sync);
  expect(session.flags).toBe('');
});

test('A ignores the locks of a transaction, and counts a lock that was taken twice', async () => {
  const session = await connect();
  expect(await session.run('SELECT pg_advisory_xact_lock(2)')).toMatchObject({ A: '0' });
  expect(await session.run(LOCK, LOCK, 'SELECT pg_advisory_unlock_shared(1)')).toMatchObject({ A: '1' });
});

describe('P', () => {
  const prepare = (name: string) => `BEGIN; INSERT INTO ledger VALUES (1); PREPARE TRANSACTION '${name}'`;

  test('tells of this session, not of the cluster', async () => {
    const [session, bystander] = [await connect(), await connect()];
    expect(await session.run(prepare('a'), prepare('b'))).toMatchObject({ P: '1' });
    expect(await bystander.run('SELECT 1')).toMatchObject({ P: '0' });
    expect((await connect()).pairs).toMatchObject({ P: '0' });
    await bystander.run(prepare('other'));
    expect(await session.run("COMMIT PREPARED 'a'")).toMatchObject({ P: '1' });
    expect(await session.run("ROLLBACK PREPARED 'b'")).toMatchObject({ P: '0' });
    await bystander.run("ROLLBACK PREPARED 'other'");
  });

  test.each(['COMMIT', 'ROLLBACK'])('clears when another session says %s PREPARED', async (verb) => {
    const session = await connect();
    await session.run(prepare('a'));
    // The name alone does not make a transaction ours.
    await postgres.admin.rows(`${verb} PREPARED 'a'`);
    await postgres.admin.rows(prepare('a'));
    await session.run('SELECT 1');
    await postgres.admin.rows("ROLLBACK PREPARED 'a'");
    expect(session.flags).toBe('');
  });

  test('stays 0 if PREPARE TRANSACTION fails', async () => {
    const session = await connect();
    expect(await session.fail(`BEGIN; ${TABLE}; PREPARE TRANSACTION 'a'`)).toMatchObject({ P: '0', T: '0' });
  });
});

describe('L and C', () => {
  const POSITION = 'SELECT pg_current_wal_insert_lsn()';

  test('L is the text that pg_lsn prints', async () => {
    const session = await connect();
    // The server writes WAL of its own now and then.
    await expect.poll(async () => (await session.value(POSITION)) === session.pairs.L).toBe(true);
  });

  test('L is current inside a transaction', async () => {
    const session = await connect();
    await session.run('BEGIN');
    const written = await session.value("SELECT pg_logical_emit_message(true, 'test', 'text')");
    expect(lsn(session.pairs.L)).toBeGreaterThanOrEqual(lsn(written));
  });

  test('C comes with the first writing commit, and moves with no other transaction', async () => {
    const session = await connect();
    expect(
      await session.run('TABLE ledger', 'BEGIN; INSERT INTO ledger VALUES (1); ROLLBACK'),
    ).not.toHaveProperty('C');
    const before = await session.value(`INSERT INTO ledger VALUES (1) RETURNING (${POSITION})`);
    const { C, L } = session.pairs;
    expect(Object.keys(session.pairs).slice(0, 8)).toEqual([...'THPSNALC']);
    expect(lsn(C)).toBeGreaterThan(lsn(before));
    expect(lsn(C)).toBeLessThanOrEqual(lsn(L));

    await postgres.admin.rows('INSERT INTO ledger VALUES (2)');
    await session.run('TABLE ledger', 'BEGIN; INSERT INTO ledger VALUES (3); ROLLBACK');
    expect(session.pairs.C).toBe(C);
    expect(lsn(session.pairs.L)).toBeGreaterThan(lsn(L));
  });

  test.each([
    ['an asynchronous commit', ['SET synchronous_commit = off', 'INSERT INTO ledger VALUES (1)']],
    ['COMMIT AND CHAIN', ['BEGIN; INSERT INTO ledger VALUES (1)', 'COMMIT AND CHAIN']],
    ['a commit in a DO block', ['DO $$ BEGIN INSERT INTO ledger VALUES (1); COMMIT; END $$']],
    [
      'COMMIT PREPARED',
      ["BEGIN; INSERT INTO ledger VALUES (1); PREPARE TRANSACTION 'c'", "COMMIT PREPARED 'c'"],
    ],
  ])('C is where %s ends', async (_, texts) => {
    const session = await connect();
    // It lies before L only if the server wrote WAL of its own, or the record filled its page.
    await expect
      .poll(async () => {
        const { C, L } = await session.run('ROLLBACK', ...texts);
        return C === L;
      })
      .toBe(true);
  });
});

test("the pooler's reader accepts real messages", async () => {
  const client = await login(postgres.port, { 'pgtether.ready_for_query_message': 'rich' });
  const replies = await client.exchange(
    parse('gone', 'SELECT 1'),
    sync,
    query(`${TABLE}; SET shop.note = '${'long '.repeat(200)}'; SELECT setseed(0); DEALLOCATE ALL`),
    query('RESET ALL'),
    query('BEGIN; SELECT 1/0'),
  );
  const bodies = readiesOf([...client.greeting, ...replies]);
  expect(bodies.flatMap((body) => Object.keys(pairsOf(body)))).toEqual(expect.arrayContaining([...'CMXGD']));
  for (const body of bodies) {
    const frame = Frame.ofBody(body);
    frame.byte();
    expect([...readRichPairs(frame)]).toEqual(Object.entries(pairsOf(body)));
  }
});
