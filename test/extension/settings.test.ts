/** G, the settings that a session has changed, and D, the statements that SQL has taken from it. */

import { beforeAll, describe, expect, test } from 'vitest';
import { bind, closeStatement, execute, extended, parse, sync } from '../support/messages.js';
import { entriesOf, piecesOf } from './pairs.js';
import { login, RichSession, useModule } from './rich-session.js';

const postgres = useModule(`
  CREATE ROLE clerk LOGIN;
  CREATE FUNCTION set_as_owner(text, text) RETURNS void SECURITY DEFINER LANGUAGE plpgsql
    AS $$ BEGIN PERFORM set_config($1, $2, false); END $$;
  CREATE FUNCTION with_own_setting() RETURNS int SET work_mem = 99 LANGUAGE sql AS 'SELECT 1'`);
const connect = (parameters = {}) => RichSession.login(postgres.port, parameters);

describe('G', () => {
  test('has all changed settings, and comes only when they differ from the last G', async () => {
    const session = await connect({ application_name: 'till', options: '-c shop.floor=2' });
    expect(session.pairs.G).toBeUndefined();
    expect((await session.run('SET shop.region = north')).G).toBe('shop.region=north');
    expect((await session.run('SELECT 1')).G).toBeUndefined();
    expect((await session.run('SET shop.region = north')).G).toBeUndefined();
    expect((await session.run('SET shop.region = south; SET shop.region = north')).G).toBeUndefined();
    await session.run("SELECT set_config('timezone', 'Asia/Tokyo', false)");
    expect(session.settings).toEqual({ 'shop.region': 'north', TimeZone: 'Asia/Tokyo' });
    expect((await session.run('RESET shop.region; SET shop.region = north')).G).toBeUndefined();
    expect((await session.run('RESET timezone')).G).toBe('shop.region=north');
    expect((await session.run('RESET ALL')).G).toBe('');
    expect((await session.run('RESET ALL')).G).toBeUndefined();
  });

  test('tells a setting that was set to its default from one that was left alone', async () => {
    expect((await (await connect()).run('SET enable_sort = on')).G).toBe('enable_sort=on');
  });

  test('sees one value follow another of the same length', async () => {
    const session = await connect();
    await session.run('SET shop.region = aa', 'SET shop.region = bb; SET shop.region = cc');
    expect(session.pairs.G).toBe('shop.region=cc');
  });

  test('waits for the end of the transaction', async () => {
    const session = await connect();
    expect((await session.run('BEGIN', 'SET shop.region = north')).G).toBeUndefined();
    expect((await session.run('COMMIT')).G).toBe('shop.region=north');
  });

  test.each([
    'BEGIN; SET work_mem = 99; ROLLBACK',
    'BEGIN; SET LOCAL work_mem = 99; COMMIT',
    'BEGIN; SAVEPOINT s; SET work_mem = 99; ROLLBACK TO s; COMMIT',
    'SELECT with_own_setting()',
    'BEGIN ISOLATION LEVEL SERIALIZABLE, READ ONLY, DEFERRABLE; COMMIT',
    "SET transaction_isolation = 'repeatable read'; SET transaction_read_only = on; SET transaction_deferrable = on",
  ])('is not sent for %s', async (sql) => {
    expect((await (await connect()).run(sql)).G).toBeUndefined();
  });

  test('has role and session_authorization', async () => {
    const session = await connect();
    expect((await session.run('SET ROLE clerk')).G).toBe('role=clerk');
    expect((await session.run('RESET ALL')).G).toBeUndefined();
    expect((await session.run('SET ROLE NONE')).G).toBe('role=none');
    await session.run('SET SESSION AUTHORIZATION clerk');
    expect(session.settings).toMatchObject({ session_authorization: 'clerk' });
    expect(Object.keys(session.settings).filter((name) => name !== 'role')).toEqual([
      'session_authorization',
    ]);
    expect((await session.run('DISCARD ALL')).G).toBe('');
  });

  test('follows a placeholder that a library turns into a setting', async () => {
    const session = await connect();
    await session.run('SET plpgsql.print_strict_params = true');
    await session.run('DO $$ BEGIN END $$');
    expect(session.settings).toEqual({ 'plpgsql.print_strict_params': 'on' });
  });

  test.each([
    ['work_mem', '1025kB'],
    ['temp_buffers', '9MB'],
    ['statement_timeout', '90min'],
    ['enable_seqscan', 'false'],
    ['bytea_output', 'escape'],
    ['DateStyle', 'German'],
    ['TimeZone', '-7.5'],
    ['search_path', '"$user", "a b"'],
    ['application_name', ''],
    ['vacuum_cost_delay', '0.5ms'],
  ])('gives a value that reproduces %s = %s', async (name, value) => {
    const [session, other] = [await connect(), await login(postgres.port)];
    const shown = await session.value(`SELECT set_config('${name}', '${value}', false)`);
    expect(await other.value(`SELECT set_config('${name}', '${session.settings[name]}', false)`)).toBe(shown);
  });

  test.each(['1.2345678901234567', '0.1', '1e-300'])(
    'does not round the real %s, as SHOW does',
    async (value) => {
      const session = await connect();
      await session.run('SET extra_float_digits = -15', `SET random_page_cost = ${value}`);
      expect(Number(session.settings.random_page_cost)).toBe(Number(value));
    },
  );

  test('escapes names and values', async () => {
    const { G } = await (await connect()).run(`SET "shop.é" = E'a b%&=!*~\\x7f\\n€'`);
    expect(G).toBe('shop.%C3%A9=a%20b%25%26%3D%21*~%7F%0A%E2%82%AC');
  });

  test.each([254, 255, 256, 510, 511, 100_000])('carries %i bytes', async (length) => {
    const session = await connect();
    const entry = 'shop.note='.padEnd(length, 'x');
    expect((await session.run(`SET shop.note = '${entry.slice('shop.note='.length)}'`)).G).toBe(entry);
    expect(piecesOf(session.body).filter(([key]) => key === 'G')).toHaveLength(Math.ceil(length / 255));
  });

  test('carries 1,000 settings', async () => {
    const session = await connect();
    await session.run(
      "SELECT count(set_config('shop.n' || n, n::text, false)) FROM generate_series(1, 1000) n",
    );
    const expected = Array.from({ length: 1000 }, (_, n) => [`shop.n${n + 1}`, `${n + 1}`]);
    expect(session.settings).toEqual(Object.fromEntries(expected));
  });

  describe('in a LATIN1 database', () => {
    beforeAll(async () => {
      await postgres.admin.rows("CREATE DATABASE latin ENCODING 'LATIN1' TEMPLATE template0");
    });

    test.each(['UTF8', 'LATIN1'] as const)("has the server's bytes for a %s client", async (encoding) => {
      const session = await connect({ database: 'latin', client_encoding: encoding });
      const sql = Buffer.from(`SET "shop.é" = 'ÿ'`, encoding === 'UTF8' ? 'utf8' : 'latin1');
      expect((await session.run(sql)).G).toBe('shop.%E9=%FF');
    });
  });

  describe('of privileged settings', () => {
    const SECRET = "SELECT set_as_owner('dynamic_library_path', '/secret')";

    test('marks those that an ordinary user cannot set', async () => {
      const session = await connect({ user: 'clerk' });
      await session.run("SELECT set_as_owner('log_statement', 'ddl'), set_as_owner('shop.region', 'north')");
      expect(session.settings).toEqual({ '!log_statement': 'ddl', 'shop.region': 'north' });
    });

    test('withholds a value that the user may not read', async () => {
      expect((await (await connect({ user: 'clerk' })).run(SECRET)).G).toBe('!dynamic_library_path');
    });

    test('shows it to a superuser, under any role', async () => {
      const session = await connect();
      await session.run('SET SESSION AUTHORIZATION clerk', SECRET);
      expect(session.settings).toMatchObject({ '!dynamic_library_path': '/secret' });
    });
  });
});

