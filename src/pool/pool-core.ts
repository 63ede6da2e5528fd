import { formatAddress, type PoolMode } from '../config/config.js';
import type { Runtime } from '../io/runtime.js';
import { misfit, packetFor } from '../server/history.js';
import type { Server, ServerHome } from '../server/server.js';
import type { ServerSet } from '../server/server-set.js';
import type { Settings } from '../session/settings.js';
import type { PinReason } from '../stats/counters.js';
import type { Meter } from '../stats/meter.js';
import type { ErrorResponse } from '../wire/error-response.js';
import type { Catalog } from './catalog.js';
import { ConnectionLimits } from './connection-limits.js';
import { IdleServers } from './idle-servers.js';
import { ParameterStatusCache } from './login/parameter-status-cache.js';
import type { PoolSpec } from './pool-spec.js';
import type { Gate } from './router.js';
import type { SharedLimits } from './shared-limit.js';
import { Admission } from './sharing/admission.js';
import { FairQueue } from './sharing/fair-queue.js';
import { Groups } from './sharing/groups.js';
import { Holds } from './sharing/holds.js';
import type { Waiter } from './wait-queue.js';

/**
 * What the parts of a pool have in common: its servers, its waiters and its limits.
 *
 * Each part imports this and the parts below it: Logins, then PendingLogins and Replacements, then LoginFailures,
 * Connector and CheckIn.
 * The abstract members are all that a part may ask of those above it. Pool puts them together.
 */
export abstract class PoolCore implements ServerHome {
  abstract readonly servers: ServerSet;
  abstract readonly checkIn: { offer(server: Server): void; handOn(server: Server): void };
  abstract readonly connector: {
    readonly shared: boolean;
    provide(): void;
    holdOff(): void;
    settle(): void;
  };
  readonly connectionLimits: ConnectionLimits;
  readonly parameterStatuses = new ParameterStatusCache();
  readonly mode: PoolMode;
  readonly meter: Meter;
  readonly idle = new IdleServers();
  readonly groups: Groups;
  readonly holds: Holds;
  readonly admission: Admission;
  readonly waiters: FairQueue;
  gate: Gate | undefined;
  clients = 0;
  /** Whether it gives out no servers, and closes those that come back. */
  paused = false;
  /** Whether another pool has taken its place, to which its clients go as soon as they have no server. */
  retired = false;
  /** Whether it had more servers than its size at the last tick. */
  overfull = false;
  /** The time of the last tick, which is exact enough for lifetimes and saves reading the clock. */
  nowMs: number;

  constructor(
    readonly runtime: Runtime,
    readonly spec: PoolSpec,
    readonly catalog: Catalog,
    readonly sharedLimits: SharedLimits,
  ) {
    const { database, destination, standby } = spec;
    const role = standby ? 'replica' : 'primary';
    this.connectionLimits = new ConnectionLimits(sharedLimits, spec);
    this.groups = new Groups(runtime, spec, sharedLimits, this.connectionLimits);
    this.holds = new Holds(this.groups);
    this.admission = new Admission(runtime, spec, this.groups);
    this.waiters = new FairQueue(runtime, this.groups, this.admission, () => this.serveWaiters());
    this.meter = runtime.statistics.meter(
      database,
      destination.user,
      role,
      runtime.config.databases.has(database),
    );
    this.meter.follow(formatAddress(destination.address));
    this.mode = spec.mode;
    this.nowMs = runtime.now();
  }

  get hasWaiters(): boolean {
    return this.waiters.size > 0;
  }

  get waitingClients(): number {
    return [...this.waiters].reduce((sum, { clients = 1 }) => sum + clients, 0);
  }

  /** Whether a server that was given back would be put to use, here or elsewhere. */
  get inDemand(): boolean {
    return this.hasWaiters || this.paused || this.connectionLimits.contention > 0;
  }

  /** How many more servers could be put to work without waiting for one to be given back. */
  get spare(): number {
    return Math.max(0, this.idle.size + this.connectionLimits.room - this.waiters.size);
  }

  /** How many servers are in use, and how many more are waited for. */
  get busy(): number {
    return this.servers.open.size - this.idle.size + this.waiters.size;
  }

  /** Whether a server is idle, or will be once it has done the pooler's own work. */
  get hasUnheldServer(): boolean {
    for (const server of this.servers.open) if (!this.holds.has(server)) return true;
    return false;
  }

  /** Whether no server is in use. */
  get quiet(): boolean {
    return this.idle.size === this.servers.size && this.waiters.size === 0;
  }

  /** Whether min_pool_size applies. Without a client, only a user that is named in [databases] can be logged in. */
  get keepsMinimum(): boolean {
    const { spec, servers } = this;
    // A connection to a console serves one client, so none can be kept ready.
    if (spec.standby || servers.areConsoles) return false;
    return !this.paused && !this.retired && (this.clients > 0 || spec.forcedUser);
  }

  /** Sees to the clients that wait on what is known of logins, or on servers of an earlier generation. */
  abstract review(): void;

  /** Gives idle servers to the waiters that may have them, and has more opened. */
  abstract serveWaiters(): void;

  /** Takes back a server that owes nothing, is idle, and holds nothing of its last client's. */
  abstract saveSequences(server: Server): boolean;

  abstract release(server: Server): void;

  abstract vet(server: Server, accept: () => void): void;

  notePins(before: readonly PinReason[], after: readonly PinReason[]): void {
    this.connectionLimits.sharedLimit.notePins(before, after);
  }

  withdraw(waiter: Waiter): void {
    this.waiters.remove(waiter.waitNode);
  }

  /** Turns away the waiters, or those of them that need a new server with these start-up parameters. */
  refuse(error: ErrorResponse, login?: Settings): void {
    for (const waiter of [...this.waiters]) {
      if (login !== undefined && (packetFor(waiter).key !== login.key || this.canServe(waiter))) continue;
      this.withdraw(waiter);
      waiter.onRefused(error);
    }
  }

  canServe(waiter: Waiter): boolean {
    return [...this.servers.open].some(
      (server) => !server.closeNeeded && misfit(server, waiter) === undefined,
    );
  }
}
