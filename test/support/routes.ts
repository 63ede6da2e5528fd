/** Plays a story of several clients directly and through a pooler, and expects the same outcome. */

import { expect } from 'vitest';
import { workerOf } from '../../src/daemon/login/cancel-key.js';
import type { Text } from './messages.js';
import { type PoolerOptions, startTestPooler, type TestPooler } from './pooler.js';
import type { Postgres } from './postgres.js';
import { RawClient } from './raw-client.js';

export interface Route {
  readonly port: number;
  /** Undefined on the direct route. */
  readonly pooler: TestPooler | undefined;
  /** With several workers, each client is on another than the one before it. */
  login(parameters?: Record<string, Text>): Promise<RawClient>;
}

export const greetingPid = (client: RawClient) => client.key.readInt32BE();

/** Returns the outcome. */
export async function expectSameOnBothRoutes<T>(
  postgres: Postgres,
  options: PoolerOptions,
  story: (route: Route) => Promise<T>,
): Promise<T> {
  await postgres.terminateBackends();
  const { port } = postgres;
  const direct = await story({ port, pooler: undefined, login: (given) => RawClient.login(port, given) });
  const pooler = await startTestPooler(postgres, options);
  const workers = Number(options.settings?.workers ?? 1);
  let last = -1;
  async function login(given?: Record<string, Text>): Promise<RawClient> {
    // Those that are turned down stay until the end, since a new connection goes to the worker that has the fewest.
    const spares: RawClient[] = [];
    for (;;) {
      const client = await pooler.login(given);
      if (workers > 1 && workerOf(client.key, workers) === last) {
        spares.push(client);
        continue;
      }
      last = workerOf(client.key, workers) ?? 0;
      for (const spare of spares) spare.vanish();
      return client;
    }
  }
  expect(await story({ port: pooler.port, pooler, login })).toEqual(direct);
  return direct;
}
