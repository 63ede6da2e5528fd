/** The authorities that Node trusts where none are named. Its own store is out of an addon's reach. */

import { X509Certificate } from 'node:crypto';
import { readFileSync } from 'node:fs';
import tls from 'node:tls';
import { getEnvironmentData, setEnvironmentData } from 'node:worker_threads';
import type { ContextOptions } from './addon.js';

const KEY = 'pgtether:authorities';
const CERTIFICATE = /-----BEGIN CERTIFICATE-----[^-]*-----END CERTIFICATE-----/g;

interface Choice {
  readonly systemAuthorities: boolean;
  /** The text of NODE_EXTRA_CA_CERTS. */
  readonly extra: string;
}

// Node chooses once for the process. A worker cannot see its flags, and may start when the file is no longer readable.
const choice = (getEnvironmentData(KEY) as Choice | undefined) ?? readChoice();
setEnvironmentData(KEY, choice);

export function defaultAuthorities(): Pick<ContextOptions, 'ca' | 'systemAuthorities'> {
  const { systemAuthorities, extra } = choice;
  // From version 22.15 Node can list them, but for those that it leaves to OpenSSL.
  const { getCACertificates } = tls as { getCACertificates?: () => string[] };
  const list = getCACertificates?.() ?? [
    ...(systemAuthorities ? [] : tls.rootCertificates),
    ...soundCertificates(extra),
  ];
  return { ca: list.join('\n') || undefined, systemAuthorities };
}

function readChoice(): Choice {
  const { NODE_OPTIONS = '', NODE_EXTRA_CA_CERTS } = process.env;
  const flags = [...process.execArgv, ...NODE_OPTIONS.split(/[ "]/)].map((flag) => flag.replaceAll('_', '-'));
  const byDefault = process.config.target_defaults.defines.includes('NODE_OPENSSL_CERT_STORE');
  const systemAuthorities =
    flags.includes('--use-openssl-ca') || (byDefault && !flags.includes('--use-bundled-ca'));
  try {
    return {
      systemAuthorities,
      extra: NODE_EXTRA_CA_CERTS ? readFileSync(NODE_EXTRA_CA_CERTS, 'latin1') : '',
    };
  } catch {
    // Node has warned of it, and goes on without.
    return { systemAuthorities, extra: '' };
  }
}

/** Like Node, it keeps those before the first that is damaged. */
function soundCertificates(pem: string): string[] {
  const sound: string[] = [];
  for (const [text] of pem.matchAll(CERTIFICATE)) {
    try {
      sound.push(new X509Certificate(text).toString());
    } catch {
      break;
    }
  }
  return sound;
}
