/**
 * What a server that was just granted is sent before its client's first message: the settings that differ, the discarding of
 * what a stranger left, and the prologue of a block that began elsewhere or has had only its BEGIN. The COMMIT of the server's
 * last client may come before all that.
 *
 * It leads the client's first flight, in the same write and with no Sync. If any of it fails the server skips that flight,
 * so nothing of the client's can run under a stranger's settings or outside its block. Later messages wait until it has
 * succeeded. Where no flight has come, or one is too long to keep, the opening goes alone.
 *
 * After a failure the relay backs out. The server is made idle and given up, and the client gets its messages back, as if it
 * had never had a server. It is then set up the slow way, or if it has cancelled, its statement fails as one that was queued.
 */

import { WaitNode } from '../pool/wait-queue.js';
import { failQuietly, query } from '../server/internal-query.js';
import { cleanUp } from '../server/maintenance.js';
import { MAX_TRIES } from '../server/own-transaction.js';
import { onSetupFailed, type QuickSetup, sendSetup } from '../server/quick-setup.js';
import type { Outcome, ReplyHandler } from '../server/reply-queue.js';
import { ANY_EFFECT, Effect } from '../sql/analysis.js';
import { endOfFlight } from '../wire/complete-request.js';
import { type ErrorResponse, SqlState } from '../wire/error-response.js';
import type { Frame } from '../wire/frame.js';
import { Status } from '../wire/protocol.js';
import { Deadlines, type Deferral } from './deferred-begin.js';
import { discardsEagerly } from './history/discards.js';
import { beginsLazily } from './lazy-estimate.js';
import type { Link } from './link.js';
import { closeStrangersStatements } from './prepared/namespace.js';
import type { Wait } from './state.js';
import type { TransactionEnd } from './transaction-end.js';

const MAX_FLIGHT_BYTES = 64 * 1024;
/** An opening that fails in a row this often ends the connection. One that is cancelled has `MAX_TRIES`. */
const MAX_FAILURES = 3;

export class Opening implements ReplyHandler {
  private state: 'none' | 'unsent' | 'leading' | 'alone' | 'failed' = 'none';
  /** That of the client's transaction. */
  private status: number = Status.Idle;
  private setup: QuickSetup | undefined = undefined;
  /** How many of its statements have yet to be answered, counting the Sync behind them if it has its own. */
  private unanswered = 0;
  private ownSyncs = 0;
  private segment = -1;
  /** The flight that it leads, and how much of that has been sent. */
  private flight = '';
  private sentBytes = 0;
  private hadDraws = false;
  private reportedAtSave: Link['reportedAtSave'] = undefined;
  private cancelled = false;
  private failures = 0;
  private fatal: ErrorResponse | undefined = undefined;
  private readonly deferral: Deferral = new WaitNode(this);
  private readonly deadlines: Deadlines;
  /** For the requests that end no statement. */
  private readonly errors: ReplyHandler = { onError: (error) => this.onError(error) };

  constructor(
    private readonly link: Link,
    private readonly transactionEnd: TransactionEnd,
  ) {
    this.deadlines = Deadlines.of(link.pool.runtime);
  }

  /** Whether nothing of the client's is on the server yet, nor can be. */
  get holding(): boolean {
    return this.state !== 'none' && this.state !== 'leading';
  }

  get unsent(): boolean {
    return this.state === 'unsent';
  }

  /** Whether the client's messages may yet be given back to it. */
  get leading(): boolean {
    return this.state === 'leading';
  }

  /** A BEGIN has been answered. */
  defer(): void {
    this.deadlines.add(this.deferral);
  }

  /** The client has sent more, so no BEGIN need go by itself. */
  onFollowed(): void {
    this.deadlines.remove(this.deferral);
  }

  onOverdue(): void {
    if (this.unsent) this.send(undefined);
  }

  /** `followed` says that a message of the client's is waiting. */
  onAttached(status: number, setup: QuickSetup | undefined, followed: boolean): void {
    const { server, prologue } = this.link;
    this.status = status;
    this.setup = setup;
    this.cancelled = false;
    this.state = 'unsent';
    if (setup === undefined && prologue.empty && server.commitAhead === undefined) {
      this.state = 'none';
      this.failures = 0;
      if (server.statements.clientNamedForeign) closeStrangersStatements(server);
      prologue.restart(server.pending.segment);
    } else if (!followed && !this.deferral.queued) {
      this.send(undefined);
    }
  }

  /** The client is gone. */
  end(): void {
    this.deadlines.remove(this.deferral);
    this.state = 'none';
  }

  /** Before each of the client's messages. Returns what that must be held for. */
  admit(frame: Frame): Wait | undefined {
    if (this.state === 'unsent') this.send(frame);
    if (this.state === 'none' || (this.state === 'leading' && this.sentBytes < this.flight.length))
      return undefined;
    return this.status === Status.Idle ? 'its settings' : 'BEGIN';
  }

