/**
 * Gives each new client its login generation.
 *
 * Until it has one, no server fits it. It gets the current one as soon as logins.ts knows that to hold: at once, after a check
 * that all who are waiting share, or after a server has logged in. With login triggers it always takes a recent login with
 * the client's own start-up packet, since what they do may depend on that, and on any table.
 */

import { packetFor } from '../../server/history.js';
import { cleanUp } from '../../server/maintenance.js';
import type { Server } from '../../server/server.js';
import { isReplication } from '../../server/server-set.js';
import type { Generation } from '../../session/generation.js';
import type { Settings } from '../../session/settings.js';
import { Effect } from '../../sql/analysis.js';
import { ErrorResponse, SqlState } from '../../wire/error-response.js';
import { toText } from '../../wire/protocol.js';
import type { PoolCore } from '../pool-core.js';
import type { Waiter } from '../wait-queue.js';
import { outdated } from './earlier-clients.js';
import { LateGreetings, type Ungreeted } from './late-greetings.js';
import type { Arrival, Logins } from './logins.js';
import type { NewClient } from './new-client.js';
import { type GivenSettings, givenBy, personalize } from './parameter-status-cache.js';

interface Pool extends PoolCore {
  readonly logins: Logins;
}

/** How long a login waits for a place under the caps that other pools share. */
const PLACE_WAIT_MS = 250;

const UNSHAREABLE = ErrorResponse.of(
  'FATAL',
  SqlState.FeatureNotSupported,
  'a login trigger leaves state that cannot be undone, so only a new client can use a new server connection',
);

/** What one worker can tell another, which has a new client and no server to ask. */
export interface LoginStatus {
  readonly greeting: Settings | undefined;
  /** The last that it had, if that is outdated. */
  readonly formerGreeting: Settings | undefined;
  /** Present if it knows this to be current, by a check that began at `checkedAtMs`. */
  readonly generation: Generation | undefined;
  readonly checkedAtMs: number;
  /** It knows of all that was committed through the pooler until then. */
  readonly askedAtMs: number;
  /** Whether it takes a login to know, and a server is idle whose place that could have. */
  readonly worthTrying: boolean;
}

interface Entry extends Arrival, Ungreeted {
  /** The greeting that another worker had last. */
  readonly otherGreeting: Settings | undefined;
}

export class PendingLogins {
  private readonly entries = new Map<NewClient, Entry>();
  /** The server that is being checked, and the workers that wait for that. */
  private checking: Server | undefined;
  private readonly statusCallbacks: (() => void)[] = [];
  /** Whether another worker has an idle server that a trial could replace. */
  private idleElsewhere = false;
  private readonly late: LateGreetings;

  constructor(private readonly pool: Pool) {
    this.late = new LateGreetings(pool, (entry) => this.canWait(entry));
  }

  get size(): number {
    return this.entries.size;
  }

  /** Whether a server may be opened beyond the pool's size, so that none is closed for a login that is then refused. */
  get mayTry(): boolean {
    const { logins, idle, clients, connector } = this.pool;
    if (this.idleElsewhere) return true;
    const othersCount = clients > this.entries.size || connector.shared;
    return (logins.inDoubt || (logins.triggers && this.size > 0)) && idle.size > 0 && othersCount;
  }

  enter(client: NewClient, status?: LoginStatus): void {
    const { logins, parameterStatuses, runtime } = this.pool;
    const { checkSinceMs, loginSinceMs } = logins.arrive();
    const otherGreeting = status?.greeting;
    const lastElsewhere = otherGreeting ?? status?.formerGreeting;
    const entry = { checkSinceMs, loginSinceMs, atMs: runtime.now(), otherGreeting, lastElsewhere };
    this.idleElsewhere ||= status?.worthTrying === true;
    if (
      status?.generation !== undefined &&
      Math.max(entry.checkSinceMs, entry.loginSinceMs) <= status.askedAtMs
    ) {
      // No server of its own may have been asked, so no greeting but this one is known to hold.
      if (!logins.isCurrentFor(entry)) parameterStatuses.outdate();
      logins.adopt(status.generation, status.checkedAtMs, entry);
      if (status.greeting !== undefined && logins.isCurrentFor(entry))
        parameterStatuses.set(givenBy(client.session), status.greeting);
    }
    this.entries.set(client, entry);
    this.reviewOne(client, entry);
  }

