import type { Channel, Route } from '../io/channel.js';
import { type Connection, MAX_GATHERED_BYTES } from '../io/connection.js';
import type { Runtime } from '../io/runtime.js';
import { ANY_GENERATION, type Generation } from '../session/generation.js';
import type { ModuleFacts } from '../session/module-facts.js';
import type { Origin } from '../session/origin.js';
import { Settings } from '../session/settings.js';
import { hinders } from '../session/timeouts.js';
import type { Effects } from '../sql/analysis.js';
import type { PinReason } from '../stats/counters.js';
import { CLOSE_TEXTS, type CloseReason } from '../stats/counters.js';
import type { Meter } from '../stats/meter.js';
import { ErrorResponse, SqlState } from '../wire/error-response.js';
import type { Frame } from '../wire/frame.js';
import { writeTerminate } from '../wire/frontend.js';
import { Backend, HEADER_BYTES, ProtocolError, Status } from '../wire/protocol.js';
import type { Destination } from './destination.js';
import type { Draws } from './draws.js';
import { ServerHistory } from './history.js';
import { completes, endsSegment, type PendingRequest, type ReplyHandler } from './reply-queue.js';
import { RequestSender } from './request-sender.js';
import { SHARED_PREFIX } from './statements.js';
import { Stopwatch } from './stopwatch.js';

/** The longest message that the pooler must read whole: a row of its own statements, or a rich ReadyForQuery. */
const MAX_OWN_MESSAGE_BYTES = 256 * 1024 * 1024;

/** PostgreSQL reports about 15 settings by ParameterStatus, and an extension may add its own. */
const MAX_REPORTED_SETTINGS = 256;

export function checkReported({ size }: { readonly size: number }): void {
  if (size > MAX_REPORTED_SETTINGS)
    throw new ProtocolError(`it reports over ${MAX_REPORTED_SETTINGS} settings`);
}

const SHARED_NAME = new RegExp(`${SHARED_PREFIX}\\d+`);

/** Who has the use of a server, and hears what happens on it. */
export interface ServerUser {
  /** Undefined if it serves several. */
  readonly clientId?: number;
  /** Whether the server's messages go to the client unread, from now on and for good. */
  readonly transparent?: boolean;
  /**
   * For a user that attached no client. It takes replies in place of the queue, which then holds only the requests that
   * end segments. It returns false for a message that the server is to deal with as usual.
   */
  onReply?(frame: Frame): boolean;
  /** A ReadyForQuery that the client is owed. It is the user's to pass on. */
  onReady?(frame: Frame): void;
  /** An error has been passed on to the client. */
  onError?(error: ErrorResponse): void;
  onCopyIn?(): void;
  /** Returns true if it is not to be passed on. */
  onNotification?(frame: Frame): boolean;
  /** Something has changed, so what was waiting may be able to go on. */
  onProgress?(): void;
  onTick?(nowMs: number): void;
  onLost?(error: ErrorResponse): void;
}

export interface ServerOwner {
  /** The server is of no more use, though its backend may linger. */
  onServerClosing(server: Server, reason: CloseReason, detail: string): void;
  onServerClosed(server: Server): void;
}

/** The pool that a server is given back to. */
export interface ServerHome {
  readonly runtime: Runtime;
  readonly meter: Meter;
  readonly spec: { readonly standby: boolean; readonly destination: Destination };
  readonly catalog: { readonly sparesSequences: boolean; readonly epoch: number };
  readonly servers: { cancel(server: Server, done: () => void): void };
  release(server: Server): void;
  /** Has the values that a client drew there read now, if the server is idle. Returns whether that has begun. */
  saveSequences(server: Server): boolean;
  notePins(before: readonly PinReason[], after: readonly PinReason[]): void;
}

/** The COMMIT of a client that has given the server up. See commit-ahead.ts. */
export interface PendingCommit {
  /** Has it answered ahead of what is sent next. `follower` learns how it went. */
  lead(follower: ReplyHandler): void;
  /** Nothing follows it. `done` is called when the server is idle, or lost. */
  goAlone(done: () => void): void;
  await(callback: () => void): void;
  onError(error: ErrorResponse): void;
}

