import { type Claim, NO_STANDING, stronger } from './claims.js';
import { hostKeyOf, type PoolLimits, type PoolSpec } from './pool-spec.js';
import type { Place, SharedLimit, SharedLimits } from './shared-limit.js';

/** One pool's places under the three caps on servers: its own, its database's and its user's. Each host has its own. */
export class ConnectionLimits {
  /** That of the pool itself, on all workers. */
  readonly sharedLimit: SharedLimit;
  readonly database: SharedLimit;
  readonly place: Place;
  held = 0;
  staying = 0;
  private readonly limits: PoolLimits;
  private readonly user: SharedLimit;
  /** The one that refused last. */
  private refuser: SharedLimit;
  private claimed: SharedLimit | undefined;

  /** Under another `name`, it is no part of the pool's size. */
  constructor(
    private readonly sharedLimits: SharedLimits,
    spec: PoolSpec,
    name = 'pool',
  ) {
    const {
      database,
      limits,
      standby,
      destination: { user, address },
    } = spec;
    const host = hostKeyOf(spec);
    this.limits = limits;
    this.place = [name, database, user, standby ? address.host : '', standby ? address.port : 0];
    sharedLimits.holders.add(this);
    this.sharedLimit = this.refuser = sharedLimits.open(name, database, user, host);
    this.database = sharedLimits.open('database', database, host);
    this.user = sharedLimits.open('user', user, host);
  }

  /** How many more the pool's own size allows. */
  get room(): number {
    return this.limits.size - this.sharedLimit.used;
  }

  /** Whether it was that size, and no other cap, which refused last. */
  get refusedBySize(): boolean {
    return this.refuser === this.sharedLimit;
  }

  /** By how many servers the tightest of its caps is exceeded. Below 0, all have room. */
  get excess(): number {
    const { databaseCap, userCap } = this.limits;
    const over = ({ used }: SharedLimit, cap: number): number => used - (cap || Number.POSITIVE_INFINITY);
    return Math.max(-this.room, over(this.database, databaseCap), over(this.user, userCap));
  }

  /** Whether its database or its user has more servers than a reload has left room for. */
  get overCap(): boolean {
    const { databaseCap, userCap } = this.limits;
    return (
      (databaseCap > 0 && this.database.staying > databaseCap) || (userCap > 0 && this.user.staying > userCap)
    );
  }

  /** The strongest claim of anyone else for a place that the pool could free. */
  get rival(): Claim | undefined {
    const { databaseCap, userCap, size } = this.limits;
    const here = stronger(
      this.rivalFor(this.sharedLimit, size),
      stronger(this.rivalFor(this.database, databaseCap), this.rivalFor(this.user, userCap)),
    );
    const urgency = this.sharedLimits.allowance?.contention(this) ?? 0;
    return urgency > 0 ? stronger(here, { ...NO_STANDING, urgency }) : here;
  }

  /** How urgent that is, or 0. */
  get contention(): number {
    return this.rival?.urgency ?? 0;
  }

  /** Takes a place under every cap or none, and leaves the last one to a stronger claim. No urgency is no claim at all. */
  take(size: number, urgency: number, standing = NO_STANDING): boolean {
    const own = urgency > 0 ? { ...standing, urgency } : undefined;
    const { databaseCap, userCap } = this.limits;
    const { allowance } = this.sharedLimits;
    if (allowance?.allows(this, urgency) === false) return false;
    const caps = [
      [this.sharedLimit, this.sharedLimit.lowered(size)],
      [this.database, databaseCap || Number.POSITIVE_INFINITY],
      [this.user, userCap || Number.POSITIVE_INFINITY],
    ] as const;
    for (const [at, [sharedLimit, limit]] of caps.entries()) {
      if (sharedLimit.take(limit, stronger(own, sharedLimit.claims.rival(this)) === own ? 0 : 1)) continue;
      for (const [taken] of caps.slice(0, at)) taken.give();
      this.refuser = sharedLimit;
      return false;
    }
    this.held++;
    allowance?.onTaken(this);
    this.withdraw();
    return true;
  }

  /** Gives back the places that are no longer filled. It must also follow `take`, once the place is filled. */
  settle(held: number, vacating: number): void {
    for (const sharedLimit of [this.sharedLimit, this.database, this.user]) {
      sharedLimit.addStaying(held - vacating - this.staying);
      sharedLimit.give(this.held - held);
    }
    if (held < this.held) this.sharedLimits.allowance?.onGivenBack();
    [this.held, this.staying] = [held, held - vacating];
  }

  /** Asks for a place under the cap that refused last. Returns whether that is news. */
  claim(urgency: number, standing = NO_STANDING): boolean {
    const news = this.claimed !== this.refuser;
    if (news) this.withdraw();
    this.claimed = this.refuser;
    this.refuser.claims.set(this, urgency, standing);
    return news;
  }

  withdraw(): void {
    this.claimed?.claims.set(this, 0);
    this.claimed = undefined;
  }

  close(): void {
    this.sharedLimits.holders.delete(this);
    this.sharedLimit.setCeiling(0);
    this.withdraw();
    for (const sharedLimit of [this.sharedLimit, this.database, this.user]) sharedLimit.close();
  }

  /** A claim does not count while a place for it is free or about to be. */
  private rivalFor(sharedLimit: SharedLimit, limit: number): Claim | undefined {
    const rival = limit > 0 ? sharedLimit.claims.rival(this) : undefined;
    return rival !== undefined && sharedLimit.staying >= sharedLimit.lowered(limit) ? rival : undefined;
  }
}
