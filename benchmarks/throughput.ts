/** `npm run bench`: real pgbench against a direct connection, PgBouncer and pgtether. */

import { Command } from 'commander';
import type { Cluster } from '../dist/cli/postgres/cluster.js';
import { describeMachine, positiveInteger, runCommand } from './command.js';
import { percentile, runForLatencies, runPgbench, SCALE, startPgbenchCluster } from './pgbench.js';
import {
  findPgbouncer,
  keepsStatements,
  launchDelayLine,
  launchPooler,
  PGTETHER,
  POOL_SIZE,
  type PoolerProgram,
  versionOf,
} from './poolers.js';
import { compare, runRounds, type Samples, summarize } from './rounds.js';
import { selectTargets, TARGETS, type Target } from './targets.js';
import { selectWorkloads, type Workload } from './workloads.js';

interface Flags {
  readonly rounds: number;
  readonly seconds: number;
  readonly only?: readonly string[];
  readonly targets?: string;
  readonly pgbouncer?: string;
}

/** A target that is up. */
interface Endpoint {
  readonly name: string;
  readonly port: number;
  stop(): Promise<void>;
}

/** Long enough to fill the pool and for V8 to compile the paths that this workload takes. */
const WARM_UP_SECONDS = 3;
const SPARE_CONNECTIONS = 20;

async function main(flags: Flags): Promise<void> {
  const plan = selectWorkloads(flags.only ?? []).map((workload) => ({
    workload,
    targets: selectTargets(flags.targets?.split(',') ?? workload.targets),
  }));
  const needsPgbouncer = plan.some(({ targets }) => targets.some(({ pooler }) => pooler === 'pgbouncer'));
  const pgbouncer = needsPgbouncer ? findPgbouncer(flags.pgbouncer) : undefined;
  const mostClients = Math.max(...plan.map(({ workload }) => workload.clients));
  const cluster = await startPgbenchCluster(mostClients + TARGETS.length * POOL_SIZE + SPARE_CONNECTIONS);

  console.log(describeMachine() + (pgbouncer ? `, ${versionOf(pgbouncer)}` : ''));
  console.log(`PostgreSQL ${cluster.version}, scale ${SCALE}, fsync off, loopback TCP, pool of ${POOL_SIZE}`);
  console.log(
    `Rotated rounds: ${flags.rounds} of ${flags.seconds} s. In brackets: the lowest and highest round.`,
  );
  for (const { workload, targets } of plan) {
    const { name, script, protocol, clients, distant } = workload;
    console.log(`\n${name}: pgbench ${script.join(' ')} -M ${protocol} -c ${clients}`);
    const delayLine = distant ? await launchDelayLine(cluster) : undefined;
    const endpoints: Endpoint[] = [];
    for (const target of targets) {
      const endpoint = await start(target, delayLine ?? cluster, workload, pgbouncer);
      if (endpoint === undefined) console.log(`  ${target.name} cannot run this`);
      else endpoints.push(endpoint);
    }
    report(await measure(cluster, endpoints, workload, flags), workload.paced ? 'µs at p99' : 'tps');
    for (const running of [...endpoints, delayLine]) await running?.stop();
  }
  await cluster.stop();
}

async function start(
  { name, pooler, ini }: Target,
  server: { readonly port: number },
  { protocol }: Workload,
  pgbouncer: PoolerProgram | undefined,
): Promise<Endpoint | undefined> {
  const program = pooler === 'pgbouncer' ? pgbouncer : pooler && PGTETHER;
  if (program === undefined) return { name, port: server.port, stop: async () => {} };
  const prepared = protocol === 'prepared';
  if (prepared && pooler === 'pgbouncer' && !keepsStatements(program)) return undefined;
  return {
    name,
    ...(await launchPooler(program, server, prepared ? [...ini, 'max_prepared_statements = 200'] : ini)),
  };
}

async function measure(
  cluster: Cluster,
  endpoints: readonly Endpoint[],
  workload: Workload,
  { rounds, seconds }: Flags,
): Promise<Samples<Endpoint>> {
  const run = ({ name, port }: Endpoint, duration: number, clients = workload.clients): Promise<number> =>
    runPgbench(cluster, port, { ...workload, clients }, duration).catch((error: Error) => {
      throw new Error(`${name}: ${error.message}`);
    });
  const peaks: number[] = [];
  for (const endpoint of endpoints) {
    // One client would take much longer to make the code hot.
    if (workload.clients === 1) await run(endpoint, WARM_UP_SECONDS, 2);
    peaks.push(await run(endpoint, WARM_UP_SECONDS));
  }
  if (!workload.paced) return runRounds(endpoints, rounds, (endpoint) => run(endpoint, seconds));
  const rate = (peaks[0] ?? 0) / 2;
  console.log(`  at ${rate.toFixed(0)} tps; lower is better`);
  return runRounds(endpoints, rounds, async ({ port }) =>
    percentile(await runForLatencies(cluster, port, workload, seconds, ['-R', rate.toFixed(0)]), 0.99),
  );
}

function report(samples: Samples<Endpoint>, unit: string): void {
  const rows = [...samples];
  const width = Math.max(...rows.map(([{ name }]) => name.length));
  for (const [{ name }, figures] of rows) {
    const { median, min, max } = summarize(figures);
    const range = `${min.toFixed(0)}-${max.toFixed(0)}`;
    console.log(`  ${name.padEnd(width)}  ${median.toFixed(0).padStart(7)} ${unit} [${range}]`);
  }
  for (const [index, [subject, figures]] of rows.entries()) {
    for (const [baseline, baselineFigures] of rows.slice(0, index)) {
      const { ofMedians, perRound } = compare(figures, baselineFigures);
      const label = `${subject.name} / ${baseline.name}`.padEnd(2 * width + ' / '.length);
      const range = `${perRound.min.toFixed(2)}-${perRound.max.toFixed(2)}`;
      console.log(
        `  ${label}  ${perRound.median.toFixed(2)}x per round [${range}], ${ofMedians.toFixed(2)}x by medians`,
      );
    }
  }
}

await runCommand(
  new Command('npm run bench --')
    .option('--rounds <n>', 'rounds per workload; a multiple of the targets is fairest', positiveInteger, 6)
    .option('--seconds <n>', 'length of each run', positiveInteger, 4)
    .option(
      '--only <words>',
      'workloads with all of these words, such as "select 64"; repeat it to add more',
      (words: string, earlier: string[] = []): string[] => [...earlier, words],
    )
    .option('--targets <names>', `separated by commas, from ${TARGETS.map(({ name }) => name).join(', ')}`)
    .option('--pgbouncer <path>', 'the PgBouncer program, if not the installed one')
    .action(main),
);
