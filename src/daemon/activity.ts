/** What clients are doing: listed and counted on one worker, and put together for all. */

import type { ActivityReport, ClientActivity } from '../admin/status-source.js';
import { formatAddress } from '../config/config.js';
import type { ClientWork } from '../frontend/client-connection.js';
import type { Runtime } from '../io/runtime.js';
import type { Pool } from '../pool/pool.js';
import { noWork, type WorkCounts } from '../pool/pool-status.js';
import { pidOf } from '../server/pid.js';
import { clip } from '../stats/directory.js';
import { MAX_STATEMENT_BYTES } from '../stats/statement-stats.js';
import type { ClientRegistry, Entry } from './login/client-registry.js';

export function countWork({ now }: Runtime, registry: ClientRegistry): Map<Pool, WorkCounts> {
  const nowMs = now();
  const byPool = new Map<Pool, ReturnType<typeof noWork>>();
  for (const { connection } of registry) {
    const [pool, work] = [connection.pool, connection.work?.()];
    if (pool === undefined || work === undefined) continue;
    const counts = byPool.get(pool) ?? noWork();
    byPool.set(pool, counts);
    counts.states[work.state]++;
    counts.oldestTransactionMs = Math.max(counts.oldestTransactionMs, nowMs - work.transactionSinceMs || 0);
  }
  return byPool;
}

export function listActivity(runtime: Runtime, registry: ClientRegistry, limit: number): ActivityReport {
  const nowMs = runtime.now();
  const all = [...registry].flatMap((entry) => {
    const work = entry.connection.work?.();
    if (work === undefined) return [];
    const transactionMs = Number.isNaN(work.transactionSinceMs) ? undefined : nowMs - work.transactionSinceMs;
    return { entry, work, state: work.state, stateMs: nowMs - work.sinceMs, transactionMs };
  });
  const rows = foremost(all, limit).map(({ entry, work, ...ages }) => ({
    ...ages,
    ...describe(entry, work),
    worker: runtime.counterTable.worker,
    statementMs: ages.state === 'active' || ages.state === 'waiting' ? ages.stateMs : undefined,
  }));
  return { rows, total: all.length };
}

export function mergeActivity(reports: readonly ActivityReport[], limit: number): ActivityReport {
  return {
    rows: foremost(
      reports.flatMap(({ rows }) => rows),
      limit,
    ),
    total: reports.reduce((sum, { total }) => sum + total, 0),
  };
}

type Ages = Pick<ClientActivity, 'state' | 'stateMs' | 'transactionMs'>;

function foremost<Row extends Ages>(rows: readonly Row[], limit: number): Row[] {
  const ageOf = ({ stateMs, transactionMs = 0 }: Row): number => Math.max(stateMs, transactionMs);
  const sorted = rows.toSorted((one, other) => ageOf(other) - ageOf(one));
  return [false, true].flatMap((waiting) =>
    sorted.filter(({ state }) => (state === 'waiting') === waiting).slice(0, limit),
  );
}

function describe(
  { id, database, user, from, connection }: Entry,
  { server, statement }: ClientWork,
): Omit<ClientActivity, keyof Ages | 'worker' | 'statementMs'> {
  const { applicationName = '', waitingFor = '' } = connection.activity();
  const text = statement()?.describe();
  return {
    id,
    database,
    user,
    poolUser: connection.pool?.spec.destination.user ?? user,
    applicationName,
    from,
    waitingFor: server === connection.server ? waitingFor : '',
    statement: text && clip(text, MAX_STATEMENT_BYTES),
    pins: (connection.pins ?? []).map(({ reason }) => reason),
    server: server && {
      host: formatAddress(server.loginResult.route),
      role: server.home.spec.standby ? 'replica' : 'primary',
      pid: pidOf(server),
    },
  };
}