  /** After each message that was admitted while `leading`. `bytes` is 0 if it is held. */
  onPassed(bytes: number): void {
    const { link } = this;
    this.sentBytes += bytes;
    // It may never be sent here, and a server reports its settings only at a Sync.
    if (bytes === 0 && link.active && !link.segmentOpen && link.server.pending.segment === this.segment)
      this.goAlone();
  }

  /** The client has cancelled a statement that it has sent. */
  onCancel(): void {
    this.cancelled = this.state === 'leading' || this.state === 'failed';
  }

  onError(error: ErrorResponse): ErrorResponse {
    const { link } = this;
    if (this.state === 'failed' || this.state === 'none') return error;
    this.state = 'failed';
    link.enter('backing out');
    // A set-up is not tried this way again.
    if (this.setup !== undefined) onSetupFailed(link.server, error);
    else if (++this.failures >= (error.code === SqlState.QueryCanceled ? MAX_TRIES : MAX_FAILURES)) {
      if (link.prologue.forgoLocks(this.unanswered - this.ownSyncs)) this.failures = 0;
      else this.fatal = error.asFatal();
    }
    return error;
  }

  onSettled(outcome: Outcome): void {
    if (outcome !== 'done' || --this.unanswered > 0 || this.state === 'failed') return;
    this.state = 'none';
    this.flight = '';
    this.failures = 0;
  }

  /** To be called whenever the server has said something, while backing out. Returns whether it has been given up. */
  backOut(cancelDue: boolean): boolean {
    const { server, client } = this.link;
    if (this.fatal !== undefined) {
      client.close(`its transaction could not be begun: ${this.fatal.code}`, this.fatal);
      return false;
    }
    const lost = server.failure !== undefined;
    if (server.skipping && !lost) server.sendSync('pooler');
    if (!lost && (!server.pending.empty || server.cancelsUnderWay > 0)) return false;
    if (lost || server.status === Status.Idle) this.giveUp(this.cancelled || cancelDue);
    else query(server, 'ROLLBACK', () => {});
    return this.state === 'none';
  }

  private send(frame: Frame | undefined): void {
    const { link, status, setup } = this;
    const { server, prologue } = link;
    this.deadlines.remove(this.deferral);
    server.commitAhead?.lead(this);
    if (server.statements.clientNamedForeign) closeStrangersStatements(server);
    this.hadDraws = server.draws !== undefined;
    this.reportedAtSave = link.reportedAtSave;
    this.segment = server.pending.segment;
    this.sentBytes = this.ownSyncs = 0;
    prologue.restart(this.segment);

    // Inside the block, a DISCARD would take the snapshot too early.
    const discards = server.history.sequences === 'foreign' && discardsEagerly(link);
    this.unanswered = prologue.length + (server.commitAhead === undefined ? 0 : 1);
    if (setup !== undefined || discards) {
      this.unanswered++;
      sendSetup(server, setup, discards, this, this.errors);
    }
    link.subscription?.lend();
    prologue.send(server, this, this.errors);
    server.status = status;
    if (!prologue.empty) server.stopwatch.beginTransaction(prologue.lazySinceMs, beginsLazily(link));

    const leads = frame !== undefined && status !== Status.Failed && (prologue.empty || prologue.deferred);
    const end = leads ? endOfFlight(frame, MAX_FLIGHT_BYTES) : undefined;
    if (frame !== undefined && end !== undefined) {
      this.state = 'leading';
      this.flight = frame.bytes.toString('latin1', frame.start, end);
    } else {
      this.goAlone();
    }
  }

  private goAlone(): void {
    const { link } = this;
    const { server } = link;
    this.state = 'alone';
    if (this.status === Status.Failed) {
      failQuietly(server);
      link.closeSegment();
    }
    if (link.segmentOpen) {
      server.sendFlush();
    } else {
      this.unanswered++;
      this.ownSyncs++;
      server.sendSync('pooler', this);
    }
  }

  private giveUp(cancelled: boolean): void {
    const { link, transactionEnd, status } = this;
    const { server, session, client, prologue, effects, contextTainted, foldingChanged } = link;
    const skipped = this.flight.slice(0, this.sentBytes);
    const lent = link.subscription?.lent === true;
    const release = (): void => server.home.release(server);
    this.state = 'none';
    this.flight = '';
    if (!this.hadDraws) server.draws?.onNothingDrawn();
    transactionEnd.forgetSkipped();
    transactionEnd.detach();
    prologue.rewind();
    link.reportedAtSave = this.reportedAtSave;
    session.dirty.clear(ANY_EFFECT);
    if (!prologue.empty)
      Object.assign(link, { effects: effects & Effect.ParseContext, contextTainted, foldingChanged });
    if (prologue.empty || prologue.deferred) {
      link.closeSegment();
      link.work.reset();
    }
    client.giveBack(skipped, status, cancelled);
    if (lent) cleanUp(server, release);
    else release();
  }
}
