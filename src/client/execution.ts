/**
 * One statement in the extended protocol: what is sent for it, and what is made of its reply.
 *
 * Every execution has a Parse of its own. At Parse a server fixes the types of parameters, the functions and tables that
 * names stand for, and the values of literals such as 'now'. It revises only some of that when another session's DDL or
 * a setting outdates it, and tells the client nothing. So no statement that stays prepared can be known to be right.
 */

import type { Field } from '../wire/backend.js';
import type { Frame } from '../wire/frame.js';
import { writeDescribe, writeExecute, writeSync } from '../wire/frontend.js';
import { Backend, Frontend, ProtocolError, Target } from '../wire/protocol.js';
import type { Conversation, Pending } from './conversation.js';
import { type ClientError, DatabaseError, UsageError } from './errors.js';
import type { RowReaders } from './row-readers.js';
import type { Parsers, RowReader } from './rows.js';
import { checkText, copyDirection, isAtomic } from './sql-text.js';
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
  readonly readers: RowReaders;
}

const NO_FIELDS: readonly Field[] = [];

/** Gathers the rows of one statement after another. */
export class ResultBuilder {
  private reader: RowReader | undefined = undefined;
  rows: unknown[] = [];
  /** What a parser threw. The statement has run all the same. */
  failure: { readonly error: unknown } | undefined = undefined;

  constructor(
    private readonly context: Context,
    private readonly options: RowOptions,
  ) {}

  /** Returns the result if this message completes one. */
  read(frame: Frame): Result<unknown> | undefined {
    const { type } = frame;
    if (type === Backend.DataRow) this.addRow(frame);
    else if (type === Backend.CommandComplete) return this.complete(frame.string());
    else if (type === Backend.RowDescription)
      this.reader = this.context.readers.of(frame, this.options.parsers);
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

/** Makes the unnamed portal, and asks for its columns. */
export function writePortal(
  conversation: Conversation,
  text: string,
  parameters: readonly Parameter[],
): void {
  writeParseText(conversation, '', text);
  writeBindValues(conversation.out, parameters);
  writeDescribe(conversation.out, Target.Portal, '');
}

/** A COPY takes over the connection, and a server ends one that has anything else sent behind it. */
export function checkStatement(text: string): void {
  checkText(text);
  if (copyDirection(text) === undefined) return;
  throw new UsageError('COPY FROM STDIN and COPY TO STDOUT cannot share a pipeline; use copyFrom or copyTo');
}

export class Execution implements Pending {
  private readonly builder: ResultBuilder;
  private result: Result<unknown> | undefined = undefined;
  private error: ClientError | undefined = undefined;

  /** With `synced`, it is a segment by itself. */
  constructor(
    private readonly context: Context,
    private readonly text: string,
    private readonly parameters: readonly Parameter[],
    options: RowOptions,
    readonly synced: boolean,
    private readonly resolve: (result: Result<never>) => void,
    private readonly reject: (error: unknown) => void,
  ) {
    this.builder = new ResultBuilder(context, options);
  }

  /** Throws before it has written anything, or not at all. */
  send(): void {
    const { conversation } = this.context;
    conversation.checkOpen();
    checkStatement(this.text);
    writePortal(conversation, this.text, this.parameters);
    writeExecute(conversation.out, '');
    if (this.synced) writeSync(conversation.out);
    conversation.expect(this);
  }

  onReply(frame: Frame): boolean {
    this.result ??= this.builder.read(frame);
    return this.result !== undefined;
  }

  onError(error: ClientError): void {
    // What the server has refused is known to have failed, whatever becomes of the connection.
    this.error ??= error;
  }

  onEnd(): void {
    const { error, result, builder } = this;
    if (error instanceof DatabaseError) error.safeToRetry = isAtomic(this.text);
    if (error !== undefined) this.reject(error);
    else if (builder.failure !== undefined) this.reject(builder.failure.error);
    else if (result === undefined) this.reject(new ProtocolError('the server gave no result'));
    else this.resolve(result as Result<never>);
  }
}
