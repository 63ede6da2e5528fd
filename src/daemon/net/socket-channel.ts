/**
 * Sockets as channels. What this file knows of Node's internals has a fallback.
 *
 * The relay's cost is its system calls and what Node does around them. So every socket reads into one shared
 * buffer, and a write goes straight to the descriptor; the stream's queue is used only when the kernel's is full.
 */

import { writeSync } from 'node:fs';
import { Socket } from 'node:net';
import { TLSSocket } from 'node:tls';
import type { Channel, ChannelListener, ConnectionInfo } from '../../io/channel.js';
import { type BatchedWriter, writeBatch } from './write-batch.js';

const CHUNK_BYTES = 64 * 1024;
const MAX_SPARE_CHUNKS = 64;
/** A peer that has not closed its side this long after ours is cut off. */
const LINGER_MS = 5_000;
/** Under TLS every write is queued, so the writer is held back only beyond this. */
const MAX_TLS_QUEUED_BYTES = CHUNK_BYTES;
const UNCONNECTED: ConnectionInfo = { remote: undefined, local: undefined, tls: undefined };

const readBuffer = Buffer.allocUnsafeSlow(CHUNK_BYTES);
/** Reused for queued writes. As garbage, they would pile up by the tens of megabytes between collections. */
const spareChunks: Buffer[] = [];

interface WithHandle {
  _handle?: { readonly fd?: number } | null;
}

/** A connected socket that is not flowing. Without TLS, it has nothing unread. */
export interface Transport {
  readonly socket: Socket;
  readonly tls?: ConnectionInfo['tls'];
}

export class SocketChannel implements Channel, BatchedWriter {
  listener: ChannelListener | undefined;
  outdated = false;
  /** Undefined while the connection, or its TLS, is being set up. */
  private socket: Socket | undefined;
  private setup: AbortController | undefined;
  /** What was written meanwhile. */
  private readonly early: Buffer[] = [];
  private connection = UNCONNECTED;
  /** Negative while the socket cannot be written to directly. */
  private fd = -1;
  private writable = true;
  private paused = false;
  private queuedChunks = 0;
  private failure: Error | undefined;
  private unwatch: (() => void) | undefined;

  private constructor() {}

  /** `open` must close what it has opened when the signal is given, which it also is if `open` fails. */
  static opening(open: (signal: AbortSignal) => Promise<Transport>): SocketChannel {
    const channel = new SocketChannel();
    void channel.setUp(open);
    return channel;
  }

  /** Takes over a socket that is paused and has nothing unread, such as one accepted with `pauseOnConnect`. */
  static adopt(socket: Socket): SocketChannel {
    const channel = new SocketChannel();
    channel.attach({ socket });
    return channel;
  }

  /** Lends the socket to a TLS handshake, of which `read` has been read. If that fails, the channel closes. */
  secure(read: Buffer, handshake: (socket: Socket) => Promise<Transport>): Promise<void> {
    writeBatch.send();
    const socket = this.socket as Socket;
    this.socket = undefined;
    this.fd = -1;
    socket.off('end', this.onEnd).off('close', this.onClose).pause();
    if (read.length > 0) socket.unshift(read);
    return this.setUp((signal) => {
      signal.addEventListener('abort', () => socket.destroy());
      return handshake(socket);
    });
  }

  /** `watch` is given what outdates the channel. What it returns is called when the channel closes. */
  follow(watch: (outdate: () => void) => () => void): void {
    this.unwatch = watch(() => {
      this.outdated = true;
    });
  }

  write(bytes: Buffer, start: number, end: number): boolean {
    // Should a held write have to be queued, the next one will say so.
    if (this.queuedChunks === 0 && writeBatch.add(this, bytes, start, end)) return true;
    return this.writeNow(bytes, start, end);
  }

  writeNow(bytes: Buffer, start: number, end: number): boolean {
    // The descriptor of a closed socket may already be another's.
    if (!this.writable) return true;
    const { socket } = this;
    if (socket === undefined) {
      this.early.push(Buffer.from(bytes.subarray(start, end)));
      this.queuedChunks++;
      return false;
    }
    let at = start;
    if (this.fd >= 0 && this.queuedChunks === 0) {
      try {
        at += writeSync(this.fd, bytes, start, end - start);
      } catch {
        // The kernel's queue is full, or the stream will meet the same error and report it.
      }
      if (at === end) return true;
    }
    for (; at < end; at += CHUNK_BYTES) this.enqueue(socket, bytes, at, Math.min(at + CHUNK_BYTES, end));
    return this.fd < 0 && socket.writableLength < MAX_TLS_QUEUED_BYTES;
  }

