/** What the supervisor and its workers ask of each other. It may cross threads, so all of it is plain data. */

import type { Operator, Outcome } from '../admin/console/console.js';
import type { AdminState, ClientStatus, Clients, ServerStatus, Usage } from '../admin/controls.js';
import type { ActivityReport, PinnedClient } from '../admin/status-source.js';
import type { Config } from '../config/config.js';
import type { Holding, Plan, Preparation } from '../io/coordinator.js';
import type { Log } from '../io/log.js';
import type { OutageStatus } from '../io/outage-log.js';
import type { Runtime } from '../io/runtime.js';
import type { PoolState } from '../pool/pool-status.js';
import type { GroupStatus } from '../pool/sharing/status.js';
import type { SharedCounterMemory } from '../stats/shared-counters.js';
import type { StatisticsMemory } from '../stats/statistics.js';
import type { Login } from './login/handshake.js';
import type { SentLoginStatus } from './login/login-status.js';
import type { ClientTaker, Stage, TransferService } from './restart/protocol.js';

/** All that a worker must know of how it is to behave. */
export interface WorkerConfig {
  readonly config: Config;
  readonly adminState: AdminState;
  readonly stage: Stage;
  /** Whether the log takes debugging detail. */
  readonly debug: boolean;
}

/** What a command may have to wait for. */
export interface ConnectionCounts {
  readonly clients: number;
  readonly servers: number;
  readonly closeNeeded: number;
}

export interface WorkerInit {
  readonly worker: number;
  readonly workerConfig: WorkerConfig;
  readonly counters: SharedCounterMemory;
  readonly statistics: StatisticsMemory;
}

export interface WorkerReport {
  readonly pools: readonly PoolState[];
  readonly pinned: readonly PinnedClient[];
  readonly outages: readonly OutageStatus[];
  readonly groups: readonly GroupStatus[];
}

export interface WorkerService {
  /** Begins to accept on the listening sockets that have these descriptors. */
  listen(descriptors: readonly number[]): Promise<void>;
  configure(workerConfig: WorkerConfig): Promise<void>;
  report(): Promise<WorkerReport>;
  activity(limit: number): Promise<ActivityReport>;
  clients(): Promise<ClientStatus[]>;
  servers(): Promise<ServerStatus[]>;
  usage(): Promise<Usage>;
  holdings(database: string, user: string): Promise<Holding[]>;
  /** Without a database, these are for all. */
  countConnections(database?: string): Promise<ConnectionCounts>;
  reconnect(database?: string): Promise<void>;
  kill(database?: string): Promise<void>;
  /** Both return how many of them it had. */
  killClient(clients: Clients): Promise<number>;
  cancelClient(clients: Clients): Promise<number>;
  /** Resolves once the cancel has had its effect, with whether it had the client. */
  cancel(key: Uint8Array): Promise<boolean>;
  /** For another worker's new client. */
  loginStatus(login: Login): Promise<SentLoginStatus | undefined>;
  /** For a statement of a client of that worker. */
  prepare(worker: number, id: number, plan: Plan): Promise<Preparation>;
  conclude(id: number, succeeded: boolean): Promise<void>;
  onTerminateAll(mention: string): Promise<void>;
  /** That worker has died, and will conclude nothing. */
  abandon(worker: number): Promise<void>;
  transfer(method: keyof TransferService, args: readonly unknown[]): Promise<unknown>;
  /** Something in the shared counters needs looking at. */
  wake(): void;
  /** Disconnects every client, and resolves when the server connections are closed. */
  close(): Promise<void>;
}

export interface SupervisorService {
  /** Finds the client, on whichever worker of whichever process. */
  cancel(key: Uint8Array): Promise<void>;
  /** Asks every worker but this one. */
  loginStatuses(asker: number, login: Login): Promise<(SentLoginStatus | undefined)[]>;
  /** These three go to every worker of every process. */
  prepare(worker: number, id: number, plan: Plan): Promise<Preparation[]>;
  conclude(id: number, succeeded: boolean): Promise<void>;
  onTerminateAll(mention: string): Promise<void>;
  holdings(database: string, user: string): Promise<Holding[]>;
  command(text: string, operator: Operator): Promise<Outcome>;
  fetchPassword: Runtime['fetchPassword'];
  askLeader(method: keyof ClientTaker<number>, args: readonly unknown[]): Promise<unknown>;
  /** Resolves with descriptors, which are the caller's to close. */
  socketPairs(count: number): Promise<[number, number][]>;
  wake(sender: number): void;
  log(level: keyof Log, fields: object, message: string): void;
}
