/** The real program under load, while things around it break. PGTETHER_FAULT_ROUNDS repeats each fault. */

import { execFileSync } from 'node:child_process';
import { readdirSync } from 'node:fs';
import { connect } from 'node:net';
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from 'vitest';
import { workerOf } from '../../src/daemon/login/cancel-key.js';
import { BACKEND } from '../support/backend.js';
import { type Cluster, startCluster } from '../support/cluster.js';
import { moduleLibrary } from '../support/module.js';
import { needProgram } from '../support/outside-programs.js';
import { type Settings, startPoolerProcess } from '../support/pooler-process.js';
import { RawClient } from '../support/raw-client.js';
import { Bank, SCHEMA } from './bank.js';
import { type Cable, layCable } from './cable.js';

const ROUNDS = Number(process.env.PGTETHER_FAULT_ROUNDS ?? 1);
const TELLERS = 8;
const POOL_SIZE = 4;
const SPARE_DESCRIPTORS = 24;
/** The settings that the manual names for a silent network, made short. */
const TIMEOUTS: Settings = { query_timeout: 0.5, query_wait_timeout: 0.5, server_connect_timeout: 0.5 };
const POOLED = `FROM pg_stat_activity WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()`;

let cluster: Cluster;
beforeAll(async () => {
  cluster = await startCluster({ settings: { shared_preload_libraries: moduleLibrary() } });
});
afterAll(() => cluster?.stop());

interface Scene {
  readonly bank: Bank;
  readonly cable: Cable;
  readonly pooler: Awaited<ReturnType<typeof startPoolerProcess>>;
}

/** Breaks something, waits until that has been felt, and removes the cause. */
type Fault = (scene: Scene) => Promise<void>;

async function killBackends({ bank }: Pick<Scene, 'bank'>): Promise<void> {
  const before = bank.failures;
  do await cluster.sql(`SELECT pg_terminate_backend(pid) ${POOLED}`);
  while (bank.failures === before);
}

function restart(stop: 'halt' | 'kill'): Fault {
  return async ({ bank }) => {
    await cluster[stop]();
    await bank.untilEach('failures');
    await cluster.resume();
  };
}

async function killClients({ bank }: Scene): Promise<void> {
  for (const [index, teller] of bank.tellers.entries()) {
    const { socket, failures } = teller;
    // The kernel resets a dead process's connection if it has unread bytes, and otherwise closes it.
    if (index % 2 === 0 && socket?.readyState === 'open') socket.resetAndDestroy();
    else socket?.destroy();
    await expect.poll(() => teller.failures).toBeGreaterThan(failures);
    await bank.untilEach('commits');
  }
}

/** Fills the pooler's descriptors with connections that say nothing. */
async function crowdOut(prlimit: string, { pooler }: Pick<Scene, 'pooler'>) {
  const { pid } = pooler.child;
  const limitTo = (count: number) => execFileSync(prlimit, [`--pid=${pid}`, `--nofile=${count}:`]);
  const limit = readdirSync(`/proc/${pid}/fd`).length + SPARE_DESCRIPTORS;
  limitTo(limit);
  let refused = 0;
  const knock = () =>
    connect(pooler.port, '127.0.0.1')
      .on('error', () => {})
      .on('close', () => refused++);
  const crowd = Array.from({ length: 3 * SPARE_DESCRIPTORS }, knock);
  await expect.poll(() => refused).toBeGreaterThan(0);
  function disperse(): void {
    limitTo(limit);
    for (const socket of crowd) socket.destroy();
  }
  return { limitTo, disperse };
}

async function exhaustDescriptors(prlimit: string, { bank, pooler }: Scene): Promise<void> {
  const { limitTo, disperse } = await crowdOut(prlimit, { pooler });
  await bank.untilEach('commits');

  // Or a new server would get the descriptor of the one that it replaces.
  limitTo(3);
  const logged = pooler.output.stderr.length;
  await pooler.signal('SIGHUP', /too many open files/);
  await killBackends({ bank });
  await expect.poll(() => pooler.output.stderr.slice(logged)).toMatch(/could not open a server.*EMFILE/);
  disperse();
}

