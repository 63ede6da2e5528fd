import type { Channel, ChannelListener } from '../io/channel.js';
import { writeCancelRequest } from '../wire/startup.js';
import { MessageWriter } from '../wire/writer.js';
import type { Server } from './server.js';

/**
 * A CancelRequest on its way to a server. PostgreSQL closes the connection once it has signalled the backend.
 * Until then the request could hit any statement, so the server is given to no one else.
 */
export class CancelRequest implements ChannelListener {
  constructor(
    private readonly channel: Channel,
    private readonly server: Server,
    readonly startedAtMs: number,
    private readonly onDone: () => void,
  ) {
    server.cancelsUnderWay++;
    channel.listener = this;
    const packet = new MessageWriter();
    writeCancelRequest(packet, server.loginResult.cancelKey);
    const bytes = packet.toBuffer();
    channel.write(bytes, 0, bytes.length);
  }

  /** Gives up. The request may yet arrive, so the server cannot be used again. */
  abort(): void {
    this.server.close('timeout', 'a cancel request got no answer');
    // Its host is out of reach, so there is no telling when its backend goes.
    if (this.server.killed) this.server.destroy();
    this.channel.destroy();
  }

  onData(): void {}

  onDrain(): void {}

  onEnd(): void {
    this.channel.destroy();
  }

  onClose(): void {
    this.server.cancelsUnderWay--;
    this.server.user?.onProgress?.();
    this.onDone();
  }
}
