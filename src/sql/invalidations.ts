import { EVERYTHING, type Tag } from './catalog-keys.js';

/** With more tags than this to remember, everything counts as invalidated. */
const MAX_INVALIDATED_TAGS = 65_536;

/** 'in doubt' is while DDL that would make it stale may have committed, for all that the pooler has heard. */
export type Validity = 'valid' | 'in doubt' | 'stale';

/**
 * When each part of one database's catalog was last invalidated, on a clock that counts such events. Whatever is read from
 * the catalog is dated before its query is sent, so DDL that overtakes the query makes the answer stale from the start.
 */
export class Invalidations {
  private clock = 0;
  private readonly invalidatedAt = new Map<Tag, number>();
  /** How many transactions may be committing a change to each. */
  private readonly committing = new Map<Tag, number>();

  /** `receive` applies what other workers have announced. */
  constructor(private readonly receive: () => void = () => {}) {}

  get now(): number {
    this.receive();
    return this.clock;
  }

  get tagsCommitting(): Tag[] {
    return [...this.committing.keys()];
  }

  invalidate(tag: Tag): void {
    const all = tag === EVERYTHING || this.invalidatedAt.size >= MAX_INVALIDATED_TAGS;
    if (all) this.invalidatedAt.clear();
    this.invalidatedAt.set(all ? EVERYTHING : tag, ++this.clock);
  }

  beginCommit(tag: Tag): void {
    this.clock++;
    this.committing.set(tag, (this.committing.get(tag) ?? 0) + 1);
  }

  endCommit(tag: Tag): void {
    const count = this.committing.get(tag) ?? 0;
    this.clock++;
    if (count > 1) this.committing.set(tag, count - 1);
    else this.committing.delete(tag);
  }

  /** As of the last look at `now`. */
  validityOf(readAt: number, tags: Iterable<Tag>): Validity {
    const { invalidatedAt, committing } = this;
    if (readAt < (invalidatedAt.get(EVERYTHING) ?? 0)) return 'stale';
    let inDoubt = committing.has(EVERYTHING);
    for (const tag of tags) {
      if (readAt < (invalidatedAt.get(tag) ?? 0)) return 'stale';
      inDoubt ||= committing.has(tag);
    }
    return inDoubt ? 'in doubt' : 'valid';
  }
}
