import type { TlsConfig } from '../../../config/config.js';
import { type Ends, LINGER_MS, NetChannel, type Opened, type SystemUser } from '../net-channel.js';
import type { TlsClient } from '../tls-session.js';
import { writeBatch } from '../write-batch.js';
import { AGAIN, addon, READ_AHEAD, READABLE, WRITABLE } from './addon.js';
import type { Descriptor, Watcher } from './descriptor.js';
import { acceptTls } from './native-tls.js';
import { WriteQueue } from './write-queue.js';

/** A channel on the addon. With TLS or without, it reads and writes alike. */
export class NativeChannel extends NetChannel implements Watcher {
  /** Undefined while the connection, or its TLS, is being set up, and once it has closed. */
  private socket: Descriptor | undefined;
  private queue: WriteQueue | undefined;
  private paused = false;
  /** Whether the peer has closed its side. */
  private ended = false;
  private linger: NodeJS.Timeout | undefined;
  private encrypted = false;

  static opening(open: (signal: AbortSignal) => Promise<Opened<Descriptor>>): NativeChannel {
    const channel = new NativeChannel();
    channel.setUp(open, (opened) => channel.attach(opened)).catch(() => {});
    return channel;
  }

  static adopt(socket: Descriptor): NativeChannel {
    const channel = new NativeChannel();
    channel.attach({ socket });
    return channel;
  }

  get sending(): boolean {
    return this.queue !== undefined;
  }

  override get batchDescriptor(): number {
    return this.writable && !this.sending && this.socket !== undefined ? this.socket.fd : -1;
  }

  private get hasReadAhead(): boolean {
    return this.socket !== undefined && this.socket.ahead !== AGAIN;
  }

  async acceptTls(read: Buffer, config: TlsConfig): Promise<TlsClient> {
    writeBatch.send();
    // What is queued was meant to go in the clear, and what has been read ahead has come that way.
    if (this.sending || this.hasReadAhead) this.close(undefined);
    const { socket } = this;
    if (socket === undefined) throw this.failure ?? new Error('it closed the connection');
    this.socket = undefined;
    return this.setUp(
      (signal) => {
        signal.addEventListener('abort', () => socket.close());
        return acceptTls(socket, read, config);
      },
      (opened) => this.attach(opened),
    );
  }

  lend(): number | undefined {
    writeBatch.send();
    const { socket } = this;
    if (socket === undefined || this.encrypted || this.sending || this.ended || !this.writable)
      return undefined;
    if (this.hasReadAhead) return undefined;
    this.pause();
    return socket.fd;
  }

  override peerUser(): SystemUser | undefined {
    // A connection that stands for one over TCP is not its peer's own.
    const { remote, local } = this.describe();
    return remote || local ? undefined : this.socket && addon.peerUser(this.socket.fd);
  }

  writeNow(bytes: Buffer, start: number, end: number): boolean {
    if (!this.writable) return true;
    const { socket } = this;
    let at = start;
    if (socket !== undefined && this.queue === undefined) {
      try {
        at += addon.write(socket.fd, bytes, start, end);
      } catch (error) {
        this.close(error as Error);
        return true;
      }
      if (at === end) return true;
    }
    this.queue ??= new WriteQueue();
    this.queue.push(bytes, at, end);
    this.review();
    return false;
  }

  pause(): void {
    this.paused = true;
    this.review();
  }

  resume(): void {
    this.paused = false;
    this.review();
  }

  end(patient = false): void {
    writeBatch.send();
    this.setup?.abort();
    if (!this.writable) return;
    this.writable = false;
    if (!this.sending) this.shutDown();
    if (this.socket !== undefined && !patient)
      this.linger = setTimeout(() => this.close(undefined), LINGER_MS).unref();
  }

  destroy(): void {
    writeBatch.send();
    this.setup?.abort();
    this.close(undefined);
  }

  onReady(events: number): void {
    if (events & WRITABLE && this.sending) this.send();
    if (this.hasReadAhead || (events & READABLE && !this.paused && !this.ended)) this.receive();
  }

  private attach({ socket, tls }: Opened<Descriptor>): void {
    if (socket.fd < 0) throw new Error('the connection was given up');
    this.onConnected(() => endsOf(socket.fd), tls);
    this.socket = socket;
    this.encrypted = tls !== undefined;
    this.review();
  }

  private review(): void {
    this.socket?.watch(
      (this.paused || this.ended ? 0 : READABLE | READ_AHEAD) | (this.sending ? WRITABLE : 0),
      this,
    );
  }

  private receive(): void {
    const { socket } = this;
    if (socket === undefined) return;
    let length: number;
    try {
      length = socket.read();
    } catch (error) {
      this.close(error as Error);
      return;
    }
    if (length > 0) this.listener?.onData(socket.chunk, length);
    else if (length === 0) this.onEnd();
  }

  private onEnd(): void {
    this.ended = true;
    if (this.writable || this.sending) this.review();
    else this.close(undefined);
    this.listener?.onEnd();
  }

  private send(): void {
    try {
      if (this.socket === undefined || !this.queue?.sendTo(this.socket.fd)) return;
    } catch (error) {
      this.close(error as Error);
      return;
    }
    this.queue = undefined;
    this.review();
    if (!this.writable) this.shutDown();
    this.listener?.onDrain();
  }

  private shutDown(): void {
    if (this.socket !== undefined) addon.shutdown(this.socket.fd);
    if (this.ended) this.close(undefined);
  }

  private close(error: Error | undefined): void {
    if (this.socket === undefined) return;
    this.socket.close();
    this.socket = this.queue = undefined;
    this.writable = false;
    this.failure = error;
    clearTimeout(this.linger);
    setImmediate(this.onClose);
  }
}

function endsOf(fd: number): Ends {
  const local = addon.address(fd, false);
  return { local, remote: local && addon.address(fd, true) };
}
