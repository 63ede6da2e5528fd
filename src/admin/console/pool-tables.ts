/** The tables of pools, and of their hosts. */

import type { DatabaseConfig } from '../../config/config.js';
import { entryOf } from '../../pool/pool-spec.js';
import type { PoolStatus } from '../../pool/pool-status.js';
import type { ServerStatus } from '../controls.js';
import { balancing, CONSOLE, countConsoles, type Survey, survey } from './survey.js';
import {
  duration,
  type Field,
  indexBy,
  int4,
  int8,
  overviewOf,
  sum,
  table,
  text,
  type View,
} from './table.js';

interface PoolRow
  extends Pick<PoolStatus, 'database' | 'user' | 'mode' | 'clients'>,
    Partial<Pick<PoolStatus, 'waiting' | 'longestWaitMs' | 'pinned' | 'facts'>> {
  readonly members: readonly ServerStatus[];
  readonly entry?: DatabaseConfig | undefined;
}

export function poolRows(all: Survey): PoolRow[] {
  const keyOf = ({ database, user }: PoolStatus | ServerStatus): string => `${database}\0${user}`;
  const membersOf = indexBy(all.servers, keyOf);
  return [
    ...all.pools
      .toSorted((one, other) => (keyOf(one) < keyOf(other) ? -1 : 1))
      .map((pool) => ({
        ...pool,
        members: membersOf(keyOf(pool)),
        entry: entryOf(all.config, pool.database),
      })),
    { database: CONSOLE, user: CONSOLE, mode: 'statement', clients: countConsoles(all), members: [] },
  ];
}

/** Only the primary's count, since monitors compare these with pool_size, which is for each host. */
function inState(name: string, wanted: ServerStatus['state']): Field<PoolRow> {
  return int4(
    name,
    (pool) => pool.members.filter(({ state, role }) => state === wanted && role === 'primary').length,
  );
}

/** Each has one connection from its client, and one to the server. */
function cancels(name: string): Field<PoolRow> {
  return int4(name, (pool) => sum(pool.members, (server) => server.cancelsUnderWay));
}

export const POOLS = table(
  async (view: View) => poolRows(await survey(view)),
  [
    text('database', (pool) => pool.database),
    text('user', (pool) => pool.user),
    int4('cl_active', (pool) => pool.clients - (pool.waiting ?? 0)),
    int4('cl_waiting', (pool) => pool.waiting ?? 0),
    cancels('cl_active_cancel_req'),
    int4('cl_waiting_cancel_req', () => 0),
    inState('sv_active', 'active'),
    cancels('sv_active_cancel'),
    inState('sv_being_canceled', 'being_canceled'),
    inState('sv_idle', 'idle'),
    inState('sv_used', 'used'),
    inState('sv_tested', 'tested'),
    inState('sv_login', 'new'),
    ...duration<PoolRow>('maxwait', (pool) => pool.longestWaitMs ?? 0),
    text('pool_mode', (pool) => pool.mode),
    text('load_balance_hosts', (pool) => balancing(pool.entry)),
    int4('sv_pinned', (pool) => pool.pinned ?? 0),
    int4('sv_replica', (pool) => pool.members.filter(({ role }) => role === 'replica').length),
    text('facts', (pool) => pool.facts),
  ],
);

export const REPLICAS = table(
  async (view: View) =>
    (await overviewOf(view)).pools.flatMap(({ database, user, hosts }) =>
      hosts.map((host) => ({ ...host, database, user })),
    ),
  [
    text('database', (host) => host.database),
    text('user', (host) => host.user),
    text('host', (host) => host.host),
    int4('port', (host) => host.port),
    text('role', (host) => (host.heard ? host.role : undefined)),
    int8('timeline', (host) => host.timeline),
    int4('serving', (host) => host.serving),
    int8('lag_ms', (host) => host.lagMs),
    int8('reads', (host) => host.reads),
    int4('cl_waiting', (host) => host.waiting),
    int4('sv_active', (host) => host.servers - host.idle),
    int4('sv_idle', (host) => host.idle),
  ],
);

export const GROUPS = table(
  async (view: View) =>
    (await overviewOf(view)).groups.toSorted(
      (one, other) => other.servers - one.servers || other.serverMs - one.serverMs,
    ),
  [
    text('database', (group) => group.database),
    text('user', (group) => group.user),
    text('application_name', (group) => group.applicationName),
    text('host', (group) => group.host),
    text('role', (group) => group.role),
    text('share', (group) => String(Number(group.share.toPrecision(6)))),
    int4('max_servers', (group) => group.maxServers),
    int4('servers', (group) => group.servers),
    int4('cl_waiting', (group) => group.waiting),
    int8('maxwait_ms', (group) => group.longestWaitMs),
    int8('total_server_ms', (group) => group.serverMs),
    int8('total_wait_ms', (group) => group.waitMs),
  ],
);
