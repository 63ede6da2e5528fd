import type { Channel } from '../io/channel.js';
import type { Connection } from '../io/connection.js';
import type { Pool } from '../pool/pool.js';
import type { Pin } from '../relay/facts/pin-record.js';
import type { Server } from '../server/server.js';
import type { Work } from '../server/work.js';
import type { Shape } from '../sql/analysis.js';
import type { ErrorResponse } from '../wire/error-response.js';

/** What a connection is doing, for the console. */
export interface Activity {
  readonly state: 'active' | 'idle' | 'waiting';
  /** On the runtime's clock. */
  readonly requestAtMs: number;
  /** What its next message is held for, in words. */
  readonly waitingFor?: string;
  readonly waitingSinceMs?: number | undefined;
  readonly serverId?: number | undefined;
  readonly applicationName?: string | undefined;
  readonly preparedStatements?: number;
}

export interface ClientWork extends Work {
  /** It may be a replica's, or shared with others in a lane. */
  readonly server: Server | undefined;
  /** What it runs or waits to run, or else what it ran last. This may take a scan. */
  statement(): Shape | undefined;
}

/** A connection that has logged in: a client, a replication connection or a console. */
export interface ClientConnection {
  readonly channel: Channel;
  readonly transit: Connection['transit'];
  readonly pins?: readonly Pin[];
  /** A console has none. */
  readonly pool?: Pool;
  /** The server that it has to itself. */
  readonly server?: Server | undefined;
  activity(): Activity;
  /** Undefined while it is simply idle. */
  work?(): ClientWork | undefined;
  /** Called a few times a second while there may be something to do. */
  tick?(nowMs: number): void;
  /** Calls `done` once the cancel has had its effect. */
  cancel(done: () => void): void;
  /** The other side will send no more. */
  onEnd(): void;
  close(reason: string, error?: ErrorResponse): void;
}

export type Replication = 'none' | 'logical' | 'physical';

/** What is settled about a connection when it logs in. */
export interface ClientInfo {
  readonly id: number;
  /** The names that it logged in by. */
  readonly database: string;
  readonly user: string;
  readonly replication: Replication;
  readonly toConsole: boolean;
  /** Whether it is a console of the pooler's own system account. */
  readonly owner?: boolean | undefined;
  /** Its address and port, or `unix`. */
  readonly from: string;
  readonly connectedAtMs: number;
  /** The body of its BackendKeyData. */
  readonly cancelKey: Buffer;
  /** The old process that has its TLS, and relays its bytes. */
  readonly relayedBy?: number | undefined;
  /** Called once. */
  onClosed(reason: string, error: ErrorResponse | undefined): void;
}
