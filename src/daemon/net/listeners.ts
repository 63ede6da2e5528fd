import { closeSync, existsSync, rmSync } from 'node:fs';
import { listenOnEach } from '../../admin/addresses.js';
import { type Config, formatAddress } from '../../config/config.js';
import { createSocketFile, setAccess } from './socket-file.js';
import { socketPath } from './socket-path.js';
import type { Endpoint, ListeningSocket, Reception } from './transport.js';
import { transportOf } from './transports.js';

/** What the process before this one had. A socket that is taken over is removed from `unused`. */
interface Inherited {
  readonly port: number;
  readonly unused: Map<string, number>;
}

/** The sockets that clients connect to. */
export class Listeners {
  port: number;
  /** What is to be logged once clients can be served. */
  readonly places: object[] = [];
  /** With their addresses. */
  private readonly sockets = new Map<ListeningSocket, string>();
  private socketFile: string | undefined;
  /** One that is not this process's to change or remove yet. */
  private inheritedFile: string | undefined;
  private inherited: Inherited | undefined;

  /** Without a reception, this thread accepts nothing, and only keeps the sockets for the workers. */
  constructor(
    private readonly config: Config,
    private readonly reception: Reception | undefined,
  ) {
    this.port = config.listenPort;
  }

  get descriptors(): number[] {
    return Array.from(this.sockets.keys(), ({ descriptor }) => descriptor);
  }

  get byAddress(): [address: string, descriptor: number][] {
    return Array.from(this.sockets, ([{ descriptor }, address]) => [address, descriptor]);
  }

  async open(inherited?: Inherited): Promise<void> {
    this.inherited = inherited;
    this.port ||= inherited?.port ?? 0;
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

  setAccepting(accepting: boolean): void {
    for (const socket of this.sockets.keys()) socket.setAccepting?.(accepting);
  }

  ownSocketFile(): void {
    if (this.inheritedFile !== undefined) setAccess(this.inheritedFile, this.config);
    this.socketFile ??= this.inheritedFile;
  }

  closeTcp(): void {
    for (const socket of this.sockets.keys())
      if (socket.port !== undefined && this.sockets.delete(socket)) socket.close();
  }

  /** `kept` are the addresses on which another process goes on listening. */
  close(kept: readonly string[] = []): void {
    for (const socket of this.sockets.keys()) socket.close();
    this.sockets.clear();
    if (this.socketFile !== undefined && !kept.includes(this.socketFile))
      rmSync(this.socketFile, { force: true });
    this.socketFile = undefined;
  }

  private async listenOnPath(path: string): Promise<void> {
    if (path.startsWith('\0')) await this.listen({ path });
    else if (existsSync(path) && this.inherit({ path })) this.inheritedFile = path;
    else {
      await createSocketFile(path, this.config, (draft, publish) =>
        this.listen(
          { path: draft },
          () => {
            publish();
            this.socketFile = path;
          },
          path,
        ),
      );
    }
    this.places.push({ path: path.replace('\0', '@') });
  }

  private async listen(endpoint: Endpoint, onBound?: () => void, path?: string): Promise<void> {
    const { config, reception } = this;
    if (this.inherit(endpoint)) return;
    const socket = await transportOf(config).listen(endpoint, config, reception, onBound);
    this.port = socket.port ?? this.port;
    this.sockets.set(
      socket,
      path ?? addressOf('port' in endpoint ? { ...endpoint, port: this.port } : endpoint),
    );
  }

  /** Returns whether the process before this one had such a socket. */
  private inherit(endpoint: Endpoint): boolean {
    const address = addressOf(endpoint);
    const descriptor = this.inherited?.unused.get(address);
    if (descriptor === undefined) return false;
    const port = 'port' in endpoint ? endpoint.port : undefined;
    this.inherited?.unused.delete(address);
    this.sockets.set({ descriptor, port, close: () => closeSync(descriptor) }, address);
    return true;
  }
}

function addressOf(endpoint: Endpoint): string {
  return 'path' in endpoint ? endpoint.path : formatAddress(endpoint);
}
