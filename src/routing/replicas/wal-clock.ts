import type { RequiredLsn } from '../../session/required-lsn.js';
import type { Lsn } from '../../wire/lsn.js';

/** An older moment is given the oldest position that is left, which can only be later than its own. */
const REMEMBERED_MOMENTS = 1_024;

/**
 * The primary's log as a clock.
 *
 * A moment is the number of the next time that the primary is asked for its position. The answer covers every commit
 * before that moment. So marking a write costs nothing, and one question serves all who need it.
 *
 * An era is one run of one primary. A position from an earlier era says nothing about this one's log, so it stands for
 * the first moment of this era.
 */
export class WalClock {
  private era = 0;
  private asked = 0;
  private answered = 0;
  private firstMoment = 1;
  private readonly positions: Lsn[] = [];

  get now(): number {
    return this.asked + 1;
  }

  /** Returns the moment that the answer will be for. Only one question is under way at a time. */
  ask(): number {
    return ++this.asked;
  }

  answer(moment: number, position: Lsn): void {
    if (moment < this.firstMoment) return;
    this.positions[moment % REMEMBERED_MOMENTS] = position;
    this.answered = moment;
  }

  beginEra(): void {
    this.era++;
    this.firstMoment = this.now;
  }

  /** Moves a mark to a position of the current era, unless it is past that. */
  raise(mark: RequiredLsn, lsn: Lsn): void {
    this.update(mark);
    if (lsn > mark.lsn) mark.lsn = lsn;
  }

  /** Moves a mark to another, unless it is past that. */
  absorb(mark: RequiredLsn, other: RequiredLsn): void {
    this.update(other);
    this.raise(mark, other.lsn);
    mark.moment = Math.max(mark.moment, other.moment);
  }

  /** Returns undefined while that takes an answer which the primary has yet to give. */
  resolve(mark: RequiredLsn): Lsn | undefined {
    this.update(mark);
    return mark.moment === 0 ? mark.lsn : undefined;
  }

  private update(mark: RequiredLsn): void {
    if (mark.era !== this.era) {
      if (mark.lsn > 0n) mark.moment = Math.max(mark.moment, this.firstMoment);
      mark.lsn = 0n;
      mark.era = this.era;
    }
    if (mark.moment === 0) return;
    const moment = Math.max(mark.moment, this.firstMoment, this.answered - REMEMBERED_MOMENTS + 1);
    if (moment > this.answered) return;
    const position = this.positions[moment % REMEMBERED_MOMENTS] as Lsn;
    if (position > mark.lsn) mark.lsn = position;
    mark.moment = 0;
  }
}
