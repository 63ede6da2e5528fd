import { ensurePostgres } from '../../src/cli/postgres/install.js';

/** Runs once, before any worker starts. Workers inherit PG_BIN, and so do the programs that they start. */
export async function setup(): Promise<void> {
  const { bin, version } = await ensurePostgres();
  process.env.PG_BIN = bin;
  console.log(`Testing against PostgreSQL ${version} in ${bin}`);
}
