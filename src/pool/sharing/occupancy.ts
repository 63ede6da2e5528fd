import { Claims } from '../claims.js';
import { FIRST_FREE_WORD, type SharedLimit } from '../shared-limit.js';

/** Of its active groups, each worker names this many to the others: those that hold the fewest servers. */
const NAMED_GROUPS = 8;
const Word = {
  InUse: FIRST_FREE_WORD,
  Groups: FIRST_FREE_WORD + 1,
  Claims: FIRST_FREE_WORD + 1 + NAMED_GROUPS,
} as const;

const occupancies = new WeakMap<SharedLimit, Occupancy>();

/** How the servers under one cap, a pool's or a database's, are used on all workers. A group is known by its tally. */
export class Occupancy {
  /** Of the pools whose waiters are kept from the last servers. */
  readonly claims: Claims;
  private readonly active = new Map<object, SharedLimit>();
  private namedAtMs = 0;

  private constructor(readonly limit: SharedLimit) {
    this.claims = new Claims(limit.counters, Word.Claims);
  }

  static of(limit: SharedLimit): Occupancy {
    const occupancy = occupancies.get(limit) ?? new Occupancy(limit);
    occupancies.set(limit, occupancy);
    return occupancy;
  }

  /** How many of `size` places no one is using. Servers of the reserve are places too. */
  free(size: number): number {
    return Math.max(this.limit.lowered(size), this.limit.open) - this.limit.counters.sum(Word.InUse);
  }

  addInUse(count: number): void {
    Atomics.add(this.limit.counters.own, Word.InUse, count);
  }

  /** The fewest servers that any other active group holds now. It is infinite for a lone group. */
  fewestBeside({ counters: { slot: own } }: SharedLimit): number {
    const { limit } = this;
    let fewest = Number.POSITIVE_INFINITY;
    for (let worker = 0; worker < limit.counters.workers; worker++) {
      for (let at = 0; at < NAMED_GROUPS; at++) {
        const slot = limit.counters.of(worker, Word.Groups + at);
        if (slot === 0) break;
        if (slot !== own) fewest = Math.min(fewest, limit.usedAt(slot));
      }
    }
    return fewest;
  }

  join(group: object, tally: SharedLimit): void {
    if (this.active.set(group, tally).size <= NAMED_GROUPS) this.name();
  }

  leave(group: object): void {
    if (this.active.delete(group) && this.active.size <= NAMED_GROUPS) this.name();
  }

  /** Every pool under the cap calls this. */
  tick(nowMs: number): void {
    if (this.active.size <= NAMED_GROUPS || nowMs === this.namedAtMs) return;
    this.namedAtMs = nowMs;
    this.name();
  }

  private name(): void {
    const groups = Array.from(this.active.values(), ({ used, counters: { slot } }) => ({ used, slot }));
    groups.sort((one, other) => one.used - other.used);
    for (let at = 0; at < NAMED_GROUPS; at++)
      Atomics.store(this.limit.counters.own, Word.Groups + at, groups[at]?.slot ?? 0);
  }
}
