/** What one worker of an old process holds, counted under the leader's caps as if a pool of the leader's held it. */

import type { DatabaseConfig } from '../../config/config.js';
import type { Runtime } from '../../io/runtime.js';
import { ConnectionLimits } from '../../pool/connection-limits.js';
import { entryOf, type PoolLimits, type PoolSpec, specOf } from '../../pool/pool-spec.js';
import type { Place, SharedLimit, SharedLimits } from '../../pool/shared-limit.js';
import { clientCaps } from '../login/client-registry.js';
import type { Count, Grant, Holdings } from './protocol.js';

interface Servers {
  readonly places: ConnectionLimits;
  readonly limits: PoolLimits;
}

interface Tally {
  readonly sharedLimit: SharedLimit;
  count: number;
}

export class Reservations {
  private servers = new Map<string, Servers>();
  private tallies = new Map<string, Tally>();

  constructor(
    private readonly runtime: Runtime,
    private readonly sharedLimits: SharedLimits,
  ) {}

  update({ servers, counts }: Holdings, granting: boolean): Grant[] {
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
    if (counts !== undefined) this.recount(counts);
    return grants;
  }

  /** Returns the words for the cap that one more would exceed. */
  addClient(database: string, user: string): string | undefined {
    const caps = clientCaps(this.runtime.config, database, user);
    const exceeded = caps.filter(
      ([name, limit]) => this.add(name, 1).used > (limit || Number.POSITIVE_INFINITY),
    );
    if (exceeded.length > 0) this.removeClient(database, user);
    return exceeded[0]?.[2];
  }

  removeClient(database: string, user: string): void {
    for (const [name] of clientCaps(this.runtime.config, database, user)) this.add(name, -1);
  }

  close(): void {
    this.update({ servers: [], counts: [] }, false);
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

  /** Each changes in one step, so that no other worker sees too many or too few. */
  private recount(counts: readonly Count[]): void {
    const before = this.tallies;
    this.tallies = new Map();
    const totals = new Map<string, Count>();
    for (const [name, count] of counts)
      totals.set(name.join('\0'), [name, count + (totals.get(name.join('\0'))?.[1] ?? 0)]);
    for (const [key, [name, count]] of totals) {
      const tally = before.get(key);
      before.delete(key);
      if (tally !== undefined) this.tallies.set(key, tally);
      this.add(name, count - (tally?.count ?? 0));
    }
    for (const { sharedLimit, count } of before.values()) {
      sharedLimit.give(count);
      sharedLimit.close();
    }
  }

  private add(name: readonly string[], change: number): SharedLimit {
    const key = name.join('\0');
    const tally = this.tallies.get(key) ?? { sharedLimit: this.sharedLimits.open(...name), count: 0 };
    const count = Math.max(0, tally.count + change);
    this.tallies.set(key, tally);
    tally.sharedLimit.add(count - tally.count);
    tally.count = count;
    return tally.sharedLimit;
  }
}