  leave(client: NewClient): void {
    this.entries.delete(client);
    this.late.waiting.delete(client);
  }

  /** Whether a new server could serve this waiter, and nothing that is under way will let it in first. */
  mayOpenFor(waiter: Waiter): boolean {
    const { servers, connectionLimits, logins, spec } = this.pool;
    const { generation } = waiter.session;
    if (generation !== undefined) return spec.standby || !logins.isOutdated(generation);
    return this.checking === undefined && (servers.opening.size === 0 || connectionLimits.room > 0);
  }

  /** Checks on a server that no one is using, if a new client waits for that. Returns whether it has taken the server. */
  check(server: Server): boolean {
    if (this.entries.size === 0 || this.checking !== undefined || isReplication(server.login)) return false;
    for (const entry of this.entries.values()) {
      if (!this.awaitsCheck(entry)) continue;
      this.startCheck(server);
      return true;
    }
    return false;
  }

  /** Lets in those that a new server answers for. Returns whether the server is still to be offered. */
  onOpened(server: Server): boolean {
    const { pool } = this;
    const { starting } = server;
    this.idleElsewhere = false;
    // Every server that is opened for such a client would have the name.
    for (const waiter of starting === undefined ? [] : [...pool.waiters]) {
      const name = waiter.need.absent.find((trace) => starting?.settings.has(trace));
      if (name === undefined || packetFor(waiter).key !== server.login.key) continue;
      pool.withdraw(waiter);
      waiter.onRefused(
        outdated(`A login trigger now sets ${toText(name)}, which this session does not have.`),
      );
    }
    if (!starting?.held) return true;
    for (const [client, entry] of this.entries) {
      if (!this.startsFrom(server, client, entry)) continue;
      this.entries.delete(client);
      client.session.begin(server.generation, starting.settings, starting.held | Effect.Indelible);
      client.keep(server);
      return false;
    }
    if (starting.held & Effect.Indelible) {
      if (this.entries.size === 0) pool.refuse(UNSHAREABLE, server.login);
      server.close('session state', UNSHAREABLE.message);
    } else {
      cleanUp(server, () => pool.checkIn.offer(server));
    }
    return false;
  }

  /** Turns away those whose login this one stood for. Returns whether that is all that there is to do. */
  onRefused(login: Settings, error: ErrorResponse): boolean {
    const { pool } = this;
    const { logins, idle, connector } = pool;
    const full = error.code === SqlState.TooManyConnections && !logins.closed;
    const waiting = [...this.entries].filter(([{ waitNode }]) => waitNode.queued);
    this.idleElsewhere = false;
    if (waiting.length === 0 || pool.gate?.isPassing(error, login)) return false;
    if (error.field('W') !== undefined && !logins.triggers) {
      // It came from a function, which only a login trigger runs. That may like the client's own packet better.
      logins.triggers = true;
      this.review();
      return true;
    }
    if (full && idle.oldest !== undefined) {
      connector.holdOff();
      idle.oldest.close('contention', 'making room for a new client to log in');
      return true;
    }
    if (full || pool.connectionLimits.sharedLimit.open === 0) return false;
    for (const [client, entry] of waiting) {
      if (packetFor(client).key === login.key && logins.needsLogin(entry)) client.onRefused(error);
    }
    return !pool.hasWaiters && !(pool.keepsMinimum && pool.spec.limits.minSize > 0);
  }

  onServerGone(server: Server): void {
    if (server !== this.checking) return;
    // Whoever closed it may be in the midst of the queue.
    this.pool.runtime.defer(() => this.endCheck());
  }

  /** To be called when more has become known. */
  review(): void {
    for (const [client, entry] of this.entries) this.reviewOne(client, entry);
    this.late.review();
  }

