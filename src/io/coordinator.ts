/**
 * A few statements act on other sessions: pg_cancel_backend, pg_terminate_backend, and those that need a database to
 * themselves. PostgreSQL knows sessions only as backends, while a client of ours may have none, and a backend of ours no
 * client. So before such a statement is sent, every worker makes its backends agree with its clients, as far as the
 * statement can tell. PostgreSQL then decides who may do what, and words its own warnings and errors.
 *
 * All of this crosses threads, and so is plain data.
 */

import type { DatabaseChange } from '../sql/analysis.js';
import type { ActivityState } from '../stats/counters.js';
import type { Route } from './channel.js';

/** What a statement is about to do. */
export interface Plan {
  /** The client that sends it. */
  readonly clientId: number;
  /** Where it runs: by name, and as `placeOf` says. */
  readonly route: Route;
  readonly place: string;
  /** The process ids that it names. */
  readonly pids: readonly number[];
  readonly cancels: boolean;
  readonly databases: readonly DatabaseChange[];
}

/** One worker's answer to a plan. */
export interface Preparation {
  /** For each of the ids that is a client's here, that of the backend which answers for the client. */
  readonly pids: readonly (readonly [given: number, real: number])[];
  /** Why the statement must not run. */
  readonly failure?: { readonly code: string; readonly message: string } | undefined;
}

/** A server that a client has. */
export interface Holding {
  readonly database: string;
  readonly poolUser: string;
  /** Empty for the primary. */
  readonly hostKey: string;
  readonly user: string;
  readonly application: string;
  readonly state: ActivityState | 'closing';
  readonly heldMs: number;
  readonly clientId: number | undefined;
}

/** Reaches every worker. No method rejects. */
export interface Coordinator {
  prepare(id: number, plan: Plan): Promise<Preparation[]>;
  /** Resolves once what the statement did to backends has been done to their clients. */
  conclude(id: number, succeeded: boolean): Promise<void>;
  /** Backends are being terminated wholesale, as by going through pg_stat_activity, in the databases that this text names. */
  onTerminateAll(mention: string): void;
  /** In the pools of this database and those of this user. A worker that does not answer within a second is left out. */
  holdings(database: string, user: string): Promise<Holding[]>;
}
