/**
 * Names in shared memory, each with a slot that it keeps for as long as any worker holds it.
 *
 * Claiming and releasing take a lock, and happen only when a worker first or last needs a name. Reading takes none: a
 * slot is published last when it is filled, and a reader starts again if one was freed under it.
 */

import { createHash } from 'node:crypto';

/** The holders of a slot are the bits of one word. */
export const MAX_WORKERS = 32;

/** It is never given to a name. */
export const NO_SLOT = 0;

/** A lock that is held this long belongs to a worker that died with it, while the thread that would break it was waiting. */
const ABANDONED_LOCK_MS = 10_000;
const READS_WITHOUT_LOCK = 3;
const DIGEST_CHARACTERS = 22;

const Header = { Lock: 0, Version: 1, Highest: 2, Size: 3, Words: 4 } as const;
const Field = { Length: 0, Hash: 1, Holders: 2, Lasting: 3, Parent: 4, Words: 5 } as const;

export interface DirectoryMemory {
  readonly words: SharedArrayBuffer;
  readonly names: SharedArrayBuffer;
  readonly slots: number;
}

export interface Entry {
  readonly slot: number;
  readonly name: string;
  readonly parent: number;
}

export interface Claim {
  /** A slot that its claimant holds for at least as long as this one. */
  readonly parent?: number;
  /** Whether it stays when no one holds it. */
  readonly lasting?: boolean;
}

export function allocateDirectory(slots: number, nameBytes: number): DirectoryMemory {
  return {
    words: new SharedArrayBuffer((Header.Words + slots * Field.Words) * Int32Array.BYTES_PER_ELEMENT),
    names: new SharedArrayBuffer(slots * nameBytes),
    slots,
  };
}

/** To be called when a worker has died, in case it held the lock. */
export function breakLock(memory: DirectoryMemory, worker: number): void {
  const words = new Int32Array(memory.words);
  if (Atomics.compareExchange(words, Header.Lock, worker + 1, 0) === worker + 1)
    Atomics.notify(words, Header.Lock);
}

/** Text that is too long ends in a digest of the whole, so that two texts never become one. */
export function clip(text: string, maxBytes: number): string {
  if (Buffer.byteLength(text) <= maxBytes) return text;
  const tail = `…${createHash('sha256').update(text).digest('base64url').slice(0, DIGEST_CHARACTERS)}`;
  const head = Buffer.from(text).subarray(0, maxBytes - Buffer.byteLength(tail));
  return new TextDecoder().decode(head, { stream: true }) + tail;
}

export class Directory {
  private readonly words: Int32Array;
  private readonly names: Buffer;
  private readonly slots: number;
  private readonly nameBytes: number;
  /** How many times this worker holds each slot. */
  private readonly claims = new Map<number, number>();

  /** `onFree` is called with the lock held, and must leave whatever goes with the slot as if it had never been used. */
  constructor(
    { words, names, slots }: DirectoryMemory,
    private readonly worker: number,
    private readonly onFree: (slot: number, parent: number) => void,
  ) {
    this.words = new Int32Array(words);
    this.names = Buffer.from(names);
    this.slots = slots;
    this.nameBytes = names.byteLength / slots;
  }

  get free(): number {
    return this.slots - 1 - Atomics.load(this.words, Header.Size);
  }

  /** Returns NO_SLOT if the name is new and there is no room. */
  claim(name: string, { parent = NO_SLOT, lasting = false }: Claim = {}): number {
    const bytes = Buffer.from(clip(name, this.nameBytes));
    const hash = bytes.reduce((sum, byte) => Math.imul(sum ^ byte, 0x01000193), 0);
    const slot = this.locked(() => {
      const found = this.find(bytes, hash) || this.fill(bytes, hash, parent);
      if (found === NO_SLOT) return found;
      Atomics.or(this.words, wordOf(found, Field.Holders), 1 << this.worker);
      if (lasting) this.words[wordOf(found, Field.Lasting)] = 1;
      return found;
    });
    if (slot !== NO_SLOT) this.claims.set(slot, (this.claims.get(slot) ?? 0) + 1);
    return slot;
  }

  release(slot: number): void {
    const left = (this.claims.get(slot) ?? 0) - 1;
    if (left > 0) this.claims.set(slot, left);
    else if (this.claims.delete(slot)) this.locked(() => this.letGo(slot));
  }

