import type { Credentials } from '../auth/credentials.js';
import { catchUp, isDemoted, misreadBy, outdated } from '../pool/login/earlier-clients.js';
import type { NewClient } from '../pool/login/new-client.js';
import type { LoginStatus } from '../pool/login/pending-logins.js';
import type { Pool } from '../pool/pool.js';
import type { RoutedRequest } from '../pool/router.js';
import { groupKey } from '../pool/sharing/groups.js';
import type { Waiter } from '../pool/wait-queue.js';
import { WaitNode } from '../pool/wait-queue.js';
import type { Relay } from '../relay/relay.js';
import { applySettings, isSetUp } from '../server/maintenance.js';
import { planSetup, type QuickSetup } from '../server/quick-setup.js';
import { tellReported } from '../server/reported.js';
import type { Server } from '../server/server.js';
import { applicationOf } from '../session/application.js';
import { type Need, NO_NEED, SOME_LIBRARY, TEMP_SCHEMA } from '../session/history.js';
import type { Settings } from '../session/settings.js';
import { Effect, type Shape } from '../sql/analysis.js';
import { isCustomName } from '../sql/setting-names.js';
import { type ErrorResponse, SqlState } from '../wire/error-response.js';
import type { Frame } from '../wire/frame.js';
import { beginsStatement } from '../wire/frontend.js';
import { Status, toText } from '../wire/protocol.js';
import type { MessageWriter } from '../wire/writer.js';
import type { ClientInfo } from './client-connection.js';
import { ClientProtocol } from './client-protocol.js';

/** A set-up that fails through no fault of the client's is tried on this many servers. */
const MAX_SETUP_ATTEMPTS = 3;

/**
 * Where a client is while its relay has nothing to do. 'routed' is with the router, and 'declined' is back from there.
 * 'waiting' is in the pool's queue, and 'setting up' is with a server that is being made ready for it. 'committing' awaits an
 * answer from the server that it has given up.
 */
export type State = 'ready' | 'routed' | 'declined' | 'waiting' | 'setting up' | 'committing' | 'closed';

export interface PooledClientInfo extends ClientInfo {
  /** Those with which it proved who it is. */
  readonly credentials?: Credentials;
  /** Returns the pool that has taken the place of the client's, or throws a Refusal. */
  successor(): Pool;
}

/** A client's dealings with its pool: how it is greeted, waits for a server, and has that set up for its relay. */
export abstract class PoolClient extends ClientProtocol<PooledClientInfo> implements NewClient {
  readonly waitNode: WaitNode<Waiter> = new WaitNode<Waiter>(this);
  /** What its next statement has been found to need of a server. */
  need: Need = NO_NEED;
  /** That statement, where it is known. */
  shape: Shape | undefined = undefined;
  protected abstract readonly relay: Relay;
  protected state: State = 'ready';
  protected routed: RoutedRequest | undefined;
  /** Whether no server has yet confirmed what it was greeted with. */
  protected unsure = false;
  /** Whether it has asked for a server at a BEGIN, and has sent nothing since. */
  protected askedEarly = false;
  private lastServer: Server | undefined;
  private setupAttempts = 0;
  /** Whether the opening of its last server has failed. */
  private retrying = false;
  /** Its group, and what it had been told when that was worked out. */
  private groupKey = '';
  private groupedBy: Settings | undefined;

  get group(): string | undefined {
    const { reported } = this.session;
    if (!this.greeted) return undefined;
    if (reported !== this.groupedBy) {
      const name = toText(reported.get('application_name') ?? '');
      this.groupedBy = reported;
      this.groupKey = groupKey(this.user, applicationOf(name, this.pool.runtime.config));
    }
    return this.groupKey;
  }

  override greet(reported: Settings): void {
    super.greet(reported);
    this.pool.groups.touch(this.group, this.pool.nowMs);
  }

  /** Completes the start-up. `early` is what the client has sent without waiting, and `status` is what another worker knows of logins. */
  start(early: Buffer, status?: LoginStatus): void {
    this.state = 'waiting';
    this.pool.pendingLogins.enter(this, status);
    if (early.length > 0 && !this.closed) this.onData(early, early.length);
  }

  finishLogin(greeting: Settings | undefined, sure: boolean): void {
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
    server.lastClientId = this.id;
    this.lastServer = server;
    server.setSettings(this.session.settings);
    history.sequences = history.plans = 'own';
    if (history.has(TEMP_SCHEMA)) this.session.history.add(TEMP_SCHEMA);
    if (!this.greeted) this.greet(server.reported);
    this.pool.groups.ticketFor(this, this.pool.nowMs);
    this.pool.countGrant(this, server);
    this.use(server);
    this.resume();
  }

  onOutdated(): void {
    this.catchUp();
  }

