import { Effect, type Effects } from '../sql/analysis.js';
import type { PinReason } from '../stats/counters.js';
import type { Settings } from './settings.js';

/** What a server says a session holds, at a moment when it is idle. */
export interface SessionState {
  /** The kinds of state that these facts speak of. */
  readonly kinds: Effects;
  /** Those of `kinds` that are present. `Effect.Settings` means settings that cannot be applied elsewhere. */
  readonly held: Effects;
  /** Whether the backend is known to have a temp schema, which it keeps for good. */
  readonly tempSchema: boolean;
  /** With `Effect.Settings`: all that the session has set. */
  readonly settings: Settings | undefined;
  /** With `Effect.SqlPrepared`: the names of the protocol-level statements, less the shared ones. */
  readonly statementNames: ReadonlySet<string> | undefined;
}

const REASONS: readonly (readonly [Effects, PinReason])[] = [
  [Effect.TempObjects, 'temp objects'],
  [Effect.HeldCursors, 'held cursors'],
  [Effect.SqlPrepared, 'SQL PREPARE'],
  [Effect.Listen, 'LISTEN'],
  [Effect.AdvisoryLocks, 'advisory locks'],
  [Effect.Settings, 'settings that cannot be replayed'],
  [Effect.Indelible, 'state that cannot be undone'],
];

/** Says in words why a session that holds these kinds of state is pinned. */
export function pinReasons(held: Effects): PinReason[] {
  return REASONS.filter(([kind]) => held & kind).map(([, reason]) => reason);
}

/** Gives no kind for a reason that is not state of the session. */
export function kindOfPin(reason: PinReason): Effects {
  return REASONS.find(([, each]) => each === reason)?.[0] ?? 0;
}
