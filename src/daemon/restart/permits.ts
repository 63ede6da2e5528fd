/**
 * Holds one worker of an old process to the leader's caps.
 *
 * The leader counts what was last reported, and what it has granted since. The worker opens a server only with a grant,
 * and reports a grant as held until it is spent or dropped. So the leader's count is never too low.
 */

import { setImmediate as nextTurn } from 'node:timers/promises';
import type { Allowance, PlaceHolder, SharedLimits } from '../../pool/shared-limit.js';
import type { Count, Grant, Holdings } from './protocol.js';

/** A grant that has not been used by then is given back. */
const GRANT_MS = 100;
/** To count the clients takes a look at each. */
const COUNT_INTERVAL_MS = 50;
/** Enough to have a server closed that no one waits for, and not one that is waited for. */
const MILD_CONTENTION = 10;

interface Account {
  readonly holder: PlaceHolder;
  grantedAtMs: number | undefined;
  urgency: number;
  contention: number;
}

export class Permits implements Allowance {
  /** Undefined while the clients have not begun to move. Any other holder gives up its servers as they come free. */
  stillNeeded: ReadonlySet<PlaceHolder> | undefined;
  /** Whether the leader was last told of anything held or wanted, and so has yet to hear of its end. */
  outstanding = false;
  private readonly accounts = new Map<string, Account>();
  private last = Promise.resolve();
  private next: Promise<void> | undefined;
  private countedAtMs = Number.NEGATIVE_INFINITY;

  constructor(
    private readonly sharedLimits: SharedLimits,
    private readonly count: () => Count[],
    private readonly send: (holdings: Holdings) => Promise<readonly Grant[]>,
  ) {}

  allows(holder: PlaceHolder, urgency: number): boolean {
    const account = this.accountOf(holder);
    if (account.grantedAtMs !== undefined) return true;
    account.urgency = Math.max(account.urgency, urgency);
    if (urgency > 0) void this.report();
    return false;
  }

  onTaken(holder: PlaceHolder): void {
    this.accountOf(holder).grantedAtMs = undefined;
  }

  onGivenBack(): void {
    void this.report();
  }

  contention(holder: PlaceHolder): number {
    const spare = this.stillNeeded?.has(holder) === false;
    return Math.max(this.accountOf(holder).contention, spare ? MILD_CONTENTION : 0);
  }

  /** For a leader that knows nothing yet. */
  reportAll(): Promise<void> {
    this.countedAtMs = Number.NEGATIVE_INFINITY;
    return this.report();
  }

  /** One is under way at a time, so that each allows for the grants before it. */
  report(): Promise<void> {
    this.next ??= this.last.then(async () => {
      await nextTurn();
      this.next = undefined;
      await this.exchange();
    });
    this.last = this.next;
    return this.next;
  }

  private async exchange(): Promise<void> {
    const nowMs = performance.now();
    const held = new Map<Account, number>();
    for (const holder of this.sharedLimits.holders) {
      const account = this.accountOf(holder);
      held.set(account, (held.get(account) ?? 0) + holder.held);
    }
    for (const [key, account] of this.accounts) if (!held.has(account)) this.accounts.delete(key);
    const servers = Array.from(held, ([account, count]) => {
      if (nowMs - (account.grantedAtMs ?? nowMs) > GRANT_MS) account.grantedAtMs = undefined;
      const unspent = account.grantedAtMs !== undefined;
      const urgency = unspent ? 0 : account.urgency;
      account.urgency = 0;
      return { place: account.holder.place, held: count + Number(unspent), urgency };
    });
    this.outstanding = servers.some(({ held, urgency }) => held + urgency > 0);
    const counting = nowMs - this.countedAtMs >= COUNT_INTERVAL_MS;
    if (counting) this.countedAtMs = nowMs;
    const grants = await this.send({ servers, counts: counting ? this.count() : undefined }).catch(
      (): Grant[] => [],
    );
    for (const [at, account] of [...held.keys()].entries()) {
      account.contention = grants[at]?.contention ?? 0;
      if (grants[at]?.granted) account.grantedAtMs = performance.now();
    }
  }

  /** A pool and the one that has replaced it share one. */
  private accountOf(holder: PlaceHolder): Account {
    const key = holder.place.join('\0');
    const account = this.accounts.get(key) ?? { holder, grantedAtMs: undefined, urgency: 0, contention: 0 };
    this.accounts.set(key, account);
    return account;
  }
}
