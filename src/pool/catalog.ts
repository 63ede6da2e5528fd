import type { Runtime } from '../io/runtime.js';
import {
  type CustomNames,
  collectCustomNames,
  NO_CUSTOM_NAMES,
  searchDefinitions,
} from '../session/custom-names.js';
import type { Analysis, Shape } from '../sql/analysis.js';
import { type RunQuery, refreshPicture } from '../sql/catalog-queries.js';
import { Picture } from '../sql/picture.js';
import type { SharedCounters } from '../stats/shared-counters.js';
import type { Row } from '../wire/backend.js';
import { Refusal, SqlState } from '../wire/error-response.js';

/** How often the whole picture is checked for DDL that was made elsewhere, while statements use it. */
const REFRESH_INTERVAL_MS = 5_000;
/** A picture that could not be checked for this long is not trusted. */
const MAX_PICTURE_AGE_MS = 30_000;
/** Refreshes rest this many times as long as they ran, so that a migration does not drown in them. */
const REST_FACTOR = 4;
/** So brief a refresh needs no rest. */
const FREE_REFRESH_MS = 100;
/** A client waits for a refresh without a rest only if the last took no longer than this. */
const BRIEF_REFRESH_MS = 1_000;

/** Of the account's shared words, and of each worker's own. */
const Shared = { Epoch: 0, Surprises: 1, Commits: 2 } as const;
const DDL_UNDER_WAY = 0;

/**
 * Keeps one database's picture current, and knows when it cannot be trusted. Its pools share it. Each worker has a
 * picture of its own, but what makes one stale is in shared memory, and so is known to all at once.
 */
export class Catalog {
  /** Whether it would like a server to refresh on. */
  wantsRefresh = true;
  customNames: CustomNames = NO_CUSTOM_NAMES;
  private readonly shared: Int32Array;
  private picture = Picture.EMPTY;
  /** The picture is trusted for as long as this is the epoch. */
  private trustedEpoch: number | undefined;
  /** The epoch of the last refresh that no DDL overlapped, whether or not it succeeded. */
  private triedEpoch: number | undefined;
  private refreshing: Promise<boolean> | undefined;
  /** Whether a statement has relied on the picture since then. */
  private used = false;
  /** Whether a check has found rows that the picture lacks, which its fingerprint need not show. */
  private outdated = false;
  private tookMs = 0;
  private checkedAtMs = Number.NEGATIVE_INFINITY;
  private restUntilMs = 0;

  constructor(
    private readonly runtime: Runtime,
    private readonly database: string,
    private readonly counters: SharedCounters,
  ) {
    this.shared = counters.shared;
  }

  /**
   * Changes whenever DDL is sent, so that a transaction can tell that some overlapped it. That can be at any moment,
   * on another worker, so it must be read before the analysis that it is to vouch for.
   */
  get epoch(): number {
    return Atomics.load(this.shared, Shared.Epoch);
  }

  /** Changes whenever a picture that was trusted turns out to have been stale. */
  get surprises(): number {
    return Atomics.load(this.shared, Shared.Surprises);
  }

  /** Changes with each commit of any of its pools, so that each can tell that another has written. */
  get commits(): number {
    return Atomics.load(this.shared, Shared.Commits);
  }

  get hasCachedSequences(): boolean {
    return this.picture.hasCachedSequences;
  }

  /** Whether a stranger's sequence state is better left, since to discard it would waste the values set aside. */
  get sparesSequences(): boolean {
    return this.hasCachedSequences && this.runtime.config.sequenceLingerMs === undefined;
  }

  analyze(shape: Shape): Analysis {
    const analysis = this.trusted ? this.picture.analyze(shape) : this.picture.analyzeInDoubt(shape);
    this.used ||= analysis.dependencies !== undefined || analysis.otherSettings;
    return analysis;
  }

  /** Returns what `commits` was just before. */
  countCommit(): number {
    return Atomics.add(this.shared, Shared.Commits, 1);
  }

  /** Returns what the epoch was just before. */
  beginDdl(): number {
    this.wantsRefresh = false;
    Atomics.add(this.counters.own, DDL_UNDER_WAY, 1);
    return Atomics.add(this.shared, Shared.Epoch, 1);
  }

