/**
 * Decides whether a waiter may have a server that is free.
 *
 * A server cannot be taken back, and no one knows how long a statement will keep it: one that has always been quick may
 * meet a lock. So the last servers are kept for active groups that have next to none, whatever the others want them for.
 * Within a group that would waste servers all the time, so there only statements that are known to be slow are held back.
 */

import type { Runtime } from '../../io/runtime.js';
import { type Claim, compareStandings, NO_STANDING, type Standing } from '../claims.js';
import type { PoolSpec } from '../pool-spec.js';
import type { SharedLimit } from '../shared-limit.js';
import { type Group, Holder, type Ticket } from './group.js';
import type { Groups } from './groups.js';
import type { Occupancy } from './occupancy.js';

/** A smaller pool keeps no server, since it would then do little else. */
const MIN_KEEPING_SIZE = 3;
const KEPT_FRACTION = 0.1;
/** How long one that is first in its line can be passed over, where it is only for the sake of an expectation or a share. */
export const MAX_PASSED_OVER_MS = 5_000;
/** In its place, for a waiter whose group's share has all gone to long holders. */
const MAX_STALLED_MS = 25;
/** A place is left to a waiter elsewhere who has waited this much longer, or whoever freed it would always have it again. */
const DEFERENCE = { factor: 1.25, ms: 20 };

/** Why a waiter is held back. The console shows these. */
export type Restraint =
  | "its user's max_servers"
  | "its application's max_servers"
  | 'a server that is not kept for other groups'
  | 'a server that is not kept for quick statements';

/** Servers that are not held yet, and are to be counted as if they were. */
export interface Promised {
  readonly total: number;
  to(group: Group): number;
}

export const NONE_PROMISED: Promised = { total: 0, to: () => 0 };

export class Admission {
  constructor(
    private readonly runtime: Runtime,
    private readonly spec: PoolSpec,
    private readonly groups: Groups,
  ) {}

  restraintOn(ticket: Ticket, waitedMs: number, promised = NONE_PROMISED): Restraint | undefined {
    const { group, exempt } = ticket;
    const { fairSharing, reservePoolTimeoutMs } = this.runtime.config;
    for (const { of, max, tally } of group.caps) {
      const allowed = exempt ? max + 1 : max - placesLeft(tally, group, waitedMs);
      if (tally.used + promised.to(group) >= allowed) return `its ${of}'s max_servers`;
    }
    // A session keeps its server for good, so one that was kept from it would be a smaller pool and no more.
    if (!fairSharing || this.spec.mode === 'session') return undefined;
    // Each client of a mixed group counts as a group that has no server.
    if (exempt || group.mixed) return undefined;
    const { size, reserveSize, databaseCap } = this.spec.limits;
    const reserve = reservePoolTimeoutMs > 0 && waitedMs >= reservePoolTimeoutMs ? reserveSize : 0;
    return (
      this.keptUnder(this.groups.ofPool, size + reserve, ticket, waitedMs, promised) ??
      this.keptUnder(this.groups.ofDatabase, databaseCap, ticket, waitedMs, promised)
    );
  }

  /** How a group stands against those of other pools and workers, if it had one more server than now and `coming`. */
  standingOf(group: Group | undefined, ticket?: Ticket, coming = 0): Standing {
    const { runtime, groups } = this;
    if (group === undefined || group === groups.own || group.mixed || !runtime.config.fairSharing)
      return NO_STANDING;
    const held = group.tally.used + coming;
    const blocked = ticket?.pace === 'quick' && group.holders(Holder.Slow) >= held;
    if (held === 0 || blocked || (ticket?.line && coming === 0 && isOverdue(ticket, runtime.now())))
      return NO_STANDING;
    return { group: group.tally.counters.slot, load: Math.ceil((1000 * (held + 1)) / group.share) };
  }

