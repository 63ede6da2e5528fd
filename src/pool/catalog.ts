import { type CustomNames, collectCustomNames, NO_CUSTOM_NAMES } from '../session/custom-names.js';
import type { Analysis, Shape } from '../sql/analysis.js';
import { type RunQuery, refreshPicture } from '../sql/catalog-queries.js';
import { Picture } from '../sql/picture.js';
import type { Host } from './host.js';

/** How often the picture is checked for DDL that was made elsewhere. */
const REFRESH_INTERVAL_MS = 5_000;
/** A picture that could not be checked for this long is not trusted. */
const MAX_PICTURE_AGE_MS = 30_000;
/** Refreshes rest this many times as long as they ran, so that a migration does not drown in them. */
const REST_FACTOR = 4;
/** So brief a refresh needs no rest. */
const FREE_REFRESH_MS = 100;

/** Keeps one database's picture current, and knows when it cannot be trusted. Its pools share it. */
export class Catalog {
  /** Rises whenever DDL is sent, so that a transaction can tell that some overlapped it. */
  epoch = 0;
  /** Rises whenever a picture that was trusted turns out to have been stale. */
  surprises = 0;
  /** Counts the commits of all its pools, so that each can tell that another has written. */
  commits = 0;
  /** Whether it would like a server to refresh on. */
  wantsRefresh = true;
  /** Whether a client has been seen to use currval or lastval. */
  readsSequences = false;
  customNames: CustomNames = NO_CUSTOM_NAMES;
  private picture = Picture.EMPTY;
  private trusted = false;
  private refreshing = false;
  private ddlUnderWay = 0;
  private checkedAtMs = Number.NEGATIVE_INFINITY;
  private restUntilMs = 0;

  constructor(
    private readonly host: Host,
    private readonly database: string,
  ) {}

  get hasCachedSequences(): boolean {
    return this.picture.hasCachedSequences;
  }

  analyze(shape: Shape): Analysis {
    return this.trusted ? this.picture.analyze(shape) : this.picture.analyzeInDoubt(shape);
  }

  beginDdl(): void {
    this.ddlUnderWay++;
    this.epoch++;
    this.trusted = this.wantsRefresh = false;
  }

  /** A statement has done what the picture says it cannot. */
  distrust(): void {
    if (this.trusted) this.surprises++;
    this.beginDdl();
    this.endDdl();
  }

  /** The transaction that `beginDdl` was called for is over, one way or the other. */
  endDdl(): void {
    this.ddlUnderWay--;
    this.tick(this.host.now());
  }

  tick(nowMs: number): void {
    const ageMs = nowMs - this.checkedAtMs;
    if (ageMs > MAX_PICTURE_AGE_MS) this.trusted = false;
    const possible = !this.refreshing && this.ddlUnderWay === 0 && nowMs >= this.restUntilMs;
    this.wantsRefresh = possible && (!this.trusted || ageMs >= REFRESH_INTERVAL_MS);
  }

  /** Never rejects: without a picture, every statement is probed. */
  async refresh(run: RunQuery): Promise<void> {
    const { epoch } = this;
    const startedAtMs = this.host.now();
    this.refreshing = true;
    this.wantsRefresh = false;
    try {
      const picture = await refreshPicture(this.picture, run);
      if (picture !== this.picture) this.customNames = await collectCustomNames(run);
      if (picture !== this.picture && this.trusted) this.surprises++;
      this.picture = picture;
      this.checkedAtMs = startedAtMs;
      this.trusted = epoch === this.epoch;
      const tookMs = this.host.now() - startedAtMs;
      this.restUntilMs = tookMs > FREE_REFRESH_MS ? this.host.now() + REST_FACTOR * tookMs : 0;
    } catch (error) {
      const cause = error instanceof Error ? error.message : String(error);
      this.host.log.warn({ database: this.database, cause }, 'could not read the catalog');
      this.restUntilMs = this.host.now() + REFRESH_INTERVAL_MS;
    }
    this.refreshing = false;
    this.tick(this.host.now());
  }
}
