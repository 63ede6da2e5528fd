/** The pooler's configuration, checked and with every default filled in. A time of 0 means no limit. */

import type { SecureVersion } from 'node:tls';
import type { AccessRules } from '../auth/hba.js';
import type { LdapOptions } from '../auth/ldap.js';
import type { Network } from '../auth/network.js';
import type { Entry } from './ini.js';

export type PoolMode = 'session' | 'transaction' | 'statement';
export type FactsSource = 'auto' | 'module' | 'probe';
export const READ_CONSISTENCIES = ['session', 'pool', 'cluster', 'eventual', 'primary'] as const;
export type ReadConsistency = (typeof READ_CONSISTENCIES)[number];
export type AuthType = 'trust' | 'any' | 'plain' | 'md5' | 'scram-sha-256' | 'cert' | 'peer' | 'ldap' | 'hba';
export type SslMode = 'disable' | 'allow' | 'prefer' | 'require' | 'verify-ca' | 'verify-full';

/** The name under which a pooler serves its console. */
export const CONSOLE_DATABASE = 'pgbouncer';

export interface Address {
  /** A host name, an address, or the directory of a Unix socket. */
  readonly host: string;
  readonly port: number;
}

/** When reads go to replicas. */
export interface ReplicaPolicy {
  readonly readConsistency: ReadConsistency;
  /** Here 0 means that a read does not wait. */
  readonly waitTimeoutMs: number;
  readonly maxLagMs: number;
  readonly readOnlyTransactions: boolean;
}

/** One side's TLS. Keys and certificates are PEM text, which was checked when it was read. */
export interface TlsConfig {
  readonly mode: SslMode;
  readonly key?: string | undefined;
  readonly cert?: string | undefined;
  readonly ca?: string | undefined;
  readonly minVersion: SecureVersion;
  readonly maxVersion: SecureVersion;
  /** As Node takes them. Undefined is its default. */
  readonly ciphers?: string | undefined;
  readonly ecdhCurve?: string | undefined;
  readonly dhparam?: string | undefined;
}

/** What ends a client's connection. A user may have its own. */
export interface Timeouts {
  readonly queryTimeoutMs: number;
  readonly idleTransactionTimeoutMs: number;
  readonly transactionTimeoutMs: number;
  readonly clientIdleTimeoutMs: number;
}

/** How to ask a database for the secret of a user who is not in auth_file. A database may have its own. */
export interface UserLookup {
  readonly authUser: string | undefined;
  readonly authQuery: string;
  readonly authDbname: string | undefined;
}

export interface PeerConfig extends Address {
  /** The most cancel requests that may be on their way to it. */
  readonly poolSize: number | undefined;
}

/** Where one of its fields is undefined, the general setting holds. */
export interface DatabaseConfig extends Partial<UserLookup> {
  /** A host name, an address, or the directory of a Unix socket. */
  readonly host: string;
  readonly port: number;
  /** The database on the server. Undefined means the name that the client asked for. */
  readonly dbname: string | undefined;
  /** The user that all clients become on the server. Undefined means each client's own. */
  readonly user: string | undefined;
  readonly password: string | undefined;
  /** A line has at most one of these two and `password`. */
  readonly passwordCommand?: readonly string[] | undefined;
  readonly passwordFile?: string | undefined;
  readonly serverPasswordRefreshMs?: number | undefined;
  /** In place of a password. It is of use once a client has logged in against the same. */
  readonly verifier?: string | undefined;
  readonly poolSize: number | undefined;
  readonly poolMode: PoolMode | undefined;
  readonly sharedPipelines?: boolean | undefined;
  readonly lazyTransactions?: boolean | undefined;
  readonly replicas?: readonly Address[];
  readonly replicaPolicy?: Partial<ReplicaPolicy>;
  /** Present if several were listed. `host` is then the first. */
  readonly hosts?: readonly string[] | undefined;
  readonly loadBalanceHosts?: 'round-robin' | 'disable' | undefined;
  readonly minPoolSize?: number | undefined;
  readonly reservePoolSize?: number | undefined;
  readonly maxConnections?: number | undefined;
  readonly maxClientConnections?: number | undefined;
  readonly serverLifetimeMs?: number | undefined;
  readonly queryWaitTimeoutMs?: number | undefined;
  readonly connectQuery?: string | undefined;
  /** Start-up parameters for its server connections, such as client_encoding and timezone. */
  readonly parameters: ReadonlyMap<string, string>;
}

