/** Real client programs and a real driver, through a pool smaller than their number. */

import pg from 'pg';
import { beforeAll, describe, expect, onTestFinished, test } from 'vitest';
import { startTestPooler } from '../support/pooler.js';
import { usePostgres } from '../support/postgres.js';
import { psql, runProgram } from '../support/programs.js';

const postgres = usePostgres(`CREATE TABLE fruit AS SELECT 'pear'::text AS name, 3 AS stock`);

const startSmall = () => startTestPooler(postgres, { settings: { default_pool_size: 2 } });

test('psql prints what it prints directly', async () => {
  const script = String.raw`
    SET TimeZone = 'Asia/Kabul';
    SELECT timestamptz '2020-01-01 00:00+00';
    CREATE TEMP TABLE cart (name text);
    COPY cart FROM STDIN;
fig
plum
\.
    \copy cart TO STDOUT
    \d fruit
    SELECT name, stock FROM fruit \gdesc
    \set FETCH_COUNT 2
    SELECT generate_series(1, 5);
    \encoding LATIN1
    \echo :ENCODING :SERVER_VERSION_NUM
    DROP TABLE IF EXISTS nowhere;
  `;
  const pooler = await startSmall();
  const direct = await psql(postgres, postgres, script);
  expect(direct).toMatchObject({ ok: true, stdout: expect.stringContaining('fig\nplum\n') });
  expect(await psql(postgres, pooler, script)).toEqual(direct);
});

test('pg_dump writes what it writes directly', async () => {
  const pooler = await startSmall();
  const dump = async (port: number) => {
    const { stdout } = await runProgram(postgres, 'pg_dump', { port }, ['--table=fruit']);
    // Newer versions guard a dump with a random key.
    return stdout.replace(/^\\(un)?restrict .*/gm, '');
  };
  const direct = await dump(postgres.port);
  expect(direct).toContain('pear\t3');
  expect(await dump(pooler.port)).toBe(direct);
});

describe('pgbench', () => {
  beforeAll(async () => {
    expect(await runProgram(postgres, 'pgbench', postgres, ['-iq'])).toMatchObject({ ok: true });
  });

  test('loads its tables', async () => {
    const outcome = await runProgram(postgres, 'pgbench', await startSmall(), ['-iq', '--init-steps=g']);
    expect(outcome).toMatchObject({ ok: true });
    expect(await postgres.admin.value('SELECT count(*) FROM pgbench_accounts')).toBe('100000');
  });

  test.each(['simple', 'extended', 'prepared'])('-M %s keeps the books balanced', async (mode) => {
    // pgbench prepares synchronously, so a thread that drove two clients could wait for itself.
    const args = ['-n', '-M', mode, '-c', '6', '-j', '6', '-t', '40'];
    const entries = async () => Number(await postgres.admin.value('SELECT count(*) FROM pgbench_history'));
    const before = await entries();
    const outcome = await runProgram(postgres, 'pgbench', await startSmall(), args);
    expect(outcome).toMatchObject({ ok: true, stdout: expect.stringContaining('processed: 240/240') });
    expect(await entries()).toBe(before + 240);
    const distinctTotals = await postgres.admin.rows(`
      SELECT sum(delta) FROM pgbench_history UNION SELECT sum(abalance) FROM pgbench_accounts
      UNION SELECT sum(tbalance) FROM pgbench_tellers UNION SELECT sum(bbalance) FROM pgbench_branches`);
    expect(distinctTotals).toHaveLength(1);
  });
});

test('node-postgres clients keep their own settings and named statements', async () => {
  const { port } = await startSmall();
  const sessions = Array.from({ length: 8 }, async (_, id) => {
    const client = new pg.Client({
      host: '127.0.0.1',
      port,
      user: 'postgres',
      database: 'postgres',
      ssl: false,
    });
    onTestFinished(() => client.end());
    await client.connect();
    await client.query(`SELECT set_config('shop.clerk', $1, false)`, [`clerk ${id}`]);
    for (let round = 0; round < 10; round++) {
      const text = `SELECT current_setting('shop.clerk') AS clerk, $1::int + ${id} AS sum`;
      const { rows } = await client.query({ name: 'same name', text, values: [round] });
      expect(rows).toEqual([{ clerk: `clerk ${id}`, sum: round + id }]);
      await expect(client.query('SELECT 1 / $1::int', [0])).rejects.toMatchObject({ code: '22012' });
    }
  });
  await Promise.all(sessions);
});
