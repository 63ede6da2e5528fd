/** Connection parameters, checked and with libpq's defaults. */

import { existsSync } from 'node:fs';
import { isIP } from 'node:net';
import { userInfo } from 'node:os';
import { join } from 'node:path';
import type { SecureVersion } from 'node:tls';
import { ConfigError } from '../config/config-error.js';
import * as values from '../config/values.js';
import { PROTOCOL_3_0, PROTOCOL_3_2 } from '../wire/protocol.js';
import { CONNINFO_PLACE, type Conninfo, gatherConninfo, type Keyword } from './conninfo.js';
import { type Environment, homeOf } from './environment.js';

const SSL_MODES = ['disable', 'allow', 'prefer', 'require', 'verify-ca', 'verify-full'] as const;
const SESSION_ATTRS = ['any', 'read-write', 'read-only', 'primary', 'standby', 'prefer-standby'] as const;
const PROTOCOLS = { '3.0': PROTOCOL_3_0, '3.2': PROTOCOL_3_2, latest: PROTOCOL_3_2 } as const;
const TLS_VERSIONS = ['tlsv1', 'tlsv1.1', 'tlsv1.2', 'tlsv1.3'] as const;

export interface Endpoint {
  /** A name, an address or a socket directory. Empty if only `address` is given. */
  readonly host: string;
  /** From hostaddr. */
  readonly address: string | undefined;
  readonly port: number;
}

export interface TlsSettings {
  readonly mode: (typeof SSL_MODES)[number];
  readonly direct: boolean;
  readonly sni: boolean;
  /** Paths. `rootCert` may be `system`. */
  readonly rootCert: string;
  readonly crl: string;
  readonly cert: string;
  readonly key: string;
  readonly passphrase: string | undefined;
  readonly minVersion: SecureVersion;
  readonly maxVersion: SecureVersion;
}

export interface ConnectionSettings {
  readonly endpoints: readonly Endpoint[];
  readonly shuffle: boolean;
  readonly user: string;
  readonly database: string;
  readonly password: string | undefined;
  readonly passwordFile: string;
  /** The other start-up parameters. */
  readonly parameters: ReadonlyMap<string, string>;
  /** For each address. 0 is none. */
  readonly timeoutMs: number;
  /** Undefined turns keep-alives off, and 0 leaves their delay to the system. */
  readonly keepAliveMs: number | undefined;
  readonly tls: TlsSettings;
  readonly channelBinding: 'disable' | 'prefer' | 'require';
  readonly target: (typeof SESSION_ATTRS)[number];
  readonly minProtocol: number;
  readonly maxProtocol: number;
}

class Given {
  constructor(private readonly values: ReadonlyMap<Keyword, string>) {}

  text(key: Keyword): string | undefined {
    return this.values.get(key);
  }

  read<T>(key: Keyword, type: values.ValueType<T>, fallback: string): T {
    return values.parseValue(type, key, this.text(key) ?? fallback, CONNINFO_PLACE);
  }

  choice<const T extends string>(key: Keyword, words: readonly T[], fallback: NoInfer<T>, note = ''): T {
    return this.read(key, values.oneOf(words, note), fallback);
  }

  list(key: Keyword): string[] {
    return this.text(key)?.split(',') ?? [];
  }
}

