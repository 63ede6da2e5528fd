/** The columns of the dashboard's tables. */

import type { PoolStatus } from '../../pool/pool-status.js';
import type { StatementCounts } from '../../stats/snapshot.js';
import type { PoolHost } from '../dashboard-state.js';
import type { PinnedClient } from '../status-source.js';
import { formatCount, formatDuration, formatShare, NOTHING } from './format.js';
import type { Column } from './table.js';

function text<Row>(title: string, read: (row: Row) => string | undefined): Column<Row> {
  return { title, kind: 'text', text: (row) => read(row) || NOTHING };
}

function figure<Row>(title: string, read: (row: Row) => string): Column<Row> {
  return { title, kind: 'number', text: read };
}

const NAMES: readonly Column<{ readonly database: string; readonly user: string }>[] = [
  text('Database', ({ database }) => database),
  text('User', ({ user }) => user),
];

export const POOL_COLUMNS: readonly Column<PoolStatus>[] = [
  ...NAMES,
  text('Mode', ({ mode }) => mode),
  text('Facts from', ({ facts }) => facts),
  figure('Clients', ({ clients }) => formatCount(clients)),
  figure('Waiting', ({ waiting }) => formatCount(waiting)),
  {
    ...figure('Longest wait', (pool) => (pool.waiting > 0 ? formatDuration(pool.longestWaitMs) : NOTHING)),
    tone: ({ longestWaitMs }) => longestWaitMs >= 1_000 && 'bad',
  },
  figure('Servers', ({ servers, size }) => `${formatCount(servers)} of ${formatCount(size)}`),
  figure('Idle', ({ idle }) => formatCount(idle)),
  {
    ...figure('Pinned', ({ pinned }) => formatCount(pinned)),
    tone: ({ pinned, size }) => pinned >= size && 'bad',
  },
];

/** One reason of one client. */
export type Pin = PinnedClient & PinnedClient['pins'][number] & { readonly sinceMs: number };

export const PIN_COLUMNS: readonly Column<Pin>[] = [
  text('Client', ({ from }) => from),
  text('Application', ({ applicationName }) => applicationName),
  ...NAMES,
  text('Pinned by', ({ reason }) => reason),
  { title: 'Through', kind: 'sql', text: ({ statement }) => statement ?? NOTHING },
  figure('Since', ({ sinceMs }) => new Date(sinceMs).toLocaleTimeString('en-GB')),
  figure('For', ({ ageMs }) => formatDuration(ageMs)),
];

export const HOST_COLUMNS: readonly Column<PoolHost>[] = [
  ...NAMES,
  text('Host', ({ address }) => address),
  {
    ...text('Role', describeRole),
    tone: ({ heard, role, serving }) => heard && (role === 'primary' || serving ? 'good' : 'bad'),
  },
  figure('Lag', ({ lagMs }) => (typeof lagMs === 'number' ? formatDuration(lagMs) : NOTHING)),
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
  text('Pins by', ({ pins, calls }) => describeReasons(pins, calls)),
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
