import type { Config } from '../../config/config.js';
import type { Shape } from '../../sql/analysis.js';
import { FIRST_FREE_WORD, type SharedLimit } from '../shared-limit.js';
import { type Waiter, WaitNode, WaitQueue } from '../wait-queue.js';
import { LongShapes } from './long-shapes.js';

/** How long a statement is expected to keep its server, by its text or by its last run in the group. */
export type Pace = 'quick' | 'unknown' | 'slow';

/** What is counted of a group's holders on all workers. One holder may be of several kinds. */
export const Holder = {
  /** It has had its server for long. */
  Long: 0,
  /** That, or it is expected to. */
  Slow: 1,
  /** It is slow, and its server is at work. */
  Running: 2,
  /** It is running, and was expected to be quick. */
  Surprising: 3,
  /** It has asked for a session's advisory lock, and has yet to be seen to have it. */
  Locking: 4,
  /** It has run nothing for so long that it may be waiting for another connection of its application. */
  Dormant: 5,
} as const;

/** Stands for the users or applications that have no group of their own. */
export const OTHERS = '*';

const QUICK_CLIENTS_WORD = FIRST_FREE_WORD + Object.keys(Holder).length;
const WAITING_WORD = QUICK_CLIENTS_WORD + 1;
/** A client counts as a quick one for the rest of the period in which it asked, and for the next. */
const PERIOD_MS = 1_000;
/** How much one more hold moves the usual time. */
const WEIGHT = 1 / 8;

/** A max_servers that a group is under. Other groups, pools and workers may be under the same. */
export interface Cap {
  readonly of: 'user' | 'application';
  readonly max: number;
  readonly tally: SharedLimit;
}

/** What is known of a waiter's latest request. A waiter keeps one for life, which is its place in its group's line. */
export class Ticket {
  readonly inLine: WaitNode<Ticket> = new WaitNode<Ticket>(this);
  line: WaitQueue<Ticket> | undefined = undefined;
  shape: Shape | undefined = undefined;
  /** Whether it was asked for at a BEGIN. */
  block = false;
  pace: Pace = 'unknown';
  /** Whether no share applies to it, and it may go one beyond a cap. */
  exempt = false;
  /** The period in which its group has counted it as a quick client. */
  quickPeriod = Number.NaN;

  constructor(
    readonly waiter: Waiter,
    public group: Group,
  ) {}

  get sinceMs(): number {
    return this.waiter.waitNode.sinceMs;
  }
}

/** The clients of one user and application in one pool, on this worker. `tally` counts their servers on all workers. */
export class Group {
  readonly lines: Readonly<Record<Pace, WaitQueue<Ticket>>> = {
    quick: new WaitQueue(),
    unknown: new WaitQueue(),
    slow: new WaitQueue(),
  };
  readonly longShapes: LongShapes;
  /** Whether it has the clients of any application. */
  readonly mixed: boolean;
  share = 1;
  caps: readonly Cap[] = [];
  waiting = 0;
  held = 0;
  /** Its server time divided by its weight, on a scale that the pool's groups have in common. */
  virtualMs = 0;
  serverMs = 0;
  waitMs = 0;
  usualMs = 1;
  askedAtMs = 0;
  grantedAtMs = 0;
  slowGrantedAtMs = 0;
  /** Whether the last of a pool's servers are kept for it. */
  active = false;
  /** Whether it has been held back since it was last served, from a place that others can fill. */
  claiming = false;
  private readonly paces = new WeakMap<Shape, Pace>();
  private chargedAtMs = 0;
  private shownWaiting = 0;
  private period = 0;
  private periodEndMs = 0;
  /** In this period, and in the one before. */
  private readonly quickClients: [number, number] = [0, 0];

  constructor(
    readonly user: string,
    readonly application: string,
    readonly tally: SharedLimit,
  ) {
    this.longShapes = new LongShapes(tally.counters, WAITING_WORD + 1);
    this.mixed = application === OTHERS;
  }

  /** Its share, which is one for each client at work where they have nothing in common. */
  get weight(): number {
    return this.mixed ? this.share * Math.max(1, this.waiting + this.held) : this.share;
  }

  /** As of each worker's last tick. */
  get waitingEverywhere(): number {
    return this.tally.counters.sum(WAITING_WORD);
  }

  /** Whether a client on any worker has lately asked for something that is not slow, and for nothing slow since. */
  get hasQuickClients(): boolean {
    return this.tally.counters.sum(QUICK_CLIENTS_WORD) > 0;
  }

  holders(kind: number): number {
    return this.tally.counters.sum(FIRST_FREE_WORD + kind);
  }

