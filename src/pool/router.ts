/** How a client that has no server lets routing/ answer for it. */

import type { Session } from '../session/session.js';
import type { ErrorResponse } from '../wire/error-response.js';
import type { Frame } from '../wire/frame.js';
import type { HeldInput } from '../wire/framer.js';
import type { Outbox } from './outbox.js';
import type { Server } from './server.js';
import type { UnnamedStatement } from './unnamed-statement.js';

/** Unless its request is withdrawn, exactly one of the methods is called, and never from within `Router.take`. */
export interface RoutedClient {
  readonly session: Session;
  readonly out: Outbox;
  /** It begins with the request. */
  readonly input: HeldInput;
  /** The request, of `size` bytes, has had its whole reply. */
  onAnswered(size: number, unnamed: UnnamedStatement | 'kept' | undefined): void;
  /** It is to get a server in the usual way. */
  onDeclined(): void;
  /** It is to use this server, which it would have had in the usual way. */
  onGranted(server: Server): void;
  onRefused(error: ErrorResponse): void;
}

export interface RoutedRequest {
  /** The client has left, or has cancelled it. */
  withdraw(): void;
}

export interface LaneStatus {
  readonly batches: number;
  /** The reads that were sent in them. */
  readonly reads: number;
  /** How many batches had up to 2, 4, 8 ... 256 reads. */
  readonly sizes: readonly number[];
  /** How many reads were run again, by cause. */
  readonly reruns: Readonly<Record<RerunCause, number>>;
}

export type RerunCause = 'error' | 'stall' | 'oversized' | 'lost' | 'state';

export interface Router {
  /** Offers the first message of a client that has nothing outstanding. If it is taken, the client holds it. */
  take(client: RoutedClient, frame: Frame): RoutedRequest | undefined;
  laneStatus(): LaneStatus;
}
