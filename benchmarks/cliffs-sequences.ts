/** `npm run bench:sequences`: whether one client's lastval() slows the writers of a serial table, and what they cost. */

import { setTimeout as sleep } from 'node:timers/promises';
import { Command } from 'commander';
import { describeMachine } from '../dist/bench/compare/machine.js';
import { summarize } from '../dist/bench/compare/statistics.js';
import { Cluster } from '../dist/cli/postgres/cluster.js';
import { ensurePostgres } from '../dist/cli/postgres/install.js';
import { positiveInteger, runCommand } from './command.js';
import { Crowd, IN_FLIGHT } from './crowd.js';
import { findPgbouncer, launchPooler, PGTETHER, type RunningPooler } from './poolers.js';
import { printTable, rounded } from './round-table.js';

const POOL_SIZE = 10;
const INTERVAL_MS = 500;
const INSERT = 'insert into orders default values';

interface Options {
  readonly clients: number;
  readonly seconds: number;
  readonly pgbouncer?: string;
}

/** Each client inserts at its own moments. Returns the rate and the median latency. */
async function measure(writers: readonly Crowd[], seconds: number, intervalMs: number): Promise<string[]> {
  const startMs = performance.now();
  const endMs = startMs + 1000 * seconds;
  const latenciesMs: number[] = [];
  const write = async (writer: Crowd, at: number): Promise<void> => {
    let dueMs = startMs + (intervalMs * at) / writers.length;
    for (; Math.max(dueMs, performance.now()) < endMs; dueMs += intervalMs) {
      if (dueMs > performance.now()) await sleep(dueMs - performance.now());
      const sentMs = performance.now();
      await writer.run(1, () => INSERT);
      latenciesMs.push(performance.now() - sentMs);
    }
  };
  await Promise.all(writers.map(write));
  const elapsedMs = Math.max(performance.now(), endMs) - startMs;
  return [(1000 * latenciesMs.length) / elapsedMs, summarize(latenciesMs).median].map(rounded);
}

async function measureCases({ port }: RunningPooler, clients: number, seconds: number): Promise<string[][]> {
  const connect = (): Promise<Crowd> => Crowd.connect(port, 1, ['postgres']);
  const writers: Crowd[] = [];
  while (writers.length < clients) writers.push(await connect());
  const busiest = writers.slice(0, 2 * IN_FLIGHT);
  await measure(busiest, 0.5, 0);

  const before = await measure(writers, seconds, INTERVAL_MS);
  const reader = await connect();
  await reader.run(1, () => `${INSERT}; select lastval()`);
  reader.leave();
  const after = await measure(writers, seconds, INTERVAL_MS);
  const saturated = await measure(busiest, seconds, 0);
  for (const writer of writers) writer.leave();
  return [
    [`${clients} clients, twice a second`, ...before],
    [`The same, after another's lastval()`, ...after],
    [`${busiest.length} of them, without pause`, ...saturated],
  ];
}

async function main({ clients, seconds, pgbouncer }: Options): Promise<void> {
  const programs = { PgBouncer: findPgbouncer(pgbouncer), pgtether: PGTETHER };
  // Otherwise the disk would hide what the pooler adds.
  const cluster = await Cluster.start(await ensurePostgres(), { settings: { synchronous_commit: 'off' } });
  await cluster.sql('create table orders (id serial primary key)');
  console.log(`${describeMachine()}, PostgreSQL ${cluster.version}, a pool of ${POOL_SIZE}`);
  const rows: string[][] = [];
  for (const count of [clients, 10 * clients]) {
    for (const [name, program] of Object.entries(programs)) {
      const ini = [`default_pool_size = ${POOL_SIZE}`, `max_client_conn = ${count + 1}`];
      const pooler = await launchPooler(program, cluster, ini);
      for (const row of await measureCases(pooler, count, seconds)) rows.push([name, ...row]);
      await pooler.stop();
    }
  }
  await cluster.stop();
  printTable(['Pooler', 'Case', 'INSERTs a second', 'Median, ms'], rows);
}

await runCommand(
  new Command('npm run bench:sequences --')
    .option('--clients <n>', 'writers in the smaller case, a tenth of the larger', positiveInteger, 100)
    .option('--seconds <n>', 'length of each run', positiveInteger, 3)
    .option('--pgbouncer <path>', 'the PgBouncer to compare with')
    .action(main),
);
