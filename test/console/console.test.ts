/** The console of a real pooler: its tables, rights and protocols. */

import pg from 'pg';
import postgresJs from 'postgres';
import { describe, expect, onTestFinished, test } from 'vitest';
import { TABLES } from '../../src/admin/console/tables.js';
import { connect } from '../../src/client/index.js';
import { BACKEND } from '../support/backend.js';
import { columnsIn, openConsole, show } from '../support/console.js';
import {
  bind,
  closeStatement,
  describeStatement,
  execute,
  extended,
  int32,
  parse,
  query,
  sync,
} from '../support/messages.js';
import { needProgram } from '../support/outside-programs.js';
import { type PoolerOptions, startTestPooler } from '../support/pooler.js';
import { psql } from '../support/programs.js';
import { RawClient } from '../support/raw-client.js';
import { untilServing, useReplicas } from '../support/replicas.js';
import { errorsOf, type Message, rowsOf } from '../support/transcript.js';
import { until } from '../support/until.js';
import { openPgBouncerConsole, scrapeExporter } from './programs.js';

const set = useReplicas(1);
const postgres = set.primary;

async function start({ settings, secrets, ...options }: PoolerOptions = {}) {
  const pooler = await startTestPooler(postgres, {
    ...options,
    settings: { admin_users: 'postgres', stats_users: 'watcher', ...settings },
    secrets: { postgres: '', watcher: '', stranger: '', ...secrets },
  });
  return { pooler, admin: await openConsole(pooler) };
}

const typesOf = (messages: readonly Message[]) => messages.map(({ type }) => type).join('');

