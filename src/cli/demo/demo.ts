import { once } from 'node:events';
import { join } from 'node:path';
import { shellWord } from '../../bench/report/shell-word.js';
import type { Config } from '../../config/config.js';
import { configFromUrl } from '../../config/url.js';
import { startPooler } from '../../daemon/pooler.js';
import { Cluster, SUPERUSER } from '../postgres/cluster.js';
import { ensurePostgres } from '../postgres/install.js';
import { LOOPBACK } from '../postgres/port.js';
import { startServer } from './server.js';
import { createShop, DATABASE } from './shop.js';
import { giveTour } from './tour.js';

const POOL_SIZE = 5;
const CONSOLE = 'pgbouncer';
/** Longer than the default, so that the replica serves the tour's read on a busy machine too. */
const REPLICA_WAIT_MS = 2_000;

/** Runs a throwaway PostgreSQL and a replica with the pooler in front until a signal comes, then removes them. */
export async function runDemo(): Promise<void> {
  const interruption = new AbortController();
  // These stay for good: under npm one Ctrl-C arrives twice, and the second must not cut the clean-up short.
  for (const name of ['SIGINT', 'SIGTERM']) process.on(name, () => interruption.abort());

  try {
    await runUntilInterrupted(interruption.signal);
  } catch (error) {
    // Whatever was under way fails when its server is taken away.
    if (!interruption.signal.aborted) throw error;
  }
  console.log('\nStopped, and everything is removed.');
}

async function runUntilInterrupted(signal: AbortSignal): Promise<void> {
  const interrupted = once(signal, 'abort');
  const installation = await ensurePostgres(signal);
  console.log(
    `Starting a throwaway PostgreSQL ${installation.version} and a replica, with pgtether in front`,
  );
  const cluster = await startServer(installation, signal);
  // Stopping the cluster ends its psql and pgbench too, and with them any step that is waiting for one.
  void interrupted.then(() => cluster.stop());
  let replica: Cluster | undefined;
  try {
    await createShop(cluster);
    replica = await Cluster.startStandby(cluster, { signal });
    const pooler = await startPooler(shopConfig(cluster, replica));
    try {
      const url = urlOf(pooler.port, DATABASE);
      await giveTour({ cluster, pooler, url });
      console.log('\nTry it from another terminal (tables: products, orders):');
      const psql = shellWord(join(cluster.bin, 'psql'));
      console.log(`\n  ${psql} ${url}\n`);
      console.log("Ask the pooler's console, which lists its commands at SHOW HELP:");
      console.log(`\n  ${psql} ${urlOf(pooler.port, CONSOLE)} -c 'SHOW POOLS'\n`);
      console.log(`Watch it on the dashboard:\n\n  ${pooler.dashboardUrl}\n`);
      console.log('Ctrl-C stops the demo and removes everything.');
      await interrupted;
    } finally {
      await pooler.close();
    }
  } finally {
    await Promise.all([cluster.stop(), replica?.stop()]);
  }
}

function shopConfig(primary: Cluster, replica: Cluster): Config {
  const config = configFromUrl(urlOf(primary.port, DATABASE), {
    listenPort: 0,
    httpPort: 0,
    poolSize: POOL_SIZE,
  });
  const replicas = [{ host: LOOPBACK, port: replica.port }];
  return {
    ...config,
    lazyTransactions: true,
    adminUsers: [SUPERUSER],
    replicaPolicy: { ...config.replicaPolicy, waitTimeoutMs: REPLICA_WAIT_MS },
    databases: new Map([...config.databases].map(([name, database]) => [name, { ...database, replicas }])),
  };
}

function urlOf(port: number, database: string): string {
  return `postgres://${SUPERUSER}@${LOOPBACK}:${port}/${database}`;
}
