/** The way to a server: its name, one of its addresses, and TLS. */

import { once } from 'node:events';
import { isIP, Socket, type SocketConnectOpts } from 'node:net';
import { askForTls } from '../../client/transport.js';
import type { Config } from '../../config/config.js';
import type { Channel, Route } from '../../io/channel.js';
import type { NameCache } from './name-cache.js';
import { connectTls } from './server-tls.js';
import { SocketChannel, type Transport } from './socket-channel.js';
import { isSocketDirectory, socketPath } from './socket-path.js';
import { requiresTls } from './tls-session.js';

/** An address that is silent for this long goes behind the name's others. */
const SILENCE_MS = 2_000;

export function dial(route: Route, config: Config, names: NameCache): Channel {
  const channel: SocketChannel = SocketChannel.opening(async (signal) => {
    const { host, port, ip } = route;
    if (isSocketDirectory(host)) return { socket: await open({ path: socketPath(host, port) }, signal) };
    const fixed = ip ?? (isIP(host) ? host : undefined);
    const addresses = fixed === undefined ? await names.addressesOf(host) : [fixed];
    const { socket, address } = await openAny(addresses, port, config, signal);
    signal.throwIfAborted();
    if (fixed === undefined) channel.follow((outdate) => names.watch(host, address, outdate));
    return negotiate(socket, address, route, config, signal);
  });
  return channel;
}

async function negotiate(
  socket: Socket,
  address: string,
  { host, port, peer, fallback = false }: Route,
  config: Config,
  signal: AbortSignal,
): Promise<Transport> {
  const { serverTls } = config;
  const required = requiresTls(serverTls);
  if (peer || !(required || serverTls.mode === (fallback ? 'allow' : 'prefer'))) return { socket };
  if (!(await askForTls(socket, signal))) {
    if (required) throw new Error(`it does not support TLS, and server_tls_sslmode is ${serverTls.mode}`);
    return { socket };
  }
  try {
    return await connectTls(socket, host, serverTls);
  } catch (error) {
    if (serverTls.mode !== 'prefer') throw error;
    return openAny([address], port, config, signal);
  }
}

async function openAny(
  addresses: readonly string[],
  port: number,
  { tcpKeepalive, tcpKeepidleMs }: Config,
  signal: AbortSignal,
): Promise<{ socket: Socket; address: string }> {
  const attempts = addresses.map((address) => ({ address, patient: addresses.length === 1 }));
  const failures: string[] = [];
  for (const { address, patient } of attempts) {
    try {
      const socket = await open({ host: address, port }, signal, patient ? undefined : SILENCE_MS);
      socket.setNoDelay(true).setKeepAlive(tcpKeepalive, tcpKeepidleMs);
      return { socket, address };
    } catch (error) {
      signal.throwIfAborted();
      const { name, message } = error as Error;
      if (name === 'AbortError') attempts.push({ address, patient: true });
      else failures.push(message);
    }
  }
  throw new Error(failures.join('; '));
}

/** The signal closes the socket, also after it has connected. */
async function open(options: SocketConnectOpts, signal: AbortSignal, limitMs?: number): Promise<Socket> {
  signal.throwIfAborted();
  const socket = new Socket({ allowHalfOpen: true });
  const abort = (): void => void socket.destroy(signal.reason);
  signal.addEventListener('abort', abort);
  socket.on('error', () => {}).once('close', () => signal.removeEventListener('abort', abort));
  try {
    await once(socket.connect(options), 'connect', limitMs ? { signal: AbortSignal.timeout(limitMs) } : {});
    return socket;
  } catch (error) {
    socket.destroy();
    throw error;
  }
}
