/**
 * Decides when a server is closed for a waiter that it does not fit.
 *
 * Closing one at every hand-over would make a full pool with two kinds of client do little but connect. So a server that
 * is in demand goes to a waiter that it fits, and the others age: they get a place once enough work has been done to
 * pay for it, or enough time has passed. A server that no one wants is replaced almost at once.
 */

import { misfit } from '../server/history.js';
import { askDefined } from '../server/probing.js';
import type { Server } from '../server/server.js';
import type { Generation } from '../session/generation.js';
import { isName, MAX_TRACES } from '../session/history.js';
import type { PoolCore } from './pool-core.js';
import type { Waiter } from './wait-queue.js';

/** How many times servers must have been given out for each that is replaced while it is in demand. */
const GRANTS_PER_REPLACEMENT = 250;

interface Patience {
  /** How long a waiter waits before it displaces anyone, if that has been paid for. */
  readonly paidMs: number;
  /** How long it waits, and a server lies unused, before that server is replaced for nothing. */
  readonly unusedMs: number;
  /** The time between replacements that nothing has paid for. */
  readonly unpaidMs: number;
}

const WITHOUT_A_SERVER: Patience = { paidMs: 0, unusedMs: 5, unpaidMs: 1_000 };
/** For a waiter that a busy server would fit. */
const WITH_A_SERVER: Patience = { paidMs: 25, unusedMs: 25, unpaidMs: 5_000 };
const REVIEW_INTERVAL_MS = 5;

/** Moves for the sake of what a transaction might do later: how many can be saved up, and how often one is earned. */
const MAX_PRECAUTIONS = 3;
const PRECAUTION_INTERVAL_MS = 30_000;

export class Replacements {
  /** The traces and start-up values that a statement has needed when it was too late to move. */
  readonly watchedTraces = new Set<string>();
  readonly watchedValues = new Set<string>();
  /** The names that servers have been replaced for, and those of them that even a fresh server of a generation has. */
  private readonly contested = new Set<string>();
  private readonly predefined = new WeakMap<Generation, Set<string>>();
  private grants = GRANTS_PER_REPLACEMENT;
  private lastAtMs = Number.NEGATIVE_INFINITY;
  /** When all precautions will have been earned back. */
  private precautionsFullAtMs = Number.NEGATIVE_INFINITY;
  private reviewing = false;

  constructor(private readonly pool: PoolCore) {}

  /** Whether a transaction may be moved for something that it has not been seen to need. */
  get mayTakePrecaution(): boolean {
    return this.precautionsFullAtMs - this.pool.nowMs <= (MAX_PRECAUTIONS - 1) * PRECAUTION_INTERVAL_MS;
  }

  takePrecaution(): void {
    this.precautionsFullAtMs = Math.max(this.precautionsFullAtMs, this.pool.nowMs) + PRECAUTION_INTERVAL_MS;
  }

  /** From now on, transactions are kept from these at whatever cost. */
  watch(traces: Iterable<string>, values: Iterable<string>): void {
    for (const trace of traces) remember(this.watchedTraces, trace);
    for (const name of values) remember(this.watchedValues, name);
  }

  onGranted(clients: number): void {
    if (this.grants < 2 * GRANTS_PER_REPLACEMENT) this.grants += clients;
  }

  /** A server is about to be opened for this waiter. */
  onOpening({ need }: Waiter): void {
    for (const trace of need.absent) if (isName(trace)) remember(this.contested, trace);
  }

  /** Asks a fresh server which of the contested names it has, so that none is replaced for those again. */
  examine(server: Server, done: () => void): void {
    const names = [...this.contested].filter(
      (name) => !server.login.has(name) && !server.starting?.settings.has(name),
    );
    const { generation, baseline, history } = server;
    const predefined = this.predefined.get(generation) ?? new Set();
    this.predefined.set(generation, predefined);
    history.predefined = predefined;
    for (const [name] of [...(generation.defaults ?? []), ...baseline])
      if (isName(name) && predefined.size < MAX_TRACES) predefined.add(name);
    if (names.length === 0) {
      done();
      return;
    }
    askDefined(server, names, (defined = new Set()) => {
      for (const name of names) {
        if (defined.has(name)) predefined.add(name);
        else predefined.delete(name);
      }
      if (server.failure === undefined) done();
    });
  }

  /** For a waiter that no idle server suits, in a pool that may open no more. Returns whether it has closed one. */
  makeRoom(waiter: Waiter): boolean {
    const { idle, runtime, servers, meter } = this.pool;
    const { oldest } = idle;
    if (oldest === undefined) return false;
    const nowMs = runtime.now();
    const fits = (server: Server): boolean => misfit(server, waiter) === undefined;
    const server = idle.list().find(fits) ?? oldest;
    const served = [...servers.open].some((other) => !idle.has(other) && fits(other));
    const { paidMs, unusedMs, unpaidMs } = served ? WITH_A_SERVER : WITHOUT_A_SERVER;
    const waitedMs = nowMs - waiter.waitNode.sinceMs;
    // Or waiters that each need a fresh server could come faster than they are served.
    const overdue = !served && waitedMs >= unpaidMs && servers.opening.size + servers.closingCount === 0;
    const paid = this.grants >= GRANTS_PER_REPLACEMENT || nowMs - this.lastAtMs >= unpaidMs || overdue;
    const unused = Math.min(waitedMs, nowMs - server.idleSinceMs) >= unusedMs;
    if (!unused && !(paid && waitedMs >= paidMs)) {
      this.reviewSoon();
      return false;
    }

    if (this.pool.saveSequences(server)) return false;
    this.grants = Math.max(0, this.grants - GRANTS_PER_REPLACEMENT);
    this.lastAtMs = nowMs;
    const reason = misfit(server, waiter);
    if (reason === undefined) {
      // It was only being kept for another kind of client, which now loses it.
      server.history.keptClear.clear();
      runtime.defer(() => idle.remove(server) && this.pool.checkIn.handOn(server));
      return false;
    }
    meter.replacement(reason);
    server.close('history', `a waiting client needs another (${reason})`);
    return true;
  }

  private reviewSoon(): void {
    if (this.reviewing) return;
    this.reviewing = true;
    this.pool.runtime.schedule(REVIEW_INTERVAL_MS, () => {
      this.reviewing = false;
      this.pool.connector.provide();
    });
  }
}

/** The oldest makes way, or one client could fill the set for good. */
function remember(set: Set<string>, member: string): void {
  set.delete(member);
  const [oldest = ''] = set;
  if (set.add(member).size > MAX_TRACES) set.delete(oldest);
}
