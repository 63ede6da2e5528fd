import { lookupsAsUser } from '../server/catalog-lookups.js';
import { suits } from '../server/history.js';
import { cleanUp } from '../server/maintenance.js';
import { saveSequences } from '../server/sequences.js';
import type { Server } from '../server/server.js';
import { isReplication } from '../server/server-set.js';
import type { RunLookup } from '../sql/catalog-queries.js';
import type { CloseReason } from '../stats/counters.js';
import { Status } from '../wire/protocol.js';
import type { Connector } from './connector.js';
import type { PendingLogins } from './login/pending-logins.js';
import type { PoolCore } from './pool-core.js';
import type { Replacements } from './replacements.js';
import { ticketOf } from './sharing/groups.js';
import type { VersionChecks } from './version-checks.js';
import type { Waiter } from './wait-queue.js';

interface Pool extends PoolCore {
  readonly connector: Connector;
  readonly pendingLogins: PendingLogins;
  readonly replacements: Replacements;
  readonly versionChecks: VersionChecks;
  countGrant(waiter: Waiter, server: Server, nowMs: number): void;
}

/** What becomes of a server that no one is using: it is tidied, read for the catalog, given to a waiter, or closed. */
export class CheckIn {
  /** The servers that are being handed on. */
  private readonly freed: Server[] = [];

  constructor(private readonly pool: Pool) {}

  reviewIdle(): void {
    const { idle } = this.pool;
    const { serverConnectTimeoutMs } = this.pool.runtime.config;
    for (const server of idle.list()) {
      if (!idle.has(server)) continue;
      const reason =
        unwanted(this.pool, server) ?? spent(this.pool, server) ?? superfluous(this.pool, server);
      if (reason !== undefined && this.savesSequences(server)) continue;
      if (reason !== undefined) server.close(reason);
      else if (this.mayHaveLeftovers(server) && idle.remove(server)) this.offer(server);
    }
    for (const [server, sinceMs] of idle.checking) {
      if (serverConnectTimeoutMs > 0 && this.pool.nowMs - sinceMs > serverConnectTimeoutMs)
        server.close('timeout', 'it did not answer a check');
    }
    const spare = this.needsRefresh() ? idle.oldest : undefined;
    if (spare !== undefined && idle.remove(spare)) this.offer(spare);
  }

  offer(server: Server): void {
    if (server.failure !== undefined) return;
    const disturbed = this.mayHaveLeftovers(server) || this.needsRefresh();
    if (disturbed && this.savesSequences(server)) return;
    if (this.mayHaveLeftovers(server)) {
      server.mispredictions = this.pool.catalog.mispredictions;
      cleanUp(server, () => this.offer(server));
    } else if (this.needsRefresh()) {
      this.refresh(server);
    } else {
      this.handOn(server);
    }
  }

  /** Gives the next waiter a server that owes its last client's COMMIT, unless it has other work first. Returns whether it did. */
  passOn(server: Server): boolean {
    const { pool } = this;
    const wanted = pool.pendingLogins.size > 0 || this.mayHaveLeftovers(server) || this.needsRefresh();
    const waiter = wanted || unwanted(pool, server) ? undefined : pool.waiters.next();
    if (!waiter?.mayFollowOn?.(server) || !suits(server, waiter)) return false;
    this.grant(server, waiter);
    return true;
  }

  /**
   * Before a server is closed or used by anyone else, its last client's values of currval and lastval are read. Returns
   * whether that has begun, in which case the server is offered again afterwards. `waiter` is who would have had it.
   */
  savesSequences(server: Server, waiter?: Waiter, done = (): void => this.offer(server)): boolean {
    const { draws } = server;
    if (draws === undefined || (draws.clientId === waiter?.id && !draws.requested)) return false;
    const { idle, nowMs } = this.pool;
    idle.remove(server);
    idle.checking.set(server, nowMs);
    saveSequences(server, draws, waiter !== undefined || draws.requested || this.pool.hasWaiters, () => {
      idle.checking.delete(server);
      done();
    });
    return true;
  }

  /** Lets `use` run lookups on an idle server. Returns undefined if there is none. */
  lendSpare(use: (run: RunLookup) => Promise<void>): Promise<void> | undefined {
    const { idle } = this.pool;
    // To undo a session authorization may discard sequence values that have yet to be saved.
    const spare = idle
      .list()
      .find(({ draws, settings }) => draws === undefined || settings?.has('session_authorization') === false);
    if (spare === undefined || !idle.remove(spare)) return undefined;
    return use(lookupsAsUser(spare)).finally(() => this.offer(spare));
  }

