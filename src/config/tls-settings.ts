/** The client_tls_* and server_tls_* rows of the table. tls-files.ts reads and checks what they name. */

import { DEFAULT_CIPHERS } from 'node:tls';
import { z } from 'zod';
import type { Config, TlsConfig } from './config.js';
import { member, read, type Setting, text } from './setting.js';
import { nameList, sslMode, type ValueType } from './values.js';

export type Side = 'client' | 'server';
export type PemPart = 'key' | 'cert' | 'ca';

const VERSIONS = ['TLSv1', 'TLSv1.1', 'TLSv1.2', 'TLSv1.3'] as const;
const VERSION_NAMES = ['tlsv1.0', 'tlsv1.1', 'tlsv1.2', 'tlsv1.3'];
const SHORTCUTS = new Map([
  ['secure', VERSION_NAMES.slice(2)],
  ['default', VERSION_NAMES.slice(2)],
  ['all', VERSION_NAMES],
  ['legacy', VERSION_NAMES],
  ['tlsv1', VERSION_NAMES],
]);

/** Node takes a range, and filling a gap would allow a version that was left out. */
const protocols: ValueType<Pick<TlsConfig, 'minVersion' | 'maxVersion'>> = z
  .string()
  .transform((list) => list.toLowerCase().replaceAll(':', ',') || 'secure')
  .pipe(nameList)
  .transform((words, context) => {
    const names = new Set(words.flatMap((word) => SHORTCUTS.get(word) ?? word));
    const places = [...names].map((name) => VERSION_NAMES.indexOf(name));
    const [low, high] = [Math.min(...places), Math.max(...places)];
    const [minVersion, maxVersion] = [VERSIONS[low], VERSIONS[high]];
    if (minVersion && maxVersion && high - low + 1 === names.size) return { minVersion, maxVersion };
    context.addIssue(`must be secure, all, or a list without gaps from ${VERSION_NAMES.join(', ')}`);
    return z.NEVER;
  });

function showProtocols({ minVersion, maxVersion }: TlsConfig): string {
  const list = VERSION_NAMES.slice(VERSIONS.indexOf(minVersion), VERSIONS.indexOf(maxVersion) + 1).join();
  return [...SHORTCUTS].find(([, names]) => names.join() === list)?.[0] ?? list;
}

/** Node has one list for both, in which the suites of TLS 1.3 are known by their prefix. */
export function splitCiphers(ciphers = ''): { older: string; tls13: string } {
  const names = ciphers.split(':');
  const is13 = (name: string): boolean => /^!?TLS_/.test(name);
  const older = names.filter((name) => !is13(name)).join(':');
  return { older, tls13: names.filter(is13).join(':') };
}

const DEFAULT_OLDER = splitCiphers(DEFAULT_CIPHERS).older;

/** A list with nothing but TLS 1.3 suites would turn the older versions off. */
function joinCiphers(older: string, tls13: string): string | undefined {
  if (tls13 !== '') return `${tls13}:${older || DEFAULT_OLDER}`;
  return older === '' || older === DEFAULT_OLDER ? undefined : older;
}

const olderCiphers: ValueType<string> = z.string().transform((list) => {
  if (/^(default|secure|fast|normal)$/i.test(list)) return '';
  return /^(all|insecure|legacy|compat)$/i.test(list) ? 'ALL:!aNULL:!eNULL' : splitCiphers(list).older;
});

const tls13Ciphers: ValueType<string> = z
  .string()
  .regex(/^(TLS_\w+(:TLS_\w+)*)?$/, 'must be names such as TLS_AES_256_GCM_SHA384, separated by colons');

const curve: ValueType<string | undefined> = z
  .string()
  .transform((name) => (/^(auto|none|)$/i.test(name) ? undefined : name));

/** OpenSSL refuses the 1024 bits that `legacy` once meant. */
const dheParameters: ValueType<string | undefined> = z
  .string()
  .regex(/^(auto|legacy|none|)$/i, 'must be one of auto, legacy, none')
  .transform((name) => (/^(none|)$/i.test(name) ? undefined : 'auto'));

function changed(config: Config, side: Side, change: Partial<TlsConfig>): Config {
  return { ...config, [`${side}Tls`]: { ...config[`${side}Tls`], ...change } };
}

function option<T>(
  side: Side,
  type: ValueType<T>,
  initial: string,
  meaning: string,
  store: (value: T, tls: TlsConfig) => Partial<TlsConfig>,
  show: (tls: TlsConfig) => string,
): Setting<never> {
  return {
    default: initial,
    meaning,
    apply: (config, entry) => changed(config, side, store(read(type, entry), config[`${side}Tls`])),
    show: (config) => show(config[`${side}Tls`]),
  };
}

/** Naming a file forgets the text of the one before, which is what has it read. A key and its certificate are read together. */
function pemFile(side: Side, part: PemPart, meaning: string): Setting<never> {
  const path = text(`${side}_tls_${part}_file`, '', meaning);
  const forgotten = part === 'ca' ? { ca: undefined } : { key: undefined, cert: undefined };
  return {
    ...path,
    apply: (config, entry) => changed(path.apply(config, entry), side, forgotten),
  };
}

function sideSettings(side: Side, mode: string): Record<string, Setting<never>> {
  return {
    [`${side}_tls_sslmode`]: member(
      [`${side}Tls`, 'mode'],
      sslMode,
      mode,
      '`disable`, `allow`, `prefer`, `require`, `verify-ca` or `verify-full`. See [TLS](tls.md)',
    ),
    [`${side}_tls_key_file`]: pemFile(side, 'key', `The private key for ${side}s, without a passphrase`),
    [`${side}_tls_cert_file`]: pemFile(side, 'cert', `The certificate shown to ${side}s, then its chain`),
    [`${side}_tls_ca_file`]: pemFile(side, 'ca', `The authorities that vouch for ${side}s`),
    [`${side}_tls_protocols`]: option(
      side,
      protocols,
      'secure',
      '`secure` (1.2 and 1.3), `all`, or a list without gaps, such as `tlsv1.3`',
      (range) => range,
      showProtocols,
    ),
    [`${side}_tls_ciphers`]: option(
      side,
      olderCiphers,
      'default',
      "Up to TLS 1.2: `default`, `all`, or a list in OpenSSL's syntax",
      (older, tls) => ({ ciphers: joinCiphers(older, splitCiphers(tls.ciphers).tls13) }),
      (tls) => splitCiphers(tls.ciphers).older.replace(DEFAULT_OLDER, '') || 'default',
    ),
    [`${side}_tls13_ciphers`]: option(
      side,
      tls13Ciphers,
      '',
      "For TLS 1.3: suites separated by colons. Empty is Node's choice",
      (tls13, tls) => ({ ciphers: joinCiphers(splitCiphers(tls.ciphers).older, tls13) }),
      (tls) => splitCiphers(tls.ciphers).tls13,
    ),
  };
}

export const TLS_SETTINGS: Readonly<Record<string, Setting<never>>> = {
  ...sideSettings('client', 'disable'),
  client_tls_ecdhcurve: option(
    'client',
    curve,
    'auto',
    'Curves separated by colons. `auto` and `none` leave the choice to OpenSSL',
    (ecdhCurve) => ({ ecdhCurve }),
    (tls) => tls.ecdhCurve ?? 'auto',
  ),
  client_tls_dheparams: option(
    'client',
    dheParameters,
    'auto',
    '`auto` or `none`. `legacy` is read as `auto`',
    (dhparam) => ({ dhparam }),
    (tls) => (tls.dhparam === undefined ? 'none' : 'auto'),
  ),
  ...sideSettings('server', 'prefer'),
};
