import { type DeferredStep, SNAPSHOT } from '../../relay/history/prologue.js';
import type { Settings } from '../../session/settings.js';
import type { Analysis, Shape } from '../../sql/analysis.js';
import type { Tag } from '../../sql/catalog-keys.js';
import type { LocalValues } from './local-values.js';

/** A block that would need more than this to be made real is made real now. */
const MAX_LAZY_STEPS = 256;
const MAX_LAZY_BYTES = 256 * 1024;

export interface Entry extends DeferredStep {
  readonly read?: { readonly shape: Shape; readonly analysis: Analysis; readonly settings: Settings };
  /** With the values to go back to. */
  readonly savepoint?: { readonly name: string; readonly values: LocalValues };
}

/**
 * What a server must be sent to be where a lazy block is: its local values and savepoints, and each read, to take
 * its locks again. It keeps only what still has an effect.
 */
export class BlockLog {
  /** Whether a query has run. The isolation level is then fixed, whatever is rolled back. */
  queried = false;
  private entries: Entry[] = [];
  private bytes = 0;

  get inSavepoint(): boolean {
    return this.entries.some(({ savepoint }) => savepoint);
  }

  hasRoomFor(bytes: number): boolean {
    return this.entries.length < MAX_LAZY_STEPS && this.bytes + bytes <= MAX_LAZY_BYTES;
  }

  /** A read that may have reached one of the `claimed` tables through a function is run again, since nothing less would lock that. */
  steps(claimed: ReadonlySet<Tag> | undefined): DeferredStep[] {
    const { entries } = this;
    const steps = entries.map((entry): DeferredStep => {
      const { read, basis } = entry.read?.analysis ?? {};
      return claimed && read === 'plain' && basis?.involves(claimed) ? { ...entry, locks: 'run' } : entry;
    });
    if (this.queried && !entries.some(({ read, rest }) => read ?? rest)) steps.push(SNAPSHOT);
    return steps;
  }

  /** Whether a read would take no lock that an earlier one has not. Which partitions it locks depends on its values. */
  covers({ read, locks, text, rest }: Entry): boolean {
    return this.entries.some(
      (other) =>
        other.read?.shape === read?.shape &&
        other.read?.settings === read?.settings &&
        (locks === 'parse' || (other.text === text && other.rest === rest)),
    );
  }

  forgetReads(): void {
    this.keep(({ read }) => read === undefined);
  }

  hasRead(tags: ReadonlySet<Tag>): boolean {
    return this.entries.some(({ read }) => read?.analysis.basis?.involves(tags));
  }

  add(entry: Entry): void {
    this.entries.push(entry);
    this.bytes += bytesOf(entry);
  }

  /** What was done since is kept. Returns whether there is such a savepoint. */
  release(name: string): boolean {
    const found = this.find(name);
    if (found >= 0) this.keep(({ savepoint }, at) => at < found || savepoint === undefined);
    return found >= 0;
  }

  /** Returns the values of that moment, if there is such a savepoint. */
  rollBackTo(name: string): LocalValues | undefined {
    const found = this.find(name);
    if (found >= 0) this.keep((_, at) => at <= found);
    return this.entries[found]?.savepoint?.values;
  }

  /** The values that an error puts back, if not those from before the block. */
  get lastSaved(): LocalValues | undefined {
    return this.entries.findLast(({ savepoint }) => savepoint)?.savepoint?.values;
  }

  private find(name: string): number {
    return this.entries.findLastIndex(({ savepoint }) => savepoint?.name === name);
  }

  private keep(wanted: (entry: Entry, at: number) => boolean): void {
    this.entries = this.entries.filter(wanted);
    this.bytes = this.entries.reduce((sum, entry) => sum + bytesOf(entry), 0);
  }
}

function bytesOf({ text, types, rest = '' }: Entry): number {
  return text.length + types.length + rest.length;
}
