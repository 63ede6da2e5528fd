/** What the tables of pools, databases and users are made from. */

import type { Config, DatabaseConfig } from '../../config/config.js';
import type { PoolStatus } from '../../pool/pool-status.js';
import type { AdminState, ServerStatus, Usage } from '../controls.js';
import { overviewOf, sum, type View } from './table.js';

/** The console has a row among the pools and databases, as it has in PgBouncer. */
export const CONSOLE = 'pgbouncer';

/** The parts of one answer. The workers go on between them, so they may disagree a little. */
export interface Survey {
  readonly config: Config;
  readonly adminState: AdminState;
  readonly pools: readonly PoolStatus[];
  readonly servers: readonly ServerStatus[];
  readonly usage: Usage;
}

export async function survey(view: View): Promise<Survey> {
  const { controls } = view;
  // These wait for a busy worker, which is then likely to be in time for the overview.
  const [servers, usage] = await Promise.all([controls.servers(), controls.usage()]);
  const { pools } = await overviewOf(view);
  return { config: controls.config, adminState: controls.adminState, pools, servers, usage };
}

export function countConsoles({ usage, pools }: Survey): number {
  const names = pools.some(({ database }) => database === 'pgtether') ? [CONSOLE] : [CONSOLE, 'pgtether'];
  return sum(usage.clients, ({ database, count }) => (names.includes(database) ? count : 0));
}

export function balancing(entry: Partial<DatabaseConfig> | undefined): string | undefined {
  return entry?.hosts && (entry.loadBalanceHosts ?? 'round-robin');
}
