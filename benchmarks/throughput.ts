/** `npm run bench`: real pgbench against a direct connection, PgBouncer and pgtether. */

import { Command } from 'commander';
import type { Cluster } from '../dist/cli/postgres/cluster.js';
import { describeMachine, positiveInteger, runCommand } from './command.js';
import { runPgbench, SCALE, startPgbenchCluster } from './pgbench.js';
import { findPgbouncer, launchPooler, PGTETHER, POOL_SIZE, versionOf } from './poolers.js';
import { compare, runRounds, type Samples, summarize } from './rounds.js';
import { selectTargets, TARGETS } from './targets.js';
import { selectWorkloads, type Workload } from './workloads.js';

interface Flags {
  readonly rounds: number;
  readonly seconds: number;
  readonly only?: readonly string[];
  readonly targets: string;
  readonly pgbouncer?: string;
}

/** A target that is up. */
interface Endpoint {
  readonly name: string;
  readonly port: number;
}

/** Long enough to fill the pool and for V8 to compile the paths that this workload takes. */
const WARM_UP_SECONDS = 2;
const SPARE_CONNECTIONS = 20;

async function main(flags: Flags): Promise<void> {
  const workloads = selectWorkloads(flags.only ?? []);
  const targets = selectTargets(flags.targets.split(','));
  const needsPgbouncer = targets.some(({ pooler }) => pooler === 'pgbouncer');
  const programs = {
    pgtether: PGTETHER,
    pgbouncer: needsPgbouncer ? findPgbouncer(flags.pgbouncer) : undefined,
  };

  const mostClients = Math.max(...workloads.map(({ clients }) => clients));
  const cluster = await startPgbenchCluster(mostClients + targets.length * POOL_SIZE + SPARE_CONNECTIONS);
  const running: { stop(): Promise<void> }[] = [cluster];
  const endpoints: Endpoint[] = [];
  for (const { name, pooler, ini } of targets) {
    const program = pooler && programs[pooler];
    const launched = program && (await launchPooler(program, cluster, ini));
    if (launched) running.unshift(launched);
    endpoints.push({ name, port: (launched ?? cluster).port });
  }

  console.log(describeMachine() + (programs.pgbouncer ? `, ${versionOf(programs.pgbouncer)}` : ''));
  console.log(`PostgreSQL ${cluster.version}, scale ${SCALE}, fsync off, loopback TCP, pool of ${POOL_SIZE}`);
  console.log(
    `Rotated rounds: ${flags.rounds} of ${flags.seconds} s. In brackets: the lowest and highest round.`,
  );
  for (const workload of workloads) {
    const { name, script, protocol, clients } = workload;
    console.log(`\n${name}: pgbench ${script.join(' ')} -M ${protocol} -c ${clients}`);
    report(await measure(cluster, endpoints, workload, flags));
  }
  for (const server of running) await server.stop();
}

async function measure(
  cluster: Cluster,
  endpoints: readonly Endpoint[],
  workload: Workload,
  { rounds, seconds }: Flags,
): Promise<Samples<Endpoint>> {
  const run = ({ name, port }: Endpoint, duration: number): Promise<number> =>
    runPgbench(cluster, port, workload, duration).catch((error: Error) => {
      throw new Error(`${name}: ${error.message}`);
    });
  for (const endpoint of endpoints) await run(endpoint, Math.min(seconds, WARM_UP_SECONDS));
  return runRounds(endpoints, rounds, (endpoint) => run(endpoint, seconds));
}

function report(samples: Samples<Endpoint>): void {
  const rows = [...samples];
  const width = Math.max(...rows.map(([{ name }]) => name.length));
  for (const [{ name }, figures] of rows) {
    const { median, min, max } = summarize(figures);
    const range = `${min.toFixed(0)}-${max.toFixed(0)}`;
    console.log(`  ${name.padEnd(width)}  ${median.toFixed(0).padStart(7)} tps [${range}]`);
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
    .option('--targets <names>', 'separated by commas', TARGETS.map(({ name }) => name).join(','))
    .option('--pgbouncer <path>', 'the PgBouncer program, if not the installed one')
    .action(main),
);
