import type { Worker } from 'node:worker_threads';
import { onTestFinished } from 'vitest';
import { workerOf } from '../../src/daemon/login/cancel-key.js';
import type { TestPooler } from '../support/pooler.js';
import type { RawClient } from '../support/raw-client.js';
import { until } from '../support/until.js';

/** Returns a client on each of the pooler's `workers`, in their order. With 1, it is on the first of two. */
export async function loginOnEach(
  pooler: TestPooler,
  workers: number,
  parameters = {},
): Promise<RawClient[]> {
  const clients: RawClient[] = [];
  await until(async () => {
    const client = await pooler.login(parameters);
    const worker = workerOf(client.key, Math.max(workers, 2));
    if (worker < workers) clients[worker] ??= client;
    return clients.filter(Boolean).length === workers;
  });
  return clients;
}

/** Collects the threads that are started during the calling test. */
export function watchThreads(): Worker[] {
  const threads: Worker[] = [];
  const keep = (thread: Worker) => threads.push(thread);
  process.on('worker', keep);
  onTestFinished(() => void process.off('worker', keep));
  return threads;
}
