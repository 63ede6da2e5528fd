/**
 * Every key of [pgbouncer] and [pgtether]. This table drives parsing, SET, SHOW CONFIG and docs/settings.md,
 * which `npx vitest run test/config/docs.test.ts --update` rewrites from it.
 */

import type { Config } from './config.js';
import { LDAP_OPTIONS } from './ldap-options.js';
import { PROXY_NETWORKS } from './networks.js';
import { PASSWORD_SETTINGS } from './password-sources.js';
import { field, fixed, member, type Setting, text } from './setting.js';
import { TLS_SETTINGS } from './tls-settings.js';
import * as values from './values.js';

const { count, nameList, onOrOff, optionalText, secondsAsMs: seconds, anyText } = values;

export const DEFAULT_PREPARED_STATEMENTS = 200;

const AUTH_QUERY =
  'SELECT rolname, CASE WHEN rolvaliduntil OPERATOR(pg_catalog.<) pg_catalog.now() THEN NULL ELSE rolpassword END ' +
  'FROM pg_catalog.pg_authid WHERE rolname OPERATOR(pg_catalog.=) $1 AND rolcanlogin';

// biome-ignore format: a row a line
const LISTENING = {
  listen_addr: fixed(field('listenAddresses', values.addressList, ['127.0.0.1', ''], 'Addresses or names, separated by commas. `*` is all; empty is no TCP')),
  listen_port: fixed(field('listenPort', values.listenPort, '6432', 'The TCP port, which also names the Unix socket')),
  listen_backlog: fixed(field('listenBacklog', count, ['4096', '128'], 'How many new connections the system may queue')),
  so_reuseport: fixed(field('reusePort', onOrOff, '0', 'Whether several poolers may share the port. Needs the addon or Node 22.12')),
  transport: fixed(field('transport', values.oneOf(['auto', 'native', 'node']), 'auto', 'What [moves the bytes](transport.md): `native` is the addon, `node` is Node\'s sockets, and `auto` is the addon if it was built')),
  unix_socket_dir: fixed(field('unixSocketDir', values.socketDirectory, '/tmp', 'Where the Unix socket goes. `@name` is abstract; empty is no socket')),
  unix_socket_mode: fixed(field('unixSocketMode', values.fileMode, '0777', "The socket's permissions, in octal after a 0")),
  unix_socket_group: fixed(field('unixSocketGroup', optionalText, '', "The socket's group")),
  workers: fixed(field('workers', values.workers, '1', 'How many [threads](workers.md) serve clients, or `auto`')),
  http_port: fixed(field('httpPort', values.optionalPort, '', 'The port of [metrics and the dashboard](monitoring.md). Empty is off; 0 lets the system choose')),
  http_addr: fixed(field('httpAddresses', values.addressList, '127.0.0.1', 'Its addresses or names, separated by commas. `*` is all')),
  proxy_protocol_networks: PROXY_NETWORKS,
  peer_id: fixed(field('peerId', values.peerId(0), '0', "This pooler's number in [peers]. 0 is none")),
};

// biome-ignore format: a row a line
const LOGINS = {
  auth_type: field('authType', values.authType, 'md5', '`scram-sha-256`, `md5`, `plain`, `cert`, `peer`, `ldap`, `hba`, `trust` or `any`. See [Authentication](authentication.md)'),
  auth_file: text('auth_file', '', 'The users and their secrets'),
  auth_hba_file: text('auth_hba_file', '', 'The rules for `auth_type = hba`'),
  auth_ident_file: text('auth_ident_file', '', 'The maps that those rules name'),
  auth_user: field('authUser', optionalText, '', 'Who runs `auth_query` for users that `auth_file` lacks'),
  auth_query: field('authQuery', anyText, AUTH_QUERY, 'Returns the name and secret of user `$1`. By default from `pg_authid`, if the role may log in and its password has not expired'),
  auth_dbname: field('authDbname', values.authDbname, '', "The entry of [databases] to run it in. Empty is the client's own"),
  auth_ldap_options: LDAP_OPTIONS,
  auth_ldap_ca_file: text('auth_ldap_ca_file', '', "The authorities for the directory's certificate. Empty is those that Node trusts"),
  scram_iterations: field('scramIterations', values.integer(1), '4096', 'For the verifiers that are made from plain passwords'),
  admin_users: field('adminUsers', nameList, '', 'Who may use the whole [console](console.md), and the [dashboard](monitoring.md#who-may-see-what). Separated by commas'),
  stats_users: field('statsUsers', nameList, '', 'The same, but they can change nothing'),
};

