/**
 * Reads auth_hba_file and auth_ident_file, which have the syntax of pg_hba.conf and pg_ident.conf.
 *
 * A line that makes no sense is an error. One that cannot be honoured refuses whoever it might fit: were it skipped, a laxer
 * rule further down would take its clients.
 */

import {
  type AccessRule,
  type AccessRules,
  CONNECTION_TYPES,
  type Demand,
  type Mapping,
  type NameSet,
  type RuleMethod,
} from '../auth/hba.js';
import { networkOf } from '../auth/network.js';
import { ConfigError, located } from './config-error.js';
import { expandFiles, type Fields, readLines, type Token } from './hba-fields.js';
import { readLdapOptions } from './ldap-options.js';
import { didYouMean } from './suggestion.js';

const METHODS: ReadonlyMap<string, RuleMethod> = new Map([
  ['trust', 'trust'],
  ['reject', 'reject'],
  ['password', 'plain'],
  ['plain', 'plain'],
  ['md5', 'md5'],
  ['scram-sha-256', 'scram-sha-256'],
  ['cert', 'cert'],
  ['peer', 'peer'],
  ['ldap', 'ldap'],
]);
const UNSUPPORTED_METHODS = ['pam', 'gss', 'sspi', 'ident', 'radius', 'bsd', 'oauth'];

const CLIENT_CERTS: ReadonlyMap<string, AccessRule['clientCert']> = new Map([
  ['verify-full', 'verify-full'],
  ['verify-ca', 'verify-ca'],
  // As PostgreSQL spelled them before version 14.
  ['1', 'verify-ca'],
  ['0', undefined],
  ['no-verify', undefined],
]);

const EVERYONE: NameSet = { names: [], keywords: ['all'] };

/** The names that are certain, and why the field may stand for others too. */
interface Names extends NameSet {
  readonly doubt?: string;
}

type Maps = ReadonlyMap<string, readonly Mapping[]>;

export function loadAccessRules(
  hbaPath: string,
  identPath: string | undefined,
  warnings: string[],
): AccessRules {
  const maps = identPath === undefined ? new Map() : readMaps(identPath, warnings);
  const rules = readLines(hbaPath).flatMap((fields) => readRules(fields, maps, warnings));
  if (rules.length === 0)
    warnings.push(located({ file: hbaPath }, 'there are no rules, so no one can log in'));
  return rules;
}

function readRules(fields: Fields, maps: Maps, warnings: string[]): AccessRule[] {
  const word = fields.one('connection type').text.toLowerCase();
  // No connection to the pooler is encrypted by GSSAPI.
  if (word === 'hostgssenc') return [];
  const type = CONNECTION_TYPES.find((known) => known === (word === 'hostnogssenc' ? 'host' : word));
  if (type === undefined)
    throw fields.fault(
      `a rule begins with one of ${CONNECTION_TYPES.join(', ')}${didYouMean(word, CONNECTION_TYPES)}`,
    );
  const { doubt: databaseDoubt, ...databases } = readNames(fields.list('database'), [
    'all',
    'sameuser',
    'replication',
  ]);
  const { doubt: userDoubt, ...users } = readNames(fields.list('user'), ['all']);
  const obstacles: string[] = [];
  const network = type === 'local' ? undefined : readNetwork(fields, obstacles);
  const demand = readDemand(fields, maps, obstacles);
  if (demand.method === 'cert' && (type === 'local' || type === 'hostnossl'))
    throw fields.fault(`cert needs TLS, which a ${type} connection does not have`);
  const rule: AccessRule = { type, databases, users, network, ...demand };
  const cause = obstacles[0] ?? databaseDoubt ?? userDoubt;
  if (cause === undefined) return [rule];

  warnings.push(located(fields.place, `${cause}; whoever this rule might fit is refused`));
  const refusal: AccessRule = {
    type,
    databases: databaseDoubt ? { names: [], keywords: ['all', ...databases.keywords] } : databases,
    users: userDoubt ? EVERYONE : users,
    network,
    method: 'reject',
    map: undefined,
  };
  return obstacles.length > 0 ? [refusal] : [rule, refusal];
}

