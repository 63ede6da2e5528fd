/** The accepting side of TLS, on Node's sockets. */

import { constants, X509Certificate } from 'node:crypto';
import type { Socket } from 'node:net';
import { createServer, type Server, type TLSSocket } from 'node:tls';
import { certificateHash } from '../../client/certificate.js';
import { ALPN_PROTOCOL } from '../../client/tls.js';
import type { TlsConfig } from '../../config/config.js';
import type { Opened } from './net-channel.js';
import {
  contextOptions,
  describeTls,
  handshakeFailure,
  NO_CERTIFICATE,
  requestsCertificate,
  type TlsClient,
} from './tls-session.js';

type Accepted = Opened<Socket> & TlsClient;

/** A reload makes a new TlsConfig, and so a new acceptor. Connections keep the context that they began with. */
const acceptors = new WeakMap<TlsConfig, TlsAcceptor>();

/** `socket` is paused, and holds what has been read of the handshake. */
export function acceptTls(socket: Socket, config: TlsConfig): Promise<Accepted> {
  const acceptor = acceptors.get(config) ?? new TlsAcceptor(config);
  acceptors.set(config, acceptor);
  return acceptor.accept(socket);
}

class TlsAcceptor {
  /** It never listens. Only a server tells whether a client's certificate was verified. */
  private readonly server: Server;
  private readonly binding: Buffer | undefined;
  private readonly waiting = new WeakMap<Socket, (socket: TLSSocket, error?: Error) => void>();

  constructor(config: TlsConfig) {
    this.server = createServer({
      ...contextOptions(config),
      ALPNProtocols: [ALPN_PROTOCOL],
      // As in PostgreSQL, no session is resumed or renegotiated, so a certificate is checked once and always.
      secureOptions: constants.SSL_OP_NO_TICKET | constants.SSL_OP_NO_RENEGOTIATION,
      requestCert: requestsCertificate(config),
      // The handshake refuses such a client, with an error that it can show.
      rejectUnauthorized: false,
    });
    this.binding = certificateHash(new X509Certificate(config.cert ?? '').raw);
    const settle = (socket: TLSSocket, error?: Error): void =>
      this.waiting.get((socket as TLSSocket & { _parent: Socket })._parent)?.(socket, error);
    this.server.on('secureConnection', settle);
    this.server.on('tlsClientError', (error, socket) => settle(socket, error));
  }

  accept(plain: Socket): Promise<Accepted> {
    return new Promise((resolve, reject) => {
      this.waiting.set(plain, (socket, error) => {
        if (error !== undefined) return reject(handshakeFailure(error));
        socket.allowHalfOpen = true;
        socket.on('error', reject);
        const tls = describeTls(socket, this.binding);
        resolve({ socket, tls, alpn: Boolean(socket.alpnProtocol), doubt: doubtOf(socket) });
      });
      // A client that stops sending in mid-handshake is not waited for.
      plain.allowHalfOpen = false;
      this.server.emit('connection', plain);
    });
  }
}

function doubtOf(socket: TLSSocket): string | undefined {
  if (socket.authorized) return undefined;
  return socket.getPeerCertificate().raw ? String(socket.authorizationError) : NO_CERTIFICATE;
}
