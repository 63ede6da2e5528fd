/** One worker's clients and servers, as the console and the dashboard show them. */

import type { ClientStatus, ServerStatus, Usage } from '../admin/controls.js';
import type { PinnedClient } from '../admin/status-source.js';
import type { Replication } from '../frontend/client-connection.js';
import type { Runtime } from '../io/runtime.js';
import type { Pool } from '../pool/pool.js';
import type { ServerLogin } from '../server/login.js';
import { pidOf } from '../server/pid.js';
import { Server } from '../server/server.js';
import type { Settings } from '../session/settings.js';
import { toText } from '../wire/protocol.js';
import type { ClientRegistry, Entry } from './login/client-registry.js';

export function listClients(runtime: Runtime, registry: ClientRegistry): ClientStatus[] {
  const [nowMs, epochMs] = [runtime.now(), Date.now() - runtime.now()];
  return Array.from(registry, ({ id, database, user, replication, connection, connectedAtMs }) => {
    const { state, requestAtMs, waitingSinceMs = nowMs, serverId, ...rest } = connection.activity();
    return {
      id,
      worker: runtime.counterTable.worker,
      database,
      user,
      replication,
      connection: connection.channel.describe(),
      connectedAt: epochMs + connectedAtMs,
      requestAt: epochMs + Math.max(requestAtMs, connectedAtMs),
      link: serverId,
      applicationName: rest.applicationName ?? '',
      preparedStatements: rest.preparedStatements ?? 0,
      state,
      waitMs: nowMs - waitingSinceMs,
      waitingFor: rest.waitingFor,
      pins: (connection.pins ?? []).map(({ reason }) => reason),
    };
  });
}

export function listPinned(runtime: Runtime, registry: ClientRegistry): PinnedClient[] {
  const nowMs = runtime.now();
  return [...registry]
    .filter(({ connection }) => connection.pins?.length)
    .map(({ id, database, user, from, connection }) => ({
      id,
      database,
      user,
      from,
      applicationName: connection.activity().applicationName ?? '',
      pins: (connection.pins ?? []).map(({ reason, sinceMs, statement }) => ({
        reason,
        ageMs: nowMs - sinceMs,
        statement,
      })),
    }));
}

export function countClients(registry: Iterable<Entry>): Usage['clients'] {
  const counts = new Map<string, { database: string; user: string; count: number }>();
  for (const { database, user } of registry) {
    const key = `${database}\0${user}`;
    counts.set(key, { database, user, count: (counts.get(key)?.count ?? 0) + 1 });
  }
  return [...counts.values()];
}

export function listServers(pool: Pool): ServerStatus[] {
  const members = [pool.servers, ...pool.listenConnections.sets].flatMap(({ opening, open }) => [
    ...opening,
    ...open,
  ]);
  return members.map((member) => describeServer(pool, member));
}

function describeServer(pool: Pool, member: Server | ServerLogin): ServerStatus {
  const { runtime, spec } = pool;
  const epochMs = Date.now() - runtime.now();
  const server = member instanceof Server ? member : undefined;
  const [route, openedAtMs] =
    member instanceof Server
      ? [member.loginResult.route, member.openedAtMs]
      : [member.route, member.startedAtMs];
  return {
    id: server?.id ?? 0,
    worker: runtime.counterTable.worker,
    database: spec.database,
    user: spec.destination.user,
    replication: replicationOf(member.login),
    connection: member.channel.describe(),
    connectedAt: epochMs + openedAtMs,
    requestAt: epochMs + Math.max(openedAtMs, server?.idleSinceMs ?? 0, server?.stopwatch.sinceMs ?? 0),
    link: server?.user?.clientId,
    applicationName: server?.user ? toText(server.reported.get('application_name') ?? '') : '',
    preparedStatements: (server?.statements.shared.size ?? 0) + (server?.statements.clientNamed.size ?? 0),
    state: server === undefined || pool.servers.opening.has(server) ? 'new' : stateOf(pool, server),
    host: route.host,
    port: route.port,
    role: spec.standby ? 'replica' : 'primary',
    pid: server === undefined ? 0 : pidOf(server),
    closeNeeded: server?.closeNeeded ?? member.stale,
    cancelsUnderWay: server?.cancelsUnderWay ?? 0,
    facts: server && (server.facts === undefined ? 'probe' : 'module'),
  };
}

function stateOf({ idle, nowMs, runtime: { config } }: Pool, server: Server): ServerStatus['state'] {
  if (server.cancelsUnderWay > 0 && server.pending.empty) return 'being_canceled';
  if (server.user !== undefined) return 'active';
  if (!idle.has(server)) return 'tested';
  return config.serverCheckQuery !== undefined && nowMs - server.idleSinceMs >= config.serverCheckDelayMs
    ? 'used'
    : 'idle';
}

function replicationOf(login: Settings): Replication {
  const value = login.get('replication');
  return value === undefined ? 'none' : value === 'database' ? 'logical' : 'physical';
}
