import type { Pool } from '../../pool/pool.js';
import { RequiredLsn } from '../../session/required-lsn.js';
import type { Session } from '../../session/session.js';
import { type FallbackCause, PoolCell } from '../../stats/counters.js';
import { laterLsn } from '../../wire/lsn.js';
import type { Read, ReadObserver } from '../read.js';
import type { LsnTracker } from './lsn-tracker.js';
import type { LsnWaiter } from './lsn-wait-queue.js';
import type { Monitor } from './monitor.js';
import type { Replica } from './replica.js';
import type { Topology } from './topology.js';

/** A replica that is too far behind to wait for is still asked this often, so that its return is noticed. */
const RECHECK_MS = 20;

export interface Chooser {
  /** The pool on the primary. */
  readonly pool: Pool;
  readonly topology: Topology;
  readonly lsnTracker: LsnTracker;
  readonly replicas: readonly Replica[];
  onPrimaryChosen(read: Read, cause: FallbackCause): void;
}

/**
 * Finds the least busy replica that has the position that a read requires, waiting for one if that looks worthwhile.
 *
 * Any replica but the one that the client read from last must also have all that the client can have seen there.
 * That takes questions and a little time, so the client moves only where it is clearly better off.
 *
 * A read that gets no server there in time is offered to each other replica that has one to spare, and then to the primary.
 */
export class ReplicaChoice implements LsnWaiter, ReadObserver {
  /** Fixed when the read came, so that it does not chase later writes. */
  readonly required = new RequiredLsn();
  private chosen: Replica | undefined;
  /** The replicas on which it has waited for a server in vain. */
  private full: readonly Replica[] | undefined;

  constructor(
    private readonly chooser: Chooser,
    private readonly read: Read,
    readonly timeoutMs: number,
  ) {}

  attempt(expired: boolean, wanted: Set<Monitor>): boolean {
    const { chooser, read, full } = this;
    if (read.client === undefined) return true;
    const { clock, primary } = chooser.topology;
    const { seen, seenOn } = read.session.requiredLsns;
    const [lsn, floor] = [clock.resolve(this.required), clock.resolve(seen)];
    const nowMs = chooser.pool.runtime.now();
    let best: Replica | undefined;
    let awaited: Replica | undefined;
    let cause: FallbackCause = 'unavailable';

    for (const replica of chooser.replicas) {
      if (full !== undefined && (full.includes(replica) || replica.pool.spare === 0)) continue;
      if (replica.refuses(read)) continue;
      const { monitor } = replica;
      const position = replica.position(nowMs);
      const least = monitor.run === seenOn ? 0n : floor;
      const needed = lsn === undefined || least === undefined ? undefined : laterLsn(lsn, least);
      const known = needed !== undefined;
      const verdict = position === undefined ? 'same' : replica.comparison.judge(read, nowMs);
      if (verdict === 'different' && cause === 'unavailable') cause = 'settings';
      if (verdict === 'different' || verdict === 'unknown') continue;
      if (position !== undefined) cause = 'behind';
      if (verdict === 'awaited') {
        if (replica.isPromising(needed, nowMs)) awaited ??= replica;
      } else if (known && position !== undefined && position >= needed) {
        if (best === undefined || isLessBusy(replica, best)) best = replica;
      } else if (replica.isPromising(needed, nowMs)) {
        if (awaited === undefined || isLessBusy(replica, awaited)) awaited = replica;
        if (!expired) wanted.add(monitor);
        if (!expired && !known) wanted.add(primary);
        if (expired && known && position !== undefined && full === undefined) replica.onMissed(needed);
      } else if (monitor.status?.standby && nowMs - monitor.askedAtMs > RECHECK_MS) {
        monitor.ask();
        if (!known) primary.ask();
      }
    }

    if (!expired && awaited !== undefined && (best === undefined || best.load > 2 * awaited.load + 1))
      return false;
    this.chosen = best;
    if (best === undefined) {
      chooser.onPrimaryChosen(read, full === undefined ? cause : 'busy');
    } else {
      read.observer = this;
      best.add(read);
    }
    return true;
  }

  onWaitedInVain(): void {
    this.full = [...(this.full ?? []), this.chosen as Replica];
    this.attempt(true, new Set());
  }

  onAnswered(session: Session): void {
    this.chosen?.pool.meter.add(PoolCell.ReplicaReads);
    this.chooser.lsnTracker.onRead(session, this.chosen?.monitor);
  }

  onDeclined(): void {
    this.chooser.pool.meter.fallback('failed');
  }
}

/** Equals take turns. */
function isLessBusy(one: Replica, other: Replica): boolean {
  return one.load === other.load ? one.chosenAt < other.chosenAt : one.load < other.load;
}
