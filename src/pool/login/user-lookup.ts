import type { Gone } from '../../auth/departure.js';
import { type Answer, askWith } from '../../server/internal-query.js';
import { applySettings, cleanUp, isSetUp, NO_SETUP } from '../../server/maintenance.js';
import type { Server, ServerUser } from '../../server/server.js';
import { closeIfSilent } from '../../server/timeouts.js';
import { ANY_GENERATION } from '../../session/generation.js';
import { NO_NEED } from '../../session/history.js';
import { Settings } from '../../session/settings.js';
import { shapeOf } from '../../sql/shapes.js';
import type { Row } from '../../wire/backend.js';
import { type ErrorResponse, Refusal } from '../../wire/error-response.js';
import { Status, toBytes, toText } from '../../wire/protocol.js';
import type { Pool } from '../pool.js';
import type { Waiter } from '../wait-queue.js';
import { WaitNode } from '../wait-queue.js';

const DIALECT = { encoding: undefined, standardStrings: undefined };

/** auth_query has run, but what it returned is not the secret of the user who was asked for. */
export class UnfitRows extends Error {
  override readonly name = 'UnfitRows';
}

/**
 * Runs auth_query on a server of this pool. Resolves with undefined for a user that it does not know, and rejects with
 * a Refusal if it fails. Once sent it runs on after `gone`, so that hanging up is no way to have servers closed.
 */
export async function lookUpSecret(
  pool: Pool,
  authQuery: string,
  user: string,
  gone: Gone,
): Promise<string | undefined> {
  gone.throwIfAborted();
  const { rows, error } = await new Promise<Answer>((resolve, reject) => {
    const lookup = new UserLookup(pool, toBytes(authQuery), toBytes(user), resolve);
    gone.addEventListener('abort', () => {
      pool.withdraw(lookup);
      reject(gone.reason);
    });
    const server = pool.acquire(lookup);
    if (server !== undefined) lookup.onGranted(server);
  });
  if (error !== undefined) throw new Refusal(error.code, error.message);
  return secretIn(rows, user);
}

function secretIn([row, another]: readonly Row[], user: string): string | undefined {
  if (row === undefined) return undefined;
  if (another !== undefined) throw new UnfitRows('auth_query returned more than one row');
  if (row.length !== 2) throw new UnfitRows('auth_query must return two columns: a name and a secret');
  if (row[0] === null) return undefined;
  // Rules, rights and the server's role go by the name that was given, which another's password must not open.
  if (row[0] !== toBytes(user)) throw new UnfitRows('auth_query returned the row of another name');
  return toText(row[1] ?? '');
}

class UserLookup implements Waiter, ServerUser {
  /** No client has this one. */
  readonly id = -1;
  readonly session = {
    ...NO_SETUP,
    login: Settings.NONE,
    generation: ANY_GENERATION,
    wholePacket: false,
  };
  readonly need = NO_NEED;
  readonly waitNode: WaitNode<Waiter> = new WaitNode<Waiter>(this);
  private server: Server | undefined;
  private grantedAtMs = 0;

  constructor(
    private readonly pool: Pool,
    private readonly sql: string,
    private readonly wanted: string,
    private readonly onAnswer: (answer: Answer) => void,
  ) {}

  /** The server may have been a client's, whose role and search_path must not bear on the answer. */
  onGranted(server: Server): void {
    this.server = server;
    this.grantedAtMs = this.pool.runtime.now();
    server.attach(this);
    server.disown(Settings.NONE);
    server.lastClientId = 0;
    if (isSetUp(server, NO_SETUP)) this.run(server);
    else
      applySettings(server, NO_SETUP, (answer) =>
        answer.error ? this.finish(server, answer) : this.run(server),
      );
  }

  onRefused(error: ErrorResponse): void {
    this.onAnswer({ rows: [], error });
  }

  /** A query that hangs would keep its server for good, and enough of them every server of the pool. */
  onTick(nowMs: number): void {
    const { server, pool } = this;
    const { config } = pool.runtime;
    if (server === undefined) return;
    if (config.clientLoginTimeoutMs > 0 && nowMs - this.grantedAtMs > config.clientLoginTimeoutMs) {
      pool.servers.cancel(server, () => {});
      server.close('timeout', 'auth_query has outlasted client_login_timeout');
    } else closeIfSilent(server, config, nowMs);
  }

  private run(server: Server): void {
    askWith(server, this.sql, this.wanted, (answer) => this.finish(server, answer));
  }

  private finish(server: Server, answer: Answer): void {
    const { pool, sql } = this;
    const shape = shapeOf(Buffer.from(sql, 'latin1'), 0, sql.length, DIALECT);
    const { effects, basis } = pool.catalog.analyze(shape);
    if (basis?.needsLookup && server.facts === undefined) pool.catalog.defer(shape);
    const clean =
      server.status === Status.Idle &&
      (server.facts === undefined ? effects === 0 : !server.facts.leftSomething);
    server.detach();
    if (clean || server.failure !== undefined) pool.release(server);
    else cleanUp(server, () => pool.release(server));
    this.onAnswer(answer);
  }
}
