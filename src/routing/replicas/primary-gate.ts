import { formatAddress } from '../../config/config.js';
import type { Pool } from '../../pool/pool.js';
import type { Gate } from '../../pool/router.js';
import type { Server } from '../../server/server.js';
import { ErrorResponse, SqlState } from '../../wire/error-response.js';
import { askRecoveryStatus } from './recovery-status.js';
import type { Topology } from './topology.js';

/** What a host says while it is going down, down, or coming up. */
const PASSING: readonly string[] = [
  SqlState.ConnectionFailure,
  SqlState.AdminShutdown,
  SqlState.CrashShutdown,
  SqlState.CannotConnectNow,
];

/** Keeps a pool on the primary, wherever that is. While there is none, its clients wait. */
export class PrimaryGate implements Gate {
  constructor(
    private readonly pool: Pool,
    private readonly topology: Topology,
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
      catalog.distrust();
    }
    this.pool.connector.allow();
    this.pool.connector.provide();
  }

  /** Each server is asked itself, since a monitor can be a moment behind. */
  vet(server: Server, accept: () => void): void {
    const { topology } = this;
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
