import type { Conversation } from './conversation.js';

/**
 * The order in which calls get a connection. Plain statements go at once, one behind the other. Whatever needs the
 * connection to itself waits for those before it, and those after it wait for it. Each waiter is a promise of the caller's.
 */
export class Turns {
  private held = false;
  private waiting: (() => void)[] = [];
  private interruption: Error | undefined;
  private stopHolder: ((reason: Error) => void) | undefined;

  constructor(private readonly conversation: Conversation) {}

  /** Calls `send` now, or when its turn comes. It must not throw. */
  share(send: () => void): void {
    if (this.held) this.waiting.push(send);
    else send();
  }

  /** Resolves, once nothing is outstanding, with what gives the connection back. A signal ends the wait early. */
  hold(signal?: AbortSignal): Promise<() => void> {
    return new Promise((resolve, reject) => {
      const onAbort = (): void => reject(signal?.reason);
      signal?.throwIfAborted();
      signal?.addEventListener('abort', onAbort, { once: true });
      this.share(() => {
        this.held = true;
        void this.conversation.idle().then(() => {
          signal?.removeEventListener('abort', onAbort);
          if (signal?.aborted) this.release();
          else resolve(() => this.release());
        });
      });
    });
  }

  async during<T>(action: () => Promise<T>, signal?: AbortSignal): Promise<T> {
    const release = await this.hold(signal);
    try {
      return await action();
    } finally {
      release();
    }
  }

  /** To be called by a holder that waits for the application, and so might never give the connection back. */
  onInterrupt(stop: (reason: Error) => void): void {
    this.stopHolder = stop;
    if (this.interruption !== undefined) stop(this.interruption);
  }

  /** Stops such a holder, and every later one. */
  interrupt(reason: Error): void {
    this.interruption ??= reason;
    this.stopHolder?.(this.interruption);
  }

  private release(): void {
    this.stopHolder = undefined;
    const { waiting } = this;
    let next = 0;
    this.held = false;
    while (!this.held && next < waiting.length) waiting[next++]?.();
    this.waiting = waiting.slice(next);
  }
}
