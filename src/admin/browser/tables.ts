/** The columns of the dashboard's tables. */

import type { PoolStatus } from '../../pool/pool-status.js';
import type { StatementCounts } from '../../stats/snapshot.js';
import type { PoolHost } from '../dashboard-state.js';
import type { ClientActivity, PinnedClient } from '../status-source.js';
import { formatClock, formatCount, formatDuration, formatShare, NOTHING } from './format.js';
import type { Column } from './table.js';
import type { GroupUsage } from './usage.js';

function text<Row>(title: string, read: (row: Row) => string | undefined): Column<Row> {
  return { title, kind: 'text', text: (row) => read(row) || NOTHING };
}

function figure<Row>(title: string, read: (row: Row) => string): Column<Row> {
  return { title, kind: 'number', text: read };
}

function address<Row>(title: string, read: (row: Row) => string | undefined): Column<Row> {
  return { ...text(title, read), kind: 'address' };
}

function duration<Row>(title: string, read: (row: Row) => number | undefined): Column<Row> {
  return figure(title, (row) => {
    const ms = read(row);
    return ms === undefined ? NOTHING : formatDuration(ms);
  });
}

function optional<Row>(column: Column<Row>): Column<Row> {
  return { ...column, optional: true };
}

function sql<Row extends { readonly statement?: string }>(title: string): Column<Row> {
  return { title, kind: 'sql', text: ({ statement }) => statement || NOTHING };
}

export const NAMES: readonly Column<{ readonly database: string; readonly user: string }>[] = [
  text('Database', ({ database }) => database),
  text('User', ({ user }) => user),
];

const CLIENT: readonly Column<Pick<ClientActivity, 'id' | 'applicationName' | 'from'>>[] = [
  figure('Id', ({ id }) => String(id)),
  text('Application', ({ applicationName }) => applicationName),
  address('Client', ({ from }) => from),
];

const LONGEST_WAIT: Column<Pick<PoolStatus, 'waiting' | 'longestWaitMs'>> = {
  ...duration('Longest wait', ({ waiting, longestWaitMs }) => (waiting > 0 ? longestWaitMs : undefined)),
  tone: ({ longestWaitMs }) => longestWaitMs >= 1_000 && 'bad',
};

export const HOLDER_COLUMNS: readonly Column<ClientActivity>[] = [
  ...CLIENT,
  {
    ...text('State', ({ state, pins }) =>
      state === 'pinned' && pins.length > 0 ? `pinned by ${pins.join(', ')}` : state,
    ),
    tone: ({ state }) => state.startsWith('idle') && 'bad',
  },
  duration('For', ({ stateMs }) => stateMs),
  optional(duration('Transaction', ({ transactionMs }) => transactionMs)),
  optional(text('Waits for', ({ waitingFor }) => waitingFor)),
  sql('Last statement'),
  optional(address('Replica', ({ server }) => (server?.role === 'replica' ? server.host : undefined))),
  figure('Backend', ({ server }) => String(server?.pid ?? NOTHING)),
];

export const WAITER_COLUMNS: readonly Column<ClientActivity>[] = [
  ...CLIENT,
  optional(text('Waits for', ({ waitingFor }) => waitingFor)),
  duration('For', ({ stateMs }) => stateMs),
  optional(sql('Statement')),
];

export const POOL_COLUMNS: readonly Column<PoolStatus>[] = [
  ...NAMES,
  text('Mode', ({ mode }) => mode),
  text('Facts from', ({ facts }) => facts),
  figure('Clients', ({ clients }) => formatCount(clients)),
  figure('Waiting', ({ waiting }) => formatCount(waiting)),
  LONGEST_WAIT,
  duration('Oldest transaction', ({ oldestTransactionMs }) => oldestTransactionMs || undefined),
  figure('Servers', ({ servers, size }) => `${formatCount(servers)} of ${formatCount(size)}`),
  figure('Idle', ({ idle }) => formatCount(idle)),
  {
    ...figure('Pinned', ({ pinned }) => formatCount(pinned)),
    tone: ({ pinned, size }) => pinned >= size && 'bad',
  },
];

export const GROUP_COLUMNS: readonly Column<GroupUsage>[] = [
  text('Application', ({ applicationName }) => applicationName || '(no name)'),
  ...NAMES,
  optional(address('Replica', ({ role, host }) => (role === 'replica' ? host : undefined))),
  {
    ...figure('Server time', ({ fraction }) => formatShare(fraction, 1)),
    fraction: ({ fraction }) => fraction,
  },
  figure('Mean servers', ({ busy }) => busy?.toFixed(2) ?? NOTHING),
  figure(
    'Servers now',
    ({ servers, maxServers }) =>
      formatCount(servers) + (maxServers > 0 ? ` of ${formatCount(maxServers)}` : ''),
  ),
  figure('Waiting', ({ waiting }) => formatCount(waiting)),
  LONGEST_WAIT,
  optional(figure('Share', ({ share }) => (share === 1 ? NOTHING : formatCount(share)))),
];

/** One reason of one client. */
export type Pin = PinnedClient & PinnedClient['pins'][number] & { readonly sinceMs: number };

export const PIN_COLUMNS: readonly Column<Pin>[] = [
  ...CLIENT,
  ...NAMES,
  text('Pinned by', ({ reason }) => reason),
  sql('Through'),
  figure('Since', ({ sinceMs }) => formatClock(sinceMs)),
  duration('For', ({ ageMs }) => ageMs),
];

export const HOST_COLUMNS: readonly Column<PoolHost>[] = [
  ...NAMES,
  address('Host', (host) => host.address),
  {
    ...text('Role', describeRole),
    tone: ({ heard, role, serving }) => heard && (role === 'primary' || serving ? 'good' : 'bad'),
  },
  duration('Lag', ({ lagMs }) => lagMs),
  figure('Servers', ({ servers }) => formatCount(servers)),
  figure('Idle', ({ idle }) => formatCount(idle)),
  figure('Waiting', ({ waiting }) => formatCount(waiting)),
  figure('Replica reads', ({ reads }) => (reads > 0 ? formatCount(reads) : NOTHING)),
];

export const STATEMENT_COLUMNS: readonly Column<StatementCounts>[] = [
  { title: 'Statement', kind: 'sql', text: (row) => row.text ?? '(all that have no row of their own)' },
  text('Database', ({ database }) => database),
  figure('Calls', ({ calls }) => formatCount(calls)),
  figure('Total', ({ totalMs }) => formatDuration(totalMs)),
  figure('Mean', ({ totalMs, calls }) => formatDuration(totalMs / calls)),
  figure('In lanes', ({ laneCalls, calls }) => formatShare(laneCalls, calls)),
  figure('On replicas', ({ replicaCalls, calls }) => formatShare(replicaCalls, calls)),
  text('Why not', ({ obstacles, calls }) => describeReasons(obstacles, calls)),
  optional(text('Pins by', ({ pins, calls }) => describeReasons(pins, calls))),
];

function describeRole({ heard, role, serving }: PoolHost): string {
  if (!heard) return 'no answer yet';
  return role === 'replica' && !serving ? 'replica, gets no reads' : role;
}

/** The commonest comes first. One that did not apply to every call has its share. */
function describeReasons(counts: Readonly<Record<string, number>>, calls: number): string {
  return Object.entries(counts)
    .filter(([, count]) => count > 0)
    .sort(([, one], [, other]) => other - one)
    .map(([reason, count]) => (count < calls ? `${reason} (${formatShare(count, calls)})` : reason))
    .join(', ');
}
