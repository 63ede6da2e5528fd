/** A socket to one address, encrypted or not, on which nothing of the protocol proper has been said. */

import { once } from 'node:events';
import { connect, type Socket } from 'node:net';
import { join } from 'node:path';
import type { TLSSocket } from 'node:tls';
import { writeSslRequest } from '../wire/startup.js';
import type { Tracer } from '../wire/tracer.js';
import { MessageWriter } from '../wire/writer.js';
import type { ConnectionSettings, Endpoint, TlsSettings } from './connection-settings.js';
import { ALPN_PROTOCOL, startTls } from './tls.js';

/** 'offer' goes on in the clear if the server has no TLS. */
export type Encryption = 'none' | 'offer' | 'demand';

/** The server took up TLS, and the handshake failed. */
export class HandshakeError extends Error {
  override readonly name = 'HandshakeError';
}

export function isUnixSocket({ host, address }: Endpoint): boolean {
  return address === undefined && host.startsWith('/');
}

/** Errors that come later are the caller's to listen for. Until it does, they only close the socket. */
export async function openTransport(
  endpoint: Endpoint,
  { tls, keepAliveMs }: ConnectionSettings,
  encryption: Encryption,
  signal: AbortSignal,
  tracer?: Tracer,
): Promise<Socket> {
  const { host, address, port } = endpoint;
  const keepAlive = { keepAlive: keepAliveMs !== undefined, keepAliveInitialDelay: keepAliveMs ?? 0 };
  const socket = isUnixSocket(endpoint)
    ? connect(join(host, `.s.PGSQL.${port}`))
    : connect({ host: address ?? host, port, noDelay: true, ...keepAlive });
  socket.on('error', () => {});
  try {
    await once(socket, 'connect', { signal });
    if (encryption === 'none') return socket;
    if (tls.direct || (await askForTls(socket, signal, tracer))) {
      const secure = await shakeHands(socket, host, tls, signal).catch((cause: Error) => {
        throw signal.aborted
          ? cause
          : new HandshakeError(`the TLS handshake failed: ${cause.message}`, { cause });
      });
      if (tls.direct && secure.alpnProtocol !== ALPN_PROTOCOL)
        throw new Error('the server did not agree on direct TLS');
      return secure;
    }
    if (encryption === 'demand')
      throw new Error(`the server does not support TLS, which sslmode=${tls.mode} needs`);
    return socket;
  } catch (error) {
    socket.destroy();
    throw error;
  }
}

/** Waits for the next bytes, and leaves the socket paused. */
export async function readChunk(socket: Socket, signal: AbortSignal): Promise<Buffer> {
  for (;;) {
    const chunk: Buffer | null = socket.read();
    if (chunk !== null) return chunk;
    if (socket.destroyed || socket.readableEnded)
      throw socket.errored ?? new Error('the server closed the connection');
    signal.throwIfAborted();
    await new Promise<void>((resolve) => {
      const wake = (): void => {
        socket.off('readable', wake).off('close', wake);
        signal.removeEventListener('abort', wake);
        resolve();
      };
      socket.on('readable', wake).on('close', wake);
      signal.addEventListener('abort', wake);
    });
  }
}

async function shakeHands(
  socket: Socket,
  host: string,
  tls: TlsSettings,
  signal: AbortSignal,
): Promise<TLSSocket> {
  const secure = startTls(socket, host, tls).on('error', () => {});
  await once(secure, 'secureConnect', { signal });
  return secure;
}

/** Returns whether the server agrees, and leaves the socket paused. */
export async function askForTls(socket: Socket, signal: AbortSignal, tracer?: Tracer): Promise<boolean> {
  const request = new MessageWriter();
  writeSslRequest(request);
  tracer?.sent(request.toBuffer());
  socket.write(request.toBuffer());
  const answer = await new Promise<Buffer>((resolve, reject) => {
    const hungUp = (): void => reject(socket.errored ?? new Error('it closed the connection'));
    const onAbort = (): void => reject(signal.reason);
    signal.throwIfAborted();
    signal.addEventListener('abort', onAbort, { once: true });
    socket.once('end', hungUp).once('close', hungUp);
    socket.once('data', (chunk: Buffer) => {
      signal.removeEventListener('abort', onAbort);
      socket.pause().off('end', hungUp).off('close', hungUp);
      resolve(chunk);
    });
  });
  const agreed = agreesToTls(answer);
  tracer?.received(answer);
  return agreed;
}

/** `answer` is all that has come, so that bytes behind the one that is due are refused. */
export function agreesToTls(answer: Buffer): boolean {
  const text = answer.toString('latin1');
  if (text !== 'S' && text !== 'N') throw new Error(`invalid answer: ${faultOf(text)}`);
  return text === 'S';
}

/** Nothing that comes before the handshake can be trusted, so an error's text is not shown. */
function faultOf(answer: string): string {
  if (answer.startsWith('E')) return 'it answered the request for TLS with an error; see its log';
  if (answer.startsWith('S')) return 'it sent unencrypted data before the TLS handshake';
  return 'it does not speak the PostgreSQL protocol';
}
