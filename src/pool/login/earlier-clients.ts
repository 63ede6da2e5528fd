/**
 * What becomes of a client when logins no longer give what its own did.
 *
 * It uses the servers of its generation while they will do. Then it joins the current one, with the defaults that it had
 * as further start-up parameters. If that cannot give it what it had, it is disconnected.
 */

import { type Candidate, suits } from '../../server/history.js';
import type { Server } from '../../server/server.js';
import { carryover, interchangeable } from '../../session/generation.js';
import type { Session } from '../../session/session.js';
import { foldName } from '../../sql/setting-names.js';
import { ErrorResponse, SqlState } from '../../wire/error-response.js';
import type { Frame } from '../../wire/frame.js';
import type { PoolCore } from '../pool-core.js';
import type { Logins } from './logins.js';

interface Pool extends PoolCore {
  readonly logins: Logins;
}

/** For a client that needs a server. Returns the error, if it can have none. */
export function catchUp(pool: Pool, client: Candidate & { session: Session }): ErrorResponse | undefined {
  const { logins, servers, idle, spec } = pool;
  const { session } = client;
  const [from, to] = [session.generation, logins.current];
  if (from === undefined || to === undefined) return undefined;
  if (interchangeable(from, to)) {
    session.generation = to;
    return undefined;
  }

  const way = carryover(from, to, givenBy(session, pool));
  const own = [...servers.open].filter((server) => !server.closeNeeded && suits(server, client));
  if ('refusal' in way) return own.length > 0 ? undefined : outdated(way.refusal);
  // Only the current generation is sure of servers on replicas.
  const convenient = spec.replicas.length === 0 && own.some((server) => idle.has(server));
  if (convenient || (own.length > 0 && (!way.exact || logins.inDoubt))) return undefined;
  session.carryOver(to, way.parameters, way.undefinedNames);
  return undefined;
}

/** Whether the session has something that only servers which are open now can give it. */
export function needsOwnServers(pool: Pool, session: Session): boolean {
  const [from, to] = [session.generation, pool.logins.current];
  if (from === undefined || to === undefined || interchangeable(from, to)) return false;
  const way = carryover(from, to, givenBy(session, pool));
  if (!('refusal' in way) && way.exact) return false;
  return [...pool.servers.open].some(({ generation }) => interchangeable(from, generation));
}

function givenBy({ login, startup }: Session, { spec }: Pool): (name: string) => boolean {
  return (name) =>
    login.has(name) ||
    startup.has(name) ||
    [...spec.destination.parameters.keys()].some((parameter) => foldName(parameter) === name);
}

/** Ends a session for which no server is left. */
export function outdated(detail: string): ErrorResponse {
  const message = 'terminating connection because no server connection can continue this session';
  return ErrorResponse.of('FATAL', SqlState.AdminShutdown, message, detail).with('H', 'Connect again.');
}

/** Whether the session was told that it is on a primary, which has come back as a standby. A list may have both. */
export function isDemoted({ reported: told }: Session, { reported, home }: Server): boolean {
  return (
    told !== reported &&
    reported.get('in_hot_standby') === 'on' &&
    told.get('in_hot_standby') === 'off' &&
    !home.spec.standby &&
    home.spec.destination.hosts === undefined
  );
}

/** The setting by which the server would misread a request, and those behind it, that went by what the session was told. */
export function misreadBy(
  { reported: told }: Session,
  { reported }: Server,
  request: Frame,
): string | undefined {
  const differs = (name: string): boolean => told.get(name) !== reported.get(name);
  if (differs('client_encoding')) return 'client_encoding';
  if (!differs('standard_conforming_strings')) return undefined;
  const { bytes, start, limit, remaining } = request;
  return remaining > 0 || bytes.subarray(start, limit).includes('\\')
    ? 'standard_conforming_strings'
    : undefined;
}
