/** `npm run bench`: real pgbench against a direct connection, PgBouncer and pgtether. */

import { Command } from 'commander';
import { METRICS } from '../dist/bench/compare/metrics.js';
import type { Pair } from '../dist/bench/compare/statistics.js';
import type { Cluster } from '../dist/cli/postgres/cluster.js';
import { positiveInteger, runCommand } from './command.js';
import { printComparison } from './comparison.js';
import { under } from './conditions.js';
import { sum, watchThreads } from './cpu-time.js';
import { percentile, runForLatencies, runForReport, startPgbenchCluster } from './pgbench.js';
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
import { selectTargets, TARGETS, type Target } from './targets.js';
import { SCALE, selectWorkloads, type Workload } from './workloads.js';

interface Flags {
  readonly rounds: number;
  readonly seconds: number;
  readonly only?: readonly string[];
  readonly targets?: string;
  readonly pgbouncer?: string;
  readonly module?: boolean;
  readonly distant?: boolean;
  readonly cpu?: boolean;
}

/** A target that is up. */
interface Endpoint {
  readonly name: string;
  readonly port: number;
  /** That of the pooler, if there is one. */
  readonly pid?: number;
  stop(): Promise<void>;
}

/** Long enough to fill the pool and for V8 to compile the paths that this workload takes. */
const WARM_UP_SECONDS = 5;
const SPARE_CONNECTIONS = 20;
const POOLER_CPU = { metric: 'pooler CPU', unit: 'µs per transaction', better: 'lower' } as const;

async function main(flags: Flags): Promise<void> {
  const plan = selectWorkloads(flags.only ?? []).map((workload) => ({
    workload,
    targets: selectTargets(flags.targets?.split(',') ?? workload.targets),
  }));
  const needsPgbouncer = plan.some(({ targets }) => targets.some(({ pooler }) => pooler === 'pgbouncer'));
  const pgbouncer = needsPgbouncer ? findPgbouncer(flags.pgbouncer) : undefined;
  const mostClients = Math.max(...plan.map(({ workload }) => workload.clients));
  const maxConnections = mostClients + TARGETS.length * POOL_SIZE + SPARE_CONNECTIONS;
  const cluster = await startPgbenchCluster(maxConnections, { module: flags.module === true });
  const delayLine = flags.distant ? await launchDelayLine(cluster) : undefined;

  console.log(`PostgreSQL ${cluster.version}${pgbouncer ? `, ${versionOf(pgbouncer)}` : ''}`);
  console.log(`Scale ${SCALE}, loopback TCP, pool of ${POOL_SIZE}, ${flags.module ? 'the' : 'no'} module`);
  for (const { workload, targets } of plan) {
    await under(workload.condition, cluster, async (ini) => {
      const endpoints: Endpoint[] = [];
      for (const target of targets) {
        const adapted = { ...target, ini: [...target.ini, ...ini] };
        const endpoint = await start(adapted, delayLine ?? cluster, workload, pgbouncer);
        if (endpoint === undefined) console.log(`\n${target.name} cannot run ${workload.name}`);
        else endpoints.push(endpoint);
      }
      await compare(cluster, endpoints, workload, flags);
      for (const endpoint of endpoints) await endpoint.stop();
    });
  }
  await delayLine?.stop();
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

async function compare(
  cluster: Cluster,
  endpoints: readonly Endpoint[],
  workload: Workload,
  { rounds, seconds, cpu }: Flags,
): Promise<void> {
  const run = (
    { name, port }: Endpoint,
    duration: number,
    clients = workload.clients,
  ): ReturnType<typeof runForReport> =>
    runForReport(cluster, port, { ...workload, clients }, duration).catch((error: Error) => {
      throw new Error(`${name}: ${error.message}`);
    });
  const peaks: number[] = [];
  for (const endpoint of endpoints) {
    // One client would take much longer to make the code hot.
    if (workload.clients === 1) await run(endpoint, WARM_UP_SECONDS, 2);
    peaks.push((await run(endpoint, WARM_UP_SECONDS)).tps);
  }

  const { name, script, protocol, clients, paced } = workload;
  const pace = paced ? ['-R', ((peaks[0] ?? 0) / 2).toFixed(0)] : [];
  const p99Ms = async ({ port }: Endpoint): Promise<number> =>
    percentile(await runForLatencies(cluster, port, workload, seconds, pace), 0.99) / 1000;
  const throughput = async (endpoint: Endpoint): Promise<number | { value: number; second: number }> => {
    const cpuMs = cpu && endpoint.pid !== undefined ? watchThreads(endpoint.pid) : undefined;
    const { tps, transactions } = await run(endpoint, seconds);
    return cpuMs ? { value: tps, second: (1000 * sum(cpuMs())) / transactions } : tps;
  };
  await printComparison({
    title: `${name}: pgbench ${[...script, '-M', protocol, '-c', clients, '-T', seconds, ...pace].join(' ')}`,
    variants: endpoints,
    pairs: endpoints.flatMap((endpoint, index) =>
      endpoints.slice(0, index).map((baseline): Pair => [endpoint.name, baseline.name]),
    ),
    rounds,
    metric: paced ? METRICS.p99 : METRICS.tps,
    secondMetric: POOLER_CPU,
    measure: paced ? p99Ms : throughput,
  });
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
    .option('--module', 'load the module into the server')
    .option('--distant', 'put the server a millisecond away')
    .option('--cpu', "also compare the poolers' CPU time, on Linux")
    .action(main),
);
