/** What one worker of an old process holds, counted under the leader's caps as if a pool of the leader's held it. */

import type { DatabaseConfig } from '../../config/config.js';
import type { Runtime } from '../../io/runtime.js';
import { ConnectionLimits } from '../../pool/connection-limits.js';
import { entryOf, type PoolLimits, type PoolSpec, specOf } from '../../pool/pool-spec.js';
import type { Place, SharedLimit, SharedLimits } from '../../pool/shared-limit.js';
import { clientCaps } from '../login/client-registry.js';
import type { Grant, Holdings } from './protocol.js';

interface Servers {
  readonly places: ConnectionLimits;
  readonly limits: PoolLimits;
}

interface Clients {
  readonly caps: readonly SharedLimit[];
  count: number;
}

export class Reservations {
  private servers = new Map<string, Servers>();
  private readonly clients = new Map<string, Clients>();

  constructor(
    private readonly runtime: Runtime,
    private readonly sharedLimits: SharedLimits,
  ) {}

  update({ servers, clients }: Holdings, granting: boolean): Grant[] {
    const before = this.servers;
    this.servers = new Map();
    const grants = servers.map(({ place, held, urgency }) => {
      const key = place.join('\0');
      const reserved = before.get(key) ?? this.open(place);
      before.delete(key);
      this.servers.set(key, reserved);
      Object.assign(reserved.limits, this.specOf(place).limits);
      return this.review(reserved, held, granting ? urgency : 0);
    });
    for (const { places } of before.values()) {
      places.settle(0, 0);
      places.close();
    }
    if (clients !== undefined) this.recount(clients);
    return grants;
  }

  /** Returns the words for the cap that one more would exceed. */
  addClient(database: string, user: string): string | undefined {
    const clients = this.clientsOf(database, user);
    const caps = clientCaps(this.runtime.config, database, user);
    setCount(clients, clients.count + 1);
    const [, , phrase] =
      caps.find(([, limit], at) => limit > 0 && (clients.caps[at]?.used ?? 0) > limit) ?? [];
    if (phrase !== undefined) setCount(clients, clients.count - 1);
    return phrase;
  }

  removeClient(database: string, user: string): void {
    const clients = this.clientsOf(database, user);
    setCount(clients, Math.max(0, clients.count - 1));
  }

  close(): void {
    this.update({ servers: [], clients: [] }, false);
  }

  private review({ places, limits }: Servers, held: number, urgency: number): Grant {
    places.settle(held, 0);
    const size = places.place[0] === 'pool' ? limits.size : Number.POSITIVE_INFINITY;
    const granted = urgency > 0 && places.take(size, urgency);
    if (granted) places.settle(held + 1, 0);
    else if (urgency === 0) places.withdraw();
    else if (places.claim(urgency)) this.runtime.wakeWorkers();
    return { granted, contention: places.contention };
  }

  private open(place: Place): Servers {
    const spec = this.specOf(place);
    const places = new ConnectionLimits(this.sharedLimits, spec, place[0]);
    // They are not this process's to report, if it is replaced in its turn.
    this.sharedLimits.holders.delete(places);
    return { places, limits: spec.limits };
  }

  /** A database that this process does not have is under the general caps. Only the names and the limits are used. */
  private specOf([, database, user, host, port]: Place): PoolSpec {
    const { config } = this.runtime;
    const entry = { ...entryOf(config, database), host, port, user } as DatabaseConfig;
    return { ...specOf(config, entry, database, user), standby: host !== '' };
  }

  private recount(counts: NonNullable<Holdings['clients']>): void {
    const left = new Map(this.clients);
    for (const { database, user, count } of counts) {
      setCount(this.clientsOf(database, user), count);
      left.delete(`${database}\0${user}`);
    }
    for (const [key, clients] of left) {
      setCount(clients, 0);
      for (const cap of clients.caps) cap.close();
      this.clients.delete(key);
    }
  }

  private clientsOf(database: string, user: string): Clients {
    const key = `${database}\0${user}`;
    const clients = this.clients.get(key) ?? {
      caps: clientCaps(this.runtime.config, database, user).map(([name]) => this.sharedLimits.open(...name)),
      count: 0,
    };
    this.clients.set(key, clients);
    return clients;
  }
}

function setCount(clients: Clients, count: number): void {
  for (const cap of clients.caps) cap.give(clients.count - count);
  clients.count = count;
}
