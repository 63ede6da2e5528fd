/**
 * Sends one worker's clients away, so that they connect to another pooler.
 *
 * A driver's pool replaces a connection that was closed while it lay unused, and its application sees nothing. So the
 * clients fall due one by one over the first half of the time, and each is closed once it is quiet. Those that never are
 * fall overdue over the next quarter, and get the error in place of a transaction. The rest is for transactions to end.
 */

import type { Config } from '../config/config.js';
import { Client } from '../frontend/client.js';
import { ErrorResponse, SqlState } from '../wire/error-response.js';
import type { Entry } from './login/client-registry.js';

/** A client that has sent something more recently than this is likely to be about to send more. */
const QUIET_MS = 250;

/** What stands for the time that is left, when there is no deadline. */
const DEFAULT_DURATION_MS = 20_000;

const DRAINED = ErrorResponse.of(
  'FATAL',
  SqlState.AdminShutdown,
  'terminating connection because the pooler is shutting down',
  'No transaction was open.',
).with('H', 'Connect again.');

/** At least half of the time is left for the clients to go. */
export function drainDelayMs({ drainDelayMs, drainTimeoutMs }: Config): number {
  return Math.min(drainDelayMs, drainTimeoutMs / 2 || Number.POSITIVE_INFINITY);
}

/** What is left after the delay. */
export function drainDurationMs(config: Config): number {
  return config.drainTimeoutMs === 0 ? DEFAULT_DURATION_MS : config.drainTimeoutMs - drainDelayMs(config);
}

export class Drain {
  /** Each with its place in the order, from 0 up to 1. */
  private readonly clients: Map<Client, number>;

  constructor(
    entries: Iterable<Entry>,
    private readonly startMs: number,
    private readonly durationMs: number,
  ) {
    const clients = [...entries].flatMap(({ connection }) =>
      connection instanceof Client ? connection : [],
    );
    this.clients = new Map(clients.map((client, at) => [client, at / clients.length]));
  }

  tick(nowMs: number): void {
    const progress = (nowMs - this.startMs) / this.durationMs;
    for (const [client, place] of this.clients) {
      if (progress < place / 2) break;
      if (progress >= 1 / 2 + place / 4 || isQuiet(client, nowMs)) this.dismiss(client);
    }
  }

  private dismiss(client: Client): void {
    const close = (): void => client.close('the pooler is draining', DRAINED);
    client.onBetweenTransactions = close;
    if (!client.betweenTransactions || client.transit !== undefined) return;
    close();
    this.clients.delete(client);
  }
}

function isQuiet(client: Client, nowMs: number): boolean {
  return (
    client.betweenTransactions && !client.input.held && nowMs - client.activity().requestAtMs >= QUIET_MS
  );
}
