import type { Catalog } from '../pool/catalog.js';
import type { RoutedClient, RoutedRequest } from '../pool/router.js';
import { ownLibrariesRead } from '../relay/history/libraries.js';
import { UnnamedStatement } from '../server/unnamed-statement.js';
import type { Session } from '../session/session.js';
import { Statement } from '../session/statement.js';
import type { Shape, Traces } from '../sql/analysis.js';
import { shapeOf, UNKNOWN_SHAPE } from '../sql/shapes.js';
import type { Dependencies } from '../sql/versions.js';
import { CompleteRequest } from '../wire/complete-request.js';
import type { Frame } from '../wire/frame.js';
import type { HeldInput } from '../wire/framer.js';
import { NO_PARAMETER_TYPES, readName } from '../wire/frontend.js';
import { Frontend } from '../wire/protocol.js';
import type { StatementCost } from './lanes/statement-cost.js';

const flight = new CompleteRequest();

const MAX_BEGIN_BYTES = 256;
const MODE = String.raw`(?:read\s+only|isolation\s+level\s+(?:repeatable\s+read|read\s+(?:un)?committed)|(?:not\s+)?deferrable)`;
const BEGIN_READ_ONLY = new RegExp(
  String.raw`^\s*(?:begin(?:\s+(?:transaction|work))?|start\s+transaction)(?=.*read\s+only)(?:[\s,]+${MODE})+[\s;]*$`,
  'is',
);

/** What has a read in its care, and so must hear when its client loses interest. */
export interface Runner {
  readonly waitNode?: { readonly queued: boolean };
  onWithdrawn(): void;
  cancel?(done: () => void): boolean;
}

/** Hears how a read has ended on the host that it was given to. */
export interface ReadObserver {
  onAnswered(session: Session): void;
  onDeclined(): void;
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
  private readonly input: HeldInput;

  private constructor(
    client: RoutedClient,
    readonly shape: Shape,
    /** The named statement that it binds. */
    readonly statement: Statement | undefined,
    /** Whether it reaches nothing but listed built-in functions, and so may share a transaction. */
    readonly builtin: boolean,
    readonly traces: Traces | undefined,
    readonly settingsRead: readonly string[],
    readonly dependencies: Dependencies | undefined,
    /** The catalog's epoch when it was found to be a plain read. */
    readonly epoch: number,
  ) {
    const { start } = flight;
    this.client = client;
    this.session = client.session;
    this.input = client.input;
    this.size = flight.end - start;
    this.simple = flight.simple;
    this.textStart = flight.textStart - start;
    this.textEnd = flight.textEnd - start;
    this.bindStart = flight.bindStart - start;
    this.bindRestStart = flight.bindRestStart - start;
    this.bindEnd = flight.bindEnd - start;
  }

  /** Returns the read that begins with this message, if it is one and the client has sent nothing behind it. */
  static recognize(client: RoutedClient, frame: Frame, catalog: Catalog): Read | undefined {
    if (!flight.read(frame) || flight.end < frame.limit) return undefined;
    const { session } = client;
    let statement: Statement | undefined;
    if (flight.textStart < 0) {
      statement = session.statements.get(flight.statementName);
      if (!statement?.rowType || statement.command || statement.context.key !== session.context.key)
        return undefined;
    }
    const shape = statement?.shape ?? shapeOf(frame.bytes, flight.textStart, flight.textEnd, session.dialect);
    const { epoch } = catalog;
    const { read, traces, settingsRead, dependencies } = catalog.analyze(shape);
    if (read === 'no') return undefined;
    if (ownLibrariesRead(session, settingsRead, traces).length > 0) return undefined;
    return new Read(client, shape, statement, read === 'builtin', traces, settingsRead, dependencies, epoch);
  }

  /** Returns a read that stands for a transaction, if this message begins one that a standby can run. */
  static recognizeTransaction(client: RoutedClient, frame: Frame, catalog: Catalog): Read | undefined {
    if (frame.remaining > 0 || frame.end - frame.start > MAX_BEGIN_BYTES) return undefined;
    if (
      frame.type === Frontend.Parse &&
      (frame.end === frame.limit || frame.bytes[frame.end] !== Frontend.Bind)
    )
      return undefined;
    if (frame.type === Frontend.Parse || frame.type === Frontend.Bind) frame.rewind().skipString();
    else if (frame.type === Frontend.Query) frame.rewind();
    else return undefined;
    const text =
      frame.type === Frontend.Bind ? client.session.statements.get(readName(frame))?.text : frame.string();
    if (!BEGIN_READ_ONLY.test(text ?? '')) return undefined;
    const read = new Read(client, UNKNOWN_SHAPE, undefined, false, undefined, [], undefined, catalog.epoch);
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

  withdraw(): void {
    const { runner } = this;
    this.client = this.runner = undefined;
    runner?.onWithdrawn();
  }

  cancelOnServer(done: () => void): boolean {
    return this.runner?.cancel?.(done) ?? false;
  }

  /** Has the client run it on the primary, in the usual way. Returns whether the client was still waiting. */
  decline(): boolean {
    const client = this.finish();
    if (client === undefined) return false;
    this.observer?.onDeclined();
    client.onDeclined();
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
