/** What admin/ can see of a running pooler. */

import type { Config } from '../config/config.js';
import type { OutageStatus } from '../io/outage-log.js';
import type { PoolStatus } from '../pool/pool-status.js';
import type { GroupStatus } from '../pool/sharing/status.js';
import type { ActivityState, PinReason } from '../stats/counters.js';
import type { StatisticsReader } from '../stats/snapshot.js';
import type { Role } from '../stats/statistics.js';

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

/** A client that is not simply idle. */
export interface ClientActivity {
  readonly id: number;
  readonly worker: number;
  readonly database: string;
  readonly user: string;
  /** The user of its pool, which is another where [databases] names one. */
  readonly poolUser: string;
  readonly applicationName: string;
  /** Its address and port, or `unix`. */
  readonly from: string;
  readonly state: ActivityState;
  /** What it waits for, in words, or else empty. */
  readonly waitingFor: string;
  /** How long it has been in that state. */
  readonly stateMs: number;
  readonly transactionMs: number | undefined;
  /** Present while its statement runs or waits. */
  readonly statementMs: number | undefined;
  /** That one, or else its last. It has no literals. */
  readonly statement: string | undefined;
  readonly pins: readonly PinReason[];
  readonly server: { readonly host: string; readonly role: Role; readonly pid: number } | undefined;
}

export interface ActivityReport {
  /** Those that wait come after the others, and in each part the oldest come first. */
  readonly rows: readonly ClientActivity[];
  /** With those that were left out. */
  readonly total: number;
}

/** What the workers say when asked. One that does not answer within a second is left out. */
export interface Overview {
  readonly workers: number;
  readonly workersAnswering: number;
  readonly pools: readonly PoolStatus[];
  readonly pinned: readonly PinnedClient[];
  /** Each worker has its own. */
  readonly outages: readonly OutageStatus[];
  readonly groups: readonly GroupStatus[];
}

export interface StatusSource {
  readonly config: Config;
  readonly startedAt: Date;
  /** False from the start of a shutdown. */
  readonly accepting: boolean;
  /** Shared memory, so reading it disturbs no worker. */
  readonly statistics: StatisticsReader;
  overview(): Promise<Overview>;
  /** `limit` is for those that wait and for the others, each. A worker that does not answer within a second is left out. */
  activity(limit?: number): Promise<ActivityReport>;
}
