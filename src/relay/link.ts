import type { Connection } from '../io/connection.js';
import type { Pool } from '../pool/pool.js';
import { startupNotIn } from '../server/history.js';
import { fail } from '../server/internal-query.js';
import type { ReplyHandler } from '../server/reply-queue.js';
import { endsSegment } from '../server/reply-queue.js';
import type { Server } from '../server/server.js';
import type { UnnamedStatement } from '../server/unnamed-statement.js';
import type { Need } from '../session/history.js';
import type { Session } from '../session/session.js';
import { UNCERTAIN_DIALECT } from '../session/session.js';
import type { Settings } from '../session/settings.js';
import type { Statement } from '../session/statement.js';
import type { Analysis, Shape } from '../sql/analysis.js';
import { Effect, type Effects } from '../sql/analysis.js';
import type { CatalogCache } from '../sql/catalog-cache.js';
import type { Tag } from '../sql/catalog-keys.js';
import type { ErrorResponse } from '../wire/error-response.js';
import type { Frame } from '../wire/frame.js';
import type { HeldInput } from '../wire/framer.js';
import { Frontend, Status } from '../wire/protocol.js';
import type { MessageWriter } from '../wire/writer.js';
import { Classifier } from './classify.js';
import type { PendingDdl } from './facts/pending-ddl.js';
import type { RichReporter } from './facts/rich-reporter.js';
import { Prologue } from './history/prologue.js';
import { SegmentWork } from './segment-work.js';
import { RelayState, type Wait } from './state.js';
import type { Subscription } from './subscription.js';

/** The client, as its relay sees it. */
export interface LinkedClient extends Connection {
  readonly id: number;
  /** The name that it logged in by. */
  readonly user: string;
  /** The process id of its greeting. */
  readonly pid: number;
  readonly pool: Pool;
  readonly session: Session;
  readonly input: HeldInput;
  readonly server: Server | undefined;
  /** Present if it asked for rich messages. */
  readonly reporter: RichReporter | undefined;
  /** Whether its statement that locks these against readers may be sent. If not, it is resumed later. */
  mayExclude(tags: readonly Tag[]): boolean;
  /** Writes a ReadyForQuery. `server` is the one that the client has. */
  sendReady(status: number, server?: Server): void;
  /** It has given up its server for one that meets this need. `status` is that of its transaction. */
  requeue(need: Need, status: number): void;
  /** It has given up a server that skipped these messages. If it has `cancelled`, the first of them is to fail. */
  giveBack(messages: string, status: number, cancelled: boolean): void;
  /** Goes on from there. */
  retry(): void;
  /** It is giving up a server that has yet to answer its COMMIT. Its messages wait for `onCommitAnswered`. */
  onCommitSent(): void;
  onCommitAnswered(reply: (out: MessageWriter) => void): void;
  close(reason: string, error?: ErrorResponse): void;
}

/** What the parts of a relay share: its state, its two ends, and what has been sent since the server was last idle. */
export class Link extends RelayState {
  readonly session: Session;
  readonly classifier = new Classifier();
  /** It outlasts a server only while its transaction moves to another. */
  readonly prologue = new Prologue();
  /** Meaningful only while `active`. */
  server!: Server;

  /** The client's last request that replaced its unnamed statement. It outlasts a server. */
  unnamed: UnnamedStatement | undefined = undefined;

  /** What the client had been told at its last BEGIN or SAVEPOINT, if that is known. An error puts it back. */
  reportedAtSave: Settings | undefined = undefined;

  /** The same, at the last BEGIN that the pooler answered. */
  reportedAtBegin: Settings | undefined = undefined;

  /** Made when it first listens. */
  subscription: Subscription | undefined = undefined;

  readonly work = new SegmentWork();

  /** The size of the statements that were sent to be parsed since the server last owed nothing. */
  parsedBytes = 0;
  /** Whether the rest of the message that the client is sending goes to the server. */
  forwardingRest = false;

  /** What the statements since the last idle moment can do. */
  effects: Effects = 0;
  /** Whether one of them may show data. */
  mayHaveRead = false;
  /** Whether one of them is a RESET or its like. */
  resetSent = false;
  /** The last segment that controls transactions, and so may commit. */
  controlSegment = -1;
  /** The last segment that may show data after it has committed. */
  lateReadSegment = -1;
  /** The last segment with a bare call of currval or lastval. */
  bareCallSegment = -1;
  /** The last segment that may change how text is parsed. */
  contextSegment = -1;
  /** Whether a statement since the last idle moment was seen to, perhaps in ways that are not reported. */
  contextTainted = false;
  /** Whether one of them has `Traces.changesFolding`. */
  foldingChanged = false;
  /** The catalog's epoch at the last idle moment. */
  catalogEpoch = 0;
  /** Present if there has been DDL since then. */
  ddl: PendingDdl | undefined = undefined;
  /** What has been looked up since then in a view of the catalog that is not everyone's. */
  ownCatalog: CatalogCache | undefined = undefined;

