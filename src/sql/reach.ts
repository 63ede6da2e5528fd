import type { Basis } from './analysis.js';
import { EVERYTHING, type Key, type Tag } from './catalog-keys.js';
import type { Footprint } from './footprint.js';
import type { Invalidations, Validity } from './invalidations.js';
import { Dependencies } from './versions.js';

/** The date of what was stale when it was read, or has not been read at all. */
export const NEVER_VALID = -1;

/** All that one use of a name leads to. With a schema for each tenant, that is thousands of objects. */
export class Reach {
  readonly dependencies = new Dependencies();
  /** Of the entries that it was made from. */
  keys: readonly Key[] = [];
  tags: readonly Tag[] = [];
  readAt = NEVER_VALID;
  /** For a call, the settings that it sets before it does anything else. */
  namesSetFirst: readonly string[] = [];
  private validity: Validity = 'stale';
  private checkedAt = NEVER_VALID;

  constructor(readonly sum: Footprint) {}

  validityIn(invalidations: Invalidations): Validity {
    const { now } = invalidations;
    if (this.checkedAt !== now) this.validity = invalidations.validityOf(this.readAt, this.tags);
    this.checkedAt = now;
    return this.validity;
  }
}

/** The one implementation of `Basis`. */
export class ReachSet implements Basis {
  suspect = false;
  private validity: Validity = 'stale';
  private checkedAt = NEVER_VALID;
  private sum: Dependencies | undefined;

  constructor(
    readonly reaches: readonly Reach[],
    private readonly invalidations: Invalidations,
  ) {}

  get keys(): Key[] {
    return this.reaches.flatMap(({ keys }) => keys);
  }

  get holds(): boolean {
    return this.check() === 'valid' && !this.suspect;
  }

  get needsLookup(): boolean {
    return this.check() === 'stale' || this.suspect;
  }

  get dependencies(): Dependencies {
    this.sum ??= this.reaches.reduce((sum, { dependencies }) => sum.absorb(dependencies), new Dependencies());
    return this.sum;
  }

  involves(tags: ReadonlySet<Tag>): boolean {
    return tags.has(EVERYTHING) || this.reaches.some((reach) => reach.tags.some((tag) => tags.has(tag)));
  }

  private check(): Validity {
    const { now } = this.invalidations;
    return this.checkedAt === now ? this.validity : this.recheck(now);
  }

  private recheck(now: number): Validity {
    const all = this.reaches.map((reach) => reach.validityIn(this.invalidations));
    this.checkedAt = now;
    this.validity = all.includes('stale') ? 'stale' : all.includes('in doubt') ? 'in doubt' : 'valid';
    return this.validity;
  }
}
