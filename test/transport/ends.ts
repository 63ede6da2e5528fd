/** A channel of the transport under test, with one of Node's own sockets at its other end. */

import { once } from 'node:events';
import { type AddressInfo, connect, createServer, type Socket } from 'node:net';
import { onTestFinished } from 'vitest';
import type { Config } from '../../src/config/config.js';
import { defaultConfig } from '../../src/config/general.js';
import { NameCache } from '../../src/daemon/net/name-cache.js';
import type { NetChannel } from '../../src/daemon/net/net-channel.js';
import { transportOf } from '../../src/daemon/net/transports.js';
import type { ChannelListener } from '../../src/io/channel.js';
import { until } from '../support/until.js';

export const DEFAULTS = defaultConfig();
export const transport = transportOf(DEFAULTS);
export const NATIVE = transport.name === 'native';
const HOST = '127.0.0.1';

/** Keeps what its channel tells it. */
export class End implements ChannelListener {
  readonly events: string[] = [];
  readonly chunks: Buffer[] = [];
  length = 0;
  error: Error | undefined;
  afterData = () => {};

  constructor(readonly channel: NetChannel) {
    channel.listener = this;
    onTestFinished(() => channel.destroy());
  }

  get text(): string {
    return Buffer.concat(this.chunks).toString();
  }

  write(data: string | Buffer): boolean {
    const bytes = Buffer.from(data);
    const taken = this.channel.write(bytes, 0, bytes.length);
    // A channel keeps no reference.
    bytes.fill(0);
    return taken;
  }

  async until(event: string): Promise<void> {
    await until(() => this.events.includes(event));
  }

  onData(chunk: Buffer, length: number): void {
    this.chunks.push(Buffer.from(chunk.subarray(0, length)));
    this.length += length;
    this.afterData();
  }

  onDrain(): void {
    this.events.push('drain');
  }

  onEnd(): void {
    this.events.push('end');
  }

  onClose(error: Error | undefined): void {
    this.events.push('close');
    this.error = error;
  }
}

export function kept<S extends Socket>(socket: S): S {
  onTestFinished(() => void socket.destroy());
  return socket.on('error', () => {});
}

/** Returns what makes one connection to a new listener. */
export async function listen(
  settings: Partial<Config> = {},
): Promise<() => Promise<{ end: End; peer: Socket }>> {
  const config = { ...DEFAULTS, ...settings };
  const waiting: ((end: End) => void)[] = [];
  const receive = (channel: NetChannel) => waiting.shift()?.(new End(channel));
  const { port = 0, close } = await transport.listen({ host: HOST, port: 0 }, config, {
    config: () => config,
    log: console,
    receive,
  });
  onTestFinished(close);
  return async () => {
    const peer = kept(connect({ host: HOST, port, allowHalfOpen: true, noDelay: true }));
    const [end] = await Promise.all([
      new Promise<End>((resolve) => waiting.push(resolve)),
      once(peer, 'connect'),
    ]);
    return { end, peer };
  };
}

export async function serve(onSocket: (socket: Socket) => void): Promise<number> {
  const server = createServer((socket) => onSocket(kept(socket)));
  await once(server.listen(0, HOST), 'listening');
  onTestFinished(() => void server.close());
  return (server.address() as AddressInfo).port;
}

export function dial(
  port: number,
  tls: Partial<Config['serverTls']> = { mode: 'disable' },
  host = HOST,
): End {
  const config = { ...DEFAULTS, serverTls: { ...DEFAULTS.serverTls, ...tls } };
  return new End(transport.dial({ host, port, ip: HOST }, config, new NameCache(() => config)));
}

/** Lets the event loop poll a few times, for a test that something does not happen. */
export async function turns(): Promise<void> {
  for (let turn = 0; turn < 10; turn++) await new Promise(setImmediate);
}
