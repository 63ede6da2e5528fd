/** Groups and holders as plain data: as each worker sees them, and put together. */

import { formatAddress } from '../../config/config.js';
import type { Holding } from '../../io/coordinator.js';
import { workOn } from '../../server/work.js';
import type { Role } from '../../stats/statistics.js';
import type { PoolCore } from '../pool-core.js';
import { hostKeyOf } from '../pool-spec.js';
import { namesIn, ticketOf } from './groups.js';

export interface GroupStatus {
  readonly database: string;
  /** Each of these two is `*` for clients that have no group of their own. */
  readonly user: string;
  readonly applicationName: string;
  readonly poolUser: string;
  readonly host: string;
  readonly role: Role;
  readonly share: number;
  /** The lower of its user's and its application's, or 0 for none. */
  readonly maxServers: number;
  readonly servers: number;
  readonly waiting: number;
  readonly longestWaitMs: number;
  /** These two are running totals, which fall when a worker forgets the group. */
  readonly serverMs: number;
  readonly waitMs: number;
}

export function groupsOf({ groups, spec, runtime, waiters }: PoolCore): GroupStatus[] {
  const nowMs = runtime.now();
  const queues = new Map<object, { waiting: number; longestWaitMs: number }>();
  for (const waiter of waiters) {
    const { group, sinceMs } = ticketOf(waiter);
    const { waiting = 0, longestWaitMs = 0 } = queues.get(group) ?? {};
    queues.set(group, {
      waiting: waiting + (waiter.clients ?? 1),
      longestWaitMs: Math.max(longestWaitMs, nowMs - sinceMs),
    });
  }
  return Array.from(groups, (group) => {
    group.charge(nowMs);
    return {
      database: spec.database,
      user: group.user,
      applicationName: group.application,
      poolUser: spec.destination.user,
      host: formatAddress(spec.destination.address),
      role: spec.standby ? 'replica' : 'primary',
      share: group.share,
      maxServers: group.caps.length === 0 ? 0 : Math.min(...group.caps.map(({ max }) => max)),
      servers: group.held,
      ...(queues.get(group) ?? { waiting: 0, longestWaitMs: 0 }),
      serverMs: group.serverMs,
      waitMs: group.waitMs,
    };
  });
}

/** `parts` are those of all workers. */
export function mergeGroups(parts: readonly GroupStatus[]): GroupStatus[] {
  const merged = new Map<string, GroupStatus>();
  for (const part of parts) {
    const key = [part.database, part.poolUser, part.host, part.role, part.user, part.applicationName].join(
      '\0',
    );
    const other = merged.get(key);
    merged.set(
      key,
      other === undefined
        ? part
        : {
            ...part,
            servers: part.servers + other.servers,
            waiting: part.waiting + other.waiting,
            longestWaitMs: Math.max(part.longestWaitMs, other.longestWaitMs),
            serverMs: part.serverMs + other.serverMs,
            waitMs: part.waitMs + other.waitMs,
          },
    );
  }
  return [...merged.values()];
}

/** One for each of its servers that a client has. */
export function holdingsOf({ holds, spec, runtime }: PoolCore): Holding[] {
  const nowMs = runtime.now();
  return [...holds].flatMap(([server, { group, key, sinceMs }]) => {
    if (group === undefined || key === undefined) return [];
    const [user, application] = namesIn(key);
    return {
      database: spec.database,
      poolUser: spec.destination.user,
      hostKey: hostKeyOf(spec),
      user,
      application,
      state: server.failure === undefined ? workOn(server, sinceMs).state : 'closing',
      heldMs: nowMs - sinceMs,
      clientId: server.user?.clientId,
    };
  });
}
