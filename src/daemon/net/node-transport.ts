/** The transport that needs nothing but Node. */

import { once } from 'node:events';
import { createServer, type Server, Socket } from 'node:net';
import { askForTls } from '../../client/transport.js';
import type { Config } from '../../config/config.js';
import { descriptorOf, duplicate, type Handle, handleOf, listenOn, setAccepting } from './descriptors.js';
import { type Dialing, dial } from './dialer.js';
import { connectTls } from './server-tls.js';
import { SocketChannel } from './socket-channel.js';
import type { Endpoint, Listener, Reception, Transport } from './transport.js';

const [MAJOR = 0, MINOR = 0] = process.versions.node.split('.').map(Number);
const HAS_REUSE_PORT = MAJOR > 23 || (MAJOR === 23 && MINOR >= 1) || (MAJOR === 22 && MINOR >= 12);

export const nodeTransport: Transport = {
  name: 'node',

  async listen(endpoint, config, reception, onBound) {
    const { listenBacklog: backlog, reusePort } = config;
    const tcp = 'port' in endpoint && { ipv6Only: true, ...(reusePort && HAS_REUSE_PORT && { reusePort }) };
    const server = createListener(reception);
    await once(server.listen({ ...nameable(endpoint), ...tcp, backlog }), 'listening');
    const own = { descriptor: descriptorOf(server), port: portOf(server), close: () => void server.close() };
    try {
      onBound?.();
    } catch (error) {
      server.close();
      throw error;
    }
    if (reception !== undefined)
      return { ...own, setAccepting: (accepting) => setAccepting(handleOf(server), accepting) };
    // The server is given up for a bare duplicate, before the event loop can have accepted anything on it.
    const copying = duplicate([own.descriptor]);
    server.close();
    const [handle] = (await copying) as [Handle];
    return { descriptor: handle.fd, port: own.port, close: () => handle.close() };
  },

  async share(descriptors, reception) {
    const listeners: Listener[] = [];
    for (const handle of await duplicate(descriptors)) {
      const server = createListener(reception);
      await once(listenOn(server, handle, reception.config().listenBacklog), 'listening');
      listeners.push({
        descriptor: handle.fd,
        port: portOf(server),
        setAccepting: (accepting) => setAccepting(handle, accepting),
        close: () => void server.close(),
      });
    }
    return listeners;
  },

  dial: (route, config, names) => dial(dialing, route, config, names),

  adopt(fd) {
    const options = { fd, allowHalfOpen: true, pauseOnCreate: true };
    return SocketChannel.adopt(new Socket(options));
  },
};

/** Those that the config asks for and Node cannot set. */
export function settingsWithoutEffect(config: Config): string[] {
  const asked = {
    so_reuseport: config.reusePort && !HAS_REUSE_PORT,
    tcp_keepintvl: config.tcpKeepintvlMs,
    tcp_keepcnt: config.tcpKeepcnt,
    tcp_user_timeout: config.tcpUserTimeout,
  };
  return Object.entries(asked).flatMap(([key, value]) => (value ? [key] : []));
}

const dialing: Dialing<Socket> = {
  channel: SocketChannel.opening,
  askForTls,
  connectTls,

  async connect(endpoint, config, signal, patience) {
    const options = nameable(endpoint);
    const socket = new Socket({ allowHalfOpen: true });
    const abort = (): void => void socket.destroy(signal.reason);
    signal.addEventListener('abort', abort);
    socket.on('error', () => {}).once('close', () => signal.removeEventListener('abort', abort));
    try {
      await once(socket.connect(options), 'connect', patience && { signal: patience });
      return tune(socket, config);
    } catch (error) {
      socket.destroy();
      throw error;
    }
  },
};

function createListener(reception: Reception | undefined): Server {
  const server = createServer({ pauseOnConnect: true, allowHalfOpen: true }, (socket) =>
    reception?.receive(SocketChannel.adopt(tune(socket, reception.config()))),
  );
  return server.once('listening', () =>
    server.on('error', ({ message }) =>
      reception?.log.error({ cause: message }, 'could not accept a connection'),
    ),
  );
}

/**
 * Given an idle time, libuv also sets ten probes a second apart, so that an outage of ten seconds ends the connection.
 * Given none, it leaves all three to the system. A Unix socket ignores both calls.
 */
function tune(socket: Socket, { tcpKeepalive, tcpKeepidleMs = 0 }: Config): Socket {
  return socket.setNoDelay(true).setKeepAlive(tcpKeepalive, tcpKeepidleMs);
}

function portOf(server: Server): number | undefined {
  const address = server.address();
  return typeof address === 'object' ? address?.port : undefined;
}

/** Node 20 pads an abstract name with zero bytes, which makes it another name than PostgreSQL's programs use. */
function nameable(endpoint: Endpoint): Endpoint {
  if ('path' in endpoint && endpoint.path.startsWith('\0') && MAJOR < 22)
    throw new Error(`the abstract socket @${endpoint.path.slice(1)} needs Node 22 or later, or the addon`);
  return endpoint;
}
