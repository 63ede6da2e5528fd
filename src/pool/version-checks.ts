/**
 * Finds out whether statements have run code that was changed around the pooler.
 *
 * One that reaches user code is checked every time, after it has run and before its server goes to anyone else. Any
 * other could only have come by a first trigger or the like, and is checked when that was last done a second ago.
 */

import { askShared, type OnAnswer } from '../server/internal-query.js';
import { askBy } from '../server/own-transaction.js';
import type { Server } from '../server/server.js';
import { Dependencies, type VersionQuery } from '../sql/versions.js';
import { PoolCell } from '../stats/counters.js';
import { SqlState } from '../wire/error-response.js';
import type { PoolCore } from './pool-core.js';

const CHECK_INTERVAL_MS = 1_000;
/** A user who may not read the catalog is not made to try again for this long. */
const DENIED_MS = 60_000;

export type Verdict = 'current' | 'unknown' | 'outdated';

/** The checks of one pool. Each has its own, since a replica can be behind and users differ in their privileges. */
export class VersionChecks {
  private readonly checkedAtMs = new WeakMap<Dependencies, number>();
  private deniedUntilMs = 0;

  constructor(private readonly pool: PoolCore) {}

  /** Whether the pool's user has lately been refused the catalog. */
  get denied(): boolean {
    return this.deniedUntilMs > 0 && this.pool.runtime.now() < this.deniedUntilMs;
  }

  onDenied(): void {
    this.deniedUntilMs = this.pool.runtime.now() + DENIED_MS;
  }

  /** Whether they need a check that cannot be made. */
  cannotConfirm(dependencies: Dependencies | undefined): boolean {
    return dependencies?.userCode === true && (dependencies.tooMany || this.denied);
  }

  isDue(dependencies: Dependencies, nowMs: number, inDoubt = false): boolean {
    if (dependencies.tooMany || this.denied) return false;
    if (dependencies.userCode || inDoubt) return true;
    return nowMs - (this.checkedAtMs.get(dependencies) ?? Number.NEGATIVE_INFINITY) >= CHECK_INTERVAL_MS;
  }

  /** Checks some that are due, on a server that is idle or will be once it has answered. `inBlock` is as for `ask`. */
  check(
    server: Server,
    due: readonly Dependencies[],
    inBlock: boolean,
    done: (verdict: Verdict) => void,
  ): void {
    const startedAtMs = this.pool.runtime.now();
    const queries = queriesFor(due);
    const send = (onAnswer: OnAnswer): void => askShared(server, queries, onAnswer);
    this.pool.meter.add(PoolCell.VersionChecks);
    askBy(
      server,
      send,
      ({ rows, error }) => {
        if (error?.code === SqlState.InsufficientPrivilege && !server.settings?.has('session_authorization'))
          this.onDenied();
        // Code has deallocated statements unforeseen, and there is no telling which.
        server.stale ||=
          error?.code === SqlState.InvalidStatementName && !server.facts && !server.statements.hasCanary;
        if (error !== undefined) return done('unknown');
        if (!rows.every((row) => due.some((dependencies) => dependencies.knows(row))))
          return done('outdated');
        for (const dependencies of due) this.checkedAtMs.set(dependencies, startedAtMs);
        done('current');
      },
      inBlock,
    );
  }
}

/** One for all, unless they are too many together. */
function queriesFor(due: readonly Dependencies[]): VersionQuery[] {
  const sum = due.length > 1 ? new Dependencies() : undefined;
  for (const dependencies of due) sum?.absorb(dependencies);
  return (sum === undefined || sum.tooMany ? due : [sum]).map(({ query }) => query);
}
