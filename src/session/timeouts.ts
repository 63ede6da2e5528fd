/** The settings of a session that could make the pooler's own statements fail, or wait. */

import type { Settings } from './settings.js';

/** transaction_timeout comes first, since it ends the connection. PostgreSQL has it from 17 on. */
const TIMEOUTS: readonly string[] = ['transaction_timeout', 'statement_timeout', 'lock_timeout'];
const OLDER_TIMEOUTS = TIMEOUTS.slice(1);
/** Under SERIALIZABLE a standby refuses a statement, and with DEFERRABLE it waits for other sessions. */
export const DEFAULT_ISOLATION = 'default_transaction_isolation';

/** Apart from those that read the whole catalog, none of the pooler's statements comes near this. */
const LONG_ENOUGH_MS = 1_000;
const UNITS_MS = new Map([
  ['', 1],
  ['ms', 1],
  ['s', 1_000],
  ['min', 60_000],
  ['h', 3_600_000],
  ['d', 86_400_000],
]);

/** Those that a server has, given what it reports. */
export function timeoutsOf(reported: Settings): readonly string[] {
  return Number.parseInt(reported.get('server_version') ?? '', 10) >= 17 ? TIMEOUTS : OLDER_TIMEOUTS;
}

export function isTimeout(name: string): boolean {
  return TIMEOUTS.includes(name);
}

/** Turns a timeout off until the transaction ends. Unlike set_config, it takes no snapshot and no privilege. */
export function lift(timeout: string): string {
  return `SET LOCAL ${timeout} TO '0'`;
}

/** Whether these settings are likely to be in the way. */
export function hinders(settings: Settings): boolean {
  if (settings.size === 0) return false;
  return (
    TIMEOUTS.some((name) => isShort(settings.get(name))) ||
    settings.get(DEFAULT_ISOLATION)?.toLowerCase() === 'serializable'
  );
}

function isShort(value: string | undefined): boolean {
  if (value === undefined) return false;
  const [, amount, unit = ''] = /^\s*([\d.]+)\s*(\w*)\s*$/.exec(value) ?? [];
  const ms = Number(amount) * (UNITS_MS.get(unit) ?? Number.NaN);
  return !(ms === 0 || ms >= LONG_ENOUGH_MS);
}
