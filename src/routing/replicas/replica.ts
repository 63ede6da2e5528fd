import { Pool, type PoolRouter } from '../../pool/pool.js';
import type { Gate, HostState } from '../../pool/router.js';
import { packetFor } from '../../server/history.js';
import type { Server } from '../../server/server.js';
import { NO_NEED } from '../../session/history.js';
import type { Settings } from '../../session/settings.js';
import { ErrorResponse, SqlState } from '../../wire/error-response.js';
import type { Lsn } from '../../wire/lsn.js';
import { type LaneReplica, Lanes } from '../lanes/lanes.js';
import type { Read } from '../read.js';
import { HostDefaults } from './host-defaults.js';
import type { Lag } from './lag.js';
import type { Monitor } from './monitor.js';
import { askRecoveryStatus } from './recovery-status.js';
import { SettingsComparison } from './settings-comparison.js';
import type { Topology } from './topology.js';

/** After a server could not be opened, the reads that would need the same keep away for this long. */
const RETRY_MS = 1_000;
/** The classes of error that a host gives whatever the start-up parameters. */
const OF_THE_HOST = /^(?:08|28|3D|53|57)/;

let choices = 0;

/** The servers that one pool has on one host, for as long as that is a replica. */
export class Replica implements Gate, LaneReplica {
  /** Rises with each read that any replica is given. */
  chosenAt = 0;
  readonly pool: Pool;
  readonly defaults: HostDefaults;
  readonly comparison: SettingsComparison;
  private readonly lanes: Lanes;
  private retryAtMs = 0;
  /** The keys of the start-up parameters that it has lately refused, each with the time at which to try again. */
  private readonly refused = new Map<string, number>();
  /** A position that a read has waited for in vain. It holds for as long as that is the monitor's record of lag. */
  private missed: { readonly lsn: Lsn; readonly lag: Lag } | undefined;
  /** The last login generation of the replica's that the primary was asked about. */
  private disputed: string | undefined;

  constructor(
    private readonly primary: Pool,
    router: PoolRouter,
    private readonly topology: Topology,
    readonly monitor: Monitor,
    primaryDefaults: () => HostDefaults,
  ) {
    const { runtime, spec, catalog, sharedLimits } = primary;
    const destination = { ...spec.destination, address: monitor.address };
    this.pool = new Pool(
      runtime,
      { ...spec, destination, standby: true },
      catalog,
      sharedLimits,
      () => router,
    );
    this.pool.gate = this;
    this.defaults = new HostDefaults(primary, monitor, () => topology.waitQueue.review());
    this.comparison = new SettingsComparison(this.pool, this.defaults, primaryDefaults);
    this.lanes = new Lanes(this.pool, this);
  }

  /** How many servers are in use or wanted. */
  get load(): number {
    return this.pool.busy + this.lanes.forming;
  }

  /** With no primary to go to, a read is best off where it is. */
  get waitTimeoutMs(): number {
    return this.topology.primaryIsDown
      ? Number.POSITIVE_INFINITY
      : this.primary.spec.replicaPolicy.waitTimeoutMs;
  }

  /** Whether it has lately refused a server with the start-up parameters that this read needs. */
  refuses({ session }: Read): boolean {
    return this.refused.size > 0 && this.refused.has(packetFor({ id: -1, session, need: NO_NEED }).key);
  }

  /** How far it has replayed, or undefined if it may not be given reads. */
  position(nowMs: number): Lsn | undefined {
    const { monitor } = this;
    const { status, lag } = monitor;
    const { maxLagMs } = this.primary.spec.replicaPolicy;
    if (!this.topology.follows(status) || monitor.isSilent(nowMs) || nowMs < this.retryAtMs) return undefined;
    return maxLagMs > 0 && (lag.ms ?? Number.POSITIVE_INFINITY) > maxLagMs ? undefined : status.position;
  }

