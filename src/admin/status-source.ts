/** What admin/ can see of a running pooler. */

import type { Config } from '../config/config.js';
import type { PoolStatus } from '../pool/pool-status.js';
import type { PinReason } from '../stats/counters.js';
import type { StatisticsReader } from '../stats/snapshot.js';

export interface PinnedClient {
  readonly id: number;
  readonly database: string;
  readonly user: string;
  /** Its address and port, or `unix`. */
  readonly from: string;
  readonly applicationName: string;
  /** There is at least one. A statement has no literals, and is the likeliest cause. */
  readonly pins: readonly {
    readonly reason: PinReason;
    readonly ageMs: number;
    readonly statement?: string;
  }[];
}

/** What the workers say when asked. One that does not answer within a second is left out. */
export interface Overview {
  readonly workers: number;
  readonly workersAnswering: number;
  readonly pools: readonly PoolStatus[];
  readonly pinned: readonly PinnedClient[];
}

export interface StatusSource {
  readonly config: Config;
  readonly startedAt: Date;
  /** False from the start of a shutdown. */
  readonly accepting: boolean;
  /** Shared memory, so reading it disturbs no worker. */
  readonly statistics: StatisticsReader;
  overview(): Promise<Overview>;
}
