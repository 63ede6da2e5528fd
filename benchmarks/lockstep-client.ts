import { readFileSync } from 'node:fs';
import { connect, type Socket } from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';
import { SUPERUSER } from '../dist/cli/postgres/cluster.js';
import { LOOPBACK } from '../dist/cli/postgres/port.js';
import { writeQuery } from '../dist/wire/frontend.js';
import { Backend, HEADER_BYTES } from '../dist/wire/protocol.js';
import { writeStartupMessage } from '../dist/wire/startup.js';
import { MessageWriter } from '../dist/wire/writer.js';

const MAX_SLEEP_WAIT_MS = 60_000;

/**
 * A client under which a backend takes the same path at every round trip. A backend that finds the next
 * query already there skips its wait, and the instructions of it. So each query is held back until the
 * backend sleeps, as it would behind any real network.
 */
export class LockstepClient {
  pid = 0;
  /** Whether the last ReadyForQuery had more than a status byte. */
  rich = false;
  private readonly chunks: AsyncIterator<Buffer>;
  private unread: Buffer = Buffer.alloc(0);

  private constructor(private readonly socket: Socket) {
    this.chunks = socket[Symbol.asyncIterator]();
  }

  static async connect(port: number, parameters: Readonly<Record<string, string>>): Promise<LockstepClient> {
    const client = new LockstepClient(connect({ port, host: LOOPBACK, noDelay: true }));
    const out = new MessageWriter();
    writeStartupMessage(out, new Map(Object.entries({ user: SUPERUSER, ...parameters })));
    await client.exchange(out);
    return client;
  }

  query(sql: string): Promise<void> {
    const out = new MessageWriter();
    writeQuery(out, sql);
    return this.exchange(out);
  }

  close(): void {
    this.socket.destroy();
  }

  private async exchange(out: MessageWriter): Promise<void> {
    this.socket.write(out.toBuffer());
    for (;;) {
      const header = await this.take(HEADER_BYTES);
      const body = await this.take(header.readInt32BE(1) + 1 - HEADER_BYTES);
      if (header[0] === Backend.ErrorResponse) throw new Error(body.toString().replaceAll('\0', ' '));
      if (header[0] === Backend.BackendKeyData) this.pid = body.readInt32BE();
      if (header[0] === Backend.ReadyForQuery) {
        this.rich = body.length > 1;
        return this.untilAsleep();
      }
    }
  }

  private async take(count: number): Promise<Buffer> {
    while (this.unread.length < count) {
      const { done, value } = await this.chunks.next();
      if (done) throw new Error('the server closed the connection');
      this.unread = Buffer.concat([this.unread, value]);
    }
    const taken = this.unread.subarray(0, count);
    this.unread = this.unread.subarray(count);
    return taken;
  }

  private async untilAsleep(): Promise<void> {
    const deadline = performance.now() + MAX_SLEEP_WAIT_MS;
    while (!readFileSync(`/proc/${this.pid}/stat`, 'latin1').includes(') S ')) {
      if (performance.now() > deadline) throw new Error(`backend ${this.pid} never went to sleep`);
      await sleep(1);
    }
  }
}
