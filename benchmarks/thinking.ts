/** `npm run bench:thinking`: many clients that pause inside their transactions, on a small pool. */

import { describeMachine } from '../dist/bench/compare/machine.js';
import { type Figures, runRounds } from '../dist/bench/compare/rounds.js';
import type { Cluster } from '../dist/cli/postgres/cluster.js';
import { type Pace, pacedCommand, positiveInteger, runCommand } from './command.js';
import { runForReport, startPgbenchCluster } from './pgbench.js';
import { findPgbouncer, launchPooler, PGTETHER, type PoolerProgram, versionOf } from './poolers.js';
import { printTable, rounded, summaryOf, withRange } from './round-table.js';
import { SCALE, scriptFile, type Workload } from './workloads.js';

const POOL_SIZE = 10;

const BOOKS = `select (select sum(abalance) from pgbench_accounts) - coalesce(sum(delta), 0), count(*) from pgbench_history`;

interface Options extends Pace {
  readonly clients: number;
  readonly pgbouncer?: string;
}

interface Variant {
  readonly name: string;
  readonly program: PoolerProgram;
  readonly ini: readonly string[];
}

/** Throws unless every commit is in the history once, and the balances have moved by just its sum. */
async function measure(
  cluster: Cluster,
  { name, program, ini }: Variant,
  { clients, seconds }: Options,
): Promise<Figures> {
  const script = [...scriptFile('thinking'), '-D', `scale=${SCALE}`];
  const workload: Workload = { name, script, protocol: 'extended', clients, targets: [] };
  const sizes = [`default_pool_size = ${POOL_SIZE}`, `max_client_conn = ${clients + 1}`];
  const pooler = await launchPooler(program, cluster, [...sizes, ...ini]);
  const [, before] = (await cluster.sql(BOOKS)).split('|');
  const { tps, transactions } = await runForReport(cluster, pooler.port, workload, seconds);
  await pooler.stop();
  const [imbalance, after] = (await cluster.sql(BOOKS)).split('|');
  const recorded = Number(after) - Number(before);
  if (imbalance !== '0' || recorded !== transactions)
    throw new Error(
      `${name}: the balances are off by ${imbalance}, with ${recorded} of ${transactions} commits recorded`,
    );
  return { tps };
}

async function main(options: Options): Promise<void> {
  const pgbouncer = findPgbouncer(options.pgbouncer);
  const variants: Variant[] = [
    { name: 'PgBouncer', program: pgbouncer, ini: [] },
    { name: 'pgtether, lazy_transactions = on', program: PGTETHER, ini: ['lazy_transactions = on'] },
  ];
  const cluster = await startPgbenchCluster(2 * POOL_SIZE, { module: false });
  console.log(`${describeMachine()}, PostgreSQL ${cluster.version}, ${versionOf(pgbouncer)}`);
  console.log(
    `${options.clients} clients that BEGIN, read, think for 200 ms, write and COMMIT, on a pool of ${POOL_SIZE}`,
  );
  const rounds = await runRounds(variants, (variant) => measure(cluster, variant, options), options);
  await cluster.stop();
  const base = summaryOf(rounds, 'PgBouncer', 'tps').median;
  printTable(
    ['Pooler', 'Transactions a second', 'Against PgBouncer'],
    variants.map(({ name }) => {
      const tps = summaryOf(rounds, name, 'tps');
      return [name, withRange(tps), rounded(tps.median / base)];
    }),
  );
  console.log('\nAfter every run the balances added up, and each commit was in the history once.');
}

await runCommand(
  pacedCommand('bench:thinking', { rounds: 2, seconds: 10 })
    .option('--clients <n>', 'how many clients think', positiveInteger, 1000)
    .option('--pgbouncer <path>', 'the PgBouncer to compare with')
    .action(main),
);