export function resolveSettings(conninfo: string | Conninfo, env: Environment): ConnectionSettings {
  const given = new Given(gatherConninfo(conninfo, env));
  const user = given.text('user') ?? userInfo().username;
  const protocols = ['3.0', '3.2', 'latest'] as const;
  const minProtocol = PROTOCOLS[given.choice('min_protocol_version', protocols, '3.0')];
  const maxProtocol =
    PROTOCOLS[given.choice('max_protocol_version', protocols, minProtocol > PROTOCOL_3_0 ? 'latest' : '3.0')];
  if (maxProtocol < minProtocol) throw fault('min_protocol_version is above max_protocol_version');
  given.choice('gssencmode', ['disable', 'prefer'], 'prefer', '; GSSAPI is not supported');
  given.choice(
    'client_encoding',
    ['utf8', 'utf-8', 'unicode', 'auto'],
    'auto',
    '; text is always sent as UTF-8',
  );
  const parameters = Object.entries({
    client_encoding: 'UTF8',
    application_name: given.text('application_name') ?? given.text('fallback_application_name'),
    options: given.text('options'),
    DateStyle: env.PGDATESTYLE,
    TimeZone: env.PGTZ,
  });
  const keepAlive = given.read('keepalives', values.integer(0), '1') > 0;
  return {
    endpoints: endpointsOf(given),
    shuffle: given.choice('load_balance_hosts', ['disable', 'random'], 'disable') === 'random',
    user,
    database: given.text('dbname') ?? user,
    password: given.text('password'),
    passwordFile: given.text('passfile') ?? join(homeOf(env), '.pgpass'),
    parameters: new Map(parameters.filter((entry): entry is [string, string] => Boolean(entry[1]))),
    timeoutMs: given.read('connect_timeout', values.secondsAsMs, '0'),
    keepAliveMs: keepAlive ? given.read('keepalives_idle', values.secondsAsMs, '0') : undefined,
    tls: tlsOf(given, join(homeOf(env), '.postgresql')),
    channelBinding: given.choice('channel_binding', ['disable', 'prefer', 'require'], 'prefer'),
    target: given.choice('target_session_attrs', SESSION_ATTRS, 'any'),
    minProtocol,
    maxProtocol,
  };
}

function endpointsOf(given: Given): Endpoint[] {
  const [hosts, addresses, ports] = [given.list('host'), given.list('hostaddr'), given.list('port')];
  const count = addresses.length || hosts.length || 1;
  if (hosts.length > 0 && hosts.length !== count)
    throw fault(`${hosts.length} hosts do not match ${count} values of hostaddr`);
  if (ports.length > 1 && ports.length !== count)
    throw fault(`${ports.length} ports do not match ${count} hosts`);
  return Array.from({ length: count }, (_, at) => {
    const port = values.parseValue(
      values.serverPort,
      'port',
      ports[ports.length > 1 ? at : 0]?.trim() || '5432',
      CONNINFO_PLACE,
    );
    const address = addresses[at]?.trim() || undefined;
    if (address !== undefined && !isIP(address)) throw fault('hostaddr must be a numeric address');
    const host = hosts[at]?.trim() || (address === undefined ? defaultHost() : '');
    if (!host.startsWith('/') && /[\s#;"']/.test(host)) {
      throw fault('host must be a name, an address or a directory, without quotes or a comment');
    }
    return { host, address, port };
  });
}

/** Where this system's libpq is likely to look. Not by where a socket is: anyone can make one in /tmp. */
export function defaultHost(): string {
  if (process.platform === 'win32') return 'localhost';
  return existsSync('/var/run/postgresql') ? '/var/run/postgresql' : '/tmp';
}

function tlsOf(given: Given, directory: string): TlsSettings {
  const rootCert = given.text('sslrootcert') ?? join(directory, 'root.crt');
  const mode = given.choice('sslmode', SSL_MODES, rootCert === 'system' ? 'verify-full' : 'prefer');
  const direct = given.choice('sslnegotiation', ['postgres', 'direct'], 'postgres') === 'direct';
  if (rootCert === 'system' && mode !== 'verify-full')
    throw fault('sslrootcert=system needs sslmode=verify-full');
  if (direct && SSL_MODES.indexOf(mode) < SSL_MODES.indexOf('require')) {
    throw fault('sslnegotiation=direct needs sslmode=require or stronger');
  }
  const version = (key: Keyword, fallback: (typeof TLS_VERSIONS)[number]): SecureVersion =>
    given.choice(key, TLS_VERSIONS, fallback).replace('tls', 'TLS') as SecureVersion;
  return {
    mode,
    direct,
    sni: given.choice('sslsni', ['0', '1'], '1') === '1',
    rootCert,
    crl: given.text('sslcrl') ?? join(directory, 'root.crl'),
    cert: given.text('sslcert') ?? join(directory, 'postgresql.crt'),
    key: given.text('sslkey') ?? join(directory, 'postgresql.key'),
    passphrase: given.text('sslpassword'),
    minVersion: version('ssl_min_protocol_version', 'tlsv1.2'),
    maxVersion: version('ssl_max_protocol_version', 'tlsv1.3'),
  };
}

function fault(cause: string): ConfigError {
  return new ConfigError(CONNINFO_PLACE, cause);
}
