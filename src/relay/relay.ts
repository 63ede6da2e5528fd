/**
 * The relay between one client and whichever server it has.
 *
 * Requests stream to the server and replies stream back, with the server's reply queue saying whose each reply
 * is. The relay runs ahead of the server where it safely can. Where the meaning of a message depends on an
 * answer still to come, the message is held, and simply tried again whenever the server has said something.
 */

import { fail } from '../server/internal-query.js';
import { cleanUp, resetServer } from '../server/maintenance.js';
import { pidOf } from '../server/pid.js';
import { endsSegment } from '../server/reply-queue.js';
import type { Server, ServerUser } from '../server/server.js';
import { overdueOn } from '../server/timeouts.js';
import type { UnnamedStatement } from '../server/unnamed-statement.js';
import { TEMP_SCHEMA } from '../session/history.js';
import { Effect } from '../sql/analysis.js';
import { PoolCell } from '../stats/counters.js';
import { CANCELED, ErrorResponse, SqlState } from '../wire/error-response.js';
import type { Frame } from '../wire/frame.js';
import { beginsStatement, isCopyMessage } from '../wire/frontend.js';
import { Frontend, HEADER_BYTES, Status } from '../wire/protocol.js';
import { CommandRelay } from './command-relay.js';
import { CopyIn } from './copy-in.js';
import { answerBegin, beginOnServer } from './early-begin.js';
import type { Pin } from './facts/pin-record.js';
import { showsSequenceRead } from './history/discards.js';
import { Placement } from './history/placement.js';
import { Link, type LinkedClient } from './link.js';
import { Preamble } from './preamble.js';
import { closeForeignNatives, forgetDeallocated } from './prepared/namespace.js';
import { StatementRelay } from './prepared/statement-relay.js';
import { Requests } from './requests.js';
import type { Subscription } from './subscription.js';
import { TransactionEnd } from './transaction-end.js';

/** While its server is wanted, a client that pipelines without pause gives it up after this many segments. */
const SEGMENTS_PER_TURN = 256;

/** A statement is kept until its Parse is answered, and a server that is not asked for them holds back a thousand answers. */
const MAX_UNANSWERED_PARSE_BYTES = 16 * 1024 * 1024;

const OUTLASTS_ROLLBACK = Effect.External | Effect.SequenceWrite;

const NO_TRANSACTION_BLOCKS = ErrorResponse.of(
  'FATAL',
  SqlState.ProtocolViolation,
  'transaction blocks not allowed in statement pooling mode',
);

export class Relay implements ServerUser {
  private readonly link: Link;
  private readonly copy: CopyIn;
  private readonly statements: StatementRelay;
  private readonly transactionEnd: TransactionEnd;
  private readonly commands: CommandRelay;
  private readonly placement: Placement;
  private readonly preamble: Preamble;
  private readonly requests: Requests;
  /** The first segment since the server last owed nothing. */
  private turnSegment = 0;
  /** Whether a cancel came for a request that was being held back. */
  private cancelDue = false;
  /** The segment in which the pooler alone begins the client's transaction. */
  private beginSegment = -1;

  constructor(private readonly client: LinkedClient) {
    this.link = new Link(client);
    this.copy = new CopyIn(this.link);
    this.statements = new StatementRelay(this.link);
    this.transactionEnd = new TransactionEnd(this.link, this.statements);
    this.commands = new CommandRelay(this.link);
    this.placement = new Placement(this.link, this.transactionEnd);
    this.preamble = new Preamble(this.link, this.transactionEnd, this.placement);
    this.requests = new Requests(
      this.link,
      this.statements,
      this.copy,
      this.transactionEnd,
      this.commands,
      this.preamble,
    );
  }

  /** Whether the client has a server. */
  get active(): boolean {
    return this.link.active;
  }

  /** Whether replies are on their way that need nothing more from the client. */
  get answering(): boolean {
    const { link } = this;
    return link.active && !this.copy.on && (this.transactionEnd.busy || link.server.pending.awaitsReady);
  }

  /** Whether the client has a server only because it is pinned by something other than LISTEN, and is not using it. */
  get dormant(): boolean {
    const { link, transactionEnd } = this;
    const listens = (link.session.held & Effect.Listen) !== 0;
    return link.active && link.idle && link.pool.mode !== 'session' && !transactionEnd.busy && !listens;
  }

  get clientId(): number {
    return this.client.id;
  }

  get subscription(): Subscription | undefined {
    return this.link.subscription;
  }

  get server(): Server | undefined {
    return this.link.active ? this.link.server : undefined;
  }

  get toldPids(): ReadonlySet<number> | undefined {
    return this.link.backends?.toldPids;
  }

