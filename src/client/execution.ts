/** One statement in the extended protocol: what is sent for it, and what is made of its reply. */

import { type Field, readRowDescription } from '../wire/backend.js';
import type { Frame } from '../wire/frame.js';
import { writeDescribe, writeExecute, writeSync } from '../wire/frontend.js';
import { Backend, Frontend, ProtocolError, Status, Target } from '../wire/protocol.js';
import type { Conversation, Pending } from './conversation.js';
import { type ClientError, DatabaseError, UsageError } from './errors.js';
import { type Parsers, RowReader } from './rows.js';
import { checkText, copyDirection, isAtomic, isReusable, outdatesStatements } from './sql-text.js';
import type { NamedStatement, Statements } from './statements.js';
import { type Parameter, writeBindValues } from './values.js';

export type Row = Record<string, unknown>;

export interface Result<R = Row> {
  readonly rows: R[];
  /** The command tag without its numbers, such as `INSERT` or `CREATE TABLE`. Empty for an empty statement. */
  readonly command: string;
  /** The number of rows in the tag, if it has one. */
  readonly rowCount: number | undefined;
  readonly fields: readonly Field[];
}

export interface RowOptions {
  /** 'array' gives each row as an array, which also keeps columns of equal names apart. */
  readonly rowMode?: 'object' | 'array';
  /** These win over the connection's. */
  readonly parsers?: Parsers;
}

/** What all the statements of one connection share. */
export interface Context {
  readonly conversation: Conversation;
  readonly statements: Statements;
  readonly parsers: Parsers;
}

const NO_FIELDS: readonly Field[] = [];
/** A prepared statement's columns have changed, or it is gone. */
const STALE_CODES: readonly string[] = ['0A000', '26000'];

/** Gathers the rows of one statement after another. */
export class ResultBuilder {
  reader: RowReader | undefined = undefined;
  rows: unknown[] = [];
  /** What a parser threw. The statement has run all the same. */
  failure: { readonly error: unknown } | undefined = undefined;

  constructor(
    private readonly context: Context,
    private readonly options: RowOptions,
  ) {}

  describe(fields: readonly Field[]): void {
    const { parsers } = this.context;
    this.reader = new RowReader(fields, { ...parsers, ...this.options.parsers });
  }

  /** Returns the result if this message completes one. */
  read(frame: Frame): Result<unknown> | undefined {
    const { type } = frame;
    if (type === Backend.DataRow) this.addRow(frame);
    else if (type === Backend.CommandComplete) return this.complete(frame.string());
    else if (type === Backend.RowDescription) this.describe(readRowDescription(frame));
    else if (type === Backend.EmptyQueryResponse) return this.complete('');
    return undefined;
  }

  private addRow(frame: Frame): void {
    const { reader } = this;
    if (reader === undefined) throw new ProtocolError('a row came without a description');
    try {
      if (this.failure === undefined)
        this.rows.push(this.options.rowMode === 'array' ? reader.array(frame) : reader.object(frame));
    } catch (error) {
      if (error instanceof ProtocolError) throw error;
      this.failure = { error };
    }
  }

  private complete(tag: string): Result<unknown> {
    const { rows, reader } = this;
    const lastSpace = tag.lastIndexOf(' ');
    const counted = tag.charCodeAt(tag.length - 1) <= 0x39;
    if (!counted && outdatesStatements(tag)) this.context.statements.expireAll();
    return {
      rows,
      command: counted ? tag.slice(0, tag.indexOf(' ')) : tag,
      rowCount: counted ? Number(tag.slice(lastSpace + 1)) : undefined,
      fields: reader?.fields ?? NO_FIELDS,
    };
  }
}

export function writeParseText({ out }: Conversation, name: string, text: string): void {
  out.begin(Frontend.Parse).string(name).utf8(text).byte(0).uint16(0).end();
}

/** A COPY takes over the connection, and a server ends one that has anything else sent behind it. */
export function checkStatement(text: string): void {
  checkText(text);
  if (copyDirection(text) === undefined) return;
  throw new UsageError('COPY FROM STDIN and COPY TO STDOUT cannot share a pipeline; use copyFrom or copyTo');
}

