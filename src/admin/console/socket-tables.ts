/** The tables that have a row for each connection. */

import { formatAddress } from '../../config/config.js';
import type { ClientStatus, ServerStatus } from '../controls.js';
import { duration, type Field, int4, int8, overviewOf, table, text, type View } from './table.js';

type Socket = ClientStatus | ServerStatus;

function isServer(socket: Socket): socket is ServerStatus {
  return 'pid' in socket;
}

function timestamp(epochMs: number): string {
  return `${new Date(epochMs).toISOString().slice(0, 19).replace('T', ' ')} UTC`;
}

/** Scripts join `link` to `ptr`, which in PgBouncer are addresses in memory. */
function pointer(id: number | undefined): string {
  return id ? `0x${id.toString(16)}` : '';
}

/** A server that is still being connected to has only the name that it was given. */
function remoteOf(socket: Socket): { readonly host: string; readonly port: number } {
  if (socket.connection.remote !== undefined) return socket.connection.remote;
  if (!isServer(socket)) return { host: 'unix', port: 0 };
  return { host: /^[/@]/.test(socket.host) ? 'unix' : socket.host, port: socket.port };
}

const COMMON: Field<Socket>[] = [
  text('type', (socket) => (isServer(socket) ? 'S' : 'C')),
  text('user', (socket) => socket.user),
  text('database', (socket) => socket.database),
  text('replication', (socket) => socket.replication),
  text('state', (socket) => socket.state),
  text('addr', (socket) => remoteOf(socket).host),
  int4('port', (socket) => remoteOf(socket).port),
  text(
    'local_addr',
    (socket) => socket.connection.local?.host ?? (remoteOf(socket).host === 'unix' ? 'unix' : ''),
  ),
  int4('local_port', (socket) => socket.connection.local?.port ?? 0),
  text('connect_time', (socket) => timestamp(socket.connectedAt)),
  text('request_time', (socket) => timestamp(socket.requestAt)),
  ...duration<Socket>('wait', (socket) => (isServer(socket) ? 0 : socket.waitMs)),
  int4('close_needed', (socket) => isServer(socket) && socket.closeNeeded),
  text('ptr', (socket) => pointer(socket.id)),
  text('link', (socket) => pointer(socket.link)),
  int4('remote_pid', (socket) => (isServer(socket) ? socket.pid : 0)),
  text('tls', (socket) => socket.connection.tls?.description ?? ''),
  text('application_name', (socket) => socket.applicationName),
  int4('prepared_statements', (socket) => socket.preparedStatements),
  int4('id', (socket) => socket.id),
];

/** Places in PgBouncer's buffer for each socket. There is no such buffer here. */
const BUFFER: Field<Socket>[] = [
  'recv_pos',
  'pkt_pos',
  'pkt_remain',
  'send_pos',
  'send_remain',
  'pkt_avail',
  'send_avail',
].map((name) => int4(name, () => 0));

const WORKER = int4<Socket>('worker', (socket) => socket.worker);

async function sockets({ controls }: View): Promise<Socket[]> {
  return (await Promise.all([controls.clients(), controls.servers()])).flat();
}

export const CLIENTS = table<ClientStatus>(
  ({ controls }: View) => controls.clients(),
  [
    ...COMMON,
    WORKER,
    text('pins', (client) => client.pins.join(', ')),
    text('waiting_for', (client) => client.waitingFor ?? ''),
  ],
);

export const SERVERS = table<ServerStatus>(
  ({ controls }: View) => controls.servers(),
  [
    ...COMMON,
    WORKER,
    text('host', (server) => formatAddress(server)),
    text('role', (server) => server.role),
    text('facts', (server) => server.facts),
  ],
);

export const SOCKETS = table(sockets, [...COMMON, ...BUFFER, WORKER]);

export const ACTIVE_SOCKETS = table(
  async (view: View) => (await sockets(view)).filter(({ state }) => state !== 'idle' && state !== 'used'),
  [...COMMON, ...BUFFER, WORKER],
);

export const PINS = table(
  async (view: View) =>
    (await overviewOf(view)).pinned
      .flatMap((client) => client.pins.map((pin) => ({ ...client, ...pin })))
      .sort((one, other) => other.ageMs - one.ageMs),
  [
    int8('id', (pin) => pin.id),
    text('database', (pin) => pin.database),
    text('user', (pin) => pin.user),
    text('client', (pin) => pin.from),
    text('application_name', (pin) => pin.applicationName),
    text('reason', (pin) => pin.reason),
    int8('age_ms', (pin) => pin.ageMs),
    text('statement', (pin) => pin.statement),
  ],
);

export const ACTIVITY = table(
  async ({ controls }: View) => (await controls.activity()).rows,
  [
    int8('id', (client) => client.id),
    text('database', (client) => client.database),
    text('user', (client) => client.user),
    text('application_name', (client) => client.applicationName),
    text('client', (client) => client.from),
    text('state', (client) => client.state),
    text('waiting_for', (client) => client.waitingFor),
    int8('state_ms', (client) => client.stateMs),
    int8('transaction_ms', (client) => client.transactionMs),
    int8('statement_ms', (client) => client.statementMs),
    text('statement', (client) => client.statement),
    text('pins', (client) => client.pins.join(', ')),
    text('host', (client) => client.server?.host),
    text('role', (client) => client.server?.role),
    int4('pid', (client) => client.server?.pid),
  ],
);
