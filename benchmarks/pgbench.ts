/**
 * Real pgbench on a cluster of our own. The driver of `pgtether compare` does not serve here: it gives neither
 * the latency of each transaction nor that of each statement, and its process does not end with the cluster.
 */

import { mkdtempSync, readdirSync, readFileSync, rmSync } from 'node:fs';
import { availableParallelism, tmpdir } from 'node:os';
import { join } from 'node:path';
import { Cluster, SUPERUSER } from '../dist/cli/postgres/cluster.js';
import { ensurePostgres } from '../dist/cli/postgres/install.js';
import { buildModule } from '../dist/cli/postgres/module.js';
import { LOOPBACK } from '../dist/cli/postgres/port.js';
import { SCALE, type Workload } from './workloads.js';

/** pgbench gives it to whoever asks. */
export const PASSWORD = 'benchmark';
const MAX_THREADS = 4;

/** A server whose data fits in its buffers, and that does nothing in the background during a run. */
export async function startPgbenchCluster(
  maxConnections: number,
  { module } = { module: true },
): Promise<Cluster> {
  const installation = await ensurePostgres();
  const cluster = await Cluster.start(installation, {
    settings: {
      // It costs nothing in the sessions that do not ask for it.
      shared_preload_libraries: module ? await buildModule(installation) : '',
      max_connections: String(maxConnections),
      shared_buffers: '512MB',
      autovacuum: 'off',
      checkpoint_timeout: '1d',
      max_wal_size: '8GB',
      // Or each run would begin, after its checkpoint, with a burst of page images that weighs more
      // on a slow target than on a fast one.
      full_page_writes: 'off',
    },
  });
  // Room in every page keeps updates out of the index from the first run on, so the table does not grow.
  const initialize = ['-i', '-q', '-s', String(SCALE), '--fillfactor', '90'];
  await cluster.client('pgbench', [...initialize, ...address(cluster.port)]).output();
  await cluster.sql('create table orders (id bigint generated always as identity primary key, amount int)');
  await tidy(cluster);
  return cluster;
}

/** Returns transactions per second. */
export async function runPgbench(...args: Parameters<typeof runForReport>): Promise<number> {
  return (await runForReport(...args)).tps;
}

/** Runs real pgbench against `port`. Throws if any transaction failed. */
export async function runForReport(
  cluster: Cluster,
  port: number,
  { script, protocol, clients, writes }: Workload,
  seconds: number,
  moreFlags: readonly string[] = [],
): Promise<{ tps: number; transactions: number; report: string }> {
  const threads = threadsFor(clients);
  const load = ['-M', protocol, '-c', String(clients), '-j', String(threads), '-T', String(seconds)];
  const report = await cluster
    .client('pgbench', ['-n', ...script, ...load, ...moreFlags, ...address(port)])
    .output();
  if (writes) await tidy(cluster);

  // An aborted client shows in the exit status; deadlocks and serialization failures show only here.
  const failed = Number(/^number of failed transactions: (\d+)/m.exec(report)?.[1] ?? 0);
  const tps = Number(/^tps = ([\d.]+)/m.exec(report)?.[1] ?? 0);
  if (failed > 0 || tps === 0) throw new Error(`pgbench had failed transactions, or none at all:\n${report}`);
  const transactions = Number(/^number of transactions actually processed: (\d+)/m.exec(report)?.[1]);
  return { tps, transactions, report };
}

/** Returns the latency of every transaction in microseconds, in rising order. Under -R it counts from the scheduled start. */
export async function runForLatencies(
  cluster: Cluster,
  port: number,
  workload: Workload,
  seconds: number,
  moreFlags: readonly string[] = [],
): Promise<Float64Array> {
  const directory = mkdtempSync(join(tmpdir(), 'pgtether-'));
  try {
    await runPgbench(cluster, port, workload, seconds, [
      ...moreFlags,
      '--log',
      '--log-prefix',
      join(directory, 'log'),
    ]);
    const lines = readdirSync(directory).flatMap((name) =>
      readFileSync(join(directory, name), 'utf8').trim().split('\n'),
    );
    return Float64Array.from(lines, (line) => Number(line.split(' ')[2])).sort();
  } finally {
    rmSync(directory, { recursive: true });
  }
}

export function percentile(sorted: Float64Array, fraction: number): number {
  return sorted[Math.ceil(fraction * sorted.length) - 1] ?? Number.NaN;
}

/** Every run starts alike: no history, no dead rows, no dirty buffers, no checkpoint due. */
async function tidy(cluster: Cluster): Promise<void> {
  await cluster.sql('truncate pgbench_history, orders; vacuum; checkpoint');
}

export function threadsFor(clients: number): number {
  return Math.min(clients, availableParallelism(), MAX_THREADS);
}

export function address(port: number): string[] {
  return ['-h', LOOPBACK, '-p', String(port), '-U', SUPERUSER, `dbname=postgres password=${PASSWORD}`];
}
