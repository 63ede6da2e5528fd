import type { Draws } from '../server/draws.js';
import { tellReported } from '../server/reported.js';
import { saveSequencesBehind } from '../server/sequences.js';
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
import { Linger } from './linger.js';
import type { Link } from './link.js';
import type { StatementRelay } from './prepared/statement-relay.js';
import type { Wait } from './state.js';
import { Subscription } from './subscription.js';

/**
 * What happens at each ReadyForQuery: start-up settings are put back, facts are learned, the client is told, and
 * the server is given up if the client has left nothing on it. The client hears nothing until all that is done.
 */
export class TransactionEnd {
  readonly pins: PinRecord;
  readonly traces: TraceRecorder;
  readonly code: ReachedCode;
  readonly linger: Linger;
  private readonly stateReader: SessionStateReader;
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
    this.linger = new Linger(link);
    this.traces = new TraceRecorder(link, () => this.onReady(undefined));
    this.code = new ReachedCode(link, () => this.onReady(undefined));
    this.stateReader = new SessionStateReader(link, () => this.conclude(undefined));
  }

  /** Whether the client has left something on its server. */
  get pinned(): boolean {
    return this.link.session.held !== 0 || this.stateReader.failed || this.statements.pinned;
  }

  /** Whether the server could be given up when the transaction ends, with nothing asked of it. */
  get needsNoQuestions(): boolean {
    const clean = !this.pinned && this.link.session.dirty.effects === 0 && !this.linger.running;
    return clean && !this.traces.inDoubt && this.code.confirmed;
  }

  /** For a Query that resets settings. If any is to be restored, nothing may be sent behind it. */
  restoreAfterQuery(shape: Shape): void {
    const { link } = this;
    if (shape.resets === undefined || restoreStatements(link.displacedStartup, shape.resets).length === 0)
      return;
    this.resetting = shape;
    link.waitFor('RESET');
  }

  onError(): void {
    const { dirty } = this.link.session;
    if (dirty.effects & Effect.Settings) dirty.failures = true;
    this.traces.onError();
    this.pins.onError();
    // Nothing is sent behind that Query, so the error is its own when no other segment is left.
    const { pending } = this.link.server;
    if (pending.segment - pending.oldestSegment <= 1) this.resetting = undefined;
  }

  /**
   * Behind a segment that will end its transaction, with nothing else outstanding. If the server is then to go to a waiter, the
   * sequence values that the client has drawn are read in the same write. The client's ReadyForQuery does not wait for them.
   */
  saveSequences(draws: Draws, onIdle: () => void): void {
    const { link } = this;
    const { server, session, pool } = link;
    const stays = this.pinned || session.dirty.effects !== 0 || pool.mode === 'session' || this.linger.likely;
    if (stays || !pool.inDemand || link.waitingFor !== undefined || server.journal.blocking) return;
    const saving = saveSequencesBehind(server, draws, () => {
      if (server.failure !== undefined || link.phase !== 'relaying') return;
      this.unprompted = true;
      if (link.idle) onIdle();
      this.onReady(undefined);
    });
    if (saving) link.waitFor('sequence values');
  }

  /** The server has skipped all that the client has sent it. */
  forgetSkipped(): void {
    this.resetting = undefined;
    this.traces.forget();
    this.code.forget();
  }

  /** `frame` is the server's message, which is passed on as it is where that can be done at once. */
  onReady(frame: Frame | undefined): void {
    const { link } = this;
    const { server } = link;
    if (!server.pending.empty || link.segmentOpen) {
      this.announce(frame);
    } else if (server.cancelsUnderWay > 0) {
      link.enter('awaiting cancel');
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
    const { link } = this;
    if (link.phase !== 'awaiting cancel' || link.server.cancelsUnderWay > 0) return;
    link.enter('relaying');
    this.onReady(undefined);
  }

  onTick(nowMs: number): void {
    const { link } = this;
    if (this.linger.isOver(nowMs)) this.release();
    else this.endAbandonedSegment();
    if (!link.subscription?.stranded || link.phase !== 'pinned') return;
    if (link.session.held & Effect.Listen && link.pool.listenConnections.open(link.server)?.connected) {
      this.unprompted = true;
      this.shareChannels();
    }
  }

  /**
   * Before a LISTEN. Under a cap that is reached, listeners could pin every server and so leave no place for the shared connection.
   * Returns whether the client has given up its server to make one.
   */
  makeRoomToListen(): boolean {
    const { pool, server, effects, segmentOpen } = this.link;
    const { connectionLimits } = pool;
    if (!this.sharesChannels || pool.listenConnections.open(server) !== undefined) return false;
    if (connectionLimits.contention === 0 || connectionLimits.sharedLimit.staying < 2) return false;
    // It may still owe the closing of a stranger's statements.
    const used = effects !== 0 || segmentOpen || server.pending.awaitsReady || server.status !== Status.Idle;
    if (used || this.pinned) return false;
    this.detach();
    server.close('contention', 'its place is needed to listen on');
    return true;
  }

  /** Gives up a server that the client only lingers on, if it must. See `Linger.mustYield`. Returns whether it did. */
  yieldServer(reluctant: boolean): boolean {
    const yields = this.linger.mustYield(reluctant);
    if (yields) this.release();
    return yields;
  }

  /** Parts the client from its server, which is then the caller's to dispose of. */
  detach(): void {
    const { link } = this;
    link.endTransactions();
    this.pins.update();
    if (link.subscription !== undefined) link.subscription.lent = false;
    link.enter('detached');
    link.server.detach();
    this.linger.end();
  }

  /**
   * A client may prepare statements with a Flush and no Sync, and then be idle for good, as asyncpg does. Nothing has
   * run and the statements travel, so once a tick has passed and its server is wanted, the pooler sends the Sync.
   */
  private endAbandonedSegment(): void {
    const { link } = this;
    const { server, client } = link;
    if (!link.segmentOpen || link.segmentBound || server.status !== Status.Idle) return;
    const silent = server.pending.empty && server.bytesReceived === this.bytesAtTick;
    this.bytesAtTick = server.bytesReceived;
    if (!silent || client.input.held || !link.serverWanted) return;
    if (!link.settling) this.endUnusedSegment();
  }

  /** Ends a segment in which nothing has run, unseen by the client, so that its server can be given up. */
  endUnusedSegment(): Wait | undefined {
    const { link } = this;
    const { server, pool, session } = link;
    if (!link.segmentOpen || link.segmentBound || server.status !== Status.Idle || server.skipping) return;
    if (this.pinned || pool.mode === 'session' || session.rich) return;
    server.sendSync('client');
    link.endSegment();
    this.unprompted = true;
    return link.waitFor('earlier replies');
  }

  release(): void {
    const { client, server } = this.link;
    this.detach();
    server.home.release(server);
    client.resume();
  }

  /** The same, as soon as the transaction's end has been sent. See `needsNoQuestions`. */
  releaseEarly(): void {
    this.code.forget();
    this.traces.confirm();
    this.link.prologue.clear();
    this.release();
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
    const stays = pinned || pool.mode === 'session';
    if (stays) this.linger.end();
    if (stays || this.linger.renew()) {
      link.endTransactions();
      link.enter(stays ? 'pinned' : 'lingering');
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
    link.subscription.takeBack(
      link.during('unlistening', () => {
        this.onReady(undefined);
        link.client.resume();
      }),
    );
  }

  private pinReasons(): PinReason[] {
    const reasons = pinReasons(this.link.session.held);
    if (this.statements.pinned) reasons.push('statements that cannot be parsed again');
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
