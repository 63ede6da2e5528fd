/** The entries that have been read from one database's catalog, and the walks through them that read more. */

import type { Key, Tag } from './catalog-keys.js';
import { type Entry, type RunLookup, readEntries } from './catalog-queries.js';
import { Footprint, type Reference } from './footprint.js';
import type { Invalidations } from './invalidations.js';
import { ObjectReader } from './object-reader.js';
import { NEVER_VALID, Reach } from './reach.js';

/** So that no answer takes long to make or to take in. */
export const MAX_KEYS_PER_LOOKUP = 256;

/** One server's view of the catalog, for as long as it takes to read what some statements name. */
export interface CatalogSource {
  readonly run: RunLookup;
  /** For a transaction that keeps its snapshot: a time on the clock of the invalidations from before it began. */
  readonly snapshotAt?: number | undefined;
  /** Returns something to wait for, if others are due a turn of the event loop. */
  pause?(): Promise<void> | undefined;
}

export class CatalogEntries {
  bytes = 0;
  private readonly entries = new Map<Key, Entry>();

  constructor(private readonly invalidations: Invalidations) {}

  get(key: Key): Entry | undefined {
    return this.entries.get(key);
  }

  keys(): IterableIterator<Key> {
    return this.entries.keys();
  }

  /** Reads all that these lead to and that is missing or stale, a level at a time. Stops when it holds `maxBytes`. */
  async load(starts: readonly Reference[], source: CatalogSource, maxBytes: number): Promise<void> {
    // DDL may make an entry stale as fast as it is read, so each is read only once.
    const read = new Set<Key>();
    const lacking = new Set<Key>();
    let blocked = false;
    const reader = new ObjectReader((key) => {
      const entry = this.entries.get(key);
      if (read.has(key) || this.isCurrent(entry)) return entry;
      lacking.add(key);
      blocked = true;
      return undefined;
    });
    const reached = new Set(starts);
    for (let level = [...starts]; level.length > 0; lacking.clear()) {
      const waiting: Reference[] = [];
      for (const reference of level) {
        blocked = false;
        const { references } = reader.footprintOf(reference);
        if (blocked) waiting.push(reference);
        else for (const next of references) if (reached.size < reached.add(next).size) level.push(next);
        const pause = source.pause?.();
        if (pause) await pause;
      }
      for await (const entry of this.read([...lacking], source)) {
        read.add(entry.key);
        this.store(entry);
        if (this.bytes > maxBytes) return;
      }
      level = waiting;
    }
  }

  /** Sums what has been loaded. */
  async reach(start: Reference, source: CatalogSource): Promise<Reach> {
    const reach = new Reach(new Footprint());
    const { sum, dependencies } = reach;
    const keys = new Set<Key>();
    const tags = new Set<Tag>();
    let readAt = this.invalidations.now;
    const reader = new ObjectReader((key) => {
      const entry = this.entries.get(key);
      if (keys.has(key)) return entry;
      keys.add(key);
      if (!this.isCurrent(entry)) readAt = NEVER_VALID;
      for (const tag of entry?.tags ?? []) tags.add(tag);
      if (entry) dependencies.addEntry(entry);
      return entry;
    });
    const folded: Reference[] = [];
    await walk([start], reader, source, (reference, footprint) => {
      sum.absorb(footprint);
      dependencies.add(reference);
      if (footprint.foldsUserCode) folded.push(reference);
    });
    await walk(folded, reader, source, (_, { mutable }) => mutable && sum.traces.mark('cachesValues'));
    if (start.startsWith('call:')) reach.namesSetFirst = reader.namesSetFirstBy(start.slice('call:'.length));
    return Object.assign(reach, { readAt, keys: [...keys], tags: [...tags] });
  }

  /** Reads these again, and returns those that were taken for current and are not. */
  async findChanged(keys: Iterable<Key>, source: CatalogSource): Promise<Key[]> {
    const current = [...keys].filter((key) => this.isCurrent(this.entries.get(key)));
    const changed: Key[] = [];
    for await (const { key, checksum } of this.read(current, source)) {
      const entry = this.entries.get(key);
      if (this.isCurrent(entry) && entry?.checksum !== checksum) changed.push(key);
    }
    return changed;
  }

  private async *read(keys: readonly Key[], source: CatalogSource): AsyncGenerator<Entry> {
    for (let at = 0; at < keys.length; at += MAX_KEYS_PER_LOOKUP) {
      const readAt = source.snapshotAt ?? this.invalidations.now;
      yield* await readEntries(keys.slice(at, at + MAX_KEYS_PER_LOOKUP), readAt, source.run);
    }
  }

  /** What was summed from an entry goes by its tags, so one that is current is never replaced. */
  private store(entry: Entry): void {
    const old = this.entries.get(entry.key);
    if (old && (old.readAt > entry.readAt || this.isCurrent(old))) return;
    if (old?.checksum === entry.checksum) entry.footprints = old.footprints;
    this.bytes += entry.bytes - (old?.bytes ?? 0);
    this.entries.set(entry.key, entry);
  }

  private isCurrent(entry: Entry | undefined): boolean {
    return entry !== undefined && this.invalidations.validityOf(entry.readAt, entry.tags) !== 'stale';
  }
}

async function walk(
  starts: readonly Reference[],
  reader: ObjectReader,
  source: CatalogSource,
  visit: (reference: Reference, footprint: Footprint) => void,
): Promise<void> {
  // Iterating over a Set also visits what is added meanwhile, each once, which settles recursion.
  const reached = new Set(starts);
  for (const reference of reached) {
    const footprint = reader.footprintOf(reference);
    visit(reference, footprint);
    for (const next of footprint.references) reached.add(next);
    const pause = source.pause?.();
    if (pause) await pause;
  }
}
