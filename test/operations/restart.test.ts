/** RESTART, and what clients keep across it. benchmarks/restart.ts does it ten times under load. */

import { cpSync, existsSync, readFileSync, symlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as delay } from 'node:timers/promises';
import { fileURLToPath } from 'node:url';
import pg from 'pg';
import { expect, onTestFinished, test, vi } from 'vitest';
import { useCertificates } from '../support/certificates.js';
import { show } from '../support/console.js';
import { bind, flush, invoke, parse, query, sync } from '../support/messages.js';
import { usePostgres } from '../support/postgres.js';
import { RawClient } from '../support/raw-client.js';
import { createSandbox } from '../support/sandbox.js';
import { errorsOf, rowsOf, transcribe } from '../support/transcript.js';
import { until } from '../support/until.js';
import { isRunning, login, startRestartable, untilEnded } from './restartable.js';

const postgres = usePostgres('CREATE TABLE ledger (id serial, tag text)');
const { key, cert } = useCertificates().certify('localhost');
const TLS = { client_tls_sslmode: 'prefer', client_tls_key_file: key, client_tls_cert_file: cert };

async function connectPg(port: number, tls: boolean): Promise<pg.Client> {
  const ssl = tls && { rejectUnauthorized: false };
  const client = new pg.Client({ host: '127.0.0.1', port, user: 'postgres', ssl });
  await client.on('error', () => {}).connect();
  onTestFinished(() => client.end());
  return client;
}

async function expectCancelToLand(client: RawClient): Promise<void> {
  client.send(query('SELECT pg_sleep(100)'));
  await postgres.untilBackends(1, `wait_event = 'PgSleep'`);
  await client.cancel();
  expect(errorsOf(await client.read())).toMatchObject([{ C: '57014' }]);
}

test('a silent client finds its session as a direct connection would, and the old process exits', async () => {
  const pooler = await startRestartable({ http_port: 0 }, postgres.port);
  const health = `http://127.0.0.1:${/serving HTTP .*port=(\d+)/.exec(pooler.output.stderr)?.[1]}/readyz`;
  const story = async (port: number, between: () => Promise<unknown>) => {
    const client = await login(port, { application_name: 'früh', options: '-c work_mem=7MB' });
    await client.rows(
      `SET TimeZone = 'Asia/Tokyo'; SET work_mem = '9MB'; SET my.tenant = 'a'; SET my.gone = 'b'`,
    );
    await client.exchange(parse('named', `SELECT '2020-01-01'::timestamptz::text, $1::int`), sync);
    await client.exchange(parse('shown', 'SHOW work_mem'), sync);
    await client.rows(`RESET my.gone; SET TimeZone = 'UTC'`);
    const id = await client.value(`INSERT INTO ledger (tag) VALUES ('silent') RETURNING id`);
    await client.exchange(parse('', `SELECT 'unnamed'`), sync);
    await between();
    const replies = await client.exchange(
      ...[invoke(''), invoke('named', '1'), invoke('shown'), sync, parse('named', 'SELECT 2'), sync],
      query(
        `SELECT current_setting('my.tenant'), current_setting('my.gone'), current_setting('application_name')`,
      ),
      query('RESET work_mem; SHOW work_mem'),
    );
    expect(await client.value('SELECT lastval()')).toBe(id);
    await expectCancelToLand(client);
    return transcribe(replies);
  };
  const direct = await story(postgres.port, async () => {});
  const pooled = await story(pooler.port, async () => {
    // With other workers, which its cancel key must survive.
    pooler.rewrite({ workers: 3 });
    expect(await pooler.restartByCommand()).toMatchObject({
      status: 0,
      stdout: expect.stringContaining('has taken over'),
    });
    await untilEnded(pooler.pids()[0]);
  });
  expect(pooled).toEqual(direct);
  expect(pooler.child.exitCode).toBe(0);
  expect(pooler.mainPid()).toBe(pooler.pids()[1]);
  expect((await fetch(health)).status).toBe(200);
  expect(await (await login(pooler.socket)).value('SELECT 1')).toBe('1');

  await pooler.admin.rows('SHUTDOWN');
  await pooler.ended;
  expect([pooler.socket, join(pooler.directory, 'pooler.pid')].filter(existsSync)).toEqual([]);
  expect(pooler.output.stderr.match(/.*ERROR.*/g)).toBeNull();
});

