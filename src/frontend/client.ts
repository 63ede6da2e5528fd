import type { Credentials } from '../auth/credentials.js';
import type { Channel } from '../io/channel.js';
import type { Pool } from '../pool/pool.js';
import type { ReporterRecord } from '../relay/facts/rich-reporter.js';
import type { LinkedClient } from '../relay/link.js';
import { Relay, type RelayRecord } from '../relay/relay.js';
import type { Wait } from '../relay/state.js';
import { overdue } from '../server/timeouts.js';
import { restingState, workOn } from '../server/work.js';
import { NO_NEED } from '../session/history.js';
import type { Session } from '../session/session.js';
import type { Shape } from '../sql/analysis.js';
import { PoolCell } from '../stats/counters.js';
import type { ErrorResponse } from '../wire/error-response.js';
import type { Frame } from '../wire/frame.js';
import { Frontend, Status, toText } from '../wire/protocol.js';
import type { Activity, ClientConnection, ClientWork } from './client-connection.js';
import { heldStatement } from './held-statement.js';
import { IDLE_TOO_LONG, IdleSession } from './idle-session.js';
import type { PooledClientInfo, State } from './pool-client.js';
import { RoutingClient } from './routing-client.js';

const GOODBYE = 'it said goodbye';

/** The states in which a server is at work for it, though its relay has none. */
const WAITS: Partial<Record<State, string>> = {
  routed: 'a lane or replica',
  'setting up': 'its settings',
  committing: 'earlier replies',
};

/** A longer statement is not shown while it waits. */
const MAX_SHOWN_BYTES = 64 * 1024;

/** What a client has beside its session and its channels. */
export interface PoolClientRecord {
  readonly unsure: boolean;
  readonly idleMs: number;
  readonly idleSessionTimeout: string | undefined;
  readonly relay: RelayRecord;
  readonly reporter: ReporterRecord | undefined;
}

/** A client that has logged in. Each of its messages is answered at once, taken by the router, or passed to its relay. */
export class Client extends RoutingClient implements LinkedClient, ClientConnection {
  /** Called before each message that finds it between transactions. It may close the client, or begin to move it. */
  onBetweenTransactions: (() => void) | undefined = undefined;
  /** Whether a cancel has come for the request that is held while it moves. */
  cancelled = false;
  readonly relay: Relay;
  private readonly idleSession: IdleSession = new IdleSession(this.session);
  /** What its relay is holding its next message for. */
  private wait: Wait | undefined = undefined;
  /** When it was last seen to have a server or wait for one. */
  private busyAtMs = Number.NEGATIVE_INFINITY;

  constructor(channel: Channel, info: PooledClientInfo, pool: Pool, session: Session) {
    super(channel, info, pool, session);
    this.relay = new Relay(this);
    this.enter(pool);
  }

  get credentials(): Credentials {
    return this.info.credentials ?? { kind: 'none' };
  }

  get pins(): ClientConnection['pins'] {
    return this.relay.pins;
  }

  get toldPids(): ReadonlySet<number> | undefined {
    return this.relay.toldPids;
  }

  /** Whether all that it has sent is either over or has not begun. */
  get betweenTransactions(): boolean {
    if (!this.greeted || WAITS[this.state] !== undefined || this.streaming) return false;
    return this.status === Status.Idle && this.cancellation === 'none' && this.relay.atRest;
  }

  activity(): Activity {
    const { relay, session, waitNode } = this;
    const waiting = this.state === 'waiting' || this.routed?.queued === true;
    return {
      state: waiting ? 'waiting' : relay.active || this.state !== 'ready' ? 'active' : 'idle',
      requestAtMs: this.activeAtMs,
      waitingFor: waiting ? this.awaitedServer() : ((relay.active ? this.wait : WAITS[this.state]) ?? ''),
      waitingSinceMs: waitNode.queued ? waitNode.sinceMs : waiting ? this.activeAtMs : undefined,
      serverId: relay.server?.id,
      applicationName: toText(session.reported.get('application_name') ?? ''),
      preparedStatements: session.statements.size,
    };
  }

