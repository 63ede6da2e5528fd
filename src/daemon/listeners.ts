import { lookup } from 'node:dns/promises';
import { once } from 'node:events';
import { lstat, unlink } from 'node:fs/promises';
import {
  type AddressInfo,
  connect,
  createServer,
  type ListenOptions,
  type Server,
  type Socket,
} from 'node:net';
import type { Config } from '../config/config.js';
import type { Log } from '../pool/host.js';
import { socketPath } from './socket-channel.js';

const BACKLOG = 4096;
const KEEPALIVE_DELAY_MS = 60_000;

/** The errors of a machine that lacks one address family. */
const NO_SUCH_FAMILY: readonly unknown[] = ['EAFNOSUPPORT', 'EADDRNOTAVAIL'];

/** The sockets that clients connect to. */
export class Listeners {
  port: number;
  private readonly servers: Server[] = [];

  constructor(
    private readonly config: Config,
    private readonly log: Log,
    private readonly onSocket: (socket: Socket) => void,
  ) {
    this.port = config.listenPort;
  }

  async open(): Promise<void> {
    const { listenAddresses, unixSocketDir } = this.config;
    try {
      for (const name of listenAddresses) await this.listenOnHost(name);
      if (unixSocketDir !== undefined) await this.listenOnPath(socketPath(unixSocketDir, this.port));
      if (this.servers.length === 0) throw new Error('listen_addr and unix_socket_dir are both empty');
    } catch (error) {
      this.close();
      throw new Error(`could not listen: ${(error as Error).message}`, { cause: error });
    }
  }

  close(): void {
    for (const server of this.servers.splice(0)) server.close();
  }

  private async listenOnHost(name: string): Promise<void> {
    const hosts =
      name === '*' ? ['0.0.0.0', '::'] : (await lookup(name, { all: true })).map(({ address }) => address);
    const before = this.servers.length;
    let failure: unknown;
    for (const host of new Set(hosts)) {
      try {
        const server = await this.listen({ host, port: this.port, ipv6Only: true });
        this.port = (server.address() as AddressInfo).port;
        this.log.info({ address: host, port: this.port }, 'listening');
      } catch (error) {
        if (!NO_SUCH_FAMILY.includes((error as NodeJS.ErrnoException).code)) throw error;
        failure = error;
      }
    }
    if (this.servers.length === before) throw failure;
  }

  private async listenOnPath(path: string): Promise<void> {
    if (await isAbandonedSocket(path)) await unlink(path);
    await this.listen({ path, readableAll: true, writableAll: true });
    this.log.info({ path }, 'listening');
  }

  private async listen(options: ListenOptions): Promise<Server> {
    const socketOptions = { noDelay: true, keepAlive: true, keepAliveInitialDelay: KEEPALIVE_DELAY_MS };
    const server = createServer(
      { ...socketOptions, pauseOnConnect: true, allowHalfOpen: true },
      this.onSocket,
    );
    await once(server.listen({ ...options, backlog: BACKLOG }), 'listening');
    server.on('error', (error) => this.log.error({ cause: error.message }, 'could not accept a connection'));
    this.servers.push(server);
    return server;
  }
}

/** Whether a socket file was left by a process that is gone. */
async function isAbandonedSocket(path: string): Promise<boolean> {
  const stats = await lstat(path).catch(() => undefined);
  if (stats?.isSocket() !== true) return false;
  const socket = connect(path);
  try {
    await once(socket, 'connect');
    return false;
  } catch (error) {
    return (error as NodeJS.ErrnoException).code === 'ECONNREFUSED';
  } finally {
    socket.destroy();
  }
}
