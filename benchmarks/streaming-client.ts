import { once } from 'node:events';
import { connect, type Socket } from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';
import { SUPERUSER } from '../dist/cli/postgres/cluster.js';
import { LOOPBACK } from '../dist/cli/postgres/port.js';

const PROTOCOL_3_0 = Buffer.from([0, 3, 0, 0]);
const HEADER_BYTES = 5;

export interface Reply {
  /** The text of the last CommandComplete, such as "COPY 16". */
  readonly tag: string;
  /** The size of the bodies of all DataRow and CopyData messages. */
  readonly dataBytes: number;
}

/**
 * Just enough of a client to move a gigabyte at a chosen pace. psql will not do: it reads as fast as it
 * can, and keeps whole results in memory. This shares no code with the pooler that it measures.
 */
export class StreamingClient {
  private readonly chunks: AsyncIterator<Buffer>;
  private unread: Buffer = Buffer.alloc(0);

  private constructor(private readonly socket: Socket) {
    this.chunks = socket[Symbol.asyncIterator]();
  }

  static async connect(port: number): Promise<StreamingClient> {
    const client = new StreamingClient(connect(port, LOOPBACK));
    await client.send('', Buffer.concat([PROTOCOL_3_0, Buffer.from(`user\0${SUPERUSER}\0\0`)]));
    await client.readUntil('Z');
    return client;
  }

  async query(sql: string, bytesPerSecond?: number): Promise<Reply> {
    await this.send('Q', Buffer.from(`${sql}\0`));
    return this.readUntil('Z', bytesPerSecond);
  }

  /** Runs a COPY FROM STDIN, sending `line` `count` times as fast as the peer takes it. */
  async copyIn(sql: string, line: Buffer, count: number): Promise<Reply> {
    await this.send('Q', Buffer.from(`${sql}\0`));
    await this.readUntil('G');
    for (let sent = 0; sent < count; sent++) await this.send('d', line);
    await this.send('c', Buffer.alloc(0));
    return this.readUntil('Z');
  }

  close(): void {
    this.socket.destroy();
  }

  private async send(type: string, body: Buffer): Promise<void> {
    const length = Buffer.alloc(4);
    length.writeInt32BE(length.length + body.length);
    if (!this.socket.write(Buffer.concat([Buffer.from(type), length, body])))
      await once(this.socket, 'drain');
  }

  private async readUntil(lastType: string, bytesPerSecond = Number.POSITIVE_INFINITY): Promise<Reply> {
    let tag = '';
    let dataBytes = 0;
    // The clock starts at the first data, or a server that was slow to begin would earn a burst.
    let startMs: number | undefined;
    for (;;) {
      const header = await this.read(HEADER_BYTES);
      const type = header.toString('latin1', 0, 1);
      let bodyBytes = header.readInt32BE(1) - 4;
      if (type === 'D' || type === 'd') {
        startMs ??= performance.now();
        while (bodyBytes > 0) {
          const { length } = await this.readAtMost(bodyBytes);
          bodyBytes -= length;
          dataBytes += length;
          const aheadMs = startMs + (1000 * dataBytes) / bytesPerSecond - performance.now();
          if (aheadMs >= 1) await sleep(aheadMs);
        }
        continue;
      }
      const text = (await this.read(bodyBytes)).toString().replaceAll('\0', ' ').trim();
      if (type === 'E') throw new Error(text);
      if (type === 'C') tag = text;
      if (type === lastType) return { tag, dataBytes };
    }
  }

  private async read(bytes: number): Promise<Buffer> {
    let whole = Buffer.alloc(0);
    while (whole.length < bytes) whole = Buffer.concat([whole, await this.readAtMost(bytes - whole.length)]);
    return whole;
  }

  private async readAtMost(bytes: number): Promise<Buffer> {
    if (this.unread.length === 0) {
      const next = await this.chunks.next();
      if (next.done) throw new Error('the connection was closed in the middle of a reply');
      this.unread = next.value;
    }
    const part = this.unread.subarray(0, bytes);
    this.unread = this.unread.subarray(part.length);
    return part;
  }
}
