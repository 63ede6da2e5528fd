/** The pooler's statistics: their memory, and a worker's way to count in it. snapshot.ts reads them. */

import { PoolCell, StatementCell } from './counters.js';
import { clip } from './directory.js';
import { Meter } from './meter.js';
import { MAX_STATEMENT_BYTES, StatementStats } from './statement-stats.js';
import { allocateTable, Table, type TableMemory } from './table.js';

/** One for each database, and one for each pool on each host. */
const MAX_POOL_ROWS = 8_192;
const MAX_STATEMENT_ROWS = 5_000;
const MAX_NAME_BYTES = 150;

export interface StatisticsMemory {
  readonly pools: TableMemory;
  readonly statements: TableMemory;
}

export type Role = 'primary' | 'replica';

/** The system gives a page of it only when that is first written to. */
export function allocateStatistics(workers: number): StatisticsMemory {
  return {
    pools: allocateTable(workers, MAX_POOL_ROWS, PoolCell.End, 4 * MAX_NAME_BYTES),
    statements: allocateTable(
      workers,
      MAX_STATEMENT_ROWS,
      StatementCell.End,
      MAX_NAME_BYTES + 1 + MAX_STATEMENT_BYTES,
    ),
  };
}

/** A database, user or host as the statistics name it. */
export function clipName(name: string): string {
  return clip(name, MAX_NAME_BYTES);
}

export class Statistics {
  private readonly pools: Table;
  private readonly statements: Table;

  /** A worker that replaces another goes on from that one's counts. */
  constructor(memory: StatisticsMemory, worker: number) {
    this.pools = new Table(memory.pools, worker);
    this.statements = new Table(memory.statements, worker);
    this.pools.forfeit();
    this.statements.forfeit();
  }

  /** A database that is `lasting` keeps its counts when its last pool has gone. */
  meter(database: string, user: string, role: Role, lasting: boolean): Meter {
    const row = this.pools.claim([clipName(database)], { lasting });
    return new Meter(this.pools, row, (server) => [database, user, server, role].map(clipName));
  }

  statementStats(database: string): StatementStats {
    return new StatementStats(this.statements, clipName(database));
  }
}
