import type { Analysis, Shape } from './analysis.js';
import { BoundedCache } from './bounded-cache.js';
import { Catalog } from './catalog.js';
import { AMBIENT_CASTS, Footprint, type Reference } from './footprint.js';
import type { TextShape } from './text-shape.js';
import { Dependencies, type Versions } from './versions.js';

const MAX_CACHED_REACHES = 16384;
const MAX_CACHED_REACH_KEY_BYTES = 2 * 1024 * 1024;

let lastSerial = 0;

/** What statements can do in one database, as its catalog stood at one moment. Its answers never change. */
export class Picture {
  /** Nothing loaded: every relation and operator is unknown, and every function but a few built-in ones. */
  static readonly EMPTY: Picture = new Picture(new Catalog(), '', true);

  private readonly serial = ++lastSerial;
  /** A shape remembers one analysis. These serve shapes that several databases share, and die with them. */
  private readonly analyses = new WeakMap<Shape, Analysis>();
  private readonly doubtful = new WeakMap<Shape, Analysis>();
  /** The sum of all that each name leads to. With a schema per tenant, that is thousands of objects. */
  private readonly reaches = new BoundedCache<Footprint>(MAX_CACHED_REACHES, MAX_CACHED_REACH_KEY_BYTES);
  /** By the names that lead to them, so that statements which name the same are checked as one. */
  private readonly dependencies = new BoundedCache<Dependencies>(
    MAX_CACHED_REACHES,
    MAX_CACHED_REACH_KEY_BYTES,
  );

  constructor(
    private readonly catalog: Catalog,
    readonly fingerprint: string,
    /** Whether any sequence has a CACHE above 1. */
    readonly hasCachedSequences: boolean,
    /** Absent if nothing is loaded. */
    readonly versions?: Versions,
  ) {}

  analyze(shape: Shape): Analysis {
    const text = shape as TextShape;
    if (text.analyzedBy === this.serial) return text.analysis as Analysis;
    let analysis = this.analyses.get(shape);
    if (!analysis) {
      analysis = {
        ...this.sum(text.footprint).toAnalysis(),
        dependencies: this.dependenciesOf(text.footprint),
      };
      this.analyses.set(shape, analysis);
    }
    text.analyzedBy = this.serial;
    text.analysis = analysis;
    return analysis;
  }

  /** For when the picture may be stale: whatever names anything in the catalog can do anything. */
  analyzeInDoubt(shape: Shape): Analysis {
    const { footprint } = shape as TextShape;
    if (footprint.references.size === 0) return this.analyze(shape);
    let analysis = this.doubtful.get(shape);
    if (!analysis) {
      analysis = {
        ...this.sum(footprint).doesAnything().toAnalysis(),
        dependencies: this.dependenciesOf(footprint),
      };
      this.doubtful.set(shape, analysis);
    }
    return analysis;
  }

  private sum(statement: Footprint): Footprint {
    const sum = new Footprint().absorb(statement);
    for (const reference of statement.references) sum.absorb(this.reach(reference));
    if (statement.references.size > 0) sum.absorb(this.reach(AMBIENT_CASTS));
    for (const name of statement.certainNames) sum.certainNames.add(name);
    sum.traces.forgetTests(statement.leadingNames);
    for (const [routine, { leading }] of statement.certainCalls) {
      const names = this.catalog.namesSetFirstBy(routine);
      for (const name of names) sum.certainNames.add(name);
      if (leading) sum.traces.forgetTests(names);
    }
    return sum;
  }

  private reach(start: Reference): Footprint {
    let sum = this.reaches.get(start);
    if (sum) return sum;
    sum = new Footprint();
    const folded: Reference[] = [];
    for (const [reference, footprint] of this.walk([start])) {
      sum.absorb(footprint);
      if (footprint.foldsUserCode) folded.push(reference);
    }
    for (const [, footprint] of this.walk(folded)) if (footprint.mutable) sum.traces.mark('cachesValues');
    this.reaches.set(start, sum);
    return sum;
  }

  private dependenciesOf({ references }: Footprint): Dependencies | undefined {
    // Nearly every t.name is a column, and statements that differ only in those are checked as one.
    const names = [...references].filter(
      (name) => !name.startsWith('attribute:') || this.catalog.footprintOf(name).references.size > 0,
    );
    if (this.versions === undefined || names.length === 0) return undefined;
    const dependencies = this.dependenciesOn([...names.sort(), AMBIENT_CASTS], this.versions);
    return dependencies.empty ? undefined : dependencies;
  }

  private dependenciesOn(starts: readonly Reference[], versions: Versions): Dependencies {
    const key = starts.join('\0');
    let sum = this.dependencies.get(key);
    if (sum) return sum;
    sum = new Dependencies(versions);
    if (starts.length > 1) for (const start of starts) sum.absorb(this.dependenciesOn([start], versions));
    else for (const [reference] of this.walk(starts)) sum.add(reference);
    this.dependencies.set(key, sum);
    return sum;
  }

  private *walk(starts: readonly Reference[]): Generator<[Reference, Footprint]> {
    // Iterating over a Set also visits what is added meanwhile, each once, which settles recursion.
    const reached = new Set(starts);
    for (const reference of reached) {
      const footprint = this.catalog.footprintOf(reference);
      yield [reference, footprint];
      for (const next of footprint.references) reached.add(next);
    }
  }
}
