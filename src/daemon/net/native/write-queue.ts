import { CHUNK_BYTES, returnChunk, takeChunk } from '../chunks.js';
import { addon } from './addon.js';

/** What the kernel has not yet taken. Its size is bounded by the writer, which stops when it is told of it. */
export class WriteQueue {
  private readonly chunks: Buffer[] = [];
  /** In the first chunk. */
  private start = 0;
  /** In the last. */
  private end = CHUNK_BYTES;

  push(bytes: Buffer, start: number, end: number): void {
    for (let at = start; at < end; ) {
      if (this.end === CHUNK_BYTES) {
        this.chunks.push(takeChunk());
        this.end = 0;
      }
      const copied = bytes.copy(this.chunks.at(-1) as Buffer, this.end, at, end);
      this.end += copied;
      at += copied;
    }
  }

  /** Returns whether all has been sent. The queue is of no further use then. */
  sendTo(fd: number): boolean {
    const { chunks } = this;
    for (let chunk = chunks[0]; chunk !== undefined; chunk = chunks[0]) {
      const end = chunks.length === 1 ? this.end : CHUNK_BYTES;
      this.start += addon.write(fd, chunk, this.start, end);
      if (this.start < end) return false;
      this.start = 0;
      chunks.shift();
      returnChunk(chunk);
    }
    return true;
  }
}