/** The client that a server's process id stands for. */
export interface PidOwner {
  readonly id: number;
  /** The server that it has to itself. */
  readonly server: Server | undefined;
  close(reason: string, error?: ErrorResponse): void;
}

/** What login triggers left. It is the starting state of a client whose start-up packet the server was opened with. */
export interface StartingState {
  readonly settings: Settings;
  /** Unless this is 0, only that very server has the state, and so only one client can start from it. */
  readonly held: Effects;
}

/** What logging in told of a server. */
export interface LoginResult {
  /** It leads to the very same server. */
  readonly route: Route;
  /** When the attempt began. */
  readonly startedAtMs: number;
  /** Whether the server asked for a password. */
  readonly password: boolean;
  readonly cancelKey: Buffer;
  readonly reported: Settings;
  /** Present where the module speaks. */
  readonly facts: ModuleFacts | undefined;
}

/** One connection to PostgreSQL that has logged in: what it owes, and what state it is in. */
export class Server extends RequestSender {
  readonly history = new ServerHistory();
  readonly stopwatch: Stopwatch = new Stopwatch(this);
  /** What the module says, or undefined where facts come from probes. */
  readonly facts: ModuleFacts | undefined;
  origin: Origin = {
    identity: Settings.NONE,
    superuser: false,
    context: Settings.NONE,
    limits: Settings.NONE,
  };
  generation: Generation = ANY_GENERATION;
  /** Present if login triggers ran on it. */
  starting: StartingState | undefined = undefined;
  home!: ServerHome;
  /** Called once, when it is next given back to the pool. */
  onReleased: (() => void) | undefined;
  /** Set once it is closing. */
  failure: ErrorResponse | undefined;

  /** Whether it is to be closed when it is next free. */
  stale = false;
  /** Whether, once it is closed, what it runs is cancelled until its backend has gone. */
  killed = false;
  /** What connect_query has set. Every client's settings are laid over these. */
  baseline: Settings = Settings.NONE;

  /** Whether its last known settings could make the pooler's own statements fail. At first, its role's might. */
  hindered = true;
  /** What a probe has found that its user may not read. */
  denied: readonly string[] = [];

  status: number = Status.Idle;

  /** The segment in whose current transaction the pooler has run a statement among the client's requests. */
  injectedSegment = -1;
  /** What has been set on it, or undefined when that is not known. */
  settings: Settings | undefined = Settings.NONE;
  /** Whether it may have settings besides, which a probe could not see. */
  hiddenSettings = false;
  /** The start-up values of a client for whom some of `settings` were left to its own login, where no probe sees them. */
  reliesOnStartup: Settings | undefined;
  /** What it has said by ParameterStatus. */
  reported: Settings;
  /** The names in `reported` that changed since a client was last told, in the order they came. */
  readonly newlyReported = new Set<string>();

  /** The catalog's count of mispredictions when the server was last known to be clean. */
  mispredictions = 0;
  lastClientId = 0;
  /** Present until it has been answered. */
  commitAhead: PendingCommit | undefined = undefined;
  /** Present while its last client may have values of currval and lastval that are only here. */
  draws: Draws | undefined = undefined;
  /** The client for which someone knows its process id. No other may use it. */
  toldTo: PidOwner | undefined = undefined;
  /** How many statements have been given its process id to signal, and have yet to end. */
  signalsUnderWay = 0;
  cancelsUnderWay = 0;
  idleSinceMs = 0;
  /** The size of all the messages that it has sent. */
  bytesReceived = 0;
  /** Whether it has passed anything on to a client since this was last cleared. */
  replied = false;

  private attached: ServerUser | undefined = undefined;
  /** Its user, while that takes the replies. */
  private reader: ServerUser | undefined = undefined;
  private transparent = false;
  /** Whether the rest of the message that is arriving goes to the client. */
  private forwardingRest = false;
  /** `bytesReceived` when it was last seen to keep the pooler waiting, and since when it has been that. */
  private silentAtBytes = -1;
  private silentSinceMs = Number.NaN;

