import type { Server } from '../../server/server.js';
import type { Session } from '../../session/session.js';
import type { Settings } from '../../session/settings.js';
import type { Waiter } from '../wait-queue.js';

export interface NewClient extends Waiter {
  readonly session: Session;
  /** Unless it has been greeted. Without a greeting it must ask for a server. One that is not `sure` may be out of date. */
  finishLogin(greeting: Settings | undefined, sure: boolean): void;
  /** It is to keep this server for as long as it stays. */
  keep(server: Server): void;
}