  /** Whether it can be expected to reach a position in the time that a read may wait. An unknown one is recent. */
  isPromising(needed: Lsn | undefined, nowMs: number): boolean {
    const { monitor } = this;
    const { status, lag } = monitor;
    const { waitTimeoutMs } = this.primary.spec.replicaPolicy;
    if (this.topology.starting) return true;
    if (!this.topology.follows(status) || nowMs < this.retryAtMs) return false;
    if (monitor.isSilent(nowMs) && nowMs - monitor.askedAtMs > waitTimeoutMs) return false;
    const missed = this.missed?.lag === lag ? this.missed.lsn : 0n;
    return (lag.ms ?? 0) <= waitTimeoutMs && (status.position >= missed || (needed ?? missed) < missed);
  }

  onMissed(lsn: Lsn): void {
    this.missed = { lsn, lag: this.monitor.lag };
  }

  add(read: Read): void {
    this.pool.servers.credentials = this.primary.servers.credentials;
    this.chosenAt = ++choices;
    this.lanes.add(read);
  }

  /** A read can be waiting for a lock that only replay would release, so a replica that has stopped keeps none. */
  tick(nowMs: number): void {
    const { servers, spec } = this.pool;
    const { maxLagMs } = spec.replicaPolicy;
    this.pool.tick(nowMs);
    this.defaults.tick(nowMs);
    for (const [key, retryAtMs] of this.refused) if (nowMs >= retryAtMs) this.refused.delete(key);
    if (maxLagMs === 0 || (this.monitor.lag.ms ?? 0) <= maxLagMs) return;
    for (const server of [...servers.open].filter((each) => each.withholdsReplies)) {
      servers.cancel(server, () => {});
      server.close('stale', 'the replica is too far behind');
    }
  }

  /** Sends the reads that it has back to the primary. */
  drop(reason: string): void {
    this.lanes.dismiss();
    this.pool.refuse(ErrorResponse.of('FATAL', SqlState.ConnectionFailure, reason));
    this.pool.servers.dropAll(reason);
  }

  /** A server that is behind what its monitor said is of a later run of the host, unnoticed as yet. */
  vet(server: Server, accept: () => void): void {
    const { monitor, topology } = this;
    if (!this.agreesWithPrimary(server)) {
      server.close('stale', 'its role or defaults are not those on the primary');
      return;
    }
    const expected = monitor.status?.position;
    askRecoveryStatus(server, monitor.status, (status) => {
      if (status instanceof ErrorResponse) return server.close('error', status.message);
      if (topology.follows(status) && expected !== undefined && status.position >= expected) return accept();
      server.close('stale', 'the replica is not where it was');
      monitor.disconnect('it is not where it was');
    });
  }

  isPassing({ code }: ErrorResponse, login: Settings): boolean {
    const retryAtMs = this.pool.runtime.now() + RETRY_MS;
    if (login.size === 0 || OF_THE_HOST.test(code)) this.retryAtMs = retryAtMs;
    else this.refused.set(login.key, retryAtMs);
    return false;
  }

  state(): HostState {
    const { monitor } = this;
    const role = this.topology.roleOf(monitor);
    const pool = role === 'primary' ? this.primary : this.pool;
    return {
      ...monitor.address,
      role,
      timeline: monitor.status?.timeline,
      serving: this.position(this.pool.runtime.now()) !== undefined,
      lagMs: role === 'replica' ? monitor.lag.ms : undefined,
      heard: monitor.heard,
      cause: monitor.refusal?.error.message,
      servers: pool.servers.open.size,
      idle: pool.idle.size,
      waiting: pool.waitingClients,
    };
  }

  /** The replica may be behind, or else it is the primary's pool that has yet to hear of a change. */
  private agreesWithPrimary({ generation }: Server): boolean {
    const { logins, connector } = this.primary;
    if (!logins.isOutdated(generation)) return true;
    if (this.disputed === generation.key) return false;
    logins.doubt();
    if (connector.renew()) this.disputed = generation.key;
    return false;
  }
}
