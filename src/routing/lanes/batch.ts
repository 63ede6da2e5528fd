import type { Waiter } from '../../pool/wait-queue.js';
import { WaitNode } from '../../pool/wait-queue.js';
import type { Server } from '../../server/server.js';
import { type Need, NO_NEED } from '../../session/history.js';
import type { Shape } from '../../sql/analysis.js';
import { LANE_SIZES } from '../../stats/counters.js';
import type { ErrorResponse } from '../../wire/error-response.js';
import type { Read, Runner } from '../read.js';

const MAX_BATCH_READS = 2 ** LANE_SIZES;
const MAX_EXPECTED_REPLY_BYTES = 256 * 1024;

export interface Dispatcher {
  /** The batch has a server, and takes no more reads. */
  dispatch(batch: Batch, server: Server): void;
  close(batch: Batch): void;
  /** No one waits for it any more. */
  abandon(batch: Batch): void;
  refuse(batch: Batch, error: ErrorResponse): void;
}

/** Reads whose settings are equal but for those that they carry, which stand in the pool's queue as one. */
export class Batch implements Waiter, Runner {
  /** No client has this one. */
  readonly id = -1;
  readonly waitNode: WaitNode<Waiter> = new WaitNode<Waiter>(this);
  readonly reads: Read[] = [];
  /** How many of them are still waited for. */
  clients = 0;
  /** The sum of its reads' needs. */
  need: Need = NO_NEED;
  server: Server | undefined = undefined;
  /** Undefined once it has reads of several groups, and so is held back for none. */
  group: string | undefined = undefined;
  groups: (string | undefined)[] | undefined = undefined;
  /** Its first read's. */
  shape: Shape | undefined = undefined;
  private expectedMs = 0;
  private expectedBytes = 0;

  constructor(
    private readonly dispatcher: Dispatcher,
    readonly session: Waiter['session'],
    /** Undefined for a read that must run alone. */
    readonly openedAtMs: number | undefined,
  ) {}

  /** Whether a server that is set up for this batch is set up for the read, given that their settings agree. */
  matches({ session, traces }: Read): boolean {
    return (
      this.session.generation === session.generation &&
      this.session.login.key === session.login.key &&
      (traces === undefined || this.session.traces === session.traces)
    );
  }

  hasRoomFor(costMs: number, replyBytes: number, budgetMs: number): boolean {
    return (
      this.expectedMs + costMs <= budgetMs &&
      this.expectedBytes + replyBytes <= MAX_EXPECTED_REPLY_BYTES &&
      this.reads.length < MAX_BATCH_READS
    );
  }

  add(read: Read, costMs: number, replyBytes: number): void {
    const group = read.client?.group;
    if (this.reads.length > 0 && group !== this.group) this.groups ??= this.reads.map(() => this.group);
    this.groups?.push(group);
    this.group = this.groups === undefined ? group : undefined;
    this.shape ??= read.shape;
    this.reads.push(read);
    this.clients++;
    read.runner = this;
    if (read.traces !== undefined)
      this.addNeed(read.session.history.needOf(read.traces, read.session.startup));
    this.expectedMs += costMs;
    this.expectedBytes += replyBytes;
  }

  onWithdrawn(): void {
    if (--this.clients === 0) this.dispatcher.abandon(this);
  }

  onGranted(server: Server): void {
    this.server = server;
    this.dispatcher.close(this);
    this.dispatcher.dispatch(this, server);
  }

  onRefused(error: ErrorResponse): void {
    this.dispatcher.close(this);
    this.dispatcher.refuse(this, error);
  }

  onOutdated(): void {
    this.dispatcher.abandon(this);
    this.decline();
  }

  onKeptWaiting(): void {
    for (const read of this.reads) read.client?.onKeptWaiting();
  }

  /** Sends every client that still waits to get a server of its own. */
  decline(): void {
    for (const read of this.reads) read.decline();
  }

  /** No plain read resets a setting, defines one or reads a computed name. */
  private addNeed({ absent }: Need): void {
    const added = absent.filter((trace) => !this.need.absent.includes(trace));
    if (added.length > 0) this.need = { ...NO_NEED, absent: [...this.need.absent, ...added] };
  }
}
