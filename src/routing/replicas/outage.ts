/**
 * What becomes of new clients while the primary is down.
 *
 * Clients that were connected wait for a failover. A new one has nothing to lose by an error, so it waits only a moment
 * for what needs the primary. Its login does not, if a replica is known to give what the primary would: one that has
 * replayed all that was seen of the primary, and has its last known role, defaults and settings.
 */

import type { NewClient } from '../../pool/login/new-client.js';
import type { Pool } from '../../pool/pool.js';
import type { Waiter } from '../../pool/wait-queue.js';
import { asOnPrimary } from '../../server/reported.js';
import type { Server } from '../../server/server.js';
import { ANY_GENERATION } from '../../session/generation.js';
import type { Session } from '../../session/session.js';
import { Settings } from '../../session/settings.js';
import { ErrorResponse, SqlState } from '../../wire/error-response.js';
import { Batch } from '../lanes/batch.js';
import type { Replica } from './replica.js';
import { ReplicaLogin } from './replica-login.js';
import type { Topology } from './topology.js';

/** How long a new client waits for the primary. One that has just come back is found within this time. */
export const NEW_CLIENT_WAIT_MS = 1_000;

/** The classes of error that say nothing of a client's login. */
const OF_THE_HOST = /^(?:08|53|57)/;

const NO_REPLICA = 'No replica is known to be up to date and to have the settings of the primary.';
const NEEDS_PRIMARY =
  'This session began while it was down, and can only read what its read_consistency allows on a replica.';

export class Outage {
  /** What the primary's newest server has reported. */
  reported: Settings = Settings.NONE;
  /** Whether the catalog cache has entries from a replica, which may lack the primary's last commits. */
  lookedUp = false;
  /** The clients that have come since the primary went down, with their logins on a replica while those last. */
  private readonly pendingLogins = new Map<NewClient, ReplicaLogin | undefined>();
  private admitted = new WeakSet<Waiter['session']>();

  constructor(
    private readonly pool: Pool,
    private readonly topology: Topology,
    private readonly replicas: readonly Replica[],
  ) {}

  /** Whether the primary seems to be down. An operator who has paused the database wants everyone to wait. */
  get on(): boolean {
    return this.topology.primaryIsDown && !this.pool.paused;
  }

  /** Whether the session began during this outage. */
  includes(session: Session): boolean {
    return this.admitted.has(session);
  }

  /** A replica that can answer for the primary's catalogs, if there is an outage. With a session, it must suit that. */
  substitute(session?: Session): Replica | 'awaited' | undefined {
    if (!this.on) return undefined;
    const nowMs = this.pool.runtime.now();
    let awaited = false;
    for (const replica of this.replicas.toSorted((one, other) => one.load - other.load)) {
      const position = replica.position(nowMs);
      if (position === undefined || !replica.monitor.lag.isNoneAt(position)) continue;
      const verdict =
        session && replica.comparison.judge({ session, settingsRead: [], builtin: true }, nowMs);
      awaited ||= verdict === 'awaited';
      if (verdict !== undefined && verdict !== 'same') continue;
      replica.pool.servers.credentials = this.pool.servers.credentials;
      return replica;
    }
    return awaited ? 'awaited' : undefined;
  }

  /** To be called before a server on the primary is used. */
  onServerOpened({ reported }: Server): void {
    this.reported = reported;
    if (this.lookedUp) this.pool.catalog.reset();
    this.lookedUp = false;
  }

  readonly review = (): void => {
    const { pool, pendingLogins } = this;
    const { on } = this;
    if (this.topology.hasPrimary) this.admitted = new WeakSet();
    for (const [client, login] of pendingLogins) {
      if (on && client.waitNode.queued) continue;
      login?.withdraw();
      pendingLogins.delete(client);
    }
    if (!on) return;
    // The monitor alone could be at fault.
    const certain = pool.failures.latest !== undefined || pool.servers.open.size === 0;
    const sinceMs = pool.runtime.now() - NEW_CLIENT_WAIT_MS;
    for (const waiter of [...pool.waiters]) {
      if (!waiter.waitNode.queued || (isLoggingIn(waiter) && this.logIn(waiter))) continue;
      if (certain && waiter.waitNode.sinceMs <= sinceMs) this.refuseIfNew(waiter);
    }
  };

  /** Returns whether a replica is seeing to it, or has. */
  private logIn(client: NewClient): boolean {
    const { pool, pendingLogins } = this;
    const { session } = client;
    const { current, triggers } = pool.logins;
    // None of these could read on a replica, or be given there what the primary would give.
    if (current === undefined || triggers || session.rich || pool.mode === 'session') return false;
    const login = pendingLogins.get(client);
    if (login === undefined) {
      const replica = pendingLogins.has(client) ? undefined : this.substitute(session);
      if (typeof replica === 'object')
        pendingLogins.set(
          client,
          new ReplicaLogin(replica.pool, session, () => pool.runtime.defer(this.review)),
        );
      return replica !== undefined;
    }
    const { outcome } = login;
    if (outcome === undefined) return true;
    pendingLogins.set(client, undefined);
    if (outcome instanceof ErrorResponse) {
      if (OF_THE_HOST.test(outcome.code)) return false;
      client.onRefused(outcome.asFatal());
    } else {
      if (login.pool.logins.triggers || pool.logins.isOutdated(login.session.generation)) return false;
      pool.pendingLogins.leave(client);
      session.begin(current);
      this.admitted.add(session);
      client.finishLogin(asOnPrimary({ reported: outcome }, this), true);
    }
    return true;
  }

  private refuseIfNew(waiter: Waiter): void {
    const { admitted, pool } = this;
    const refusal = (detail: string): ErrorResponse =>
      ErrorResponse.of('FATAL', SqlState.CannotConnectNow, 'the primary is down', detail);
    if (waiter instanceof Batch) {
      for (const { session, client } of waiter.reads)
        if (admitted.has(session)) client?.onRefused(refusal(NEEDS_PRIMARY));
    } else if (admitted.has(waiter.session)) {
      waiter.onRefused(refusal(NEEDS_PRIMARY));
    } else if (isLoggingIn(waiter) || waiter.session.generation === ANY_GENERATION) {
      pool.withdraw(waiter);
      waiter.onRefused(refusal(NO_REPLICA));
    }
  }
}

function isLoggingIn(waiter: Waiter): waiter is NewClient {
  return 'finishLogin' in waiter && (waiter as NewClient).session.reported.size === 0;
}
