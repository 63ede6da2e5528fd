/** The tables of databases and users. */

import type { DatabaseConfig, UserConfig } from '../../config/config.js';
import { entryOf } from '../../pool/pool-spec.js';
import { balancing, CONSOLE, countConsoles, type Survey, survey } from './survey.js';
import { type Field, indexBy, int4, sum, table, text, type View } from './table.js';

/** A database or a user. */
interface Named<Entry> extends Pick<Survey, 'config' | 'adminState'> {
  readonly name: string;
  readonly entry: Partial<Entry>;
  readonly servers: number;
  readonly clients: number;
}

function named<Entry>(
  { config, adminState, servers, usage }: Survey,
  key: 'database' | 'user',
  entries: readonly (readonly [name: string, entry: Partial<Entry>])[],
): Named<Entry>[] {
  const serversOf = indexBy(servers, (server) => server[key]);
  const clientsOf = indexBy(usage.clients, (clients) => clients[key]);
  return entries.map(([name, entry]) => ({
    config,
    adminState,
    name,
    entry,
    servers: serversOf(name).length,
    clients: sum(clientsOf(name), ({ count }) => count),
  }));
}

const CONSOLE_ENTRY: Partial<DatabaseConfig> = {
  poolSize: 0,
  minPoolSize: 0,
  reservePoolSize: 0,
  serverLifetimeMs: 0,
  poolMode: 'statement',
  maxConnections: 0,
  maxClientConnections: 0,
};

/** A name that `*` serves has a row while it has a pool, or is paused or disabled. */
export function databaseRows(all: Survey): Named<DatabaseConfig>[] {
  const { config, adminState, pools } = all;
  const inUse = [...pools.map(({ database }) => database), ...adminState.paused, ...adminState.disabled];
  const entries = [...new Set([...config.databases.keys(), ...inUse, CONSOLE])].sort().flatMap((name) => {
    const entry = name === CONSOLE ? { ...CONSOLE_ENTRY, port: config.listenPort } : entryOf(config, name);
    return name === '*' || entry === undefined ? [] : [[name, entry] as const];
  });
  return named<DatabaseConfig>(all, 'database', entries).map((row) =>
    row.name === CONSOLE ? { ...row, clients: countConsoles(all) } : row,
  );
}

function reserve(name: string): Field<Named<DatabaseConfig>> {
  return int4(name, ({ entry, config }) => entry.reservePoolSize ?? config.reservePoolSize);
}

export const DATABASES = table(
  async (view: View) => databaseRows(await survey(view)),
  [
    text('name', ({ name }) => name),
    text('host', ({ entry }) => entry.hosts?.join(',') ?? entry.host),
    int4('port', ({ entry }) => entry.port),
    text('database', ({ entry, name }) => entry.dbname ?? name),
    text('force_user', ({ entry }) => entry.user),
    int4('pool_size', ({ entry, config }) => entry.poolSize ?? config.defaultPoolSize),
    int4('min_pool_size', ({ entry, config }) => entry.minPoolSize ?? config.minPoolSize),
    reserve('reserve_pool_size'),
    int4(
      'server_lifetime',
      ({ entry, config }) => (entry.serverLifetimeMs ?? config.serverLifetimeMs) / 1000,
    ),
    text('pool_mode', ({ entry }) => entry.poolMode),
    text('load_balance_hosts', ({ entry }) => balancing(entry)),
    int4('max_connections', ({ entry, config }) => entry.maxConnections ?? config.maxDbConnections),
    int4('current_connections', ({ servers }) => servers),
    int4(
      'max_client_connections',
      ({ entry, config }) => entry.maxClientConnections ?? config.maxDbClientConnections,
    ),
    int4('current_client_connections', ({ clients }) => clients),
    int4('paused', ({ adminState, name }) => adminState.paused.includes(name)),
    int4('disabled', ({ adminState, name }) => adminState.disabled.includes(name)),
    // Its name in older PgBouncers, which exporters still ask for.
    reserve('reserve_pool'),
  ],
);

export function userRows(all: Survey): Named<UserConfig>[] {
  const { config, pools, usage } = all;
  const inUse = [...pools, ...usage.clients].map(({ user }) => user);
  const names = [...new Set([...config.secrets.keys(), ...config.users.keys(), ...inUse])].sort();
  return named<UserConfig>(
    all,
    'user',
    names.map((name) => [name, config.users.get(name) ?? {}]),
  );
}

export const USERS = table(
  async (view: View) => userRows(await survey(view)),
  [
    text('name', ({ name }) => name),
    text('pool_size', ({ entry }) => entry.poolSize?.toString()),
    text('reserve_pool_size', ({ entry }) => entry.reservePoolSize?.toString()),
    text('pool_mode', ({ entry }) => entry.poolMode),
    int4('max_user_connections', ({ entry, config }) => entry.maxConnections ?? config.maxUserConnections),
    int4('current_connections', ({ servers }) => servers),
    int4(
      'max_user_client_connections',
      ({ entry, config }) => entry.maxClientConnections ?? config.maxUserClientConnections,
    ),
    int4('current_client_connections', ({ clients }) => clients),
  ],
);