describe('tables', () => {
  test("have a running PgBouncer's columns and types, in its order", async ({ skip }) => {
    const pgbouncer = needProgram('pgbouncer', skip);
    const [{ admin }, reference] = await Promise.all([start(), openPgBouncerConsole(pgbouncer)]);
    const recent = Number((await reference.value('SHOW VERSION'))?.split('.')[1]) >= 24;
    const absent = [
      'activity',
      'groups',
      'lazy',
      'pins',
      'replicas',
      'statements',
      ...(recent ? [] : ['peers', 'peer_pools', 'state']),
    ];
    for (const name of [...TABLES.keys()].filter((name) => !absent.includes(name))) {
      const [ours = [], theirs = []] = await Promise.all(
        [admin, reference].map(async (side) => columnsIn(await side.exchange(query(`SHOW ${name}`)))),
      );
      expect(theirs, name).not.toEqual([]);
      if (recent) {
        // PgBouncer 1.26 has put these in between.
        const known = ours.filter(
          (one) => !one.name.endsWith('login_count') || theirs.some((other) => other.name === one.name),
        );
        expect(known.slice(0, theirs.length), name).toEqual(theirs);
      } else {
        // PgBouncer has since put columns in between, and renamed this one.
        const renamed = theirs.map((one) =>
          one.name === 'reserve_pool' ? { ...one, name: 'reserve_pool_size' } : one,
        );
        expect(
          ours.filter((one) => renamed.some((other) => other.name === one.name)),
          name,
        ).toEqual(renamed);
      }
    }
    for (const name of ['lists', 'totals']) {
      const keys = async (side: RawClient) => (await side.rows(`SHOW ${name}`)).map(([key]) => key);
      expect(await keys(admin)).toEqual(expect.arrayContaining(await keys(reference)));
    }
  });

  test("are read by Debian's exporter", async ({ skip }) => {
    const exporter = needProgram('prometheus-pgbouncer-exporter', skip);
    const { pooler } = await start({ settings: { default_pool_size: 7 } });
    await (await pooler.login()).rows('SELECT 1');
    expect((await scrapeExporter(exporter, pooler.port, 'watcher')).split('\n')).toEqual(
      expect.arrayContaining([
        'pgbouncer_requests_total{database="postgres"} 1.0',
        'pgbouncer_active_clients{database="postgres",user="postgres"} 1.0',
        'pgbouncer_pool_size{database="postgres"} 7.0',
        'pgbouncer_used_clients 3.0',
      ]),
    );
  });

  test.each([1, 2])('tell who holds, pins and waits, with %i workers', async (workers) => {
    const { pooler, admin } = await start({ settings: { workers, default_pool_size: 2 } });
    const login = (name: string) => pooler.login({ application_name: name });
    const [holder, pinner, waiter] = [await login('holder'), await login('pinner'), await login('waiter')];
    const pid = await holder.value(`BEGIN; SELECT ${BACKEND}`);
    await pinner.rows('SELECT pg_advisory_lock(1)');
    waiter.send(query('SELECT 1'));
    await expect
      .poll(() => show(admin, 'POOLS'))
      .toMatchObject([
        {
          database: 'postgres',
          cl_active: '2',
          cl_waiting: '1',
          sv_active: '2',
          sv_idle: '0',
          sv_pinned: '1',
        },
        { database: 'pgbouncer', cl_active: '1' },
      ]);
    const clients = Object.fromEntries(
      (await show(admin, 'CLIENTS')).map((row) => [row.application_name, row]),
    );
    expect(clients.waiter).toMatchObject({
      state: 'waiting',
      addr: '127.0.0.1',
      port: `${waiter.socket.localPort}`,
    });
    expect((await show(admin, 'SERVERS')).find((row) => row.remote_pid === pid)).toMatchObject({
      ptr: clients.holder.link,
      link: clients.holder.ptr,
    });
    expect(await show(admin, 'PINS')).toMatchObject([{ id: clients.pinner.id, reason: 'advisory locks' }]);
    expect(await show(admin, 'DATABASES')).toMatchObject([
      { name: 'pgbouncer' },
      { name: 'postgres', pool_size: '2', current_connections: '2', current_client_connections: '3' },
    ]);
    expect((await show(admin, 'USERS'))[0]).toMatchObject({ name: 'postgres', current_connections: '2' });
    expect(await show(admin, 'SOCKETS')).toHaveLength(6);
    await admin.rows(`KILL_CLIENT ${clients.holder.id}`);
    expect(rowsOf(await waiter.read())).toEqual([['1']]);
    expect(await show(admin, 'STATEMENTS')).toContainEqual(
      expect.objectContaining({
        statement: expect.stringContaining('pg_advisory_lock'),
        pins: 'advisory locks: 1',
      }),
    );
  });

  test('tell of replicas', async () => {
    const pooler = await set.startPooler({ settings: { stats_users: 'postgres' } });
    await untilServing(pooler, await pooler.login(), set.standbys);
    const watcher = await openConsole(pooler);
    expect(await show(watcher, 'REPLICAS')).toMatchObject([
      { port: `${postgres.port}`, role: 'primary', reads: '0' },
      {
        port: `${set.standby().port}`,
        role: 'replica',
        timeline: '1',
        reads: expect.stringMatching(/^[1-9]/),
      },
    ]);
    expect(await show(watcher, 'SERVERS')).toContainEqual(
      expect.objectContaining({ host: set.standby().address, role: 'replica' }),
    );
  });

  test('have averages, which are logged, once a period has ended', async () => {
    const { pooler, admin } = await start({ settings: { stats_period: 1, log_stats: 1 } });
    const client = await pooler.login();
    let sent = 0;
    await until(async () => {
      await client.rows('SELECT pg_sleep(0.002)');
      sent++;
      return Number((await show(admin, 'STATS_AVERAGES'))[0]?.query_time) >= 1000;
    });
    expect(await show(admin, 'STATS')).toMatchObject([
      { total_xact_count: `${sent}`, total_query_count: `${sent}` },
    ]);
    expect(pooler.logged.join('\n')).toMatch(/^stats: \d+ xacts\/s, .* query [1-9]\d+ us/m);
  });

  test('keep hostile names as text, and show no password', async () => {
    const name = 'é"; SHUTDOWN; --\n\'';
    const { pooler, admin } = await start({
      databases: { '*': 'dbname=postgres user=postgres password=hunter2' },
      secrets: { stranger: 'hunter2' },
    });
    await (await pooler.login({ database: name })).rows('SELECT 1');
    await admin.rows(`DISABLE "${name.replaceAll('"', '""')}"`);
    expect(await show(admin, 'DATABASES')).toContainEqual(expect.objectContaining({ name, disabled: '1' }));
    for (const table of TABLES.keys())
      expect(JSON.stringify(await show(admin, table))).not.toContain('hunter2');
  });
});

