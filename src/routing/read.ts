import type { Catalog } from '../pool/catalog.js';
import type { ClassifiedRequest, RoutedBlock, RoutedClient, RoutedRequest } from '../pool/router.js';
import type { Waiter, WaitNode } from '../pool/wait-queue.js';
import { ownLibrariesRead } from '../relay/history/libraries.js';
import type { Server } from '../server/server.js';
import { UnnamedStatement } from '../server/unnamed-statement.js';
import type { Session } from '../session/session.js';
import type { Settings } from '../session/settings.js';
import { Statement } from '../session/statement.js';
import type { Basis, Shape, Traces } from '../sql/analysis.js';
import { UNKNOWN_SHAPE } from '../sql/shapes.js';
import type { Dependencies } from '../sql/versions.js';
import { CompleteRequest } from '../wire/complete-request.js';
import type { HeldInput } from '../wire/framer.js';
import { NO_PARAMETER_TYPES } from '../wire/frontend.js';
import { Frontend, Status } from '../wire/protocol.js';
import type { StatementCost } from './lanes/statement-cost.js';

const NO_OFFSETS = new CompleteRequest();

/** What has a read in its care, and so must hear when its client loses interest. */
export interface Runner {
  readonly waitNode?: WaitNode<Waiter>;
  readonly server?: Server | undefined;
  readonly streaming?: boolean;
  onWithdrawn(): void;
  cancel?(done: () => void): boolean;
}

/** Hears how a read has ended on the host that it was given to. */
export interface ReadObserver {
  onAnswered(session: Session): void;
  onDeclined(): void;
  /** The replica had no server for it in time, and has let it go. */
  onWaitedInVain?(): void;
}

/**
 * A plain read that a client is waiting for: one whole autocommit SELECT that can run anywhere, and again.
 * Its bytes stay with the client until it is answered. Offsets count from their start.
 */
export class Read implements RoutedRequest {
  /** Undefined once the client no longer waits for this. */
  client: RoutedClient | undefined;
  readonly size: number;
  readonly simple: boolean;
  readonly textStart: number;
  readonly textEnd: number;
  readonly bindStart: number;
  /** Where its Bind goes on after the two names. */
  readonly bindRestStart: number;
  readonly bindEnd: number;
  /** What has been seen of its statement where it is queued. */
  cost: StatementCost | undefined = undefined;
  runner: Runner | undefined = undefined;
  observer: ReadObserver | undefined = undefined;
  /** Whether it only begins a read-only transaction, for which its client needs a server. */
  transaction = false;
  /** How the server described the unnamed statement that it parses. */
  rowType: string | undefined = undefined;
  readonly session: Session;
  /** What it is to run under. */
  readonly settings: Settings;
  readonly block: RoutedBlock | undefined;
  private readonly input: HeldInput;

  private constructor(
    client: RoutedClient,
    request: CompleteRequest,
    readonly shape: Shape,
    /** The named statement that it binds. */
    readonly statement: Statement | undefined,
    /** Whether it reaches nothing but listed built-in functions, and so may share a transaction. */
    readonly builtin: boolean,
    readonly traces: Traces | undefined,
    readonly settingsRead: readonly string[],
    readonly dependencies: Dependencies | undefined,
    /** It is a plain read for as long as this holds. */
    readonly basis: Basis | undefined,
  ) {
    const { start } = request;
    this.client = client;
    this.session = client.session;
    this.settings = client.session.inForce;
    this.block = client.lazyBlock;
    this.input = client.input;
    this.size = request.end - start;
    this.simple = request.simple;
    this.textStart = request.textStart - start;
    this.textEnd = request.textEnd - start;
    this.bindStart = request.bindStart - start;
    this.bindRestStart = request.bindRestStart - start;
    this.bindEnd = request.bindEnd - start;
  }

  /** Returns the read that a request is, if it is one and the client has sent nothing behind it. */
  static of(
    client: RoutedClient,
    { frame, shape, statement, complete }: ClassifiedRequest,
    catalog: Catalog,
  ): Read | undefined {
    const { session } = client;
    if (complete === undefined || complete.end < frame.limit) return undefined;
    if (statement !== undefined && (!statement.rowType || statement.context.key !== session.context.key))
      return undefined;
    const { read, traces, settingsRead, dependencies, basis } = catalog.analyze(shape);
    if (read === 'no') return undefined;
    if (ownLibrariesRead(session, settingsRead, traces).length > 0) return undefined;
    return new Read(
      client,
      complete,
      shape,
      statement,
      read === 'builtin',
      traces,
      settingsRead,
      dependencies,
      basis,
    );
  }

  /** Returns a read that stands for the read-only transaction which a request begins, unless it is only being parsed. */
  static ofTransaction(client: RoutedClient, { frame }: ClassifiedRequest): Read | undefined {
    if (
      frame.type === Frontend.Parse &&
      (frame.end === frame.limit || frame.bytes[frame.end] !== Frontend.Bind)
    )
      return undefined;
    const read = new Read(
      client,
      NO_OFFSETS,
      UNKNOWN_SHAPE,
      undefined,
      false,
      undefined,
      [],
      undefined,
      undefined,
    );
    read.transaction = true;
    return read;
  }

  /** While the client waits, its request lies in these from `at` on. */
  get bytes(): Buffer {
    return this.input.backlog;
  }

  get at(): number {
    return this.input.backlogStart;
  }

  get parsesUnnamed(): boolean {
    return !this.simple && this.statement === undefined;
  }

  get queued(): boolean {
    return this.runner?.waitNode?.queued === true;
  }

  get waiter(): Waiter | undefined {
    return this.runner?.waitNode?.item;
  }

  get server(): Server | undefined {
    return this.runner?.server;
  }

  get streaming(): boolean {
    return this.runner?.streaming === true;
  }

  /** That of its client's transaction, once it has succeeded. */
  get status(): number {
    return this.block === undefined ? Status.Idle : Status.InTransaction;
  }

  withdraw(): void {
    const { runner } = this;
    this.client = this.runner = undefined;
    runner?.onWithdrawn();
  }

  cancelOnServer(done: () => void): boolean {
    return this.runner?.cancel?.(done) ?? false;
  }

  /** Has the client run it on the primary, in the usual way. Returns whether the client was still waiting. */
  decline(final = false): boolean {
    const client = this.finish();
    if (client === undefined) return false;
    this.observer?.onDeclined();
    client.onDeclined(final);
    return true;
  }

  /** Ends the routing, and returns the client if it is still waiting. */
  finish(): RoutedClient | undefined {
    const { client } = this;
    this.client = undefined;
    return client;
  }

  /** To be called when the client has been sent the whole reply. */
  onAnswered(): void {
    const client = this.finish();
    if (client === undefined) return;
    this.observer?.onAnswered(this.session);
    client.onAnswered(this.size, this.unnamedAfter(client));
  }

  private unnamedAfter({ session }: RoutedClient): UnnamedStatement | 'kept' | undefined {
    if (this.simple) return undefined;
    if (this.statement !== undefined) return 'kept';
    const { bytes, at } = this;
    const text = bytes.toString('latin1', at + this.textStart, at + this.textEnd);
    const statement = new Statement(text, this.shape, session.context);
    statement.rowType = this.rowType;
    if (this.bindStart - this.textEnd > 1 + NO_PARAMETER_TYPES.length) {
      statement.parameterTypes = bytes.toString('latin1', at + this.textEnd + 1, at + this.bindStart);
    }
    return UnnamedStatement.usedElsewhere(statement);
  }
}
