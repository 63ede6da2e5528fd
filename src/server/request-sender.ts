import { Connection } from '../io/connection.js';
import type { Frame } from '../wire/frame.js';
import {
  NO_PARAMETER_TYPES,
  writeBind,
  writeClose,
  writeDescribe,
  writeExecute,
  writeFlush,
  writeParse,
  writeQuery,
  writeSync,
} from '../wire/frontend.js';
import { Frontend, HEADER_BYTES, Target } from '../wire/protocol.js';
import { Journal } from './journal.js';
import { type PendingRequest, type ReplyHandler, ReplyQueue, type ReplyTarget } from './reply-queue.js';
import { ServerStatements } from './statements.js';

/** The sending half of a server. Each method writes a message and records what is owed for it, so the two cannot disagree. */
export abstract class RequestSender extends Connection {
  readonly pending = new ReplyQueue();
  readonly journal = new Journal(this.pending);
  readonly statements = new ServerStatements();
  /** Whether the server is discarding requests until a Sync that has yet to be sent. */
  skipping = false;

  sendQuery(sql: string, replyTo: ReplyTarget, handler?: ReplyHandler): void {
    writeQuery(this.out, sql);
    this.statements.unnamed = undefined;
    this.pending.push(Frontend.Query, replyTo, handler);
  }

  sendParse(
    name: string,
    sql: string,
    replyTo: ReplyTarget,
    handler?: ReplyHandler,
    types = NO_PARAMETER_TYPES,
  ): void {
    writeParse(this.out, name, sql, types);
    if (name === '') this.statements.unnamed = undefined;
    this.pending.push(Frontend.Parse, replyTo, handler);
  }

  /** `values` are parameters as text, or all that follows a Bind's two names. */
  sendBind(
    portal: string,
    statement: string,
    replyTo: ReplyTarget,
    handler?: ReplyHandler,
    values?: readonly (string | null)[] | string,
  ): PendingRequest {
    if (typeof values === 'string')
      this.out.begin(Frontend.Bind).string(portal).string(statement).raw(values).end();
    else writeBind(this.out, portal, statement, values);
    return this.pending.push(Frontend.Bind, replyTo, handler);
  }

  sendDescribe(statement: string, replyTo: ReplyTarget, handler: ReplyHandler): void {
    writeDescribe(this.out, Target.Statement, statement);
    this.pending.push(Frontend.Describe, replyTo, handler);
  }

  sendExecute(portal: string, replyTo: ReplyTarget, handler?: ReplyHandler, maxRows = 0): void {
    writeExecute(this.out, portal, maxRows);
    this.pending.push(Frontend.Execute, replyTo, handler);
  }

  sendClose(target: number, name: string, replyTo: ReplyTarget, handler?: ReplyHandler): void {
    writeClose(this.out, target, name);
    this.pending.push(Frontend.Close, replyTo, handler);
  }

  sendSync(replyTo: ReplyTarget, handler?: ReplyHandler): void {
    writeSync(this.out);
    this.skipping = false;
    this.pending.push(Frontend.Sync, replyTo, handler);
  }

  sendFlush(): void {
    writeFlush(this.out);
    this.pending.onFlush();
  }

  /** Passes on a client's message, or as much of it as has come. */
  sendAsIs({ type, bytes, start, end }: Frame, handler?: ReplyHandler): void {
    this.out.forward(bytes, start, end);
    if (type === Frontend.Sync) this.skipping = false;
    this.pending.push(type, 'client', handler);
  }

  /**
   * Passes on the rest of a complete request, from behind this message up to `end`, and extends the frame over it. That may begin
   * with the Bind, and else with the Describe or Execute at `executionStart`.
   */
  sendRest(frame: Frame, executionStart: number, end: number, onDescribed?: ReplyHandler): void {
    const { pending } = this;
    this.out.forward(frame.bytes, frame.end, end);
    if (frame.end < executionStart) pending.push(Frontend.Bind, 'client');
    if (frame.bytes[executionStart] === Frontend.Describe)
      pending.push(Frontend.Describe, 'client', onDescribed);
    pending.push(Frontend.Execute, 'client');
    pending.push(Frontend.Sync, 'client');
    frame.end = end;
  }

  /** As `sendAsIs`, for a Bind or Describe whose statement, named at `nameStart`, has another name here. */
  sendRenamed(frame: Frame, nameStart: number, nameEnd: number, clientsName: string, name: string): void {
    const { type, bytes, start, end, remaining } = frame;
    this.out
      .begin(type)
      .bytes(bytes, start + HEADER_BYTES, nameStart)
      .string(name)
      .end(end - nameEnd + remaining);
    this.out.forward(bytes, nameEnd, end);
    this.pending.push(type, 'client').statementName = clientsName;
  }
}