describe('rights', () => {
  test('a stats user sees everything and changes nothing', async () => {
    const { pooler, admin } = await start();
    const watcher = await openConsole(pooler, 'watcher');
    const standing = () => admin.rows('SHOW CONFIG; SHOW DATABASES; SHOW STATE');
    const before = await standing();
    const orders = `SET admin_users = watcher; RELOAD; PAUSE; RESUME; DISABLE postgres; ENABLE postgres; RECONNECT; KILL;
      KILL_CLIENT 1; WAIT_CLOSE; SHUTDOWN; SHUTDOWN WAIT_FOR_CLIENTS; SHUTDOWN WAIT_FOR_SERVERS`;
    for (const order of orders.split(';')) {
      const errors = errorsOf(await watcher.exchange(query(`SHOW HELP; ${order}`), extended(order), sync));
      expect(
        errors.map(({ M }) => M),
        order,
      ).toEqual(['admin access needed', 'admin access needed']);
    }
    for (const table of TABLES.keys()) await show(watcher, table);
    await watcher.rows("SET extra_float_digits = 3; SET application_name = 'monitor'");
    expect(await standing()).toEqual(before);
    expect((await show(admin, 'CLIENTS')).map((row) => row.application_name)).toEqual(['', 'monitor']);
  });

  test('are those of the current settings, and changes are logged without their values', async () => {
    const { pooler, admin } = await start();
    const stranger = await RawClient.attempt(pooler.port, { database: 'pgbouncer', user: 'stranger' });
    expect(errorsOf(stranger.greeting)).toMatchObject([{ S: 'FATAL' }]);
    const watcher = await openConsole(pooler, 'watcher');
    await admin.rows("SET stats_users = 'hunter2'");
    await expect(watcher.rows('SHOW POOLS')).rejects.toThrow('not allowed');
    expect(pooler.logged).toContain(
      "console command { user: 'postgres', command: 'SET', key: 'stats_users' }",
    );
    expect(pooler.logged.join()).not.toContain('hunter2');
  });

  test('everyone is an admin under auth_type = any', async () => {
    const { pooler } = await start({
      settings: { auth_type: 'any' },
      databases: { postgres: 'user=postgres' },
    });
    const anyone = await openConsole(pooler, 'anyone');
    expect(await anyone.rows('PAUSE; SHOW STATE')).toContainEqual(['paused', 'yes']);
  });
});

