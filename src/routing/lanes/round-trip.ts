import type { Runtime } from '../../io/runtime.js';
import type { Server } from '../../server/server.js';

/** Samples are taken quickly at first, when servers are starting and most of them are too high. */
const FIRST_INTERVAL_MS = 5;
const INTERVAL_GROWTH = 1.2;
const LAST_INTERVAL_MS = 1_000;
/** A sample raises the estimate by at most this factor, for load only ever adds to one. */
const MAX_RISE = 1.05;

/** The time to a pool's servers and back, which is no part of what a statement costs them. */
export class RoundTrip {
  private bestMs: number | undefined;
  private intervalMs = FIRST_INTERVAL_MS;
  private dueAtMs = 0;

  constructor(private readonly runtime: Runtime) {}

  get ms(): number {
    return this.bestMs ?? 0;
  }

  isDue(nowMs: number): boolean {
    return nowMs >= this.dueAtMs;
  }

  /** Times a lone Sync on an idle server. Calls `done` even if the server is lost. */
  measure(server: Server, done: () => void): void {
    const startMs = this.runtime.now();
    this.dueAtMs = startMs + this.intervalMs;
    this.intervalMs = Math.min(this.intervalMs * INTERVAL_GROWTH, LAST_INTERVAL_MS);
    server.sendSync('pooler', {
      onSettled: (outcome) => {
        const sampleMs = this.runtime.now() - startMs;
        if (outcome === 'done') this.bestMs = Math.min(sampleMs, MAX_RISE * (this.bestMs ?? sampleMs));
        done();
      },
    });
  }
}
