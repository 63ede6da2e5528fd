/** What native/*.c offers. A function that fails throws an error with a `code`, as Node's own do. */

import { existsSync } from 'node:fs';
import { constants } from 'node:os';
import { fileURLToPath } from 'node:url';
import type { Address } from '../../../config/config.js';
import type { SystemUser } from '../net-channel.js';

/** The same from src/ and from dist/. The variable is for the builds that tests make. */
const FILE =
  process.env.PGTETHER_TEST_ADDON ??
  fileURLToPath(new URL('../../../../build/native/transport.node', import.meta.url));

export const READABLE = 1;
export const WRITABLE = 2;
/** Beside READABLE: without TLS, the socket may be read before it is reported. */
export const READ_AHEAD = 4;
/** The call would have had to wait. */
export const AGAIN = -1;

/** Undefined keeps OpenSSL's default. Keys and certificates are in PEM. */
export interface ContextOptions {
  readonly key: string | undefined;
  readonly cert: string | undefined;
  readonly ca: string | undefined;
  readonly systemAuthorities: boolean;
  readonly requestCert: boolean;
  /** As on the wire. */
  readonly minVersion: number;
  readonly maxVersion: number;
  readonly ciphers: string | undefined;
  /** Those of TLS 1.3. */
  readonly suites: string | undefined;
  readonly groups: string | undefined;
  readonly dhe: boolean;
}

export interface Context {
  readonly opaque: unique symbol;
}

export interface Session {
  readonly version: string;
  readonly cipher: string;
  readonly alpn: boolean;
  /** The peer's, in DER. */
  readonly certificate?: Buffer;
  /** Why OpenSSL could not verify it. */
  readonly doubt?: string;
}

interface Addon {
  /**
   * Once in each turn, `onReady` is told how many entries `events` holds. Each is three 32-bit numbers: a descriptor, its events,
   * and what was read ahead, or AGAIN. Those reads take the chunks of `input` in turn, from the second on.
   */
  start(
    input: ArrayBufferLike,
    events: ArrayBufferLike,
    output: ArrayBufferLike,
    writes: ArrayBufferLike,
    chunkBytes: number,
    onReady: (count: number) => void,
  ): void;
  /** These three make a descriptor. With a negative port, the address is a path. */
  listen(address: string, port: number, backlog: number, reusePort: boolean): number;
  connect(address: string, port: number): number;
  duplicate(fd: number): number;
  /** Makes the descriptor this thread's, as the functions below need. It is closed if that fails. */
  open(fd: number): void;
  close(fd: number): void;
  /** An event may be reported in vain, and once more after it has ceased to be watched. */
  watch(fd: number, events: number): void;
  /** A new descriptor, or AGAIN. If descriptors have run out, it closes the connections that wait, and throws. */
  accept(fd: number): number;
  connected(fd: number): boolean;
  /** For TCP. The times are in seconds but for the last, and 0 keeps the system's setting. */
  tune(
    fd: number,
    keepalive: boolean,
    idle: number,
    interval: number,
    count: number,
    timeoutMs: number,
  ): void;
  /** Undefined for a Unix socket, and for the remote end of a connection that has been reset. */
  address(fd: number, remote: boolean): Address | undefined;
  peerUser(fd: number): SystemUser | undefined;
  /** How many bytes it has put into the first chunk of `input`. 0 is the end. May be AGAIN. */
  read(fd: number): number;
  /** How many bytes were taken. Under TLS, the next write must begin with the rest, or 16 KiB of it. */
  write(fd: number, bytes: Buffer, start: number, end: number): number;
  /**
   * `writes` has pairs of a descriptor and where its bytes end in `output`. Returns how many bytes have been sent when one
   * of them could not be, or all have.
   */
  writeBatch(count: number): number;
  shutdown(fd: number): void;
  createContext(options: ContextOptions): Context;
  /** A Buffer makes it the accepting side, and is what has been read already. A string is the name to send. */
  startTls(fd: number, context: Context, opening: Buffer | string | undefined): void;
  /** Whether it is complete. If not, it goes on when the descriptor is reported readable. */
  handshake(fd: number): boolean;
  session(fd: number): Session;
}

/** Empty until `addonFault` has returned undefined. */
export const addon = {} as Addon;

let loaded: { readonly fault?: string } | undefined;

/** Loads the addon the first time, and says why it cannot be used. */
export function addonFault(): string | undefined {
  loaded ??= load();
  return loaded.fault;
}

function load(): { fault?: string } {
  if (!existsSync(FILE)) return { fault: 'the addon has not been built' };
  try {
    // Otherwise a function that this Node lacks would end the process when it is first called.
    process.dlopen({ exports: addon }, FILE, constants.dlopen.RTLD_NOW);
    return {};
  } catch (error) {
    return { fault: `the addon could not be loaded: ${(error as Error).message}` };
  }
}
