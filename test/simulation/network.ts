import type { Channel, ChannelListener, ConnectionInfo } from '../../src/io/channel.js';
import type { World } from './world.js';

/** As in the daemon, all sockets read into one buffer. */
const readBuffer = Buffer.alloc(64 * 1024);

/** One end of a connection. It keeps the promises of `Channel`, and no more. */
export class Socket implements Channel {
  listener: ChannelListener | undefined;
  readonly outdated = false;
  closed = false;
  /** Sees the first bytes that are written. */
  onFirstWrite: ((bytes: string) => void) | undefined;
  private peer!: Socket;
  /** What the peer has written and this end has not read. */
  private inbound = '';
  private writable = true;
  private sawEnd = false;
  private paused = false;
  private backedUp = false;
  private delivering = false;

  private constructor(
    private readonly world: World,
    /** A writer is told to wait when this much is unread. */
    private readonly windowBytes: number,
  ) {}

  static pair(world: World, windowBytes = world.dice.pick([64, 1024, 65_536, 65_536])): [Socket, Socket] {
    const [one, other] = [new Socket(world, windowBytes), new Socket(world, windowBytes)];
    [one.peer, other.peer] = [other, one];
    return [one, other];
  }

  describe(): ConnectionInfo {
    return { remote: undefined, local: undefined, tls: undefined };
  }

  write(bytes: Buffer, start: number, end: number): boolean {
    return this.send(bytes.toString('latin1', start, end));
  }

  send(bytes: string): boolean {
    const { peer } = this;
    if (!this.writable) return true;
    this.onFirstWrite?.(bytes);
    this.onFirstWrite = undefined;
    if (peer.closed) return true;
    peer.inbound += bytes;
    peer.expect();
    this.backedUp ||= peer.inbound.length > this.windowBytes;
    return !this.backedUp;
  }

  pause(): void {
    this.paused = true;
    this.world.count('reads paused');
  }

  resume(): void {
    this.paused = false;
    this.expect();
  }

  end(): void {
    this.writable = false;
    this.peer.expect();
    if (this.sawEnd) this.destroy();
  }

  /** What has been written still arrives. A peer that was waiting to write learns that it never will. */
  destroy(): void {
    this.close(undefined, 0);
    if (this.peer.backedUp) this.peer.close(new Error('write EPIPE'), this.latencyMs());
    else this.peer.expect();
  }

  /** What is under way is lost, and each end finds out in its own time. */
  reset(): void {
    for (const end of [this, this.peer]) end.close(new Error('read ECONNRESET'), this.latencyMs());
  }

  private close(error: Error | undefined, delayMs: number): void {
    if (this.closed) return;
    this.closed = true;
    this.writable = false;
    this.world.after(delayMs, () => this.listener?.onClose(error));
  }

  private latencyMs(): number {
    const { dice, weather } = this.world;
    if (dice.chance(weather.stall)) return dice.span(20, 400);
    return dice.chance(weather.delay) ? dice.span(0.2, 5) : dice.between(0.01, 0.1);
  }

  private expect(): void {
    if (this.delivering || this.closed || this.sawEnd) return;
    if (this.inbound === '' && this.peer.writable) return;
    this.delivering = true;
    this.world.after(this.latencyMs(), this.deliver);
  }

  private readonly deliver = (): void => {
    this.delivering = false;
    if (this.closed || this.paused) return;
    if (this.inbound !== '') {
      this.read();
      this.expect();
      return;
    }
    this.sawEnd = true;
    this.listener?.onEnd();
    if (!this.writable) this.destroy();
  };

  private read(): void {
    const { inbound, peer, world } = this;
    let length = Math.min(inbound.length, readBuffer.length);
    if (length > 1 && world.dice.chance(world.weather.split)) {
      length = Math.floor(world.dice.span(1, length));
      world.count('splits');
    }
    this.inbound = inbound.slice(length);
    if (peer.backedUp && this.inbound === '') world.after(0, peer.drain);
    readBuffer.write(inbound, 0, length, 'latin1');
    this.listener?.onData(readBuffer, length);
    // Whoever has kept a reference finds nonsense.
    readBuffer.fill(0x3f, 0, length);
  }

  private readonly drain = (): void => {
    if (this.closed || !this.backedUp || this.peer.inbound !== '') return;
    this.backedUp = false;
    this.listener?.onDrain();
  };
}
