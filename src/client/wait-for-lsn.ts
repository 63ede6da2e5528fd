import { setTimeout as delay } from 'node:timers/promises';
import { SqlState } from '../wire/error-response.js';
import { formatLsn, parseLsn } from '../wire/lsn.js';
import { DatabaseError, UsageError } from './errors.js';
import type { Queryable } from './queryable.js';

const FIRST_DELAY_MS = 1;
const LAST_DELAY_MS = 50;

export type WaitResult = 'success' | 'timeout' | 'not in recovery';

export interface WaitOptions {
  /** None, or 0, waits for ever. */
  readonly timeoutMs?: number;
  readonly signal?: AbortSignal | undefined;
}

/** Waits by WAIT FOR LSN where the other side has that, as the pooler does, and otherwise by asking again and again. */
export class LsnWaiter {
  private hasCommand: boolean | undefined;

  constructor(private readonly client: Queryable) {}

  async wait(position: string, { timeoutMs = 0, signal }: WaitOptions): Promise<WaitResult> {
    const lsn = parseLsn(position);
    if (lsn === undefined)
      throw new UsageError(`${JSON.stringify(position)} is not a WAL position, such as 0/16B3748`);
    if (!(timeoutMs >= 0 && Number.isFinite(timeoutMs)))
      throw new UsageError('timeoutMs must be a number from 0 up');
    const deadlineMs = performance.now() + (timeoutMs || Number.POSITIVE_INFINITY);

    // A standby is asked first, so that its log gets no syntax error.
    for (let delayMs = FIRST_DELAY_MS, polled = false; !this.hasCommand; polled = true) {
      const [standby, replayed] = await this.row(
        'SELECT pg_catalog.pg_is_in_recovery(), pg_catalog.pg_last_wal_replay_lsn()',
        signal,
      );
      if ((standby === 't' || polled) && (parseLsn(replayed ?? '') ?? -1n) >= lsn) return 'success';
      if (standby !== 't' && (polled || this.hasCommand === false)) return 'not in recovery';
      if (standby !== 't') break;
      const leftMs = deadlineMs - performance.now();
      if (leftMs <= 0) return 'timeout';
      await delay(Math.min(delayMs, leftMs), undefined, { signal }).catch(() => signal?.throwIfAborted());
      delayMs = Math.min(2 * delayMs, LAST_DELAY_MS);
    }
    try {
      const [status] = await this.row(
        `WAIT FOR LSN '${formatLsn(lsn)}' WITH (TIMEOUT '${Math.ceil(timeoutMs)}ms', NO_THROW)`,
        signal,
      );
      this.hasCommand = true;
      return status as WaitResult;
    } catch (error) {
      if (!(error instanceof DatabaseError) || error.code !== SqlState.SyntaxError) throw error;
      this.hasCommand = false;
      return 'not in recovery';
    }
  }

  /** As text, whatever parsers the application has. */
  private async row(text: string, signal: AbortSignal | undefined): Promise<(string | null)[]> {
    const parsers = { 16: String, 25: String, 3220: String };
    const { rows } = await this.client.query<(string | null)[]>(text, [], {
      rowMode: 'array',
      parsers,
      signal,
    });
    return rows[0] ?? [];
  }
}
