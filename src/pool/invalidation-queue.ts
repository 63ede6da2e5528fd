/**
 * Tells every worker what DDL is changing in a database, through one ring in shared memory, as PostgreSQL tells its backends.
 *
 * DDL is announced twice: before the message is sent that may commit it, and when that has been answered. In between, a
 * statement that waited for its locks may already be running the new code.
 */

import type { Runtime } from '../io/runtime.js';
import { EVERYTHING, type Tag, tagOf } from '../sql/catalog-keys.js';
import { Invalidations } from '../sql/invalidations.js';
import { MAX_QUEUED_INVALIDATIONS, type SharedCounters } from '../stats/shared-counters.js';

/** A message with more tags than this stands for everything. */
export const MAX_ANNOUNCED_TAGS = 1024;
/** Beyond so many in a second, invalidations of everything wait for the second to end, and all is in doubt until then. */
const MAX_RESETS_PER_SECOND = 20;

const Event = { Invalidate: 0, BeginCommit: 1, EndCommit: 2 } as const;
/** The ring's first word counts its messages. Each is a database, an event and a tag. */
const COUNT = 0;
const MESSAGE_WORDS = 3;
/** Of a worker's own words in the database's account, which are cleared if it dies. */
const COMMITS_UNDER_WAY = 0;

export class InvalidationQueue {
  readonly invalidations: Invalidations = new Invalidations(() => this.receive());
  private readonly ring: Int32Array;
  private readonly database: number;
  private received: number;
  private resets = 0;
  private resetsSinceMs = 0;

  constructor(
    { counterTable }: Pick<Runtime, 'counterTable'>,
    key: string,
    private readonly counters: SharedCounters,
  ) {
    this.ring = counterTable.invalidations;
    this.database = tagOf(`database:${key}`);
    this.received = Atomics.load(this.ring, COUNT);
    this.allowForUnheardCommits();
  }

  invalidate(tags: readonly Tag[]): void {
    this.send(Event.Invalidate, tags);
  }

  beginCommit(tags: readonly Tag[]): void {
    Atomics.add(this.counters.own, COMMITS_UNDER_WAY, 1);
    this.send(Event.BeginCommit, tags);
  }

  /** Takes the very tags that `beginCommit` was given. */
  endCommit(tags: readonly Tag[]): void {
    this.send(Event.EndCommit, tags);
    Atomics.sub(this.counters.own, COMMITS_UNDER_WAY, 1);
  }

  tick(nowMs: number): void {
    const { invalidations } = this;
    this.receive();
    if (nowMs - this.resetsSinceMs >= 1_000) {
      if (this.resets > MAX_RESETS_PER_SECOND) this.settle(EVERYTHING);
      [this.resets, this.resetsSinceMs] = [0, nowMs];
    }
    // What is left when no commit is under way was begun by a worker that has died, or its end was not heard.
    const unended = this.resets > MAX_RESETS_PER_SECOND ? [] : invalidations.tagsCommitting;
    if (unended.length > 0 && this.counters.sum(COMMITS_UNDER_WAY) === 0)
      for (const tag of unended) this.settle(tag);
  }

  private send(event: number, tags: readonly Tag[]): void {
    const { ring } = this;
    this.counters.locked(() => {
      let count = Atomics.load(ring, COUNT);
      for (const tag of tags.length > MAX_ANNOUNCED_TAGS ? [EVERYTHING] : tags)
        ring.set([this.database, event, tag], placeOf(count++));
      Atomics.store(ring, COUNT, count);
    });
    this.receive();
  }

  private receive(): void {
    const { ring } = this;
    if (Atomics.load(ring, COUNT) === this.received) return;
    this.counters.locked(() => {
      const count = Atomics.load(ring, COUNT);
      if ((count - this.received) >>> 0 > MAX_QUEUED_INVALIDATIONS) {
        this.received = count;
        this.invalidations.invalidate(EVERYTHING);
        this.allowForUnheardCommits();
      }
      for (; this.received !== count; this.received = (this.received + 1) | 0) {
        const at = placeOf(this.received);
        if (ring[at] === this.database) this.apply(ring[at + 1] as number, ring[at + 2] as Tag);
      }
    });
  }

  private apply(event: number, tag: Tag): void {
    const { invalidations } = this;
    if (event === Event.BeginCommit) {
      invalidations.beginCommit(tag);
      return;
    }
    if (event === Event.EndCommit) invalidations.endCommit(tag);
    if (tag !== EVERYTHING || ++this.resets <= MAX_RESETS_PER_SECOND) invalidations.invalidate(tag);
    else if (this.resets === MAX_RESETS_PER_SECOND + 1) invalidations.beginCommit(EVERYTHING);
  }

  /** Each may end as one of everything, so one more is counted than could. */
  private allowForUnheardCommits(): void {
    const count = this.counters.sum(COMMITS_UNDER_WAY);
    for (let at = 0; count > 0 && at <= count; at++) this.invalidations.beginCommit(EVERYTHING);
  }

  private settle(tag: Tag): void {
    this.invalidations.endCommit(tag);
    this.invalidations.invalidate(tag);
  }
}

function placeOf(count: number): number {
  return 1 + (count & (MAX_QUEUED_INVALIDATIONS - 1)) * MESSAGE_WORDS;
}