async function cutNetwork({ bank, cable }: Scene): Promise<void> {
  cable.cut();
  // The second failure is that of a client that came during the cut.
  await bank.untilEach('failures', 2);
  cable.mend();
}

/** A pool that had lost count of its servers would still get work done, on fewer. */
async function fillPool(port: number): Promise<number> {
  const clients: RawClient[] = [];
  const backends = new Set();
  try {
    while (clients.length < POOL_SIZE) clients.push(await RawClient.login(port));
    for (const client of clients) backends.add(await client.value(`BEGIN; SELECT ${BACKEND}`));
    return backends.size;
  } finally {
    for (const client of clients) client.vanish();
  }
}

async function survive(settings: Settings, faults: Readonly<Record<string, Fault>>): Promise<void> {
  await cluster.resume();
  await cluster.sql(SCHEMA);
  const cable = await layCable(cluster.port);
  const serverPort = Object.values(faults).includes(cutNetwork) ? cable.port : cluster.port;
  const pooler = await startPoolerProcess(
    {
      default_pool_size: POOL_SIZE,
      server_login_retry: 0,
      server_restart_wait: 0.5,
      log_connections: 0,
      ...settings,
    },
    serverPort,
  );
  const bank = new Bank(pooler.port, TELLERS);
  onTestFinished(() => void bank.close());

  await bank.untilEach('commits', 5);
  for (let round = 1; round <= ROUNDS; round++) {
    for (const [name, fault] of Object.entries(faults)) {
      try {
        await fault({ bank, cable, pooler });
        await bank.untilEach('commits', 3);
      } catch (cause) {
        throw new Error(`${name}, round ${round}:\n${pooler.output.stderr.slice(-2000)}`, { cause });
      }
    }
  }
  await bank.close();

  await expect.poll(() => cluster.sql(`SELECT count(*) ${POOLED} AND state <> 'idle'`)).toBe('0');
  const fates = await bank.audit(cluster);
  await expect.poll(() => fillPool(pooler.port)).toBe(POOL_SIZE);
  await expect
    .poll(async () => Number(await cluster.sql(`SELECT count(*) ${POOLED}`)))
    .toBeLessThanOrEqual(POOL_SIZE);
  expect(pooler.output.stderr).not.toMatch(/internal error/);
  if (ROUNDS > 1) console.log(fates);
}

describe.each([
  { workers: 1, session_facts: 'probe' },
  { workers: 2, session_facts: 'module' },
])('with $workers workers and $session_facts facts', { timeout: 120_000 * ROUNDS }, (settings) => {
  test('keeps each acknowledged commit once, and recovers, when connections and the server end', () =>
    survive(settings, {
      'backends killed': killBackends,
      'fast restart': restart('halt'),
      'immediate restart': restart('kill'),
      'clients killed': killClients,
    }));

  test('does so too when descriptors run out', ({ skip }) => {
    const prlimit = needProgram('prlimit', skip);
    return survive(settings, { 'descriptors exhausted': (scene) => exhaustDescriptors(prlimit, scene) });
  });

  test('leaves no client waiting while the network is silent, and recovers', () =>
    survive({ ...settings, ...TIMEOUTS }, { 'network cut': cutNetwork }));
});

test('with no descriptor left, a worker that has no server is given the place of one', async ({ skip }) => {
  const prlimit = needProgram('prlimit', skip);
  await cluster.resume();
  const pooler = await startPoolerProcess({ workers: 2, default_pool_size: POOL_SIZE }, cluster.port);
  async function login(): Promise<RawClient> {
    const client = await RawClient.login(pooler.port);
    onTestFinished(() => client.vanish());
    return client;
  }
  const served = await login();
  let starved = await login();
  while (workerOf(starved.key, 2) === workerOf(served.key, 2)) starved = await login();

  const { disperse } = await crowdOut(prlimit, { pooler });
  for (const client of [starved, served]) expect(await client.value('BEGIN; SELECT 1; COMMIT')).toBe('1');
  disperse();
});
