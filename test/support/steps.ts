/** The vocabulary of scenarios. A bare string is a simple Query. */

import { query, readiesOwed } from './messages.js';

export interface Action {
  readonly kind: 'send' | 'cancel' | 'vanish';
  readonly who: 'first' | 'second';
  readonly bytes: Buffer;
  /** The message types to wait for, in order. */
  readonly awaits: string;
  /** The SQLSTATEs that a direct connection gives, so that a mistyped step cannot pass unnoticed. */
  readonly errors: readonly string[];
  /** How many servers must be pinned afterwards, if the step says. */
  readonly pinned?: number;
}

export type Step = string | Action;

export function toAction(step: Step): Action {
  return typeof step === 'string' ? send(query(step)) : step;
}

/** Sends in one write and waits for the given message types. */
export function sendUntil(awaits: string, ...messages: Buffer[]): Action {
  return { kind: 'send', who: 'first', bytes: Buffer.concat(messages), awaits, errors: [] };
}

/** Sends in one write and waits for every ReadyForQuery. */
export function send(...messages: Buffer[]): Action {
  return sendUntil(readiesOwed(Buffer.concat(messages)), ...messages);
}

/** Cancels and then waits for the given message types. If there are any, pg_sleep must be running first. */
export function cancel(awaits: string): Action {
  return { ...sendUntil(awaits), kind: 'cancel' };
}

/** Hangs up. The same name's next step is that of a new client. */
export const vanish: Action = { ...send(), kind: 'vanish' };

export const second = (step: Step): Action => ({ ...toAction(step), who: 'second' });
export const fails = (codes: string, step: Step): Action => ({ ...toAction(step), errors: codes.split(' ') });
export const pinned = (step: Step, servers = 1): Action => ({ ...toAction(step), pinned: servers });
export const free = (step: Step): Action => pinned(step, 0);
