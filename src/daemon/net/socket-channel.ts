/**
 * Node's sockets as channels. What this file knows of Node's internals has a fallback.
 *
 * The relay's cost is its system calls and what Node does around them. So every socket reads into one shared
 * buffer, and a write goes straight to the descriptor; the stream's queue is used only when the kernel's is full.
 */

import { writeSync } from 'node:fs';
import { Socket } from 'node:net';
import { TLSSocket } from 'node:tls';
import type { TlsConfig } from '../../config/config.js';
import { CHUNK_BYTES, returnChunk, takeChunk } from './chunks.js';
import { acceptTls } from './client-tls.js';
import type { Handle } from './descriptors.js';
import { type Ends, LINGER_MS, NetChannel, type Opened } from './net-channel.js';
import type { TlsClient } from './tls-session.js';
import { writeBatch } from './write-batch.js';

/** Under TLS every write is queued, so the writer is held back only beyond this. */
const MAX_TLS_QUEUED_BYTES = CHUNK_BYTES;

const readBuffer = Buffer.allocUnsafeSlow(CHUNK_BYTES);

interface WithHandle {
  _handle?: Handle | null;
}

export class SocketChannel extends NetChannel {
  /** Undefined while the connection, or its TLS, is being set up. */
  private socket: Socket | undefined;
  /** What was written meanwhile. */
  private readonly early: Buffer[] = [];
  /** Negative while the socket cannot be written to directly. */
  private fd = -1;
  private paused = false;
  private queuedChunks = 0;

  /** `open` gives a socket that is not flowing, and without TLS has nothing unread. */
  static opening(open: (signal: AbortSignal) => Promise<Opened<Socket>>): SocketChannel {
    const channel = new SocketChannel();
    channel.setUp(open, (opened, signal) => channel.attachIfOpen(opened, signal)).catch(() => {});
    return channel;
  }

  /** Takes over a socket that is paused and has nothing unread, such as one accepted with `pauseOnConnect`. */
  static adopt(socket: Socket): SocketChannel {
    const channel = new SocketChannel();
    channel.attach({ socket });
    return channel;
  }

  acceptTls(read: Buffer, config: TlsConfig): Promise<TlsClient> {
    writeBatch.send();
    const socket = this.socket as Socket;
    this.socket = undefined;
    this.fd = -1;
    socket.off('end', this.onEnd).off('close', this.onClose).pause();
    if (read.length > 0) socket.unshift(read);
    return this.setUp(
      (signal) => {
        signal.addEventListener('abort', () => socket.destroy());
        return acceptTls(socket, config);
      },
      (opened, signal) => this.attachIfOpen(opened, signal),
    );
  }

  lend(): number | undefined {
    writeBatch.send();
    if (this.fd < 0 || !this.writable || this.sending || !this.socket?.readable) return undefined;
    this.pause();
    return this.fd;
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

  pause(): void {
    this.paused = true;
    this.socket?.pause();
  }

  resume(): void {
    this.paused = false;
    this.socket?.resume();
  }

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

  private attachIfOpen(opened: Opened<Socket>, signal: AbortSignal): void {
    const { socket } = opened;
    if (signal.aborted || !socket.readable) {
      socket.destroy();
      throw socket.errored ?? new Error('it closed the connection');
    }
    this.attach(opened);
  }

  private attach({ socket: given, tls }: Opened<Socket>): void {
    this.onConnected(() => endsOf(given), tls);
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
    this.fd = handle.fd;
    return socket;
  }

  private readonly onEnd = (): void => this.listener?.onEnd();

  private onWritten(): void {
    if (--this.queuedChunks === 0) this.listener?.onDrain();
  }

  private enqueue(socket: Socket, bytes: Buffer, start: number, end: number): void {
    const large = end - start > Buffer.poolSize >>> 1;
    const chunk = large ? takeChunk() : Buffer.allocUnsafe(end - start);
    this.queuedChunks++;
    socket.write(chunk.subarray(0, bytes.copy(chunk, 0, start, end)), () => {
      if (large) returnChunk(chunk);
      this.onWritten();
    });
  }
}

function endsOf({ remoteAddress, remotePort = 0, localAddress, localPort = 0 }: Socket): Ends {
  return {
    remote: remoteAddress === undefined ? undefined : { host: remoteAddress, port: remotePort },
    local: localAddress === undefined ? undefined : { host: localAddress, port: localPort },
  };
}
