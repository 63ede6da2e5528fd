/**
 * The lazy blocks of one database, and the DDL that must not overtake them.
 *
 * A lazy block holds none of the locks that its reads took. So before a statement that would wait for those locks, every
 * block that has read its tables is made real, which takes them again. PostgreSQL then decides who waits, times out or is in a
 * deadlock. Until that statement's transaction ends, no block reads those tables lazily.
 *
 * Workers agree through their own words in shared memory. One that has such a statement lists its tables there, and counts
 * an epoch. Each of the others says up to which epoch it has no block left in the way, or else that it has no block at all.
 * A worker says that it has blocks before one of them looks at the lists, so each read is seen by one side or the other.
 */

import type { Runtime } from '../io/runtime.js';
import { EVERYTHING, type Tag } from '../sql/catalog-keys.js';
import type { SharedCounters } from '../stats/shared-counters.js';

/** Of the account's shared words, and of each worker's own. The catalog and its invalidation queue have the earlier ones. */
const EPOCH = 2;
const Own = { HasBlocks: 1, Cleared: 2, HoldsServer: 3, TagCount: 4, Tags: 5 } as const;
/** More stand for everything. */
const MAX_LISTED_TAGS = 11;

/** How often a statement that is held looks again. */
const RETRY_MS = 5;

export interface OpenBlock {
  /** Whether it has read any of these, and has yet to take the locks again. */
  lacksLocksOn(tags: ReadonlySet<Tag>, nowMs: number): boolean;
  /** `urgent` says that the statement has a server, which may be the very one that the block is waiting for. */
  takeLocks(urgent: boolean, nowMs: number): void;
  tick(nowMs: number): void;
}

/** A client that has sent such a statement. */
export interface Migrator {
  readonly server: unknown;
  /** Whether the transaction of that statement is over. */
  readonly migrated: boolean;
}

interface Claim {
  readonly tags: Set<Tag>;
  epoch: number;
  waiting: boolean;
}

export class LazyBlocks {
  private readonly blocks = new Set<OpenBlock>();
  private readonly claims = new Map<Migrator, Claim>();

  constructor(
    private readonly runtime: Runtime,
    private readonly counters: SharedCounters,
  ) {}

  /** The tables that no block may read lazily now, if there are any. */
  get claimed(): ReadonlySet<Tag> | undefined {
    const { counters } = this;
    if (counters.sum(Own.TagCount) === 0) return undefined;
    return counters.locked(() => {
      const tags = new Set<Tag>();
      for (let worker = 0; worker < counters.workers; worker++)
        for (let at = counters.of(worker, Own.TagCount) - 1; at >= 0; at--)
          tags.add(counters.of(worker, Own.Tags + at));
      return tags;
    });
  }

  add(block: OpenBlock): void {
    if (this.blocks.add(block).size === 1) Atomics.store(this.counters.own, Own.HasBlocks, 1);
  }

  delete(block: OpenBlock): void {
    if (this.blocks.delete(block) && this.blocks.size === 0)
      Atomics.store(this.counters.own, Own.HasBlocks, 0);
  }

  /** Returns whether a statement that locks these against readers may be sent. */
  admits(migrator: Migrator, tags: readonly Tag[]): boolean {
    const claim = this.claims.get(migrator) ?? { tags: new Set(), epoch: 0, waiting: false };
    const added = claim.tags.has(EVERYTHING) ? [] : tags.filter((tag) => !claim.tags.has(tag));
    if (added.length === 0 && !claim.waiting) return true;
    for (const tag of claim.tags.size + added.length > MAX_LISTED_TAGS ? [EVERYTHING] : added)
      claim.tags.add(tag);
    claim.waiting = true;
    this.claims.set(migrator, claim);
    this.publish();
    if (added.length > 0) claim.epoch = Atomics.add(this.counters.shared, EPOCH, 1) + 1;
    // Making a block real resumes its client, which may be the very one that is asking.
    this.runtime.defer(() => this.review(this.runtime.now()));
    if (!this.isCleared(claim.epoch)) return false;
    claim.waiting = false;
    this.publish();
    return true;
  }

  /** Calls back when a statement that was not admitted is to ask again. */
  retry(callback: () => void): void {
    this.runtime.schedule(RETRY_MS, callback);
  }

  /** The client has no such statement any more, and no transaction that had one. */
  release(migrator: Migrator): void {
    if (this.claims.size > 0 && this.claims.delete(migrator)) this.publish();
  }

  tick(nowMs: number): void {
    for (const migrator of this.claims.keys()) if (migrator.migrated) this.release(migrator);
    for (const block of this.blocks) block.tick(nowMs);
    this.review(nowMs);
  }

  private isCleared(epoch: number): boolean {
    const { counters } = this;
    for (let worker = 0; worker < counters.workers; worker++)
      if (counters.of(worker, Own.HasBlocks) === 1 && ((counters.of(worker, Own.Cleared) - epoch) | 0) < 0)
        return false;
    return true;
  }

  private review(nowMs: number): void {
    const { counters } = this;
    if (this.blocks.size === 0) return;
    const epoch = Atomics.load(counters.shared, EPOCH);
    if (epoch === Atomics.load(counters.own, Own.Cleared)) return;
    const { claimed } = this;
    const inTheWay = claimed ? [...this.blocks].filter((block) => block.lacksLocksOn(claimed, nowMs)) : [];
    if (inTheWay.length === 0) Atomics.store(counters.own, Own.Cleared, epoch);
    for (const block of inTheWay) block.takeLocks(counters.sum(Own.HoldsServer) > 0, nowMs);
  }

  private publish(): void {
    const { own } = this.counters;
    const claims = [...this.claims];
    const all = new Set(claims.flatMap(([, { tags }]) => [...tags]));
    const tags = all.size > MAX_LISTED_TAGS ? [EVERYTHING] : [...all];
    const holdsServer = claims.some(([{ server }, { waiting }]) => waiting && server !== undefined);
    this.counters.locked(() => {
      own.set(tags, Own.Tags);
      Atomics.store(own, Own.HoldsServer, Number(holdsServer));
      Atomics.store(own, Own.TagCount, tags.length);
    });
  }
}
