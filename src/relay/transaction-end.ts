import { spent } from '../pool/check-in.js';
import { tellReported } from '../server/reported.js';
import { restoreStatements } from '../session/apply.js';
import { pinReasons } from '../session/session-state.js';
import { Effect, type Shape } from '../sql/analysis.js';
import type { PinReason } from '../stats/counters.js';
import type { Frame } from '../wire/frame.js';
import { Status } from '../wire/protocol.js';
import { makePlain } from '../wire/rich.js';
import { PinRecord } from './facts/pin-record.js';
import { ReachedCode } from './facts/reached-code.js';
import { SessionStateReader } from './facts/session-state-reader.js';
import { TraceRecorder } from './history/trace-recorder.js';
import type { Link } from './link.js';
import type { StatementRelay } from './prepared/statement-relay.js';
import { Subscription } from './subscription.js';

/** How long a client that may go on to call currval or lastval keeps its server, unless sequence_linger says. */
const SEQUENCE_LINGER_MS = 250;
/** How long requests that may need those values can go on renewing a linger, once the server is wanted. */
const MAX_OVERSTAY_MS = 1_000;

/**
 * What happens at each ReadyForQuery: start-up settings are put back, facts are learned, the client is told, and
 * the server is given up if the client has left nothing on it. The client hears nothing until all that is done.
 */
export class TransactionEnd {
  readonly pins: PinRecord;
  readonly traces: TraceRecorder;
  readonly code: ReachedCode;
  private readonly stateReader: SessionStateReader;
  private awaitingCancels = false;
  private lingerUntilMs = 0;
  /** When a request first kept a server that was wanted, or 0. */
  private overstayingSinceMs = 0;
  /** Whether sharing the client's channels has been tried for this ReadyForQuery. */
  private channelsSettled = false;
  /** Whether the pooler is settling of its own accord, so that the client is owed no ReadyForQuery. */
  private unprompted = false;
  /** How much the server had sent at the last tick. */
  private bytesAtTick = 0;
  /** A Query that has reset settings which the client gave at start-up. */
  private resetting: Shape | undefined;

  constructor(
    private readonly link: Link,
    private readonly statements: StatementRelay,
  ) {
    this.pins = new PinRecord(link);
    this.traces = new TraceRecorder(link, () => this.onReady(undefined));
    this.code = new ReachedCode(link, () => this.onReady(undefined));
    this.stateReader = new SessionStateReader(link, () => this.conclude(undefined));
  }

  /** Whether the pooler has the floor. The client's messages wait meanwhile. */
  get busy(): boolean {
    return (
      this.awaitingCancels ||
      this.stateReader.busy ||
      this.traces.busy ||
      this.code.busy ||
      this.link.subscription?.busy === true
    );
  }

  /** Whether the client has left something on its server. */
  get pinned(): boolean {
    return this.link.session.held !== 0 || this.stateReader.failed || this.statements.anchored;
  }

  /** Whether the client has its server only in case it goes on to call currval or lastval. */
  get lingering(): boolean {
    const { idle, subscription, server } = this.link;
    return (
      this.lingerUntilMs > 0 && idle && !this.busy && !subscription?.lent && server.signalsUnderWay === 0
    );
  }

  /** Whether someone waits for the client's server, to use it or to close it. */
  get serverWanted(): boolean {
    return this.link.pool.inDemand || this.link.server.closeNeeded;
  }

  /** Returns whether anything is to be restored, in which case nothing may be sent behind the Query. */
  restoreAfterQuery(shape: Shape): boolean {
    if (
      shape.resets === undefined ||
      restoreStatements(this.link.displacedStartup, shape.resets).length === 0
    ) {
      return false;
    }
    this.resetting = shape;
    return true;
  }

  onError(): void {
    const { dirty } = this.link.session;
    if (dirty.effects & Effect.Settings) dirty.failures = true;
    this.traces.onError();
    // Nothing is sent behind that Query, so the error is its own when no other segment is left.
    const { pending } = this.link.server;
    if (pending.segment - pending.oldestSegment <= 1) this.resetting = undefined;
  }

