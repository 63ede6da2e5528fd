import type { Runtime } from '../../io/runtime.js';
import type { Claim } from '../claims.js';
import type { ConnectionLimits } from '../connection-limits.js';
import { hostKeyOf, type PoolSpec } from '../pool-spec.js';
import { SharedLimit, type SharedLimits } from '../shared-limit.js';
import type { Waiter } from '../wait-queue.js';
import { Group, OTHERS, Ticket } from './group.js';
import { Occupancy } from './occupancy.js';

/** For one pool on one worker. Further clients are told apart only by the names that the configuration has. */
export const MAX_GROUPS = 64;
/** A group is active while it waits, and for this long after one of its clients has logged in or asked for a server. */
const ACTIVE_MS = 5_000;
/** After this long it is forgotten, and sooner if its place is needed. */
const REMEMBERED_MS = 600_000;
/** Groups take shared counters only while this much of the table is free, so that they keep out no pool. */
const MIN_FREE_COUNTERS = 0.75;

export function groupKey(user: string, application: string): string {
  return `${user}\0${application}`;
}

export function namesIn(key: string): [user: string, application: string] {
  return key.split('\0') as [string, string];
}

/** Only `Groups.ticketFor` puts one there. */
export function ticketOf({ waitNode }: Waiter): Ticket {
  return waitNode.ticket as Ticket;
}

/** The groups of one pool on one worker. */
export class Groups implements Iterable<Group> {
  /** That of logins and of the pooler's own work. It is never held back, and nothing is kept for it. */
  readonly own: Group;
  readonly ofPool: Occupancy;
  readonly ofDatabase: Occupancy;
  private readonly byKey = new Map<string, Group>();

  constructor(
    private readonly runtime: Runtime,
    private readonly spec: PoolSpec,
    private readonly sharedLimits: SharedLimits,
    { sharedLimit, database }: ConnectionLimits,
  ) {
    this.own = new Group(OTHERS, OTHERS, new SharedLimit(runtime.counterTable.unshared()));
    this.ofPool = Occupancy.of(sharedLimit);
    this.ofDatabase = Occupancy.of(database);
  }

  [Symbol.iterator](): Iterator<Group> {
    return this.byKey.values();
  }

  /** Notes that a client of this group has logged in or wants a server. */
  touch(key: string | undefined, nowMs: number): Group {
    const group = key === undefined ? this.own : (this.byKey.get(key) ?? this.place(key));
    group.askedAtMs = nowMs;
    if (!group.active && group !== this.own) this.setActive(group, true);
    return group;
  }

  /** For a waiter that is about to ask for a server. */
  ticketFor(waiter: Waiter, nowMs: number): Ticket {
    const group = this.touch(waiter.group, nowMs);
    waiter.waitNode.ticket ??= new Ticket(waiter, group);
    const ticket = ticketOf(waiter);
    if (ticket.group !== group) ticket.quickPeriod = Number.NaN;
    ticket.group = group;
    ticket.shape = waiter.shape;
    ticket.block = ticket.shape?.begin !== undefined;
    ticket.pace = group.paceOf(ticket.shape);
    ticket.exempt = group === this.own;
    if (!ticket.exempt) group.noteRequest(ticket);
    return ticket;
  }

  /** For the next server that is not kept. Undefined withdraws it. */
  claim(claim: Claim | undefined): void {
    for (const { claims } of [this.ofPool, this.ofDatabase]) claims.set(this, claim?.urgency ?? 0, claim);
  }

  /** How many servers its groups have under each max_servers that there could be, by the name of its shared limit. */
  heldByCap(): [name: string[], held: number][] {
    return [...this].flatMap(({ user, application, held }): [string[], number][] =>
      held === 0
        ? []
        : [
            [this.nameOf('user servers', user), held],
            [this.nameOf('application servers', application), held],
          ],
    );
  }

  /** To be called when the configuration has changed. */
  configure(): void {
    for (const group of this) this.configureOne(group);
  }

  tick(nowMs: number): void {
    for (const [key, group] of this.byKey) {
      group.tick(nowMs);
      if (group.waiting > 0) group.askedAtMs = nowMs;
      const quietMs = nowMs - group.askedAtMs;
      if (quietMs < ACTIVE_MS) continue;
      if (group.active) this.setActive(group, false);
      if (group.held > 0 || (quietMs < REMEMBERED_MS && this.byKey.size < MAX_GROUPS)) continue;
      this.byKey.delete(key);
      group.close();
    }
    this.ofPool.tick(nowMs);
    this.ofDatabase.tick(nowMs);
  }

  /** They must hold no server and have no waiter. */
  close(): void {
    for (const group of this) {
      this.setActive(group, false);
      group.close();
    }
    this.byKey.clear();
  }

  private place(key: string): Group {
    const { config, counterTable } = this.runtime;
    const [user, application] = namesIn(key);
    const scarce = counterTable.free < MIN_FREE_COUNTERS * counterTable.capacity;
    if (this.byKey.size < MAX_GROUPS && !scarce) return this.create(user, application);
    const names = [
      config.users.has(user) ? user : OTHERS,
      config.applications.has(application) ? application : OTHERS,
    ] as const;
    const unnamed = names.every((name) => name === OTHERS);
    return this.byKey.get(groupKey(...names)) ?? (scarce && unnamed ? this.own : this.create(...names));
  }

  private create(user: string, application: string): Group {
    const group = new Group(user, application, this.open('group', user, application));
    this.configureOne(group);
    this.byKey.set(groupKey(user, application), group);
    return group;
  }

  private configureOne(group: Group): void {
    group.configure(this.runtime.config, (of, name) => this.open(`${of} servers`, name));
  }

  private open(kind: string, ...names: string[]): SharedLimit {
    return this.sharedLimits.open(...this.nameOf(kind, ...names));
  }

  private nameOf(kind: string, ...names: string[]): string[] {
    return [kind, this.spec.database, hostKeyOf(this.spec), ...names];
  }

  private setActive(group: Group, active: boolean): void {
    group.active = active;
    for (const occupancy of [this.ofPool, this.ofDatabase]) {
      if (active) occupancy.join(group, group.tally);
      else occupancy.leave(group);
    }
  }
}
