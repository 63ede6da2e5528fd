/** Every SHOW by its name, and the small tables about the process as a whole. */

import { PARAMETERS, versionLine } from './identity.js';
import { DATABASES, databaseRows, USERS, userRows } from './name-tables.js';
import { GROUPS, POOLS, poolRows, REPLICAS } from './pool-tables.js';
import { ACTIVE_SOCKETS, ACTIVITY, CLIENTS, PINS, SERVERS, SOCKETS } from './socket-tables.js';
import { survey } from './survey.js';
import { int4, int8, sum, type Table, table, text, type View } from './table.js';
import { LAZY, STATEMENTS, STATS, STATS_AVERAGES, STATS_TOTALS, TOTALS } from './traffic-tables.js';

const KIB = 1024;

function yesOrNo(truth: boolean): string {
  return truth ? 'yes' : 'no';
}

const CONFIG = table(
  // Workers load this file for its columns, and have no use for the code that reads settings.
  async ({ controls }: View) => (await import('../../config/changes.js')).listSettings(controls.config),
  [
    text('key', (setting) => setting.key),
    text('value', (setting) => setting.value),
    text('default', (setting) => setting.default),
    text('changeable', (setting) => yesOrNo(setting.changeable)),
  ],
);

const PEERS = table(
  ({ controls }: View) =>
    Array.from(controls.config.peers, ([id, peer]) => ({
      id,
      ...peer,
      poolSize: peer.poolSize ?? controls.config.defaultPoolSize,
    })),
  [
    int4('peer_id', (peer) => peer.id),
    text('host', (peer) => peer.host),
    int4('port', (peer) => peer.port),
    int4('pool_size', (peer) => peer.poolSize),
  ],
);

const PEER_POOLS = table(
  async ({ controls }: View) => {
    const { cancelsToPeers } = await controls.usage();
    return Array.from(controls.config.peers.keys(), (id) => {
      const cancels = cancelsToPeers.filter(({ peerId }) => peerId === id);
      const waiting = cancels.filter((cancel) => cancel.waiting).length;
      return { id, active: cancels.length - waiting, waiting };
    });
  },
  [
    int4('peer_id', (peer) => peer.id),
    int4('cl_active_cancel_req', (peer) => peer.active),
    int4('cl_waiting_cancel_req', (peer) => peer.waiting),
    int4('sv_active_cancel', (peer) => peer.active),
    int4('sv_login', () => 0),
  ],
);

async function lists(view: View): Promise<[string, number][]> {
  const all = await survey(view);
  const { config, usage, servers } = all;
  return Object.entries({
    databases: databaseRows(all).length,
    users: userRows(all).length,
    peers: config.peers.size,
    pools: poolRows(all).length,
    peer_pools: config.peers.size,
    free_clients: 0,
    used_clients: sum(usage.clients, ({ count }) => count) + usage.loggingIn,
    login_clients: usage.loggingIn,
    free_servers: 0,
    used_servers: servers.length,
    dns_names: new Set(usage.dnsHosts.map(({ name }) => name)).size,
    dns_zones: 0,
    dns_queries: 0,
    dns_pending: 0,
  });
}

const LISTS = table(lists, [text('list', ([name]) => name), int4('items', ([, count]) => count)]);

/** One row, for all threads. Nothing is allocated from slabs here, so an item is a kibibyte. */
const MEM = table(
  () => [process.memoryUsage.rss()],
  [
    text('name', () => 'resident'),
    int4('size', () => KIB),
    int4('used', (bytes) => bytes / KIB),
    int4('free', () => 0),
    int4('memtotal', (bytes) => bytes),
  ],
);

/** Each worker has its own cache. The entry that was looked up last is shown. */
const DNS_HOSTS = table(
  async ({ controls }: View) => {
    const oldestFirst = (await controls.usage()).dnsHosts.toSorted((one, other) => one.ttlMs - other.ttlMs);
    return [...new Map(oldestFirst.map((host) => [host.name, host])).values()];
  },
  [
    text('hostname', (host) => host.name),
    int8('ttl', (host) => host.ttlMs / 1000),
    text('addrs', (host) => host.addresses.join(',')),
  ],
);

/** No zone is watched. */
const DNS_ZONES: Table = {
  columns: [
    { name: 'zonename', type: 'text' },
    { name: 'serial', type: 'int8' },
    { name: 'count', type: 'int4' },
  ],
  rows: async () => [],
};

const STATE = table(
  ({ controls: { adminState } }: View) =>
    Object.entries({ active: !adminState.allPaused, paused: adminState.allPaused, suspended: false }),
  [text('key', ([key]) => key), text('value', ([, truth]) => yesOrNo(truth))],
);

function oneValue(name: string, read: () => string): Table {
  return table(() => [read()], [text(name, (value) => value)]);
}

export const TABLES: ReadonlyMap<string, Table> = new Map(
  Object.entries({
    config: CONFIG,
    databases: DATABASES,
    users: USERS,
    pools: POOLS,
    peers: PEERS,
    peer_pools: PEER_POOLS,
    clients: CLIENTS,
    servers: SERVERS,
    sockets: SOCKETS,
    active_sockets: ACTIVE_SOCKETS,
    lists: LISTS,
    mem: MEM,
    stats: STATS,
    stats_totals: STATS_TOTALS,
    stats_averages: STATS_AVERAGES,
    totals: TOTALS,
    dns_hosts: DNS_HOSTS,
    dns_zones: DNS_ZONES,
    state: STATE,
    version: oneValue('version', versionLine),
    activity: ACTIVITY,
    groups: GROUPS,
    pins: PINS,
    replicas: REPLICAS,
    statements: STATEMENTS,
    lazy: LAZY,
  }),
);

/** What drivers ask a server on connecting. */
const DRIVER_TABLES: ReadonlyMap<string, Table> = new Map(
  Object.entries({ ...PARAMETERS, default_transaction_isolation: 'read committed' }).map(([name, value]) => [
    name.toLowerCase(),
    oneValue(name.toLowerCase(), () => value),
  ]),
);

/** Names are in lower case. */
export function tableNamed(name: string): Table | undefined {
  return TABLES.get(name) ?? DRIVER_TABLES.get(name);
}

export function isDriverSetting(key: string): boolean {
  return (
    DRIVER_TABLES.has(key) ||
    [
      'application_name',
      'extra_float_digits',
      'intervalstyle',
      'client_min_messages',
      'search_path',
      'statement_timeout',
      'bytea_output',
    ].includes(key)
  );
}
