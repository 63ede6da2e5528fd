/** What the configuration says of one pool. */

import type { Address, Config, DatabaseConfig, PoolMode, ReplicaPolicy } from '../config/config.js';
import type { Destination } from '../server/destination.js';
import { MAX_NAME_BYTES } from '../wire/protocol.js';

/** What a reload changes in a running pool. A cap of 0 is none. */
export interface PoolLimits {
  /** Infinite where the setting is 0. */
  size: number;
  minSize: number;
  reserveSize: number;
  databaseCap: number;
  userCap: number;
  serverLifetimeMs: number;
}

/** A change to anything but its limits takes a new pool. */
export interface PoolSpec {
  /** The name that clients ask for. */
  readonly database: string;
  /** Whether the clients of all users share it. */
  readonly forcedUser: boolean;
  readonly destination: Destination;
  readonly mode: PoolMode;
  readonly sharedPipelines: boolean;
  readonly lazyTransactions: boolean;
  readonly replicas: readonly Address[];
  readonly replicaPolicy: ReplicaPolicy;
  /** Whether this is the pool of a replica, which only lends its servers to the clients of another pool. */
  readonly standby: boolean;
  readonly limits: PoolLimits;
}

export function entryOf({ databases }: Config, database: string): DatabaseConfig | undefined {
  // A server would cut a longer name, and so open a database that rules and limits know by another.
  const fits = Buffer.byteLength(database) <= MAX_NAME_BYTES;
  return databases.get(database) ?? (fits ? databases.get('*') : undefined);
}

/** `user` is the client's. */
export function specOf(config: Config, entry: DatabaseConfig, database: string, user: string): PoolSpec {
  const serverUser = entry.user ?? user;
  const userEntry = config.users.get(serverUser);
  return {
    database,
    forcedUser: entry.user !== undefined,
    destination: {
      address: { host: entry.host, port: entry.port },
      hosts: entry.hosts,
      sticky: entry.loadBalanceHosts === 'disable',
      database: entry.dbname ?? database,
      user: serverUser,
      parameters: entry.parameters,
      connectQuery: entry.connectQuery,
    },
    mode: userEntry?.poolMode ?? entry.poolMode ?? config.poolMode,
    sharedPipelines: entry.sharedPipelines ?? config.sharedPipelines,
    lazyTransactions: userEntry?.lazyTransactions ?? entry.lazyTransactions ?? config.lazyTransactions,
    replicas: entry.replicas ?? [],
    replicaPolicy: { ...config.replicaPolicy, ...entry.replicaPolicy },
    standby: false,
    limits: {
      size: (userEntry?.poolSize ?? entry.poolSize ?? config.defaultPoolSize) || Number.POSITIVE_INFINITY,
      minSize: entry.minPoolSize ?? config.minPoolSize,
      reserveSize: userEntry?.reservePoolSize ?? entry.reservePoolSize ?? config.reservePoolSize,
      databaseCap: entry.maxConnections ?? config.maxDbConnections,
      userCap: userEntry?.maxConnections ?? config.maxUserConnections,
      serverLifetimeMs: entry.serverLifetimeMs ?? config.serverLifetimeMs,
    },
  };
}

/** `user` is the client's, if a client is waiting. 0 is no limit. */
export function waitTimeoutOf(
  config: Config,
  { database, destination }: PoolSpec,
  user = destination.user,
): number {
  return (
    config.users.get(user)?.queryWaitTimeoutMs ??
    entryOf(config, database)?.queryWaitTimeoutMs ??
    config.queryWaitTimeoutMs
  );
}

/** Each host has its own caps. Whichever is the primary has the same key. */
export function hostKeyOf({ standby, destination: { address } }: PoolSpec): string {
  return standby ? `${address.host}:${address.port}` : '';
}
