/** What is done to a server when it is opened, checked and reset, and what passes through to one. */

import { execFile } from 'node:child_process';
import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { describe, expect, test } from 'vitest';
import { BACKEND } from '../support/backend.js';
import { query } from '../support/messages.js';
import { moduleLibrary } from '../support/module.js';
import { startTestPooler } from '../support/pooler.js';
import { usePostgres } from '../support/postgres.js';
import { RawClient } from '../support/raw-client.js';
import { errorsOf } from '../support/transcript.js';
import { until } from '../support/until.js';

const postgres = usePostgres(
  'CREATE TABLE events (what text); CREATE ROLE narrow; GRANT ALL ON events TO narrow',
  {
    settings: { shared_preload_libraries: moduleLibrary(), wal_level: 'logical' },
  },
);
const count = (what) => postgres.admin.value(`SELECT count(*) FROM events WHERE what = '${what}'`);

describe.each(['probe', 'module'])('connect_query, with facts by %s', (facts) => {
  const start = (sql) =>
    startTestPooler(postgres, {
      databases: { postgres: `connect_query='${sql.replaceAll("'", "''")}'` },
      settings: { session_facts: facts, default_pool_size: 1 },
    });
  const SETTINGS = `SELECT concat_ws(' ', current_setting('work_mem'), current_setting('app.tier'), current_user)`;

  test('runs once, and every client finds its settings, whatever the last one did', async () => {
    const pooler = await start(
      `SET work_mem = '7MB'; SET app.tier = web; SET ROLE narrow; INSERT INTO events VALUES ('${facts}')`,
    );
    const [meddler, other] = [await pooler.login(), await pooler.login()];
    for (const sql of [
      'SELECT 1',
      `SET work_mem = '9MB'`,
      'RESET work_mem',
      'RESET ROLE',
      'RESET ALL',
      'DISCARD ALL',
    ]) {
      await meddler.rows(sql);
      expect(await other.value(SETTINGS), sql).toBe('7MB web narrow');
    }
    await meddler.rows('BEGIN');
    meddler.vanish();
    expect(await other.value(SETTINGS)).toBe('7MB web narrow');
    expect(await (await pooler.login({ work_mem: '3MB' })).value(SETTINGS)).toBe('3MB web narrow');
    expect(await count(facts)).toBe('1');
  });

  test('may fail, but may not leave what clients cannot share', async () => {
    const failing = await start('SELECT 1/0');
    expect(await (await failing.login()).value('SELECT 1')).toBe('1');
    expect(failing.logged.join()).toContain('connect_query failed');
    const { greeting } = await RawClient.attempt((await start('CREATE TEMP TABLE t ()')).port);
    expect(errorsOf(greeting)).toMatchObject([
      { M: 'connect_query left what clients cannot share: temp objects' },
    ]);
  });
});

test('server_reset_query runs when a session ends, and nothing is left although it discards nothing', async () => {
  const settings = {
    pool_mode: 'session',
    default_pool_size: 1,
    server_reset_query: `INSERT INTO events VALUES ('reset')`,
  };
  const pooler = await startTestPooler(postgres, { settings });
  const first = await pooler.login();
  await first.rows('CREATE TEMP TABLE mine ()');
  await first.rows('BEGIN');
  first.vanish();
  expect(await (await pooler.login()).value(`SELECT to_regclass('mine')`)).toBe(null);
  expect(await count('reset')).toBe('1');
});

test('a server that fails server_check_query is replaced, and the client knows nothing of it', async () => {
  await postgres.admin.rows('CREATE TABLE sick (pid int)');
  const settings = {
    server_check_delay: 0,
    server_check_query: 'SELECT 1/(pid - pg_backend_pid()) FROM sick',
  };
  const client = await (await startTestPooler(postgres, { settings })).login();
  const pid = await client.value(`INSERT INTO sick VALUES (${BACKEND}) RETURNING pid`);
  expect(await client.value(`SELECT ${BACKEND}`)).not.toBe(pid);
});

test('a host list spreads the servers, and passes over a host that is down', async () => {
  const down = '/nonexistent';
  const pooler = await startTestPooler(postgres, {
    serverHost: `127.0.0.1,${down},${postgres.cluster.socketDir}`,
  });
  const kinds = new Set();
  for (const client of [await pooler.login(), await pooler.login(), await pooler.login()]) {
    await client.rows('BEGIN');
    kinds.add(await client.value('SELECT inet_server_addr() IS NULL'));
  }
  expect(kinds).toEqual(new Set(['t', 'f']));
});

test('ignore_startup_parameters drops what it lists, and application_name_add_host adds the address', async () => {
  const settings = { ignore_startup_parameters: 'nonsense, Work_Mem', application_name_add_host: 1 };
  const pooler = await startTestPooler(postgres, { settings });
  const client = await pooler.login({
    nonsense: '1',
    options: '-c work_mem=9MB -c geqo=off',
    application_name: 'shop',
  });
  expect(
    await client.rows(
      `SELECT current_setting('work_mem'), current_setting('geqo'), current_setting('application_name')`,
    ),
  ).toEqual([['4MB', 'off', `shop - 127.0.0.1:${client.socket.localPort}`]]);
});

test('a logical replication connection streams, counts toward the pool, and takes its server with it', async () => {
  const pooler = await startTestPooler(postgres, { settings: { default_pool_size: 1 } });
  const plain = await pooler.login();
  const stream = await pooler.login({ replication: 'database' });
  expect((await stream.rows('IDENTIFY_SYSTEM'))[0][3]).toBe('postgres');
  await stream.rows('CREATE_REPLICATION_SLOT s TEMPORARY LOGICAL test_decoding');
  stream.send(query('START_REPLICATION SLOT s LOGICAL 0/0'));
  await stream.read('W');
  await postgres.admin.rows(`INSERT INTO events VALUES ('streamed')`);
  await until(async () => (await stream.read('d')).at(-1).body.includes("'streamed'"));

  plain.send(query('SELECT 1'));
  await until(() => pooler.pool().waiting === 1);
  stream.vanish();
  expect(errorsOf(await plain.read())).toEqual([]);
  await until(async () => (await postgres.admin.value('SELECT count(*) FROM pg_replication_slots')) === '0');
});

test('pg_basebackup works through the pooler', async () => {
  const pooler = await startTestPooler(postgres, { databases: { '*': '' } });
  const copy = join(pooler.socketDir, 'copy');
  const flags = [
    '-h',
    '127.0.0.1',
    '-p',
    String(pooler.port),
    '-U',
    'postgres',
    '-D',
    copy,
    '-c',
    'fast',
    '-N',
    '-Ft',
  ];
  await promisify(execFile)(join(postgres.cluster.bin, 'pg_basebackup'), flags, {
    env: { PATH: process.env.PATH },
  });
  expect(
    ['base.tar', 'pg_wal.tar', 'backup_manifest'].filter((name) => !existsSync(join(copy, name))),
  ).toEqual([]);
});
