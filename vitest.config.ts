import { availableParallelism } from 'node:os';
import { defineConfig } from 'vitest/config';

export default defineConfig({
  test: {
    include: ['test/**/*.test.ts'],
    globalSetup: 'test/support/global-setup.ts',
    // Tests mostly wait for their servers, so two cores can carry two workers. Each server takes shared
    // memory, which is what bounds a large machine.
    maxWorkers: Math.min(availableParallelism(), 8),
    // Tests wait for conditions, so these only bound a failure. They allow for a small, busy machine.
    testTimeout: 120_000,
    hookTimeout: 120_000,
    expect: { poll: { timeout: 30_000, interval: 20 } },
  },
});
