/**
 * The queue for hashing that a client causes before it has logged in. Node's threads also serve DNS and logins to
 * servers, and take back no work. So work waits here, where a client that leaves takes its own with it, and the queue
 * is no longer than the number of connections that may be logging in.
 */

import type { Gone } from './departure.js';
import { deriveKeys, hasKeys, type ScramKeys } from './scram.js';
import { Turns } from './turns.js';

/** Half of Node's threads. */
export const MAX_RUNNING = 2;

const turns = new Turns(MAX_RUNNING);

/** Runs `hash` when its turn comes, unless `gone` is given first. */
export function inTurn<T>(hash: () => Promise<T>, gone: Gone | undefined): Promise<T> {
  return turns.take(hash, gone);
}

/** Keys that are cached need no turn. */
export function deriveInTurn(
  password: string,
  salt: Buffer,
  iterations: number,
  gone: Gone | undefined,
): Promise<ScramKeys> {
  const derive = (): Promise<ScramKeys> => deriveKeys(password, salt, iterations);
  return hasKeys(password, salt, iterations) ? derive() : inTurn(derive, gone);
}
