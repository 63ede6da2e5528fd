/** What the daemon needs of a way to move bytes. transports.ts chooses one. */

import type { Address, Config } from '../../config/config.js';
import type { Route } from '../../io/channel.js';
import type { Log } from '../../io/log.js';
import type { NameCache } from './name-cache.js';
import type { NetChannel } from './net-channel.js';

/** An IP address and a port, or a Unix socket. */
export type Endpoint = Address | { readonly path: string };

/** Where accepted connections go. */
export interface Reception {
  config(): Config;
  readonly log: Log;
  receive(channel: NetChannel): void;
}

export interface ListeningSocket {
  readonly descriptor: number;
  /** Undefined for a Unix socket. */
  readonly port: number | undefined;
  /** One that is only kept for other threads never accepts. */
  setAccepting?(accepting: boolean): void;
  /** Closes this descriptor alone. Copies go on listening. */
  close(): void;
}

export interface Listener extends ListeningSocket {
  setAccepting(accepting: boolean): void;
}

/** Whatever it makes belongs to the calling thread, and closes when that ends. */
export interface Transport {
  readonly name: 'native' | 'node';
  /** Without a reception, the socket is only kept for other threads. `onBound` comes before anything is accepted. */
  listen(
    endpoint: Endpoint,
    config: Config,
    reception: Reception | undefined,
    onBound?: () => void,
  ): Promise<ListeningSocket>;
  /** Accepts on copies of listening sockets. The originals may be closed as soon as it has returned its promise. */
  share(descriptors: readonly number[], reception: Reception): Promise<Listener[]>;
  dial(route: Route, config: Config, names: NameCache): NetChannel;
  /** Takes over the descriptor of a connected socket, which nothing else may close. */
  adopt(descriptor: number): NetChannel;
}
