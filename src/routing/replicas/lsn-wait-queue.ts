import type { Runtime } from '../../io/runtime.js';
import type { Monitor } from './monitor.js';

/** Hosts are asked again at once for this long. After that, the longer a wait has lasted, the less often. */
const EAGER_MS = 2;
const AGE_PER_DELAY = 4;
const MAX_DELAY_MS = 25;

export interface LsnWaiter {
  /** Infinite for one that waits for ever. */
  readonly timeoutMs: number;
  /** Returns whether it is done. If not, it adds the hosts that it needs news of. When `expired`, it must be done. */
  attempt(expired: boolean, wanted: Set<Monitor>): boolean;
}

/** Those who wait for a position, and the questions that are asked on their behalf. Each is one client's. */
export class LsnWaitQueue {
  /** With the time at which each began. */
  private readonly waiters = new Map<LsnWaiter, number>();
  private readonly wanted = new Set<Monitor>();
  private wakeAtMs = Number.POSITIVE_INFINITY;

  constructor(private readonly runtime: Runtime) {}

  /** Makes its first attempt before it returns. */
  add(waiter: LsnWaiter): void {
    this.wanted.clear();
    if (waiter.attempt(false, this.wanted) || (waiter.timeoutMs === 0 && waiter.attempt(true, this.wanted)))
      return;
    const nowMs = this.runtime.now();
    this.waiters.set(waiter, nowMs);
    this.ask();
    this.wakeBy(nowMs, Math.min(waiter.timeoutMs, MAX_DELAY_MS));
  }

  /** To be called when there is news of any host. */
  review(due = false): void {
    if (this.waiters.size === 0) return;
    const nowMs = this.runtime.now();
    let youngestMs = Number.POSITIVE_INFINITY;
    let leftMs = MAX_DELAY_MS;
    this.wanted.clear();
    for (const [waiter, sinceMs] of [...this.waiters]) {
      const ageMs = nowMs - sinceMs;
      if (!this.waiters.has(waiter) || waiter.attempt(ageMs >= waiter.timeoutMs, this.wanted)) {
        this.waiters.delete(waiter);
      } else {
        youngestMs = Math.min(youngestMs, ageMs);
        leftMs = Math.min(leftMs, waiter.timeoutMs - ageMs);
      }
    }
    if (this.waiters.size === 0) return;
    if (due || youngestMs < EAGER_MS) this.ask();
    this.wakeBy(nowMs, Math.min(leftMs, Math.max(youngestMs, EAGER_MS) / AGE_PER_DELAY));
  }

  private ask(): void {
    for (const monitor of this.wanted) monitor.ask();
    this.wanted.clear();
  }

  private wakeBy(nowMs: number, delayMs: number): void {
    const wakeAtMs = nowMs + Math.max(delayMs, 1);
    if (wakeAtMs >= this.wakeAtMs) return;
    this.wakeAtMs = wakeAtMs;
    this.runtime.schedule(wakeAtMs - nowMs, () => {
      if (this.wakeAtMs !== wakeAtMs) return;
      this.wakeAtMs = Number.POSITIVE_INFINITY;
      this.review(true);
    });
  }
}
