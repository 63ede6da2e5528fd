import { formatAddress } from '../../config/config.js';
import type { Pool } from '../../pool/pool.js';
import type { Gate } from '../../pool/router.js';
import type { Server } from '../../server/server.js';
import { ErrorResponse } from '../../wire/error-response.js';
import type { Outage } from './outage.js';
import { askRecoveryStatus } from './recovery-status.js';
import { PASSING, type Topology } from './topology.js';

/** Keeps a pool on the primary, wherever that is. While there is none, its clients wait, but for new ones: see outage.ts. */
export class PrimaryGate implements Gate {
  constructor(
    private readonly pool: Pool,
    private readonly topology: Topology,
    private readonly outage: Outage,
  ) {
    if (topology.starting) pool.connector.holdOff();
    else this.onPrimaryKnown();
  }

  onPrimaryKnown(): void {
    const { servers, catalog } = this.pool;
    const { address } = this.topology.primary;
    if (formatAddress(address) !== formatAddress(servers.destination.address)) {
      // What was sent to the old one is never sent again: its client is disconnected.
      this.pool.connector.holdOff();
      servers.dropAll(`the primary has changed to ${formatAddress(address)}`);
      this.pool.listenConnections.dropAll('the primary has changed');
      servers.destination = { ...servers.destination, address };
      this.pool.meter.follow(formatAddress(address));
      catalog.reset();
    }
    this.pool.connector.allow();
    this.pool.connector.provide();
  }

  /** Each server is asked itself, since a monitor can be a moment behind. */
  vet(server: Server, done: () => void): void {
    const { topology } = this;
    const accept = (): void => {
      this.outage.onServerOpened(server);
      done();
    };
    askRecoveryStatus(server, topology.primary.status, (outcome) => {
      if (server.failure !== undefined) return;
      const failed = outcome instanceof ErrorResponse;
      // Where no host may be asked, the one that was named as the primary is all there is.
      const unknown = topology.leader === undefined;
      if (failed && unknown) return accept();
      // The monitors may have been turned away as another user, and so have missed a newer primary.
      if (unknown && topology.startOver(this.pool))
        return server.close('stale', 'the primary is not known yet');
      if (!failed && topology.isPrimary(outcome)) return accept();
      server.close('stale', failed ? outcome.message : 'it is not the primary');
      topology.primary.ask();
    });
  }

  onNewClient(): boolean {
    const { outage } = this;
    if (outage.on) this.pool.runtime.defer(outage.review);
    return outage.on;
  }

  isPassing({ code }: ErrorResponse): boolean {
    if (!PASSING.includes(code)) return false;
    const refusal = this.refusalElsewhere();
    if (refusal !== undefined) this.pool.refuse(refusal);
    return true;
  }

  /** If no host has let this user in to ask for the primary, waiting for one is in vain, and this is why. */
  private refusalElsewhere(): ErrorResponse | undefined {
    const { leader, monitors } = this.topology;
    if (leader !== undefined || monitors.some(({ status }) => status !== undefined)) return undefined;
    const { user } = this.pool.spec.destination;
    return monitors
      .map(({ refusal }) => refusal)
      .find((refusal) => refusal?.user === user && !PASSING.includes(refusal.error.code))?.error;
  }
}
