import type { Session } from '../../session/session.js';

/** A statement is quick once it has taken the server no longer than this, and small up to this size. */
const QUICK_MS = 1;
const SMALL_BYTES = 8 * 1024;
/** No reply counts as larger, so that a few huge ones do not keep the usual ones out. */
const MAX_COUNTED_BYTES = 8 * SMALL_BYTES;

/** How much one more observation moves a mean. */
const WEIGHT = 1 / 16;

/** Each run that fails to match the best time raises it by this factor, so that an old one is forgotten. */
const BEST_TIME_DRIFT = 1.002;

const MIN_BAN_MS = 100;
const MAX_BAN_MS = 10_000;
/** How long it is sent apart after a text that it was part of has failed, and after it has failed itself. */
const SUSPECT_MS = 1_000;
const CULPRIT_MS = 60_000;

/** Keeps a statement out of lanes. One that spoils a batch as soon as it is let back in stays out twice as long. */
class Ban {
  untilMs = 0;
  apartUntilMs = 0;
  private lengthMs = 0;

  impose(nowMs: number): void {
    this.apartUntilMs = nowMs + CULPRIT_MS;
    if (nowMs < this.untilMs) return;
    const relapsed = nowMs < this.untilMs + 2 * this.lengthMs;
    this.lengthMs = relapsed ? Math.min(2 * this.lengthMs, MAX_BAN_MS) : MIN_BAN_MS;
    this.untilMs = nowMs + this.lengthMs;
  }
}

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
  private readonly ofAll = new Ban();
  /** A fault is taken to be one client's, such as its parameters or its role, until another has one too. */
  private culprits: { bans: WeakMap<Session, Ban>; latest: Ban; atMs: number } | undefined;

  /** Whether it may run beside others. */
  fits(session: Session, nowMs: number, roundTripMs: number): boolean {
    const untilMs = Math.max(this.ofAll.untilMs, this.culprits?.bans.get(session)?.untilMs ?? 0);
    return this.bestMs - roundTripMs <= QUICK_MS && this.meanBytes <= SMALL_BYTES && nowMs >= untilMs;
  }

  /** Time that it spends alone delays no neighbour, so this brings the mean back towards the best. */
  onRanAlone(elapsedMs: number, roundTripMs: number, bytes: number): void {
    if (this.bestMs === Number.POSITIVE_INFINITY) this.meanBytes = Math.min(bytes, MAX_COUNTED_BYTES);
    this.bestMs = Math.min(this.bestMs * BEST_TIME_DRIFT, elapsedMs);
    this.onRan(Math.max(0, this.bestMs - roundTripMs), 1, bytes);
  }

  /** `lanes` is how many were running at the time. */
  onRan(serverMs: number, lanes: number, bytes: number): void {
    this.mostMs += (serverMs - this.mostMs) * WEIGHT;
    this.leastMs += (serverMs / lanes - this.leastMs) * WEIGHT;
    this.meanBytes += (Math.min(bytes, MAX_COUNTED_BYTES) - this.meanBytes) * WEIGHT;
  }

  /** Whether it may be joined to others in one text. */
  joins(session: Session, nowMs: number): boolean {
    return nowMs >= Math.max(this.ofAll.apartUntilMs, this.culprits?.bans.get(session)?.apartUntilMs ?? 0);
  }

  /** A joined text has gone wrong as a whole. Sent apart, the one at fault will show. */
  suspect(nowMs: number): void {
    this.ofAll.apartUntilMs = Math.max(this.ofAll.apartUntilMs, nowMs + SUSPECT_MS);
  }

  /** It has spoiled a batch, as this session sent it. */
  ban(session: Session, nowMs: number): void {
    const { culprits } = this;
    const bans = culprits?.bans ?? new WeakMap<Session, Ban>();
    const own = bans.get(session) ?? new Ban();
    if (culprits !== undefined && culprits.latest !== own && nowMs - culprits.atMs < MAX_BAN_MS)
      this.ofAll.impose(nowMs);
    own.impose(nowMs);
    this.culprits = { bans: bans.set(session, own), latest: own, atMs: nowMs };
  }
}