test.each([
  { workers: 1, transport: 'auto', lazy_transactions: 'on' },
  { workers: 2, transport: 'node' },
])('busy clients, listeners and TLS lose nothing in two restarts, with %j', async (settings) => {
  await postgres.terminateBackends();
  const tag = `busy ${settings.workers}`;
  const pooler = await startRestartable({ ...settings, ...TLS, default_pool_size: 3 }, postgres.port);
  const clients = await Promise.all(
    [false, true, false, true, false, true].map((tls) => connectPg(pooler.port, tls)),
  );
  const heard = await Promise.all(
    clients.slice(0, 2).map(async (client) => {
      const payloads: unknown[] = [];
      await client.on('notification', ({ payload }) => payloads.push(Number(payload))).query('LISTEN news');
      return payloads;
    }),
  );
  let [running, sent, committed, mostServers] = [true, 0, 0, 0];
  onTestFinished(() => {
    running = false;
  });
  // No client moves while a process is starting, and it starts sooner with the CPU to itself.
  const spareCpu = async () => {
    const log = pooler.output.stderr;
    if (log.lastIndexOf('starting a new process') > log.lastIndexOf('listening path')) await delay(50);
  };
  const writers = clients.slice(2).map(async (client) => {
    for (; running; committed++) {
      await spareCpu();
      await client.query('BEGIN');
      await client.query({ name: 'add', text: 'INSERT INTO ledger (tag) VALUES ($1)', values: [tag] });
      await client.query('COMMIT');
      for (const sql of ['BEGIN', 'SELECT 1', 'COMMIT', 'SELECT pg_sleep(0.005)']) await client.query(sql);
    }
  });
  const notifier = (async () => {
    for (; running; sent++) {
      await spareCpu();
      await postgres.admin.rows(`NOTIFY news, '${sent}'; SELECT pg_sleep(0.002)`);
      mostServers = Math.max(mostServers, await postgres.backends(`application_name <> 'pgtether listener'`));
    }
  })();
  const load = Promise.all([...writers, notifier]);
  await Promise.race([
    load,
    pooler
      .restart()
      .then(pooler.restart)
      .then(() => untilEnded(pooler.pids()[1])),
  ]);
  const before = committed;
  await Promise.race([load, until(() => committed > before + 20)]);
  running = false;
  await load;

  expect(await postgres.admin.value(`SELECT count(*) FROM ledger WHERE tag = '${tag}'`)).toBe(
    String(committed),
  );
  for (const payloads of heard) await expect.poll(() => payloads).toEqual([...Array(sent).keys()]);
  expect(mostServers).toBe(3);
  // The first process has the TLS, and nothing else.
  expect((await show(pooler.admin, 'CLIENTS')).filter(({ tls }) => tls)).toHaveLength(3);
  expect(isRunning(pooler.pids()[0])).toBe(true);
  for (const client of clients) await client.end();
  await untilEnded(pooler.pids()[0]);
  expect(pooler.output.stderr.match(/.*(ERROR|WARN).*/g)).toBeNull();
});

test('a pinned client stays until its pin ends, under the caps and the console of the newest process', async () => {
  await postgres.terminateBackends();
  const pooler = await startRestartable({ default_pool_size: 1, max_client_conn: 3 }, postgres.port);
  const [pinned, other] = [await login(pooler.port), await login(pooler.port)];
  await pinned.rows('CREATE TEMP TABLE mine AS SELECT 7');
  await pooler.admin.rows('DISABLE postgres');
  await pooler.restart();
  await pooler.restart();
  // A console counts only once it has moved.
  await until(() => /client arrived .*database=pgbouncer/.test(pooler.output.stderr));
  await untilEnded(pooler.pids()[1]);

  const refusal = async () => errorsOf((await RawClient.attempt(pooler.port)).greeting)[0]?.M;
  await pooler.admin.rows('SET max_client_conn = 4');
  expect(await refusal()).toContain('disabled');
  await pooler.admin.rows('ENABLE postgres; SET max_client_conn = 3');
  expect(await refusal()).toContain('max_client_conn');
  expect(await show(pooler.admin, 'PINS')).toHaveLength(1);
  other.send(query('SELECT 1'));
  await expect
    .poll(() => show(pooler.admin, 'POOLS'))
    .toContainEqual(expect.objectContaining({ cl_waiting: '1' }));
  await expectCancelToLand(pinned);
  expect(await pinned.value('TABLE mine')).toBe('7');
  expect(await postgres.backends()).toBe(1);

  pooler.admin.send(query('PAUSE'));
  await until(() => /command=PAUSE/.test(pooler.output.stderr));
  await pinned.rows('DROP TABLE mine');
  expect(errorsOf(await pooler.admin.read())).toEqual([]);
  expect(await postgres.backends()).toBe(0);
  await untilEnded(pooler.pids()[0]);
  await pooler.restart();
  expect(await postgres.backends()).toBe(0);
  await pooler.admin.rows('RESUME');
  expect(rowsOf(await other.read())).toEqual([['1']]);
  expect(await pinned.value('SELECT 2')).toBe('2');
});

