import type { NewClient } from '../../pool/login/new-client.js';
import type { Pool } from '../../pool/pool.js';
import { type Waiter, WaitNode } from '../../pool/wait-queue.js';
import { applySettings } from '../../server/maintenance.js';
import type { Server } from '../../server/server.js';
import { NO_NEED } from '../../session/history.js';
import { Session } from '../../session/session.js';
import type { Settings } from '../../session/settings.js';
import type { ErrorResponse } from '../../wire/error-response.js';

/** Goes through a new client's login in a replica's pool, in the client's place. */
export class ReplicaLogin implements NewClient {
  /** No client has this one. */
  readonly id = -1;
  readonly need = NO_NEED;
  readonly waitNode: WaitNode<Waiter> = new WaitNode<Waiter>(this);
  readonly session: Session;
  /** What the replica reports to such a client, or why it refuses one. */
  outcome: Settings | ErrorResponse | undefined;
  private waiting = true;

  constructor(
    readonly pool: Pool,
    { login, startup }: Session,
    private readonly onOutcome: () => void,
  ) {
    this.session = new Session({ login, portable: startup, rich: false });
    pool.pendingLogins.enter(this);
  }

  finishLogin(reported: Settings | undefined, sure: boolean): void {
    if (!this.waiting) return;
    if (reported !== undefined && sure) {
      this.finish(reported);
    } else if (!this.waitNode.queued) {
      const server = this.pool.acquire(this);
      if (server !== undefined) this.onGranted(server);
    }
  }

  onGranted(server: Server): void {
    const { pool, session } = this;
    this.waiting = false;
    server.disown(session.settings);
    server.lastClientId = 0;
    applySettings(server, session, ({ error }) => {
      const { reported, loginResult } = server;
      const given = { login: session.login, portable: session.startup };
      if (error === undefined)
        pool.parameterStatuses.learn(given, reported, loginResult.reported.get('application_name') ?? '');
      pool.release(server);
      this.finish(error ?? reported);
    });
  }

  /** What a login trigger has left on a replica is of no use on the primary. */
  keep(server: Server): void {
    server.close('unneeded');
    this.finish(server.failure as ErrorResponse);
  }

  onRefused(error: ErrorResponse): void {
    this.finish(error);
  }

  withdraw(): void {
    this.waiting = false;
    this.pool.withdraw(this);
    this.pool.pendingLogins.leave(this);
  }

  private finish(outcome: Settings | ErrorResponse): void {
    this.withdraw();
    this.outcome = outcome;
    this.onOutcome();
  }
}
