import { Cluster } from '../postgres/cluster.js';
import type { Installation } from '../postgres/locate.js';
import { buildModule } from '../postgres/module.js';

/** Starts the demo's server with the module if it can be built and loaded, else without, and says which. */
export async function startServer(installation: Installation, signal: AbortSignal): Promise<Cluster> {
  try {
    const library = await buildModule(installation, { signal });
    const settings = { shared_preload_libraries: `"${library}"` };
    const cluster = await Cluster.start(installation, { settings, signal });
    console.log('With the pgtether module: the server reports the state of each session');
    return cluster;
  } catch (error) {
    signal.throwIfAborted();
    console.log(`Without the pgtether module, so the pooler probes instead: ${gist(error)}`);
    return Cluster.start(installation, { signal });
  }
}

/** A compiler or a server says a lot, and its first error is the cause. */
function gist(error: unknown): string {
  const lines = (error instanceof Error ? error.message : String(error)).split('\n');
  return lines.find((line) => /error:|FATAL:/.test(line)) ?? lines[0] ?? '';
}
