import { beginTurn, endTurn } from '../../../io/send-buffer.js';
import { CHUNK_BYTES } from '../chunks.js';
import { writeBatch } from '../write-batch.js';
import { addon } from './addon.js';

/** As many as libuv takes from the kernel at once. More than these make a second call. */
const MAX_EVENTS = 1024;

/** Every read goes here. */
export const input: Buffer = Buffer.allocUnsafeSlow(CHUNK_BYTES);
const events = new Int32Array(2 * MAX_EVENTS);
const watchers: (Watcher | undefined)[] = [];
let started = false;

export interface Watcher {
  /** It may be called in vain. */
  onReady(events: number): void;
}

/** An open socket that the addon polls for this thread. */
export class Descriptor {
  /** Negative once it is closed, since the number may then be another's. */
  fd: number;
  private events = 0;
  private interrupt: ((reason: unknown) => void) | undefined;

  constructor(fd: number) {
    if (!started) addon.start(input, events, dispatch);
    started = true;
    addon.open(fd);
    this.fd = fd;
    while (watchers.length <= fd) watchers.push(undefined);
  }

  watch(events: number, watcher: Watcher | undefined): void {
    if (this.fd < 0) return;
    watchers[this.fd] = watcher;
    if (events !== this.events) addon.watch(this.fd, events);
    this.events = events;
  }

  /** Tries `step` now and after each such event, until it returns something. Closing the descriptor ends the wait. */
  async until<T>(events: number, step: (fd: number) => T | false): Promise<T> {
    for (;;) {
      if (this.fd < 0) throw new Error('the connection was given up');
      const result = step(this.fd);
      if (result !== false) return result;
      await new Promise((onReady) => {
        this.interrupt = onReady;
        this.watch(events, { onReady });
      });
    }
  }

  close(): void {
    if (this.fd < 0) return;
    watchers[this.fd] = undefined;
    addon.close(this.fd);
    this.fd = -1;
    this.interrupt?.(undefined);
  }
}

function dispatch(count: number): void {
  writeBatch.beginInput();
  try {
    for (let at = 0; at < 2 * count; at += 2) {
      // No microtask runs between two events, so what one has written is flushed here.
      beginTurn();
      watchers[events[at] as number]?.onReady(events[at + 1] as number);
      endTurn();
      writeBatch.onInputHandled();
    }
  } finally {
    writeBatch.endInput();
  }
}
