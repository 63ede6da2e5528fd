/** The connecting side of TLS, on Node's sockets. */

import { once } from 'node:events';
import { isIP, type Socket } from 'node:net';
import { connect, createSecureContext, type SecureContext } from 'node:tls';
import { channelBindingData, checkHostName } from '../../client/certificate.js';
import { ALPN_PROTOCOL } from '../../client/tls.js';
import type { TlsConfig } from '../../config/config.js';
import type { Opened } from './net-channel.js';
import { contextOptions, describeTls, handshakeFailure, verifies } from './tls-session.js';

const contexts = new WeakMap<TlsConfig, SecureContext>();

/** `host` is the name that the certificate must bear under verify-full. */
export async function connectTls(plain: Socket, host: string, config: TlsConfig): Promise<Opened<Socket>> {
  const secureContext = contexts.get(config) ?? createSecureContext(contextOptions(config));
  contexts.set(config, secureContext);
  const socket = connect({
    socket: plain,
    secureContext,
    ALPNProtocols: [ALPN_PROTOCOL],
    rejectUnauthorized: verifies(config),
    checkServerIdentity: (_, certificate) =>
      config.mode === 'verify-full' ? checkHostName(host, certificate) : undefined,
    ...(!isIP(host) && { servername: host }),
  });
  const closed = new AbortController();
  socket.on('error', () => {}).once('close', () => closed.abort());
  try {
    await once(socket, 'secureConnect', { signal: closed.signal });
  } catch (error) {
    socket.destroy();
    throw handshakeFailure(error as Error);
  }
  return { socket, tls: describeTls(socket, channelBindingData(socket)) };
}