/** Whom a share or a cap on servers is for. */
export type Sharer = { readonly user: string } | { readonly application: string };

export interface SharingConfig {
  /** In one database, on one host. 0 is no limit. */
  readonly maxServers?: number | undefined;
  readonly share?: number | undefined;
}

export interface UserConfig extends Partial<Timeouts>, SharingConfig {
  readonly queryWaitTimeoutMs?: number | undefined;
  readonly lazyTransactions?: boolean | undefined;
  readonly reservePoolSize?: number | undefined;
  readonly maxConnections?: number | undefined;
  readonly maxClientConnections?: number | undefined;
  readonly poolSize: number | undefined;
  readonly poolMode: PoolMode | undefined;
}

export type Variables = Readonly<Record<string, string>>;

/** What a configuration is read from. Without a file or a URL, the variables give the URL. */
export interface Source {
  readonly file?: string | undefined;
  readonly url?: string | undefined;
  /** These win over the file or the URL. */
  readonly variables: Variables;
  /** These win over the variables. */
  readonly flags: readonly Entry[];
}

/** What a program that makes its own configuration must give. */
interface BasicConfig {
  /** Host names or addresses; '*' is every address. Empty means no TCP. */
  readonly listenAddresses: readonly string[];
  /** 0 lets the system choose. */
  readonly listenPort: number;
  readonly unixSocketDir: string | undefined;
  readonly authType: AuthType;
  /** User name to password, MD5 hash or SCRAM verifier. */
  readonly secrets: ReadonlyMap<string, string>;
  readonly poolMode: PoolMode;
  readonly sessionFacts: FactsSource;
  /** Whether the plain reads of several clients may share a pipeline. */
  readonly sharedPipelines: boolean;
  readonly lazyTransactions: boolean;
  readonly replicaPolicy: ReplicaPolicy;
  readonly defaultPoolSize: number;
  readonly maxClientConn: number;
  /** How many shared statements one server connection keeps prepared. */
  readonly maxPreparedStatements: number;
  readonly queryWaitTimeoutMs: number;
  readonly clientLoginTimeoutMs: number;
  readonly serverConnectTimeoutMs: number;
  /** Here 0 means that a server is closed after its first use. */
  readonly serverLifetimeMs: number;
  readonly serverIdleTimeoutMs: number;
  /** By the name that clients ask for; '*' serves every other name. */
  readonly databases: ReadonlyMap<string, DatabaseConfig>;
  readonly users: ReadonlyMap<string, UserConfig>;
}

export interface Config extends BasicConfig, Timeouts, UserLookup {
  /** The file that it came from, and that a reload reads. */
  readonly file: string | undefined;
  /** What the command was given, which a reload reads again. */
  readonly source?: Source | undefined;
  /** Present if it came from a URL. The password may be empty. */
  readonly urlLogin?: { readonly user: string; readonly password: string } | undefined;
  /** Whose defaults it has. */
  readonly flavour: 'pgbouncer' | 'pgtether';
  /** The text of the settings that have no field: the names of files, and keys without effect. */
  readonly written: ReadonlyMap<string, string>;
  readonly transport: 'auto' | 'native' | 'node';
  readonly listenBacklog: number;
  readonly reusePort: boolean;
  readonly unixSocketMode: number;
  readonly unixSocketGroup: string | undefined;
  readonly tcpKeepalive: boolean;
  /** Undefined leaves it to the transport. In these four, 0 is the system's setting. */
  readonly tcpKeepidleMs: number | undefined;
  readonly tcpKeepintvlMs: number;
  readonly tcpKeepcnt: number;
  readonly tcpUserTimeout: number;
  readonly clientTls: TlsConfig;
  readonly serverTls: TlsConfig;
  readonly dnsMaxTtlMs: number;
  readonly dnsNxdomainTtlMs: number;
  /** Used when authType is 'hba'. */
  readonly accessRules: AccessRules;
  readonly scramIterations: number;
  /** Used when authType is 'ldap'. */
  readonly ldap: LdapOptions | undefined;
  /** PEM text. */
  readonly ldapCa?: string | undefined;
  /** Those whose connections begin with a PROXY header. */
  readonly proxyNetworks: readonly Network[];
  /** The program and its arguments. */
  readonly serverPasswordCommand: readonly string[] | undefined;
  readonly serverPasswordFile: string | undefined;
  readonly serverPasswordRefreshMs: number;

