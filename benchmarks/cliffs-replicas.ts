/**
 * `npm run bench:replica-cliffs`: what others pay for a full replica, for cancels, and for a primary that is down.
 *
 * PgBouncer routes no reads, so it stands before the replica alone, as it would for an application that routes its own.
 */

import { setTimeout as sleep } from 'node:timers/promises';
import { Command } from 'commander';
import { describeMachine } from '../dist/bench/compare/machine.js';
import { Cluster, SUPERUSER } from '../dist/cli/postgres/cluster.js';
import { ensurePostgres } from '../dist/cli/postgres/install.js';
import { LOOPBACK } from '../dist/cli/postgres/port.js';
import { type Client, connect } from '../dist/client/index.js';
import { positiveInteger, runCommand } from './command.js';
import { findPgbouncer, launchPooler, PGTETHER, type RunningPooler, versionOf } from './poolers.js';

const READ = 'SELECT count(*) FROM cell';
const SLOW_SECONDS = 2;
const CANCEL_ROUNDS = 5;
const WARM_UP_READS = 20;
const POLL_MS = 20;
const MAX_POLLS = 500;

interface Flags {
  readonly size: number;
  readonly pgbouncer?: string;
}

interface Stage {
  readonly primary: Cluster;
  readonly replica: Cluster;
  readonly pooler: RunningPooler;
  /** Of each pool, and how many clients do each thing. */
  readonly size: number;
}

async function main(flags: Flags): Promise<void> {
  const pgbouncer = findPgbouncer(flags.pgbouncer);
  const sizes = [flags.size, 10 * flags.size];
  const settings = { max_connections: String(30 * flags.size + 20), autovacuum: 'off' };
  const primary = await Cluster.start(await ensurePostgres(), { settings });
  await primary.sql('CREATE TABLE cell AS SELECT 0 AS n');
  const replica = await Cluster.startStandby(primary);
  console.log(`${describeMachine()}, PostgreSQL ${primary.version}, ${versionOf(pgbouncer)}`);
  const rows = [];
  for (const size of sizes) {
    const ini = [`default_pool_size = ${size}`];
    const both = { port: primary.port, replicaPort: replica.port };
    for (const [name, launch] of [
      [
        'pgtether',
        () => launchPooler(PGTETHER, both, [...ini, 'read_consistency = session', 'session_facts = probe']),
      ],
      ['PgBouncer', () => launchPooler(pgbouncer, replica, ini)],
    ] as const) {
      const stage = { primary, replica, size, pooler: await launch() };
      rows.push({ size, pooler: name, ...(await measure(stage)) });
      await stage.pooler.stop();
      await primary.resume();
    }
  }
  console.table(rows);
  await Promise.all([replica.stop(), primary.stop()]);
}

async function measure(stage: Stage): Promise<object> {
  const clients = await Promise.all(Array.from({ length: stage.size }, () => logIn(stage)));
  const reader = await logIn(stage);
  await openServers(stage, clients, reader);
  const behindSlow = await readBehindSlowOnes(stage, clients, reader);
  const lost = await serversLostToCancels(stage, clients);
  await Promise.all([reader, ...clients].map((client) => client.close()));
  return {
    [`a read behind ${SLOW_SECONDS} s ones (ms)`]: Math.round(behindSlow),
    cancels: CANCEL_ROUNDS * stage.size,
    'servers lost to them': lost,
    'primary down: slowest login and read (ms)': Math.round(await slowestNewClient(stage)),
  };
}

/** A read that has to wait for a new server may go to the primary instead, so this goes on until none has to. */
async function openServers(stage: Stage, clients: readonly Client[], reader: Client): Promise<void> {
  for (let times = 0; times < WARM_UP_READS; times++) await reader.query(READ);
  for (let rounds = 0; (await serversOn(stage.replica)).length < stage.size; rounds++) {
    if (rounds === WARM_UP_READS) throw new Error("the replica's pool did not fill");
    await Promise.all(clients.map((client) => client.query('SELECT pg_sleep(0.2)')));
  }
}

async function readBehindSlowOnes(stage: Stage, clients: readonly Client[], reader: Client): Promise<number> {
  const slow = clients.map((client) => client.query(`SELECT pg_sleep(${SLOW_SECONDS})`));
  await untilAsleep(stage, stage.size);
  const elapsedMs = await time(() => reader.query(READ));
  await Promise.all(slow);
  return elapsedMs;
}

async function serversLostToCancels(stage: Stage, clients: readonly Client[]): Promise<number> {
  let lost = 0;
  for (let round = 0; round < CANCEL_ROUNDS; round++) {
    const before = await serversOn(stage.replica);
    const controllers = clients.map(() => new AbortController());
    const reads = clients.map((client, at) =>
      client.query('SELECT pg_sleep(20)', [], { signal: (controllers[at] as AbortController).signal }),
    );
    await untilAsleep(stage, stage.size);
    for (const controller of controllers) controller.abort();
    await Promise.allSettled(reads);
    await untilAsleep(stage, 0);
    const after = await serversOn(stage.replica);
    lost += before.filter((pid) => !after.includes(pid)).length;
  }
  return lost;
}

async function slowestNewClient(stage: Stage): Promise<number> {
  await stage.primary.halt();
  const visit = async (): Promise<void> => {
    const client = await logIn(stage);
    await client.query(READ);
    await client.close();
  };
  return Math.max(...(await Promise.all(Array.from({ length: stage.size }, () => time(visit)))));
}

function logIn({ pooler }: Stage): Promise<Client> {
  return connect(`postgres://${SUPERUSER}@${LOOPBACK}:${pooler.port}/postgres?sslmode=disable`);
}

async function serversOn(cluster: Cluster, condition = 'true'): Promise<string[]> {
  const pids = await cluster.sql(`SELECT pid FROM pg_stat_activity WHERE backend_type = 'client backend'
    AND application_name <> 'pgtether monitor' AND pid <> pg_backend_pid() AND ${condition}`);
  return pids.split('\n').filter(Boolean);
}

async function untilAsleep({ replica }: Stage, count: number): Promise<void> {
  for (let polls = 0; (await serversOn(replica, "wait_event = 'PgSleep'")).length !== count; polls++) {
    if (polls === MAX_POLLS) throw new Error(`the replica never had ${count} slow reads`);
    await sleep(POLL_MS);
  }
}

async function time(action: () => Promise<unknown>): Promise<number> {
  const startMs = performance.now();
  await action();
  return performance.now() - startMs;
}

await runCommand(
  new Command('npm run bench:replica-cliffs --')
    .option(
      '--size <n>',
      'the size of each pool, which is also measured at ten times that',
      positiveInteger,
      4,
    )
    .option('--pgbouncer <path>', 'the PgBouncer to compare with')
    .action(main),
);
