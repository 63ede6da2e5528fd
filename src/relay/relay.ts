/** The relay between one client and whichever server it has. state.ts has its theory. */

import type { ClassifiedRequest } from '../pool/router.js';
import { cleanUp, resetServer } from '../server/maintenance.js';
import { pidOf } from '../server/pid.js';
import type { QuickSetup } from '../server/quick-setup.js';
import { tell } from '../server/reported.js';
import type { Server, ServerUser } from '../server/server.js';
import { overdueOn } from '../server/timeouts.js';
import { UnnamedStatement } from '../server/unnamed-statement.js';
import { TEMP_SCHEMA } from '../session/history.js';
import { recordStatement, restoreStatement, type StatementRecord } from '../session/session-record.js';
import type { Settings } from '../session/settings.js';
import { Effect, PARSE_CONTEXT_SETTINGS, type Shape } from '../sql/analysis.js';
import { FOLDED_SETTINGS } from '../sql/trace-set.js';
import { PoolCell } from '../stats/counters.js';
import { CANCELED, ErrorResponse, SqlState } from '../wire/error-response.js';
import type { Frame } from '../wire/frame.js';
import { beginsStatement, isCopyMessage } from '../wire/frontend.js';
import { Frontend, HEADER_BYTES, Status } from '../wire/protocol.js';
import { CopyIn } from './copy-in.js';
import { answerBegin } from './deferred-begin.js';
import { endEarly } from './early-release.js';
import type { Pin } from './facts/pin-record.js';
import type { DeferredStep } from './history/prologue.js';
import { Link, type LinkedClient } from './link.js';
import { Opening } from './opening.js';
import { Preamble } from './preamble.js';
import { forgetDeallocated } from './prepared/namespace.js';
import { StatementRelay } from './prepared/statement-relay.js';
import { Requests } from './requests.js';
import { noteSequenceError } from './sequence-relay.js';
import type { Wait } from './state.js';
import { Subscription } from './subscription.js';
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

/** What a relay with no server keeps for its client, beside its channels. */
export interface RelayRecord {
  readonly unnamed: StatementRecord | undefined;
  readonly unnamedBound: boolean;
  readonly toldPids: readonly number[];
}

export class Relay implements ServerUser {
  private readonly link: Link;
  private readonly copy: CopyIn;
  private readonly transactionEnd: TransactionEnd;
  private readonly opening: Opening;
  private readonly preamble: Preamble;
  private readonly requests: Requests;
  /** The first segment since the server last owed nothing. */
  private turnSegment = 0;
  /** Whether a cancel came for a request that was being held back. */
  private cancelDue = false;

