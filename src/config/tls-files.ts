/** Reads keys and certificates and tries them out, so that a fault shows at load and not at a handshake. */

import { createPrivateKey, X509Certificate } from 'node:crypto';
import { createSecureContext, type SecureContextOptions } from 'node:tls';
import type { Config, TlsConfig } from './config.js';
import { ConfigError, type Place } from './config-error.js';
import type { Findings } from './findings.js';
import { readTextFile, significantLines } from './text-file.js';
import { type PemPart, type Side, splitCiphers } from './tls-settings.js';

/** How Node says that a key is encrypted, which depends on its OpenSSL. */
const NO_PASSPHRASE: readonly unknown[] = [
  'ERR_MISSING_PASSPHRASE',
  'ERR_OSSL_CRYPTO_INTERRUPTED_OR_CANCELLED',
];

/** A key or a certificate that is sound, but lacks the other. */
export class Unpaired extends ConfigError {}

/** Reads the files that are named and not yet read. A side that is disabled needs none. */
export function loadTls(
  config: Config,
  side: Side,
  placeOf: (key: string) => Place,
  findings: Findings,
): TlsConfig {
  const given = config[`${side}Tls`];
  if (given.mode === 'disable') return given;
  const faultsBefore = findings.faults.length;
  const pem = (part: PemPart): string | undefined => {
    const key = `${side}_tls_${part}_file`;
    const path = config.written.get(key);
    return given[part] ?? (path ? findings.attempt(() => readPem(path, part, placeOf(key))) : undefined);
  };
  const tls = { ...given, key: pem('key'), cert: pem('cert'), ca: pem('ca') };
  const wereRead = findings.faults.length === faultsBefore;

  const { older, tls13 } = splitCiphers(tls.ciphers);
  const trials: [string, SecureContextOptions][] = [
    [`${side}_tls_ciphers`, { ciphers: older || undefined }],
    [`${side}_tls13_ciphers`, { ciphers: tls13 || undefined }],
    [`${side}_tls_ecdhcurve`, { ecdhCurve: tls.ecdhCurve }],
  ];
  for (const [key, options] of trials) {
    const refusal = refusalOf(options);
    if (refusal) findings.fault(placeOf(key), `OpenSSL refuses ${key} (${refusal}); check the spelling`);
  }
  if (!wereRead) return tls;

  const modeKey = `${side}_tls_sslmode`;
  const needs = `${modeKey} = ${tls.mode} needs`;
  if (tls.key !== undefined && tls.cert !== undefined) {
    findings.attempt(() => checkPair(tls, placeOf(`${side}_tls_key_file`)));
  } else if (tls.key !== undefined || tls.cert !== undefined) {
    const [has, lacks] = tls.key === undefined ? ['cert', 'key'] : ['key', 'cert'];
    const key = `${side}_tls_${has}_file`;
    findings.add(new Unpaired(placeOf(key), `${key} needs ${side}_tls_${lacks}_file too`));
  } else if (side === 'client') {
    const cause = `${needs} client_tls_key_file and client_tls_cert_file`;
    if (tls.mode === 'allow' || tls.mode === 'prefer') {
      findings.warn(placeOf(modeKey), `${cause}; clients are not offered TLS`);
      return { ...tls, mode: 'disable' };
    }
    findings.fault(placeOf(modeKey), cause);
  }
  // Anyone can get a certificate from a public authority. Only a checked host name makes that mean something.
  const checksHostName = side === 'server' && tls.mode === 'verify-full';
  if (tls.mode.startsWith('verify') && tls.ca === undefined && !checksHostName) {
    findings.fault(placeOf(modeKey), `${needs} ${side}_tls_ca_file`);
  }
  return tls;
}

/** The text with plain line ends, whatever an editor made of them. */
export function readPem(path: string, part: PemPart, namedAt: Place): string {
  const saved = readTextFile(path, namedAt).replaceAll('\ufffd', '?');
  const pem = Array.from(significantLines(saved, path), ({ text }) => `${text}\n`).join('');
  if (part === 'key' ? keyFault(pem) === undefined : holdsCertificates(pem)) return pem;
  // As it was saved, since the older form of an encrypted key has a blank line that counts.
  if (part === 'key' && NO_PASSPHRASE.includes(keyFault(saved)?.code)) {
    throw new ConfigError(namedAt, `the key in ${path} has a passphrase; remove it with openssl pkey`);
  }
  const expected = part === 'key' ? 'a private key' : 'certificates';
  throw new ConfigError(namedAt, `${path} is damaged, or does not hold ${expected} in PEM format`);
}

function keyFault(pem: string): NodeJS.ErrnoException | undefined {
  try {
    createPrivateKey(pem);
    return undefined;
  } catch (error) {
    return error as NodeJS.ErrnoException;
  }
}

/**
 * Authorities are tried as a chain too, because under `ca` Node stops at a damaged one in silence. Their strength is
 * left for the handshake to judge, so that one old root does not spoil a bundle.
 */
function holdsCertificates(pem: string): boolean {
  return pem !== '' && refusalOf({ cert: pem, ciphers: 'DEFAULT:@SECLEVEL=0' }) === undefined;
}

export function checkPair({ key = '', cert = '' }: TlsConfig, place: Place): void {
  if (!new X509Certificate(cert).checkPrivateKey(createPrivateKey(key))) {
    throw new Unpaired(place, 'the key does not match the certificate, which must be the first in its file');
  }
  const refusal = refusalOf({ key, cert });
  if (refusal) throw new ConfigError(place, `OpenSSL refuses the key and certificate (${refusal})`);
}

function refusalOf(options: SecureContextOptions): string | undefined {
  try {
    createSecureContext(options);
    return undefined;
  } catch (error) {
    const { reason, message } = error as Error & { reason?: string };
    return reason ?? message;
  }
}
