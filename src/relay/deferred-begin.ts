/**
 * A BEGIN is answered at once, and reaches a server with the statement after it. That saves each block a round trip.
 *
 * Until then the block is its client's prologue, which opening.ts sends. So that now() stays true, it is sent by itself if
 * no statement has come in time.
 */

import type { Runtime } from '../io/runtime.js';
import type { ClassifiedRequest } from '../pool/router.js';
import { type WaitNode, WaitQueue } from '../pool/wait-queue.js';
import { type Begin, needsPrimary } from '../sql/begin.js';
import { Status } from '../wire/protocol.js';
import type { Link } from './link.js';
import { takeWhole, writeReply } from './local-reply.js';

const MAX_DEFERRAL_MS = 10;

/**
 * If the request is a whole BEGIN that cannot fail, answers it and extends its frame over it. One that has more behind it
 * shares its round trip already, and is answered only if its block is to be lazy.
 */
export function answerBegin(link: Link, request: ClassifiedRequest, lazily: boolean): boolean {
  const { frame, shape, complete } = request;
  const { begin } = shape;
  if (begin === undefined || complete === undefined || !mayDefer(link, begin)) return false;
  if (complete.end < frame.limit && !lazily) return false;
  const { client, session, pool } = link;
  const form = takeWhole(link, request);
  if (form === undefined) return false;

  writeReply(client.out, form, begin, '', complete.synced ? Status.InTransaction : undefined);
  link.reportedAtBegin = link.reportedAtSave = session.reported;
  link.prologue.deferBegin(begin, form.simple);
  const meter = pool.statementStats.of(shape);
  meter.call(0, false, false);
  meter.notBatched('not a single SELECT');
  pool.meter.queries(1, 0);
  return true;
}

/**
 * A rich client is owed its server's facts, and a listener's channels must be on the server first. While the pool is paused, a
 * client stays between transactions, where it can move to another process.
 */
function mayDefer({ pool, session, subscription }: Link, begin: Begin): boolean {
  if (pool.mode !== 'transaction' || pool.paused || session.rich || subscription?.listening) return false;
  return !needsPrimary(begin) || session.reported.get('in_hot_standby') === 'off';
}

interface Deferred {
  onOverdue(): void;
}

export type Deferral = WaitNode<Deferred>;

const deadlinesByRuntime = new WeakMap<Runtime, Deadlines>();

/** The BEGINs that wait for a statement. All wait equally long, so one timer does for them. */
export class Deadlines {
  private readonly queue = new WaitQueue<Deferred>();
  private timed = false;

  private constructor(private readonly runtime: Runtime) {}

  static of(runtime: Runtime): Deadlines {
    const deadlines = deadlinesByRuntime.get(runtime) ?? new Deadlines(runtime);
    deadlinesByRuntime.set(runtime, deadlines);
    return deadlines;
  }

  add(deferral: Deferral): void {
    this.queue.push(deferral, this.runtime.now());
    if (!this.timed) this.expireAfter(MAX_DEFERRAL_MS);
  }

  remove(deferral: Deferral): void {
    this.queue.remove(deferral);
  }

  private expireAfter(delayMs: number): void {
    this.timed = true;
    this.runtime.schedule(delayMs, () => this.expire());
  }

  private expire(): void {
    const { queue, runtime } = this;
    for (let first = queue.first; first !== undefined; first = queue.first) {
      // A timer counts whole milliseconds.
      const leftMs = Math.floor(first.sinceMs + MAX_DEFERRAL_MS - runtime.now());
      if (leftMs > 0) {
        this.expireAfter(leftMs);
        return;
      }
      queue.remove(first);
      first.item.onOverdue();
    }
    this.timed = false;
  }
}
