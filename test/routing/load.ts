import { onTestFinished } from 'vitest';
import { until } from '../support/until.js';

/** Loops that each repeat a step, side by side, while the test does things to the servers. */
export class Load {
  steps = 0;
  #running = true;
  #failure: unknown;
  readonly #loops: Promise<void>[];

  constructor(steps: readonly (() => Promise<unknown>)[]) {
    this.#loops = steps.map((step) => this.#repeat(step));
    onTestFinished(() => {
      this.#running = false;
    });
  }

  /** Returns after this many more steps, however long they take, or throws what a step threw. */
  async advance(count: number): Promise<void> {
    const goal = this.steps + count;
    while (this.steps < goal) {
      const before = this.steps;
      await until(() => this.steps > before || !this.#running);
      if (!this.#running) throw this.#failure;
    }
  }

  async stop(): Promise<void> {
    this.#running = false;
    await Promise.all(this.#loops);
    if (this.#failure) throw this.#failure;
  }

  async #repeat(step: () => Promise<unknown>): Promise<void> {
    try {
      for (; this.#running; this.steps++) await step();
    } catch (error) {
      this.#failure ??= error;
      this.#running = false;
    }
  }
}
