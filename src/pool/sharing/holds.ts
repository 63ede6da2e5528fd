import type { Server } from '../../server/server.js';
import { workOn } from '../../server/work.js';
import type { Shape } from '../../sql/analysis.js';
import { MAX_PASSED_OVER_MS } from './admission.js';
import { type Group, Holder, type Pace, type Ticket } from './group.js';
import type { Groups } from './groups.js';

/** Whoever has had a server for this long is a long holder. */
const LONG_MS = 250;

const [LONG, SLOW, RUNNING, SURPRISING, LOCKING, DORMANT] = [
  1 << Holder.Long,
  1 << Holder.Slow,
  1 << Holder.Running,
  1 << Holder.Surprising,
  1 << Holder.Locking,
  1 << Holder.Dormant,
];

/** Who has a server. Each server keeps one record for life, so that a grant allocates nothing. */
export class Hold {
  /** Undefined while no one has it. */
  group: Group | undefined = undefined;
  /** The waiter's own, which tells more than the group's names where there are too many groups. */
  key: string | undefined = undefined;
  /** Those who share its time, where it serves several groups. */
  keys: readonly (string | undefined)[] | undefined = undefined;
  shape: Shape | undefined = undefined;
  /** Whether it began with a BEGIN. */
  block = false;
  /** What was expected of it. */
  pace: Pace = 'unknown';
  sinceMs = 0;
  kinds = 0;
  /** Whether the statement that it began with has itself run for long. */
  ranLong = false;
}

/** Charges the time of a pool's servers to groups, and learns from it which statements are quick. */
export class Holds implements Iterable<[Server, Hold]> {
  private readonly byServer = new Map<Server, Hold>();

  constructor(private readonly groups: Groups) {}

  [Symbol.iterator](): Iterator<[Server, Hold]> {
    return this.byServer.entries();
  }

  has(server: Server): boolean {
    return this.byServer.get(server)?.group !== undefined;
  }

  /** This ends the hold of whoever had the server. */
  begin(server: Server, ticket: Ticket, nowMs: number): void {
    const { group, waiter } = ticket;
    let hold = this.byServer.get(server);
    if (hold === undefined) {
      hold = new Hold();
      this.byServer.set(server, hold);
    }
    this.finish(hold, nowMs);
    hold.group = group;
    hold.key = waiter.group;
    hold.block = ticket.block;
    hold.keys = waiter.groups;
    hold.sinceMs = nowMs;
    hold.ranLong = false;
    this.count(group, 1, nowMs);
    expect(hold, ticket);
  }

  /** Its holder's ticket has been given another statement. */
  revise(server: Server, ticket: Ticket): void {
    const hold = this.byServer.get(server);
    if (hold?.group === ticket.group) expect(hold, ticket);
  }

  /** Returns the group that had it, if any did. */
  end(server: Server, nowMs: number): Group | undefined {
    const hold = this.byServer.get(server);
    const group = hold?.group;
    if (hold === undefined || group === undefined) return undefined;
    const quick = nowMs - hold.sinceMs < LONG_MS;
    if (!hold.ranLong && (hold.pace !== 'quick' || !quick))
      group.learn(hold.shape, quick ? 'quick' : 'unknown');
    this.finish(hold, nowMs);
    return group;
  }

  /** Its backend has gone. */
  forget(server: Server, nowMs: number): void {
    const hold = this.byServer.get(server);
    if (hold !== undefined) this.finish(hold, nowMs);
    this.byServer.delete(server);
  }

  tick(nowMs: number): void {
    for (const [server, hold] of this.byServer) {
      const { group, shape, pace } = hold;
      const long = nowMs - hold.sinceMs >= LONG_MS;
      if (group === undefined || group === this.groups.own || (!long && hold.kinds === 0)) continue;
      const { state, sinceMs } = workOn(server, hold.sinceMs);
      const running = state === 'active';
      const stuck = running && nowMs - sinceMs >= LONG_MS;
      classify(
        hold,
        SLOW |
          (long ? LONG : 0) |
          (running ? RUNNING | (hold.kinds & LOCKING) : 0) |
          (stuck && pace === 'quick' ? SURPRISING : 0) |
          (!running && nowMs - sinceMs >= MAX_PASSED_OVER_MS ? DORMANT : 0),
      );
      // That a block has left a pin says nothing of other blocks.
      if (long && (state !== 'pinned' || !hold.block)) group.longShapes.add(shape);
      if (!stuck || hold.ranLong || (server.stopwatch.running && server.stopwatch.statement !== shape))
        continue;
      hold.ranLong = true;
      group.learn(shape, 'slow');
    }
    for (const { longShapes } of this.groups) longShapes.publish();
  }

  private finish(hold: Hold, nowMs: number): void {
    const { group, keys } = hold;
    if (group === undefined) return;
    const heldMs = nowMs - hold.sinceMs;
    classify(hold, 0);
    this.count(group, -1, nowMs);
    group.onHoldEnded(heldMs);
    if (keys !== undefined) for (const key of keys) this.groups.touch(key, nowMs).spend(heldMs / keys.length);
    hold.group = undefined;
  }

  private count(group: Group, change: number, nowMs: number): void {
    group.addHeld(change, nowMs);
    this.groups.ofPool.addInUse(change);
    this.groups.ofDatabase.addInUse(change);
  }
}

function expect(hold: Hold, { shape, pace }: Ticket): void {
  hold.shape = shape;
  hold.pace = pace;
  if (pace === 'slow')
    classify(hold, hold.kinds | SLOW | RUNNING | (shape?.waits === 'for a session lock' ? LOCKING : 0));
}

function classify(hold: Hold, kinds: number): void {
  hold.group?.recount(hold.kinds, kinds);
  hold.kinds = kinds;
}
