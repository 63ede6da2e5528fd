/** Carries out the statements that the pooler answers itself. None needs a server. */

import type { ReadConsistency } from '../config/config.js';
import type { CommandOutcome } from '../pool/router.js';
import type { RequiredLsn } from '../session/required-lsn.js';
import type { Session } from '../session/session.js';
import type { Command, WaitFor } from '../sql/command.js';
import { ErrorResponse, SqlState } from '../wire/error-response.js';
import { formatLsn, type Lsn, laterLsn } from '../wire/lsn.js';
import type { LsnWaiter } from './replicas/lsn-wait-queue.js';
import type { Monitor } from './replicas/monitor.js';
import type { Topology } from './replicas/topology.js';

const NOT_IN_RECOVERY = ErrorResponse.of(
  'ERROR',
  SqlState.ObjectNotInPrerequisiteState,
  'recovery is not in progress',
).with('H', 'Waiting for the standby_replay LSN can only be executed during recovery.');

/** Returns the outcome, or undefined while it needs news of the hosts that it adds to `wanted`. */
type Step = (expired: boolean, wanted: Set<Monitor>) => CommandOutcome | undefined;

export interface CommandContext {
  readonly topology: Topology;
  readonly session: Session;
  readonly consistency: ReadConsistency;
  /** What the client's next read would have to see. */
  readonly required: RequiredLsn;
  /** How long a SHOW may wait for the primary. 0 is for ever. */
  readonly patienceMs: number;
}

/** Calls `done` from the wait queue, which may be at once. Returns what stops it. */
export function runCommand(
  command: Command,
  context: CommandContext,
  done: (outcome: CommandOutcome) => void,
): () => void {
  const step = stepOf(command, context);
  const { lone, primary } = context.topology;
  const earlierRefusal = primary.refusal;
  let stopped = false;
  const waiter: LsnWaiter = {
    timeoutMs: (command.kind === 'wait' ? command.timeoutMs : context.patienceMs) || Number.POSITIVE_INFINITY,
    attempt(expired: boolean, wanted: Set<Monitor>): boolean {
      // With no replicas there is no failover to wait for.
      const refused = lone && primary.refusal !== undefined && primary.refusal !== earlierRefusal;
      const outcome = stopped
        ? undefined
        : (step(expired, wanted) ?? (expired || refused ? unreachable(context) : undefined));
      if (outcome !== undefined) done(outcome);
      return stopped || outcome !== undefined;
    },
  };
  context.topology.waitQueue.add(waiter);
  return () => {
    stopped = true;
  };
}

function unreachable({ topology }: CommandContext): ErrorResponse {
  const cause = topology.primary.refusal?.error.message ?? 'it does not answer';
  return ErrorResponse.of(
    'ERROR',
    SqlState.ConnectionFailure,
    `could not ask the server for its WAL position: ${cause}`,
  );
}

function stepOf(command: Command, context: CommandContext): Step {
  if (command.kind === 'wait') return waitFor(command, context);
  if (command.kind === 'error') return () => command.error;
  if (command.name !== 'pgtether.lsn') return () => context.consistency;
  const { topology, required } = context;
  return (_, wanted) => {
    const lsn = topology.clock.resolve(required);
    wanted.add(topology.primary);
    return lsn === undefined ? undefined : formatLsn(lsn);
  };
}

/** It succeeds as soon as any replica has the position. The client's reads then go to one that has. */
function waitFor({ lsn, noThrow, replica }: WaitFor, { topology, session }: CommandContext): Step {
  const { clock } = topology;
  const monitors = topology.monitors.filter(({ address }) => replica === undefined || address === replica);
  const { awaited } = session.requiredLsns;
  return (expired, wanted) => {
    const positions = monitors.flatMap(({ status }) => (topology.follows(status) ? [status.position] : []));
    const best = positions.reduce(laterLsn, 0n);
    if (positions.length > 0 && best >= lsn) {
      clock.raise(awaited, lsn);
      return 'success';
    }
    // A replica that is down may come back. But once the last one has been promoted, there is none to wait for.
    const [home] = topology.monitors;
    const others = monitors.filter((monitor) => monitor !== home || topology.primary === home);
    if (!expired && others.some(({ status }) => status?.standby !== false)) {
      for (const monitor of monitors) if (monitor.status?.standby !== false) wanted.add(monitor);
      return undefined;
    }
    // Whatever the client has in mind is on the primary by now, if it is anywhere.
    awaited.moment = clock.now;
    if (noThrow) return expired ? 'timeout' : 'not in recovery';
    if (!expired) return NOT_IN_RECOVERY;
    const message = `timed out while waiting for target LSN ${padded(lsn)} to be replayed; current standby_replay LSN ${padded(best)}`;
    return ErrorResponse.of('ERROR', SqlState.QueryCanceled, message);
  };
}

/** As PostgreSQL 19 prints a position in a message. */
function padded(lsn: Lsn): string {
  return formatLsn(lsn).replace(/[^/]+$/, (low) => low.padStart(8, '0'));
}
