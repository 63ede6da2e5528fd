import type { InvalidationQueue } from '../../pool/invalidation-queue.js';
import { MAX_ANNOUNCED_TAGS } from '../../pool/invalidation-queue.js';
import type { Basis } from '../../sql/analysis.js';
import { type Tag, tagOf } from '../../sql/catalog-keys.js';

/** What a client's DDL since the last idle moment can change. No one else hears of it until it may be committing. */
export class PendingDdl {
  private readonly tags = new Set<Tag>();
  /** Those that have not been announced since the server last owed nothing, and those that have. */
  private unannounced: Tag[] = [];
  private announced: (readonly Tag[])[] = [];

  constructor(private readonly queue: InvalidationQueue) {}

  /** Whether a statement calls a function that this DDL, or its own, defines. The cache cannot say what DDL that runs. */
  definesCallee(basis: Basis | undefined, changes: readonly Tag[]): boolean {
    const callees = basis?.keys.filter((key) => key.startsWith('routine name:')) ?? [];
    return callees.map(tagOf).some((tag) => this.tags.has(tag) || changes.includes(tag));
  }

  /** For each statement that is about to be sent. `mayCommit` is false for one that is sure to stay inside a block. */
  note(changes: readonly Tag[], mayCommit: boolean): void {
    for (const tag of changes) {
      if (this.tags.has(tag) || this.tags.size > MAX_ANNOUNCED_TAGS) continue;
      this.tags.add(tag);
      this.unannounced.push(tag);
    }
    if (!mayCommit || this.unannounced.length === 0) return;
    // More than can be announced stand for everything.
    const tags = this.tags.size > MAX_ANNOUNCED_TAGS ? [...this.tags] : this.unannounced;
    this.queue.beginCommit(tags);
    this.announced.push(tags);
    this.unannounced = [];
  }

  /** To be called before the client hears a ReadyForQuery. `more` says that requests have been sent behind it. */
  onReady(more: boolean, idle: boolean): void {
    if (this.announced.length > 0 ? more : idle) this.queue.invalidate([...this.tags]);
    if (!more) this.end();
  }

  /** Nothing that has been sent is going to commit any more. */
  end(): void {
    for (const tags of this.announced) this.queue.endCommit(tags);
    this.announced = [];
    this.unannounced = [...this.tags];
  }
}
