import type { Lsn } from '../../wire/lsn.js';
import type { RecoveryStatus } from './recovery-status.js';

/** Further positions are not noted until some have been reached, which can only make the lag seem less for a while. */
const MAX_POSITIONS = 4_096;
const MIN_SPACING_MS = 20;

/** How far one replica is behind: the time since the primary first had something that it still lacks. */
export class Lag {
  /** Undefined until the replica has answered after the primary. */
  ms: number | undefined = undefined;
  private readonly ahead: { readonly lsn: Lsn; readonly atMs: number }[] = [];
  /** What it lacked from the start is older than the pooler can know. Its last commit says how old at most. */
  private lackedAtFirst: Lsn | undefined;
  private lastFlushed: Lsn | undefined;

  /** Whether a replica at this position has all that the primary was seen to have. */
  isNoneAt(position: Lsn): boolean {
    return this.lastFlushed !== undefined && position >= this.lastFlushed;
  }

  onPrimary({ flushed }: RecoveryStatus, nowMs: number): void {
    this.lastFlushed = flushed;
    const last = this.ahead.at(-1);
    this.lackedAtFirst ??= flushed;
    if (last !== undefined && (flushed <= last.lsn || nowMs - last.atMs < MIN_SPACING_MS)) return;
    if (this.ahead.length < MAX_POSITIONS) this.ahead.push({ lsn: flushed, atMs: nowMs });
  }

  onReplica({ position, replayAgeMs }: RecoveryStatus, askedAtMs: number): void {
    if (this.lackedAtFirst === undefined) return;
    while (this.ahead[0] !== undefined && this.ahead[0].lsn <= position) this.ahead.shift();
    const seenMs = Math.max(0, askedAtMs - (this.ahead[0]?.atMs ?? askedAtMs));
    this.ms = position < this.lackedAtFirst ? Math.max(seenMs, replayAgeMs) : seenMs;
  }
}
