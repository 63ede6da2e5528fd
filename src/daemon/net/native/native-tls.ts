/** TLS on the addon. OpenSSL is given what Node would give it, and the certificates are judged by the same code. */

import { X509Certificate } from 'node:crypto';
import { isIP } from 'node:net';
import tls, { type SecureVersion } from 'node:tls';
import { certificateHash, checkHostName } from '../../../client/certificate.js';
import type { TlsConfig } from '../../../config/config.js';
import { splitCiphers } from '../../../config/tls-settings.js';
import type { ConnectionInfo } from '../../../io/channel.js';
import type { Opened } from '../net-channel.js';
import {
  commonNameOf,
  handshakeFailure,
  NO_CERTIFICATE,
  requestsCertificate,
  type TlsClient,
  verifies,
} from '../tls-session.js';
import { addon, type Context, type ContextOptions, READABLE, type Session } from './addon.js';
import { defaultAuthorities } from './default-authorities.js';
import type { Descriptor } from './descriptor.js';

const VERSIONS: Record<SecureVersion, number> = {
  TLSv1: 0x301,
  'TLSv1.1': 0x302,
  'TLSv1.2': 0x303,
  'TLSv1.3': 0x304,
};

/** A reload makes a new TlsConfig, and so a new context. Connections keep the one that they began with. */
const forClients = new WeakMap<
  TlsConfig,
  { readonly context: Context; readonly binding: Buffer | undefined }
>();
const forServers = new WeakMap<TlsConfig, Context>();

export async function acceptTls(
  socket: Descriptor,
  read: Buffer,
  config: TlsConfig,
): Promise<Opened<Descriptor> & TlsClient> {
  try {
    const own = forClients.get(config) ?? {
      context: addon.createContext({ ...optionsOf(config), requestCert: requestsCertificate(config) }),
      binding: certificateHash(new X509Certificate(config.cert ?? '').raw),
    };
    forClients.set(config, own);
    const session = await shakeHands(socket, own.context, read);
    return { socket, tls: describe(session, own.binding), alpn: session.alpn, doubt: doubtOf(session) };
  } catch (error) {
    throw handshakeFailure(error as Error);
  }
}

export async function connectTls(
  socket: Descriptor,
  host: string,
  config: TlsConfig,
): Promise<Opened<Descriptor>> {
  try {
    const context =
      forServers.get(config) ??
      addon.createContext({
        ...optionsOf(config),
        ...(verifies(config) && !config.ca && defaultAuthorities()),
      });
    forServers.set(config, context);
    const session = await shakeHands(socket, context, isIP(host) ? undefined : host);
    if (verifies(config)) verify(session, config.mode === 'verify-full' ? host : undefined);
    return { socket, tls: describe(session, session.certificate && certificateHash(session.certificate)) };
  } catch (error) {
    socket.close();
    throw handshakeFailure(error as Error);
  }
}

function shakeHands(
  socket: Descriptor,
  context: Context,
  opening: Buffer | string | undefined,
): Promise<Session> {
  addon.startTls(socket.fd, context, opening);
  return socket.until(READABLE, (fd) => addon.handshake(fd) && addon.session(fd));
}

function verify({ certificate, doubt }: Session, host: string | undefined): void {
  if (certificate === undefined) throw new Error('it sent no certificate');
  if (doubt !== undefined) throw new Error(doubt);
  const error =
    host === undefined ? undefined : checkHostName(host, new X509Certificate(certificate).toLegacyObject());
  if (error !== undefined) throw error;
}

function doubtOf({ certificate, doubt }: Session): string | undefined {
  return certificate === undefined ? NO_CERTIFICATE : doubt;
}

function describe(
  { version, cipher, certificate, doubt }: Session,
  binding: Buffer | undefined,
): ConnectionInfo['tls'] {
  const verified = doubt === undefined ? certificate : undefined;
  const commonName = verified && commonNameOf(new X509Certificate(verified).toLegacyObject());
  return { description: `${version}/${cipher}`, binding, commonName, verified: verified !== undefined };
}

function optionsOf({
  key,
  cert,
  ca,
  minVersion,
  maxVersion,
  ciphers,
  ecdhCurve,
  dhparam,
}: TlsConfig): ContextOptions {
  const { older, tls13 } = splitCiphers(ciphers ?? tls.DEFAULT_CIPHERS);
  return {
    key,
    cert,
    ca,
    systemAuthorities: false,
    requestCert: false,
    // A list with nothing for the older versions turns them off.
    minVersion: VERSIONS[older === '' ? 'TLSv1.3' : minVersion],
    maxVersion: VERSIONS[maxVersion],
    ciphers: older || undefined,
    suites: tls13 || undefined,
    groups: ecdhCurve,
    dhe: dhparam !== undefined,
  };
}