  /** A waiter may give a server straight back, so this is a loop: a long queue would overflow the stack. */
  handOn(server: Server): void {
    if (this.freed.push(server) > 1) return;
    for (let next = this.freed[0]; next !== undefined; next = this.freed[0]) {
      try {
        const reason = unwanted(this.pool, next);
        const saving = (reason !== undefined || next.draws?.requested) && this.savesSequences(next);
        if (reason !== undefined && !saving) next.close(reason);
        if (!saving && next.failure === undefined && !this.pool.pendingLogins.check(next)) this.assign(next);
      } catch (error) {
        this.pool.runtime.log.error({ err: error }, 'internal error');
        next.close('error');
      }
      this.freed.shift();
    }
  }

  private assign(server: Server): void {
    const { waiters } = this.pool;
    let waiter = waiters.next();
    if (waiter !== undefined && this.savesSequences(server, waiter)) return;
    if (waiter !== undefined && !suits(server, waiter)) {
      // The first in line cannot use it. It may be closed to make room, before anyone behind gets it.
      server.idleSinceMs = this.pool.runtime.now();
      this.pool.idle.add(server);
      this.pool.connector.provide();
      if (server.failure !== undefined || this.pool.idle.checking.has(server)) return;
      this.pool.idle.remove(server);
      waiter = waiters.find((other) => suits(server, other));
      if (waiter !== undefined && this.savesSequences(server, waiter)) return;
    }
    if (waiter === undefined && isReplication(server.login)) {
      server.close('client left');
    } else if (waiter === undefined) {
      this.pool.idle.add(server);
      this.pool.connector.offerIdle();
    } else {
      this.grant(server, waiter);
    }
  }

  private grant(server: Server, waiter: Waiter): void {
    const { pool } = this;
    const { waitNode, clients = 1 } = waiter;
    const nowMs = pool.runtime.now();
    pool.countGrant(waiter, server, nowMs);
    pool.waiters.remove(waitNode);
    pool.meter.waits(clients, nowMs - waitNode.sinceMs);
    ticketOf(waiter).group.waitMs += clients * (nowMs - waitNode.sinceMs);
    waiter.onGranted(server);
  }

  /** Under a stale catalog cache, a statement can leave state that no probe asked about. */
  private mayHaveLeftovers(server: Server): boolean {
    return server.mispredictions !== this.pool.catalog.mispredictions && server.facts === undefined;
  }

  private needsRefresh(): boolean {
    const { catalog, mode, clients, versionChecks } = this.pool;
    return catalog.wantsRefresh && mode !== 'session' && clients > 0 && !versionChecks.denied;
  }

  private refresh(server: Server): void {
    void this.pool.catalog.refresh(lookupsAsUser(server)).then((permitted) => {
      if (!permitted) this.pool.versionChecks.onDenied();
      if (server.status === Status.Idle) this.handOn(server);
      else cleanUp(server, () => this.handOn(server));
    });
  }
}

/** Why one that is about to be handed on is closed instead, if it is. */
function unwanted(pool: PoolCore, server: Server): CloseReason | undefined {
  if (pool.paused) return 'admin';
  return server.closeNeeded ? 'stale' : undefined;
}

/** The same, for one that has been used or has lain idle. */
export function spent(pool: PoolCore, server: Server): CloseReason | undefined {
  const { size, reserveSize, serverLifetimeMs } = pool.spec.limits;
  if (serverLifetimeMs === 0 || pool.nowMs - server.openedAtMs >= serverLifetimeMs) return 'server_lifetime';
  const { overCap, sharedLimit } = pool.connectionLimits;
  return overCap || (pool.overfull && sharedLimit.staying > size + reserveSize) ? 'over limit' : undefined;
}

/** The same, for one that has lain idle. */
function superfluous(pool: PoolCore, server: Server): CloseReason | undefined {
  const { serverIdleTimeoutMs } = pool.runtime.config;
  const { size, minSize } = pool.spec.limits;
  const { sharedLimit } = pool.connectionLimits;
  if (pool.retired) return 'unneeded';
  if (pool.overfull && sharedLimit.staying > size) return 'over limit';
  if (serverIdleTimeoutMs === 0 || pool.nowMs - server.idleSinceMs <= serverIdleTimeoutMs) return undefined;
  return pool.keepsMinimum && sharedLimit.staying <= minSize ? undefined : 'server_idle_timeout';
}
