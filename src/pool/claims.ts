import type { SharedCounters } from '../stats/shared-counters.js';

const Word = { Urgency: 0, Group: 1, Load: 2 } as const;
export const CLAIM_WORDS = 3;
const MAX_WORD = 2 ** 30;

/** Which group wants a place, and how much it would then have for its share. */
export interface Standing {
  readonly group: number;
  readonly load: number;
}

export interface Claim extends Standing {
  readonly urgency: number;
}

/** That of a waiter whom no share holds back. */
export const NO_STANDING: Standing = { group: 0, load: 0 };

/** Below 0 if the first has the better right to a place, and 0 if it is for their waits to decide. */
export function compareStandings(one: Standing, other: Standing): number {
  return one.group === other.group ? 0 : one.load - other.load;
}

export function stronger(one: Claim | undefined, other: Claim | undefined): Claim | undefined {
  if (one === undefined || other === undefined) return one ?? other;
  return (compareStandings(one, other) || other.urgency - one.urgency) <= 0 ? one : other;
}

/** Who wants the next place under a cap. Each worker shows the others the strongest claim of its own. */
export class Claims {
  private readonly own = new Map<object, Claim>();

  constructor(
    private readonly counters: SharedCounters,
    private readonly firstWord: number,
  ) {}

  /** An urgency of 0 withdraws the claim. */
  set(claimant: object, urgency: number, standing: Standing = NO_STANDING): void {
    if (urgency > 0) this.own.set(claimant, { ...standing, urgency });
    else if (!this.own.delete(claimant)) return;
    const best = [...this.own.values()].reduce(stronger, undefined);
    const store = (word: number, value = 0): void =>
      void Atomics.store(this.counters.own, this.firstWord + word, Math.min(Math.ceil(value), MAX_WORD));
    store(Word.Group, best?.group);
    store(Word.Load, best?.load);
    store(Word.Urgency, best?.urgency);
  }

  /** The strongest claim of anyone else. */
  rival(claimant: object): Claim | undefined {
    const { counters, firstWord, own } = this;
    let best: Claim | undefined;
    for (let worker = 0; worker < counters.workers; worker++) {
      const urgency = worker === counters.worker ? 0 : counters.of(worker, firstWord + Word.Urgency);
      if (urgency === 0) continue;
      const group = counters.of(worker, firstWord + Word.Group);
      best = stronger(best, { urgency, group, load: counters.of(worker, firstWord + Word.Load) });
    }
    if (own.size > 0) for (const [other, claim] of own) if (other !== claimant) best = stronger(best, claim);
    return best;
  }
}