  /** `frame` is the server's message, which is passed on as it is where that can be done at once. */
  onReady(frame: Frame | undefined): void {
    const { link } = this;
    const { server } = link;
    if (!server.pending.empty || link.segmentOpen) {
      this.announce(frame);
    } else if (server.cancelsUnderWay > 0) {
      this.awaitingCancels = true;
    } else if (this.resetting !== undefined) {
      this.restore(this.resetting);
    } else if (server.status !== Status.Idle) {
      this.announce(frame);
    } else if (!this.code.confirm()) {
      return;
    } else if (link.subscription?.lent) {
      this.shareChannels();
    } else if (this.traces.confirm() && this.stateReader.find()) {
      this.conclude(frame);
    }
  }

  onProgress(): void {
    if (!this.awaitingCancels || this.link.server.cancelsUnderWay > 0) return;
    this.awaitingCancels = false;
    this.onReady(undefined);
  }

  onTick(nowMs: number): void {
    const { link } = this;
    if (this.lingering && nowMs >= this.lingerUntilMs) this.release();
    else this.endAbandonedSegment();
    if (!link.subscription?.stranded || !link.active || !link.idle || this.busy) return;
    if (link.session.held & Effect.Listen && link.pool.listenConnections.open(link.server)?.connected) {
      this.unprompted = true;
      this.shareChannels();
    }
  }

  /**
   * Before a LISTEN. Under a cap that is reached, listeners could pin every server and so leave no place for a hub.
   * Returns whether the client has given up its server to make one.
   */
  makeRoomForHub(): boolean {
    const { pool, server } = this.link;
    const { connectionLimits } = pool.connector;
    if (!this.sharesChannels || pool.listenConnections.open(server) !== undefined) return false;
    if (connectionLimits.contention === 0 || connectionLimits.sharedLimit.staying < 2) return false;
    return this.exchangeServer('its place is needed to listen on');
  }

  /** The client keeps its server until its next ReadyForQuery. */
  endLinger(): void {
    this.lingerUntilMs = 0;
  }

  /**
   * Ends a linger early, so that a steady writer can neither starve others nor stay on a server that is to be closed.
   * `reluctant` is for a request that may need the sequence state. Returns whether it did.
   */
  yieldServer(reluctant: boolean): boolean {
    const { link } = this;
    if (this.lingerUntilMs === 0 || !link.idle || link.subscription?.lent) return false;
    if (link.server.signalsUnderWay > 0) return false;
    if (!this.serverWanted) {
      this.overstayingSinceMs = 0;
      if (reluctant || spent(link.pool, link.server) === undefined) return false;
    } else if (reluctant) {
      const nowMs = link.pool.runtime.now();
      this.overstayingSinceMs ||= nowMs;
      if (nowMs - this.overstayingSinceMs < MAX_OVERSTAY_MS) return false;
    }
    this.release();
    return true;
  }

  /** Closes a server that the client has not used yet, so that it gets another. Returns whether it could. */
  exchangeServer(reason: string): boolean {
    const { link } = this;
    const { server } = link;
    if (link.effects !== 0 || link.segmentOpen || server.pending.awaitsReady || server.status !== Status.Idle)
      return false;
    if (this.pinned) return false;
    this.detach();
    server.close('contention', reason);
    return true;
  }

  /** Parts the client from its server, which is then the caller's to dispose of. */
  detach(): void {
    const { link } = this;
    link.endTransactions();
    this.pins.update();
    if (link.subscription !== undefined) link.subscription.lent = false;
    link.active = false;
    link.server.detach();
    this.lingerUntilMs = this.overstayingSinceMs = 0;
  }

  /**
   * A client may prepare statements with a Flush and no Sync, and then be idle for good, as asyncpg does. Nothing has
   * run and the statements travel, so once a tick has passed and its server is wanted, the pooler sends the Sync.
   */
  private endAbandonedSegment(): void {
    const { link } = this;
    const { server, pool, session, client } = link;
    if (!link.segmentOpen || link.segmentBound || server.status !== Status.Idle) return;
    const silent = server.pending.empty && server.bytesReceived === this.bytesAtTick;
    this.bytesAtTick = server.bytesReceived;
    if (!silent || server.skipping || client.input.held || !this.serverWanted) return;
    if (this.busy || this.pinned || pool.mode === 'session' || session.rich) return;
    server.sendSync('client');
    link.endSegment();
    this.unprompted = link.draining = true;
  }

