/** What TLS with clients and TLS with servers have in common. */

import type { PeerCertificate, SecureContextOptions, TLSSocket } from 'node:tls';
import type { TlsConfig } from '../../config/config.js';
import type { ConnectionInfo } from '../../io/channel.js';

export const NO_CERTIFICATE = 'none was sent';

/** What a client has shown in its handshake. */
export interface TlsClient {
  /** Whether it named the protocol. */
  readonly alpn: boolean;
  /** Why its certificate cannot be trusted. Undefined only if it has one that was verified. */
  readonly doubt: string | undefined;
}

export function verifies({ mode }: TlsConfig): boolean {
  return mode === 'verify-ca' || mode === 'verify-full';
}

export function requiresTls(config: TlsConfig): boolean {
  return config.mode === 'require' || verifies(config);
}

export function requestsCertificate(config: TlsConfig): boolean {
  return verifies(config) || config.ca !== undefined;
}

/** A subject with several common names gives an array, and names no one. */
export function commonNameOf({ subject }: PeerCertificate): string | undefined {
  const name: unknown = subject?.CN;
  return typeof name === 'string' ? name : undefined;
}

export function contextOptions({ mode: _, ...options }: TlsConfig): SecureContextOptions {
  return Object.fromEntries(Object.entries(options).filter(([, value]) => value !== undefined));
}

export function describeTls(
  socket: TLSSocket,
  binding: Buffer | undefined,
): NonNullable<ConnectionInfo['tls']> {
  return {
    description: `${socket.getProtocol()}/${socket.getCipher().name}`,
    binding,
    commonName: socket.authorized ? commonNameOf(socket.getPeerCertificate()) : undefined,
    verified: socket.authorized,
  };
}

/** OpenSSL's own message is a line of codes and source files. */
export function handshakeFailure(cause: Error & { reason?: string }): Error {
  return new Error(`TLS handshake failed: ${cause.reason ?? cause.message}`, { cause });
}

/** Whether one side would not take what the other offered, as opposed to a connection that was lost. */
export function isTlsFault({ cause }: Error): boolean {
  return (cause as NodeJS.ErrnoException | undefined)?.code?.startsWith('ERR_SSL_') ?? false;
}
