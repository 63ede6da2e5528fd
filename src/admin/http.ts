/** The HTTP server: metrics, health, and the dashboard. Nothing here changes the pooler. */

import { once } from 'node:events';
import { createServer, type IncomingMessage, type Server, type ServerResponse } from 'node:http';
import type { AddressInfo } from 'node:net';
import { formatAddress, hasDashboardUser } from '../config/config.js';
import type { Log } from '../io/log.js';
import { Gate } from './access.js';
import { listenOnEach, reachableAt } from './addresses.js';
import { dashboardFiles } from './dashboard.js';
import { type DashboardSource, dashboardState } from './dashboard-state.js';
import { METRICS_TYPE } from './exposition.js';
import { renderMetrics } from './metrics.js';

/** On each address. */
export const MAX_CONNECTIONS = 64;
/** How many requests of one connection may await their replies. */
const MAX_PIPELINED = 8;
const MAX_HEADER_BYTES = 16_384;
const REQUEST_TIMEOUT_MS = 5_000;
/** For a peer that neither sends nor reads. */
const IDLE_TIMEOUT_MS = 30_000;

const LAST_REQUESTS_MS = 1_000;

const HEADERS = {
  'Cache-Control': 'no-store',
  'Content-Security-Policy': "frame-ancestors 'none'",
  'Cross-Origin-Resource-Policy': 'same-origin',
  // The page's address may hold the token.
  'Referrer-Policy': 'no-referrer',
  'X-Content-Type-Options': 'nosniff',
};

export interface HttpServer {
  readonly port: number;
  /** It holds the token, so it is a secret. */
  readonly dashboardUrl: string;
  readonly token: string;
  /** The descriptors of its sockets. */
  readonly byAddress: readonly (readonly [address: string, descriptor: number])[];
  /** With `gently`, the requests that are under way get a moment to be answered. */
  close(gently?: boolean): Promise<void>;
}

/** What the process before this one had. A socket that is taken over is removed from `unused`. */
export interface InheritedHttp {
  readonly port: number;
  readonly token: string;
  readonly unused: Map<string, number>;
}

interface Reply {
  readonly status?: number;
  readonly type?: string;
  readonly headers?: Readonly<Record<string, string>>;
  readonly body: string;
}

interface Route {
  /** Only for what shows neither SQL nor a client's address. */
  readonly open?: true;
  reply(): Reply | Promise<Reply>;
}

const REFUSALS = {
  refused: {
    status: 401,
    headers: { 'WWW-Authenticate': 'Basic realm="pgtether", charset="UTF-8"' },
    body: 'this needs the password of a user in stats_users or admin_users\n',
  },
  /** Under another scheme than Basic a browser shows the text, and asks for no password that cannot work. */
  noUsers: {
    status: 401,
    headers: { 'WWW-Authenticate': 'Bearer realm="pgtether"' },
    body:
      'this needs the address with a token that pgtether printed when it started, or, with an ini file,\n' +
      'a user in stats_users or admin_users who has a password in auth_file\n',
  },
  busy: { status: 429, headers: { 'Retry-After': '1' }, body: 'too many passwords are being checked\n' },
} satisfies Record<string, Reply>;

export async function serveHttp(
  source: DashboardSource,
  log: Log,
  inherited?: InheritedHttp,
): Promise<HttpServer> {
  const site = new Site(source, log, new Gate(inherited?.token));
  const byAddress: [string, number][] = [];
  const servers: Server[] = [];
  const close = async (gently = false): Promise<void> =>
    void (await Promise.all(servers.splice(0).map((server) => closeServer(server, gently))));
  const { httpAddresses, httpPort } = source.config;
  let port = httpPort || inherited?.port || 0;
  try {
    if (httpAddresses.length === 0) throw new Error('http_addr is empty');
    await listenOnEach(httpAddresses, async (host) => {
      const server = limitedServer(site);
      const fd = inherited?.unused.get(formatAddress({ host, port }));
      inherited?.unused.delete(formatAddress({ host, port }));
      await once(server.listen(fd === undefined ? { host, port, ipv6Only: true } : { fd }), 'listening');
      server.on('error', (error) => log.error({ cause: error.message }, 'could not accept a connection'));
      servers.push(server);
      port = (server.address() as AddressInfo).port;
      byAddress.push([
        formatAddress({ host, port }),
        (server as Server & { _handle: { fd: number } })._handle.fd,
      ]);
      log.info({ address: host, port }, 'serving HTTP');
    });
  } catch (error) {
    await close();
    throw new Error(`could not listen for HTTP: ${(error as Error).message}`, { cause: error });
  }
  const { address } = (servers[0] as Server).address() as AddressInfo;
  const place = formatAddress({ host: reachableAt(address), port });
  const { token } = site.gate;
  return { port, dashboardUrl: `http://${place}/?token=${token}`, token, byAddress, close };
}