  private release(): void {
    const { client, server } = this.link;
    this.detach();
    server.home.release(server);
    client.resume();
  }

  private restore({ resets, controlsTransaction }: Shape): void {
    const { server, displacedStartup } = this.link;
    const idle = server.status === Status.Idle;
    this.resetting = undefined;
    // The Query may have rolled its own resets back. The probe will tell.
    if (resets === undefined || (idle && controlsTransaction)) {
      this.onReady(undefined);
      return;
    }
    const lasting = idle
      ? { ...resets, names: resets.names.filter((name) => !resets.local.includes(name)) }
      : resets;
    this.stateReader.putBack(restoreStatements(displacedStartup, lasting), () => this.onReady(undefined));
  }

  /** The session is idle, and its facts are as well known as they can be. */
  private conclude(frame: Frame | undefined): void {
    const { link } = this;
    const { pool } = link;
    if (link.session.held & Effect.Listen && this.mayShareChannels()) {
      this.shareChannels();
      return;
    }
    this.channelsSettled = false;
    link.subscription?.write();
    // This can show that a statement cannot be parsed again, so it comes before the pins are counted.
    this.announce(frame);
    const { pinned } = this;
    this.pins.update(pinned ? this.pinReasons() : undefined);
    if (pool.mode === 'session' || pinned) {
      link.endTransactions();
      this.lingerUntilMs = 0;
    } else if (
      link.effects & Effect.SequenceWrite &&
      pool.catalog.readsSequences &&
      pool.runtime.config.sequenceLingerMs !== 0 &&
      link.server.home === pool &&
      // A listener cannot give way before a statement, so it must here.
      !(this.lingerUntilMs > 0 && link.subscription?.listening && pool.inDemand)
    ) {
      link.endTransactions();
      this.lingerUntilMs = pool.runtime.now() + (pool.runtime.config.sequenceLingerMs ?? SEQUENCE_LINGER_MS);
    } else if (
      this.lingerUntilMs > 0 &&
      (link.effects & Effect.SequenceRead || !link.mayHaveRead) &&
      pool.runtime.now() < this.lingerUntilMs
    ) {
      link.endTransactions();
    } else if (link.server.signalsUnderWay > 0) {
      // The signal must find the client there.
      link.endTransactions();
      this.lingerUntilMs = pool.nowMs;
    } else {
      this.release();
    }
  }

  /** A rich client is told what its server holds, and one in session mode has its server anyway. */
  private get sharesChannels(): boolean {
    const { pool, session } = this.link;
    return pool.runtime.config.sharedListen && pool.mode !== 'session' && !session.rich;
  }

  private mayShareChannels(): boolean {
    const { effects } = this.link;
    const changed =
      (effects & Effect.Listen) !== 0 || !this.pins.pins.some(({ reason }) => reason === 'LISTEN');
    return changed && !this.channelsSettled && this.sharesChannels;
  }

  /** Then the facts are looked for again, since some were not while LISTEN was enough to pin. */
  private shareChannels(): void {
    const { link } = this;
    this.channelsSettled = true;
    link.subscription ??= new Subscription(link);
    link.subscription.takeBack(() => {
      this.onReady(undefined);
      link.client.resume();
    });
  }

  private pinReasons(): PinReason[] {
    const reasons = pinReasons(this.link.session.held);
    if (this.statements.anchored) reasons.push('statements that cannot be parsed again');
    if (this.stateReader.failed) reasons.push('a failed probe');
    return reasons;
  }

  /** Sends ReadyForQuery, and before it the reported settings that differ from what the client was last told. */
  private announce(frame: Frame | undefined): void {
    const { client, server, session } = this.link;
    tellReported(client.out, session, server);
    this.statements.onContextKnown();
    if (this.unprompted) this.unprompted = false;
    else if (frame === undefined || session.rich) client.sendReady(server.status, server);
    else client.out.forward(frame.bytes, frame.start, makePlain(frame));
  }
}