describe('protocol', () => {
  test('serves psql, pg, postgres.js and our client', async () => {
    const { port } = (await start()).pooler;
    const url = `postgres://postgres@127.0.0.1:${port}/pgbouncer?sslmode=disable`;
    const row = expect.objectContaining({ list: 'databases', items: 2 });
    expect((await psql(postgres, { port }, '\\c pgtether\nSHOW VERSION;')).stdout).toMatch(
      /^PgBouncer 1\.26.*pgtether \d/,
    );
    const [theirs, js, ours] = [
      new pg.Client(url),
      postgresJs(url, { fetch_types: false }),
      await connect(url),
    ];
    onTestFinished(async () => void (await Promise.all([theirs.end(), js.end(), ours.close()])));
    await theirs.connect();
    for (let round = 0; round < 2; round++) {
      expect((await theirs.query({ name: 'lists', text: 'SHOW LISTS' })).rows).toContainEqual(row);
      expect(await js`SHOW LISTS`).toContainEqual(row);
      expect((await ours.query('SHOW LISTS')).rows).toContainEqual(row);
    }
  });

  test('sends numbers in binary as a server does', async () => {
    const { pooler, admin } = await start({ settings: { default_pool_size: 70_000 } });
    await (await pooler.login()).rows("SELECT repeat('x', 123456)");
    const binary = async (client: RawClient, sql: string) =>
      (await client.exchange(parse('', sql), bind('', [], { binary: true }), execute(), sync)).filter(
        ({ type }) => type === 'D',
      );
    const casts: Record<number, string> = { 20: 'int8', 23: 'int4', 25: 'text', 1700: 'numeric' };
    for (const sql of ['SHOW STATS_TOTALS', 'SHOW DATABASES', 'SHOW STATEMENTS']) {
      const shown = await admin.exchange(query(sql));
      const types = columnsIn(shown).map(({ oid }) => casts[oid]);
      const rows = rowsOf(shown).map((row) =>
        row.map((value, at) => `${value === null ? 'NULL' : `$v$${value}$v$`}::${types[at]}`),
      );
      expect(await binary(admin, sql)).toEqual(await binary(postgres.admin, `VALUES (${rows.join('), (')})`));
    }
  });

  test('describes without running, suspends, and skips to Sync after an error', async () => {
    const { admin } = await start();
    const types = async (...messages: Buffer[]) => typesOf(await admin.exchange(...messages));
    expect(await types(parse('p', 'PAUSE'), describeStatement('p'), sync)).toBe('1tnZ');
    expect(
      await types(
        parse('', 'SHOW STATE'),
        describeStatement(),
        bind(''),
        execute('', 2),
        execute('', 2),
        sync,
      ),
    ).toBe('1tT2DDsDCZ');
    expect(await types(closeStatement('q'), bind('q'), bind('p'), execute(), sync, extended(''), sync)).toBe(
      '3EZ12nIZ',
    );
    expect(await types(query('RESUME; PAUSE'), query('PAUSE; nonsense'), query(';'))).toBe('EZEZIZ');
    expect(await admin.rows('SHOW STATE')).toContainEqual(['paused', 'no']);
  });

  test('limits statements and messages', async () => {
    const { admin } = await start();
    const parses = Array.from({ length: 101 }, (_, at) => parse(`s${at}`, 'SHOW POOLS'));
    expect(errorsOf(await admin.exchange(...parses, sync))).toMatchObject([{ C: '54000' }]);
    admin.send(Buffer.from('Q'), int32(1 << 20));
    expect(errorsOf(await admin.readToEnd())).toMatchObject([
      { S: 'FATAL', M: expect.stringContaining('at most') },
    ]);
  });

  test('holds the commands of a client that does not read, and answers them all after its half-close', async () => {
    const users = Object.fromEntries(Array.from({ length: 100 }, (_, at) => [`${at}`.padEnd(60, 'u'), '']));
    const { pooler, admin } = await start({ secrets: users });
    const slow = await RawClient.login(`${pooler.socketDir}/.s.PGSQL.${pooler.port}`, {
      database: 'pgbouncer',
    });
    onTestFinished(() => slow.vanish());
    slow.socket
      .pause()
      .end(Buffer.concat([...Array(100).fill(query('SHOW USERS')), query('DISABLE postgres')]));
    // As many round trips as it has commands, each of which gives it a turn.
    for (let turn = 0; turn < 100; turn++) expect((await show(admin, 'DATABASES'))[1]?.disabled).toBe('0');
    slow.socket.resume();
    expect(rowsOf(await slow.readToEnd())).toHaveLength(100 * 103);
    expect((await show(admin, 'DATABASES'))[1]?.disabled).toBe('1');
  });

  test.each(['PAUSE', 'RECONNECT; WAIT_CLOSE'])('a cancel ends the wait of %s', async (commands) => {
    const { pooler, admin } = await start();
    await (await pooler.login()).rows('BEGIN; SELECT 1');
    admin.send(query(commands));
    await until(() => pooler.logged.some((line) => /PAUSE|WAIT_CLOSE/.test(line)));
    await admin.cancel();
    expect(errorsOf(await admin.read())).toMatchObject([{ C: '57014' }]);
    expect(await admin.rows('SHOW STATE')).toContainEqual(['paused', commands === 'PAUSE' ? 'yes' : 'no']);
  });
});