function readNames(tokens: readonly Token[], known: NameSet['keywords']): Names {
  const names: string[] = [];
  const keywords: NameSet['keywords'][number][] = [];
  let doubt: string | undefined;
  for (const { text, quoted, place } of expandFiles(tokens)) {
    const keyword = quoted ? undefined : known.find((each) => each === text.toLowerCase());
    // PostgreSQL takes a leading slash for a regular expression even within quotes.
    if (text.startsWith('/')) doubt = 'regular expressions are not supported';
    else if (!quoted && /^(\+|same(role|group)$)/.test(text))
      doubt = `${text} is not supported, as the pooler knows no roles`;
    else if (keyword === undefined) names.push(text);
    else if (keyword === text) keywords.push(keyword);
    else throw new ConfigError(place, `write ${keyword} for the keyword, or "${text}" for a name`);
  }
  return { names, keywords, doubt };
}

function readNetwork(fields: Fields, obstacles: string[]): AccessRule['network'] {
  const { text } = fields.one('address');
  const word = text.toLowerCase();
  if (word === 'all') return undefined;
  if (word === 'samehost' || word === 'samenet') return word;
  const [, address = text, length] = /^(.*)\/(\d+)$/.exec(text) ?? [];
  if (networkOf(address, '0') === undefined) {
    if (!/^(?=.*[a-z])[\w.-]+$/.test(word))
      throw fields.fault(`expected all, samehost, samenet or a network such as 10.0.0.0/8, not "${text}"`);
    obstacles.push(`host names such as "${text}" are not supported`);
    return undefined;
  }
  const network = networkOf(address, length ?? fields.one('netmask').text);
  if (network === undefined)
    throw fields.fault(`${address} needs a valid prefix length, such as /32, or a netmask after it`);
  return network;
}

/** The method and its options. */
function readDemand(fields: Fields, maps: Maps, obstacles: string[]): Demand {
  const word = fields.one('method').text.toLowerCase();
  const method = METHODS.get(word);
  if (method === undefined) {
    if (!UNSUPPORTED_METHODS.includes(word))
      throw fields.fault(`unknown method "${word}"${didYouMean(word, [...METHODS.keys()])}`);
    obstacles.push(`${word} authentication is not supported`);
    return { method: 'reject', map: undefined };
  }
  let map: AccessRule['map'];
  let clientCert: AccessRule['clientCert'];
  const ldapOptions: string[] = [];
  for (const { text } of fields.rest.flat()) {
    // The value of an unknown option may be a password.
    const [, written = '', value = ''] = /^([^=]*)=?(.*)$/s.exec(text) ?? [];
    const option = written.toLowerCase();
    if (option === 'map') {
      if (method !== 'cert' && method !== 'peer') throw fields.fault('map= goes only with cert and peer');
      map = maps.get(value);
      if (map === undefined)
        throw fields.fault(`auth_ident_file has no map "${value}"${didYouMean(value, [...maps.keys()])}`);
    } else if (option === 'clientcert') {
      if (!CLIENT_CERTS.has(value)) throw fields.fault('clientcert must be verify-ca or verify-full');
      clientCert = CLIENT_CERTS.get(value);
    } else if (option === 'clientname') {
      if (value !== 'CN') obstacles.push('clientname is supported only as CN');
    } else if (method === 'ldap') ldapOptions.push(text);
    else throw fields.fault(`unknown option "${written}"${didYouMean(option, ['map', 'clientcert'])}`);
  }
  const ldap = method === 'ldap' ? readLdapOptions(ldapOptions, fields.place) : undefined;
  return { method, map, clientCert, ldap };
}

function readMaps(path: string, warnings: string[]): Maps {
  const maps = new Map<string, Mapping[]>();
  for (const fields of readLines(path)) {
    const name = fields.one('map name').text;
    const commonName = fields.one('system user name').text;
    const { doubt, ...users } = readNames([fields.one('database user name')], ['all']);
    if (fields.rest.length > 0) throw fields.fault('expected three fields; quote a name that has spaces');
    const map = maps.get(name) ?? [];
    const cause = commonName.startsWith('/') ? 'regular expressions are not supported' : doubt;
    if (cause === undefined) map.push({ commonName, users });
    else warnings.push(located(fields.place, `${cause}; this line lets no one in`));
    maps.set(name, map);
  }
  return maps;
}