// biome-ignore format: a row a line
const POOLS = {
  pool_mode: field('poolMode', values.poolMode, ['transaction', 'session'], 'When a client gives its server back: after each `session`, `transaction` or `statement`'),
  default_pool_size: field('defaultPoolSize', count, '20', 'The most servers for one user on one database. 0 is no limit'),
  min_pool_size: field('minPoolSize', count, '0', 'How many servers a pool in use keeps open'),
  reserve_pool_size: field('reservePoolSize', count, '0', 'How many more it may open for clients that wait'),
  reserve_pool_timeout: field('reservePoolTimeoutMs', seconds, '5', 'How long they must have waited. Here 0 turns the reserve off'),
  pool_idle_timeout: field('poolIdleTimeoutMs', seconds, '0', "How long a pool with no clients and no servers stays in `SHOW POOLS`. Here 0 is not at all. Its database's totals are kept"),
  max_client_conn: field('maxClientConn', values.integer(1), ['10000', '100'], 'The most clients in all. Consoles count, but are not refused'),
  max_db_connections: field('maxDbConnections', values.cap, '0', 'The most servers for one database. 0 is no limit, as in the next three'),
  max_db_client_connections: field('maxDbClientConnections', values.cap, '0', 'The most clients of one database'),
  max_user_connections: field('maxUserConnections', values.cap, '0', 'The most servers for one user'),
  max_user_client_connections: field('maxUserClientConnections', values.cap, '0', 'The most clients of one user'),
  fair_sharing: field('fairSharing', onOrOff, 'on', 'Whether users and applications [share](sharing.md#fair-sharing) a full pool. Off is first come, first served'),
  max_prepared_statements: field('maxPreparedStatements', count, String(DEFAULT_PREPARED_STATEMENTS), 'Statements kept prepared on each server. They are always tracked, so 0 gives the default and a warning'),
  session_facts: field('sessionFacts', values.oneOf(['auto', 'module', 'probe']), 'auto', '`module`, `probe`, or `auto` for [the module](module.md) where a server has it'),
  sequence_linger: field('sequenceLingerMs', values.optionalSeconds, '', 'How long a writer keeps its server for [`lastval`](session-state.md#sequences) inside another statement. Empty is 0.25, for a client that has used it so'),
  shared_pipelines: field('sharedPipelines', onOrOff, 'on', 'Whether the reads of several clients may share a pipeline. See [Lanes](lanes.md)'),
  lazy_transactions: field('lazyTransactions', onOrOff, 'off', 'Whether a block that has only read holds no server. See [Lazy transactions](lazy-transactions.md)'),
  read_consistency: member(['replicaPolicy', 'readConsistency'], values.readConsistency, 'cluster', 'Whose writes a read on a [replica](replicas.md) must see'),
  replica_wait_timeout: member(['replicaPolicy', 'waitTimeoutMs'], seconds, '0.03', 'How long a read waits for a replica before it goes to the primary. Here 0 is not at all'),
  replica_max_lag: member(['replicaPolicy', 'maxLagMs'], seconds, '30', 'How far behind a replica may be and still get reads'),
  replica_transactions: member(['replicaPolicy', 'readOnlyTransactions'], onOrOff, 'off', 'Whether `BEGIN READ ONLY` may go to a replica'),
};

