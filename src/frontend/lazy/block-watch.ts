/** What happens to a lazy block without its client's doing: it times out, or DDL needs it to take its locks. */

import type { Runtime } from '../../io/runtime.js';
import type { OpenBlock } from '../../pool/lazy-blocks.js';
import type { DeferredStep } from '../../relay/history/prologue.js';
import type { Server } from '../../server/server.js';
import { overdue } from '../../server/timeouts.js';
import type { Session } from '../../session/session.js';
import type { Settings } from '../../session/settings.js';
import type { Tag } from '../../sql/catalog-keys.js';
import { ErrorResponse, SqlState } from '../../wire/error-response.js';
import { NO_PARAMETER_TYPES } from '../../wire/frontend.js';
import { Status } from '../../wire/protocol.js';
import { limitMs } from '../idle-session.js';
import { IDLE_TIMEOUT, TRANSACTION_TIMEOUT } from './trials.js';

/** A server keeps its answers back until the statement behind them ends. By this time it has the locks, or is queued for them. */
const LOCKING_MS = 100;
/** How long a block may wait for a server while DDL that has one waits for the block. */
const MAX_CONFLICT_MS = 5_000;

const IDLE_TOO_LONG = ErrorResponse.of(
  'FATAL',
  '25P03',
  'terminating connection due to idle-in-transaction timeout',
);
const TOO_LONG = ErrorResponse.of('FATAL', '25P04', 'terminating connection due to transaction timeout');
const CONFLICT = ErrorResponse.of(
  'ERROR',
  SqlState.SerializationFailure,
  'canceling statement due to conflict with a schema change',
  'Its transaction had read a table that is being changed, and no server was free to hold its locks.',
).with('H', 'Repeat the transaction.');

export interface WatchedBlock {
  readonly state: 'lazy' | 'real' | 'ended';
  readonly sinceMs: number;
  /** When its client was last answered. */
  readonly activeAtMs: number;
  /** Those of a transaction in its session, once a server has told them. */
  readonly defaults: Settings | undefined;
  hasRead(tags: ReadonlySet<Tag>): boolean;
  /** Gives up its reads' locks and its wait for a server, and has its next statement fail. Returns whether it could. */
  doom(error: ErrorResponse): boolean;
  end(): void;
}

export interface WatchedClient {
  readonly user: string;
  readonly session: Session;
  readonly server: Server | undefined;
  /** What it was last told while it had no server. */
  readonly status: number;
  /** Whether it has a request that is yet to be answered. */
  readonly busy: boolean;
  /** Has it get a server now, unless a reply is on its way that cannot be called back. */
  needServer(): void;
  /** If it waits for a server, it is to have the next, even one that is kept for others. */
  hurry(): void;
  close(reason: string, error?: ErrorResponse): void;
}

export class BlockWatch implements OpenBlock {
  /** When it was first seen to keep DDL waiting for want of a server, and to have one. */
  private conflictSinceMs = Number.POSITIVE_INFINITY;
  private lockingSinceMs = Number.POSITIVE_INFINITY;

  constructor(
    private readonly block: WatchedBlock,
    private readonly client: WatchedClient,
    private readonly runtime: Runtime,
  ) {}

  lacksLocksOn(tags: ReadonlySet<Tag>, nowMs: number): boolean {
    return !this.hasLocks(nowMs) && this.block.hasRead(tags);
  }

  takeLocks(urgent: boolean, nowMs: number): void {
    const { block, client } = this;
    if (block.state === 'lazy') client.needServer();
    const stuck = urgent && block.state === 'real' && client.server === undefined;
    if (stuck) client.hurry();
    this.conflictSinceMs = stuck ? Math.min(this.conflictSinceMs, nowMs) : Number.POSITIVE_INFINITY;
    if (nowMs - this.conflictSinceMs <= MAX_CONFLICT_MS) return;
    this.conflictSinceMs = Number.POSITIVE_INFINITY;
    if (!block.doom(CONFLICT)) client.close(CONFLICT.message, CONFLICT.asFatal());
  }

  tick(nowMs: number): void {
    const { block, client } = this;
    if (this.hasLocks(nowMs)) {
      block.end();
      return;
    }
    const limit = client.server ? 0 : limitMs(block.defaults?.get(TRANSACTION_TIMEOUT) ?? '0');
    const error = limit > 0 && nowMs - block.sinceMs >= limit ? TOO_LONG : this.overdue(nowMs);
    if (error !== undefined) client.close(error.message, error);
  }

  /**
   * What has a server count transaction_timeout from the block's true beginning. Its timer stops at 0, starts at the next
   * value, and takes no notice of a third. The client may then still turn it off.
   */
  timerSteps(): DeferredStep[] {
    const { defaults, sinceMs } = this.block;
    const limit = limitMs(defaults?.get(TRANSACTION_TIMEOUT) ?? '0');
    if (limit === 0) return [];
    const leftMs = Math.max(1, Math.ceil(sinceMs + limit - this.runtime.now()));
    return [0, leftMs, limit].map((ms) => ({
      text: `SET LOCAL ${TRANSACTION_TIMEOUT} TO ${ms}`,
      types: NO_PARAMETER_TYPES,
    }));
  }

  /** Whether the real transaction has ended. */
  private get over(): boolean {
    const { status, server } = this.client;
    return status === Status.Idle && server?.stopwatch.transactionSinceMs !== this.block.sinceMs;
  }

  private hasLocks(nowMs: number): boolean {
    const { server } = this.client;
    if (server === undefined) this.lockingSinceMs = Number.POSITIVE_INFINITY;
    else this.lockingSinceMs = Math.min(this.lockingSinceMs, nowMs);
    return this.over || server?.pending.empty === true || nowMs - this.lockingSinceMs >= LOCKING_MS;
  }

  /** Once it is real, its server and its relay apply these. */
  private overdue(nowMs: number): ErrorResponse | undefined {
    const { state, sinceMs, activeAtMs, defaults } = this.block;
    const { user, session, busy } = this.client;
    const { config } = this.runtime;
    if (state !== 'lazy') return undefined;
    const idleMs = busy ? 0 : nowMs - activeAtMs;
    const limit = limitMs(session.inForce.get(IDLE_TIMEOUT) ?? defaults?.get(IDLE_TIMEOUT) ?? '0');
    if (limit > 0 && idleMs >= limit) return IDLE_TOO_LONG;
    return (
      overdue(config, user, 'transactionTimeoutMs', nowMs - sinceMs) ??
      overdue(config, user, 'idleTransactionTimeoutMs', idleMs)
    );
  }
}