  readonly minPoolSize: number;
  readonly reservePoolSize: number;
  /** Here 0 means that the reserve is not used. */
  readonly reservePoolTimeoutMs: number;
  /** For these four, 0 is no limit. */
  readonly maxDbConnections: number;
  readonly maxDbClientConnections: number;
  readonly maxUserConnections: number;
  readonly maxUserClientConnections: number;
  readonly fairSharing: boolean;
  /** By application_name. */
  readonly applications: ReadonlyMap<string, SharingConfig>;
  readonly serverRoundRobin: boolean;
  /** Whether clients that LISTEN share one connection for that. */
  readonly sharedListen: boolean;
  /** Set for an application that is known to call currval or lastval. */
  readonly sequenceLingerMs: number | undefined;
  /** It may be empty. */
  readonly serverResetQuery: string;
  /** Undefined turns checks off. The empty query is a check like any other. */
  readonly serverCheckQuery: string | undefined;
  /** Here 0 means always. */
  readonly serverCheckDelayMs: number;
  readonly serverFastClose: boolean;
  /** Here 0 means that the next client tries again. */
  readonly serverLoginRetryMs: number;
  /** Here 0 means that clients do not wait. */
  readonly serverRestartWaitMs: number;
  /** Here 0 means that an empty pool goes at once. */
  readonly poolIdleTimeoutMs: number;
  readonly loginNotifyMessage: string | undefined;
  readonly queryWaitNotifyMs: number;
  readonly cancelWaitTimeoutMs: number;

  /** Both in lower case. */
  readonly ignoreStartupParameters: readonly string[];
  readonly trackExtraParameters: readonly string[];
  readonly applicationNameAddHost: boolean;
  readonly disablePqexec: boolean;
  readonly maxPacketSize: number;
  /** 0 is none. */
  readonly peerId: number;
  readonly peers: ReadonlyMap<number, PeerConfig>;

  readonly logfile: string | undefined;
  readonly logFormat: 'text' | 'json';
  readonly verbose: number;
  readonly logConnections: boolean;
  readonly logDisconnections: boolean;
  readonly logPoolerErrors: boolean;
  readonly logStats: boolean;
  readonly statsPeriodMs: number;
  readonly pidfile: string | undefined;
  /** The system account to switch to. */
  readonly systemUser: string | undefined;
  /** Whether SIGTERM waits for clients and SIGINT for servers. Otherwise both end the pooler at once. */
  readonly gracefulShutdown: boolean;
  readonly drainOnSigterm: boolean;
  /** Both count from the start of a drain. */
  readonly drainDelayMs: number;
  readonly drainTimeoutMs: number;
  readonly restartTimeoutMs: number;

  readonly workers: number;
  /** Undefined turns HTTP off, and 0 lets the system choose. */
  readonly httpPort: number | undefined;
  readonly httpAddresses: readonly string[];
  readonly adminUsers: readonly string[];
  readonly statsUsers: readonly string[];
}

/** What is left out has its default. */
export type GivenConfig = BasicConfig & Partial<Config>;

export function formatAddress({ host, port }: Address): string {
  return host.includes(':') ? `[${host}]:${port}` : `${host}:${port}`;
}

export function looksUpUsers(config: Config): boolean {
  return [config, ...config.databases.values()].some(({ authUser }) => authUser !== undefined);
}

/** Whether any password opens the dashboard. */
export function hasDashboardUser({ secrets, statsUsers, adminUsers }: Config): boolean {
  return [...statsUsers, ...adminUsers].some((user) => Boolean(secrets.get(user)));
}
