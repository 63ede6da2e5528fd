/** What an operator does to a pooler that is in use. */

import { execFile } from 'node:child_process';
import { once } from 'node:events';
import { writeFileSync } from 'node:fs';
import { type AddressInfo, createServer, type Socket } from 'node:net';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { expect, onTestFinished, test } from 'vitest';
import { transportOf } from '../../src/daemon/net/transports.js';
import { startHaproxy } from '../support/haproxy.js';
import { query, terminate } from '../support/messages.js';
import { needProgram } from '../support/outside-programs.js';
import { startPoolerProcess } from '../support/pooler-process.js';
import { usePostgres } from '../support/postgres.js';
import { RawClient } from '../support/raw-client.js';
import { createSandbox } from '../support/sandbox.js';
import { errorsOf } from '../support/transcript.js';
import { until } from '../support/until.js';

const postgres = usePostgres('CREATE TABLE ledger (tag text)');

const [major = 0, minor = 0] = process.versions.node.split('.').map(Number);
const HAS_REUSEPORT =
  process.platform === 'linux' &&
  (transportOf({ transport: 'auto' }).name === 'native' || major > 23 || (major === 22 && minor >= 12));

async function entries(tag: string): Promise<number> {
  return Number(await postgres.admin.value(`SELECT count(*) FROM ledger WHERE tag = '${tag}'`));
}

async function untilMore(tag: string): Promise<void> {
  const before = await entries(tag);
  await until(async () => (await entries(tag)) > before + 10);
}

async function login(address: number | string, database = 'postgres'): Promise<RawClient> {
  const client = await RawClient.login(address, { database });
  onTestFinished(() => client.vanish());
  return client;
}

/** Runs pgbench until the returned function is called, which checks that no transaction failed or was lost. */
function startLoad(port: number, tag: string): () => Promise<void> {
  const script = join(createSandbox(), 'script.sql');
  writeFileSync(script, `BEGIN;\nINSERT INTO ledger VALUES ('${tag}');\nCOMMIT;\n`);
  const target = `host=127.0.0.1 port=${port} user=postgres dbname=postgres`;
  const args = ['-n', '-c4', '-T100', '-R500', '-Mprepared', '-f', script, target];
  const env = { LD_LIBRARY_PATH: process.env.LD_LIBRARY_PATH, LC_ALL: 'C' };
  const run = promisify(execFile)(join(postgres.cluster.bin, 'pgbench'), args, { env });
  run.catch(() => {});
  onTestFinished(() => void run.child.kill());
  return async () => {
    // This is how pgbench learns that its time is up.
    run.child.kill('SIGALRM');
    const { stdout, stderr } = await run;
    expect(stderr).toBe('');
    expect(stdout).toContain(`actually processed: ${await entries(tag)}\n`);
  };
}

async function expectCancelToLand(client: RawClient): Promise<void> {
  client.send(query('SELECT pg_sleep(100)'));
  await postgres.untilBackends(1, `wait_event = 'PgSleep'`);
  await client.cancel();
  expect(errorsOf(await client.read())).toMatchObject([{ C: '57014' }]);
}

test.each([1, 2])(
  'no transaction fails across reloads and a server restart, with workers = %i',
  async (workers) => {
    const tag = `reload ${workers}`;
    const pooler = await startPoolerProcess({ workers }, postgres.port);
    const admin = await login(pooler.port, 'pgbouncer');
    const finish = startLoad(pooler.port, tag);
    await untilMore(tag);

    pooler.rewrite({ default_pool_size: 2 });
    await pooler.signal('SIGHUP', /reloaded/);
    await untilMore(tag);
    // A second line for the database replaces the first, so every server connection is replaced too.
    pooler.rewrite({}, `postgres = host=${postgres.cluster.socketDir} port=${postgres.port}\n`);
    await admin.rows('RELOAD');
    await untilMore(tag);

    const bySignal = workers === 1;
    await (bySignal ? pooler.signal('SIGUSR1', /INFO paused/) : admin.rows('PAUSE'));
    await postgres.cluster.halt();
    await postgres.cluster.resume();
    postgres.admin = await RawClient.login(postgres.port);
    await (bySignal ? pooler.signal('SIGUSR2', /resumed/) : admin.rows('RESUME'));
    await untilMore(tag);

    await finish();
    expect(pooler.output.stderr).not.toMatch(/debugger|ERROR/i);
  },
);

