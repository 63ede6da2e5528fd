/** A statement is quick once it has taken the server no longer than this, and small up to this size. */
const QUICK_MS = 1;
const SMALL_BYTES = 8 * 1024;

/** How much one more observation moves a mean. */
const WEIGHT = 1 / 16;

/** Each run that fails to match the best time raises it by this factor, so that an old one is forgotten. */
const BEST_TIME_DRIFT = 1.002;

const MIN_BAN_MS = 100;
const MAX_BAN_MS = 10_000;
/** How long it is sent apart after a text that it was part of has failed, and after it has failed itself. */
const SUSPECT_MS = 1_000;
const CULPRIT_MS = 60_000;

/**
 * What has been seen of one statement on one host, literals aside.
 *
 * A clock in the pooler also counts the time that a busy machine spends on others. So a statement is admitted by its
 * best time, which load does not change, and its mean cost is known only within two bounds.
 */
export class StatementCost {
  /** The cost if every backend had a core to itself, and if all of them shared one. */
  mostMs = 0;
  leastMs = 0;
  meanBytes = 0;
  private bestMs = Number.POSITIVE_INFINITY;
  private banMs = 0;
  private bannedUntilMs = 0;
  private apartUntilMs = 0;

  /** Whether it may run beside others. */
  fits(nowMs: number, roundTripMs: number): boolean {
    return (
      this.bestMs - roundTripMs <= QUICK_MS && this.meanBytes <= SMALL_BYTES && nowMs >= this.bannedUntilMs
    );
  }

  /** Time that it spends alone delays no neighbour, so this brings the mean back towards the best. */
  onRanAlone(elapsedMs: number, roundTripMs: number, bytes: number): void {
    if (this.bestMs === Number.POSITIVE_INFINITY) this.meanBytes = bytes;
    this.bestMs = Math.min(this.bestMs * BEST_TIME_DRIFT, elapsedMs);
    this.onRan(Math.max(0, this.bestMs - roundTripMs), 1, bytes);
  }

  /** `lanes` is how many were running at the time. */
  onRan(serverMs: number, lanes: number, bytes: number): void {
    this.mostMs += (serverMs - this.mostMs) * WEIGHT;
    this.leastMs += (serverMs / lanes - this.leastMs) * WEIGHT;
    this.meanBytes += (bytes - this.meanBytes) * WEIGHT;
  }

  /** Whether it may be joined to others in one text. */
  joins(nowMs: number): boolean {
    return nowMs >= this.apartUntilMs;
  }

  /** A joined text has gone wrong as a whole. Sent apart, the one at fault will show. */
  suspect(nowMs: number): void {
    this.apartUntilMs = Math.max(this.apartUntilMs, nowMs + SUSPECT_MS);
  }

  /** It has spoiled a batch. One that does so as soon as it is let back in stays out twice as long. */
  ban(nowMs: number): void {
    this.apartUntilMs = nowMs + CULPRIT_MS;
    if (nowMs < this.bannedUntilMs) return;
    const relapsed = nowMs < this.bannedUntilMs + 2 * this.banMs;
    this.banMs = relapsed ? Math.min(2 * this.banMs, MAX_BAN_MS) : MIN_BAN_MS;
    this.bannedUntilMs = nowMs + this.banMs;
  }
}
