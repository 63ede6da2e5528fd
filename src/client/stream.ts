import type { Frame } from '../wire/frame.js';
import { writeExecute, writeFlush, writeSync } from '../wire/frontend.js';
import { Backend, Status } from '../wire/protocol.js';
import { cancellable } from './cancel.js';
import { ClientError, DatabaseError } from './errors.js';
import { exchange, writeFailure } from './exchanges.js';
import { type Context, checkStatement, ResultBuilder, type RowOptions, writePortal } from './execution.js';
import { isAtomic } from './sql-text.js';
import type { Parameter } from './values.js';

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
    if (!opened) writePortal(conversation, text, parameters);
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
