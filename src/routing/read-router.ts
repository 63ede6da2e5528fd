import type { Pool } from '../pool/pool.js';
import type { LaneStatus, RoutedClient, RoutedRequest, Router } from '../pool/router.js';
import type { Frame } from '../wire/frame.js';
import { Lanes } from './lanes.js';
import { Read } from './read.js';

/** Decides where the plain reads of one pool's clients go. */
export class ReadRouter implements Router {
  private readonly lanes: Lanes;
  private readonly enabled: boolean;

  constructor(private readonly pool: Pool) {
    this.lanes = new Lanes(pool);
    this.enabled = pool.spec.sharedPipelines && pool.spec.mode !== 'session';
  }

  take(client: RoutedClient, frame: Frame): RoutedRequest | undefined {
    if (!this.enabled || this.lanes.quiet || client.session.rich) return undefined;
    const read = Read.recognize(client, frame, this.pool.catalog);
    if (read !== undefined) this.lanes.add(read, client.session);
    return read;
  }

  laneStatus(): LaneStatus {
    return this.lanes.status();
  }
}