  /** Releases what a worker of the same number held when it died. `onEach` sees each slot first. */
  forfeit(onEach: (slot: number) => void = () => {}): void {
    this.locked(() => {
      const held = this.entries().filter(({ slot }) => this.get(slot, Field.Holders) & (1 << this.worker));
      // A slot's parent must outlast it.
      for (const { slot } of held.sort((one, other) => other.parent - one.parent)) {
        onEach(slot);
        this.letGo(slot);
      }
    });
  }

  lasting(): Entry[] {
    return this.read((entries) => entries.filter(({ slot }) => this.get(slot, Field.Lasting) !== 0));
  }

  /** No slot is freed between the listing and the end of `use`, which may therefore be called more than once. */
  read<T>(use: (entries: readonly Entry[]) => T): T {
    for (let attempt = 0; attempt < READS_WITHOUT_LOCK; attempt++) {
      const version = Atomics.load(this.words, Header.Version);
      if (version & 1) continue;
      const result = use(this.entries());
      if (Atomics.compareExchange(this.words, Header.Version, version, version) === version) return result;
    }
    return this.locked(() => use(this.entries()));
  }

  locked<T>(action: () => T): T {
    const { words } = this;
    for (let expected = 0; ; ) {
      const owner = Atomics.compareExchange(words, Header.Lock, expected, this.worker + 1);
      if (owner === expected) break;
      expected =
        owner > 0 && Atomics.wait(words, Header.Lock, owner, ABANDONED_LOCK_MS) === 'timed-out' ? owner : 0;
    }
    try {
      return action();
    } finally {
      Atomics.store(words, Header.Lock, 0);
      Atomics.notify(words, Header.Lock);
    }
  }

  private entries(): Entry[] {
    const entries: Entry[] = [];
    for (let slot = Atomics.load(this.words, Header.Highest); slot > NO_SLOT; slot--) {
      const length = Atomics.load(this.words, wordOf(slot, Field.Length));
      if (length > 0)
        entries.push({
          slot,
          name: this.nameOf(slot, length).toString(),
          parent: this.get(slot, Field.Parent),
        });
    }
    return entries.reverse();
  }

  private find(bytes: Buffer, hash: number): number {
    for (let slot = this.words[Header.Highest] as number; slot > NO_SLOT; slot--) {
      if (
        // Under the lock a plain read will do, and is many times quicker.
        this.words[wordOf(slot, Field.Hash)] === hash &&
        this.nameOf(slot, this.get(slot, Field.Length)).equals(bytes)
      )
        return slot;
    }
    return NO_SLOT;
  }

  private fill(bytes: Buffer, hash: number, parent: number): number {
    const { words } = this;
    if (this.free === 0) return NO_SLOT;
    let slot = NO_SLOT + 1;
    while ((words[wordOf(slot, Field.Length)] as number) > 0) slot++;
    bytes.copy(this.names, slot * this.nameBytes);
    words[wordOf(slot, Field.Hash)] = hash;
    words[wordOf(slot, Field.Parent)] = parent;
    Atomics.add(words, Header.Size, 1);
    Atomics.store(words, Header.Highest, Math.max(slot, words[Header.Highest] as number));
    Atomics.store(words, wordOf(slot, Field.Length), bytes.length);
    return slot;
  }

  private letGo(slot: number): void {
    const { words } = this;
    Atomics.and(words, wordOf(slot, Field.Holders), ~(1 << this.worker));
    if (this.get(slot, Field.Holders) !== 0 || this.get(slot, Field.Lasting) !== 0) return;
    Atomics.or(words, Header.Version, 1);
    this.onFree(slot, this.get(slot, Field.Parent));
    Atomics.store(words, wordOf(slot, Field.Length), 0);
    Atomics.sub(words, Header.Size, 1);
    Atomics.add(words, Header.Version, 1);
  }

  private get(slot: number, field: number): number {
    return this.words[wordOf(slot, field)] as number;
  }

  private nameOf(slot: number, length: number): Buffer {
    return this.names.subarray(slot * this.nameBytes, slot * this.nameBytes + length);
  }
}

function wordOf(slot: number, field: number): number {
  return Header.Words + slot * Field.Words + field;
}