  constructor(readonly client: LinkedClient) {
    super();
    this.session = client.session;
  }

  /** It changes only while the client has no server. */
  get pool(): Pool {
    return this.client.pool;
  }

  /** The client's start-up values that its server was not opened with. They must be put back after a RESET. */
  get displacedStartup(): Settings {
    return startupNotIn(this.server.login, this.session.startup);
  }

  /** Whether a change to the parse context may be on its way. */
  get contextInDoubt(): boolean {
    return this.contextSegment >= this.server.pending.oldestSegment;
  }

  /** Whether a plan that was made now might differ from one made under the session's recorded settings. */
  get plansInDoubt(): boolean {
    return (this.effects & Effect.ParseContext) !== 0 || this.foldingChanged;
  }

  /** Whether the server has nothing to do, and no transaction. */
  get idle(): boolean {
    return this.server.status === Status.Idle && this.server.pending.empty && !this.segmentOpen;
  }

  /** Whether the server owes replies, and only for what the pooler sent it ahead of the client's first message. */
  get behindOpening(): boolean {
    const { pending } = this.server;
    return !pending.empty && !pending.awaitsReady && !this.segmentOpen;
  }

  /** Whether someone waits for the client's server, to use it or to close it. */
  get serverWanted(): boolean {
    return this.pool.inDemand || this.server.closeNeeded;
  }

  /** Whether the segment that has just ended may have committed a write, for all that its text tells. */
  get mayHaveCommitted(): boolean {
    const { server } = this;
    const ended = server.status === Status.Idle || this.controlSegment >= server.pending.oldestSegment - 1;
    return (
      ended &&
      ((this.effects & (Effect.Write | Effect.Ddl)) !== 0 || this.catalogEpoch !== this.pool.catalog.epoch)
    );
  }

  /** Whether the segment that has just ended may have shown data that is newer than its commit. */
  get mayHaveReadSince(): boolean {
    return this.lateReadSegment >= this.server.pending.oldestSegment - 1;
  }

  /** Reads the text of a Query or Parse, and leaves the frame behind it. */
  readShape(frame: Frame): Shape {
    return this.classifier.readShape(frame, this.contextInDoubt ? UNCERTAIN_DIALECT : this.session.dialect);
  }

  /** Behind the client's own DDL, whatever a statement names may have changed. */
  analyze(shape: Shape): Analysis {
    const analysis = this.pool.catalog.analyze(shape, this.ddl !== undefined);
    return this.ownCatalog && analysis.basis?.needsLookup ? this.ownCatalog.analyzeInDoubt(shape) : analysis;
  }

  /** Asks for the replies that the server is keeping back, and holds all messages until they have come. */
  drain(reason: Wait): Wait {
    this.server.sendFlush();
    return this.waitFor(reason);
  }

  /** Answers the client's message with this error. Its transaction fails, and the server passes over the rest of its segment. */
  refuse({ type }: Frame, error: ErrorResponse): undefined {
    fail(this.server, error);
    this.openSegment();
    if (type === Frontend.Query) this.unnamed = undefined;
    if (!endsSegment(type)) return;
    this.server.sendSync('client');
    this.endSegment();
  }

  /** A Query has destroyed the unnamed statement, or would have. */
  dropUnnamed(): void {
    this.unnamed = this.server.statements.unnamed = undefined;
  }

  /** Sends the client's message as it is. */
  forward(frame: Frame, handler?: ReplyHandler): void {
    this.server.sendAsIs(frame, handler);
    this.forwardingRest = true;
  }

  countParse({ text = '', parameterTypes }: Statement): void {
    this.parsedBytes += text.length + parameterTypes.length;
  }

  endSegment(): void {
    this.closeSegment();
    // What follows a transaction on a replica may need the primary.
    if (this.server.home.spec.standby || (this.session.rich && this.factsNeedSettling()))
      this.waitFor('earlier replies');
    if (this.subscription?.lent) this.waitFor('LISTEN');
    this.work.reset();
  }

  /** Forgets the statements since the last idle moment, whose transactions are over. */
  endTransactions(): void {
    this.ddl?.end();
    this.ddl = this.ownCatalog = undefined;
    this.effects = 0;
    this.contextTainted = this.foldingChanged = this.resetSent = this.mayHaveRead = false;
  }

  /** Whether a rich client's next ReadyForQuery takes more than the server's own. */
  private factsNeedSettling(): boolean {
    return (this.effects & Effect.Settings) !== 0 || this.client.reporter?.mustAsk(this.server) === true;
  }
}
