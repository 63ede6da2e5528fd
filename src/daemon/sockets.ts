import { closeSync } from 'node:fs';
import type { Controls } from '../admin/controls.js';
import type { HttpServer } from '../admin/http.js';
import type { Log } from '../io/log.js';
import { Listeners } from './net/listeners.js';
import type { Handover } from './restart/protocol.js';
import type { WorkerPool } from './worker-pool.js';

type Inherited = Pick<Handover, 'sockets' | 'http'>;

/** All that the pooler listens on: for clients, and for HTTP. */
export class Sockets {
  listeners: Listeners | undefined;
  http: HttpServer | undefined;

  /** Starts the workers too. A socket that has been inherited takes the place of one that would be bound. */
  async open(source: Controls, workerPool: WorkerPool, log: Log, inherited?: Inherited): Promise<void> {
    const { config } = source;
    const unused = new Map(inherited?.sockets.descriptors);
    const unusedHttp = new Map(inherited?.http?.descriptors);
    const reception = config.workers === 1 ? await workerPool.startHere() : undefined;
    // A worker's copies of the sockets accept nothing until it is told to.
    const listeners = new Listeners(config, inherited === undefined ? reception : undefined);
    this.listeners = listeners;
    await listeners.open(inherited && { port: inherited.sockets.port, unused });
    if (reception === undefined) await workerPool.startThreads();
    else if (inherited !== undefined)
      await workerPool.call(0, (worker) => worker.listen(listeners.descriptors));
    if (config.httpPort !== undefined) {
      const { serveHttp } = await import('../admin/http.js');
      this.http = await serveHttp(source, log, inherited?.http && { ...inherited.http, unused: unusedHttp });
    }
    for (const descriptor of [...unused.values(), ...unusedHttp.values()]) closeSync(descriptor);
    for (const place of listeners.places) log.info(place, 'listening');
  }

  get addresses(): string[] {
    return this.listeners?.byAddress.map(([address]) => address) ?? [];
  }

  forHandover(): Inherited {
    const { listeners, http } = this;
    return {
      sockets: { port: listeners?.port ?? 0, descriptors: listeners?.byAddress ?? [] },
      http: http && { port: http.port, descriptors: http.byAddress, token: http.token },
    };
  }

  /** The process that they were inherited from will not have them back. */
  own(): void {
    this.listeners?.ownSocketFile();
  }

  /** Another process listens on these addresses now. Resolves when the HTTP requests that were under way are answered. */
  async giveUp(kept: readonly string[]): Promise<void> {
    this.listeners?.close(kept);
    await this.http?.close(true);
  }
}
