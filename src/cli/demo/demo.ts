import { once } from 'node:events';
import { join } from 'node:path';
import { configFromUrl } from '../../config/url.js';
import { startPooler } from '../../daemon/pooler.js';
import { SUPERUSER } from '../postgres/cluster.js';
import { ensurePostgres } from '../postgres/install.js';
import { LOOPBACK } from '../postgres/port.js';
import { startServer } from './server.js';
import { createShop, DATABASE } from './shop.js';
import { giveTour } from './tour.js';

const POOL_SIZE = 5;

/** Runs a throwaway PostgreSQL with the pooler in front until a signal comes, then removes both. */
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
  console.log(`Starting a throwaway PostgreSQL ${installation.version} with pgtether in front of it`);
  const cluster = await startServer(installation, signal);
  // Stopping the cluster ends its psql and pgbench too, and with them any step that is waiting for one.
  void interrupted.then(() => cluster.stop());
  try {
    await createShop(cluster);
    const pooler = await startPooler(
      configFromUrl(shopUrl(cluster.port), { listenPort: 0, poolSize: POOL_SIZE }),
    );
    try {
      const url = shopUrl(pooler.port);
      await giveTour({ cluster, pooler, url });
      console.log('\nTry it from another terminal (tables: products, orders):');
      console.log(`\n  ${shellWord(join(cluster.bin, 'psql'))} ${url}\n`);
      console.log('Ctrl-C stops the demo and removes everything.');
      await interrupted;
    } finally {
      await pooler.close();
    }
  } finally {
    await cluster.stop();
  }
}

function shopUrl(port: number): string {
  return `postgres://${SUPERUSER}@${LOOPBACK}:${port}/${DATABASE}`;
}

function shellWord(text: string): string {
  return /^[\w@./-]+$/.test(text) ? text : `'${text.replaceAll("'", "'\\''")}'`;
}
