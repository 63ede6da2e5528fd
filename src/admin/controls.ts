/** What the console can see and do, beyond what the dashboard can. Lists are of all workers. */

import type { Sharer } from '../config/config.js';
import type { Replication } from '../frontend/client-connection.js';
import type { ConnectionInfo } from '../io/channel.js';
import type { PinReason } from '../stats/counters.js';
import type { Role } from '../stats/statistics.js';
import type { StatusSource } from './status-source.js';

interface SocketInfo {
  /** No client has the number of a server. */
  readonly id: number;
  readonly worker: number;
  readonly database: string;
  readonly user: string;
  readonly replication: Replication;
  readonly connection: ConnectionInfo;
  /** Milliseconds since the Unix epoch. */
  readonly connectedAt: number;
  readonly requestAt: number;
  /** The id of the server or client that it is paired with. */
  readonly link: number | undefined;
  readonly applicationName: string;
  readonly preparedStatements: number;
}

export interface ClientStatus extends SocketInfo {
  readonly state: 'active' | 'idle' | 'waiting';
  readonly waitMs: number;
  /** What its next message is held for, in words. */
  readonly waitingFor?: string;
  readonly pins: readonly PinReason[];
}

export interface ServerStatus extends SocketInfo {
  readonly state: 'active' | 'idle' | 'used' | 'tested' | 'new' | 'being_canceled';
  /** As it is named in the configuration. */
  readonly host: string;
  readonly port: number;
  readonly role: Role;
  readonly pid: number;
  readonly closeNeeded: boolean;
  readonly cancelsUnderWay: number;
  readonly facts: 'module' | 'probe' | undefined;
}

/** Cheaper than the list of clients. A worker's part may repeat another's names. */
export interface Usage {
  /** By the names that they logged in with. Consoles are among them. */
  readonly clients: readonly { readonly database: string; readonly user: string; readonly count: number }[];
  readonly loggingIn: number;
  /** One is `waiting` while its peer has pool_size others under way. */
  readonly cancelsToPeers: readonly { readonly peerId: number; readonly waiting: boolean }[];
  readonly dnsHosts: readonly {
    readonly name: string;
    readonly ttlMs: number;
    readonly addresses: readonly string[];
  }[];
}

/** The clients that a command is for. Consoles go by their ids alone. */
export type Clients = { readonly id: number } | Sharer;

export type Shutdown = 'now' | 'wait for servers' | 'wait for clients' | 'drain';

/** What has been set from the console or by signals. */
export interface AdminState {
  readonly allPaused: boolean;
  readonly paused: readonly string[];
  readonly disabled: readonly string[];
  readonly shutdown: Shutdown | undefined;
}

/** Without a database, a command is for all. Each rejects with an Error that can be shown to the user. */
export interface Controls extends StatusSource {
  readonly adminState: AdminState;
  clients(): Promise<ClientStatus[]>;
  servers(): Promise<ServerStatus[]>;
  usage(): Promise<Usage>;
  /** These three resolve with warnings. */
  reload(): Promise<readonly string[]>;
  set(key: string, value: string): Promise<readonly string[]>;
  /** `pairs` are as on a line of [applications]. */
  setSharing(whose: Sharer, pairs: string): Promise<readonly string[]>;
  /** Resolves when a new process has taken over. */
  restart(): Promise<{ readonly pid: number; readonly warnings: readonly string[] }>;
  /** Resolves when its servers are closed. */
  pause(database?: string): Promise<void>;
  resume(database?: string): Promise<void>;
  setEnabled(database: string, enabled: boolean): Promise<void>;
  reconnect(database?: string): Promise<void>;
  waitClose(database?: string): Promise<void>;
  kill(database?: string): Promise<void>;
  /** Both resolve with how many clients there were, and reject if there was none. */
  killClient(clients: Clients): Promise<number>;
  cancelClient(clients: Clients): Promise<number>;
  /** Resolves once it has begun. */
  shutDown(how: Shutdown): Promise<void>;
}
