/**
 * Ends the wait of new clients for a server to greet them from, if it has become a wait for other clients' transactions.
 * Those may belong to the same program, which cannot end them while it is connecting.
 *
 * The last greeting may be from before a change. So it is given as one that is not sure, and only after a wait, in which
 * a pool that is merely busy frees a server and learns the new one.
 */

import type { Settings } from '../../session/settings.js';
import type { PoolCore } from '../pool-core.js';
import type { NewClient } from './new-client.js';
import { givenBy, personalize } from './parameter-status-cache.js';

const GREETING_WAIT_MS = 250;

export interface Ungreeted {
  readonly atMs: number;
  /** The last that another worker had, however old. */
  readonly lastElsewhere: Settings | undefined;
}

export class LateGreetings {
  readonly waiting: Map<NewClient, Ungreeted> = new Map();

  constructor(
    private readonly pool: PoolCore,
    private readonly canWait: (entry: Ungreeted) => boolean,
  ) {}

  review(): void {
    const { parameterStatuses, connectionLimits, paused, runtime } = this.pool;
    for (const [client, entry] of this.waiting) {
      if (client.session.reported.size > 0) this.waiting.delete(client);
      else if (!paused && runtime.now() - entry.atMs >= GREETING_WAIT_MS && !this.canWait(entry)) {
        const given = givenBy(client.session);
        const last = parameterStatuses.last(given) ?? entry.lastElsewhere;
        // Only an open server shows that the database is up.
        if (last !== undefined && connectionLimits.sharedLimit.open > 0)
          client.finishLogin(personalize(last, given), false);
      }
    }
  }
}
