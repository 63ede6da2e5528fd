/** When a server that no one is using is closed. Each function returns the reason, if it is to be. */

import type { Server } from '../server/server.js';
import type { Pool } from './pool.js';

/** For one that is about to be handed on. */
export function unwanted(pool: Pool, server: Server): string | undefined {
  if (pool.paused) return 'the database is paused';
  return server.closeNeeded ? 'it is to be replaced' : undefined;
}

/** For one that has been used, or has lain idle. */
export function spent(pool: Pool, server: Server): string | undefined {
  const { size, reserveSize, serverLifetimeMs } = pool.spec.limits;
  if (serverLifetimeMs === 0 || pool.nowMs - server.openedAtMs >= serverLifetimeMs) return 'server_lifetime';
  if (pool.connector.connectionLimits.overCap) return 'too many servers for its database or user';
  return pool.overfull && pool.connector.connectionLimits.sharedLimit.staying > size + reserveSize
    ? 'too many servers in the pool'
    : undefined;
}

export function superfluous(pool: Pool, server: Server): string | undefined {
  const { serverIdleTimeoutMs } = pool.runtime.config;
  const { size, minSize } = pool.spec.limits;
  const { sharedLimit } = pool.connector.connectionLimits;
  if (pool.retired) return 'its pool has been replaced';
  if (pool.overfull && sharedLimit.staying > size) return 'too many servers in the pool';
  if (serverIdleTimeoutMs === 0 || pool.nowMs - server.idleSinceMs <= serverIdleTimeoutMs) return undefined;
  return pool.keepsMinimum && sharedLimit.staying <= minSize ? undefined : 'server_idle_timeout';
}
