/** Says that a client has left. It is as much of an AbortSignal as a login needs. */
export interface Gone {
  readonly reason: unknown;
  throwIfAborted(): void;
  addEventListener(type: 'abort', listener: () => void): void;
}

/** Every connection has one, and an AbortController would cost it as much as checking its password. */
export class Departure implements Gone {
  reason: Error | undefined;
  private listeners: (() => void)[] | undefined;

  throwIfAborted(): void {
    if (this.reason !== undefined) throw this.reason;
  }

  addEventListener(_: 'abort', listener: () => void): void {
    this.listeners ??= [];
    this.listeners.push(listener);
  }

  abort(reason: Error): void {
    if (this.reason !== undefined) return;
    this.reason = reason;
    for (const listener of this.listeners ?? []) listener();
  }
}
