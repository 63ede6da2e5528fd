import { RequiredLsn } from '../../session/required-lsn.js';
import type { Session } from '../../session/session.js';
import type { FallbackCause } from '../../stats/counters.js';
import { laterLsn } from '../../wire/lsn.js';
import type { Read } from '../read.js';
import type { LsnWaiter } from './lsn-wait-queue.js';
import type { Monitor } from './monitor.js';
import type { Replica } from './replica.js';
import type { Topology } from './topology.js';

/** A replica that is too far behind to wait for is still asked this often, so that its return is noticed. */
const RECHECK_MS = 20;

export interface Chooser {
  readonly topology: Topology;
  readonly replicas: readonly Replica[];
  now(): number;
  onReplicaChosen(read: Read, replica: Replica): void;
  onPrimaryChosen(read: Read, cause: FallbackCause): void;
}

/**
 * Finds the least busy replica that has the position that a read requires, waiting for one if that looks worthwhile.
 *
 * Any replica but the one that the client read from last must also have all that the client can have seen there.
 * That takes questions and a little time, so the client moves only where it is clearly better off.
 */
export class ReplicaChoice implements LsnWaiter {
  /** Fixed when the read came, so that it does not chase later writes. */
  readonly required = new RequiredLsn();

  constructor(
    private readonly chooser: Chooser,
    private readonly read: Read,
    private readonly session: Session,
    readonly timeoutMs: number,
  ) {}

  attempt(expired: boolean, wanted: Set<Monitor>): boolean {
    const { chooser, read } = this;
    if (read.client === undefined) return true;
    const { clock, primary } = chooser.topology;
    const { seen, seenOn } = this.session.requiredLsns;
    const [lsn, floor] = [clock.resolve(this.required), clock.resolve(seen)];
    const nowMs = chooser.now();
    let best: Replica | undefined;
    let awaited: Replica | undefined;
    let cause: FallbackCause = 'unavailable';

    for (const replica of chooser.replicas) {
      const { monitor } = replica;
      const position = replica.position(nowMs);
      const least = monitor.run === seenOn ? 0n : floor;
      const known = lsn !== undefined && least !== undefined;
      const verdict = position === undefined ? 'same' : replica.comparison.judge(read, nowMs);
      if (verdict === 'different' && cause === 'unavailable') cause = 'settings';
      if (verdict === 'different' || verdict === 'unknown') continue;
      if (position !== undefined) cause = 'behind';
      if (verdict === 'awaited') {
        if (replica.isPromising(nowMs)) awaited ??= replica;
      } else if (known && position !== undefined && position >= lsn && position >= least) {
        if (best === undefined || isLessBusy(replica, best)) best = replica;
      } else if (replica.isPromising(nowMs)) {
        if (awaited === undefined || isLessBusy(replica, awaited)) awaited = replica;
        if (!expired) wanted.add(monitor);
        if (!expired && !known) wanted.add(primary);
        if (expired && known && position !== undefined) monitor.lag.missed = laterLsn(lsn, least);
      } else if (monitor.status?.standby && nowMs - monitor.askedAtMs > RECHECK_MS) {
        monitor.ask();
        if (!known) primary.ask();
      }
    }

    if (!expired && awaited !== undefined && (best === undefined || best.load > 2 * awaited.load + 1))
      return false;
    if (best !== undefined) chooser.onReplicaChosen(read, best);
    else chooser.onPrimaryChosen(read, cause);
    return true;
  }
}

/** Equals take turns. */
function isLessBusy(one: Replica, other: Replica): boolean {
  return one.load === other.load ? one.chosenAt < other.chosenAt : one.load < other.load;
}
