/** The keys of a line in [databases], [users], [applications] and [peers]. These tables drive docs/settings.md too. */

import { passwordCommand, passwordFile } from './password-sources.js';
import * as values from './values.js';

const { optionalText } = values;
const count = values.unlessNegative(values.count);
const seconds = values.unlessNegative(values.secondsAsMs);

export interface LineSetting<T> {
  readonly type: values.ValueType<T>;
  /** Undefined if it stands in for the general setting of the same name. */
  readonly meaning: string | undefined;
  /** Whether 0 is the same as leaving the key out. It is so wherever it is in PgBouncer. */
  readonly zeroIsGeneral?: true;
}

export type Table = Readonly<Record<string, LineSetting<unknown>>>;

function key<T>(type: values.ValueType<T>, meaning?: string): LineSetting<T> {
  return { type, meaning };
}

function unlessZero<T>(type: values.ValueType<T>): LineSetting<T> {
  return { type, meaning: undefined, zeroIsGeneral: true };
}

const poolSize = key(count, 'In place of `default_pool_size`');
const startupParameter = key(optionalText, 'A start-up parameter of its server connections');

export const DATABASE_SETTINGS = {
  host: key(
    values.serverHosts,
    'A name, address, socket directory or `@name`, or up to 64 separated by commas. By default `unix_socket_dir`, or localhost if that is empty',
  ),
  port: key(values.serverPort, 'By default 5432'),
  load_balance_hosts: key(
    values.oneOf(['round-robin', 'disable']),
    '`round-robin` (the default) takes the hosts in turn; `disable` stays with one until it fails',
  ),
  dbname: key(
    optionalText,
    "The database on the server. By default the name that the client gave. `pgbouncer` is [another pooler's console](console.md#another-poolers-console)",
  ),
  user: key(optionalText, 'The user that all clients become on the server. By default each is itself'),
  password: key(
    optionalText,
    'The password, MD5 hash or [SCRAM verifier](authentication.md#the-auth_file) for the server. By default from `auth_file`',
  ),
  password_command: key(passwordCommand, 'In place of `password`: [prints it](server-passwords.md)'),
  password_file: key(passwordFile, 'In place of `password`: holds it'),
  connect_query: key(optionalText, 'Run on each new server connection'),
  replicas: key(
    values.hostList,
    '`host:port,host:port`, up to 64. IPv6 in brackets; the port defaults to `port`. Not with a list in `host`',
  ),
  pool_size: poolSize,
  reserve_pool: key(count, 'An older name for `reserve_pool_size`'),
  client_encoding: startupParameter,
  datestyle: startupParameter,
  timezone: startupParameter,
  application_name: startupParameter,
  pool_mode: key(values.poolMode),
  min_pool_size: key(count),
  reserve_pool_size: key(count),
  max_db_connections: unlessZero(count),
  max_db_client_connections: unlessZero(count),
  server_lifetime: unlessZero(seconds),
  server_password_refresh: key(seconds),
  query_wait_timeout: key(seconds),
  auth_user: key(optionalText),
  auth_query: key(optionalText),
  auth_dbname: key(values.authDbname),
  shared_pipelines: key(values.onOrOff),
  lazy_transactions: key(values.onOrOff),
  read_consistency: key(values.readConsistency),
  replica_wait_timeout: key(values.secondsAsMs),
  replica_max_lag: key(values.secondsAsMs),
  replica_transactions: key(values.onOrOff),
} satisfies Table;

export const SHARING_SETTINGS = {
  max_servers: key(
    count,
    'The most servers that its clients may use at once in one database, on each host. 0, the default, is no limit',
  ),
  share: key(
    values.share,
    'Its [share](sharing.md#caps-and-shares) of server time, from 0.01 to 100. By default 1',
  ),
} satisfies Table;

export const USER_SETTINGS = {
  ...SHARING_SETTINGS,
  pool_size: poolSize,
  pool_mode: key(values.poolMode),
  reserve_pool_size: key(count),
  query_wait_timeout: key(seconds),
  max_user_connections: unlessZero(count),
  max_user_client_connections: unlessZero(count),
  query_timeout: unlessZero(seconds),
  idle_transaction_timeout: unlessZero(seconds),
  transaction_timeout: unlessZero(seconds),
  client_idle_timeout: unlessZero(seconds),
  lazy_transactions: key(values.onOrOff),
} satisfies Table;

export const PEER_SETTINGS = {
  host: key(values.serverHost, 'A name, address, socket directory or `@name`. Required'),
  port: key(values.serverPort, 'By default 6432'),
  pool_size: key(count, 'The most cancel requests on their way to it. By default `default_pool_size`'),
} satisfies Table;