describe('D', () => {
  async function withStatements(...names: string[]) {
    const session = await connect();
    await session.exchange(...names.map((name) => parse(name, 'SELECT 1')), sync);
    return session;
  }

  test.each(['DEALLOCATE a', "SELECT run_text('DEALLOCATE a')"])(
    'names once what %s removed',
    async (sql) => {
      const session = await withStatements('a', 'b');
      expect((await session.run(sql)).D).toBe('a');
      expect((await session.run('SELECT 1')).D).toBeUndefined();
    },
  );

  test.each(['DEALLOCATE ALL', 'DISCARD ALL', "SELECT run_text('DEALLOCATE ALL')"])(
    'has a star, then the names, after %s',
    async (sql) => {
      const session = await withStatements('', 'a', 'b');
      const [star, ...names] = entriesOf((await session.run('PREPARE by_sql AS SELECT 1', sql)).D);
      expect([star, names.sort()]).toEqual(['*', ['a', 'b']]);
      expect((await session.run(sql)).D).toBe('*');
    },
  );

  test('has the star first, and only once', async () => {
    const session = await withStatements('a');
    expect((await session.run('DEALLOCATE a; DEALLOCATE ALL; DEALLOCATE ALL')).D).toBe('*&a');
  });

  test('comes inside a transaction, and after an error', async () => {
    const session = await withStatements('a', 'b');
    expect((await session.run('BEGIN', 'DEALLOCATE a')).D).toBe('a');
    expect((await session.fail('DEALLOCATE b; SELECT 1/0')).D).toBe('b');
  });

  test('is silent on a Close, on statements of SQL, and on commands that are refused', async () => {
    const session = await withStatements('a', 'b');
    await session.exchange(closeStatement('a'), sync);
    expect(session.pairs.D).toBeUndefined();
    expect((await session.run('PREPARE by_sql AS SELECT 1; DEALLOCATE by_sql')).D).toBeUndefined();
    expect((await session.fail('DEALLOCATE missing')).D).toBeUndefined();
    expect((await session.fail('BEGIN; DISCARD ALL')).D).toBeUndefined();
  });

  test('leaves out a name that exists again, and has no name twice', async () => {
    const session = await withStatements('a', 'b');
    const again = (name: string) => [extended(`DEALLOCATE ${name}`), parse(name, 'SELECT 2')];
    await session.exchange(...again('a'), ...again('b'), extended('DEALLOCATE b'), sync);
    expect(session.pairs.D).toBe('b');
  });

  test('names a statement that removes itself', async () => {
    const session = await connect();
    await session.exchange(parse('self', 'DEALLOCATE self'), bind('self'), execute(), sync);
    expect(session.pairs.D).toBe('self');
  });

  test('escapes names, a star among them', async () => {
    const session = await withStatements('*', 'é &=!%');
    expect((await session.run('DEALLOCATE "*"')).D).toBe('%2A');
    expect((await session.run('DEALLOCATE ALL')).D).toBe('*&%C3%A9%20%26%3D%21%25');
  });

  test('carries 1,000 names', async () => {
    const names = Array.from({ length: 1000 }, (_, n) => `statement_${n}`);
    const { D } = await (await withStatements(...names)).run('DEALLOCATE ALL');
    expect(entriesOf(D).sort()).toEqual(['*', ...names].sort());
  });
});