  /** Whether it has no need of other workers for a client that has just arrived. */
  canGreet(given: GivenSettings): boolean {
    const { logins, parameterStatuses, idle, spare } = this.pool;
    const able = logins.isCurrentFor(logins.arrive()) || idle.size + spare > 0 || this.checking !== undefined;
    return able && parameterStatuses.get(given) !== undefined;
  }

  /** For another worker's new client. */
  reportStatus(given: GivenSettings, done: (status: LoginStatus) => void): void {
    const { logins, parameterStatuses, runtime } = this.pool;
    const askedAtMs = runtime.now();
    const arrival = logins.arrive();
    const answer = (): void =>
      done({
        greeting: parameterStatuses.get(given),
        formerGreeting: parameterStatuses.get(given) ? undefined : parameterStatuses.last(given),
        generation: logins.isCurrentFor(arrival) ? logins.current : undefined,
        checkedAtMs: logins.checkedAtMs,
        askedAtMs,
        worthTrying: logins.needsLogin(arrival) && this.pool.hasUnheldServer,
      });
    if (this.awaitsCheck(arrival) && this.checkOnIdle()) this.statusCallbacks.push(answer);
    else answer();
  }

  private reviewOne(client: NewClient, entry: Entry): void {
    const { pool } = this;
    const { logins } = pool;
    const { session } = client;
    const given = givenBy(client.session);
    const known = pool.parameterStatuses.get(given);
    const usual = known ?? entry.otherGreeting;
    let greeting = usual && personalize(usual, given);
    let sure = false;
    const down = pool.gate?.onNewClient?.() === true;
    session.wholePacket = logins.triggers;

    const model = logins.triggers
      ? [...pool.servers.open].find(
          (server) => !server.starting?.held && this.startsFrom(server, client, entry),
        )
      : undefined;
    if (model !== undefined || logins.isCurrentFor(entry)) {
      this.entries.delete(client);
      session.begin(logins.current, model?.starting?.settings);
      if (model !== undefined && model.baseline.size === 0) greeting = model.loginResult.reported;
      sure = model === undefined ? known !== undefined : model.baseline.size === 0;
    } else if (this.awaitsCheck(entry) && this.checkOnIdle() && !down) {
      return;
    }
    if (pool.paused || (!sure && (down || this.canWait(entry)))) greeting = undefined;
    if (greeting === undefined && !down) this.late.waiting.set(client, entry);
    else this.late.waiting.delete(client);
    client.finishLogin(greeting, sure);
  }

  /** A login waits for the pooler's own work, but not for other clients' transactions, if there is anything to greet it with. */
  private canWait({ atMs }: Ungreeted): boolean {
    const { servers, hasUnheldServer, spare, runtime } = this.pool;
    if (hasUnheldServer || servers.opening.size + servers.closingCount > 0) return true;
    return (spare > 0 || this.idleElsewhere) && runtime.now() - atMs < PLACE_WAIT_MS;
  }

  private startsFrom(server: Server, client: NewClient, entry: Entry): boolean {
    client.session.wholePacket = true;
    return server.login.key === packetFor(client).key && this.pool.logins.standsFor(server, entry);
  }

  /** A check comes first even where a login must follow, which then knows what to expect. */
  private awaitsCheck({ checkSinceMs, loginSinceMs }: Arrival): boolean {
    const { checkedAtMs, triggers } = this.pool.logins;
    return checkedAtMs < loginSinceMs || (!triggers && checkedAtMs < checkSinceMs);
  }

  /** Returns whether a check is under way. */
  private checkOnIdle(): boolean {
    const { idle } = this.pool;
    const server = this.checking === undefined ? idle.list().at(-1) : undefined;
    if (server !== undefined && idle.remove(server)) this.startCheck(server);
    return this.checking !== undefined;
  }

  private startCheck(server: Server): void {
    const { idle, logins, checkIn, nowMs } = this.pool;
    this.checking = server;
    idle.checking.set(server, nowMs);
    logins.check(server, () => {
      idle.checking.delete(server);
      idle.add(server);
      this.endCheck();
      if (idle.remove(server)) checkIn.offer(server);
    });
  }

  private endCheck(): void {
    this.checking = undefined;
    for (const answer of this.statusCallbacks.splice(0)) answer();
    this.pool.review();
  }
}