test("a pinned client of the old process counts toward its application's cap, and can be terminated from the new", async () => {
  const pooler = await startRestartable({}, postgres.port);
  pooler.rewrite({}, '[applications]\nreports = max_servers=1\n');
  const named = { application_name: 'reports' };
  const [pinned, second, other] = [
    await login(pooler.port, named),
    await login(pooler.port, named),
    await login(pooler.port),
  ];
  await pinned.rows('CREATE TEMP TABLE mine ()');
  await pooler.restart();
  second.send(query(`INSERT INTO ledger (tag) VALUES ('capped')`));
  await expect
    .poll(() => show(pooler.admin, 'POOLS'))
    .toContainEqual(expect.objectContaining({ cl_waiting: '1' }));
  expect(await other.value(`SELECT count(*) FROM ledger WHERE tag = 'capped'`)).toBe('0');
  expect(await other.value(`SELECT pg_terminate_backend(${pinned.key.readInt32BE()})`)).toBe('t');
  expect(errorsOf(await pinned.readToEnd())).toMatchObject([{ C: '57P01' }]);
  expect(errorsOf(await second.read())).toEqual([]);
});

test('no one waits for an old process that has ended while the newest was starting', async () => {
  const pooler = await startRestartable({}, postgres.port);
  const pinned = await login(pooler.port);
  await pinned.rows('CREATE TEMP TABLE mine ()');
  await pooler.restart();
  const restart = (await login(pooler.port, { database: 'pgbouncer' })).rows('RESTART');
  await until(() => pooler.pids().length === 3);
  process.kill(pooler.pids()[0], 'SIGKILL');
  await restart;
  await untilEnded(pooler.pids()[1]);
  expect(pooler.output.stderr).not.toContain('does not answer');
});

test('systemd hears of the start, a reload and each main process, and an old process fails if the new one dies', async () => {
  const bin = createSandbox();
  writeFileSync(join(bin, 'systemd-notify'), `#!/bin/sh\necho "$@" >> ${bin}/told\n`, { mode: 0o755 });
  writeFileSync(join(bin, 'told'), '');
  vi.stubEnv('PATH', `${bin}:${process.env.PATH}`).stubEnv('NOTIFY_SOCKET', join(bin, 'socket'));
  onTestFinished(() => void vi.unstubAllEnvs());
  const told = () =>
    readFileSync(join(bin, 'told'), 'latin1')
      .replace(/USEC=\d+/, 'USEC')
      .trim()
      .split('\n');
  const pooler = await startRestartable({ drain_timeout: 0 }, postgres.port);
  const pinned = await login(pooler.port);
  await pinned.rows('CREATE TEMP TABLE mine ()');
  await pooler.admin.rows('RELOAD');
  await expect.poll(told).toHaveLength(3);
  // A console that has a portal open cannot move.
  const stuck = await login(pooler.port, { database: 'pgbouncer' });
  stuck.send(parse('', 'SHOW VERSION'), bind(''), flush);
  await stuck.read('2');
  await pooler.restart();
  const [first, second] = pooler.pids().map((pid) => `READY=1 MAINPID=${pid}`);
  expect(told()).toEqual([first, 'RELOADING=1 MONOTONIC_USEC', first, second]);

  process.kill(pooler.mainPid(), 'SIGKILL');
  expect(errorsOf(await pinned.readToEnd())).toMatchObject([{ C: '57P01' }]);
  expect((await pooler.ended).status).toBe(1);
  expect(told().at(-1)).toBe(first);
});

