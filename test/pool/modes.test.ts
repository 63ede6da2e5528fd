import { describe, expect, test } from 'vitest';
import { BACKEND } from '../support/backend.js';
import { extended, invoke, parse, query, sync, terminate } from '../support/messages.js';
import { startTestPooler } from '../support/pooler.js';
import { usePostgres } from '../support/postgres.js';
import { errorsOf, rowsOf } from '../support/transcript.js';
import { until } from '../support/until.js';

const postgres = usePostgres(`
  CREATE ROLE clerk LOGIN;
  CREATE TABLE sales (id serial PRIMARY KEY, amount int CHECK (amount > 0), at timestamptz DEFAULT now());
  CREATE VIEW takings AS SELECT sum(amount) FROM sales;
  CREATE TABLE refunds (amount int);
`);

const startSingle = (pool_mode: string) =>
  startTestPooler(postgres, { settings: { pool_mode, default_pool_size: 1 } });

describe('transaction mode', () => {
  test('serves many clients from one server', async () => {
    const pooler = await startSingle('transaction');
    const clients = await Promise.all(Array.from({ length: 20 }, () => pooler.login()));
    const pids = await Promise.all(clients.map((client) => client.value(`SELECT ${BACKEND}`)));
    expect(new Set(pids).size).toBe(1);
    expect(pooler.pool()).toMatchObject({ clients: 20, waiting: 0, servers: 1, pinned: 0 });
  });

  test('does not probe after ordinary statements', async () => {
    const pooler = await startSingle('transaction');
    const client = await pooler.login();
    for (const sql of [
      'INSERT INTO sales (amount) VALUES (5), (6) RETURNING id',
      `SELECT lower('A'), count(*), max(at)::date FROM sales WHERE amount IN (5, 6)`,
      'UPDATE sales SET amount = amount + 1 WHERE id = 1',
      'TABLE takings',
      'DELETE FROM sales WHERE amount > 6',
    ]) {
      await client.rows(sql);
      await client.rows(`BEGIN; ${sql}; COMMIT`);
      const replies = await client.exchange(extended(sql), sync, parse(sql, sql), invoke(sql), sync);
      expect(errorsOf(replies)).toEqual([]);
      expect(pooler.pool().probes, sql).toBe(0);
    }
  });
});

describe('session mode', () => {
  test('keeps a server for its client, and hands it on clean', async () => {
    const pooler = await startSingle('session');
    const owner = await pooler.login();
    await owner.rows(`SET lock_timeout = '4s'; CREATE TEMP TABLE cart (); SET ROLE clerk`);
    await owner.exchange(parse('mine', 'SELECT 1'), sync);
    const served = pooler.login().then(async (client) => ({
      client,
      row: await client.rows(`SELECT current_setting('lock_timeout'), to_regclass('cart'), current_user`),
    }));
    await until(() => pooler.pool().waiting === 1);
    expect(await owner.value('SHOW lock_timeout')).toBe('4s');
    expect(pooler.pool().waiting).toBe(1);
    owner.send(terminate);
    const { client, row } = await served;
    expect(row).toEqual([['0', null, 'postgres']]);
    expect(errorsOf(await client.exchange(invoke('mine'), sync))).toMatchObject([{ C: '26000' }]);
  });

  test('may be chosen for one database or one user', async () => {
    const pooler = await startTestPooler(postgres, {
      databases: { postgres: '', kept: 'dbname=postgres pool_mode=session' },
      users: { clerk: 'pool_mode=session' },
      secrets: { postgres: '', clerk: '' },
    });
    const backendsOfTwo = async (parameters: Record<string, string>) => {
      const clients = [await pooler.login(parameters), await pooler.login(parameters)];
      const pids = [];
      for (const client of [...clients, ...clients]) pids.push(await client.value(`SELECT ${BACKEND}`));
      return pids;
    };
    const targets: Record<string, string>[] = [{ database: 'kept' }, { user: 'clerk' }];
    for (const parameters of targets) {
      const [one, other, ...again] = await backendsOfTwo(parameters);
      expect(one).not.toBe(other);
      expect(again).toEqual([one, other]);
    }
  });
});

describe('statement mode', () => {
  test('runs single statements, and keeps settings', async () => {
    const pooler = await startSingle('statement');
    const [one, other] = [await pooler.login(), await pooler.login()];
    await one.rows(`SET lock_timeout = '4s'`);
    expect(await other.value('SHOW lock_timeout')).toBe('0');
    expect(rowsOf(await one.exchange(extended('SHOW lock_timeout'), sync))).toEqual([['4s']]);
  });

  test.each([
    ['simple', [query('BEGIN; INSERT INTO refunds VALUES (1)')]],
    ['extended', [extended('BEGIN'), extended('INSERT INTO refunds VALUES (1)'), sync]],
  ])('refuses a transaction block in the %s protocol', async (_, messages) => {
    const pooler = await startSingle('statement');
    const [client, next] = [await pooler.login(), await pooler.login()];
    client.send(...messages);
    expect(errorsOf(await client.readToEnd())).toMatchObject([{ S: 'FATAL', C: '08P01' }]);
    expect(await next.value('SELECT count(*) FROM refunds')).toBe('0');
  });
});
