/**
 * Calls between two processes of one pooler, over a socket pair, which has no name that anyone else could open.
 *
 * Node's own channel joins only a parent and its child, and an old process must also speak to its child's successors.
 * So this opens the same kind of libuv pipe on any descriptor. A message is its length and its text.
 */

import { fstatSync } from 'node:fs';
import { Socket } from 'node:net';
import { type BirpcReturn, createBirpc } from 'birpc';
import type { Handle } from '../net/descriptors.js';
import { decode, encode } from './encoding.js';
import { borrow, disown } from './handles.js';

const LENGTH_BYTES = 4;
const CHUNK_BYTES = 64 * 1024;
/** Of Node's kinds of pipe, the one that carries descriptors. */
const IPC = 2;

interface Pipe extends Handle {
  /** Set by the read that brought it. */
  pendingHandle?: Handle | undefined;
  open(descriptor: number): number;
  writeBuffer(request: { handle: Handle } | null, bytes: Buffer, attachment?: Handle): unknown;
}

/**
 * An argument that stands for a socket. A call can have one. The callee owns its copy, which is undefined if it had no
 * descriptor left, or if the caller closed the socket while the call was waiting to be sent.
 */
export class Passed {
  constructor(readonly descriptor: number | undefined) {}
}

export class ProcessLink<Remote extends object, Local extends object> {
  /** Its calls are rejected once the link has closed. */
  readonly remote: BirpcReturn<Remote, Local>;
  readonly closed: Promise<void>;
  private readonly socket: Socket;
  private readonly attachments = new WeakMap<Buffer, Handle>();
  private readonly received: Handle[] = [];
  private unread: Buffer[] = [];
  private unreadBytes = 0;
  private neededBytes = LENGTH_BYTES;
  private onMessage: (message: unknown) => void = () => {};

  /** It takes the descriptor, which no handle may be polling. */
  constructor(descriptor: number, local: Local) {
    const pipe = new (borrow(descriptor).constructor as new (kind: number) => Pipe)(IPC);
    const { writeBuffer } = pipe;
    pipe.open(descriptor);
    pipe.writeBuffer = (request, bytes) => {
      const status = writeBuffer.call(pipe, request, bytes, this.attachments.get(bytes));
      // Node has put the attachment there, where the socket looks for itself when the write is done.
      // Node 26 makes the request only afterwards.
      if (request !== null) request.handle = pipe;
      return status;
    };
    const buffer = Buffer.allocUnsafeSlow(CHUNK_BYTES);
    const callback = (length: number): boolean => {
      if (pipe.pendingHandle !== undefined) this.received.push(pipe.pendingHandle);
      pipe.pendingHandle = undefined;
      this.read(Buffer.from(buffer.subarray(0, length)));
      return true;
    };
    const options = { allowHalfOpen: false, handle: pipe, onread: { buffer, callback } };
    // Writes that were gathered into one would lose their attachments.
    this.socket = Object.assign(new Socket(options), { _writev: undefined, _write: this.send });
    this.remote = createBirpc<Remote, Local>(local, {
      post: (message) => this.write(message),
      on: (onMessage) => {
        this.onMessage = onMessage;
      },
      timeout: -1,
    });
    this.closed = new Promise((resolve) => {
      this.socket.on('error', () => {});
      this.socket.on('close', () => {
        for (const handle of this.received.splice(0)) handle.close();
        this.remote.$close(new Error('the other process has ended'));
        resolve();
      });
    });
  }

  /** What has been written is still sent. */
  close(): void {
    this.socket.destroySoon();
  }

  private write(message: unknown): void {
    let attachment: Handle | undefined;
    const text = encode(message, (value) => {
      if (!(value instanceof Passed) || value.descriptor === undefined) return value;
      const inode = inodeOf(value.descriptor);
      attachment = borrow(value.descriptor);
      return { $: 'socket', inode };
    });
    const bytes = Buffer.allocUnsafe(LENGTH_BYTES + Buffer.byteLength(text));
    bytes.writeUInt32BE(bytes.write(text, LENGTH_BYTES));
    if (attachment !== undefined) this.attachments.set(bytes, attachment);
    this.socket.write(bytes);
  }

  /** An attachment that has been closed fails the write before any of it is sent, and must not end the link. */
  private readonly send: Socket['_write'] = (bytes: Buffer, encoding, done) =>
    Socket.prototype._write.call(this.socket, bytes, encoding, (error?: NodeJS.ErrnoException | null) => {
      if (error?.code === 'EBADF' && this.attachments.delete(bytes)) this.send(bytes, encoding, done);
      else done(error);
    });

  private read(chunk: Buffer): void {
    this.unread.push(chunk);
    this.unreadBytes += chunk.length;
    if (this.unreadBytes < this.neededBytes) return;
    let bytes = Buffer.concat(this.unread);
    for (;;) {
      this.neededBytes = LENGTH_BYTES + (bytes.length < LENGTH_BYTES ? 0 : bytes.readUInt32BE());
      if (bytes.length < this.neededBytes) break;
      const text = bytes.toString('utf8', LENGTH_BYTES, this.neededBytes);
      bytes = bytes.subarray(this.neededBytes);
      this.onMessage(decode(text, (tag) => this.takeAttachment((tag as { inode: string }).inode)));
    }
    [this.unread, this.unreadBytes] = [[bytes], bytes.length];
  }

  /** The kernel drops a descriptor that there is no room for, and one client must not get the session of the next. */
  private takeAttachment(inode: string): Passed {
    const at = this.received.findIndex(({ fd }) => inodeOf(fd) === inode);
    const taken = this.received.splice(0, at + 1);
    const handle = taken.pop();
    for (const stray of taken) stray.close();
    return new Passed(handle && disown(handle));
  }
}

function inodeOf(descriptor: number): string {
  return String(fstatSync(descriptor, { bigint: true }).ino);
}