  /** Whether the one server that is not kept is left to another pool or worker. */
  private defers({ claims }: Occupancy, ticket: Ticket, waitedMs: number, coming: number): boolean {
    const rival = claims.rival(this.groups);
    if (rival === undefined) return false;
    const order = compareStandings(rival, this.standingOf(ticket.group, ticket, coming));
    return order < 0 || (order === 0 && hasWaitedLonger(rival, waitedMs));
  }

  private keptUnder(
    occupancy: Occupancy,
    size: number,
    ticket: Ticket,
    waitedMs: number,
    promised: Promised,
  ): Restraint | undefined {
    if (size < MIN_KEEPING_SIZE || size === Number.POSITIVE_INFINITY) return undefined;
    const { group, pace } = ticket;
    const kept = Math.ceil(KEPT_FRACTION * size);
    const owed = Math.max(0, kept - occupancy.fewestBeside(group.tally));
    if (owed === 0 && pace !== 'slow') return undefined;
    const coming = promised.to(group);
    const held = group.tally.used + coming;
    if (held + placesLeft(group.tally, group, waitedMs) < kept) return undefined;
    const free = occupancy.free(size) - promised.total;
    if (
      owed > 0 &&
      free <= owed + (free === owed + 1 && this.defers(occupancy, ticket, waitedMs, coming) ? 1 : 0) &&
      (coming > 0 || !(isStalled(ticket) || mayAwaitItself(group, waitedMs, free)))
    )
      return 'a server that is not kept for other groups';
    return pace === 'slow' && free <= owed + 1 && wouldBlockQuick(ticket, waitedMs, coming)
      ? 'a server that is not kept for quick statements'
      : undefined;
  }
}

/**
 * Whether all that a waiter's group has is in the hands of long holders, and the waiter is unlike them. It then counts as
 * one whose group has nothing, or clients that are pinned would shut out the rest of their application.
 */
function isStalled({ group, shape, pace }: Ticket): boolean {
  const long = group.holders(Holder.Long);
  if (long === 0 || long < group.tally.used || group.longShapes.has(shape)) return false;
  return group.holders(pace === 'quick' ? Holder.Surprising : Holder.Running) === 0;
}

/**
 * Whether the group's holders may be waiting for its waiters, as pg_dump's leader does for its jobs, so that to keep the last
 * servers from it would be a deadlock. A crowd beyond one for each such holder and each free server is only a queue.
 */
function mayAwaitItself(group: Group, waitedMs: number, free: number): boolean {
  if (waitedMs < MAX_PASSED_OVER_MS) return false;
  const dormant = group.holders(Holder.Dormant);
  return dormant > 0 && group.waitingEverywhere <= dormant + free;
}

/** For a slow waiter, and the last server that its group can have. */
function wouldBlockQuick({ group, shape }: Ticket, waitedMs: number, coming: number): boolean {
  if (group.holders(Holder.Slow) < group.tally.used || group.holders(Holder.Running) + coming === 0)
    return false;
  const patient = waitedMs < MAX_PASSED_OVER_MS;
  if (group.hasQuickClients) return patient || group.longShapes.has(shape);
  // One more behind the same lock would gain nothing, and quick statements may yet come.
  return patient && shape?.waits === 'for a session lock' && group.holders(Holder.Locking) + coming > 0;
}

/** However much of its share a group has had, it does not starve. */
export function isOverdue(ticket: Ticket, nowMs: number): boolean {
  const passedOverMs = nowMs - Math.max(ticket.group.grantedAtMs, ticket.sinceMs);
  return passedOverMs >= MAX_PASSED_OVER_MS || (passedOverMs >= MAX_STALLED_MS && isStalled(ticket));
}

/** How many places under a count a group leaves to waiters elsewhere. */
function placesLeft(tally: SharedLimit, group: Group, waitedMs: number): number {
  return hasWaitedLonger(tally.claims.rival(group), waitedMs) ? 1 : 0;
}

function hasWaitedLonger(rival: Claim | undefined, waitedMs: number): boolean {
  return rival !== undefined && rival.urgency > DEFERENCE.factor * waitedMs + DEFERENCE.ms;
}