// biome-ignore format: a row a line
const CLIENTS = {
  client_login_timeout: field('clientLoginTimeoutMs', seconds, '60', 'How long a client may take to log in'),
  login_notify_message: field('loginNotifyMessage', optionalText, '', 'A notice that each client gets as it logs in'),
  client_idle_timeout: field('clientIdleTimeoutMs', seconds, '0', 'How long it may be idle outside a transaction, unless it listens, or has its server in session mode'),
  idle_transaction_timeout: field('idleTransactionTimeoutMs', seconds, '0', 'How long it may be idle inside one'),
  transaction_timeout: field('transactionTimeoutMs', seconds, '0', 'How long a transaction may take'),
  query_timeout: field('queryTimeoutMs', seconds, '0', 'How long a query may take'),
  query_wait_timeout: field('queryWaitTimeoutMs', seconds, '120', 'How long a client may wait for a server'),
  query_wait_notify: field('queryWaitNotifyMs', seconds, ['0', '5'], 'After how long it gets a notice that it is waiting. 0 is never'),
  cancel_wait_timeout: field('cancelWaitTimeoutMs', seconds, '10', 'How long a cancel request may take to pass on'),
  ignore_startup_parameters: field('ignoreStartupParameters', values.parameterList, '', 'Start-up parameters to drop, separated by commas'),
  track_extra_parameters: field('trackExtraParameters', values.parameterList, ['', 'IntervalStyle'], 'Start-up parameters to keep even so. Every setting follows its client without being listed'),
  application_name_add_host: field('applicationNameAddHost', onOrOff, '0', "Whether the client's address is added to its `application_name`"),
  disable_pqexec: field('disablePqexec', onOrOff, '0', 'Whether the simple query protocol is refused'),
  max_packet_size: field('maxPacketSize', values.packetSize, '2147483647', 'The largest message, in bytes, or 0 for any'),
  tcp_keepalive: field('tcpKeepalive', onOrOff, '1', 'Whether idle TCP connections are probed, those to servers too'),
  tcp_keepidle: field('tcpKeepidleMs', values.optionalSeconds, ['', '0'], "After how long. Here 0 is the system's setting. Empty is 60 with [the addon](transport.md#keepalive), and 0 without"),
  tcp_keepintvl: field('tcpKeepintvlMs', seconds, '0', "The time between probes. Here 0 is the system's setting. Needs the addon"),
  tcp_keepcnt: field('tcpKeepcnt', values.integer(0, 127), '0', "How many may go unanswered. 0 is the system's setting. Needs the addon"),
  tcp_user_timeout: field('tcpUserTimeout', count, '0', "How many milliseconds data may go unacknowledged. 0 is the system's setting. Needs the addon and Linux"),
};

const checkQuery = field(
  'serverCheckQuery',
  values.checkQuery,
  values.EMPTY_QUERY,
  'Shows that a server is alive. `<empty>` is the empty query; no value turns checks off',
);

// biome-ignore format: a row a line
const SERVERS = {
  server_connect_timeout: field('serverConnectTimeoutMs', seconds, '15', 'How long opening a server connection may take'),
  ...PASSWORD_SETTINGS,
  server_restart_wait: field('serverRestartWaitMs', seconds, '15', 'How long clients wait for a server that [has gone down](operations.md#when-a-server-cannot-be-opened). Here 0 is not at all'),
  server_login_retry: field('serverLoginRetryMs', seconds, ['0', '15'], 'How long after a failure the next attempt comes. Here 0 is with the next client'),
  server_lifetime: field('serverLifetimeMs', seconds, '3600', 'The age at which a free server is closed. Here 0 closes it after its first use'),
  server_idle_timeout: field('serverIdleTimeoutMs', seconds, '600', 'How long an unused server stays open'),
  server_reset_query: field('serverResetQuery', anyText, 'DISCARD ALL', 'Run when a client in session mode leaves its server'),
  server_check_query: { ...checkQuery, show: (config: Config) => config.serverCheckQuery === '' ? values.EMPTY_QUERY : checkQuery.show(config) },
  server_check_delay: field('serverCheckDelayMs', seconds, '30', 'How long a server may be unused before it is checked. Here 0 is always'),
  server_fast_close: field('serverFastClose', onOrOff, '0', 'Whether an outdated server is closed between transactions even in session mode'),
  shared_listen: field('sharedListen', onOrOff, 'on', 'Whether clients that `LISTEN` share one connection for that, and keep no server'),
  server_round_robin: field('serverRoundRobin', onOrOff, '0', 'Whether free servers are used in turn, and not the latest first'),
  dns_max_ttl: field('dnsMaxTtlMs', seconds, '15', "How long a name's addresses are remembered. Here 0 is not at all"),
  dns_nxdomain_ttl: field('dnsNxdomainTtlMs', seconds, '15', 'The same for a failed look-up'),
};

