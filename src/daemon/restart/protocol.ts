/**
 * What the processes of one pooler say to each other.
 *
 * The newest process leads. It has the listening sockets, runs the console's commands, and counts what all hold against
 * the caps. Each earlier one that is still alive has a link to it, over which its clients move. A restart goes so:
 *
 *     the old process   leading ─────────────► yielding ─────► leaving ─────► replaced
 *     the new process        (starts) waiting ─────────► leading, on trial ─► leading
 *
 * Until it is replaced, the old process keeps its listening sockets, and leads again if the new one ends.
 *
 * A client moves in two steps. The offer gives the leader its socket and its state, but the leader neither reads nor
 * writes. Only once the old process has let go does it settle the offer. So one process at most ever serves a client.
 *
 * The two may be different releases. VERSION covers this file, client-record.ts, session/session-record.ts, the lasting
 * shared counters, and the methods of WorkerService that the leader calls in other processes. Raise it for any change that
 * the previous release would misread. The framing, `args`, `handover` as far as its version, and `failed` must never
 * change.
 */

import type { Operator, Outcome } from '../../admin/console/console.js';
import type { AdminState } from '../../admin/controls.js';
import type { Coordinator } from '../../io/coordinator.js';
import type { Place } from '../../pool/shared-limit.js';
import type { LastingCounters } from '../../stats/shared-counters.js';
import type { FetchedPasswords } from '../passwords/password-cache.js';
import type { Passed } from './process-link.js';

export const VERSION = 1;

/** 'alone' is a leader whose predecessors, if it has any, serve no client themselves. */
export type Stage = 'waiting' | 'leading' | 'alone' | 'yielding' | 'leaving' | 'replaced';

export function leads(stage: Stage): boolean {
  return stage === 'leading' || stage === 'alone';
}

/** The descriptors of listening sockets, by their addresses, and the port that they have. */
export interface ListeningSockets {
  readonly port: number;
  readonly descriptors: readonly (readonly [address: string, descriptor: number])[];
}

export interface Member {
  readonly pid: number;
  readonly workers: number;
}

/** All that a new process needs in order to start. The descriptors are those that it has inherited. */
export interface Handover extends Member {
  readonly version: number;
  /** What counts if the old process dies before it has said more. */
  readonly adminState: AdminState;
  readonly sockets: ListeningSockets;
  readonly http: (ListeningSockets & { readonly token: string }) | undefined;
  readonly earlier: readonly (Member & { readonly descriptor: number })[];
  readonly counters: LastingCounters;
  readonly passwords: FetchedPasswords;
}

/** Clients, less those that have been offered, or servers that are in use: how many there are under one shared limit. */
export type Count = readonly [name: readonly string[], count: number];

/** What one worker of an old process holds. With an urgency above 0, it asks for one more. */
export interface Holdings {
  readonly servers: readonly { readonly place: Place; readonly held: number; readonly urgency: number }[];
  /** Undefined if they have not been counted again. */
  readonly counts: readonly Count[] | undefined;
}

/** The answer for one of `Holdings.servers`. */
export interface Grant {
  readonly granted: boolean;
  /** How urgently others want such a place. */
  readonly contention: number;
}

export interface Offer {
  /** That of its cancel key, which says which worker is to have it. */
  readonly pid: number;
  readonly database: string;
  readonly user: string;
  readonly toConsole: boolean;
  /** An encoded ClientRecord. */
  readonly record: string;
}

/** 'never' is for a client that a reload of the leader's settings would have disconnected. */
export type Answer =
  | { readonly kind: 'accepted' }
  | { readonly kind: 'not now'; readonly reason: string }
  | { readonly kind: 'never'; readonly code: string; readonly reason: string };

/** What has happened to a client since it was offered. The bytes are in byte strings. */
export interface Settlement {
  /** What it has sent, and was not acted on. */
  readonly input: string;
  /** The notifications that it is still owed from before the marker. */
  readonly output: string;
  readonly cancelled: boolean;
}

