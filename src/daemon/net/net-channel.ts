import type { TlsConfig } from '../../config/config.js';
import type { Channel, ChannelListener, ConnectionInfo } from '../../io/channel.js';
import type { TlsClient } from './tls-session.js';
import { type BatchedWriter, writeBatch } from './write-batch.js';

/** A peer that has not closed its side this long after ours is cut off. */
export const LINGER_MS = 5_000;
const UNCONNECTED: ConnectionInfo = { remote: undefined, local: undefined, tls: undefined };

export type Ends = Omit<ConnectionInfo, 'tls'>;

/** A transport's own kind of socket, connected. */
export interface Opened<Socket> {
  readonly socket: Socket;
  readonly tls?: ConnectionInfo['tls'];
}

/** An account of the operating system. */
export interface SystemUser {
  readonly id: number;
  readonly name?: string;
}

/** A channel on a real socket: what the two transports share, and what the daemon needs beyond a Channel. */
export abstract class NetChannel implements Channel, BatchedWriter {
  listener: ChannelListener | undefined;
  outdated = false;
  /** Defined while the connection, or its TLS, is being set up. `end` and `destroy` give that up. */
  protected setup: AbortController | undefined;
  protected writable = true;
  protected failure: Error | undefined;
  private connection = UNCONNECTED;
  private unwatch: (() => void) | undefined;

  abstract readonly sending: boolean;
  abstract writeNow(bytes: Buffer, start: number, end: number): boolean;
  abstract pause(): void;
  abstract resume(): void;
  abstract end(patient?: boolean): void;
  abstract destroy(): void;

  /** Answers a client's TLS handshake, of which `read` has been read. If that fails, the channel closes. */
  abstract acceptTls(read: Buffer, config: TlsConfig): Promise<TlsClient>;

  /**
   * Stops reading, and gives the descriptor for another thread or process to copy. It stays the channel's. `resume` takes
   * the connection back, and `destroy` closes the descriptor, which the peer does not notice while a copy is open.
   *
   * Undefined where a descriptor is not all that there is: under TLS, with bytes queued either way, or once a side has closed.
   */
  abstract lend(): number | undefined;

  get batchDescriptor(): number {
    return -1;
  }

  /** Who is at the other end of a Unix socket, if the transport can tell. */
  peerUser(): SystemUser | undefined {
    return undefined;
  }

  describe(): ConnectionInfo {
    return this.connection;
  }

  /** For a connection that stands for another, as a proxy's does. */
  setEnds({ remote, local, tls = this.connection.tls }: Ends & Partial<ConnectionInfo>): void {
    this.connection = { remote, local, tls };
  }

  /** `watch` is given what outdates the channel. What it returns is called when the channel closes. */
  follow(watch: (outdate: () => void) => () => void): void {
    this.unwatch = watch(() => {
      this.outdated = true;
    });
  }

  write(bytes: Buffer, start: number, end: number): boolean {
    // Should a held write have to be queued, the next one will say so.
    if (!this.sending && writeBatch.add(this, bytes, start, end)) return true;
    return this.writeNow(bytes, start, end);
  }

  hangUp(): void {
    writeBatch.send();
    // Under TLS, the peer's closing alert is still to come.
    if (this.sending || this.connection.tls !== undefined) this.end();
    else this.destroy();
  }

  /** `open` must close what it has opened when the signal is given, which it also is if either function throws. */
  protected async setUp<T>(
    open: (signal: AbortSignal) => Promise<T>,
    attach: (opened: T, signal: AbortSignal) => void,
  ): Promise<T> {
    const setup = new AbortController();
    this.setup = setup;
    // A look-up cannot be interrupted, and is not waited for.
    setup.signal.addEventListener('abort', () => {
      this.writable = false;
      setImmediate(this.onClose);
    });
    try {
      const opened = await open(setup.signal);
      attach(opened, setup.signal);
      this.setup = undefined;
      return opened;
    } catch (error) {
      if (!setup.signal.aborted) this.failure ??= error as Error;
      setup.abort();
      throw error;
    }
  }

  /** The ends are kept, because a socket forgets them when it closes, and would then pass for a Unix socket. */
  protected onConnected(ends: () => Ends, tls: ConnectionInfo['tls']): void {
    const { remote, local } = this.connection === UNCONNECTED ? ends() : this.connection;
    this.connection = { remote, local, tls };
  }

  protected readonly onClose = (): void => {
    this.unwatch?.();
    this.listener?.onClose(this.failure);
  };
}
