/**
 * Reads auth_hba_file and auth_ident_file, which have the syntax of pg_hba.conf and pg_ident.conf.
 *
 * A line that cannot be honoured is an error. Were it skipped, a laxer rule further down would take its clients.
 */

import { dirname, resolve } from 'node:path';
import {
  type AccessRule,
  type AccessRules,
  CONNECTION_TYPES,
  type Mapping,
  type NameSet,
  type RuleMethod,
} from '../auth/hba.js';
import { type Network, networkOf } from '../auth/network.js';
import { ConfigError, located, type Place } from './config-error.js';
import { readLdapOptions } from './ldap-options.js';
import { curlyQuoteHint } from './quoted.js';
import { didYouMean } from './suggestion.js';
import { type Line, readTextFile, significantLines } from './text-file.js';

/** How many files one field may draw names from, nested ones included. */
const MAX_NAME_FILES = 100;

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

/** A name, which may be quoted in parts, and the comma that joins it to the next. */
const TOKEN = /^((?:"[^"]*"|[^\s",#])+)(,?)\s*/;

interface Token {
  readonly text: string;
  /** Quoting takes away any special meaning. */
  readonly quoted: boolean;
  readonly place: Place;
}

type Maps = ReadonlyMap<string, readonly Mapping[]>;

/** The fields of one line, which are taken from the left. Each is a list. */
class Fields {
  readonly rest: Token[][] = [];
  readonly place: Place;

  constructor({ text, place }: Line) {
    this.place = place;
    let field: Token[] = [];
    for (let unread = text; unread !== '' && !unread.startsWith('#'); ) {
      const [whole, raw, comma] = TOKEN.exec(unread) ?? [];
      if (!whole || !raw) throw this.fault(unread.startsWith('"') ? 'a quote is not closed' : 'stray comma');
      const bare = raw.replace(/"[^"]*"/g, '');
      if (curlyQuoteHint(bare) || /^'.*'$/.test(bare))
        throw this.fault(`names are quoted with "${curlyQuoteHint(bare)}`);
      if (raw.endsWith('\\')) throw this.fault('a line cannot be continued with a backslash; join the lines');
      const unquoted = raw.replace(/"((?:[^"]|"")*)"/g, (_, inner: string) => inner.replaceAll('""', '"'));
      if (field.length === 0) this.rest.push(field);
      field.push({ text: unquoted, quoted: raw.startsWith('"'), place });
      if (!comma) field = [];
      unread = unread.slice(whole.length);
    }
  }

  list(what: string): Token[] {
    const field = this.rest.shift();
    if (field === undefined) throw this.fault(`the line ends before the ${what}`);
    return field;
  }

  one(what: string): Token {
    const [token, another] = this.list(what);
    if (token === undefined || another !== undefined) throw this.fault(`expected one ${what}, not a list`);
    return token;
  }

  fault(cause: string): ConfigError {
    return new ConfigError(this.place, cause);
  }
}

export function loadAccessRules(
  hbaPath: string,
  identPath: string | undefined,
  warnings: string[],
): AccessRules {
  const maps = identPath === undefined ? new Map() : readMaps(identPath);
  const rules = readLines(hbaPath).map((fields) => readRule(fields, maps, warnings));
  if (rules.length === 0)
    warnings.push(located({ file: hbaPath }, 'there are no rules, so no one can log in'));
  return rules;
}

function readLines(path: string, namedAt?: Place): Fields[] {
  return Array.from(significantLines(readTextFile(path, namedAt), path), (line) => new Fields(line));
}

function readRule(fields: Fields, maps: Maps, warnings: string[]): AccessRule {
  const word = fields.one('connection type').text.toLowerCase();
  const type = CONNECTION_TYPES.find((known) => known === word);
  if (type === undefined)
    throw fields.fault(
      `a rule begins with one of ${CONNECTION_TYPES.join(', ')}${didYouMean(word, CONNECTION_TYPES)}`,
    );
  const databases = readNames(fields.list('database'), ['all', 'sameuser', 'replication']);
  const users = readNames(fields.list('user'), ['all']);
  const network = type === 'local' ? undefined : readNetwork(fields);
  const method = readMethod(fields);
  if (method === 'cert' && (type === 'local' || type === 'hostnossl'))
    throw fields.fault(`cert needs TLS, which a ${type} connection does not have`);
  if (method === 'peer') {
    const cause =
      "peer cannot work, as Node cannot tell who is on a Unix socket; this rule's clients are refused";
    warnings.push(located(fields.place, cause));
  }
  if (method === 'ldap') {
    const options = fields.rest.flat().map(({ text }) => text);
    return {
      type,
      databases,
      users,
      network,
      method,
      map: undefined,
      ldap: readLdapOptions(options, fields.place),
    };
  }
  return { type, databases, users, network, method, map: readOptions(fields, method, maps) };
}