// biome-ignore format: a row a line
const PROCESS = {
  conffile: field('file', optionalText, '', 'The file that a reload reads. Empty keeps the one in use'),
  pidfile: fixed(field('pidfile', optionalText, '', 'Where the process id is written. See [Operations](operations.md)')),
  user: fixed(field('systemUser', optionalText, '', 'The system account to switch to')),
  graceful_shutdown: field('gracefulShutdown', onOrOff, ['off', 'on'], 'Whether SIGTERM waits for clients and SIGINT for servers'),
  drain_on_sigterm: field('drainOnSigterm', onOrOff, 'off', 'Whether SIGTERM begins a [drain](restarting.md#draining) instead'),
  drain_delay: field('drainDelayMs', seconds, '5', 'How long a drain still takes new clients, after `/readyz` has begun to fail. At most half of `drain_timeout` counts'),
  drain_timeout: field('drainTimeoutMs', seconds, '25', 'How long a drain may take, that delay included. Whoever is left then is disconnected'),
  restart_timeout: field('restartTimeoutMs', seconds, '0', 'How long after a [restart](restarting.md#the-old-process) the old process begins to close the clients that it still has'),
  logfile: field('logfile', optionalText, '', 'Where the log is written too'),
  log_format: field('logFormat', values.oneOf(['text', 'json']), 'text', '`text` or `json`'),
  verbose: field('verbose', count, '0', 'Above 0, debugging detail is logged'),
  log_connections: field('logConnections', onOrOff, ['0', '1'], 'Whether logins are logged'),
  log_disconnections: field('logDisconnections', onOrOff, ['0', '1'], 'Whether disconnections are, with the reason'),
  log_pooler_errors: field('logPoolerErrors', onOrOff, '1', 'Whether the errors that the pooler sends to clients are'),
  log_stats: field('logStats', onOrOff, ['0', '1'], 'Whether statistics are, once a period'),
  stats_period: field('statsPeriodMs', values.period, '60', "That period, which is also that of the console's averages. Here 0 is 1"),
};

/** With PgBouncer's defaults, which ask for nothing and so get no warning. */
// biome-ignore format: a list
const WITHOUT_EFFECT = {
  server_reset_query_always: '0', autodb_idle_timeout: '3600', suspend_timeout: '10',
  syslog: '0', syslog_ident: 'pgbouncer', syslog_facility: 'daemon', service_name: 'pgbouncer', job_name: 'pgbouncer',
  dns_zone_check_period: '0', resolv_conf: '', pkt_buf: '4096', sbuf_loopcnt: '5',
  tcp_defer_accept: '1', tcp_socket_buffer: '0',
};

const UNUSED: Record<string, Setting<never>> = Object.fromEntries(
  Object.entries(WITHOUT_EFFECT).map(([key, value]) => [key, text(key, value)]),
);

export const SUBJECTS = {
  Listening: LISTENING,
  Logins: LOGINS,
  Pools: POOLS,
  Clients: CLIENTS,
  Servers: SERVERS,
  TLS: TLS_SETTINGS,
  'The process and its log': PROCESS,
};

export const SETTINGS: ReadonlyMap<string, Setting> = new Map(
  [...Object.values(SUBJECTS), UNUSED].flatMap((rows) => Object.entries<Setting>(rows)),
);

type FieldOf<Rows> = Rows extends Record<string, Setting<infer Field>> ? Field : never;

/** The fields that the table fills. The compiler makes general.ts fill the rest. */
export type TableField = FieldOf<(typeof SUBJECTS)[Exclude<keyof typeof SUBJECTS, 'TLS'>]>;
