/** What is keeping clients from being served. The dashboard leads with these, and puts them into words. */

import { formatAddress } from '../config/config.js';
import type { OutageStatus } from '../io/outage-log.js';
import type { PoolStatus } from '../pool/pool-status.js';
import type { AdminState, Shutdown } from './controls.js';
import { type Excerpt, excerpt } from './excerpt.js';
import type { ClientActivity, Overview } from './status-source.js';

/** A busy pool always has a queue. Only one in which a client has waited for this long is in trouble. */
const LONG_WAIT_MS = 250;
/** So is a pool in which none waits, if every server has been with one client for this long. */
const LONG_HOLD_MS = 1_000;
const MAX_HOLDERS = 20;
const MAX_WAITERS = 10;
/** With no attempt for this long, nobody may want that server any more. */
const OUTAGE_SHOWN_MS = 60_000;

export type Trouble =
  | { readonly kind: 'shutdown'; readonly how: Shutdown; readonly holders: Excerpt<ClientActivity> }
  | ({ readonly kind: 'paused'; readonly database: string | undefined } & Queue)
  | { readonly kind: 'disabled'; readonly database: string }
  | ({ readonly kind: 'outage' } & OutageStatus)
  | { readonly kind: 'host down'; readonly address: string; readonly cause: string | undefined }
  | ({ readonly kind: 'full' | 'held back'; readonly pool: PoolStatus } & Queue);

export interface Queue {
  /** The longest first. */
  readonly holders: Excerpt<ClientActivity>;
  readonly waiters: Excerpt<ClientActivity>;
}

/** The widest comes first. `clients` may lack some of the waiters. */
export function findTroubles(
  { shutdown, allPaused, paused, disabled }: AdminState,
  { pools, outages }: Pick<Overview, 'pools' | 'outages'>,
  clients: readonly ClientActivity[],
): Trouble[] {
  const troubles: Trouble[] = [];
  if (shutdown !== undefined)
    troubles.push({ kind: 'shutdown', how: shutdown, holders: holdersAmong(clients) });
  const byDatabase = groupBy(clients, ({ database }) => database);
  if (allPaused) troubles.push({ kind: 'paused', database: undefined, ...queueOf(pools, clients) });
  for (const database of allPaused ? [] : paused) {
    const own = pools.filter((pool) => pool.database === database);
    troubles.push({ kind: 'paused', database, ...queueOf(own, byDatabase.get(database) ?? []) });
  }
  const recent = outages.filter(({ lastAttemptAgoMs }) => lastAttemptAgoMs < OUTAGE_SHOWN_MS);
  const running = allPaused ? [] : pools.filter(({ database }) => !paused.includes(database));
  return [
    ...troubles,
    ...disabled.map((database): Trouble => ({ kind: 'disabled', database })),
    ...mergeOutages(recent),
    ...running.flatMap((pool) => crowding(pool, byDatabase.get(pool.database) ?? [])),
    ...hostsDown(pools, recent),
  ];
}

/** Those of several workers, or of several sets of start-up parameters, are one to the reader. */
function mergeOutages(outages: readonly OutageStatus[]): Trouble[] {
  const alike = groupBy(outages, ({ server, database, user }) => [server, database, user].join('\0'));
  return Array.from(alike.values(), (parts) => ({
    ...parts.reduce((one, other) => (other.lastAttemptAgoMs < one.lastAttemptAgoMs ? other : one)),
    kind: 'outage',
    ageMs: Math.max(...parts.map(({ ageMs }) => ageMs)),
    refused: parts.reduce((sum, { refused }) => sum + refused, 0),
  }));
}

/** `neighbours` are the clients of its database. */
function crowding(pool: PoolStatus, neighbours: readonly ClientActivity[]): Trouble[] {
  const { servers, size, idle, longestWaitMs } = pool;
  const slow = longestWaitMs >= LONG_WAIT_MS;
  // The last tenth may be kept for other groups, which take it and give it back between polls.
  const full = servers - idle >= (slow && size > 2 ? size - Math.ceil(size / 10) : size);
  if (!full && !slow) return [];
  const own = neighbours.filter(({ poolUser }) => poolUser === pool.user);
  const queue = queueOf([pool], own);
  // With room in the pool, the cause may be a cap on the database, which its other users fill.
  if (!full) return [{ kind: 'held back', pool, ...queue, holders: holdersAmong(neighbours) }];
  return slow || own.filter(holdsLong).length >= size ? [{ kind: 'full', pool, ...queue }] : [];
}

/** Each is told once, however many pools have it, and not at all if an outage tells of it. */
function hostsDown(pools: readonly PoolStatus[], outages: readonly OutageStatus[]): Trouble[] {
  const down = pools.flatMap(({ hosts }) => hosts).filter(({ heard, role }) => heard && role === 'down');
  const causes = new Map(down.map((host) => [formatAddress(host), host.cause]));
  for (const { server } of outages) causes.delete(server);
  return Array.from(causes, ([address, cause]) => ({ kind: 'host down', address, cause }));
}

function queueOf(pools: readonly PoolStatus[], clients: readonly ClientActivity[]): Queue {
  const waiters = clients.filter(({ state }) => state === 'waiting');
  const waiting = pools.reduce((sum, pool) => sum + pool.waiting, 0);
  return {
    holders: holdersAmong(clients),
    waiters: { rows: waiters.slice(0, MAX_WAITERS), total: Math.max(waiting, waiters.length) },
  };
}

function holdersAmong(clients: readonly ClientActivity[]): Excerpt<ClientActivity> {
  return excerpt(
    clients.filter(({ server }) => server !== undefined),
    MAX_HOLDERS,
  );
}

function holdsLong({ server, stateMs, transactionMs = 0, pins }: ClientActivity): boolean {
  return server?.role === 'primary' && (pins.length > 0 || Math.max(stateMs, transactionMs) >= LONG_HOLD_MS);
}

function groupBy<Item>(items: readonly Item[], keyOf: (item: Item) => string): Map<string, Item[]> {
  const groups = new Map<string, Item[]>();
  for (const item of items) {
    const group = groups.get(keyOf(item));
    if (group === undefined) groups.set(keyOf(item), [item]);
    else group.push(item);
  }
  return groups;
}
