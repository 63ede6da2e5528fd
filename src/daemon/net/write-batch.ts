import { copyBytes } from '../../wire/bytes.js';

/** Larger writes are not worth a copy. */
const MAX_BATCHED_WRITE_BYTES = 4 * 1024;
const BATCH_BYTES = 256 * 1024;
const MAX_BATCHED_WRITES = 4096;
/** After this many batches in a row of a single write, writes go out at once for a while. */
const MAX_THIN_BATCHES = 16;
const WRITES_BETWEEN_TRIALS = 64;

export interface BatchedWriter {
  /** That on which `sendAtOnce` may write for it now, or -1. */
  readonly batchDescriptor: number;
  writeNow(bytes: Buffer, start: number, end: number): void;
}

/**
 * Holds small writes until the event loop has handled all the input that is ready.
 *
 * A write wakes its reader, which often takes our core and our caches. Under load it is cheaper to do all the
 * thinking first and then all the writing. With a single client there is nothing to gather, so no write is held for a
 * setImmediate.
 */
class WriteBatch {
  readonly bytes: Buffer = Buffer.allocUnsafeSlow(BATCH_BYTES);
  /** Pairs of a descriptor and where its bytes end. */
  readonly writes: Int32Array = new Int32Array(2 * MAX_BATCHED_WRITES);
  /** The addon's, which sends that many writes, or the first of them, and returns how many bytes. */
  sendAtOnce: ((count: number) => number) | undefined = undefined;
  private readonly writers: (BatchedWriter | undefined)[] = [];
  private readonly deferred: (() => void)[] = [];
  private scheduled = false;
  private gathering = false;
  private hurried = false;
  private count = 0;
  private length = 0;
  private thinBatches = 0;
  private unbatchedWrites = 0;

  /** Returns false if the caller must write now, and has then sent all that was held, to keep the order. */
  add(writer: BatchedWriter, source: Buffer, start: number, end: number): boolean {
    const size = end - start;
    if (this.unbatchedWrites > 0 && !this.gathering && this.count === 0) {
      this.unbatchedWrites--;
      return false;
    }
    if (
      size > MAX_BATCHED_WRITE_BYTES ||
      this.length + size > BATCH_BYTES ||
      this.count === MAX_BATCHED_WRITES
    ) {
      this.send();
      return false;
    }
    this.schedule();
    copyBytes(source, start, end, this.bytes, this.length);
    this.length += size;
    if (this.count === 0 || this.writers[this.count - 1] !== writer) this.writers[this.count++] = writer;
    this.writes[2 * this.count - 1] = this.length;
    return true;
  }

  /** Calls back when the input has been handled. What the callback writes goes out with the rest. */
  beforeSending(callback: () => void): void {
    this.deferred.push(callback);
    this.schedule();
  }

  /** For a transport that knows where a turn's input ends, and so needs no setImmediate. `endInput` must follow. */
  beginInput(): void {
    this.gathering = true;
  }

  endInput(): void {
    this.gathering = false;
    this.onTurnEnd();
  }

  hurry(): void {
    this.hurried = true;
  }

  /** To be called after each chunk of input. */
  onInputHandled(): void {
    if (this.hurried) this.send();
  }

  send(): void {
    const { writers, writes, count } = this;
    for (let at = 0; at < count; at++) writes[2 * at] = (writers[at] as BatchedWriter).batchDescriptor;
    let sent = count > 0 ? (this.sendAtOnce?.(count) ?? 0) : 0;
    for (let at = 0; at < count; at++) {
      const end = writes[2 * at + 1] as number;
      if (sent < end) writers[at]?.writeNow(this.bytes, sent, end);
      sent = Math.max(sent, end);
      writers[at] = undefined;
    }
    this.count = this.length = 0;
    this.hurried = false;
  }

  private schedule(): void {
    if (this.scheduled) return;
    this.scheduled = true;
    if (!this.gathering) setImmediate(this.onTurnEnd);
  }

  private readonly onTurnEnd = (): void => {
    if (!this.scheduled) return;
    for (let callback = this.deferred.shift(); callback !== undefined; callback = this.deferred.shift())
      callback();
    this.scheduled = false;
    this.thinBatches = this.count <= 1 ? this.thinBatches + 1 : 0;
    this.send();
    if (this.thinBatches >= MAX_THIN_BATCHES) this.unbatchedWrites = WRITES_BETWEEN_TRIALS;
  };
}

export const writeBatch: WriteBatch = new WriteBatch();