  constructor(
    readonly id: number,
    channel: Channel,
    private readonly owner: ServerOwner,
    /** The start-up parameters that it was opened with on its clients' behalf. */
    readonly login: Settings,
    readonly openedAtMs: number,
    readonly loginResult: LoginResult,
  ) {
    super(channel);
    this.reported = loginResult.reported;
    this.facts = loginResult.facts;
  }

  get user(): ServerUser | undefined {
    return this.attached;
  }

  /** Whether its user takes the replies, so that no client has seen any. */
  get withholdsReplies(): boolean {
    return this.reader !== undefined;
  }

  get closeNeeded(): boolean {
    return this.stale || this.channel.outdated;
  }

  override get midMessage(): boolean {
    return this.forwardingRest && this.streaming;
  }

  /**
   * How long it has sent nothing, while a reply was due or it would read no more. Only calls at each tick measure this,
   * so messages cost nothing.
   */
  silenceMs(nowMs: number): number {
    if (this.silentAtBytes !== this.bytesReceived) this.silentSinceMs = nowMs;
    this.silentAtBytes = this.pending.due || this.out.backedUp ? this.bytesReceived : -1;
    return nowMs - this.silentSinceMs;
  }

  /** Gives it a user, and a client to pass replies on to. */
  attach(user: ServerUser, client?: Connection): void {
    this.attached = user;
    this.reader = client === undefined && user.onReply !== undefined ? user : undefined;
    if (user.transparent) this.transparent = true;
    if (client !== undefined) this.pair(client);
  }

  detach(): void {
    this.attached = this.reader = undefined;
    this.unpair();
  }

  /** For a cancel or the like, which must hit its present client and not the one before. */
  afterCommit(callback: () => void): void {
    if (this.commitAhead === undefined) callback();
    else this.commitAhead.await(callback);
  }

  /** Records that these are all the settings that it has now. */
  setSettings(settings: Settings): void {
    this.settings = settings;
    this.hindered = hinders(settings) || hinders(this.baseline) || hinders(this.origin.limits);
    this.history.addNamesIn(settings);
    if (this.facts !== undefined) this.facts.settingsChanged = false;
  }

  /** Marks all that its last client left as a stranger's. The next has these settings. */
  disown(settings: Settings): void {
    this.statements.clientNamedForeign = this.statements.clientNamed.size > 0;
    this.statements.unnamed = undefined;
    this.draws?.lose();
    this.history.handTo(settings);
    if (this.hiddenSettings || this.statements.needsDeallocating) this.settings = undefined;
  }

  /** Asks the backend to exit. Whatever it was sent still runs, and an open transaction is rolled back. */
  close(reason: CloseReason, detail: string = CLOSE_TEXTS[reason], error?: ErrorResponse): void {
    if (this.failure !== undefined) return;
    this.failure = error ?? ErrorResponse.of('FATAL', SqlState.ConnectionFailure, detail);
    if (this.pending.empty && !this.transparent) writeTerminate(this.out);
    this.out.flush();
    this.channel.end(this.killed);
    this.draws?.lose();
    this.owner.onServerClosing(this, reason, detail);
    this.attached?.onLost?.(this.failure);
    this.framer.stop();
    this.detach();
    this.pending.skipAll();
  }

  destroy(): void {
    this.channel.destroy();
  }

  onEnd(): void {
    this.channel.destroy();
  }

  onClose(error: Error | undefined): void {
    this.close('lost', error && `${CLOSE_TEXTS.lost}: ${error.message}`);
    this.owner.onServerClosed(this);
  }

  gather(type: number, size: number): number {
    if (this.transparent) return HEADER_BYTES;
    if (type === Backend.DataRow || type === Backend.CopyData) {
      if (this.reader !== undefined) return Math.min(size, MAX_GATHERED_BYTES);
      if (this.pending.first?.replyTo === 'client') return HEADER_BYTES;
    } else if (type !== Backend.ReadyForQuery) {
      return Math.min(size, MAX_GATHERED_BYTES);
    }
    if (size > MAX_OWN_MESSAGE_BYTES) throw new ProtocolError(`a message of ${size} bytes is too long`);
    return size;
  }

