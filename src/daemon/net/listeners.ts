import { rmSync } from 'node:fs';
import { listenOnEach } from '../../admin/addresses.js';
import type { Config } from '../../config/config.js';
import { createSocketFile } from './socket-file.js';
import { socketPath } from './socket-path.js';
import type { Endpoint, ListeningSocket, Reception } from './transport.js';
import { transportOf } from './transports.js';

/** The sockets that clients connect to. */
export class Listeners {
  port: number;
  /** What is to be logged once clients can be served. */
  readonly places: object[] = [];
  private readonly sockets = new Set<ListeningSocket>();
  private socketFile: string | undefined;

  /** Without a reception, this thread accepts nothing, and only keeps the sockets for the workers. */
  constructor(
    private readonly config: Config,
    private readonly reception: Reception | undefined,
  ) {
    this.port = config.listenPort;
  }

  get descriptors(): number[] {
    return Array.from(this.sockets, ({ descriptor }) => descriptor);
  }

  async open(): Promise<void> {
    const { listenAddresses, unixSocketDir } = this.config;
    try {
      await listenOnEach(listenAddresses, async (host) => {
        await this.listen({ host, port: this.port });
        this.places.push({ address: host, port: this.port });
      });
      if (unixSocketDir !== undefined) await this.listenOnPath(socketPath(unixSocketDir, this.port));
      if (this.places.length === 0) throw new Error('listen_addr and unix_socket_dir are both empty');
    } catch (error) {
      this.close();
      throw new Error(`could not listen: ${(error as Error).message}`, { cause: error });
    }
  }

  closeTcp(): void {
    for (const socket of this.sockets)
      if (socket.port !== undefined && this.sockets.delete(socket)) socket.close();
  }

  close(): void {
    for (const socket of this.sockets) socket.close();
    this.sockets.clear();
    if (this.socketFile !== undefined) rmSync(this.socketFile, { force: true });
    this.socketFile = undefined;
  }

  private async listenOnPath(path: string): Promise<void> {
    if (path.startsWith('\0')) await this.listen({ path });
    else {
      await createSocketFile(path, this.config, (draft, publish) =>
        this.listen({ path: draft }, () => {
          publish();
          this.socketFile = path;
        }),
      );
    }
    this.places.push({ path: path.replace('\0', '@') });
  }

  private async listen(endpoint: Endpoint, onBound?: () => void): Promise<void> {
    const { config, reception } = this;
    const socket = await transportOf(config).listen(endpoint, config, reception, onBound);
    this.sockets.add(socket);
    this.port = socket.port ?? this.port;
  }
}
