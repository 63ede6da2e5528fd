import type { GroupStatus } from '../../pool/sharing/status.js';
import type { DashboardState } from '../dashboard-state.js';
import type { Excerpt } from '../excerpt.js';

/** A single second would make the rows jump about. */
const POLLS = 10;

export interface GroupUsage extends GroupStatus {
  /** How many servers it has had on average. Undefined until it has been seen twice. */
  readonly busy: number | undefined;
  /** Its part of that of all the rows, from 0 to 1. */
  readonly fraction: number;
}

interface Reading {
  readonly atMs: number;
  readonly serverMs: number;
}

/** Makes rates of the groups' running totals, over the last few polls. */
export class Usage {
  /** The oldest first. */
  private readings = new Map<string, readonly Reading[]>();

  /** The busiest comes first, and those that have done nothing are left out. */
  add({ nowMs, groups }: Pick<DashboardState, 'nowMs' | 'groups'>): Excerpt<GroupUsage> {
    const before = this.readings;
    this.readings = new Map();
    const measured = groups.rows.map((group) => {
      const { database, poolUser, host, role, user, applicationName, serverMs } = group;
      const key = [database, poolUser, host, role, user, applicationName].join('\0');
      // A total falls at a restart, and when a worker forgets the group.
      const earlier = (before.get(key) ?? []).filter((one) => one.serverMs <= serverMs && one.atMs < nowMs);
      this.readings.set(key, [...earlier, { atMs: nowMs, serverMs }].slice(-POLLS));
      const [first] = earlier;
      return { ...group, busy: first && (serverMs - first.serverMs) / (nowMs - first.atMs) };
    });
    const all = measured.reduce((sum, { busy = 0 }) => sum + busy, 0);
    const rows = measured
      .filter(({ busy, servers, waiting }) => busy || servers > 0 || waiting > 0)
      .map((group) => ({ ...group, fraction: (group.busy ?? 0) / all || 0 }));
    rows.sort((one, other) => other.fraction - one.fraction);
    return { rows, total: groups.total - (measured.length - rows.length) };
  }
}