  work(): ClientWork | undefined {
    const { relay, routed, status, activeAtMs } = this;
    const { server } = relay;
    if (server !== undefined) {
      const { stopwatch } = server;
      const work = workOn(server, stopwatch.statement === undefined ? activeAtMs : 0);
      return { ...work, server, statement: () => stopwatch.statement };
    }
    if (this.state === 'ready' && status === Status.Idle) return undefined;
    const { state, waitingSinceMs = activeAtMs } = this.activity();
    return {
      state: state === 'idle' ? restingState(status) : state,
      sinceMs: waitingSinceMs,
      transactionSinceMs: status === Status.Idle ? Number.NaN : (this.lazyBlock?.sinceMs ?? activeAtMs),
      server: routed?.server,
      statement: (): Shape | undefined => heldStatement(this.input, this.session, MAX_SHOWN_BYTES),
    };
  }

  /** Applies client_idle_timeout and idle_session_timeout, and follows a pool that has been replaced. */
  tick(nowMs: number): void {
    const idle =
      (!this.relay.active || this.relay.dormant) &&
      this.state === 'ready' &&
      !this.listening &&
      !this.lazyBlock;
    if (!idle) this.busyAtMs = nowMs;
    const error = idle
      ? overdue(
          this.pool.runtime.config,
          this.user,
          'clientIdleTimeoutMs',
          nowMs - Math.max(this.activeAtMs, this.busyAtMs),
        )
      : undefined;
    const serverless = !this.relay.active && this.state === 'ready' && this.status === Status.Idle;
    if (error !== undefined) this.close(error.message, error);
    else if (this.greeted && this.idleSession.isOver(serverless, this.activeAtMs, this.pool, nowMs))
      this.close(IDLE_TOO_LONG.message, IDLE_TOO_LONG);
    else if (this.pool.retired && this.relocate()) this.resume();
  }

  cancel(done: () => void): void {
    if (this.transit !== undefined) {
      this.cancelled ||= this.framer.held;
      done();
      return;
    }
    if (this.relay.active) {
      this.relay.cancel(done, this.wait);
      return;
    }
    if (this.routed?.cancelOnServer?.(done)) return;
    if (this.greeted && this.state !== 'ready' && this.state !== 'committing' && this.framer.held) {
      this.cancellation = 'due';
      // One that is in a transaction still needs its server, to end it.
      if (this.state === 'routed' || (this.state !== 'setting up' && this.status === Status.Idle)) {
        this.withdraw();
        this.state = 'ready';
      }
      this.resume();
    }
    done();
  }

  close(reason: string, error?: ErrorResponse): void {
    if (this.state === 'closed') return;
    this.state = 'closed';
    this.framer.stop();
    if (error !== undefined) this.pool.meter.add(PoolCell.Errors);
    if (!this.partner?.midMessage) error?.write(this.out);
    this.out.flush();
    if (reason === GOODBYE && this.channel.hangUp) this.channel.hangUp();
    else this.channel.end();
    this.leave(reason, error);
  }

  /** Whether another process could go on with it. The connection of one that has said goodbye may be gone. */
  get canMove(): boolean {
    if (!this.betweenTransactions || this.relay.active || this.closed || this.out.backedUp) return false;
    return !this.halfClosed && this.framer.lastHeldType() !== Frontend.Terminate;
  }

  beginTransit(transit: Client['transit']): void {
    if (this.closed) return;
    this.withdraw();
    this.state = 'ready';
    this.transit = transit;
  }

  override endTransit(): void {
    if (this.cancelled) this.cancellation = 'due';
    this.cancelled = false;
    super.endTransit();
  }

  /** Leaves its channel as it is, for another process to serve. Returns the input that was not acted on. */
  abandon(reason: string): Buffer {
    const open = !this.closed;
    this.state = 'closed';
    if (open) this.leave(reason, undefined);
    return this.takeInput();
  }

