/** What is counted, and in which cell of a row. */

import { Scale } from './scale.js';

export const PIN_REASONS = [
  'temp objects',
  'held cursors',
  'SQL PREPARE',
  'LISTEN',
  'advisory locks',
  'settings that cannot be replayed',
  'state that cannot be undone',
  'statements that cannot be parsed again',
  'a failed probe',
] as const;

/** What a client that is not simply idle can be doing. The first three are pg_stat_activity's. */
export const ACTIVITY_STATES = [
  'active',
  'idle in transaction',
  'idle in transaction (aborted)',
  'waiting',
  'pinned',
] as const;

export const RERUN_CAUSES = ['error', 'stall', 'oversized', 'lost', 'state'] as const;
export const FALLBACK_CAUSES = ['behind', 'unavailable', 'failed', 'settings', 'busy'] as const;

/** What a waiting client could have seen on a server that was closed to make room for a fresh one. */
export const REPLACEMENT_REASONS = [
  'start-up parameters',
  'custom name',
  'temp schema',
  'library',
  'process id',
  'login generation',
] as const;

/** Why a server is closed: the label in metrics, and what the log says where there is nothing to add. */
export const CLOSE_TEXTS = {
  server_lifetime: 'server_lifetime',
  server_idle_timeout: 'server_idle_timeout',
  unneeded: 'its pool has been replaced',
  'over limit': 'too many servers for its pool, database or user',
  contention: 'its place is needed elsewhere',
  history: 'a waiting client needs another',
  stale: 'it is to be replaced',
  admin: 'the database is paused',
  'client left': 'its client has left',
  'session state': 'its client left state that cannot be undone',
  timeout: 'it does not answer',
  lost: 'server closed the connection unexpectedly',
  error: 'internal error in the pooler',
} as const;

export type CloseReason = keyof typeof CLOSE_TEXTS;
export const CLOSE_REASONS = Object.keys(CLOSE_TEXTS) as readonly CloseReason[];

/** Why a statement could use neither a lane nor a replica. The last bars it from lanes only. */
export const NOT_BATCHED_REASONS = [
  'not a single SELECT',
  'may write',
  'may change the session',
  'reaches code or a catalog that is not known',
  'locks rows or depends on its backend',
  'session mode',
  'in a transaction',
  'its client is pinned',
  'pipelined',
  'not seen to be quick and small',
] as const;

export type ActivityState = (typeof ACTIVITY_STATES)[number];
export type PinReason = (typeof PIN_REASONS)[number];
export type RerunCause = (typeof RERUN_CAUSES)[number];
export type FallbackCause = (typeof FALLBACK_CAUSES)[number];
export type ReplacementReason = (typeof REPLACEMENT_REASONS)[number];
export type NotBatchedReason = (typeof NOT_BATCHED_REASONS)[number];

/** In microseconds, up to 134 s, with four buckets to each power of two. */
export const TIMES = new Scale(2, 27);

/** A double of this size has ten bits after the point. */
const ROUNDER = 2 ** 42;

/**
 * Rounds to 1/1024 ms. Sums of such times are exact in any order, so that one does not slip back by its last bit when a
 * row is added to its parent, which Prometheus would take for a restart.
 */
export function summable(ms: number): number {
  return ms + ROUNDER - ROUNDER;
}

/** Batches of up to 2, 4, 8 ... 256 reads. */
export const LANE_SIZES = 8;

/** Gives each name its first cell. `End` is the width of the row. */
function layOut<Name extends string>(widths: Record<Name, number>): Readonly<Record<Name | 'End', number>> {
  let next = 0;
  const starts = Object.entries<number>({ ...widths, End: 0 }).map(([name, width]) => {
    next += width;
    return [name, next - width];
  });
  return Object.fromEntries(starts);
}

export const PoolCell = layOut({
  Transactions: 1,
  TransactionMs: 1,
  QueryMs: 1,
  WaitMs: 1,
  BytesReceived: 1,
  BytesSent: 1,
  Errors: 1,
  Probes: 1,
  VersionChecks: 1,
  CatalogLookups: 1,
  ServersOpened: 1,
  ServersClosed: CLOSE_REASONS.length,
  Assignments: 1,
  ClientParses: 1,
  ServerParses: 1,
  Binds: 1,
  Logins: 1,
  ReplicaReads: 1,
  LaneReads: 1,
  LazyTransactions: 1,
  LazyCandidates: 1,
  LaneSizes: LANE_SIZES,
  Reruns: RERUN_CAUSES.length,
  Fallbacks: FALLBACK_CAUSES.length,
  Replacements: REPLACEMENT_REASONS.length,
  Pins: PIN_REASONS.length,
  QueryTimes: TIMES.buckets,
  WaitTimes: TIMES.buckets,
});

export const StatementCell = layOut({
  Calls: 1,
  Ms: 1,
  LaneCalls: 1,
  ReplicaCalls: 1,
  NotBatched: NOT_BATCHED_REASONS.length,
  Pins: PIN_REASONS.length,
});