  get pins(): readonly Pin[] {
    return this.transactionEnd.pins.pins;
  }

  get awaitsCommand(): boolean {
    return this.commands.waiting;
  }

  /** Answers a BEGIN for a client that is waiting for a server. Returns whether the frame was one. */
  answerBegin(frame: Frame): boolean {
    return answerBegin(this.link, frame);
  }

  /** The transaction that was moving to another server has ended on the way. */
  abandonMove(): void {
    const { link } = this;
    link.prologue.clear();
    link.endTransactions();
    link.segmentOpen = link.segmentBound = false;
    link.work.reset();
  }

  /** A statement that ran elsewhere has replaced or destroyed the client's unnamed one. */
  setUnnamed(unnamed: UnnamedStatement | undefined): void {
    this.link.unnamed = unnamed;
  }

  /**
   * Takes a server that has the client's settings. `status` is the one that the client was last told, and
   * `followed` says that a statement of the client's is waiting.
   */
  begin(server: Server, status: number, followed: boolean): void {
    const { link } = this;
    link.server = server;
    link.active = true;
    link.draining = this.cancelDue = false;
    link.contextSegment = link.controlSegment = link.lateReadSegment = -1;
    this.copy.reset();
    this.preamble.reset();
    server.stopwatch.reset();
    server.attach(this, this.client);
    if (server.statements.clientNamedForeign) closeForeignNatives(server);
    link.catalogEpoch = link.pool.catalog.epoch;
    link.prologue.restart(server.pending.segment);
    if (!link.prologue.empty) this.placement.resume(status);
    else if (status !== Status.Idle) beginOnServer(link, status, followed);
    this.beginSegment = link.draining ? server.pending.segment - 1 : -1;
  }

  request(frame: Frame): boolean {
    const { link, copy } = this;
    const { pending, journal, skipping } = link.server;
    link.forwardingRest = false;
    if (this.transactionEnd.busy) return false;
    if (copy.active) return copy.request(frame);
    // A server ignores these too.
    if (isCopyMessage(frame.type)) return true;
    if (skipping && frame.type !== Frontend.Sync) {
      this.preamble.onSkipped();
      return true;
    }

    if (pending.empty) {
      link.draining = false;
      link.parsedBytes = 0;
    } else if (link.parsedBytes >= MAX_UNANSWERED_PARSE_BYTES && !link.draining) {
      link.server.sendFlush();
      link.draining = true;
    }
    if (frame.type !== Frontend.Flush && link.subscription?.lend()) link.draining = true;
    if (link.draining || journal.blocking || pending.full) return false;
    if (this.cancelDue && this.failAsCancelled(frame)) return true;
    if (!pending.awaitsReady) this.turnSegment = pending.segment;
    else if (
      pending.segment - this.turnSegment >= SEGMENTS_PER_TURN &&
      !link.segmentOpen &&
      this.transactionEnd.serverWanted
    ) {
      return false;
    }
    if (
      link.effects === 0 &&
      !link.segmentOpen &&
      !pending.awaitsReady &&
      link.server.status === Status.Idle
    ) {
      link.catalogEpoch = link.pool.catalog.epoch;
    }
    return this.requests.request(frame);
  }

  onRest(frame: Frame): void {
    const { link } = this;
    if (link.active && link.forwardingRest) link.server.out.forward(frame.bytes, frame.start, frame.end);
    else this.copy.onRest(frame);
  }

  /** Cancels the client's running statement, if it has one. */
  cancel(done: () => void): void {
    const { server, subscription } = this.link;
    const beginning = this.beginSegment >= server.pending.oldestSegment;
    this.cancelDue =
      subscription?.lending === true || (beginning && beginsStatement(this.client.input.heldType));
    const running = !this.cancelDue && !beginning && !this.transactionEnd.busy && !server.pending.empty;
    this.commands.cancel();
    if (running) server.home.servers.cancel(server, done);
    else done();
  }

