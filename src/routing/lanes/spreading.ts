/** How long each way is watched, and the fewest reads that say anything about it. */
const PERIOD_MS = 40;
const MIN_READS = 32;
/** The other way is tried less and less often while it loses. */
const MIN_PERIODS_BETWEEN_TRIALS = 2;
const MAX_PERIODS_BETWEEN_TRIALS = 64;
/** It must be this much quicker, this many times running. */
const MARGIN = 0.9;
const WINS_TO_SWITCH = 2;

/**
 * Learns whether reads are answered sooner when they are spread over idle servers or packed on few.
 *
 * That depends on whether the server has cores to spare, which cannot be seen from here. Without them, more backends
 * only take turns, and each turn costs. So the other way is tried now and then, and the quicker one is kept.
 */
export class Spreading {
  private preferred = false;
  private trying = false;
  private wins = 0;
  private periodsBetweenTrials = MIN_PERIODS_BETWEEN_TRIALS;
  private periodsLeft = MIN_PERIODS_BETWEEN_TRIALS;
  private latencyToBeatMs = 0;
  private periodStartMs = 0;
  private reads = 0;
  private totalLatencyMs = 0;

  get on(): boolean {
    return this.preferred !== this.trying;
  }

  /** Takes note of reads that came at `sinceMs` and have been answered now. */
  observe(reads: number, sinceMs: number, nowMs: number): void {
    if (sinceMs < this.periodStartMs) return;
    this.reads += reads;
    this.totalLatencyMs += reads * (nowMs - sinceMs);
    if (nowMs - this.periodStartMs < PERIOD_MS || this.reads < MIN_READS) return;
    this.endPeriod(this.totalLatencyMs / this.reads);
    this.periodStartMs = nowMs;
    this.reads = this.totalLatencyMs = 0;
  }

  private endPeriod(latencyMs: number): void {
    if (!this.trying) {
      this.latencyToBeatMs = latencyMs;
      this.trying = --this.periodsLeft === 0;
      return;
    }
    const won = latencyMs < MARGIN * this.latencyToBeatMs;
    this.trying = false;
    this.wins = won ? this.wins + 1 : 0;
    if (this.wins === WINS_TO_SWITCH) {
      this.preferred = !this.preferred;
      this.wins = 0;
      this.periodsBetweenTrials = MIN_PERIODS_BETWEEN_TRIALS;
    } else if (!won) {
      this.periodsBetweenTrials = Math.min(2 * this.periodsBetweenTrials, MAX_PERIODS_BETWEEN_TRIALS);
    }
    this.periodsLeft = won ? MIN_PERIODS_BETWEEN_TRIALS : this.periodsBetweenTrials;
  }
}