function limitedServer(site: Site): Server {
  const pending = new WeakMap<object, number>();
  const count = (socket: object, change: number): number => {
    const requests = (pending.get(socket) ?? 0) + change;
    pending.set(socket, requests);
    return requests;
  };
  const limits = {
    maxHeaderSize: MAX_HEADER_BYTES,
    headersTimeout: REQUEST_TIMEOUT_MS,
    requestTimeout: REQUEST_TIMEOUT_MS,
    connectionsCheckingInterval: 1_000,
  };
  const server = createServer(limits, (request, response) => {
    const { socket } = request;
    if (count(socket, 1) > MAX_PIPELINED) return void socket.destroy();
    response.on('finish', () => count(socket, -1));
    void site.serve(request, response);
  });
  server.maxConnections = MAX_CONNECTIONS;
  return server.setTimeout(IDLE_TIMEOUT_MS);
}

async function closeServer(server: Server, gently: boolean): Promise<void> {
  const timer = setTimeout(() => server.closeAllConnections(), gently ? LAST_REQUESTS_MS : 0);
  await once(server.close(), 'close');
  clearTimeout(timer);
}

class Site {
  private readonly routes: ReadonlyMap<string, Route>;

  constructor(
    private readonly source: DashboardSource,
    private readonly log: Log,
    readonly gate: Gate,
  ) {
    const { page, scripts } = dashboardFiles();
    this.routes = new Map<string, Route>([
      ['/healthz', { open: true, reply: () => ({ body: 'ok\n' }) }],
      ['/readyz', { open: true, reply: () => this.readiness() }],
      ['/metrics', { open: true, reply: () => this.metrics() }],
      ['/state.json', { reply: () => this.state() }],
      ['/', { reply: () => page }],
      // A browser would not pass the token on to them, and they are in the package for anyone to read.
      ...scripts.map((file): [string, Route] => [file.path, { open: true, reply: () => file }]),
    ]);
  }

  async serve(request: IncomingMessage, response: ServerResponse): Promise<void> {
    const reply = await this.replyTo(request).catch((error: unknown): Reply => {
      this.log.error({ err: error }, 'internal error');
      return { status: 500, body: 'internal error\n' };
    });
    const body = Buffer.from(reply.body);
    response.writeHead(reply.status ?? 200, {
      ...HEADERS,
      ...reply.headers,
      'Content-Type': `${reply.type ?? 'text/plain'}; charset=utf-8`,
      'Content-Length': body.length,
    });
    response.end(body);
  }

  private async replyTo(request: IncomingMessage): Promise<Reply> {
    if (request.method !== 'GET' && request.method !== 'HEAD')
      return { status: 405, headers: { Allow: 'GET, HEAD' }, body: 'only GET and HEAD are allowed\n' };
    const [path = '', query] = (request.url ?? '').split('?', 2);
    const route = this.routes.get(path);
    if (route === undefined) return { status: 404, body: 'try /, /metrics, /healthz or /readyz\n' };
    if (route.open) return route.reply();
    const { config } = this.source;
    const { authorization } = request.headers;
    const verdict = await this.gate.judge(
      { authorization, token: new URLSearchParams(query).get('token') },
      config,
    );
    if (verdict === 'admitted') return route.reply();
    return hasDashboardUser(config) ? REFUSALS[verdict] : REFUSALS.noUsers;
  }

  private async readiness(): Promise<Reply> {
    if (!this.source.accepting) return { status: 503, body: 'not accepting clients\n' };
    const { workers, workersAnswering } = await this.source.overview();
    if (workersAnswering === workers) return { body: 'ready\n' };
    return { status: 503, body: `${workersAnswering} of ${workers} workers answer\n` };
  }

  private async metrics(): Promise<Reply> {
    return { type: METRICS_TYPE, body: await renderMetrics(this.source) };
  }

  private async state(): Promise<Reply> {
    return { type: 'application/json', body: JSON.stringify(await dashboardState(this.source)) };
  }
}
