import { Cluster, type ClusterOptions } from '../../src/cli/postgres/cluster.js';
import { installAdvice } from '../../src/cli/postgres/install.js';
import { locatePostgres } from '../../src/cli/postgres/locate.js';

export type { Cluster };

/** Starts a throwaway server. It never installs one: workers run side by side, so the global set-up does. */
export async function startCluster(options?: ClusterOptions): Promise<Cluster> {
  const installation = locatePostgres();
  if (!installation) throw new Error(installAdvice());
  return Cluster.start(installation, options);
}
