import { setTimeout as delay } from 'node:timers/promises';
import type { Config } from '../config/config.js';
import type { Log } from '../pool/host.js';
import type { PoolStatus } from '../pool/pool-status.js';
import { Pools } from '../pool/pools.js';
import { readRouters } from '../routing/read-router.js';
import { loadParser } from '../sql/shapes.js';
import { Listeners } from './listeners.js';
import { createLogger } from './log.js';
import { Reception } from './reception.js';
import { SocketChannel } from './socket-channel.js';
import { systemHost } from './system-host.js';

/** One timer serves every timeout, so each may be late by this much. */
const TICK_MS = 50;

export interface PoolerOptions {
  /** A pino logger fits. Without one, nothing is logged. */
  readonly log?: Log;
}

export interface Pooler {
  /** The port that it listens on, which the system chose if listen_port was 0. */
  readonly port: number;
  pools(): PoolStatus[];
  /** Disconnects every client, and resolves when the server connections are closed. */
  close(): Promise<void>;
}

/** Resolves once the pooler is listening. */
export async function startPooler(config: Config, options: PoolerOptions = {}): Promise<Pooler> {
  await loadParser();
  const log = options.log ?? createLogger('silent');
  const host = systemHost(log);
  const pools = new Pools(host, config, readRouters());
  const reception = new Reception(host, config, pools);
  const listeners = new Listeners(config, log, (socket) => {
    const from = socket.remoteAddress ?? 'unix';
    void reception.receive(SocketChannel.adopt(socket), from);
  });
  await listeners.open();

  const timer = setInterval(() => {
    const nowMs = host.now();
    try {
      reception.tick(nowMs);
      pools.tick(nowMs);
    } catch (error) {
      log.error({ err: error }, 'internal error');
    }
  }, TICK_MS);

  return {
    port: listeners.port,
    pools: () => pools.statuses(),
    async close(): Promise<void> {
      const reason = 'the pooler is shutting down';
      listeners.close();
      reception.closeAll(reason);
      pools.closeAll(reason);
      while (!pools.empty) await delay(1);
      clearInterval(timer);
    },
  };
}
