import type { Gone } from './departure.js';

/** Lets only so many tasks run at once. The rest wait in order, and one whose client leaves gives up its place. */
export class Turns {
  private running = 0;
  private readonly waiting = new Set<() => void>();

  constructor(private readonly limit: number) {}

  /** Runs `task` when its turn comes, unless `gone` is given first. */
  async take<T>(task: () => Promise<T>, gone?: Gone): Promise<T> {
    if (this.running < this.limit) this.running++;
    else await this.wait(gone);
    try {
      return await task();
    } finally {
      const [next] = this.waiting;
      if (next === undefined) this.running--;
      else next();
    }
  }

  private wait(gone: Gone | undefined): Promise<void> {
    const { waiting } = this;
    return new Promise((resolve, reject) => {
      const begin = (): void => {
        waiting.delete(begin);
        resolve();
      };
      gone?.throwIfAborted();
      gone?.addEventListener('abort', () => waiting.delete(begin) && reject(gone.reason));
      waiting.add(begin);
    });
  }
}
