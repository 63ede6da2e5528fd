import { ErrorResponse, SqlState } from '../wire/error-response.js';
import type { RoutingStatus } from './router.js';
import type { Server } from './server.js';

export interface PoolStatus extends RoutingStatus {
  readonly database: string;
  readonly user: string;
  readonly clients: number;
  readonly waiting: number;
  readonly servers: number;
  readonly idle: number;
  readonly pinned: number;
  /** How many servers are pinned for each reason. One server may have several. */
  readonly pins: Readonly<Record<string, number>>;
  /** Where its newest server's facts come from. Undefined until it has had one. */
  readonly facts: 'module' | 'probe' | undefined;
  readonly probes: number;
}

export function countPins(servers: Iterable<Server>): Pick<PoolStatus, 'pinned' | 'pins'> {
  const reasons = Array.from(servers, (server) => server.tenant?.pinReasons() ?? []);
  const pins: Record<string, number> = {};
  for (const reason of reasons.flat()) pins[reason] = (pins[reason] ?? 0) + 1;
  return { pinned: reasons.filter((list) => list.length > 0).length, pins };
}

/** Tells a client that has waited in vain where the servers are. `refusal` is why no more could be opened. */
export function timeoutError(
  { pinned, pins, servers }: PoolStatus,
  refusal: ErrorResponse | undefined,
): ErrorResponse {
  const causes = Object.entries(pins).map(([reason, count]) => `${count} by ${reason}`);
  const detail =
    `${pinned} of ${servers} servers are pinned${pinned > 0 ? `: ${causes.join(', ')}` : ''}.` +
    (refusal === undefined ? '' : ` No more could be opened: ${refusal.message}`);
  return ErrorResponse.of('FATAL', SqlState.ProtocolViolation, 'query_wait_timeout', detail);
}
