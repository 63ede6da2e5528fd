/** Exchanges that have the connection to themselves and are awaited step by step. */

import type { Frame } from '../wire/frame.js';
import {
  writeBind,
  writeCopyFail,
  writeDescribe,
  writeExecute,
  writeFlush,
  writeSync,
} from '../wire/frontend.js';
import { Backend, Frontend, Status, Target } from '../wire/protocol.js';
import { cancellable } from './cancel.js';
import type { Conversation } from './conversation.js';
import { ClientError, DatabaseError, UsageError } from './errors.js';
import {
  type Context,
  checkStatement,
  type Result,
  ResultBuilder,
  type RowOptions,
  writeParseText,
} from './execution.js';
import { checkText, isAtomic } from './sql-text.js';
import { type Parameter, writeBindValues } from './values.js';

/** Sends what `write` writes, and waits for ReadyForQuery, or without `synced`, until `onReply` returns true. */
export function exchange(
  conversation: Conversation,
  synced: boolean,
  write: () => void,
  onReply: (frame: Frame) => boolean = () => false,
  onError: () => void = () => {},
): Promise<void> {
  return new Promise((resolve, reject) => {
    let failure: ClientError | undefined;
    conversation.checkOpen();
    write();
    conversation.expect({
      synced,
      onReply,
      onError(error: ClientError): void {
        failure ??= error;
        onError();
      },
      onEnd: () => (failure === undefined ? resolve() : reject(failure)),
    });
    conversation.flush();
  });
}

export function writeQueryText({ out }: Conversation, text: string): void {
  out.begin(Frontend.Query).utf8(text).byte(0).end();
}

/** Has the server fail, so that the Sync behind this commits nothing. */
export function writeFailure({ out }: Conversation): void {
  writeBind(out, '', 'the client has given up');
}

export function refuseCopyIn(conversation: Conversation): void {
  writeCopyFail(conversation.out, 'the client has no data for this COPY');
  conversation.flush();
}

/** Runs any number of statements in the simple protocol. */
export async function runScript(
  context: Context,
  text: string,
  options: RowOptions,
): Promise<Result<unknown>[]> {
  const { conversation } = context;
  const results: Result<unknown>[] = [];
  let builder = new ResultBuilder(context, options);
  let failure: ResultBuilder['failure'];
  checkText(text);
  await exchange(
    conversation,
    true,
    () => writeQueryText(conversation, text),
    (frame) => {
      if (frame.type === Backend.CopyInResponse) refuseCopyIn(conversation);
      if (frame.type === Backend.CopyOutResponse)
        failure ??= {
          error: new UsageError('the script has run, but the output of its COPY was dropped; use copyTo'),
        };
      const result = builder.read(frame);
      if (result === undefined) return false;
      results.push(result);
      failure ??= builder.failure;
      builder = new ResultBuilder(context, options);
      return false;
    },
  );
  if (failure !== undefined) throw failure.error;
  return results;
}

/** Has the server check a statement, and keeps it prepared. */
export async function prepareStatement({ conversation, statements }: Context, text: string): Promise<void> {
  checkStatement(text);
  statements.keep(text);
  const statement = statements.get(text) === undefined ? statements.add(text, true) : undefined;
  if (statement === undefined) return;
  try {
    await exchange(conversation, true, () => {
      statements.writeCloses(conversation.out);
      writeParseText(conversation, statement.name, text);
      writeSync(conversation.out);
    });
    if (statement.state === 'parsing') statement.state = 'ready';
  } catch (error) {
    statements.drop(statement);
    statements.release(text);
    throw error;
  }
}

/** Fetches the next batch only when the last has been taken. Leaving early ends the statement, and is no error. */
export async function* streamRows(
  context: Context,
  text: string,
  parameters: readonly Parameter[],
  options: RowOptions & { readonly batchRows: number; readonly signal?: AbortSignal | undefined },
): AsyncGenerator<unknown, void> {
  const { conversation } = context;
  const builder = new ResultBuilder(context, options);
  const sync = (): Promise<void> => exchange(conversation, true, () => writeSync(conversation.out));
  let [opened, complete, failed] = [false, false, false];
  const write = (): void => {
    const { out } = conversation;
    if (!opened) {
      writeParseText(conversation, '', text);
      writeBindValues(out, '', parameters);
      writeDescribe(out, Target.Portal, '');
    }
    opened = true;
    writeExecute(out, '', options.batchRows);
    writeFlush(out);
  };
  const onReply = (frame: Frame): boolean => {
    complete = builder.read(frame) !== undefined;
    return complete || frame.type === Backend.PortalSuspended;
  };

  const judge = (error: unknown): unknown => {
    if (opened && error instanceof ClientError) {
      error.safeToRetry = (error.safeToRetry || error instanceof DatabaseError) && isAtomic(text);
    }
    return error;
  };

  checkStatement(text);
  try {
    while (!complete) {
      await cancellable(conversation, options.signal, () => exchange(conversation, false, write, onReply));
      if (builder.failure !== undefined) throw builder.failure.error;
      for (const row of builder.rows.splice(0)) {
        options.signal?.throwIfAborted();
        yield row;
      }
    }
  } catch (error) {
    failed = true;
    // A statement that is reported to have failed must not commit. Inside a transaction, that is for its end to say.
    if (opened && conversation.status === Status.Idle) writeFailure(conversation);
    throw judge(error);
  } finally {
    if (opened) await sync().catch((error: unknown) => (failed ? undefined : Promise.reject(judge(error))));
  }
}
