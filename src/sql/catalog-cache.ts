/**
 * What statements can do in one database, from the parts of its catalog that they have named.
 *
 * `analyze` only adds up sums that are ready, so it is quick however much a name leads to. Where one is missing or stale
 * it assumes the worst, and says that it needs a lookup. `load` is that lookup: it reads what is lacking, and makes the sums.
 */
import { type Analysis, Effect, type Shape } from './analysis.js';
import { BoundedCache } from './bounded-cache.js';
import { CatalogEntries, type CatalogSource } from './catalog-entries.js';
import { DATABASE_KEY, EVERYTHING, type Key, type Tag, tagOf } from './catalog-keys.js';
import { AMBIENT_CASTS, Footprint, type Reference } from './footprint.js';
import { Invalidations } from './invalidations.js';
import { ObjectReader } from './object-reader.js';
import { Reach, ReachSet } from './reach.js';
import type { TextShape } from './text-shape.js';

/** A cache that outgrows this starts afresh. */
const MAX_CATALOG_BYTES = 512 * 1024 * 1024;
/** What a sum takes, and for each entry that went into it. */
const REACH_OVERHEAD_BYTES = 2048;
const REACH_KEY_BYTES = 64;
const MAX_CACHED_BASES = 16384;
const MAX_CACHED_BASIS_KEY_BYTES = 2 * 1024 * 1024;

/** Knows no relation or operator, and no function but a few built-in ones. */
const NOTHING_LOADED = new ObjectReader(() => undefined);

let lastSerial = 0;

export class CatalogCache {
  private readonly serial = ++lastSerial;
  private entries: CatalogEntries;
  private readonly reaches = new Map<Reference, Reach>();
  private reachBytes = 0;
  private readonly bases = new BoundedCache<ReachSet>(MAX_CACHED_BASES, MAX_CACHED_BASIS_KEY_BYTES);
  /** A shape remembers one analysis. These serve shapes that several databases share, and die with them. */
  private readonly analyses = new WeakMap<Shape, Analysis>();
  private readonly doubtful = new WeakMap<Analysis, Analysis>();

  constructor(private readonly invalidations: Invalidations = new Invalidations()) {
    this.entries = new CatalogEntries(invalidations);
  }

  /** Whether any sequence has a CACHE above 1, or that is not known. */
  get hasCachedSequences(): boolean {
    return this.entries.get(DATABASE_KEY)?.cachedSequences ?? true;
  }

  keys(): IterableIterator<Key> {
    return this.entries.keys();
  }

  analyze(shape: Shape): Analysis {
    const { analyzedBy, analysis: last } = shape as TextShape;
    if (analyzedBy === this.serial && last !== undefined && last.basis?.holds !== false) return last;
    const analysis = this.latest(shape as TextShape);
    return analysis.basis?.holds === false ? this.analyzeInDoubt(shape) : analysis;
  }

  /** For when the cache may be wrong: whatever names anything in the catalog can do anything. */
  analyzeInDoubt(shape: Shape): Analysis {
    const analysis = this.latest(shape as TextShape);
    const { basis, dependencies } = analysis;
    if (basis === undefined) return analysis;
    let doubtful = this.doubtful.get(analysis);
    if (!doubtful) {
      const sum = this.sum((shape as TextShape).footprint, basis as ReachSet);
      doubtful = sum.doesAnything().toAnalysis(basis, dependencies);
      this.doubtful.set(analysis, doubtful);
    }
    return doubtful;
  }

  /** What these name that has no current sum. */
  lacking(shapes: readonly Shape[]): Reference[] {
    const starts = new Set(shapes.flatMap((shape) => startsOf((shape as TextShape).footprint)));
    return [...starts].filter(
      (start) => (this.reaches.get(start)?.validityIn(this.invalidations) ?? 'stale') === 'stale',
    );
  }

  /** Rejects when the source does, and when they lead to more than the cache can hold. */
  async load(starts: readonly Reference[], source: CatalogSource): Promise<void> {
    const { entries } = this;
    await entries.load(starts, source, MAX_CATALOG_BYTES - this.reachBytes);
    if (entries.bytes + this.reachBytes > MAX_CATALOG_BYTES) {
      this.clear();
      throw new Error(`the catalog cache has outgrown ${MAX_CATALOG_BYTES} bytes`);
    }
    for (const start of starts) {
      const reach = await entries.reach(start, source);
      if (entries !== this.entries) return;
      this.reachBytes += bytesOf(reach) - bytesOf(this.reaches.get(start));
      this.reaches.set(start, reach);
    }
  }

