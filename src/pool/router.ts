/** What a pool and its clients ask of routing/, and what they tell it. */

import type { Connection } from '../io/connection.js';
import type { Server } from '../server/server.js';
import type { UnnamedStatement } from '../server/unnamed-statement.js';
import type { Session } from '../session/session.js';
import type { Settings } from '../session/settings.js';
import type { Statement } from '../session/statement.js';
import type { Shape } from '../sql/analysis.js';

import type { Command } from '../sql/command.js';
import type { CompleteRequest } from '../wire/complete-request.js';
import type { ErrorResponse } from '../wire/error-response.js';
import type { Frame } from '../wire/frame.js';
import type { HeldInput } from '../wire/framer.js';
import type { Waiter } from './wait-queue.js';

/** What the next message of a client with no server begins. It is valid only while that message is being handled. */
export interface ClassifiedRequest {
  readonly frame: Frame;
  readonly shape: Shape;
  /** The named statement that it binds. */
  readonly statement: Statement | undefined;
  readonly command: Command | undefined;
  /** Present if all of it has come, up to the message that asks for a ReadyForQuery. */
  readonly complete: CompleteRequest | undefined;
}

/** A lazy block. Its reads are never given a server of their own, since that would make it real. */
export interface RoutedBlock {
  /** Whether this read has been declined once, and so is to run alone on the primary. */
  readonly retrying: boolean;
  /** Whether it has read from the primary under `eventual`, which keeps no position that a replica could be held to. */
  aheadOfReplicas: boolean;
  /** Its client has been sent an error, and is yet to be sent the ReadyForQuery. */
  onFailed(): void;
}

/** Unless its request is withdrawn, exactly one of the methods is called, and never from within `Router.take`. */
export interface RoutedClient extends Connection {
  readonly user: string;
  readonly group: string | undefined;
  /** Whether the pool listens for it. */
  readonly listening: boolean;
  readonly session: Session;
  readonly lazyBlock: RoutedBlock | undefined;
  /** It begins with the request. */
  readonly input: HeldInput;
  /** The request, of `size` bytes, has had its whole reply. */
  onAnswered(size: number, unnamed: UnnamedStatement | 'kept' | undefined): void;
  /** It is to get a server in the usual way. Unless that is `final`, a lazy block may try once more without. */
  onDeclined(final?: boolean): void;
  /** It is to use this server, which it would have had in the usual way. */
  onGranted(server: Server): void;
  onRefused(error: ErrorResponse): void;
  onKeptWaiting(): void;
}

export interface RoutedRequest {
  /** Whether it may wait for ever. */
  readonly command?: boolean;
  /** Whether it is waiting for a server. */
  readonly queued?: boolean;
  /** What stands in the queue for it. */
  readonly waiter?: Waiter | undefined;
  /** Where it is running. */
  readonly server?: Server | undefined;
  /** Whether some of its reply has been passed on. */
  readonly streaming?: boolean;
  /** The client has left, or has cancelled it. */
  withdraw(): void;
  /** Returns true, and later calls `done`, if it is too late to withdraw and a server will report the cancel. */
  cancelOnServer?(done: () => void): boolean;
}

export interface HostState {
  readonly host: string;
  readonly port: number;
  /** 'rival' is a host that claims to be primary and gets no writes. 'foreign' belongs to another cluster. */
  readonly role: 'primary' | 'replica' | 'rival' | 'foreign' | 'down';
  readonly timeline: number | undefined;
  /** Whether it may be given reads as a replica. */
  readonly serving: boolean;
  readonly lagMs: number | undefined;
  /** Whether it has answered or failed yet. */
  readonly heard: boolean;
  /** Why it is down, where that is known. */
  readonly cause: string | undefined;
  /** The pool's servers there, those of them that are free, and the clients that wait for one. */
  readonly servers: number;
  readonly idle: number;
  readonly waiting: number;
}

/** The one value of a command's result, or its error. */
export type CommandOutcome = string | ErrorResponse;

/** What their text says. */
export interface StatementsSent {
  readonly mayHaveCommitted: boolean;
  readonly mayHaveRead: boolean;
  /** Whether a query may have followed the last commit. */
  readonly mayHaveReadSince: boolean;
}

export interface Router {
  /** How many connections it has of its own. */
  readonly connections: number;
  readonly closed: boolean;
  /** Offers the first message of a client that has nothing outstanding. If it is taken, the client holds it. */
  take(client: RoutedClient, request: ClassifiedRequest): RoutedRequest | undefined;
  /** Calls `done` later, unless the function that it returns is called first. */
  run(session: Session, command: Command, done: (outcome: CommandOutcome) => void): () => void;
  /** Called before a server's ReadyForQuery is passed on. */
  onReady(session: Session, server: Server, statements: StatementsSent): void;
  /** Called before the client learns of a commit in some other way, as by a notification. */
  onCommitSeen(session: Session): void;
  tick(nowMs: number): void;
  close(reason: string): void;
  /** Empty for a database that has no replicas. */
  hosts(): HostState[];
}

/** Has a say in which servers a pool uses. */
export interface Gate {
  /** Calls `accept` for a new server that is what the pool needs, and closes any other. */
  vet(server: Server, accept: () => void): void;
  /** A client has yet to be let in. Returns whether the host is down, so that it is to queue and the gate will see to it. */
  onNewClient?(): boolean;
  /** Whether clients are to go on waiting although a server with these start-up parameters could not be opened. */
  isPassing(error: ErrorResponse, login: Settings): boolean;
}