/** What a worker of an old process asks of the leader, by way of its own supervisor. */
export interface ClientTaker<Socket> {
  reserve(worker: number, holdings: Holdings): Promise<readonly Grant[]>;
  /** For a client that was still logging in. Resolves with the words for the cap that it would exceed. */
  reserveClient(worker: number, database: string, user: string): Promise<string | undefined>;
  offer(worker: number, offer: Offer, socket: Socket): Promise<Answer>;
  /** Without a settlement, the offer is withdrawn. */
  settle(pid: number, settlement?: Settlement): Promise<void>;
}

export interface Leader extends ClientTaker<Passed>, Pick<Coordinator, 'prepare' | 'conclude'> {
  onTerminateAll(mention: string): Promise<void>;
  cancel(key: Uint8Array): Promise<void>;
  command(text: string, operator: Operator): Promise<Outcome>;
  /** The caller has nothing left but clients whose bytes it relays. */
  onOnlyRelaying(): Promise<void>;
  /** Has those closed, each between transactions. */
  dismissRelayed(): Promise<void>;
}

/** What the leader's settings and console mean for the others. */
export interface Orders {
  readonly adminState: AdminState;
  readonly restartTimeoutMs: number;
}

export interface Follower {
  /** Calls a method of one of its workers. */
  call(worker: number, method: string, args: readonly unknown[]): Promise<unknown>;
  obey(orders: Orders): Promise<void>;
  /** The leader is about to yield. Resolves once the one at the far end of this socket knows what the callee holds. */
  follow(socket: Passed): Promise<void>;
  /** The caller's trial is over, so the callee has no earlier leader to go back to. */
  onConfirmed(): Promise<void>;
  /** The whole pooler is shutting down. */
  close(): Promise<void>;
}

/** What a new process has beyond that for its parent, and its parent for it. */
export interface Child extends Leader {
  lead(adminState: AdminState): Promise<void>;
  /** Ends its trial. Resolves with the addresses that it listens on. */
  confirm(): Promise<readonly string[]>;
}

export interface Parent extends Follower {
  args(): Promise<readonly string[]>;
  handover(): Promise<Handover>;
  ready(warnings: readonly string[]): Promise<void>;
  failed(reason: string): Promise<void>;
}

/** What one worker has yet to be rid of. */
export interface Remaining {
  /** Its clients, with those that are logging in or moving, and the connections that listened for them. */
  readonly connections: number;
  /** Those of them that are expected to move soon. */
  readonly movable: number;
  readonly relays: number;
}

/** What a supervisor asks of its own workers. A `holder` is the process id of a predecessor. */
export interface TransferService {
  /** The first worker keeps the books for these three. */
  reserve(holder: number, worker: number, holdings: Holdings): Promise<readonly Grant[]>;
  reserveClient(holder: number, worker: number, database: string, user: string): Promise<string | undefined>;
  releaseClient(holder: number, worker: number, database: string, user: string): Promise<void>;
  offer(holder: number, offer: Offer, descriptor: number): Promise<Answer>;
  settle(holder: number, pid: number, settlement?: Settlement): Promise<void>;
  /** That process has ended. */
  forget(holder: number): Promise<void>;
  /** Closes clients, each between transactions: those whose bytes that process relays, or all. */
  dismiss(relayedBy?: number): Promise<void>;
  /** Does what can be done before any client waits. */
  prepareToLeave(): Promise<void>;
  /** Resolves once the leader knows what the worker holds. */
  reportHoldings(): Promise<void>;
  remaining(): Promise<Remaining>;
  lastingCounters(): Promise<LastingCounters>;
}

/** An object whose every method is `call`. */
export function proxyFor<Service extends object>(
  call: (method: keyof Service & string, args: unknown[]) => Promise<unknown>,
): Service {
  return new Proxy({} as Service, {
    get:
      (_, method) =>
      (...args: unknown[]) =>
        call(method as keyof Service & string, args),
  });
}

export async function invoke(service: object, method: string, args: readonly unknown[]): Promise<unknown> {
  return Reflect.apply(Reflect.get(service, method), service, args);
}
