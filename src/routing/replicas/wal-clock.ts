import type { RequiredLsn } from '../../session/required-lsn.js';
import type { Lsn } from '../../wire/lsn.js';

/** An older moment is given the oldest position that is left, which can only be later than its own. */
const REMEMBERED_MOMENTS = 1_024;

/**
 * The primary's log as a clock.
 *
 * A moment is the number of the next time that the primary is asked for its position. The answer covers every commit
 * before that moment. So noting a write costs nothing, and one question serves all who need it.
 *
 * The log may end in records of open transactions, which no replica is sent until something else flushes them. While the
 * primary's snapshot stays the same, nothing has committed, and so the first position given with it covers all that is visible.
 *
 * A generation is one run of one primary. A position from an earlier one says nothing about this one's log, so it
 * stands for the first moment of this generation.
 */
export class WalClock {
  private generation = 0;
  private asked = 0;
  private answered = 0;
  private firstMoment = 1;
  private readonly positions: Record<RequiredLsn['covers'], Lsn[]> = {
    'visible commits': [],
    'logged commits': [],
  };
  private snapshot: string | undefined;
  private snapshotPosition: Lsn = 0n;

  get now(): number {
    return this.asked + 1;
  }

  /** Returns the moment that the answer will be for. Only one question is under way at a time. */
  ask(): number {
    return ++this.asked;
  }

  /** `snapshot` was taken before the position was read. */
  answer(moment: number, position: Lsn, snapshot?: string): void {
    if (moment < this.firstMoment) return;
    if (snapshot === undefined || snapshot !== this.snapshot) this.snapshotPosition = position;
    this.snapshot = snapshot;
    this.positions['visible commits'][moment % REMEMBERED_MOMENTS] = this.snapshotPosition;
    this.positions['logged commits'][moment % REMEMBERED_MOMENTS] = position;
    this.answered = moment;
  }

  beginGeneration(): void {
    this.generation++;
    this.firstMoment = this.now;
    this.snapshot = undefined;
  }

  /** Raises `required` to a position of the current generation, unless it is past that. */
  raise(required: RequiredLsn, lsn: Lsn): void {
    this.update(required);
    if (lsn > required.lsn) required.lsn = lsn;
  }

  /** Raises `required` to `other`, unless it is past that. */
  absorb(required: RequiredLsn, other: RequiredLsn): void {
    this.update(other);
    this.raise(required, other.lsn);
    required.moment = Math.max(required.moment, other.moment);
  }

  /** Returns undefined while that takes an answer which the primary has yet to give. */
  resolve(required: RequiredLsn): Lsn | undefined {
    this.update(required);
    return required.moment === 0 ? required.lsn : undefined;
  }

  private update(required: RequiredLsn): void {
    if (required.generation !== this.generation) {
      if (required.lsn > 0n) required.moment = Math.max(required.moment, this.firstMoment);
      required.lsn = 0n;
      required.generation = this.generation;
    }
    if (required.moment === 0) return;
    const moment = Math.max(required.moment, this.firstMoment, this.answered - REMEMBERED_MOMENTS + 1);
    if (moment > this.answered) return;
    const position = this.positions[required.covers][moment % REMEMBERED_MOMENTS] as Lsn;
    if (position > required.lsn) required.lsn = position;
    required.moment = 0;
  }
}
