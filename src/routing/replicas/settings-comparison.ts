/** Keeps a read off a replica where a setting would give it another answer than on the primary. */

import type { Pool } from '../../pool/pool.js';
import { askPrepared } from '../../server/internal-query.js';
import { reportsAlike } from '../../server/reported.js';
import type { Server } from '../../server/server.js';
import { canCarry } from '../../session/carried-settings.js';
import type { Session } from '../../session/session.js';
import type { Read } from '../read.js';
import type { HostDefaults } from './host-defaults.js';
import type { HostSettings } from './host-settings.js';
import { LOADED_AT } from './recovery-status.js';

const LOADED_AT_SQL = `SELECT ${LOADED_AT}`;
/** A host takes longer than this to reload, so a server that is asked no more often misses only a reload under way. */
const CHECK_INTERVAL_MS = 1;

export type Verdict = 'same' | 'different' | 'awaited' | 'unknown';

export class SettingsComparison {
  private ofPrimary: HostSettings | undefined;
  private ofReplica: HostSettings | undefined;
  /** The settings in which those two differ, and that any read may depend on. */
  private differences: readonly string[] = [];
  private readonly checkedAtMs = new WeakMap<Server, number>();

  /** The pool is the one on the replica. */
  constructor(
    private readonly pool: Pool,
    private readonly defaults: HostDefaults,
    private readonly primaryDefaults: () => HostDefaults,
  ) {}

  judge(
    { session, settingsRead, builtin }: Pick<Read, 'session' | 'settingsRead' | 'builtin'>,
    nowMs: number,
  ): Verdict {
    const names =
      settingsRead.length === 0 ? settingsRead : settingsRead.filter((name) => !sets(session, name));
    const there = this.primaryDefaults().get(names, nowMs);
    const here = this.defaults.get(names, nowMs);
    if (there === 'unknown' || here === 'unknown') return 'unknown';
    if (there === 'awaited' || here === 'awaited') return 'awaited';
    if (there !== this.ofPrimary || here !== this.ofReplica) this.compare(there, here);
    if (!builtin && !(there.hasLibraries && here.hasLibraries)) return 'different';
    for (const name of this.differences) if (!sets(session, name)) return 'different';
    for (const name of names) {
      const value = here.named.get(name);
      if (value === undefined || value !== there.named.get(name)) return 'different';
    }
    return 'same';
  }

  /** Whether a read that has waited for this server may still run on it. */
  allows(read: Read, server: Server): boolean {
    if (canCarry(server.settings, read.settings) && !reportsAlike(server, read.session)) return false;
    return this.judge(read, this.pool.nowMs) === 'same';
  }

  /** Whether a server is to be checked before it runs a read. */
  isDue(server: Server): boolean {
    return (
      this.pool.runtime.now() - (this.checkedAtMs.get(server) ?? -CHECK_INTERVAL_MS) >= CHECK_INTERVAL_MS
    );
  }

  /**
   * The monitor hears of a reload too late, so the server is asked. Reads may be sent behind the question: if it has
   * reloaded since the comparison it is closed, and they run again on the primary.
   */
  check(server: Server, done?: () => void): void {
    const { statements } = server;
    const { ofReplica } = this;
    const known = statements.use(LOADED_AT_SQL);
    const { name } = known ?? statements.add(LOADED_AT_SQL);
    askPrepared(server, name, known ? undefined : LOADED_AT_SQL, ({ rows, error }) => {
      const loadedAt = rows[0]?.[0];
      this.checkedAtMs.set(server, this.pool.runtime.now());
      if (!loadedAt) {
        server.close('error', `could not ask whether it has reloaded: ${error?.message}`);
      } else if (ofReplica !== undefined && loadedAt >= ofReplica.readAt) {
        this.defaults.outdate(ofReplica);
        server.close('stale', 'its host has reloaded its configuration');
        // An idle backend reloads when it is next used, so each would seem to tell of another reload.
        this.pool.reconnect();
      }
      done?.();
    });
  }

  private compare(primary: HostSettings, replica: HostSettings): void {
    const before = this.differences.join();
    // A server that was idle through a reload still reports the old values, and so would get no read that corrects them.
    const former = this.ofReplica?.implicit;
    if (former && [...replica.implicit].some(([name, value]) => former.get(name) !== value))
      this.pool.reconnect();
    [this.ofPrimary, this.ofReplica] = [primary, replica];
    // A library that only one host has loaded has no function in the database.
    this.differences = [...primary.implicit]
      .filter(([name, value]) => (replica.implicit.get(name) ?? value) !== value)
      .map(([name]) => name);
    const settings = this.differences.join();
    if (settings === before) return;
    const { runtime, servers } = this.pool;
    if (settings === '') runtime.log.info(servers.logFields(), "replica has the primary's settings again");
    else {
      runtime.log.warn(
        { ...servers.logFields(), settings },
        'replica differs from the primary in settings, and serves only clients that set them',
      );
    }
  }
}

/** What a client has set is the same on every host. */
function sets({ inForce, login }: Session, name: string): boolean {
  return inForce.has(name) || login.has(name);
}
