import type { Pool } from '../../pool/pool.js';
import type { Server } from '../../server/server.js';
import { UNKNOWN_NAME } from '../../session/history.js';
import type { Dependencies } from '../../sql/versions.js';
import type { Read } from '../read.js';

/**
 * Sends a check behind reads that have no relay, if any needs one, and returns whether it did. Their replies must wait
 * for it: if their code has changed, they may have been no plain reads, and may have seen what strangers left.
 */
export function checkVersions(
  { versionChecks, catalog, runtime, spec }: Pool,
  server: Server,
  reads: readonly Read[],
  done: (current: boolean) => void,
): boolean {
  const nowMs = runtime.now();
  const due: Dependencies[] = [];
  for (const { dependencies } of reads) {
    if (dependencies && !due.includes(dependencies) && versionChecks.isDue(dependencies, nowMs))
      due.push(dependencies);
  }
  if (due.length === 0) return false;
  versionChecks.check(server, due, false, (verdict) => {
    if (verdict.kind === 'outdated') {
      catalog.onOutdated(verdict.rows, spec.standby);
      server.history.add(UNKNOWN_NAME);
      // The new code may have left what cannot be undone. A replica is more likely just to be behind.
      server.stale ||= !spec.standby && server.facts === undefined;
    }
    done(verdict.kind === 'current');
  });
  return true;
}
