/** Exchanges that have the connection to themselves and are awaited step by step. */

import type { Frame } from '../wire/frame.js';
import { writeBind, writeCopyFail, writeSync } from '../wire/frontend.js';
import { Backend, Frontend } from '../wire/protocol.js';
import type { Conversation } from './conversation.js';
import { type ClientError, UsageError } from './errors.js';
import {
  type Context,
  checkStatement,
  type Result,
  ResultBuilder,
  type RowOptions,
  writeParseText,
} from './execution.js';
import { checkText } from './sql-text.js';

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

/** Has the server check a statement, without running it. */
export async function parseStatement({ conversation }: Context, text: string): Promise<void> {
  checkStatement(text);
  await exchange(conversation, true, () => {
    writeParseText(conversation, '', text);
    writeSync(conversation.out);
  });
}