function readNames(tokens: readonly Token[], known: NameSet['keywords']): NameSet {
  const names: string[] = [];
  const keywords: NameSet['keywords'][number][] = [];
  for (const { text, quoted, place } of expandFiles(tokens, { count: 0 })) {
    const keyword = quoted ? undefined : known.find((each) => each === text.toLowerCase());
    // PostgreSQL takes a leading slash for a regular expression even within quotes.
    if (text.startsWith('/')) throw new ConfigError(place, 'regular expressions are not supported');
    if (!quoted && /^(\+|same(role|group)$)/.test(text))
      throw new ConfigError(place, `${text} is not supported, as the pooler knows no roles; list the names`);
    if (keyword === undefined) names.push(text);
    else if (keyword === text) keywords.push(keyword);
    else throw new ConfigError(place, `write ${keyword} for the keyword, or "${text}" for a name`);
  }
  return { names, keywords };
}

/** `@file` stands for the names in a file, whose path is relative to the file that names it. */
function* expandFiles(tokens: readonly Token[], seen: { count: number }): Generator<Token> {
  for (const token of tokens) {
    const { text, quoted, place } = token;
    if (quoted || !text.startsWith('@')) {
      yield token;
      continue;
    }
    if (++seen.count > MAX_NAME_FILES)
      throw new ConfigError(place, `over ${MAX_NAME_FILES} files of names; does a file include itself?`);
    for (const { rest } of readLines(resolve(dirname(place.file), text.slice(1)), place))
      yield* expandFiles(rest.flat(), seen);
  }
}

function readNetwork(fields: Fields): Network | undefined {
  const { text } = fields.one('address');
  if (text.toLowerCase() === 'all') return undefined;
  const [, address = text, length] = /^(.*)\/(\d+)$/.exec(text) ?? [];
  if (networkOf(address, '0') === undefined) {
    throw fields.fault(
      `expected all or a network such as 10.0.0.0/8, not "${text}" (host names, samehost and samenet are not supported)`,
    );
  }
  const network = networkOf(address, length ?? fields.one('netmask').text);
  if (network === undefined)
    throw fields.fault(`${address} needs a valid prefix length, such as /32, or a netmask after it`);
  return network;
}

function readMethod(fields: Fields): RuleMethod {
  const word = fields.one('method').text.toLowerCase();
  const method = METHODS.get(word);
  if (method !== undefined) return method;
  if (UNSUPPORTED_METHODS.includes(word)) throw fields.fault(`${word} authentication is not supported`);
  throw fields.fault(`unknown method "${word}"${didYouMean(word, [...METHODS.keys()])}`);
}

/** Returns the map, which is the only option there is. */
function readOptions(fields: Fields, method: RuleMethod, maps: Maps): AccessRule['map'] {
  let map: AccessRule['map'];
  for (const { text } of fields.rest.flat()) {
    // The value of another option may be a password.
    const [, option = '', name = ''] = /^([^=]*)=?(.*)$/s.exec(text) ?? [];
    if (option.toLowerCase() !== 'map') throw fields.fault(`the option "${option}" is not supported`);
    if (method !== 'cert' && method !== 'peer') throw fields.fault('map= goes only with cert and peer');
    map = maps.get(name);
    if (map === undefined)
      throw fields.fault(`auth_ident_file has no map "${name}"${didYouMean(name, [...maps.keys()])}`);
  }
  return map;
}

function readMaps(path: string): Maps {
  const maps = new Map<string, Mapping[]>();
  for (const fields of readLines(path)) {
    const name = fields.one('map name').text;
    const commonName = fields.one('system user name').text;
    if (commonName.startsWith('/')) throw fields.fault('regular expressions are not supported');
    const users = readNames([fields.one('database user name')], ['all']);
    if (fields.rest.length > 0) throw fields.fault('expected three fields; quote a name that has spaces');
    const map = maps.get(name) ?? [];
    map.push({ commonName, users });
    maps.set(name, map);
  }
  return maps;
}
