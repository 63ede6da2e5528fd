import { writeSync } from 'node:fs';

const STDOUT = 1;
const RETRY_MS = 5;

/**
 * Standard output, written to synchronously: a slow reader holds the session up, where `process.stdout` would
 * queue without limit.
 */
export class Output {
  /** Whether the reader has left, as `head` does. That is no fault. */
  abandoned = false;
  failure: Error | undefined;

  /** Throws if it cannot, so that a session does not run on for nobody. */
  write(line: string): void {
    const bytes = Buffer.from(`${line}\n`);
    for (let at = 0; at < bytes.length; ) {
      try {
        at += writeSync(STDOUT, bytes, at);
      } catch (error) {
        const { code, message } = error as NodeJS.ErrnoException;
        this.abandoned = code === 'EPIPE' || code === 'ECONNRESET';
        if (code !== 'EAGAIN') {
          this.failure = new Error(`cannot write the trace: ${message}`);
          throw this.failure;
        }
        // The pipe is full, and was set not to block.
        Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, RETRY_MS);
      }
    }
  }
}
