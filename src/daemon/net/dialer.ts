/** The way to a server: its name, one of its addresses, and TLS. */

import { isIP } from 'node:net';
import type { Config, TlsConfig } from '../../config/config.js';
import type { Route } from '../../io/channel.js';
import type { NameCache } from './name-cache.js';
import type { NetChannel, Opened } from './net-channel.js';
import { isSocketDirectory, socketPath } from './socket-path.js';
import { requiresTls } from './tls-session.js';
import type { Endpoint } from './transport.js';

/** An address that is silent for this long goes behind the name's others. */
const SILENCE_MS = 2_000;

/** The steps, as one transport takes them. A step that fails leaves its socket to be closed by the signal. */
export interface Dialing<Socket> {
  channel(open: (signal: AbortSignal) => Promise<Opened<Socket>>): NetChannel;
  /** `signal` closes the socket, also after it has connected. `patience` ends only the attempt. */
  connect(endpoint: Endpoint, config: Config, signal: AbortSignal, patience?: AbortSignal): Promise<Socket>;
  askForTls(socket: Socket, signal: AbortSignal): Promise<boolean>;
  /** Closes the socket if it fails. `host` is the name that the certificate must bear under verify-full. */
  connectTls(socket: Socket, host: string, config: TlsConfig): Promise<Opened<Socket>>;
}

export function dial<Socket>(
  dialing: Dialing<Socket>,
  route: Route,
  config: Config,
  names: NameCache,
): NetChannel {
  const channel: NetChannel = dialing.channel(async (signal) => {
    const { host, port, ip } = route;
    const connect: Connect<Socket> = (endpoint, patience) => {
      signal.throwIfAborted();
      return dialing.connect(endpoint, config, signal, patience);
    };
    if (isSocketDirectory(host)) return { socket: await connect({ path: socketPath(host, port) }) };
    const fixed = ip ?? (isIP(host) ? host : undefined);
    const addresses = fixed === undefined ? await names.addressesOf(host) : [fixed];
    const { socket, address } = await connectToAny(connect, addresses, port, signal);
    signal.throwIfAborted();
    if (fixed === undefined) channel.follow((outdate) => names.watch(host, address, outdate));
    const opened = await negotiate(dialing, socket, route, config.serverTls, signal);
    return opened ?? { socket: await connect({ host: address, port }) };
  });
  return channel;
}

type Connect<Socket> = (endpoint: Endpoint, patience?: AbortSignal) => Promise<Socket>;

/** Undefined if the handshake has failed, and a new connection without TLS will do. */
async function negotiate<Socket>(
  dialing: Dialing<Socket>,
  socket: Socket,
  { host, peer, fallback = false }: Route,
  tls: TlsConfig,
  signal: AbortSignal,
): Promise<Opened<Socket> | undefined> {
  const required = requiresTls(tls);
  if (peer || !(required || tls.mode === (fallback ? 'allow' : 'prefer'))) return { socket };
  if (!(await dialing.askForTls(socket, signal))) {
    if (required) throw new Error(`it does not support TLS, and server_tls_sslmode is ${tls.mode}`);
    return { socket };
  }
  try {
    return await dialing.connectTls(socket, host, tls);
  } catch (error) {
    if (tls.mode !== 'prefer') throw error;
    return undefined;
  }
}

async function connectToAny<Socket>(
  connect: Connect<Socket>,
  addresses: readonly string[],
  port: number,
  signal: AbortSignal,
): Promise<{ socket: Socket; address: string }> {
  const attempts = addresses.map((address) => ({ address, patient: addresses.length === 1 }));
  const failures: string[] = [];
  for (const { address, patient } of attempts) {
    const patience = patient ? undefined : AbortSignal.timeout(SILENCE_MS);
    try {
      return { socket: await connect({ host: address, port }, patience), address };
    } catch (error) {
      signal.throwIfAborted();
      if (patience?.aborted) attempts.push({ address, patient: true });
      else failures.push((error as Error).message);
    }
  }
  throw new Error(failures.join('; '));
}
