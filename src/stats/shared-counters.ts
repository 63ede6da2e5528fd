/**
 * What workers must agree on, in shared memory: caps, and what is known of each database.
 *
 * An account has words that all workers share, and words of each worker's own. What a worker holds of a cap is among
 * its own words and nowhere else, so whenever it dies, clearing them gives back exactly its share.
 */

import { Refusal, SqlState } from '../wire/error-response.js';
import { allocateDirectory, Directory, type DirectoryMemory, NO_SLOT } from './directory.js';

export const MAX_ACCOUNTS = 32_768;
/** A worker that falls further behind than this invalidates all that it has cached. A power of two. */
export const MAX_QUEUED_INVALIDATIONS = 16_384;
/** Two cache lines. */
const WORDS = 32;
const NAME_BYTES = 64;

export interface SharedCounterMemory {
  readonly directory: DirectoryMemory;
  readonly words: SharedArrayBuffer;
  readonly invalidations: SharedArrayBuffer;
  readonly workers: number;
}

/** The shared words of the accounts that last, by name. */
export type LastingCounters = readonly (readonly [name: string, words: readonly number[]])[];

export function allocateSharedCounters(workers: number): SharedCounterMemory {
  const bytes = MAX_ACCOUNTS * (1 + workers) * WORDS * Int32Array.BYTES_PER_ELEMENT;
  return {
    directory: allocateDirectory(MAX_ACCOUNTS, NAME_BYTES),
    words: new SharedArrayBuffer(bytes),
    invalidations: allocateInvalidations(),
    workers,
  };
}

export function allocateInvalidations(): SharedArrayBuffer {
  return new SharedArrayBuffer((1 + 3 * MAX_QUEUED_INVALIDATIONS) * Int32Array.BYTES_PER_ELEMENT);
}

export class SharedCounterTable {
  readonly workers: number;
  /** The ring of pool/invalidation-queue.ts. */
  readonly invalidations: Int32Array;
  readonly capacity: number;
  private readonly directory: Directory;
  private readonly words: Int32Array;

  constructor(
    memory: SharedCounterMemory,
    readonly worker: number,
  ) {
    this.workers = memory.workers;
    this.capacity = memory.directory.slots;
    this.words = new Int32Array(memory.words);
    this.invalidations = new Int32Array(memory.invalidations);
    this.directory = new Directory(memory.directory, worker, (slot) => this.wordsOf(slot).fill(0));
    this.directory.forfeit((slot) => this.accountOf(slot).own.fill(0));
  }

  get free(): number {
    return this.directory.free;
  }

  /** All its words are 0 at first. One that is `lasting` keeps them when every worker has closed it. */
  open(name: readonly string[], lasting = false): SharedCounters {
    const slot = this.directory.claim(name.join('\0'), { lasting });
    if (slot === NO_SLOT)
      throw new Refusal(SqlState.TooManyConnections, 'there are too many pools and users');
    return this.accountOf(slot);
  }

  /** One that takes no room in the table, and that no other worker sees. */
  unshared(): SharedCounters {
    return new SharedCounters(new Int32Array((1 + this.workers) * WORDS), this, this.directory, NO_SLOT);
  }

  /** As `SharedCounters.sum`, for an account that another worker has open. */
  sumAt(slot: number, word: number): number {
    let sum = 0;
    for (let worker = 0; worker < this.workers; worker++)
      sum += Atomics.load(this.words, (slot * (1 + this.workers) + 1 + worker) * WORDS + word);
    return sum;
  }

  /** For a process that takes over from this one. */
  lasting(): LastingCounters {
    return this.directory.lasting().map(({ name, slot }) => [name, [...this.accountOf(slot).shared]]);
  }

  restore(counters: LastingCounters): void {
    for (const [name, words] of counters) {
      const account = this.open([name], true);
      account.shared.set(words.slice(0, WORDS));
      account.close();
    }
  }

  private accountOf(slot: number): SharedCounters {
    return new SharedCounters(this.wordsOf(slot), this, this.directory, slot);
  }

  private wordsOf(slot: number): Int32Array {
    const count = (1 + this.workers) * WORDS;
    return this.words.subarray(slot * count, (slot + 1) * count);
  }
}

export class SharedCounters {
  readonly shared: Int32Array;
  readonly own: Int32Array;
  readonly workers: number;
  readonly worker: number;

  constructor(
    private readonly words: Int32Array,
    readonly table: SharedCounterTable,
    private readonly directory: Directory,
    /** The same on every worker. */
    readonly slot: number,
  ) {
    const { workers, worker } = table;
    this.workers = workers;
    this.worker = worker;
    this.shared = words.subarray(0, WORDS);
    this.own = words.subarray((1 + worker) * WORDS, (2 + worker) * WORDS);
  }

  /** One of any worker's own words. */
  of(worker: number, word: number): number {
    return Atomics.load(this.words, (1 + worker) * WORDS + word);
  }

  sum(word: number): number {
    let sum = 0;
    for (let worker = 0; worker < this.workers; worker++) sum += this.of(worker, word);
    return sum;
  }

  /** For shared words that must change together. */
  locked<T>(action: () => T): T {
    return this.directory.locked(action);
  }

  close(): void {
    this.directory.release(this.slot);
  }
}