  /** A statement has done what the picture says it cannot. */
  distrust(): void {
    this.onStale();
    this.beginDdl();
    this.endDdl();
  }

  /** A check has found these rows, which some picture lacked. A standby's may just be older. */
  onOutdated(rows: readonly Row[], onStandby: boolean): void {
    if (this.knows(rows)) return;
    this.outdated = true;
    if (!onStandby && this.trusted) this.distrust();
  }

  /** As `onOutdated`, and has the picture read again if that can be done soon. `run` is on the same server. Never rejects. */
  async catchUp(rows: readonly Row[], onStandby: boolean, run: RunQuery): Promise<void> {
    this.onOutdated(rows, onStandby);
    if (onStandby || this.knows(rows)) return;
    // One that is under way may have begun too early.
    await this.refreshing;
    const resting = this.tookMs > BRIEF_REFRESH_MS && this.runtime.now() < this.restUntilMs;
    if (this.knows(rows) || resting) return;
    this.outdated = true;
    await this.refresh(run);
  }

  /** The transaction that `beginDdl` was called for is over, one way or the other. */
  endDdl(): void {
    Atomics.sub(this.counters.own, DDL_UNDER_WAY, 1);
    this.tick(this.runtime.now());
  }

  tick(nowMs: number): void {
    const ageMs = nowMs - this.checkedAtMs;
    if (ageMs > MAX_PICTURE_AGE_MS) this.trustedEpoch = undefined;
    const possible = !this.refreshing && !this.ddlUnderWay && nowMs >= this.restUntilMs;
    const due = this.used && (!this.trusted || ageMs >= REFRESH_INTERVAL_MS);
    this.wantsRefresh = possible && (due || this.triedEpoch !== this.epoch);
  }

  close(): void {
    this.counters.close();
  }

  /** Resolves to false if the user may not read the catalog. Never rejects: without a picture, every statement is probed. */
  refresh(run: RunQuery): Promise<boolean> {
    this.wantsRefresh = false;
    this.refreshing ??= this.read(run).finally(() => {
      this.refreshing = undefined;
      this.tick(this.runtime.now());
    });
    return this.refreshing;
  }

  private async read(run: RunQuery): Promise<boolean> {
    // In this order: DDL that is not yet under way has yet to change the epoch.
    const { epoch, ddlUnderWay, outdated } = this;
    const startedAtMs = this.runtime.now();
    this.used = this.outdated = false;
    try {
      const picture = await refreshPicture(outdated ? Picture.EMPTY : this.picture, run);
      if (picture !== this.picture) this.customNames = await collectCustomNames(run);
      if (picture.fingerprint !== this.picture.fingerprint) this.onStale();
      this.picture = picture;
      this.checkedAtMs = startedAtMs;
      this.trustedEpoch = this.triedEpoch = ddlUnderWay ? undefined : epoch;
      this.tookMs = this.runtime.now() - startedAtMs;
      this.restUntilMs = this.tookMs > FREE_REFRESH_MS ? this.runtime.now() + REST_FACTOR * this.tookMs : 0;
    } catch (error) {
      const cause = error instanceof Error ? error.message : String(error);
      this.runtime.log.warn({ database: this.database, cause }, 'could not read the catalog');
      this.outdated ||= outdated;
      if (error instanceof Refusal && error.response.code === SqlState.InsufficientPrivilege) {
        // The pool of another user may do better, and need not wait.
        this.used = true;
        this.customNames = await collectCustomNames(run, searchDefinitions).catch(() => this.customNames);
        return false;
      }
      this.triedEpoch = epoch;
      this.restUntilMs = this.runtime.now() + REFRESH_INTERVAL_MS;
    }
    return true;
  }

  private knows(rows: readonly Row[]): boolean {
    return this.picture.versions?.knows(rows) === true;
  }

  private get trusted(): boolean {
    return this.trustedEpoch === this.epoch;
  }

  private get ddlUnderWay(): boolean {
    return this.counters.sum(DDL_UNDER_WAY) > 0;
  }

  private onStale(): void {
    if (this.trusted) Atomics.add(this.shared, Shared.Surprises, 1);
  }
}
