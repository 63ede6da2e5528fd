import type { Channel } from '../io/channel.js';
import { catchUp, isDemoted, misreadBy, outdated } from '../pool/login/earlier-clients.js';
import type { Newcomer, Word } from '../pool/login/newcomers.js';
import type { Pool } from '../pool/pool.js';
import type { ClassifiedRequest, RoutedClient, RoutedRequest } from '../pool/router.js';
import type { Waiter } from '../pool/wait-queue.js';
import { WaitNode } from '../pool/wait-queue.js';
import type { LinkedClient } from '../relay/link.js';
import { Relay } from '../relay/relay.js';
import type { Wait } from '../relay/state.js';
import { applySettings, isSetUp } from '../server/maintenance.js';
import { tellReported } from '../server/reported.js';
import type { Server } from '../server/server.js';
import { overdue } from '../server/timeouts.js';
import type { UnnamedStatement } from '../server/unnamed-statement.js';
import { type Need, NO_NEED, SOME_LIBRARY, TEMP_SCHEMA } from '../session/history.js';
import type { Session } from '../session/session.js';
import type { Settings } from '../session/settings.js';
import { hinders } from '../session/timeouts.js';
import { Effect } from '../sql/analysis.js';
import { isCustomName } from '../sql/setting-names.js';
import { PoolCell } from '../stats/counters.js';
import { type ErrorResponse, SqlState } from '../wire/error-response.js';
import type { Frame } from '../wire/frame.js';
import { beginsStatement } from '../wire/frontend.js';
import { Frontend, Status, toText } from '../wire/protocol.js';
import type { Activity, Admission, ClientConnection } from './client-connection.js';
import { ClientProtocol } from './client-protocol.js';
import { IDLE_TOO_LONG, IdleSession } from './idle-session.js';

/** A set-up that fails through no fault of the client's is tried on this many servers. */
const MAX_SETUP_ATTEMPTS = 3;

/**
 * Where a client is while its relay has nothing to do. 'routed' is with the router, and 'declined' is back from there.
 * 'waiting' is in the pool's queue, and 'setting up' is with a server that is being made ready for it.
 */
type State = 'ready' | 'routed' | 'declined' | 'waiting' | 'setting up' | 'closed';

const WAITS: Partial<Record<State, string>> = {
  routed: 'a lane or replica',
  waiting: 'a server',
  'setting up': 'its settings',
};

export interface ClientAdmission extends Admission {
  /** Returns the pool that has taken the place of the client's, or throws a Refusal. */
  successor(): Pool;
}

