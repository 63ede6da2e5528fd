import type { Runtime } from '../io/runtime.js';
import {
  type CustomNames,
  collectCustomNames,
  NO_CUSTOM_NAMES,
  searchDefinitions,
} from '../session/custom-names.js';
import type { Analysis, Basis, Shape } from '../sql/analysis.js';
import { CatalogCache } from '../sql/catalog-cache.js';
import { type CatalogSource, MAX_KEYS_PER_LOOKUP } from '../sql/catalog-entries.js';
import { EVERYTHING, isBuiltInKey, type Key } from '../sql/catalog-keys.js';
import type { RunLookup } from '../sql/catalog-queries.js';
import type { Reference } from '../sql/footprint.js';
import type { SharedCounters } from '../stats/shared-counters.js';
import { Refusal, SqlState } from '../wire/error-response.js';
import { InvalidationQueue } from './invalidation-queue.js';
import { LazyBlocks } from './lazy-blocks.js';

/** How often the cache is checked for DDL that was made elsewhere, while statements use it. */
const RECHECK_INTERVAL_MS = 5_000;
/** Each step of that is followed by a rest this many times as long, but no longer than the interval. */
const REST_FACTOR = 60;
/** How often the functions are searched for custom names, while probes ask for those. */
const CUSTOM_NAMES_INTERVAL_MS = 60_000;
/** How long a lookup may keep the event loop. */
const SLICE_MS = 4;
/** How long a lookup waits for another that is reading the same, before it reads for itself. */
const SHARED_LOOKUP_WAIT_MS = 1_000;
/** Of the statements that are to be looked up on a spare server, and of those that are to be checked there. */
const MAX_DEFERRED = 256;

/** Of the account's shared words. */
const Shared = { Mispredictions: 0, Commits: 1 } as const;

export function isDenial(error: unknown): boolean {
  return error instanceof Refusal && error.response.code === SqlState.InsufficientPrivilege;
}

/**
 * Keeps one database's catalog cache current. Its pools share it. Each worker has a cache of its own, but what makes
 * an entry stale is in shared memory, and so is known to all at once.
 */
export class Catalog {
  /** Whether it has work for a spare server. */
  wantsRefresh = false;
  readonly queue: InvalidationQueue;
  readonly lazyBlocks: LazyBlocks;
  private readonly shared: Int32Array;
  private readonly cache: CatalogCache;
  private readonly loading = new Map<Reference, Promise<unknown>>();
  private readonly deferred = new Set<Shape>();
  private readonly unconfirmed = new Set<Basis>();
  private refreshing = false;
  private restUntilMs = Number.NEGATIVE_INFINITY;
  /** What remains of the check that is under way. */
  private unchecked: Iterator<Key> | undefined;
  /** When a statement first relied on the cache after the last check began. */
  private usedAtMs: number | undefined;
  private names = NO_CUSTOM_NAMES;
  private namesWanted = false;
  private namesCollectedAtMs = Number.NEGATIVE_INFINITY;

  constructor(
    private readonly runtime: Runtime,
    private readonly database: string,
    key: string,
    private readonly counters: SharedCounters,
  ) {
    this.shared = counters.shared;
    this.queue = new InvalidationQueue(runtime, key, counters);
    this.lazyBlocks = new LazyBlocks(runtime, counters);
    this.cache = this.createCache();
  }

  /** Changes whenever DDL may be committing or has committed, which can be at any moment, on another worker. */
  get epoch(): number {
    return this.queue.invalidations.now;
  }

  /** Changes whenever statements turn out to have run code that can make session state, of which the cache knew nothing. */
  get mispredictions(): number {
    return Atomics.load(this.shared, Shared.Mispredictions);
  }

  /** Changes with each commit of any of its pools, so that each can tell that another has written. */
  get commits(): number {
    return Atomics.load(this.shared, Shared.Commits);
  }

  get hasCachedSequences(): boolean {
    return this.cache.hasCachedSequences;
  }

  /** Whether a stranger's sequence state is better left, since to discard it would waste the values set aside. */
  get sparesSequences(): boolean {
    return this.hasCachedSequences && this.runtime.config.sequenceLingerMs === undefined;
  }

  /** `needed` says that the probe will search the functions that these do not cover. */
  customNames(needed: boolean): CustomNames {
    this.namesWanted ||= needed && this.runtime.now() - this.namesCollectedAtMs >= CUSTOM_NAMES_INTERVAL_MS;
    return this.names;
  }

  analyze(shape: Shape, inDoubt = false): Analysis {
    const analysis = inDoubt ? this.cache.analyzeInDoubt(shape) : this.cache.analyze(shape);
    if (analysis.dependencies !== undefined) this.usedAtMs ??= this.runtime.now();
    return analysis;
  }

  /** Returns what `commits` was just before. */
  countCommit(): number {
    return Atomics.add(this.shared, Shared.Commits, 1);
  }

  /** For a transaction that sees the catalog as no other does. */
  createCache(): CatalogCache {
    return new CatalogCache(this.queue.invalidations);
  }

  /** The database's name has come to stand for another. */
  reset(): void {
    this.queue.invalidate([EVERYTHING]);
    this.names = NO_CUSTOM_NAMES;
    this.namesCollectedAtMs = Number.NEGATIVE_INFINITY;
  }

  /** Has a statement looked up when a server is spare. */
  defer(shape: Shape): void {
    if (this.deferred.size < MAX_DEFERRED) this.deferred.add(shape);
  }

