/**
 * Opens a pool's servers for its waiters, within caps that other workers and other pools share.
 *
 * A connection cannot move between threads or users, so a place moves by one closing a server and another opening one.
 * That costs milliseconds, and so is done only for a waiter who is much worse off. The one who wants a place says so in
 * the shared limit, with an urgency that grows with the wait, and keeps trying. Whoever has a server looks when it is freed.
 * Between different groups, the one that has fewer servers for its share is worse off, however long either has waited.
 */

import { packetFits, packetFor } from '../server/history.js';
import type { Server } from '../server/server.js';
import { Settings } from '../session/settings.js';
import { compareStandings, type Standing } from './claims.js';
import type { ConnectionLimits } from './connection-limits.js';
import type { IdleServers } from './idle-servers.js';
import type { Logins } from './login/logins.js';
import type { PendingLogins } from './login/pending-logins.js';
import { type LoginFailures, RETRY_DELAY_MS } from './login-failures.js';
import type { PoolCore } from './pool-core.js';
import type { Replacements } from './replacements.js';
import type { FairQueue } from './sharing/fair-queue.js';
import type { Group } from './sharing/group.js';
import { ticketOf } from './sharing/groups.js';
import type { Waiter } from './wait-queue.js';

interface Pool extends PoolCore {
  readonly failures: LoginFailures;
  readonly logins: Logins;
  readonly pendingLogins: PendingLogins;
  readonly replacements: Replacements;
}

/** How often a pool tries for a place that others hold. */
const REQUEST_INTERVAL_MS = 4;
/** A waiter whose pool has servers waits this long for one of them, before others are asked. */
const PATIENCE_MS = 10;
/** A server that is in demand is kept this long, or a small pool would do little but connect. */
const TENURE_MS = 50;
/** And this long from another group that has servers too, or groups that are about level would trade places without end. */
const SHARE_TENURE_MS = 1_000;
/** A server that has gone unused this long is not in demand. */
const UNUSED_MS = 2;

export class Connector {
  private readonly connectionLimits: ConnectionLimits;
  private readonly idle: IdleServers;
  private readonly waiters: FairQueue;
  private retryAtMs = 0;
  private reserveOpen = false;
  private requesting = false;
  private watching = false;
  /** Whether a server has been opened beyond the pool's size, to try whether it can log in. */
  private trying = false;

  constructor(private readonly pool: Pool) {
    ({ connectionLimits: this.connectionLimits, idle: this.idle, waiters: this.waiters } = pool);
  }

  /** Whether another worker has a server, or is about to. */
  get shared(): boolean {
    const { sharedLimit, held } = this.connectionLimits;
    return sharedLimit.used > held || sharedLimit.claims.rival(this.connectionLimits) !== undefined;
  }

  /** Opens no server for a while, unless `allow` is called. */
  holdOff(): void {
    this.retryAtMs = this.pool.runtime.now() + RETRY_DELAY_MS;
  }

  allow(): void {
    this.retryAtMs = 0;
    this.pool.failures.stopDelaying();
  }

  /** A client has joined the queue. While logins fail, that must not cost a look at all who wait. */
  onWaiting(waiter: Waiter): void {
    const { failures, runtime, paused } = this.pool;
    if (failures.mayOpenFor(waiter)) this.provide();
    else if (!paused) runtime.defer(() => failures.refuseCached([waiter]));
  }

  /** Opens servers for the waiters that none is on its way to, and makes room by closing unsuitable ones. */
  provide(): void {
    const { idle, pool } = this;
    const { servers, runtime, failures } = pool;
    if (this.waiters.size === 0 || pool.paused) return;
    if (failures.caching) runtime.defer(() => failures.refuseCached([...this.waiters]));
    const size = this.size + (pool.pendingLogins.mayTry ? 1 : 0);
    if (idle.size === 0 && (this.requesting || this.connectionLimits.held >= size)) return;
    if (this.retryAtMs > 0 && runtime.now() < this.retryAtMs) return;
    const expected = [...servers.expected(), ...idle.expected()];
    let vacating = servers.closingCount;
    for (const [waiter, standing] of this.waiters.inTurn()) {
      const { sinceMs } = waiter.waitNode;
      if (!pool.pendingLogins.mayOpenFor(waiter)) continue;
      const coming = expected.findIndex((packet) => packetFits(packet, waiter));
      if (coming >= 0) expected.splice(coming, 1);
      else if (!failures.mayOpenFor(waiter)) continue;
      else if (this.connectionLimits.take(size, this.urgency(sinceMs), standing)) {
        pool.replacements.onOpening(waiter);
        this.open(packetFor(waiter));
      } else if (vacating > 0) vacating--;
      else if (this.awaitsTrial(waiter, size)) continue;
      else if (!pool.replacements.makeRoom(waiter)) {
        this.requestSlot(sinceMs, standing);
        return;
      }
    }
  }

  /** A server has logged in. If that was a trial, it takes the place of an idle one, or of the next that is freed. */
  endTrial(): void {
    const { pool, idle, connectionLimits } = this;
    if (!this.trying) return;
    this.trying = false;
    this.settle();
    if (connectionLimits.sharedLimit.staying <= this.size) return;
    pool.meter.replacement('login generation');
    pool.overfull = true;
    const spare = idle.list().find(({ generation }) => pool.logins.isOutdated(generation)) ?? idle.oldest;
    spare?.close('history', 'a server that has just logged in takes its place');
  }

