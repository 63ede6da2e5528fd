/** What is read from a certificate: whom it names, and its hash for channel binding. The pooler's TLS uses this too. */

import { createHash } from 'node:crypto';
import { isIP } from 'node:net';
import { checkServerIdentity, type PeerCertificate, type TLSSocket } from 'node:tls';
import { type AsnType, Constructed, fromBER, ObjectIdentifier } from 'asn1js';

/** The object identifiers that name a hash: with RSA, with ECDSA, and inside RSA-PSS. */
const SIGNATURE_HASHES = Object.entries({
  sha224: ['1.2.840.113549.1.1.14', '1.2.840.10045.4.3.1', '2.16.840.1.101.3.4.2.4'],
  sha384: ['1.2.840.113549.1.1.12', '1.2.840.10045.4.3.3', '2.16.840.1.101.3.4.2.2'],
  sha512: ['1.2.840.113549.1.1.13', '1.2.840.10045.4.3.4', '2.16.840.1.101.3.4.2.3'],
  // It also stands in for MD5 and SHA-1, which is the default of RSA-PSS. The first to fit counts.
  sha256: [
    '1.2.840.113549.1.1.11',
    '1.2.840.10045.4.3.2',
    '1.2.840.113549.1.1.10',
    '1.2.840.113549.1.1.4',
    '1.2.840.113549.1.1.5',
    '1.2.840.10045.4.1',
  ],
});

/** As libpq does, and Node does not, it takes an address for a name if the certificate lists no address. */
export function checkHostName(host: string, certificate: PeerCertificate): Error | undefined {
  const error = checkServerIdentity(host, certificate);
  if (error === undefined || !isIP(host)) return error;
  // Node escapes a comma within a name.
  const names = certificate.subjectaltname?.split(', ') ?? [];
  const listsAddress = names.some((name) => name.startsWith('IP Address:'));
  return !listsAddress && (names.includes(`DNS:${host}`) || certificate.subject?.CN === host)
    ? undefined
    : error;
}

export function channelBindingData(socket: TLSSocket): Buffer | undefined {
  const der: Buffer | undefined = socket.getPeerCertificate().raw;
  return der && certificateHash(der);
}

/**
 * tls-server-end-point of RFC 5929: the certificate's hash, by the function that it was signed with. Undefined if that
 * is none of those above, as with Ed25519. The other side would then compute another hash, or fail to.
 */
export function certificateHash(der: Buffer): Buffer | undefined {
  // A certificate is a sequence of what is signed, the signature's algorithm, and the signature.
  const [, algorithm] = partsOf(fromBER(der).result);
  const named = identifiersIn(algorithm);
  const [hash] = SIGNATURE_HASHES.find(([, ids]) => ids.some((id) => named.includes(id))) ?? [];
  return hash === undefined ? undefined : createHash(hash).update(der).digest();
}

function partsOf(element: AsnType | undefined): AsnType[] {
  return element instanceof Constructed ? element.valueBlock.value : [];
}

function identifiersIn(element: AsnType | undefined): string[] {
  return element instanceof ObjectIdentifier ? [element.getValue()] : partsOf(element).flatMap(identifiersIn);
}