  /** A statement has not behaved as was predicted from this. Unless a standby's lag may be the cause, it is not relied on again until it is checked. */
  suspect(basis: Basis | undefined, mayBeLag = false): void {
    if (basis === undefined) return;
    basis.suspect ||= !mayBeLag;
    if (this.unconfirmed.size < MAX_DEFERRED) this.unconfirmed.add(basis);
  }

  sourceOf(run: RunLookup, snapshotAt?: number): CatalogSource {
    const { runtime } = this;
    let sinceMs = runtime.now();
    const restart = (): void => {
      sinceMs = runtime.now();
    };
    return {
      snapshotAt,
      run: (statements) => run(statements).finally(restart),
      pause: () =>
        runtime.now() - sinceMs < SLICE_MS
          ? undefined
          : new Promise<void>((resolve) => runtime.schedule(0, resolve)).then(restart),
    };
  }

  /** Reads what these name, as far as that is missing, stale or suspect. The source must show only what is committed. */
  async lookUp(shapes: readonly Shape[], source: CatalogSource): Promise<void> {
    const { cache, loading } = this;
    const bases = shapes.flatMap((shape) => cache.analyze(shape).basis ?? []);
    await this.confirm(
      bases.filter(({ suspect }) => suspect),
      source,
    );
    const others = cache.lacking(shapes).flatMap((start) => loading.get(start) ?? []);
    if (others.length > 0) {
      const timeout = new Promise<void>((resolve) => this.runtime.schedule(SHARED_LOOKUP_WAIT_MS, resolve));
      await Promise.race([Promise.allSettled(others), timeout]);
    }
    const starts = cache.lacking(shapes);
    const load = cache.load(starts, source);
    for (const start of starts) loading.set(start, load);
    try {
      await load;
    } finally {
      for (const start of starts) if (loading.get(start) === load) loading.delete(start);
    }
  }

  tick(nowMs: number): void {
    this.queue.tick(nowMs);
    this.lazyBlocks.tick(nowMs);
    const checking = this.unconfirmed.size > 0 || this.unchecked !== undefined || this.isCheckDue(nowMs);
    const wanted = this.deferred.size > 0 || this.namesWanted || (checking && nowMs >= this.restUntilMs);
    this.wantsRefresh = wanted && !this.refreshing;
  }

  close(): void {
    this.counters.close();
  }

  /** Does some of the work for a spare server. Resolves to false if the user may not read the catalog, and never rejects. */
  async refresh(run: RunLookup): Promise<boolean> {
    const { runtime } = this;
    const source = this.sourceOf(run);
    const shapes = [...this.deferred];
    const { namesWanted } = this;
    this.deferred.clear();
    this.wantsRefresh = this.namesWanted = false;
    this.refreshing = true;
    try {
      if (namesWanted) this.namesCollectedAtMs = runtime.now();
      if (namesWanted) this.names = await collectCustomNames(run);
      await this.lookUp(shapes, source);
      if (runtime.now() >= this.restUntilMs) await this.checkSome(source);
      return true;
    } catch (error) {
      this.onFailure(error);
      this.restUntilMs = runtime.now() + RECHECK_INTERVAL_MS;
      if (!isDenial(error)) return true;
      // The pool of another user may do better.
      for (const shape of shapes) this.defer(shape);
      if (namesWanted) this.names = await collectCustomNames(run, searchDefinitions).catch(() => this.names);
      return false;
    } finally {
      this.refreshing = false;
    }
  }

  onFailure(error: unknown): void {
    const cause = error instanceof Error ? error.message : String(error);
    const code = error instanceof Refusal ? error.response.code : undefined;
    this.runtime.log.warn({ database: this.database, code, cause }, 'could not read the catalog');
  }

  private isCheckDue(nowMs: number): boolean {
    return this.usedAtMs !== undefined && nowMs - this.usedAtMs >= RECHECK_INTERVAL_MS;
  }

  private async checkSome(source: CatalogSource): Promise<void> {
    const startedAtMs = this.runtime.now();
    if (this.unchecked === undefined && this.isCheckDue(startedAtMs)) {
      this.unchecked = this.cache.keys();
      this.usedAtMs = undefined;
    }
    await this.confirm([...this.unconfirmed], source);
    const keys: Key[] = [];
    while (this.unchecked !== undefined && keys.length < MAX_KEYS_PER_LOOKUP) {
      const { done, value } = this.unchecked.next();
      if (done) this.unchecked = undefined;
      else if (!isBuiltInKey(value)) keys.push(value);
    }
    await this.recheck(keys, source);
    const nowMs = this.runtime.now();
    this.restUntilMs = nowMs + Math.min(REST_FACTOR * (nowMs - startedAtMs), RECHECK_INTERVAL_MS);
  }

  private async confirm(bases: readonly Basis[], source: CatalogSource): Promise<void> {
    const keys = new Set(bases.flatMap((basis) => basis.keys));
    await this.recheck(keys, source);
    for (const basis of bases) {
      basis.suspect = false;
      this.unconfirmed.delete(basis);
    }
  }

  private async recheck(keys: Iterable<Key>, source: CatalogSource): Promise<void> {
    if (await this.cache.recheck(keys, source, (tags) => this.queue.invalidate(tags)))
      Atomics.add(this.shared, Shared.Mispredictions, 1);
  }
}
