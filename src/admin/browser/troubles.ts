/** Each trouble in words: what it is, why, who is involved, and the console's command for it. */

import type { OutageStatus } from '../../io/outage-log.js';
import type { PoolStatus } from '../../pool/pool-status.js';
import type { Shutdown } from '../controls.js';
import type { Excerpt } from '../excerpt.js';
import type { ClientActivity } from '../status-source.js';
import type { Trouble } from '../troubles.js';
import { formatCount, formatDuration } from './format.js';
import { element } from './region.js';
import { type Column, table } from './table.js';
import { HOLDER_COLUMNS, NAMES, WAITER_COLUMNS } from './tables.js';

const ENDINGS: Readonly<Record<Shutdown, string>> = {
  now: 'It is disconnecting all clients.',
  'wait for servers': 'It takes no new clients, and stops when no server is in use.',
  'wait for clients': 'It takes no new clients, and stops when the last has left.',
  drain:
    'After drain_delay it closes clients between their transactions, and stops when none is left or at drain_timeout.',
};

const STOP_THEM =
  'On the console, CANCEL_CLIENT id stops a running statement, and KILL_CLIENT id ends a client and its transaction.';

export function troubleCard(trouble: Trouble): HTMLElement {
  const [title, explanation] = describe(trouble);
  const chosen = ['shutdown', 'paused', 'disabled'].includes(trouble.kind);
  const card = element('article', '', chosen ? 'trouble chosen' : 'trouble');
  card.append(element('h2', title), element('p', explanation));
  // The title of a full pool names its database and user.
  const names = trouble.kind === 'full' ? [] : NAMES;
  if ('holders' in trouble)
    card.append(...clients('Holding a server', HOLDER_COLUMNS, names, trouble.holders));
  if ('waiters' in trouble) card.append(...clients('Waiting', WAITER_COLUMNS, names, trouble.waiters));
  if ('holders' in trouble && trouble.holders.total > 0) card.append(element('p', STOP_THEM, 'muted'));
  return card;
}

function clients(
  title: string,
  columns: readonly Column<ClientActivity>[],
  names: readonly Column<ClientActivity>[],
  found: Excerpt<ClientActivity>,
): HTMLElement[] {
  return found.total === 0 ? [] : [element('h3', title), ...table(columns.toSpliced(2, 0, ...names), found)];
}

function describe(trouble: Trouble): readonly [title: string, explanation: string] {
  switch (trouble.kind) {
    case 'shutdown':
      return ['The pooler is draining', `A signal or SHUTDOWN asked for that. ${ENDINGS[trouble.how]}`];
    case 'paused':
      return [
        trouble.database === undefined ? 'All databases are paused' : `${trouble.database} is paused`,
        'PAUSE, KILL or a signal did that. Servers are closed as they become free, and clients wait until RESUME.',
      ];
    case 'disabled':
      return [`${trouble.database} is disabled`, 'DISABLE did that. New clients are refused until ENABLE.'];
    case 'outage':
      return [
        trouble.user === undefined
          ? `PostgreSQL at ${trouble.server} is unreachable`
          : `PostgreSQL at ${trouble.server} refuses ${trouble.user} on ${trouble.database}`,
        failures(trouble),
      ];
    case 'host down':
      return [`The host ${trouble.address} is down`, trouble.cause || 'It does not answer.'];
    case 'full':
      return [`The pool of ${nameOf(trouble.pool)} is full`, `${usage(trouble.pool)} ${queue(trouble.pool)}`];
    case 'held back':
      return [
        `Clients wait in the pool of ${nameOf(trouble.pool)}`,
        `${usage(trouble.pool)} ${queue(trouble.pool)} The pool has room, so a cap, fair sharing, a busy replica or a server that cannot be opened keeps them waiting.`,
      ];
  }
}

function nameOf({ database, user }: PoolStatus): string {
  return `${user} on ${database}`;
}

function failures({ cause, ageMs, lastAttemptAgoMs, refused }: OutageStatus): string {
  const [first, last] = [ageMs, lastAttemptAgoMs].map(formatDuration);
  return `The last attempt to open a server failed ${last} ago: ${cause.replace(/\.$/, '')}. The first failed ${first} ago. Clients turned away: ${formatCount(refused)}.`;
}

function usage({ servers, idle, size, states }: PoolStatus): string {
  const counts = Object.entries(states)
    .filter(([state, count]) => state !== 'waiting' && count > 0)
    .sort(([, one], [, other]) => other - one)
    .map(([state, count]) => `${formatCount(count)} ${state}`);
  const inUse = `${formatCount(servers - idle)} of ${formatCount(size)} servers are in use.`;
  return counts.length === 0 ? inUse : `${inUse} Clients: ${counts.join(', ')}.`;
}

function queue({ waiting, longestWaitMs }: PoolStatus): string {
  if (waiting === 0) return 'No client is waiting.';
  const longest = formatDuration(longestWaitMs);
  return waiting === 1
    ? `1 client has waited for ${longest}.`
    : `${formatCount(waiting)} clients wait, the first for ${longest}.`;
}
