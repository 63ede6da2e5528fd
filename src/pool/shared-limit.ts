import { PIN_REASONS, type PinReason } from '../stats/counters.js';
import type { SharedCounters, SharedCounterTable } from '../stats/shared-counters.js';
import { CLAIM_WORDS, Claims } from './claims.js';

/** Of each worker's own. */
const Word = {
  Held: 0,
  Staying: 1,
  Ceiling: 2,
  Open: 3,
  Pinned: 4,
  Claims: 5,
  Pins: 5 + CLAIM_WORDS,
} as const;
/** Those from here on are for sharing/. */
export const FIRST_FREE_WORD: number = Word.Pins + PIN_REASONS.length;

/** A count that is held under a cap across the workers, and this worker's share of it. */
export class SharedLimit {
  readonly claims: Claims;

  constructor(
    readonly counters: SharedCounters,
    private readonly onClose: () => void = () => counters.close(),
  ) {
    this.claims = new Claims(counters, Word.Claims);
  }

  get used(): number {
    return this.counters.sum(Word.Held);
  }

  /**
   * How many will be used once those that are closing have closed. Servers are closed on its account, so it is a word of its
   * own: a difference of two could be read while another worker has changed only one.
   */
  get staying(): number {
    return this.counters.sum(Word.Staying);
  }

  /** How many servers have logged in, and are not closing. */
  get open(): number {
    return this.counters.sum(Word.Open);
  }

  get openElsewhere(): number {
    return this.open - Atomics.load(this.counters.own, Word.Open);
  }

  /**
   * Leaves `reserved` for others. Each worker counts itself in before it looks, so two that reach for the last one
   * cannot both get it. Both may fail, and must try again.
   */
  take(limit: number, reserved = 0): boolean {
    if (this.used + reserved >= limit) return false;
    Atomics.add(this.counters.own, Word.Held, 1);
    if (this.used <= limit) return true;
    this.give();
    return false;
  }

  /** Lowers the cap for all workers, until it is called with 0. */
  setCeiling(ceiling: number): void {
    Atomics.store(this.counters.own, Word.Ceiling, ceiling);
  }

  lowered(limit: number): number {
    let least = limit;
    for (let worker = 0; worker < this.counters.workers; worker++)
      least = Math.min(least, this.counters.of(worker, Word.Ceiling) || least);
    return least;
  }

  /** `used`, of the limit whose counters have this slot. */
  usedAt(slot: number): number {
    return this.counters.table.sumAt(slot, Word.Held);
  }

  /** Counts them whatever the cap. */
  add(count: number): void {
    Atomics.add(this.counters.own, Word.Held, count);
  }

  give(count = 1): void {
    Atomics.sub(this.counters.own, Word.Held, count);
  }

  addOpen(count: number): void {
    Atomics.add(this.counters.own, Word.Open, count);
  }

  addStaying(count: number): void {
    Atomics.add(this.counters.own, Word.Staying, count);
  }

  /** One of the servers was pinned for these reasons, and is now for those. */
  notePins(before: readonly PinReason[], after: readonly PinReason[]): void {
    const { own } = this.counters;
    Atomics.add(own, Word.Pinned, Math.sign(after.length) - Math.sign(before.length));
    for (const reason of before) Atomics.sub(own, Word.Pins + PIN_REASONS.indexOf(reason), 1);
    for (const reason of after) Atomics.add(own, Word.Pins + PIN_REASONS.indexOf(reason), 1);
  }

  /** How many servers are pinned, and how many for each reason. One server may have several. */
  pins(): { readonly pinned: number; readonly pins: Readonly<Record<string, number>> } {
    const counts = PIN_REASONS.map((reason, at) => [reason, this.counters.sum(Word.Pins + at)] as const);
    return {
      pinned: this.counters.sum(Word.Pinned),
      pins: Object.fromEntries(counts.filter(([, n]) => n > 0)),
    };
  }

  close(): void {
    this.onClose();
  }
}

/** Which caps a server counts toward. Its host is empty on the primary, and `name` is `pool` if it is part of a pool's size. */
export type Place = readonly [name: string, database: string, user: string, host: string, port: number];

export interface PlaceHolder {
  readonly place: Place;
  readonly held: number;
}

/** Another process's say in the caps, once it has taken over from this one. */
export interface Allowance {
  /** If it does not allow one more server yet, it asks for one. */
  allows(holder: PlaceHolder, urgency: number): boolean;
  onTaken(holder: PlaceHolder): void;
  onGivenBack(): void;
  /** How urgently the other process wants the holder's places. */
  contention(holder: PlaceHolder): number;
}

/** A worker's shared limits, by name. Each `open` must have its `close`. */
export class SharedLimits {
  readonly holders = new Set<PlaceHolder>();
  allowance: Allowance | undefined = undefined;
  private readonly opened = new Map<string, { readonly sharedLimit: SharedLimit; users: number }>();

  constructor(private readonly counterTable: SharedCounterTable) {}

  open(...name: string[]): SharedLimit {
    const key = name.join('\0');
    const entry = this.opened.get(key) ?? this.create(key, this.counterTable.open(name));
    entry.users++;
    return entry.sharedLimit;
  }

  private create(
    key: string,
    counters: SharedCounters,
  ): { readonly sharedLimit: SharedLimit; users: number } {
    const entry = {
      users: 0,
      sharedLimit: new SharedLimit(counters, () => {
        if (--entry.users > 0) return;
        this.opened.delete(key);
        counters.close();
      }),
    };
    this.opened.set(key, entry);
    return entry;
  }
}