test('a shutdown ends the old processes too, and their clients are told', async () => {
  const pooler = await startRestartable(TLS, postgres.port);
  const [pinned, relayed] = [await login(pooler.port), await connectPg(pooler.port, true)];
  const lost = new Promise((resolve) => relayed.once('error', resolve));
  await pinned.rows('CREATE TEMP TABLE mine ()');
  await pooler.restart();
  process.kill(pooler.mainPid(), 'SIGQUIT');
  expect(await lost).toMatchObject({ code: '57P01' });
  expect(errorsOf(await pinned.readToEnd())).toMatchObject([{ C: '57P01' }]);
  expect((await pooler.ended).status).toBe(0);
});

test('restart_timeout ends the old process, and its clients between transactions', async () => {
  const pooler = await startRestartable(TLS, postgres.port);
  const [pinned, relayed] = [await login(pooler.port), await connectPg(pooler.port, true)];
  const lost = new Promise((resolve) => relayed.once('error', resolve));
  await pinned.rows('SELECT pg_advisory_lock(1)');
  await pooler.restart();
  await pinned.rows('BEGIN');
  await pooler.admin.rows('SET restart_timeout = 0.001');
  expect(await lost).toMatchObject({ code: '57P01' });
  await pinned.rows('COMMIT');
  expect(errorsOf(await pinned.readToEnd())).toMatchObject([{ C: '57P01' }]);
  await untilEnded(pooler.pids()[0]);
});

test('a new process that does not come up, or is killed on trial, leaves the old one serving', async () => {
  const root = fileURLToPath(new URL('../..', import.meta.url));
  const installed = createSandbox();
  for (const name of ['dist', 'package.json'])
    cpSync(join(root, name), join(installed, name), { recursive: true });
  symlinkSync(join(root, 'node_modules'), join(installed, 'node_modules'));
  const withFile = async (name: string, change: (text: string) => string, check: () => Promise<void>) => {
    const text = readFileSync(join(installed, name), 'utf8');
    writeFileSync(join(installed, name), change(text));
    await check();
    writeFileSync(join(installed, name), text);
  };
  const pooler = await startRestartable({}, postgres.port, join(installed, 'dist/cli.js'));
  const client = await login(pooler.port);
  const expectFailure = (reason: RegExp) => expect(pooler.restart()).rejects.toThrow(reason);

  pooler.rewrite({ pool_mode: 'sometimes' });
  await expectFailure(/pooler.ini:\d+.*pool_mode/);
  pooler.rewrite({ http_port: postgres.port });
  await expectFailure(/could not listen for HTTP/);
  pooler.rewrite({});
  await withFile(
    'dist/cli.js',
    () => `import './missing.js';`,
    () => expectFailure(/status 1: .*Cannot find module/),
  );
  await withFile(
    'dist/daemon/restart/protocol.js',
    (text) => text.replace(/VERSION = \d+/, 'VERSION = 0'),
    () => expectFailure(/knows only version 0/),
  );

  // An open transaction keeps the new process on trial, and an idle console shows that clients have begun to move.
  await client.rows(`BEGIN; INSERT INTO ledger (tag) VALUES ('killed')`);
  await login(pooler.port, { database: 'pgbouncer' });
  const before = pooler.pids().length;
  const restart = expectFailure(/ended with SIGKILL/);
  await until(() => pooler.output.stderr.includes('client arrived'));
  process.kill(pooler.pids()[before], 'SIGKILL');
  await restart;
  await client.rows('COMMIT');
  expect(await (await login(pooler.socket)).value(`SELECT count(*) FROM ledger WHERE tag = 'killed'`)).toBe(
    '1',
  );
  expect(pooler.mainPid()).toBe(pooler.child.pid);

  expect((await pooler.restartByCommand()).status).toBe(0);
  await untilEnded(pooler.pids()[0]);
  expect(await client.value('SELECT 1')).toBe('1');
});