  /** A holder was of these kinds, and is now of those. Each has a bit. */
  recount(before: number, after: number): void {
    for (let kind = 0; (before ^ after) >> kind !== 0; kind++) {
      const change = ((after >> kind) & 1) - ((before >> kind) & 1);
      if (change !== 0) Atomics.add(this.tally.counters.own, FIRST_FREE_WORD + kind, change);
    }
  }

  paceOf(shape: Shape | undefined): Pace {
    if (shape === undefined) return 'unknown';
    return shape.waits === undefined ? (this.paces.get(shape) ?? 'unknown') : 'slow';
  }

  /** Those that wait to run a statement which has turned out slow go to the line for such. */
  learn(shape: Shape | undefined, pace: Pace): void {
    if (shape === undefined || shape.waits !== undefined || this.paceOf(shape) === pace) return;
    this.paces.set(shape, pace);
    if (pace !== 'slow') return;
    for (const ticket of [...this.lines.quick, ...this.lines.unknown])
      if (ticket.shape === shape) this.revise(ticket, shape);
  }

  /** Gives a ticket the pace that this statement has now. If it stands in the line for another, it changes lines. */
  revise(ticket: Ticket, shape: Shape | undefined): void {
    const { line, pace: former } = ticket;
    ticket.shape = shape;
    ticket.pace = this.paceOf(shape);
    if (ticket.pace === former) return;
    if (!ticket.exempt) this.noteRequest(ticket);
    if (line !== this.lines[former]) return;
    line.remove(ticket.inLine);
    ticket.line = this.lines[ticket.pace];
    ticket.line.push(ticket.inLine, ticket.sinceMs);
  }

  /** Counts the ticket's client among the quick ones, or takes it out. */
  noteRequest(ticket: Ticket): void {
    const age = this.period - ticket.quickPeriod;
    const quick = ticket.pace !== 'slow';
    if (quick && age === 0) return;
    if (age === 0 || age === 1) this.addQuickClients(age, -1);
    if (quick) this.addQuickClients(0, 1);
    ticket.quickPeriod = quick ? this.period : Number.NaN;
  }

  /** Brings its server time up to date. */
  charge(nowMs: number): void {
    this.spend(this.held * (nowMs - this.chargedAtMs));
    this.chargedAtMs = nowMs;
  }

  spend(serverMs: number): void {
    this.serverMs += serverMs;
    this.virtualMs += serverMs / this.weight;
  }

  addHeld(count: number, nowMs: number): void {
    this.charge(nowMs);
    this.held += count;
    this.tally.add(count);
    for (const { tally } of this.caps) tally.add(count);
  }

  onHoldEnded(heldMs: number): void {
    this.usualMs += (heldMs - this.usualMs) * WEIGHT;
  }

  /** Tells whoever could take the next place under its counts how long it has waited for one. 0 withdraws that. */
  claim(waitedMs: number): void {
    for (const { tally } of [this, ...this.caps]) tally.claims.set(this, waitedMs);
  }

  configure(config: Config, open: (of: Cap['of'], name: string) => SharedLimit): void {
    const [user, application] = [config.users.get(this.user), config.applications.get(this.application)];
    const former = this.caps;
    this.claim(0);
    this.share = (user?.share ?? 1) * (application?.share ?? 1);
    this.caps = [
      { of: 'user', name: this.user, max: user?.maxServers } as const,
      { of: 'application', name: this.application, max: application?.maxServers } as const,
    ].flatMap(({ of, name, max }) => (max ? { of, max, tally: open(of, name) } : []));
    for (const { tally } of this.caps) tally.add(this.held);
    for (const { tally } of former) {
      tally.add(-this.held);
      tally.close();
    }
  }

  tick(nowMs: number): void {
    this.showWaiting();
    if (nowMs < this.periodEndMs) return;
    this.periodEndMs = nowMs + PERIOD_MS;
    this.endPeriod();
  }

  /** It must hold no server and have no waiter. */
  close(): void {
    this.endPeriod();
    this.endPeriod();
    this.showWaiting();
    this.longShapes.publish();
    this.claim(0);
    for (const { tally } of [this, ...this.caps]) tally.close();
  }

  private showWaiting(): void {
    Atomics.add(this.tally.counters.own, WAITING_WORD, this.waiting - this.shownWaiting);
    this.shownWaiting = this.waiting;
  }

  private endPeriod(): void {
    const { quickClients } = this;
    this.period++;
    this.addQuickClients(1, -quickClients[1]);
    quickClients.reverse();
  }

  private addQuickClients(age: 0 | 1, count: number): void {
    this.quickClients[age] += count;
    Atomics.add(this.tally.counters.own, QUICK_CLIENTS_WORD, count);
  }
}