  onMessage(frame: Frame): boolean {
    if (this.transparent) {
      this.forward(frame);
      return true;
    }
    this.forwardingRest = false;
    this.bytesReceived += frame.end - frame.start + frame.remaining;
    const due = this.pending.first;
    if (this.reader !== undefined && due?.replyTo !== 'pooler' && this.reader.onReply?.(frame)) return true;
    switch (frame.type) {
      case Backend.ErrorResponse:
        this.onErrorResponse(frame, due);
        break;
      case Backend.NoticeResponse:
        if (due === undefined || due.replyTo === 'client') this.forward(frame);
        break;
      case Backend.NotificationResponse:
        if (!this.attached?.onNotification?.(frame)) this.forward(frame);
        break;
      case Backend.ParameterStatus:
        this.onParameterStatus(frame.string(), frame.string());
        break;
      case Backend.ReadyForQuery:
        this.onReadyForQuery(frame, due);
        break;
      default:
        if (due === undefined) throw new ProtocolError(`unexpected message type ${frame.type}`);
        due.handler?.onReply?.(frame);
        if (due.replyTo === 'client') this.forward(frame);
        if (completes(due.request, frame.type)) this.pending.shift('done');
        else if (frame.type === Backend.CopyInResponse) this.attached?.onCopyIn?.();
    }
    return true;
  }

  onRest(frame: Frame): void {
    if (this.forwardingRest) this.forward(frame);
  }

  protected override onInput(): void {
    if (!this.streaming) this.attached?.onProgress?.();
  }

  protected onFault(error: unknown): void {
    const message = error instanceof Error ? error.message : String(error);
    const code = error instanceof ProtocolError ? SqlState.ProtocolViolation : SqlState.InternalError;
    const detail = `could not follow the server: ${message}`;
    this.close('error', detail, ErrorResponse.of('FATAL', code, detail));
  }

  private forward(frame: Frame): void {
    this.partner?.out.forward(frame.bytes, frame.start, frame.end);
    this.forwardingRest = this.replied = true;
  }

  private onParameterStatus(name: string, value: string): void {
    this.reported = this.reported.with(name, value);
    checkReported(this.reported);
    this.newlyReported.delete(name);
    this.newlyReported.add(name);
  }

  private onReadyForQuery(frame: Frame, due: PendingRequest | undefined): void {
    if (due === undefined || !endsSegment(due.request)) throw new ProtocolError('unexpected ReadyForQuery');
    const { replyTo } = due;
    this.status = frame.byte();
    this.facts?.read(frame);
    this.pending.shift('done');
    if (replyTo === 'client') this.attached?.onReady?.(frame);
  }

  private onErrorResponse(frame: Frame, due: PendingRequest | undefined): void {
    const sent = ErrorResponse.read(frame);
    if (sent.fatal || due === undefined) {
      this.commitAhead?.onError(sent);
      this.close('lost', `server said: ${sent.message}`, sent.asFatal());
      return;
    }
    // Code that was not known to deallocate has done so.
    if (due.bindsOwn && sent.code === SqlState.InvalidStatementName) this.statements.forgetOwn();
    let error = due.handler?.onError?.(sent) ?? sent;
    const sharedName = SHARED_NAME.exec(error.field('M') ?? '')?.[0];
    if (sharedName !== undefined && due.statementName !== undefined) {
      error = error.replaceAll(sharedName, due.statementName);
    }
    const passedOn = due.replyTo !== 'pooler';
    if (passedOn && error === sent) this.forward(frame);
    else if (passedOn && this.partner !== undefined) error.write(this.partner.out);

    if (!endsSegment(due.request)) {
      this.pending.shift('failed');
      this.skipping = !this.pending.skipToSync();
    }
    if (passedOn) this.attached?.onError?.(error);
  }
}
