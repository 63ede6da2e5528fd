/** What the pool needs of the world around it. The daemon gives it sockets and a clock; a test need not. */

import type { PasswordSource } from '../auth/password-source.js';
import type { Config } from '../config/config.js';
import type { SharedCounterTable } from '../stats/shared-counters.js';
import type { Statistics } from '../stats/statistics.js';
import type { Channel, Route } from './channel.js';
import type { Coordinator } from './coordinator.js';
import type { Log } from './log.js';
import type { OutageLog } from './outage-log.js';

export interface Runtime {
  /** A reload replaces it. */
  config: Config;
  readonly log: Log;
  readonly outages: OutageLog;
  readonly counterTable: SharedCounterTable;
  readonly statistics: Statistics;
  /** Without one, statements that act on other sessions go to the server as they are. */
  readonly coordinator?: Coordinator;
  /** Whether another process of this pooler has clients too, whose commits this one does not hear of. */
  overlapping?: boolean;
  /** A number for a client or a server, which no other has on any worker. */
  nextId(): number;
  /** Has every worker look at the shared counters soon. */
  wakeWorkers(): void;
  /** Milliseconds on a clock that never goes back. */
  now(): number;
  /** Calls back when all the input that is ready now has been handled, before what it caused is sent. */
  defer(callback: () => void): void;
  /** Sends what the current input causes as soon as that is handled, ahead of other input that is ready. */
  hurry(): void;
  /** Calls back once, after the delay and after the input that is ready by then. */
  schedule(delayMs: number, callback: () => void): void;
  /** What is written before the connection is made is sent once it is. */
  connect(route: Route): Channel;
  /** `refused` is one that a server has just turned down. Undefined if there is none to be had, and the log says why. */
  fetchPassword(source: PasswordSource, refused: string | undefined): Promise<string | undefined>;
}
