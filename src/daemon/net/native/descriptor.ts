import { beginTurn, endTurn } from '../../../io/send-buffer.js';
import { CHUNK_BYTES } from '../chunks.js';
import { writeBatch } from '../write-batch.js';
import { AGAIN, addon } from './addon.js';

/** As many as libuv takes from the kernel at once. More than these make a second call. */
const MAX_EVENTS = 1024;
const EVENT_WORDS = 3;
/** In one turn. Further sockets are read one by one. */
const MAX_READS_AHEAD = 32;
/** Most reads are short. Chunks that were a power of two apart would all compete for the same few lines of a cache. */
const READ_BYTES = CHUNK_BYTES - 448;

const input = new ArrayBuffer((1 + MAX_READS_AHEAD) * READ_BYTES);
const chunks = Array.from({ length: 1 + MAX_READS_AHEAD }, (_, at) =>
  Buffer.from(input, at * READ_BYTES, READ_BYTES),
);
const events = new Int32Array(EVENT_WORDS * MAX_EVENTS);
const open: (Descriptor | undefined)[] = [];
const ready: (Descriptor | undefined)[] = [];
let started = false;

export interface Watcher {
  /** It may be called in vain. What has been read ahead is lost unless it calls `read`. */
  onReady(events: number): void;
}

/** An open socket that the addon polls for this thread. */
export class Descriptor {
  /** Negative once it is closed, since the number may then be another's. */
  fd: number;
  /** Where the last `read` has put its bytes. They are valid until the event has been handled. */
  chunk = chunks[0] as Buffer;
  watcher: Watcher | undefined = undefined;
  /** What the next `read` returns, if that has been made ahead. Otherwise AGAIN. */
  ahead = AGAIN;
  private events = 0;
  private interrupt: ((reason: unknown) => void) | undefined = undefined;

  constructor(fd: number) {
    if (!started) start();
    addon.open(fd);
    this.fd = fd;
    while (open.length <= fd) open.push(undefined);
    open[fd] = this;
  }

  watch(events: number, watcher: Watcher | undefined): void {
    if (this.fd < 0) return;
    this.watcher = watcher;
    if (events !== this.events) addon.watch(this.fd, events);
    this.events = events;
  }

  /** Returns how many bytes are in `chunk`. 0 is the end. May be AGAIN. */
  read(): number {
    const { ahead } = this;
    this.ahead = AGAIN;
    if (ahead !== AGAIN) return ahead;
    this.chunk = chunks[0] as Buffer;
    return addon.read(this.fd);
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
    open[this.fd] = this.watcher = undefined;
    addon.close(this.fd);
    this.fd = -1;
    this.interrupt?.(undefined);
  }
}

function start(): void {
  addon.start(input, events.buffer, writeBatch.bytes.buffer, writeBatch.writes.buffer, READ_BYTES, dispatch);
  writeBatch.sendAtOnce = addon.writeBatch;
  started = true;
}

function dispatch(count: number): void {
  // Each read goes to its owner before any code runs that could close a descriptor, and have its number used again.
  for (let at = 0, used = 0; at < count; at++) {
    const descriptor = open[events[EVENT_WORDS * at] as number] as Descriptor;
    ready[at] = descriptor;
    descriptor.ahead = events[EVENT_WORDS * at + 2] as number;
    if (descriptor.ahead !== AGAIN) descriptor.chunk = chunks[++used] as Buffer;
  }
  writeBatch.beginInput();
  try {
    for (let at = 0; at < count; at++) {
      const descriptor = ready[at] as Descriptor;
      ready[at] = undefined;
      // No microtask runs between two events, so what one has written is flushed here.
      beginTurn();
      descriptor.watcher?.onReady(events[EVENT_WORDS * at + 1] as number);
      descriptor.ahead = AGAIN;
      endTurn();
      writeBatch.onInputHandled();
    }
  } finally {
    writeBatch.endInput();
  }
}