test('SIGINT lets a transaction finish, and does not wait for its client to leave', async () => {
  const pooler = await startPoolerProcess({}, postgres.port);
  const client = await login(pooler.port);
  await client.rows(`BEGIN; INSERT INTO ledger VALUES ('interrupt')`);
  await pooler.signal('SIGINT', /wait for servers/);
  await client.rows('COMMIT');
  expect((await pooler.ended).status).toBe(0);
  expect(await entries('interrupt')).toBe(1);
});

test.each([[['SIGQUIT']], [['SIGTERM', 'SIGTERM']]] as const)('%j waits for no one', async (signals) => {
  const pooler = await startPoolerProcess({}, postgres.port);
  await (await login(pooler.port)).rows('BEGIN');
  for (const signal of signals) await pooler.signal(signal, /shutting down/);
  expect((await pooler.ended).status).toBe(0);
});

test('behind haproxy every cancel lands, and draining a pooler loses nothing', async ({ skip }) => {
  const haproxy = needProgram('haproxy', skip);
  const start = (id: number) => startPoolerProcess({ peer_id: id }, postgres.port);
  const poolers = await Promise.all([start(1), start(2)]);
  const peers = poolers.map(({ directory, port }, at) => `${at + 1} = host=${directory} port=${port}\n`);
  for (const pooler of poolers) {
    pooler.rewrite({}, `[peers]\n${peers.join('')}`);
    await pooler.signal('SIGHUP', /reloaded/);
  }
  const [leaving] = poolers;
  const port = await startHaproxy(
    haproxy,
    poolers.map((pooler) => pooler.port),
  );

  // The balancer alternates, so each client has one cancel come to its own pooler and one to the other.
  const clients = [await login(port), await login(port)];
  for (const client of clients) for (let turn = 0; turn < 2; turn++) await expectCancelToLand(client);

  for (const client of clients) await client.rows(`BEGIN; INSERT INTO ledger VALUES ('held')`);
  const finish = startLoad(port, 'drain');
  await untilMore('drain');
  await leaving.signal('SIGTERM', /wait for clients/);
  await expect(RawClient.open(leaving.port)).rejects.toThrow('ECONNREFUSED');
  const admin = await login(leaving.socket, 'pgbouncer');
  expect(await admin.rows('SHOW CLIENTS')).not.toEqual([]);
  await untilMore('drain');

  for (const client of clients) {
    await client.rows('COMMIT');
    await expectCancelToLand(client);
    client.send(terminate);
  }
  const newcomers = [await login(port), await login(port)];
  await finish();
  expect((await leaving.ended).status).toBe(0);
  for (const client of newcomers)
    expect(await client.value(`SELECT count(*) FROM ledger WHERE tag = 'held'`)).toBe('2');
});

test("cancels beyond a peer's pool_size wait their turn, and the console counts them apart", async () => {
  const held: Socket[] = [];
  const peer = createServer((socket) => held.push(socket.resume())).listen(0, '127.0.0.1');
  onTestFinished(() => void peer.close());
  await once(peer, 'listening');
  const pooler = await startPoolerProcess({ peer_id: 1 });
  pooler.rewrite(
    {},
    `[peers]\n2 = host=127.0.0.1 port=${(peer.address() as AddressInfo).port} pool_size=1\n`,
  );
  const admin = await login(pooler.port, 'pgbouncer');
  await admin.rows('RELOAD');

  // Behind the process id: peer 2, and three hops to go.
  const key = Buffer.from('40000000000b0000', 'hex');
  const cancels = [1, 2, 3].map(() => admin.cancel(key));
  for (const [turn, waiting] of ['2', '1', '0'].entries()) {
    await until(() => held.length > turn);
    await expect.poll(() => admin.rows('SHOW PEER_POOLS')).toEqual([['2', '1', waiting, '1', '0']]);
    held[turn].end();
  }
  await Promise.all(cancels);
});

test.runIf(HAS_REUSEPORT)('so_reuseport lets a new pooler take over the port', async () => {
  const old = await startPoolerProcess({ so_reuseport: 1 }, postgres.port);
  const finishOld = startLoad(old.port, 'old');
  await untilMore('old');
  await startPoolerProcess({ so_reuseport: 1, listen_port: old.port }, postgres.port);
  await old.signal('SIGTERM', /wait for clients/);
  const finishNew = startLoad(old.port, 'new');
  await untilMore('old');
  await finishOld();
  expect((await old.ended).status).toBe(0);
  await untilMore('new');
  await finishNew();
});
