import { PoolCell } from '../stats/counters.js';
import type { Meter } from '../stats/meter.js';
import { NO_BYTES } from '../wire/frame.js';
import { MessageWriter } from '../wire/writer.js';
import type { Channel } from './channel.js';

const BUFFER_BYTES = 16 * 1024;
const MAX_SPARE_BUFFERS = 256;

/** A SendBuffer has memory only between a write and the next flush, so idle connections share these. */
const spareBuffers: Buffer[] = [];
const unflushed: SendBuffer[] = [];
let inTurn = false;

/** Begins the handling of one event. What it writes is sent by `endTurn`, in one write for each channel. */
export function beginTurn(): void {
  inTurn = true;
}

export function endTurn(): void {
  for (let out = unflushed.pop(); out !== undefined; out = unflushed.pop()) out.flush();
  inTurn = false;
}

/** What is waiting to be written to one channel. */
export class SendBuffer extends MessageWriter {
  /** Whether the channel has more than it can send at once. Its owner clears this when it drains. */
  backedUp = false;
  /** Counts what is sent. */
  meter: Meter | undefined = undefined;
  private listed = false;
  /** Forwarded bytes that follow the buffer. They are copied only if something else follows them. */
  private span: Buffer = NO_BYTES;
  private spanStart = 0;
  private spanEnd = 0;

  constructor(
    private readonly channel: Channel,
    private readonly onBackedUp: () => void,
  ) {
    super();
  }

  /** Sends bytes that were received in this turn, and so stay valid until it ends. */
  forward(bytes: Buffer, start: number, end: number): void {
    if (bytes === this.span && start === this.spanEnd) {
      this.spanEnd = end;
      return;
    }
    if (this.span !== NO_BYTES) this.absorbSpan();
    this.span = bytes;
    this.spanStart = start;
    this.spanEnd = end;
    if (!this.listed) this.list();
  }

  flush(): void {
    if (this.length > 0 && this.span !== NO_BYTES) this.absorbSpan();
    this.send();
    if (this.buffer.length === BUFFER_BYTES && spareBuffers.length < MAX_SPARE_BUFFERS) {
      spareBuffers.push(this.buffer);
    }
    this.buffer = NO_BYTES;
    this.listed = false;
  }

  protected override reserve(count: number): number {
    if (this.span !== NO_BYTES) this.absorbSpan();
    if (!this.listed) this.list();
    return super.reserve(count);
  }

  protected override allocate(atLeast: number): Buffer {
    if (atLeast > BUFFER_BYTES) return Buffer.allocUnsafeSlow(atLeast);
    return spareBuffers.pop() ?? Buffer.allocUnsafeSlow(BUFFER_BYTES);
  }

  private list(): void {
    this.listed = true;
    if (unflushed.push(this) === 1 && !inTurn) queueMicrotask(endTurn);
  }

  /** Copies the span into the buffer, or sends both if it does not fit. */
  private absorbSpan(): void {
    const { span, spanStart, spanEnd } = this;
    if (this.length + spanEnd - spanStart > BUFFER_BYTES) {
      this.send();
    } else {
      this.span = NO_BYTES;
      this.bytes(span, spanStart, spanEnd);
    }
  }

  private send(): void {
    let taken = true;
    this.meter?.add(
      PoolCell.BytesSent,
      this.length + (this.span === NO_BYTES ? 0 : this.spanEnd - this.spanStart),
    );
    if (this.length > 0) taken = this.channel.write(this.buffer, 0, this.length);
    if (this.span !== NO_BYTES) taken = this.channel.write(this.span, this.spanStart, this.spanEnd);
    this.length = 0;
    this.span = NO_BYTES;
    if (!taken && !this.backedUp) {
      this.backedUp = true;
      this.onBackedUp();
    }
  }
}