  mayFollowOn(server: Server): boolean {
    const ready = beginsStatement(this.framer.heldType) && this.cancellation === 'none';
    // A server is read only as fast as its client is written to, and the first to be read is a stranger's answer.
    return ready && !this.out.backedUp && this.mayLead && !isDemoted(this.session, server);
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

  giveBack(messages: string, status: number, cancelled: boolean): void {
    this.framer.unshift(messages);
    this.status = status;
    this.retrying = true;
    if (cancelled && this.framer.held) this.cancellation = 'due';
  }

  retry(): void {
    this.resume();
    // A block has a server, or waits for one, so that its timeouts apply.
    if (this.state === 'ready' && this.status !== Status.Idle && !this.relay.active) this.acquire();
  }

  onCommitSent(): void {
    this.state = 'committing';
  }

  onCommitAnswered(reply: (out: MessageWriter) => void): void {
    if (this.closed) return;
    this.state = 'ready';
    reply(this.out);
    this.resume();
  }

  onRefused(error: ErrorResponse): void {
    this.close(error.message, error);
  }

  protected get closed(): boolean {
    return this.state === 'closed';
  }

  protected enter(pool: Pool): void {
    this.pool = pool;
    this.out.meter = pool.meter;
    pool.clients++;
  }

  /** Moves to the pool that has replaced its own, unless it has a server. Returns whether it did. */
  protected relocate(): boolean {
    const { state, session } = this;
    if (this.relay.active || this.partner !== undefined || state === 'setting up' || state === 'closed')
      return false;
    if (this.transit !== undefined || state === 'committing') return false;
    let successor: Pool;
    try {
      successor = this.info.successor();
    } catch (error) {
      this.onFault(error);
      return false;
    }
    this.withdraw();
    const [before, after] = [this.pool.spec.destination, successor.spec.destination];
    this.pool.pendingLogins.leave(this);
    this.pool.clients--;
    this.enter(successor);
    session.forgetMarks();
    if (before.database !== after.database) session.usedSequences?.forget();
    successor.router.onCommitSeen(session);
    this.state = this.greeted ? 'ready' : 'waiting';
    if (!this.greeted || before.user !== after.user || before.database !== after.database)
      session.generation = undefined;
    if (session.generation === undefined) successor.pendingLogins.enter(this);
    return true;
  }

  protected withdraw(): void {
    this.routed?.withdraw();
    this.routed = undefined;
    this.pool.withdraw(this);
  }

  /** Returns false if it has been closed, for want of a server that it could use. */
  protected catchUp(): boolean {
    const { pool, session } = this;
    if (session.generation === pool.logins.current) return true;
    // One that has been told nothing has nothing to keep.
    if (!this.greeted && session.generation !== undefined)
      session.generation = pool.logins.current ?? session.generation;
    const error = catchUp(pool, this);
    if (error !== undefined) this.close(error.message, error);
    return error === undefined;
  }

  protected acquire(): void {
    if (!this.catchUp()) return;
    this.state = 'waiting';
    const server = this.pool.acquire(this, this.need !== NO_NEED || this.retrying);
    if (server !== undefined) this.take(server);
  }

  /** Tells the pool what the server that it has asked for is to run first. */
  protected foretell(frame: Frame): void {
    const holding = this.relay.active || this.state === 'setting up';
    this.askedEarly = false;
    this.shape = this.relay.shapeIn(frame) ?? this.shape;
    if (holding || this.waitNode.queued) this.pool.onForetold(this, holding ? this.lastServer : undefined);
  }

  /** Corrects an outdated greeting before the first request. Returns false if that was written by it, and so cannot run. */
  protected confirmGreeting(server: Server, request: Frame): boolean {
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

  private take(server: Server): void {
    const unsaved = this.session.usedSequences?.unsaved.at(-1);
    if (unsaved !== server.draws) unsaved?.request();
    if (server.lastClientId !== this.id || this.lastServer !== server) server.disown(this.session.settings);
    server.lastClientId = this.id;
    this.lastServer = server;
    if (isSetUp(server, this.session)) {
      this.use(server);
      return;
    }
    const setup = this.mayLead ? planSetup(server, this.session) : undefined;
    if (setup !== undefined) {
      this.use(server, setup);
      return;
    }
    // The client's statement is not sent until this has succeeded, so it can never run under other settings.
    this.state = 'setting up';
    if (server.commitAhead === undefined) this.setUp(server);
    else server.commitAhead.goAlone(() => this.setUp(server));
  }

  private setUp(server: Server): void {
    // One that has been closed over its last client's COMMIT would never answer.
    if (server.failure !== undefined) this.onSetUp(server, server.failure);
    else applySettings(server, this.session, ({ error }) => this.onSetUp(server, error));
  }

  private onSetUp(server: Server, error: ErrorResponse | undefined): void {
    if (error !== undefined) this.onSetupFailed(server, error);
    else if (this.state === 'closed') server.home.release(server);
    else this.use(server);
    this.resume();
  }

  /** Whether its set-up may go with its first statement. It must need nothing of the server's before that. */
  private get mayLead(): boolean {
    const { greeted, unsure, retrying, session, relay } = this;
    return greeted && !unsure && !retrying && !session.rich && !relay.subscription?.listening;
  }

  private use(server: Server, setup?: QuickSetup): void {
    this.state = 'ready';
    this.retrying = false;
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
      this.relay.begin(server, status, setup, framer.held || framer.scanning);
      return;
    }
    if (this.greeted) server.home.release(server);
    else this.greetFrom(server);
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