export class Execution implements Pending {
  private readonly builder: ResultBuilder;
  private statement: NamedStatement | undefined = undefined;
  private parsing = false;
  private bound = false;
  private result: Result<unknown> | undefined = undefined;
  private error: ClientError | undefined = undefined;

  /** With `synced`, it is a segment by itself. */
  constructor(
    private readonly context: Context,
    private readonly text: string,
    private readonly parameters: readonly Parameter[],
    private readonly options: RowOptions,
    readonly synced: boolean,
    private readonly resolve: (result: Result<never>) => void,
    private readonly reject: (error: unknown) => void,
  ) {
    this.builder = new ResultBuilder(context, options);
  }

  /** Throws before it has written anything, or not at all. */
  send(opensSegment: boolean): void {
    const { text, builder } = this;
    const { conversation, statements } = this.context;
    conversation.checkOpen();
    const known = statements.get(text);
    if (known === undefined) checkStatement(text);
    const ready = known?.state === 'ready';
    this.statement = known === undefined ? statements.add(text, isReusable(text)) : ready ? known : undefined;
    this.parsing = !ready;
    const { out } = conversation;
    const name = this.statement?.name ?? '';
    // The columns of a query are fixed when it is prepared, but not those of a FETCH.
    const reader = ready && this.options.parsers === undefined ? known.reader : undefined;

    if (opensSegment) statements.writeCloses(out);
    if (!ready) writeParseText(conversation, name, text);
    writeBindValues(out, name, this.parameters);
    if (reader === undefined) writeDescribe(out, Target.Portal, '');
    builder.reader = reader;
    writeExecute(out, '');
    if (this.synced) writeSync(out);
    // Its reply would say so too, but too late for the statements that are sent behind it.
    if (this.statement === undefined && outdatesStatements(text)) statements.expireAll();
    conversation.expect(this);
  }

  onReply(frame: Frame): boolean {
    const { statement, builder } = this;
    const { type } = frame;
    if (type === Backend.BindComplete) {
      this.bound = true;
      return false;
    }
    if (type === Backend.ParseComplete && statement?.state === 'parsing') statement.state = 'ready';
    this.result ??= builder.read(frame);
    if (
      type === Backend.RowDescription &&
      statement &&
      this.options.parsers === undefined &&
      isReusable(this.text)
    ) {
      statement.reader = builder.reader;
    }
    return this.result !== undefined;
  }

  onError(error: ClientError): void {
    // What the server has refused is known to have failed, whatever becomes of the connection.
    this.error ??= error;
  }

  onEnd(): void {
    const { error, result, statement, builder } = this;
    if (error === undefined) {
      if (builder.failure !== undefined) this.reject(builder.failure.error);
      else if (result === undefined) this.reject(new ProtocolError('the server gave no result'));
      else this.resolve(result as Result<never>);
      return;
    }
    const { conversation, statements } = this.context;
    const stale = error instanceof DatabaseError && !this.parsing && !this.bound && mayBeStale(error);
    if (statement !== undefined && (stale || statement.state === 'parsing')) statements.drop(statement);
    // It can be sent again unseen only if that changes no order, and no transaction has failed with it.
    if (stale && this.synced && conversation.status === Status.Idle && conversation.outstanding === 0) {
      this.error = undefined;
      this.retry();
      return;
    }
    if (error instanceof DatabaseError) error.safeToRetry = isAtomic(this.text);
    error.transient ||= stale && STALE_CODES.includes(error.code);
    this.reject(error);
  }

  private retry(): void {
    try {
      this.send(true);
      this.context.conversation.flush();
    } catch (error) {
      this.reject(error);
    }
  }
}

/**
 * Whether a statement may have failed at Bind only because it was prepared earlier. Its parameters keep their types when
 * a column's changes, and then a value does not fit (class 22) or an operator is missing (class 42).
 */
function mayBeStale({ code }: DatabaseError): boolean {
  return STALE_CODES.includes(code) || code.startsWith('22') || code.startsWith('42');
}
