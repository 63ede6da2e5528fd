/**
 * query_wait_timeout and query_wait_notify. A client that has waited in vain is told who has the servers, on all workers.
 * Users may be one another's strangers, so only the log names them all.
 */

import type { Holding } from '../io/coordinator.js';
import { ErrorResponse, SqlState } from '../wire/error-response.js';
import type { LoginFailures } from './login-failures.js';
import type { PoolCore } from './pool-core.js';
import { hostKeyOf, waitTimeoutOf } from './pool-spec.js';
import { namesIn } from './sharing/groups.js';
import { holdingsOf } from './sharing/status.js';
import type { Waiter } from './wait-queue.js';

interface Pool extends PoolCore {
  readonly failures: LoginFailures;
}

type MayName = (holding: Holding) => boolean;

/** The kinds of holder that an error names. */
const MAX_NAMED_HOLDERS = 5;
const LOG_INTERVAL_MS = 1_000;

export class WaitTimeouts {
  private asking = false;
  private loggedAtMs = Number.NEGATIVE_INFINITY;

  constructor(private readonly pool: Pool) {}

  /** To be called while the pool's time is still that of the last tick. */
  tick(nowMs: number): void {
    const { waiters, runtime } = this.pool;
    const { queryWaitNotifyMs } = runtime.config;
    if (!this.asking && this.overdue(nowMs).length > 0) this.askWhoHolds();
    if (queryWaitNotifyMs === 0) return;
    for (const waiter of waiters) {
      const dueAtMs = waiter.waitNode.sinceMs + queryWaitNotifyMs;
      if (dueAtMs > nowMs) break;
      if (dueAtMs > this.pool.nowMs) waiter.onKeptWaiting?.();
    }
  }

  private overdue(nowMs: number): Waiter[] {
    const {
      waiters,
      spec,
      runtime: { config },
    } = this.pool;
    // Users who share a pool can each have a timeout of their own, so one further back may be due first.
    const mixed = spec.forcedUser && config.users.size > 0;
    const due: Waiter[] = [];
    for (const waiter of waiters) {
      const timeoutMs = waitTimeoutOf(config, spec, waiter.user);
      if (timeoutMs > 0 && nowMs - waiter.waitNode.sinceMs >= timeoutMs) due.push(waiter);
      else if (!mixed) break;
    }
    return due;
  }

  private askWhoHolds(): void {
    const { runtime, spec } = this.pool;
    const answer = runtime.coordinator?.holdings(spec.database, spec.destination.user);
    this.asking = answer !== undefined;
    if (answer === undefined) this.expire(holdingsOf(this.pool));
    else void answer.then((holdings) => runtime.defer(() => this.expire(holdings)));
  }

  private expire(holdings: readonly Holding[]): void {
    const { waiters, runtime, meter, servers } = this.pool;
    const nowMs = runtime.now();
    const details = new Map<string | undefined, string>();
    const due = this.overdue(nowMs);
    this.asking = false;
    if (due.length > 0 && runtime.config.logPoolerErrors && nowMs - this.loggedAtMs >= LOG_INTERVAL_MS) {
      this.loggedAtMs = nowMs;
      runtime.log.warn(
        { ...servers.logFields(), detail: this.explain(holdings, () => true) },
        'query_wait_timeout',
      );
    }
    for (const waiter of due) {
      if (!waiter.waitNode.queued) continue;
      const reader = waiter.group === undefined ? waiter.user : namesIn(waiter.group)[0];
      const detail = details.get(reader) ?? this.explain(holdings, ({ user }) => user === reader);
      details.set(reader, detail);
      const restraint = waiters.restraintOn(waiter);
      const whole = restraint === undefined ? detail : `${detail} This client waited for ${restraint}.`;
      waiters.remove(waiter.waitNode);
      meter.waits(waiter.clients ?? 1, nowMs - waiter.waitNode.sinceMs);
      waiter.onRefused(ErrorResponse.of('FATAL', SqlState.ProtocolViolation, 'query_wait_timeout', whole));
    }
  }

  private explain(holdings: readonly Holding[], mayName: MayName): string {
    const { connectionLimits, failures, paused } = this.pool;
    const { pinned, pins } = connectionLimits.sharedLimit.pins();
    const causes = Object.entries(pins).map(([reason, count]) => `${count} by ${reason}`);
    return [
      paused && 'The database is paused.',
      this.describeTightestCap(holdings, mayName),
      pinned > 0 &&
        `${pinned} of ${connectionLimits.sharedLimit.used} servers are pinned: ${causes.join(', ')}.`,
      failures.latest && `No more could be opened: ${failures.latest.message}`,
    ]
      .filter(Boolean)
      .join(' ');
  }

  private describeTightestCap(holdings: readonly Holding[], mayName: MayName): string {
    const { spec } = this.pool;
    const { size, databaseCap, userCap } = spec.limits;
    const onHost = holdings.filter(({ hostKey }) => hostKey === hostKeyOf(spec));
    const ofUser = onHost.filter(({ poolUser }) => poolUser === spec.destination.user);
    const ofDatabase = onHost.filter(({ database }) => database === spec.database);
    const { name, max, held } = [
      { name: 'The pool', max: size, held: ofUser.filter(({ database }) => database === spec.database) },
      { name: 'The database, under max_db_connections,', max: databaseCap, held: ofDatabase },
      { name: 'The user, under max_user_connections,', max: userCap, held: ofUser },
    ]
      .filter(({ max }) => max > 0)
      .reduce((one, other) => (other.max - other.held.length < one.max - one.held.length ? other : one));
    const count = Number.isFinite(max) ? `${held.length} of ${max}` : held.length;
    return `${name} has ${count} servers in use${held.length > 0 ? `: ${describe(held, mayName)}` : ''}.`;
  }
}

/** The most numerous first. */
function describe(all: readonly Holding[], mayName: MayName): string {
  const holdings = all.filter(mayName);
  const hidden = all.length - holdings.length;
  const kinds = new Map<string, { readonly longest: Holding; count: number }>();
  for (const holding of holdings.toSorted((one, other) => other.heldMs - one.heldMs)) {
    const key = [holding.user, holding.application, holding.state].join('\0');
    const kind = kinds.get(key) ?? { longest: holding, count: 0 };
    kinds.set(key, kind);
    kind.count++;
  }
  const sorted = [...kinds.values()].sort((one, other) => other.count - one.count);
  const named = sorted.slice(0, MAX_NAMED_HOLDERS).map(({ count, longest }) => {
    const { state, user, application, heldMs, clientId } = longest;
    const facts = [
      `user ${JSON.stringify(user)}`,
      application && `application ${JSON.stringify(application)}`,
      `longest ${Math.floor(heldMs / 1000)} s`,
      clientId && `client ${clientId}`,
    ];
    return `${count} ${state} (${facts.filter(Boolean).join(', ')})`;
  });
  const rest = sorted.slice(MAX_NAMED_HOLDERS).reduce((sum, { count }) => sum + count, 0);
  return [...named, rest > 0 && `${rest} more`, hidden > 0 && `${hidden} by other users`]
    .filter(Boolean)
    .join('; ');
}
