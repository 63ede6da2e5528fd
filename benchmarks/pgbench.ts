import { availableParallelism } from 'node:os';
import { Cluster, SUPERUSER } from '../dist/cli/postgres/cluster.js';
import { ensurePostgres } from '../dist/cli/postgres/install.js';
import { LOOPBACK } from '../dist/cli/postgres/port.js';
import type { Workload } from './workloads.js';

export const SCALE = 10;
const MAX_THREADS = 4;

/** A server whose data fits in its buffers, and that does nothing in the background during a run. */
export async function startPgbenchCluster(maxConnections: number): Promise<Cluster> {
  const cluster = await Cluster.start(await ensurePostgres(), {
    settings: {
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
  await tidy(cluster);
  return cluster;
}

/** Runs real pgbench against `port` and returns transactions per second. Throws if any transaction failed. */
export async function runPgbench(
  cluster: Cluster,
  port: number,
  { script, protocol, clients, writes }: Workload,
  seconds: number,
): Promise<number> {
  const threads = Math.min(clients, availableParallelism(), MAX_THREADS);
  const load = ['-M', protocol, '-c', String(clients), '-j', String(threads), '-T', String(seconds)];
  const report = await cluster.client('pgbench', ['-n', ...script, ...load, ...address(port)]).output();
  if (writes) await tidy(cluster);

  // An aborted client shows in the exit status; deadlocks and serialization failures show only here.
  const failed = Number(/^number of failed transactions: (\d+)/m.exec(report)?.[1] ?? 0);
  const tps = Number(/^tps = ([\d.]+)/m.exec(report)?.[1] ?? 0);
  if (failed > 0 || tps === 0) throw new Error(`pgbench had failed transactions, or none at all:\n${report}`);
  return tps;
}

/** Every run starts alike: no history, no dead rows, no dirty buffers, no checkpoint due. */
async function tidy(cluster: Cluster): Promise<void> {
  await cluster.sql('truncate pgbench_history; vacuum; checkpoint');
}

function address(port: number): string[] {
  return ['-h', LOOPBACK, '-p', String(port), '-U', SUPERUSER, 'postgres'];
}
