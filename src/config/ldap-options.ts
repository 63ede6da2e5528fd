/** The options of an `ldap` rule and of auth_ldap_options, which are those of pg_hba.conf. No message quotes a value. */

import { FilterParser } from 'ldapts';
import { filterOf, type LdapOptions, type SoughtEntry } from '../auth/ldap.js';
import { ConfigError, type Place } from './config-error.js';
import type { Setting } from './setting.js';
import { didYouMean } from './suggestion.js';
import { serverPort } from './values.js';

const SEARCH_KEYS = ['ldapbasedn', 'ldapbinddn', 'ldapbindpasswd', 'ldapsearchattribute', 'ldapsearchfilter'];
const KEYS = [
  'ldapurl',
  'ldapserver',
  'ldapport',
  'ldapscheme',
  'ldaptls',
  'ldapprefix',
  'ldapsuffix',
  ...SEARCH_KEYS,
];
const SCOPES = ['base', 'one', 'sub'] as const;

/** RFC 4516, without extensions. */
const LDAP_URL =
  /^(ldaps?):\/\/(\[[^\]]+\]|[^/:?@]*)(?::(\d+))?(?:\/([^?]*)(?:\?([^?]*)(?:\?([^?]*)(?:\?([^?]*))?)?)?)?$/i;

type Given = Map<string, string>;
type Fault = (cause: string) => ConfigError;

/** It may hold a password, so it is never shown. */
export const LDAP_OPTIONS: Setting<'ldap'> = {
  default: '',
  meaning: 'How [the directory](ldap.md) is asked under `auth_type = ldap`. It is never shown',
  field: 'ldap',
  apply(config, { value, place }) {
    if (value.split('"').length % 2 === 0)
      throw new ConfigError(place, 'auth_ldap_options has an open quote');
    const options = (value.match(/(?:"[^"]*"|[^\s",])+/g) ?? []).map((option) =>
      option.replace(/"((?:[^"]|"")*)"/g, (_, inner: string) => inner.replaceAll('""', '"')),
    );
    return { ...config, ldap: value === '' ? undefined : readLdapOptions(options, place) };
  },
  show: () => '',
};

/** Each option is `key=value`, with its quotes taken off. */
export function readLdapOptions(options: readonly string[], place: Place): LdapOptions {
  const fault: Fault = (cause) => new ConfigError(place, cause);
  const given: Given = new Map();
  for (const [at, option] of options.entries()) {
    const [, key = '', value = ''] = /^(\w+)=(.*)$/s.exec(option) ?? [];
    if (key === 'ldapurl') readUrl(value, given, fault);
    else if (KEYS.includes(key)) given.set(key, value);
    else {
      const advice = didYouMean(key, KEYS) || '; a value with a comma or a space needs double quotes';
      throw fault(`LDAP option ${at + 1} is not known${advice}`);
    }
  }
  const urls = urlsOf(given, fault);
  const tls = given.get('ldaptls') ?? '0';
  if (tls !== '0' && tls !== '1') throw fault('ldaptls must be 0 or 1');
  if (tls === '1' && given.get('ldapscheme') === 'ldaps')
    throw fault('ldaptls=1 cannot go with ldaps, which is encrypted already');
  return { urls, startTls: tls === '1', entry: entryOf(given, fault) };
}

function readUrl(url: string, given: Given, fault: Fault): void {
  const malformed = fault('ldapurl must be ldap[s]://host[:port]/basedn[?attribute[?scope[?filter]]]');
  const decode = (part = ''): string => {
    try {
      return decodeURIComponent(part);
    } catch {
      throw malformed;
    }
  };
  const [, scheme, host, port, base, attributes, scope, filter] = Array.from(
    LDAP_URL.exec(url) ?? [],
    decode,
  );
  if (!scheme) throw malformed;
  const parts = {
    ldapscheme: scheme.toLowerCase(),
    ldapserver: host,
    ldapport: port,
    ldapbasedn: base,
    ldapsearchattribute: attributes?.split(',')[0],
    ldapsearchfilter: filter,
    scope: base && (scope?.toLowerCase() || 'base'),
  };
  for (const [key, value] of Object.entries(parts)) if (value) given.set(key, value);
}

function urlsOf(given: Given, fault: Fault): string[] {
  const scheme = given.get('ldapscheme') ?? 'ldap';
  if (scheme !== 'ldap' && scheme !== 'ldaps') throw fault('ldapscheme must be ldap or ldaps');
  const port = serverPort.safeParse(given.get('ldapport') ?? (scheme === 'ldap' ? '389' : '636')).data;
  if (port === undefined) throw fault('ldapport must be a port from 1 to 65535');
  const hosts = given.get('ldapserver')?.match(/\S+/g);
  if (!hosts) throw fault('LDAP needs ldapserver, or an ldapurl with a host');
  return hosts.map((host) => {
    const url = `${scheme}://${/^[\da-f]*:[\da-f:.]*$/i.test(host) ? `[${host}]` : host}:${port}`;
    if (URL.canParse(url) && !/[/@?#]/.test(host)) return url;
    throw fault('ldapserver must be host names or addresses, separated by spaces; the port goes in ldapport');
  });
}

function entryOf(given: Given, fault: Fault): LdapOptions['entry'] {
  const [prefix, suffix] = [given.get('ldapprefix'), given.get('ldapsuffix')];
  if (prefix === undefined && suffix === undefined) return searchOf(given, fault);
  const other = SEARCH_KEYS.find((key) => given.has(key));
  if (other !== undefined) throw fault(`${other} cannot go with ldapprefix or ldapsuffix`);
  return { kind: 'bind', prefix: prefix ?? '', suffix: suffix ?? '' };
}

function searchOf(given: Given, fault: Fault): SoughtEntry {
  const base = given.get('ldapbasedn');
  if (base === undefined) throw fault('LDAP needs ldapbasedn, ldapprefix or ldapsuffix');
  if (given.has('ldapsearchattribute') && given.has('ldapsearchfilter'))
    throw fault('ldapsearchattribute cannot go with ldapsearchfilter');
  const scope = SCOPES.find((known) => known === (given.get('scope') ?? 'sub'));
  if (scope === undefined) throw fault(`the scope in ldapurl must be one of ${SCOPES.join(', ')}`);
  const filter = given.get('ldapsearchfilter') ?? `(${given.get('ldapsearchattribute') ?? 'uid'}=$username)`;
  // Without it, the password of the one entry that is found would open every name.
  if (!filter.includes('$username')) throw fault('the LDAP search filter must contain $username');
  try {
    FilterParser.parseString(filterOf({ filter }, 'name'));
  } catch {
    throw fault(
      'the LDAP search filter is malformed; it should be like (&(objectClass=person)(uid=$username))',
    );
  }
  const [bindDn = '', bindPassword = ''] = [given.get('ldapbinddn'), given.get('ldapbindpasswd')];
  return { kind: 'search', base, scope, filter, bindDn, bindPassword };
}