  constructor(private readonly client: LinkedClient) {
    const link = new Link(client);
    const statements = new StatementRelay(link);
    this.link = link;
    this.copy = new CopyIn(link);
    this.transactionEnd = new TransactionEnd(link, statements);
    this.opening = new Opening(link, this.transactionEnd);
    this.preamble = new Preamble(link);
    this.requests = new Requests(
      link,
      statements,
      this.copy,
      this.transactionEnd,
      this.opening,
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
    return link.active && !this.copy.on && (link.settling !== undefined || link.server.pending.awaitsReady);
  }

  /** Whether the client has a server only because it is pinned by something other than LISTEN, and is not using it. */
  get dormant(): boolean {
    const { link } = this;
    const listens = (link.session.held & Effect.Listen) !== 0;
    const unused = link.active && link.idle && !link.settling && !this.opening.unsent;
    return unused && link.pool.mode !== 'session' && !listens;
  }

  /** Whether no transaction or segment is open, on a server or on its way to one. */
  get atRest(): boolean {
    const { link } = this;
    return link.active ? link.kept && link.idle : link.prologue.empty && !link.segmentOpen;
  }

  /** When its block began, if that has been lazy and has yet to end. */
  get lazySinceMs(): number | undefined {
    return this.link.prologue.lazySinceMs;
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
    return this.requests.backends?.toldPids;
  }

  get pins(): readonly Pin[] {
    return this.transactionEnd.pins.pins;
  }

  get awaitsCommand(): boolean {
    return this.requests.commands?.waiting === true;
  }

  /** For the next message of a client that has no server. */
  classify(frame: Frame): ClassifiedRequest | undefined {
    return this.link.classifier.classify(frame, this.link.session);
  }

  shapeIn(frame: Frame): Shape | undefined {
    return this.link.classifier.shapeIn(frame, this.link.session);
  }

  /** The client's message has been dealt with, wherever that was. */
  onConsumed(): void {
    this.link.classifier.next();
    this.requests.lookup.onConsumed();
  }

  /** Answers a BEGIN for a client that has no server. Returns whether the request was one that can be deferred. */
  deferBegin(request: ClassifiedRequest, lazily: boolean): boolean {
    const answered = answerBegin(this.link, request, lazily);
    if (answered && !lazily) this.opening.defer();
    return answered;
  }

  /** A cancel has failed a block that is waiting for a server, and so has undone its latest local values. */
  failBlock(): void {
    const { session, reportedAtSave } = this.link;
    if (reportedAtSave !== undefined) tell(this.client.out, session, reportedAtSave);
  }

  /** Takes over a lazy block, which has set these names locally. */
  continueBlock(
    steps: readonly DeferredStep[],
    names: readonly string[],
    reportedAtSave: Settings,
    sinceMs: number,
  ): void {
    const { link } = this;
    link.reportedAtSave = reportedAtSave;
    for (const step of steps) link.prologue.defer(step);
    link.prologue.lazySinceMs = sinceMs;
    link.contextTainted = names.some((name) => PARSE_CONTEXT_SETTINGS.includes(name));
    link.foldingChanged = names.some((name) => FOLDED_SETTINGS.includes(name));
    if (link.contextTainted) link.effects |= Effect.ParseContext;
  }

  /** Gives a block back to be lazy. Returns false if a server has run more of it than the pooler had answered. */
  returnBlock(): boolean {
    const { prologue, active } = this.link;
    if (active || !prologue.deferred) return false;
    prologue.undefer();
    return true;
  }

  /** A message of the client's is held. */
  onHeld(): void {
    this.opening.onFollowed();
  }

  /** The transaction that was moving to another server has ended on the way. */
  abandonMove(): void {
    const { link } = this;
    link.prologue.clear();
    link.endTransactions();
    link.closeSegment();
    link.work.reset();
  }

  record(): RelayRecord {
    const unnamed = UnnamedStatement.ofClient(this.link.unnamed);
    return {
      unnamed: unnamed?.statement && recordStatement(unnamed.statement),
      unnamedBound: unnamed?.bound === true,
      toldPids: [...(this.toldPids ?? [])],
    };
  }

  restore({ unnamed, unnamedBound: bound, toldPids }: RelayRecord): void {
    this.setUnnamed(
      unnamed && Object.assign(UnnamedStatement.usedElsewhere(restoreStatement(unnamed)), { bound }),
    );
    for (const pid of toldPids) this.requests.backendRelay().toldPids.add(pid);
  }

  subscribe(): Subscription {
    this.link.subscription ??= new Subscription(this.link);
    return this.link.subscription;
  }

  /** A statement that ran elsewhere has replaced or destroyed the client's unnamed one. */
  setUnnamed(unnamed: UnnamedStatement | undefined): void {
    this.link.unnamed = unnamed;
  }

  /**
   * Takes a server that has the client's settings, or will have after `setup`. `status` is the one that the client was last
   * told, and `followed` says that a message of the client's is waiting.
   */
  begin(server: Server, status: number, setup: QuickSetup | undefined, followed: boolean): void {
    const { link } = this;
    link.server = server;
    link.enter('relaying');
    this.cancelDue = false;
    link.contextSegment = link.controlSegment = link.lateReadSegment = link.bareCallSegment = -1;
    this.copy.reset();

    server.stopwatch.reset();
    server.attach(this, this.client);

    link.catalogEpoch = link.pool.catalog.epoch;
    this.preamble.onAttached();
    this.opening.onAttached(status, setup, followed);
  }

  /** Passes a message on, or returns what it must be held for. */
  request(frame: Frame): Wait | undefined {
    const { link, opening } = this;
    link.forwardingRest = false;
    const held = link.settling ?? opening.admit(frame);
    if (held !== undefined) return held;
    const wait = this.pass(frame);
    if (opening.leading) opening.onPassed(wait === undefined ? frame.end - frame.start : 0);
    if (link.kept && !link.idle) link.enter('relaying');
    return wait;
  }

  onRest(frame: Frame): void {
    const { link } = this;
    if (link.active && link.forwardingRest) link.server.out.forward(frame.bytes, frame.start, frame.end);
    else this.copy.onRest(frame);
  }

  /** Cancels the client's running statement, if it has one. */
  cancel(done: () => void, wait: Wait | undefined): void {
    const { server, subscription } = this.link;
    const beginning = this.opening.holding;
    this.opening.onCancel();
    this.cancelDue =
      subscription?.lending === true ||
      wait === 'lazy blocks' ||
      (beginning && beginsStatement(this.client.input.heldType));
    const running = !this.cancelDue && !beginning && !this.link.settling && !server.pending.empty;
    this.requests.commands?.cancel();
    this.requests.lookup.cancel();
    if (running) server.home.servers.cancel(server, done);
    else done();
  }

  /** The client is gone. Whatever it left is rolled back and removed. */
  leave(): void {
    const { link } = this;
    link.subscription?.close();
    this.opening.end();
    this.requests.backends?.close();
    link.session.usedSequences?.forget();
    if (!link.active) return;
    this.requests.commands?.cancel();
    const { server, session, pool } = link;
    const quiet = server.pending.empty && !link.segmentOpen && !link.settling && server.cancelsUnderWay === 0;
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
    // A name that it may have defined would pass for defined with the server's next client.
    const indelible = session.held & Effect.Indelible || this.transactionEnd.traces.inDoubt;
    if (session.dirty.effects & Effect.TempObjects) server.history.add(TEMP_SCHEMA);
    this.transactionEnd.detach();

    if (server.failure !== undefined) return;
    if (!quiet) server.afterCommit(() => abandon(server, futile));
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
    if (link.phase === 'backing out' || this.preamble.rollsBack()) return;
    link.server.stopwatch.onReady();
    link.ddl?.onReady(!link.server.pending.empty || link.segmentOpen, link.server.status === Status.Idle);
    if (link.effects & Effect.Logins || (link.effects & Effect.Ddl && link.mayHaveCommitted))
      link.pool.logins.announce(link.effects);
    link.pool.router.onReady(link.session, link.server, link);
    link.server.statements.onSegmentEnd(link.server.pending.oldestSegment);
    if (link.server.status === Status.Idle)
      link.prologue.onIdle(link.server.pending.oldestSegment, link.pool.mode === 'session');
    if (link.idle) this.requests.onIdle();
    this.requests.backends?.onReady();
    if (link.pool.mode === 'statement' && link.server.status !== Status.Idle) {
      this.client.close(NO_TRANSACTION_BLOCKS.message, NO_TRANSACTION_BLOCKS);
    } else {
      this.transactionEnd.onReady(frame);
    }
  }

  onError(error: ErrorResponse): void {
    const { link } = this;
    const { server } = link;
    noteSequenceError(link, error);
    server.home.meter.add(PoolCell.Errors);
    this.transactionEnd.onError();
    this.requests.backends?.onError();
    if (server.skipping && this.preamble.syncOwedOnError) {
      if (this.client.streaming)
        this.client.close('its statement could not be prepared for', error.asFatal());
      else server.sendSync('client');
    } else if (server.skipping) {
      link.openSegment();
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
    if (this.link.phase !== 'backing out') this.transactionEnd.onProgress();
    else if (this.opening.backOut(this.cancelDue)) this.onBackedOut();
    this.client.resume();
  }

  onTick(nowMs: number): void {
    const { link, client } = this;
    const { server } = link;
    if (this.opening.unsent) return;
    const error = overdueOn(server, client.user, nowMs);
    const outdated =
      link.pool.runtime.config.serverFastClose && server.closeNeeded && link.idle && !link.settling;
    if (error !== undefined) {
      if (!server.pending.empty) server.home.servers.cancel(server, () => {});
      client.close(error.message, error);
    } else if (outdated) server.close('stale', 'it is to be replaced (server_fast_close)');
    else this.transactionEnd.onTick(nowMs);
  }

  onLost(error: ErrorResponse): void {
    if (this.transactionEnd.linger.expendable) {
      this.transactionEnd.detach();
      this.client.resume();
    } else if (this.link.server.commitAhead !== undefined && this.link.phase === 'backing out') {
      // The backend has ended in a stranger's transaction. What it skipped is undone first.
      this.link.pool.runtime.defer(() => this.link.active && this.onProgress());
    } else {
      this.client.close(`its server was lost: ${error.message}`, error);
    }
  }

  private pass(frame: Frame): Wait | undefined {
    const { link, copy } = this;
    const { server } = link;
    const { pending } = server;
    if (copy.active) return copy.request(frame) ? undefined : 'COPY';
    // A server ignores these too.
    if (isCopyMessage(frame.type)) return undefined;
    if (server.skipping && frame.type !== Frontend.Sync) {
      this.preamble.onSkipped();
      return undefined;
    }

    if (pending.empty) {
      link.onDrained();
      link.parsedBytes = 0;
    } else if (link.parsedBytes >= MAX_UNANSWERED_PARSE_BYTES && link.waitingFor === undefined) {
      link.drain('a Parse');
    }
    if (frame.type !== Frontend.Flush && link.subscription?.lend()) link.waitFor('LISTEN');
    if (link.waitingFor !== undefined || server.journal.blocking || pending.full)
      return link.waitingFor ?? 'earlier replies';
    const { cancelDue } = this;
    this.cancelDue = false;
    if (cancelDue && frame.type !== Frontend.Sync) {
      if (frame.type === Frontend.Parse && frame.byte() === 0) link.unnamed = undefined;
      return link.refuse(frame, CANCELED);
    }

    if (!pending.awaitsReady) this.turnSegment = pending.segment;
    if (link.segmentOpen) return this.requests.request(frame);
    if (this.requests.backends === undefined && endEarly(link, this.transactionEnd, frame)) {
      this.requests.onIdle();
      this.transactionEnd.releaseEarly();
      return undefined;
    }
    if (pending.segment - this.turnSegment >= SEGMENTS_PER_TURN && link.serverWanted) return 'its turn';
    if (link.effects === 0 && !pending.awaitsReady && server.status === Status.Idle)
      link.catalogEpoch = link.pool.catalog.epoch;
    return this.requests.request(frame.rewind());
  }

  private onBackedOut(): void {
    this.requests.onIdle();
    this.onConsumed();
    this.client.retry();
  }

  private commitSent(): boolean {
    return this.link.controlSegment >= this.link.server.pending.oldestSegment;
  }
}

/** For a server that still owes replies to a client which has gone. */
function abandon(server: Server, cancels: boolean): void {
  if (cancels && !server.pending.empty) server.home.servers.cancel(server, () => {});
  server.close('client left', 'its client left before it had answered');
}