  /**
   * Looks among these for changes that were not announced, and has `announce` invalidate them. Returns whether statements
   * may have made session state that they were thought unable to make.
   */
  async recheck(
    keys: Iterable<Key>,
    source: CatalogSource,
    announce: (tags: Tag[]) => void,
  ): Promise<boolean> {
    const changed = await this.entries.findChanged(keys, source);
    if (changed.length === 0) return false;
    const isStale = (reach: Reach): boolean => reach.validityIn(this.invalidations) === 'stale';
    const current = [...this.reaches].filter(([, reach]) => !isStale(reach));
    announce(changed.map(tagOf));
    const affected = new Map(current.filter(([, reach]) => isStale(reach)));
    try {
      await this.load([...affected.keys()], source);
    } catch {
      return true;
    }
    return [...affected].some(([start, { sum }]) => exceeds(this.reachOf(start).sum, sum));
  }

  private latest(shape: TextShape): Analysis {
    let analysis = shape.analyzedBy === this.serial ? shape.analysis : this.analyses.get(shape);
    if (analysis === undefined || analysis.basis?.needsLookup) {
      if (shape.analyzedBy !== -1 && shape.analyzedBy !== this.serial) shape.shared = true;
      analysis = this.derive(shape.footprint);
      if (shape.shared) this.analyses.set(shape, analysis);
    }
    shape.analyzedBy = this.serial;
    shape.analysis = analysis;
    return analysis;
  }

  private derive(statement: Footprint): Analysis {
    const starts = startsOf(statement);
    if (starts.length === 0) return this.sum(statement, undefined).toAnalysis();
    const basis = this.basisOn(starts);
    // Nearly every t.name is a column, and statements that differ only in those have their versions checked as one.
    const checked = starts.filter(
      (start, at) => !start.startsWith('attribute:') || basis.reaches[at]?.keys.length !== 1,
    );
    const { dependencies } = checked.length === starts.length ? basis : this.basisOn(checked);
    return this.sum(statement, basis).toAnalysis(basis, dependencies.empty ? undefined : dependencies);
  }

  private basisOn(starts: readonly Reference[]): ReachSet {
    const key = starts.join('\0');
    const known = this.bases.get(key);
    if (known?.reaches.every((reach, at) => reach === this.reaches.get(starts[at] as Reference)))
      return known;
    const basis = new ReachSet(
      starts.map((start) => this.reachOf(start)),
      this.invalidations,
    );
    this.bases.set(key, basis);
    return basis;
  }

  private reachOf(start: Reference): Reach {
    return this.reaches.get(start) ?? new Reach(NOTHING_LOADED.footprintOf(start));
  }

  private sum(statement: Footprint, basis: ReachSet | undefined): Footprint {
    const sum = new Footprint().absorb(statement);
    for (const reach of basis?.reaches ?? []) sum.absorb(reach.sum);
    if (!statement.mayUseSettings) return sum;
    for (const name of statement.certainNames) sum.certainNames.add(name);
    sum.traces.forgetTests(statement.leadingNames);
    for (const [routine, { leading }] of statement.certainCalls) {
      const names = this.reaches.get(`call:${routine}`)?.namesSetFirst ?? [];
      for (const name of names) sum.certainNames.add(name);
      if (leading) sum.traces.forgetTests(names);
    }
    return sum;
  }

  private clear(): void {
    this.invalidations.invalidate(EVERYTHING);
    this.entries = new CatalogEntries(this.invalidations);
    this.reaches.clear();
    this.reachBytes = 0;
  }
}

function startsOf({ references }: Footprint): Reference[] {
  return references.size === 0 ? [] : [...references, AMBIENT_CASTS].sort();
}

function bytesOf(reach: Reach | undefined): number {
  return reach ? REACH_OVERHEAD_BYTES + reach.keys.length * REACH_KEY_BYTES : 0;
}

function exceeds(after: Footprint, before: Footprint): boolean {
  return (
    (after.effects & ~before.effects & ~Effect.Write) !== 0 ||
    (after.otherSettings && !before.otherSettings) ||
    [...after.settingNames].some((name) => !before.settingNames.has(name))
  );
}
