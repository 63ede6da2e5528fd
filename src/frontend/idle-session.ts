/** PostgreSQL's idle_session_timeout, for a client that has no backend to apply it. */

import type { Pool } from '../pool/pool.js';
import type { Session } from '../session/session.js';
import { MS_PER_UNIT } from '../sql/command.js';
import { ErrorResponse } from '../wire/error-response.js';

const NAME = 'idle_session_timeout';

export const IDLE_TOO_LONG: ErrorResponse = ErrorResponse.of(
  'FATAL',
  '57P05',
  'terminating connection due to idle-session timeout',
);

/** Takes a value that a server has accepted. 0 is for no limit. */
export function limitMs(value: string): number {
  if (value === '0') return 0;
  const [, number = '', unit = ''] = /^(.*?)(us|ms|s|min|h|d)?\s*$/s.exec(value) ?? [];
  return Math.round(Number(number) * (MS_PER_UNIT[unit] ?? 0)) || 0;
}

export class IdleSession {
  /** The default that it logged in under. */
  fallback: string | undefined;
  private sinceMs = Number.POSITIVE_INFINITY;
  private activeAtMs = Number.NaN;

  constructor(private readonly session: Session) {}

  /** To be called again and again. `activeAtMs` changes when the client sends something, but may lag the clock. */
  isOver(idle: boolean, activeAtMs: number, pool: Pool, nowMs: number): boolean {
    const { settings, login } = this.session;
    this.fallback ??= pool.idleSessionTimeout;
    if (!idle || activeAtMs !== this.activeAtMs) this.sinceMs = Number.POSITIVE_INFINITY;
    this.activeAtMs = activeAtMs;
    if (!idle) return false;
    this.sinceMs = Math.min(this.sinceMs, nowMs);
    const limit = limitMs(settings.get(NAME) ?? login.get(NAME) ?? this.fallback ?? '0');
    pool.timesIdleSessions ||= limit > 0;
    return limit > 0 && nowMs - this.sinceMs >= limit;
  }
}
