/** `dbname=pgbouncer` names another pooler's console, or a real database that auth_query often has. Only a login tells which. */

import type { Gone } from '../../auth/departure.js';
import { CONSOLE_DATABASE, type Config } from '../../config/config.js';
import { NO_SETUP } from '../../server/maintenance.js';
import type { Server } from '../../server/server.js';
import { IS_A_CONSOLE } from '../../server/server-set.js';
import { ANY_GENERATION } from '../../session/generation.js';
import { NO_NEED } from '../../session/history.js';
import { Settings } from '../../session/settings.js';
import { type ErrorResponse, Refusal } from '../../wire/error-response.js';
import type { Pool } from '../pool.js';
import { entryOf } from '../pool-spec.js';
import { type Waiter, WaitNode } from '../wait-queue.js';

export function mayLeadToConsole(config: Config, database: string): boolean {
  const entry = entryOf(config, database);
  return entry?.dbname === CONSOLE_DATABASE && !entry.replicas?.length;
}

/** Has a server opened, if the pool has never had one. Rejects with a Refusal if that fails. */
export async function leadsToConsole(pool: Pool, gone: Gone): Promise<boolean> {
  if (pool.servers.areConsoles !== undefined) return pool.servers.areConsoles;
  gone.throwIfAborted();
  const error = await new Promise<ErrorResponse | undefined>((resolve, reject) => {
    const check = new ConsoleCheck(pool, resolve);
    gone.addEventListener('abort', () => {
      pool.withdraw(check);
      reject(gone.reason);
    });
    const server = pool.acquire(check);
    if (server !== undefined) check.onGranted(server);
  });
  if (error !== undefined && error !== IS_A_CONSOLE) throw new Refusal(error.code, error.message);
  return error === IS_A_CONSOLE;
}

/** Waits for any server, and gives it back unused. */
class ConsoleCheck implements Waiter {
  readonly id = -1;
  readonly session = { ...NO_SETUP, login: Settings.NONE, generation: ANY_GENERATION, wholePacket: false };
  readonly need = NO_NEED;
  readonly waitNode: WaitNode<Waiter> = new WaitNode<Waiter>(this);

  constructor(
    private readonly pool: Pool,
    private readonly done: (error?: ErrorResponse) => void,
  ) {}

  onGranted(server: Server): void {
    this.pool.runtime.defer(() => {
      this.pool.release(server);
      this.done();
    });
  }

  onRefused(error: ErrorResponse): void {
    this.done(error);
  }
}
