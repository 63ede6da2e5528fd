import { SqlState } from '../wire/error-response.js';
import type { Conversation } from './conversation.js';
import { DatabaseError } from './errors.js';

/** A server ignores a cancel that comes before its statement has begun. */
const CANCEL_AGAIN_MS = 250;

/**
 * Runs something that has the connection to itself, and cancels it when the signal says so. Returns only when no
 * cancel is on its way any more, so none can hit a later statement. One that succeeded all the same gives its result.
 */
export async function cancellable<T>(
  conversation: Conversation,
  signal: AbortSignal | undefined,
  action: () => Promise<T>,
): Promise<T> {
  if (signal === undefined) return action();
  signal.throwIfAborted();
  let running = true;
  let timer: NodeJS.Timeout | undefined;
  let cancelling: Promise<void> | undefined;
  const cancel = (): void => {
    cancelling = conversation.established.cancel().then(
      () => {
        if (running) timer = setTimeout(cancel, CANCEL_AGAIN_MS);
      },
      (error: Error) => conversation.destroy(`a statement could not be cancelled: ${error.message}`, error),
    );
  };
  signal.addEventListener('abort', cancel, { once: true });
  try {
    return await action();
  } catch (error) {
    throw signal.aborted && error instanceof DatabaseError && error.code === SqlState.QueryCanceled
      ? signal.reason
      : error;
  } finally {
    running = false;
    clearTimeout(timer);
    signal.removeEventListener('abort', cancel);
    await cancelling;
  }
}