  get sending(): boolean {
    return this.queuedChunks > 0;
  }

  describe(): ConnectionInfo {
    return this.connection;
  }

  pause(): void {
    this.paused = true;
    this.socket?.pause();
  }

  resume(): void {
    this.paused = false;
    this.socket?.resume();
  }

  /** A connection that is still being set up is given up. */
  end(patient = false): void {
    const { socket } = this;
    writeBatch.send();
    this.writable = false;
    this.setup?.abort();
    if (socket === undefined || socket.destroyed) return;
    const timer = patient ? undefined : setTimeout(() => socket.destroy(), LINGER_MS).unref();
    socket.end().once('close', () => clearTimeout(timer));
  }

  destroy(): void {
    writeBatch.send();
    this.setup?.abort();
    this.socket?.destroy();
  }

  private async setUp(open: (signal: AbortSignal) => Promise<Transport>): Promise<void> {
    const setup = new AbortController();
    this.setup = setup;
    // A look-up cannot be interrupted, and is not waited for.
    setup.signal.addEventListener('abort', () => {
      this.writable = false;
      setImmediate(this.onClose);
    });
    try {
      const transport = await open(setup.signal);
      const { socket } = transport;
      if (setup.signal.aborted || !socket.readable) {
        socket.destroy();
        throw socket.errored ?? new Error('it closed the connection');
      }
      this.setup = undefined;
      this.attach(transport);
    } catch (error) {
      if (!setup.signal.aborted) this.failure ??= error as Error;
      setup.abort();
    }
  }

  private attach({ socket: given, tls }: Transport): void {
    // Kept, because a socket forgets its ends when it closes, and would then pass for a Unix socket.
    const { remote, local } = this.connection === UNCONNECTED ? endsOf(given) : this.connection;
    this.connection = { remote, local, tls };
    const socket = this.readFrom(given);
    this.socket = socket;
    // Node closes the descriptor here, and emits its events only later.
    const destroy = socket._destroy.bind(socket);
    socket._destroy = (error, callback): void => {
      this.writable = false;
      destroy(error, callback);
    };
    socket.on('end', this.onEnd).on('close', this.onClose);
    socket.on('error', (error) => {
      this.failure ??= error;
      // An error of TLS leaves the socket open.
      socket.destroy();
    });
    if (this.paused) socket.pause();
    for (const chunk of this.early.splice(0)) socket.write(chunk, () => this.onWritten());
  }

  /** Returns the socket to use from now on. */
  private readFrom(given: Socket): Socket {
    const owner = given as WithHandle;
    // Under TLS, bytes must pass through the stream.
    const handle = given instanceof TLSSocket ? null : owner._handle;
    if (!handle) {
      given.allowHalfOpen = true;
      const onData = (chunk: Buffer): void => {
        this.listener?.onData(chunk, chunk.length);
        writeBatch.onInputHandled();
      };
      return given.on('data', onData).resume();
    }
    const callback = (length: number): boolean => {
      this.listener?.onData(readBuffer, length);
      writeBatch.onInputHandled();
      return true;
    };
    // Only a socket's constructor takes `onread`, so the handle is moved to a new one.
    const options = { allowHalfOpen: true, onread: { buffer: readBuffer, callback }, handle };
    const socket = new Socket(options);
    owner._handle = null;
    given.destroy();
    this.fd = handle.fd ?? -1;
    return socket;
  }

  private readonly onEnd = (): void => this.listener?.onEnd();

  private readonly onClose = (): void => {
    this.unwatch?.();
    this.listener?.onClose(this.failure);
  };

  private onWritten(): void {
    if (--this.queuedChunks === 0) this.listener?.onDrain();
  }

  private enqueue(socket: Socket, bytes: Buffer, start: number, end: number): void {
    const large = end - start > Buffer.poolSize >>> 1;
    const chunk = large
      ? (spareChunks.pop() ?? Buffer.allocUnsafeSlow(CHUNK_BYTES))
      : Buffer.allocUnsafe(end - start);
    this.queuedChunks++;
    socket.write(chunk.subarray(0, bytes.copy(chunk, 0, start, end)), () => {
      if (large && spareChunks.length < MAX_SPARE_CHUNKS) spareChunks.push(chunk);
      this.onWritten();
    });
  }
}

function endsOf({
  remoteAddress,
  remotePort = 0,
  localAddress,
  localPort = 0,
}: Socket): Omit<ConnectionInfo, 'tls'> {
  return {
    remote: remoteAddress === undefined ? undefined : { host: remoteAddress, port: remotePort },
    local: localAddress === undefined ? undefined : { host: localAddress, port: localPort },
  };
}
