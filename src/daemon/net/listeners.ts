import { once } from 'node:events';
import { rmSync } from 'node:fs';
import { type AddressInfo, createServer, type ListenOptions, type Server, type Socket } from 'node:net';
import { listenOnEach } from '../../admin/addresses.js';
import type { Config } from '../../config/config.js';
import type { Log } from '../../io/log.js';
import { descriptorOf, duplicate, type Handle } from './descriptors.js';
import { createSocketFile } from './socket-file.js';
import { socketPath } from './socket-path.js';

export function isTcp(server: Server): boolean {
  return typeof server.address() === 'object' && server.address() !== null;
}

export function createListener(config: Config, log: Log, onSocket: (socket: Socket) => void): Server {
  const options = {
    noDelay: true,
    keepAlive: config.tcpKeepalive,
    keepAliveInitialDelay: config.tcpKeepidleMs,
  };
  const server = createServer({ ...options, pauseOnConnect: true, allowHalfOpen: true }, onSocket);
  return server.once('listening', () =>
    server.on('error', (error) => log.error({ cause: error.message }, 'could not accept a connection')),
  );
}

/** The sockets that clients connect to. */
export class Listeners {
  port: number;
  /** What is to be logged once clients can be served. */
  readonly places: object[] = [];
  private readonly sockets = new Set<{ readonly tcp: boolean; readonly listener: Server | Handle }>();
  private socketFile: string | undefined;

  /** Without `onSocket`, this thread accepts nothing, and only keeps the sockets for the workers. */
  constructor(
    private readonly config: Config,
    private readonly log: Log,
    private readonly onSocket: ((socket: Socket) => void) | undefined,
  ) {
    this.port = config.listenPort;
  }

  get descriptors(): number[] {
    return [...this.sockets].flatMap(({ listener }) => ('fd' in listener ? [listener.fd] : []));
  }

  async open(): Promise<void> {
    const { listenAddresses, unixSocketDir, reusePort } = this.config;
    try {
      await listenOnEach(listenAddresses, async (host) => {
        await this.listen({ host, port: this.port, ipv6Only: true, ...(reusePort && { reusePort }) });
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
    for (const socket of this.sockets) if (socket.tcp && this.sockets.delete(socket)) socket.listener.close();
  }

  close(): void {
    for (const { listener } of this.sockets) listener.close();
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

  private async listen(options: ListenOptions, onBound?: () => void): Promise<void> {
    const tcp = options.path === undefined;
    const server = createListener(this.config, this.log, this.onSocket ?? (() => {}));
    await once(server.listen({ ...options, backlog: this.config.listenBacklog }), 'listening');
    if (tcp) this.port = (server.address() as AddressInfo).port;
    const own = { tcp, listener: server };
    this.sockets.add(own);
    onBound?.();
    if (this.onSocket !== undefined) return;
    // The server is given up for a bare duplicate, before the event loop can have accepted anything on it.
    const handles = duplicate([descriptorOf(server)]);
    this.sockets.delete(own);
    server.close();
    for (const listener of await handles) this.sockets.add({ tcp, listener });
  }
}
