import type { Frame } from '../wire/frame.js';
import { Framer, type FrameSink } from '../wire/framer.js';
import type { Channel, ChannelListener } from './channel.js';
import { beginTurn, endTurn, SendBuffer } from './send-buffer.js';

/** Reading goes on behind a held message up to this much, which spares system calls and shows a hang-up. */
const MAX_HELD_BYTES = 64 * 1024;

/** The most of one message that is gathered in order to read it. The rest is streamed. */
export const MAX_GATHERED_BYTES = 1024 * 1024;

/** What clients and servers have in common: framing, back-pressure, and keeping a fault to themselves. */
export abstract class Connection implements ChannelListener, FrameSink {
  readonly out: SendBuffer;
  /** Where its messages go. It is read from only as fast as its partner is written to. */
  partner: Connection | undefined;
  /** Set while a client is moving between two processes. Its messages are held, and nothing is sent to it. */
  transit: 'departing' | 'arriving' | undefined = undefined;
  protected readonly framer: Framer = new Framer(this);
  private paused = false;

  constructor(readonly channel: Channel) {
    this.out = new SendBuffer(channel, () => this.partner?.regulate());
    channel.listener = this;
  }

  abstract gather(type: number, size: number): number;
  abstract onMessage(frame: Frame): boolean;
  abstract onRest(frame: Frame): void;
  abstract onEnd(): void;
  abstract onClose(error: Error | undefined): void;
  /** Handling its input threw. */
  protected abstract onFault(error: unknown): void;
  /** A chunk of input has been handled. */
  protected onInput(): void {}

  /** Whether a message from it has been passed on in part. */
  get streaming(): boolean {
    return this.framer.streaming;
  }

  /** Whether its partner has been sent only part of a message, and so cannot be sent another. */
  get midMessage(): boolean {
    return this.streaming;
  }

  onData(chunk: Buffer, length: number): void {
    beginTurn();
    try {
      this.framer.push(chunk, length);
      this.onInput();
    } catch (error) {
      this.onFault(error);
    }
    this.regulate();
    endTurn();
  }

  onDrain(): void {
    this.out.backedUp = false;
    this.partner?.regulate();
    this.resume();
  }

  /** Tries a held message again. It is always safe to call. */
  resume(): void {
    if (!this.framer.held) return;
    try {
      this.framer.resume();
    } catch (error) {
      this.onFault(error);
    }
    this.regulate();
  }

  /** It is this process's to serve. Its channel has been paused. */
  endTransit(): void {
    this.transit = undefined;
    this.paused = false;
    this.channel.resume();
    this.resume();
  }

  /** Handles no more input, and returns what has not been handled. */
  protected takeInput(): Buffer {
    const { backlog, backlogStart, backlogBytes } = this.framer;
    this.framer.stop();
    return backlog.subarray(backlogStart, backlogStart + backlogBytes);
  }

  protected pair(partner: Connection): void {
    this.partner = partner;
    partner.partner = this;
  }

  unpair(): void {
    const { partner } = this;
    if (partner === undefined) return;
    this.partner = partner.partner = undefined;
    this.regulate();
    partner.regulate();
  }

  protected regulate(): void {
    const { framer } = this;
    const pause =
      this.partner?.out.backedUp === true || (framer.held && framer.backlogBytes > MAX_HELD_BYTES);
    if (pause === this.paused) return;
    this.paused = pause;
    if (pause) this.channel.pause();
    else this.channel.resume();
  }
}
