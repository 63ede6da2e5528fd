import type { GivenConfig } from '../config/config.js';
import { defaultConfig } from '../config/general.js';
import type { Log } from '../io/log.js';
import type { PoolStatus } from '../pool/pool-status.js';
import { Supervisor } from './supervisor.js';

export interface PoolerOptions {
  /** A pino logger fits. Without one, nothing is logged. */
  readonly log?: Log;
}

export interface Pooler {
  /** The port that it listens on, which the system chose if listen_port was 0. */
  readonly port: number;
  /** That of the metrics and the dashboard, if http_port is set. */
  readonly httpPort: number | undefined;
  /** The dashboard's address, if http_port is set. It holds a token that opens it, so keep it out of logs. */
  readonly dashboardUrl: string | undefined;
  /** Resolves after `close` or the console's SHUTDOWN. Rejects, with everything closed, if a worker could not be replaced. */
  readonly closed: Promise<void>;
  /** With several workers, it blocks until they have answered. */
  pools(): PoolStatus[];
  /** Disconnects every client, and resolves when the server connections are closed. */
  close(): Promise<void>;
}

const ignore = (): void => {};
const NO_LOG = { debug: ignore, info: ignore, warn: ignore, error: ignore, isLevelEnabled: () => false };

/** Resolves once the pooler is listening. */
export async function startPooler(config: GivenConfig, options: PoolerOptions = {}): Promise<Pooler> {
  const supervisor = await Supervisor.start({ ...defaultConfig(), ...config }, options.log ?? NO_LOG);
  const { port, httpPort, dashboardUrl, closed } = supervisor;
  return {
    port,
    httpPort,
    dashboardUrl,
    closed,
    pools: () => supervisor.pools(),
    close: () => supervisor.close(),
  };
}
