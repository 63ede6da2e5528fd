import { suits } from '../server/history.js';
import { checkServer } from '../server/maintenance.js';
import type { Server } from '../server/server.js';
import type { Settings } from '../session/settings.js';
import type { Waiter } from './wait-queue.js';

/** The servers of a pool that no one is using. */
export class IdleServers {
  /** Those that are being asked whether they are alive, with the time at which that began. */
  readonly checking = new Map<Server, number>();
  /** The most recently used is last, and is taken first, so that spare servers stay idle and time out. */
  private readonly servers: Server[] = [];

  get size(): number {
    return this.servers.length;
  }

  /** The one that is the least likely to be missed. */
  get oldest(): Server | undefined {
    return this.servers[0];
  }

  list(): Server[] {
    return [...this.servers];
  }

  has(server: Server): boolean {
    return this.servers.includes(server);
  }

  /** The login parameters of those that are being checked. */
  expected(): Settings[] {
    return Array.from(this.checking.keys(), ({ login }) => login);
  }

  add(server: Server): void {
    this.servers.push(server);
  }

  /** Returns whether it was among them. */
  remove(server: Server): boolean {
    const at = this.servers.indexOf(server);
    this.checking.delete(server);
    if (at >= 0) this.servers.splice(at, 1);
    return at >= 0;
  }

  /** Of those that suit, it prefers the one that the waiter had last, then one that has its settings, or in turn the oldest. */
  take(waiter: Waiter, inTurn: boolean): Server | undefined {
    const { id, session } = waiter;
    const { servers } = this;
    let best = -1;
    let bestRank = 0;
    for (let at = servers.length - 1; at >= 0 && bestRank < 3; at--) {
      const server = servers[at] as Server;
      if (!suits(server, waiter)) continue;
      const rank = inTurn ? 0 : server.lastClientId === id ? 3 : server.settings === session.settings ? 2 : 1;
      if (inTurn || rank > bestRank) {
        best = at;
        bestRank = rank;
      }
    }
    if (best < 0) return undefined;
    return best === servers.length - 1 ? servers.pop() : servers.splice(best, 1)[0];
  }

  /** Calls `done` if a server that has been taken answers. */
  check(server: Server, sql: string, nowMs: number, done: () => void): void {
    this.checking.set(server, nowMs);
    checkServer(server, sql, () => {
      this.checking.delete(server);
      done();
    });
  }
}
