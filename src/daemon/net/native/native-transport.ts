/** The transport on the addon. It accepts and connects by itself, with no net.Socket. */

import { getSystemErrorMap } from 'node:util';
import { agreesToTls } from '../../../client/transport.js';
import { type Config, formatAddress } from '../../../config/config.js';
import { writeSslRequest } from '../../../wire/startup.js';
import { MessageWriter } from '../../../wire/writer.js';
import { type Dialing, dial } from '../dialer.js';
import type { Endpoint, Listener, Reception, Transport } from '../transport.js';
import { AGAIN, addon, READABLE, WRITABLE } from './addon.js';
import { Descriptor, type Watcher } from './descriptor.js';
import { NativeChannel } from './native-channel.js';
import { connectTls } from './native-tls.js';

/** So that a rush of new connections leaves time for those that are open. */
const MAX_ACCEPTS_PER_TURN = 16;
/** After a failure, such as a lack of descriptors, new connections wait this long in the kernel's queue. */
const ACCEPT_RETRY_MS = 100;
/** Soon enough that a NAT or a load balancer does not forget the connection. */
const DEFAULT_KEEPIDLE_MS = 60_000;
/** Linux refuses more. */
const MAX_KEEPALIVE_SECONDS = 32_767;

export const nativeTransport: Transport = {
  name: 'native',

  async listen(endpoint, { listenBacklog, reusePort }, reception, onBound) {
    let socket: Descriptor;
    try {
      socket = new Descriptor(addon.listen(...argumentsOf(endpoint), listenBacklog, reusePort));
    } catch (error) {
      const { message, code } = error as NodeJS.ErrnoException;
      const [, meaning] = [...getSystemErrorMap().values()].find(([name]) => name === code) ?? [];
      throw Object.assign(error as Error, { message: `${message}: ${meaning} ${nameOf(endpoint)}` });
    }
    try {
      onBound?.();
    } catch (error) {
      socket.close();
      throw error;
    }
    if (reception !== undefined) return new NativeListener(socket, reception);
    return {
      descriptor: socket.fd,
      port: addon.address(socket.fd, false)?.port,
      close: () => socket.close(),
    };
  },

  share: async (descriptors, reception) =>
    descriptors.map((fd) => new NativeListener(new Descriptor(addon.duplicate(fd)), reception)),

  dial: (route, config, names) => dial(dialing, route, config, names),

  adopt: (fd) => NativeChannel.adopt(new Descriptor(fd)),
};

class NativeListener implements Listener, Watcher {
  readonly descriptor: number;
  readonly port: number | undefined;
  private accepting = true;
  private failing = false;

  constructor(
    private readonly socket: Descriptor,
    private readonly reception: Reception,
  ) {
    this.descriptor = socket.fd;
    this.port = addon.address(socket.fd, false)?.port;
    this.setAccepting(true);
  }

  setAccepting(accepting: boolean): void {
    this.accepting = accepting;
    this.socket.watch(accepting ? READABLE : 0, this);
  }

  readonly close = (): void => {
    this.accepting = false;
    this.socket.close();
  };

  onReady(): void {
    for (let count = 0; count < MAX_ACCEPTS_PER_TURN && this.accepting; count++) {
      const channel = this.accept();
      if (channel === undefined) return;
      this.failing = false;
      this.reception.receive(channel);
    }
  }

  private accept(): NativeChannel | undefined {
    let socket: Descriptor | undefined;
    try {
      const fd = addon.accept(this.socket.fd);
      if (fd === AGAIN) return undefined;
      socket = new Descriptor(fd);
      if (this.port !== undefined) tune(fd, this.reception.config());
      return NativeChannel.adopt(socket);
    } catch (error) {
      socket?.close();
      if (!this.failing)
        this.reception.log.error({ cause: (error as Error).message }, 'could not accept a connection');
      this.failing = true;
      this.socket.watch(0, this);
      setTimeout(() => this.setAccepting(this.accepting), ACCEPT_RETRY_MS).unref();
      return undefined;
    }
  }
}

const dialing: Dialing<Descriptor> = {
  channel: NativeChannel.opening,
  connectTls,

  async connect(endpoint, config, signal, patience) {
    let socket: Descriptor | undefined;
    const close = (): void => socket?.close();
    signal.addEventListener('abort', close);
    patience?.addEventListener('abort', close);
    try {
      socket = new Descriptor(addon.connect(...argumentsOf(endpoint)));
      if ('port' in endpoint) tune(socket.fd, config);
      await socket.until(WRITABLE, addon.connected);
      return socket;
    } catch (error) {
      close();
      signal.removeEventListener('abort', close);
      throw Object.assign(error as Error, { message: `${(error as Error).message} ${nameOf(endpoint)}` });
    } finally {
      patience?.removeEventListener('abort', close);
    }
  },

  askForTls(socket) {
    const request = new MessageWriter();
    writeSslRequest(request);
    const bytes = request.toBuffer();
    // A new connection has room for these few.
    addon.write(socket.fd, bytes, 0, bytes.length);
    const answered = socket.until(READABLE, () => {
      const length = socket.read();
      if (length === 0) throw new Error('it closed the connection');
      return length !== AGAIN && Buffer.from(socket.chunk.subarray(0, length));
    });
    return answered.then(agreesToTls);
  },
};

function tune(fd: number, config: Config): void {
  const {
    tcpKeepalive,
    tcpKeepidleMs = DEFAULT_KEEPIDLE_MS,
    tcpKeepintvlMs,
    tcpKeepcnt,
    tcpUserTimeout,
  } = config;
  addon.tune(
    fd,
    tcpKeepalive,
    secondsOf(tcpKeepidleMs),
    secondsOf(tcpKeepintvlMs),
    tcpKeepcnt,
    tcpUserTimeout,
  );
}

function secondsOf(ms: number): number {
  return Math.min(Math.ceil(ms / 1000), MAX_KEEPALIVE_SECONDS);
}

function argumentsOf(endpoint: Endpoint): [address: string, port: number] {
  return 'path' in endpoint ? [endpoint.path, -1] : [endpoint.host, endpoint.port];
}

function nameOf(endpoint: Endpoint): string {
  return 'path' in endpoint ? endpoint.path.replace('\0', '@') : formatAddress(endpoint);
}
