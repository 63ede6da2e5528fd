/** `npm run bench:sharing`: how long quick statements take while slow ones fill the pool. */

import { setTimeout as sleep } from 'node:timers/promises';
import { Command } from 'commander';
import { describeMachine } from '../dist/bench/compare/machine.js';
import { summarize } from '../dist/bench/compare/statistics.js';
import { Cluster } from '../dist/cli/postgres/cluster.js';
import { ensurePostgres } from '../dist/cli/postgres/install.js';
import { type Client, connect } from '../dist/client/index.js';
import { positiveInteger, runCommand } from './command.js';
import { findPgbouncer, launchPooler, PGTETHER, type PoolerProgram } from './poolers.js';
import { printTable, rounded } from './round-table.js';

const PAUSE_MS = 20;

interface Options {
  readonly seconds: number;
  readonly pgbouncer?: string;
}

interface Case {
  readonly name: string;
  readonly poolSize: number;
  readonly slowClients: number;
  /** That of the slow clients. The quick one is `web`. */
  readonly application: string;
  readonly slow: string;
}

const CASES: readonly Case[] = [
  {
    name: '40 clients of another application in 3 s statements, pool of 8',
    poolSize: 8,
    slowClients: 40,
    application: 'reports',
    slow: 'SELECT pg_sleep(3)',
  },
  {
    name: '6 runners of the same application that each hold one lock for 2 s, pool of 4',
    poolSize: 4,
    slowClients: 6,
    application: 'web',
    // In one text, since PgBouncer would not keep a runner on the server that has its lock.
    slow: 'SELECT pg_advisory_lock(1); SELECT pg_sleep(2); SELECT pg_advisory_unlock(1)',
  },
];

/** Returns how many inserts there were, their median and worst time, and how many slow statements ended meanwhile. */
async function measure(
  port: number,
  { slowClients, application, slow }: Case,
  seconds: number,
): Promise<number[]> {
  const open = (name: string): Promise<Client> =>
    connect(`postgres://postgres@127.0.0.1:${port}/postgres?sslmode=disable&application_name=${name}`);
  const quick = await open('web');
  const others = await Promise.all(Array.from({ length: slowClients }, () => open(application)));
  const insert = (): Promise<unknown> => quick.script('INSERT INTO orders DEFAULT VALUES');
  await insert();

  const endMs = performance.now() + 1000 * seconds;
  let ended = 0;
  for (const client of others) {
    void (async () => {
      for (await client.script(slow); performance.now() < endMs; await client.script(slow)) ended++;
    })().catch((error) => {
      // Those that still wait at the end are cut off.
      if (performance.now() < endMs) throw error;
    });
  }
  const timesMs: number[] = [];
  for (await sleep(PAUSE_MS); performance.now() < endMs; await sleep(PAUSE_MS)) {
    const sentMs = performance.now();
    await insert();
    timesMs.push(performance.now() - sentMs);
  }
  for (const client of [quick, ...others]) client.destroy();
  const { median, max } = summarize(timesMs);
  return [timesMs.length, median, max, ended];
}

async function main({ seconds, pgbouncer }: Options): Promise<void> {
  const poolers: [string, PoolerProgram, string[]][] = [
    ['PgBouncer', findPgbouncer(pgbouncer), []],
    ['pgtether, fair_sharing = off', PGTETHER, ['fair_sharing = off']],
    ['pgtether', PGTETHER, []],
    ['pgtether, 2 workers', PGTETHER, ['workers = 2']],
  ];
  const cluster = await Cluster.start(await ensurePostgres(), { settings: { synchronous_commit: 'off' } });
  await cluster.sql('CREATE TABLE orders (at timestamptz DEFAULT now())');
  console.log(`${describeMachine()}, PostgreSQL ${cluster.version}`);
  for (const each of CASES) {
    const rows: string[][] = [];
    for (const [name, program, ini] of poolers) {
      const pooler = await launchPooler(program, cluster, [`default_pool_size = ${each.poolSize}`, ...ini]);
      rows.push([name, ...(await measure(pooler.port, each, seconds)).map(rounded)]);
      await pooler.stop();
      await cluster.sql(
        `SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()`,
      );
    }
    printTable([each.name, 'Inserts', 'Median, ms', 'Worst, ms', 'Slow statements ended'], rows);
  }
  await cluster.stop();
}

await runCommand(
  new Command('npm run bench:sharing --')
    .option('--seconds <n>', 'length of each run', positiveInteger, 10)
    .option('--pgbouncer <path>', 'the PgBouncer to compare with')
    .action(main),
);