  /** The client is gone. Whatever it left is rolled back and removed. */
  leave(): void {
    const { link } = this;
    link.subscription?.close();
    link.backends?.close();
    if (!link.active) return;
    this.commands.cancel();
    const { server, session, pool } = link;
    const quiet =
      server.pending.empty && !link.segmentOpen && !this.transactionEnd.busy && server.cancelsUnderWay === 0;
    const clean =
      link.idle &&
      !this.transactionEnd.pinned &&
      !link.subscription?.lent &&
      pool.mode !== 'session' &&
      session.dirty.effects === 0;
    // A direct connection would finish what was sent. That is cut short only where nothing of it could last.
    const uncommitted =
      (link.effects & ~Effect.Settings) === 0 || (server.status !== Status.Idle && !this.commitSent());
    const futile =
      uncommitted && (link.effects & OUTLASTS_ROLLBACK) === 0 && link.catalogEpoch === pool.catalog.epoch;
    const indelible = session.held & Effect.Indelible;
    if (session.dirty.effects & Effect.TempObjects) server.history.add(TEMP_SCHEMA);
    this.transactionEnd.detach();

    if (server.failure !== undefined) return;
    if (!quiet && futile && !server.pending.empty) server.home.servers.cancel(server, () => {});
    if (!quiet) server.close('client left', 'its client left before it had answered');
    else if (indelible) server.close('session state');
    else if (clean) server.home.release(server);
    else (pool.mode === 'session' ? resetServer : cleanUp)(server, () => server.home.release(server));
  }

  onReady(frame: Frame): void {
    const { link } = this;
    const { facts } = link.server;
    if (facts !== undefined) {
      if (facts.deallocations !== undefined) forgetDeallocated(link, facts.deallocations);
      this.client.reporter?.onReady(facts);
    }
    link.server.stopwatch.onReady();
    if (link.effects & Effect.Logins || (link.effects & Effect.Ddl && link.mayHaveCommitted))
      link.pool.logins.announce(link.effects);
    link.pool.router.onReady(link.session, link.server, link);
    link.server.statements.onSegmentEnd(link.server.pending.oldestSegment);
    this.preamble.syncOwedOnError = false;
    if (link.server.status === Status.Idle)
      link.prologue.onIdle(link.server.pending.oldestSegment, link.pool.mode === 'session');
    if (link.idle) this.requests.onIdle();
    link.backends?.onReady();
    if (link.pool.mode === 'statement' && link.server.status !== Status.Idle) {
      this.client.close(NO_TRANSACTION_BLOCKS.message, NO_TRANSACTION_BLOCKS);
    } else {
      this.transactionEnd.onReady(frame);
    }
  }

  onError(error: ErrorResponse): void {
    const { link } = this;
    const { server } = link;
    if (showsSequenceRead(error)) link.pool.catalog.onSequenceRead();
    server.home.meter.add(PoolCell.Errors);
    this.transactionEnd.onError();
    link.backends?.onError();
    if (server.skipping && this.preamble.syncOwedOnError) {
      if (this.client.streaming)
        this.client.close('its statement could not be prepared for', error.asFatal());
      else server.sendSync('client');
    } else if (server.skipping) {
      link.segmentOpen = true;
    }
    this.copy.onError(error);
  }

  onCopyIn(): void {
    this.copy.onCopyIn();
  }

  onNotification(frame: Frame): boolean {
    const { subscription, pool, session, server } = this.link;
    // A client knows its own notifications by the process id of its greeting.
    if (frame.int32() === pidOf(server))
      frame.bytes.writeInt32BE(this.client.pid, frame.start + HEADER_BYTES);
    if (subscription?.onServerNotification(frame)) return true;
    pool.router.onCommitSeen(session);
    return false;
  }

  onProgress(): void {
    this.transactionEnd.onProgress();
    this.client.resume();
  }

  onTick(nowMs: number): void {
    const { link, client } = this;
    const { server } = link;
    const error = overdueOn(server, client.user, nowMs);
    const outdated =
      link.pool.runtime.config.serverFastClose &&
      server.closeNeeded &&
      link.idle &&
      !this.transactionEnd.busy;
    if (error !== undefined) {
      if (!server.pending.empty) server.home.servers.cancel(server, () => {});
      client.close(error.message, error);
    } else if (outdated) server.close('stale', 'it is to be replaced (server_fast_close)');
    else this.transactionEnd.onTick(nowMs);
  }

  onLost(error: ErrorResponse): void {
    if (this.transactionEnd.lingering) {
      this.transactionEnd.detach();
      this.client.resume();
    } else {
      this.client.close(`its server was lost: ${error.message}`, error);
    }
  }

  /** Returns whether that has dealt with the request. The server passes over the rest of its segment. */
  private failAsCancelled(frame: Frame): boolean {
    const { link } = this;
    const { type } = frame;
    this.cancelDue = false;
    if (type === Frontend.Sync) return false;
    if (type === Frontend.Query || (type === Frontend.Parse && frame.byte() === 0)) link.unnamed = undefined;
    fail(link.server, CANCELED);
    link.segmentOpen = true;
    if (endsSegment(type)) {
      link.server.sendSync('client');
      link.endSegment();
    }
    return true;
  }

  private commitSent(): boolean {
    return this.link.controlSegment >= this.link.server.pending.oldestSegment;
  }
}
