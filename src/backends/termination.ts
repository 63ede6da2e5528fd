/**
 * A cancel stops one statement, and the backend goes on to those that were sent behind it, which may commit before the next
 * cancel comes. So a killed backend that has such statements is terminated, from a connection that is opened for that.
 */

import { type Pool, poolOf } from '../pool/pool.js';
import { query } from '../server/internal-query.js';
import { pidOf, placeOf } from '../server/pid.js';
import type { Server } from '../server/server.js';
import { ServerSet, type ServerSetListener } from '../server/server-set.js';
import { Settings } from '../session/settings.js';
import type { ErrorResponse } from '../wire/error-response.js';

const PARAMETERS = Settings.of([['application_name', 'pgtether kill']]);
/** After this long, cancels are all that is left. */
const TIMEOUT_MS = 2_000;

/** To be called just before killed servers are closed. Their cancels are put off until it resolves. */
export async function terminatePipelines(servers: readonly Server[]): Promise<void> {
  const byHost = new Map<string, [Server, ...Server[]]>();
  for (const server of servers) {
    const { database, user } = server.home.spec.destination;
    if (server.home.spec.standby || !server.pending.pipelined) continue;
    const key = [placeOf(server), database, user].join('\0');
    byHost.set(key, [server, ...(byHost.get(key) ?? [])]);
  }
  await Promise.all(
    Array.from(byHost.values(), (targets) => new Promise<void>((done) => new Termination(targets, done))),
  );
}

/** Of backends that one role has on one host. */
class Termination implements ServerSetListener {
  private readonly pool: Pool;
  private readonly servers: ServerSet;
  private finished = false;

  constructor(
    private readonly targets: readonly [Server, ...Server[]],
    private readonly done: () => void,
  ) {
    const [first] = targets;
    this.pool = poolOf(first);
    const { runtime, servers } = this.pool;
    const destination = { ...servers.destination, connectQuery: undefined };
    for (const target of targets) target.cancelsUnderWay++;
    this.servers = new ServerSet(runtime, destination, this, { sessionFacts: 'probe' });
    this.servers.credentials = servers.credentials;
    this.servers.add(PARAMETERS, first.loginResult.route);
    runtime.schedule(TIMEOUT_MS, () => this.finish('it took too long'));
  }

  vet(_server: Server, accept: () => void): void {
    accept();
  }

  onServerReady(server: Server): void {
    const nowMs = this.pool.runtime.now();
    const conditions = this.targets.map((target) => conditionFor(target, nowMs));
    const sql = `SELECT pg_catalog.pg_terminate_backend(pid) FROM pg_catalog.pg_stat_activity
      WHERE usename OPERATOR(pg_catalog.=) session_user AND (${conditions.join(' OR ')})`;
    query(server, sql, ({ error }) => {
      server.close('unneeded', 'it has terminated killed backends');
      this.finish(error?.message);
    });
  }

  onServerRefused(_login: Settings, error: ErrorResponse): void {
    this.finish(error.message);
  }

  private finish(cause: string | undefined): void {
    const { runtime, servers } = this.pool;
    if (this.finished) return;
    this.finished = true;
    if (cause !== undefined)
      runtime.log.warn({ ...servers.logFields(), cause }, 'could not terminate killed backends');
    for (const target of this.targets) target.cancelsUnderWay--;
    this.servers.dropAll('it is no longer needed');
    this.done();
  }
}

/** A load balancer may lead to another host, where the process id is a stranger's. So the backend must be of the right age. */
function conditionFor(target: Server, nowMs: number): string {
  const ago = (ms: number): string =>
    `(pg_catalog.now() OPERATOR(pg_catalog.-) '${Math.floor(ms)} ms'::pg_catalog.interval)`;
  return `(pid OPERATOR(pg_catalog.=) ${pidOf(target)}
    AND backend_start OPERATOR(pg_catalog.<=) ${ago(nowMs - target.openedAtMs)}
    AND backend_start OPERATOR(pg_catalog.>=) ${ago(nowMs - target.loginResult.startedAtMs + TIMEOUT_MS)})`;
}
