import type { DeferredStep } from '../../relay/history/prologue.js';
import type { Settings } from '../../session/settings.js';
import type { Basis, Shape } from '../../sql/analysis.js';
import type { Tag } from '../../sql/catalog-keys.js';
import { NO_PARAMETER_TYPES } from '../../wire/frontend.js';
import type { LocalValues } from './local-values.js';

/** A block that would need more than this to be made real is made real now. */
const MAX_LAZY_STEPS = 256;
const MAX_LAZY_BYTES = 256 * 1024;

const SNAPSHOT: DeferredStep = { text: 'SELECT', types: NO_PARAMETER_TYPES, only: 'parse' };

export interface Entry extends DeferredStep {
  readonly read?: { readonly shape: Shape; readonly basis: Basis | undefined; readonly settings: Settings };
  /** With the values to go back to. */
  readonly savepoint?: { readonly name: string; readonly values: LocalValues };
}

/**
 * What a server must be sent to be where a lazy block is: its local values and savepoints, and a Parse of each read, which
 * takes that read's locks again. It keeps only what still has an effect.
 */
export class BlockLog {
  /** Whether a query has run. The isolation level is then fixed, whatever is rolled back. */
  queried = false;
  private entries: Entry[] = [];
  private bytes = 0;

  get steps(): readonly DeferredStep[] {
    const { entries } = this;
    return this.queried && !entries.some(({ read, rest }) => read ?? rest) ? [...entries, SNAPSHOT] : entries;
  }

  get inSavepoint(): boolean {
    return this.entries.some(({ savepoint }) => savepoint);
  }

  hasRoomFor(bytes: number): boolean {
    return this.entries.length < MAX_LAZY_STEPS && this.bytes + bytes <= MAX_LAZY_BYTES;
  }

  /** Whether a read would take no lock that an earlier one has not. */
  covers(shape: Shape, settings: Settings): boolean {
    return this.entries.some(({ read }) => read?.shape === shape && read.settings === settings);
  }

  hasRead(tags: ReadonlySet<Tag>): boolean {
    return this.entries.some(({ read }) => read?.basis?.involves(tags));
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