  record(): PoolClientRecord {
    return {
      unsure: this.unsure,
      idleMs: this.pool.nowMs - Math.max(this.activeAtMs, this.busyAtMs),
      idleSessionTimeout: this.idleSession.fallback ?? this.pool.idleSessionTimeout,
      relay: this.relay.record(),
      reporter: this.reporter?.record(),
    };
  }

  /** Takes the place of `start`, for a client that another process has greeted. */
  restore({ unsure, idleMs, idleSessionTimeout, relay, reporter }: PoolClientRecord): void {
    this.greeted = true;
    this.unsure = unsure;
    this.activeAtMs = this.busyAtMs = this.pool.nowMs - idleMs;
    this.idleSession.fallback = idleSessionTimeout;
    this.relay.restore(relay);
    if (reporter !== undefined) this.reporter?.restore(reporter);
    if (this.session.generation === undefined) this.pool.pendingLogins.enter(this);
  }

  private leave(reason: string, error: ErrorResponse | undefined): void {
    this.withdraw();
    this.leaveCatalog();
    this.pool.pendingLogins.leave(this);
    this.pool.clients--;
    this.relay.leave();
    this.regulate();
    this.info.onClosed(reason, error);
  }

  override resume(): void {
    this.relay.subscription?.deliver();
    super.resume();
  }

  onMessage(frame: Frame): boolean {
    const consumed = this.handle(frame);
    if (consumed) this.relay.onConsumed();
    else this.relay.onHeld();
    return consumed;
  }

  onRest(frame: Frame): void {
    this.relay.onRest(frame);
  }

  /** Whether replies are on their way that need nothing more from the client. */
  protected get answering(): boolean {
    return this.relay.answering || this.state === 'committing' || (this.framer.held && !this.relay.active);
  }

  protected get awaitsCommand(): boolean {
    return this.routed?.command === true || this.relay.awaitsCommand;
  }

  protected dropUnnamed(): void {
    this.relay.setUnnamed(undefined);
  }

  protected onAborted(): void {
    this.need = NO_NEED;
    this.relay.abandonMove();
  }

  private awaitedServer(): string {
    return this.pool.waiters.restraintOn(this.routed?.waiter ?? this) ?? 'a server';
  }

  /** Returns false if the message is held. */
  private handle(frame: Frame): boolean {
    const { relay } = this;
    if (this.transit !== undefined || this.state === 'committing') return false;
    if (frame.type === Frontend.Terminate) {
      if (relay.answering) return false;
      this.close(GOODBYE);
      return true;
    }
    if (this.cancellation === 'skipping' && frame.type !== Frontend.Sync) return true;
    if (relay.active) this.cancellation = 'none';
    if (this.askedEarly) this.foretell(frame);

    // A relay may give up its server rather than send the message there.
    do {
      if (this.onBetweenTransactions !== undefined && this.betweenTransactions) {
        this.onBetweenTransactions();
        if (this.closed || this.transit !== undefined) return false;
      }
      if (!relay.active && this.pool.retired) this.relocate();
      if (!relay.active) {
        if (this.cancellation !== 'none' && this.answerAlone(frame)) return true;
        if (this.state === 'waiting' && this.endsUnserved(frame)) return true;
        if (this.state !== 'declined') {
          if (this.state !== 'ready' || this.out.backedUp) return false;
          if (this.answerAlone(frame)) return true;
          const verdict = this.handleAlone(frame);
          if (verdict !== 'for a server') return verdict === 'answered';
        }
        this.acquire();
        if (!relay.active) return false;
      }
      if (this.unsure && relay.server && !this.confirmGreeting(relay.server, frame)) return true;
      this.wait = relay.request(frame.rewind());
    } while (this.wait !== undefined && !relay.active && !this.closed);
    return this.wait === undefined;
  }
}