/** A client that has logged in. It gets a server when it has something to say, and its relay does the rest. */
export class Client
  extends ClientProtocol<ClientAdmission>
  implements Newcomer, LinkedClient, RoutedClient, ClientConnection
{
  readonly waitNode: WaitNode<Waiter> = new WaitNode<Waiter>(this);
  /** What its next statement has been found to need of a server. */
  need: Need = NO_NEED;
  private readonly relay: Relay;
  private readonly idleSession: IdleSession = new IdleSession(this.session);
  private state: State = 'ready';
  private routed: RoutedRequest | undefined;
  /** What its relay is holding its next message for. */
  private wait: Wait | undefined = undefined;
  private lastServer: Server | undefined;
  private setupAttempts = 0;
  /** Whether no server has yet confirmed what it was greeted with. */
  private unsure = false;
  /** When it was last seen to have a server or wait for one. */
  private busyAtMs = 0;

  constructor(channel: Channel, admission: ClientAdmission, pool: Pool, session: Session) {
    super(channel, admission, pool, session);
    this.relay = new Relay(this);
    this.enter(pool);
  }

  get pins(): ClientConnection['pins'] {
    return this.relay.pins;
  }

  get server(): Server | undefined {
    return this.relay.server;
  }

  get toldPids(): ReadonlySet<number> | undefined {
    return this.relay.toldPids;
  }

  get listening(): boolean {
    return this.relay.subscription?.listening === true;
  }

  /** Completes the start-up. `early` is what the client has sent without waiting, and `word` is another worker's on it. */
  start(early: Buffer, word?: Word): void {
    this.state = 'waiting';
    this.pool.newcomers.enter(this, word);
    if (early.length > 0 && !this.closed) this.onData(early, early.length);
  }

  welcome(greeting: Settings | undefined, sure: boolean): void {
    if (this.greeted || this.state !== 'waiting') return;
    if (greeting === undefined || this.session.rich) {
      if (!this.waitNode.queued) this.acquire();
    } else {
      this.withdraw();
      this.state = 'ready';
      this.unsure = !sure;
      this.greet(greeting);
    }
    this.resume();
  }

  keep(server: Server): void {
    const { history } = server;
    this.withdraw();
    this.pool.countGrant(this);
    server.lastClientId = this.id;
    this.lastServer = server;
    server.setSettings(this.session.settings);
    history.sequences = history.plans = 'own';
    if (history.has(TEMP_SCHEMA)) this.session.history.add(TEMP_SCHEMA);
    if (!this.greeted) this.greet(server.reported);
    this.use(server);
    this.resume();
  }

  onOutdated(): void {
    this.catchUp();
  }

  activity(): Activity {
    const { relay, session, waitNode } = this;
    const waiting = this.state === 'waiting' || this.routed?.queued === true;
    return {
      state: waiting ? 'waiting' : relay.active || this.state !== 'ready' ? 'active' : 'idle',
      requestAtMs: this.activeAtMs,
      waitingFor: (relay.active ? this.wait : WAITS[this.state]) ?? '',
      waitingSinceMs: waitNode.queued ? waitNode.sinceMs : waiting ? this.activeAtMs : undefined,
      serverId: relay.server?.id,
      applicationName: toText(session.reported.get('application_name') ?? ''),
      preparedStatements: session.statements.size,
    };
  }

  /** Applies client_idle_timeout and idle_session_timeout, and follows a pool that has been replaced. */
  tick(nowMs: number): void {
    const idle = (!this.relay.active || this.relay.dormant) && this.state === 'ready' && !this.listening;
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
    if (this.relay.active) {
      this.relay.cancel(done);
      return;
    }
    if (this.routed?.cancelOnServer?.(done)) return;
    if (this.greeted && this.state !== 'ready' && this.framer.held) {
      this.cancellation = 'due';
      // One that is in a transaction still needs its server, to end it.
      if (this.state !== 'setting up' && this.status === Status.Idle) {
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
    this.channel.end();
    this.withdraw();
    this.pool.newcomers.leave(this);
    this.pool.clients--;
    this.relay.leave();
    this.regulate();
    this.admission.onClosed(reason, error);
  }

  onAnswered(size: number, unnamed: UnnamedStatement | 'kept' | undefined): void {
    this.routed = undefined;
    this.state = 'ready';
    if (unnamed !== 'kept') this.relay.setUnnamed(unnamed);
    this.relay.onConsumed();
    this.framer.discard(size);
    this.resume();
  }

  onDeclined(): void {
    this.routed = undefined;
    this.state = 'declined';
    this.resume();
  }

  onGranted(server: Server): void {
    this.routed = undefined;
    this.take(server);
    this.resume();
  }

  requeue(need: Need, status: number): void {
    this.need = need;
    this.status = status;
    this.state = 'declined';
  }

  onRefused(error: ErrorResponse): void {
    this.close(error.message, error);
  }

  override resume(): void {
    this.relay.subscription?.deliver();
    super.resume();
  }

  onMessage(frame: Frame): boolean {
    const consumed = this.handle(frame);
    if (consumed) this.relay.onConsumed();
    return consumed;
  }

  onRest(frame: Frame): void {
    this.relay.onRest(frame);
  }

  /** Whether replies are on their way that need nothing more from the client. */
  protected get answering(): boolean {
    return this.relay.answering || (this.framer.held && !this.relay.active);
  }

  protected get awaitsCommand(): boolean {
    return this.routed?.command === true || this.relay.awaitsCommand;
  }

  protected get closed(): boolean {
    return this.state === 'closed';
  }

  protected dropUnnamed(): void {
    this.relay.setUnnamed(undefined);
  }

  protected onAborted(): void {
    this.need = NO_NEED;
    this.relay.abandonMove();
  }

  /** Returns false if the message is held. */
  private handle(frame: Frame): boolean {
    const { relay } = this;
    if (frame.type === Frontend.Terminate) {
      if (relay.answering) return false;
      this.close('it said goodbye');
      return true;
    }
    if (this.cancellation === 'skipping' && frame.type !== Frontend.Sync) return true;
    if (relay.active) this.cancellation = 'none';

    // A relay may give up its server rather than send the message there.
    do {
      if (!relay.active && this.pool.retired) this.relocate();
      if (!relay.active) {
        if (this.cancellation !== 'none' && this.answerAlone(frame)) return true;
        let request: ClassifiedRequest | undefined;
        if (this.state !== 'declined') {
          if (this.state !== 'ready' || this.out.backedUp) return false;
          if (this.answerAlone(frame)) return true;
          // One whose BEGIN was answered early is here again if its pool has been replaced.
          if (this.status === Status.Idle && this.need === NO_NEED) request = relay.classify(frame);
          if (request !== undefined && this.route(request)) return false;
        }
        this.acquire();
        if (!relay.active) return request?.shape.begin !== undefined && this.beginEarly(request);
      }
      if (this.unsure && relay.server && !this.confirmGreeting(relay.server, frame)) return true;
      this.wait = relay.request(frame.rewind());
    } while (this.wait !== undefined && !relay.active && !this.closed);
    return this.wait === undefined;
  }

  private enter(pool: Pool): void {
    this.pool = pool;
    this.out.meter = pool.meter;
    pool.clients++;
  }

  /** Moves to the pool that has replaced its own, unless it has a server. Returns whether it did. */
  private relocate(): boolean {
    const { state, session } = this;
    if (this.relay.active || this.partner !== undefined || state === 'setting up' || state === 'closed')
      return false;
    let successor: Pool;
    try {
      successor = this.admission.successor();
    } catch (error) {
      this.onFault(error);
      return false;
    }
    this.withdraw();
    const [before, after] = [this.pool.spec.destination, successor.spec.destination];
    this.pool.newcomers.leave(this);
    this.pool.clients--;
    this.enter(successor);
    session.forgetMarks();
    successor.router.onCommitSeen(session);
    this.state = this.greeted ? 'ready' : 'waiting';
    if (!this.greeted || before.user !== after.user || before.database !== after.database)
      session.generation = undefined;
    if (session.generation === undefined) successor.newcomers.enter(this);
    return true;
  }

  private route(request: ClassifiedRequest): boolean {
    const { pool, session } = this;
    if (!this.catchUp()) return true;
    if (this.unsure || session.generation === undefined || pool.logins.isOutdated(session.generation))
      return false;
    this.routed = pool.router.take(this, request);
    if (this.routed === undefined) return false;
    this.state = 'routed';
    return true;
  }

  private withdraw(): void {
    this.routed?.withdraw();
    this.routed = undefined;
    this.pool.withdraw(this);
  }

  private beginEarly(request: ClassifiedRequest): boolean {
    const { pool, waitNode } = this;
    if (
      !waitNode.queued ||
      pool.mode !== 'transaction' ||
      this.session.rich ||
      this.listening ||
      // A timeout could hit the BEGIN after it has been answered.
      pool.hindered ||
      hinders(this.session.settings) ||
      !pool.checkIn.isBrisk(waitNode) ||
      !this.relay.answerBegin(request)
    )
      return false;
    this.status = Status.InTransaction;
    return true;
  }

  /** Returns false if it has been closed, for want of a server that it could use. */
  private catchUp(): boolean {
    const { pool, session } = this;
    if (session.generation === pool.logins.current) return true;
    // One that has been told nothing has nothing to keep.
    if (!this.greeted && session.generation !== undefined)
      session.generation = pool.logins.current ?? session.generation;
    const error = catchUp(pool, this);
    if (error !== undefined) this.close(error.message, error);
    return error === undefined;
  }

  private acquire(): void {
    if (!this.catchUp()) return;
    this.state = 'waiting';
    const server = this.pool.acquire(this, this.need !== NO_NEED);
    if (server !== undefined) this.take(server);
  }

  private take(server: Server): void {
    if (server.lastClientId !== this.id || this.lastServer !== server) server.disown(this.session.settings);
    server.lastClientId = this.id;
    this.lastServer = server;
    if (isSetUp(server, this.session)) {
      this.use(server);
      return;
    }
    // The client's statement is not sent until this has succeeded, so it can never run under other settings.
    this.state = 'setting up';
    applySettings(server, this.session, ({ error }) => {
      if (error !== undefined) this.onSetupFailed(server, error);
      else if (this.state === 'closed') server.home.release(server);
      else this.use(server);
      this.resume();
    });
  }

  private use(server: Server): void {
    this.state = 'ready';
    this.setupAttempts = 0;
    this.need = NO_NEED;
    const { status, framer, session } = this;
    if (isDemoted(session, server)) {
      const error = outdated('Its server has become a standby.');
      this.close(error.message, error);
      if (session.held & Effect.Indelible) server.close('client left');
      else server.home.release(server);
      return;
    }
    const needed =
      framer.held || framer.scanning || status !== Status.Idle || session.held & Effect.Indelible;
    if (this.greeted && needed) {
      this.status = Status.Idle;
      this.relay.begin(server, status, beginsStatement(framer.heldType));
      return;
    }
    if (this.greeted) server.home.release(server);
    else this.greetFrom(server);
  }

  /** Corrects an outdated greeting before the first request. Returns false if that was written by it, and so cannot run. */
  private confirmGreeting(server: Server, request: Frame): boolean {
    const name = misreadBy(this.session, server, request);
    this.unsure = false;
    if (name === undefined) {
      tellReported(this.out, this.session, server);
    } else {
      const error = outdated(`It was greeted with a former value of ${name}.`);
      this.close(error.message, error);
    }
    return name === undefined;
  }

  private greetFrom(server: Server): void {
    const { pool, session, reporter } = this;
    pool.parameterStatuses.learn(
      { login: session.login, portable: session.startup },
      server.reported,
      server.loginResult.reported.get('application_name') ?? '',
    );
    if (reporter === undefined) {
      this.greet(server.reported);
      pool.release(server);
      return;
    }
    // The module's position is as old as the server's last message.
    this.state = 'setting up';
    reporter.ask(server, false, () => {
      if (this.state === 'setting up') {
        this.state = 'ready';
        this.greet(server.reported);
      }
      pool.release(server);
      this.resume();
    });
  }

  private onSetupFailed(server: Server, error: ErrorResponse): void {
    const serversFault = server.failure !== undefined || error.code === SqlState.QueryCanceled;
    if (serversFault) server.close('error', `its settings could not be applied: ${error.message}`);
    else server.home.release(server);
    if (this.state === 'closed') return;
    // A library that a stranger has loaded may refuse what the client's own backend would have taken.
    const { need, session } = this;
    const mayBeLibrary =
      server.history.has(SOME_LIBRARY) &&
      !need.absent.includes(SOME_LIBRARY) &&
      [...session.settings.names()].some(isCustomName);
    if (mayBeLibrary) this.need = { ...need, absent: [...need.absent, SOME_LIBRARY] };
    if (mayBeLibrary || (serversFault && ++this.setupAttempts < MAX_SETUP_ATTEMPTS)) {
      this.acquire();
      return;
    }
    const hint = 'The pooler could not give this session its settings on another server connection.';
    this.close(
      `its settings were refused: ${error.code}`,
      this.greeted ? error.asFatal().with('H', hint) : error.asFatal(),
    );
  }
}