  /** Has a new server opened soon, though no one waits for one. Returns whether it could. */
  renew(): boolean {
    const { pool, idle } = this;
    if (pool.paused || pool.retired || !this.connectionLimits.take(this.size + (idle.size > 0 ? 1 : 0), 0))
      return false;
    this.open(Settings.NONE);
    return true;
  }

  tick(nowMs: number): void {
    const { runtime, paused, retired, servers } = this.pool;
    const { reservePoolTimeoutMs } = runtime.config;
    const waitedMs = nowMs - (this.waiters.first?.sinceMs ?? nowMs);
    if (paused || (retired && this.waiters.size === 0)) servers.abandonOpening();
    this.reserveOpen = reservePoolTimeoutMs > 0 && waitedMs >= reservePoolTimeoutMs;
    this.provide();
    this.reserveOpen = false;
    this.keepMinimum(nowMs);
    this.offerIdle();
  }

  /** To be called when a server has begun to close, and when the pool has one fewer. */
  settle(): void {
    const { size, closingCount, opening } = this.pool.servers;
    this.trying &&= opening.size > 0;
    // A trial counts as leaving, so that no worker closes a server on its account.
    this.connectionLimits.settle(size, closingCount + (this.trying ? 1 : 0));
  }

  /** Closes a server that `freedBy` has just freed, if others need its place more. Returns whether it did. */
  yields(server: Server, freedBy: Group | undefined): boolean {
    const { rival } = this.connectionLimits;
    if (rival === undefined) return false;
    const nowMs = this.pool.runtime.now();
    if (nowMs - server.openedAtMs < TENURE_MS) return false;
    const next = this.waiters.next();
    const ticket = next && ticketOf(next);
    const waitedMs = nowMs - (ticket?.sinceMs ?? nowMs);
    const standing = this.pool.admission.standingOf(ticket?.group ?? freedBy, ticket);
    const order = compareStandings(rival, standing);
    if (order > 0 || (order === 0 && rival.urgency < 2 * waitedMs + PATIENCE_MS)) return false;
    const trade = rival.load > 0 && rival.group !== standing.group && ticket !== undefined;
    if (trade && nowMs - server.openedAtMs < SHARE_TENURE_MS) return false;
    server.close('contention');
    return true;
  }

  /** Gives up an idle server, if others need its place and it stays unused. */
  offerIdle(): void {
    const server = this.idle.oldest;
    if (server === undefined || this.watching || this.connectionLimits.contention === 0) return;
    const { segment } = server.pending;
    this.watching = true;
    this.pool.runtime.schedule(UNUSED_MS, () => {
      this.watching = false;
      if (server.pending.segment !== segment || !this.idle.has(server)) this.offerIdle();
      else if (this.connectionLimits.contention > 0 && !this.pool.saveSequences(server))
        server.close('contention');
    });
  }

  private get size(): number {
    const { size, reserveSize } = this.pool.spec.limits;
    return this.reserveOpen ? size + reserveSize : size;
  }

  /** Another worker has the place beyond the pool's size. No server is closed for a new client, whose login may be refused too. */
  private awaitsTrial({ session }: Waiter, size: number): boolean {
    const { refusedBySize, sharedLimit } = this.connectionLimits;
    return (
      session.generation === undefined && size > this.size && refusedBySize && sharedLimit.staying < size
    );
  }

  /** Its place has been taken. */
  private open(packet: Settings): void {
    this.trying ||= this.connectionLimits.sharedLimit.staying >= this.size;
    this.pool.servers.add(packet);
    this.settle();
  }

  /** One at a time, and never at the cost of a client that waits elsewhere. */
  private keepMinimum(nowMs: number): void {
    const { pool, connectionLimits } = this;
    const { size, minSize } = pool.spec.limits;
    if (minSize === 0 || !pool.keepsMinimum || pool.servers.opening.size > 0) return;
    if (!pool.failures.mayOpen(Settings.NONE) || nowMs < this.retryAtMs) return;
    if (connectionLimits.take(Math.min(size, minSize), 0)) this.open(Settings.NONE);
  }

  private requestSlot(sinceMs: number, standing: Standing): void {
    const { runtime, servers } = this.pool;
    if (this.requesting || this.connectionLimits.held >= this.pool.spec.limits.size) return;
    const urgency = this.urgency(sinceMs);
    this.requesting = true;
    runtime.schedule(REQUEST_INTERVAL_MS, this.onRequestAgain);
    // Others give up no second server before the first has shown that it can be replaced.
    const unproven = servers.open.size === 0 && servers.opening.size > 0;
    if (urgency < PATIENCE_MS || unproven) this.connectionLimits.withdraw();
    else if (this.connectionLimits.claim(urgency, standing)) runtime.wakeWorkers();
  }

  private readonly onRequestAgain = (): void => {
    this.requesting = false;
    this.provide();
    if (!this.requesting) this.connectionLimits.withdraw();
  };

  /** With no server at all, waiting does not help. */
  private urgency(sinceMs: number): number {
    const waitedMs = this.pool.runtime.now() - sinceMs;
    return this.connectionLimits.staying === 0 ? 2 * waitedMs + PATIENCE_MS : waitedMs;
  }
}
