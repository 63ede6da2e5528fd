/**
 * A server is more than its settings. It keeps what it was opened with, and traces of every client since.
 *
 * A statement runs only on a server whose history it cannot observe. What can be cleared is cleared: see discards.ts.
 * For the rest, `misfit` decides. If no open server fits, replacements.ts makes room for a fresh one, so that at worst a
 * client costs what a direct connection does.
 */

import { type Generation, interchangeable } from '../session/generation.js';
import {
  isLibrary,
  isName,
  libraryOf,
  type Need,
  TEMP_SCHEMA,
  UNKNOWN_NAME,
  withinLimits,
} from '../session/history.js';
import type { Values } from '../session/sequence-values.js';
import type { Session } from '../session/session.js';
import { Settings } from '../session/settings.js';
import type { Traces } from '../sql/analysis.js';
import { isCustomName } from '../sql/setting-names.js';
import type { ReplacementReason } from '../stats/counters.js';

/** Who wants a server, and for what. */
export interface Candidate {
  readonly id: number;
  readonly session: Pick<Session, 'login' | 'startup' | 'settings' | 'traces' | 'generation' | 'wholePacket'>;
  readonly need: Need;
}

interface Judged {
  /** All the start-up parameters that it was opened with on its clients' behalf. */
  readonly login: Settings;
  readonly generation: Generation;
  readonly history: ServerHistory;
  readonly toldTo?: { readonly id: number } | undefined;
}

const NO_NAMES: ReadonlySet<string> = new Set();
const bearingOnPlans = new WeakMap<Settings, string>();
let draws = 0;

export class ServerHistory {
  /** See session/history.ts. */
  readonly traces = new Set<string>();
  /** The libraries that are known to be loaded. Among the traces are also those that only may be. */
  readonly loaded = new Set<string>();
  /** The names that a statement has needed to be undefined here, each with the last client that did. */
  readonly keptClear = new Map<string, number>();
  /** The names that a fresh server has too, from its files or libraries, and that so are no trace of anyone. */
  predefined = NO_NAMES;
  /** Whose values currval and lastval may return. */
  sequences: 'none' | 'own' | 'foreign' = 'none';
  /** What they return, if that has been read since the last draw. */
  lastRead: Values | undefined = undefined;
  /** When the oldest of the values that its sequences have cached was drawn, on a clock that counts draws. */
  drawnAt = 0;
  /** Whose plans its functions keep. 'inherited' ones are a stranger's, but no different from the client's own. */
  plans: 'none' | 'own' | 'inherited' | 'foreign' = 'none';
  /** What all those plans were made under, or undefined if they may hold something of one client's. */
  private plannedUnder: string | undefined;
  /** The last set of traces whose names were all found here. */
  private covered = Settings.NONE;

  static nextDraw(): number {
    return ++draws;
  }

  has(trace: string): boolean {
    return this.traces.has(trace) && !this.predefined.has(trace);
  }

  add(trace: string): void {
    if (this.traces.has(trace)) return;
    this.traces.add(withinLimits(trace, this.traces.size));
    this.keptClear.delete(trace);
  }

  /** A server has said that a name which was added on suspicion is not defined. */
  retract(name: string): void {
    this.traces.delete(name);
    this.covered = Settings.NONE;
  }

  addNamesIn(settings: Settings): void {
    for (const name of settings.names()) if (isName(name)) this.add(name);
  }

  /** The names among a session's traces that have yet to be defined here. */
  lacking(traces: Settings): string[] {
    return [...traces.names()].filter((trace) => isName(trace) && !this.traces.has(trace));
  }

  covers(traces: Settings): boolean {
    if (traces !== this.covered && this.lacking(traces).length > 0) return false;
    this.covered = traces;
    return true;
  }

  /** A statement with this need is about to run here. */
  keepClear({ absent }: Need, clientId: number): void {
    for (const trace of absent)
      if (isName(trace) && !this.traces.has(trace))
        this.keptClear.set(withinLimits(trace, this.keptClear.size), clientId);
  }

  /** A statement is about to run under these settings, or with undefined, under some that are changing. */
  notePlans({ cachesPlans, cachesValues, opaque }: Traces, settings: Settings | undefined): void {
    if (!cachesPlans && !cachesValues && !opaque) return;
    const under = cachesValues || opaque || settings === undefined ? undefined : planKey(settings);
    this.plannedUnder = this.plans === 'none' || this.plannedUnder === under ? under : undefined;
    if (this.plans === 'none') this.plans = 'own';
  }

  /** Whether a session with these settings would have made the same plans. */
  plansSuit(settings: Settings): boolean {
    return this.plannedUnder === planKey(settings);
  }

  /** The server goes to another client, which has these settings. */
  handTo(settings: Settings): void {
    if (this.sequences === 'own') this.sequences = 'foreign';
    if (this.plans === 'own' || this.plans === 'inherited')
      this.plans = this.plansSuit(settings) ? 'inherited' : 'foreign';
  }
}

/** Why this server will not do, if it will not. */
export function misfit(
  { login, generation, history, toldTo }: Judged,
  candidate: Candidate,
): ReplacementReason | undefined {
  const wanted = candidate.session.generation;
  if (wanted === undefined || !interchangeable(wanted, generation)) return 'login generation';
  if (toldTo !== undefined && toldTo.id !== candidate.id) return 'process id';
  if (!packetFits(login, candidate)) return 'start-up parameters';
  const trace = tracesInTheWay(history, candidate)[0];
  if (trace === undefined) return undefined;
  return trace === TEMP_SCHEMA ? 'temp schema' : isLibrary(trace) ? 'library' : 'custom name';
}

/** Whether it fits, and would be no worse for anyone else afterwards. */
export function suits(server: Judged, candidate: Candidate): boolean {
  return misfit(server, candidate) === undefined && !spoils(server.history, candidate);
}

/** Whether the candidate would define a name here that another client needs to be undefined. */
export function spoils({ keptClear }: ServerHistory, { id, session, need }: Candidate): boolean {
  if (keptClear.size === 0) return false;
  for (const [name, clientId] of keptClear)
    if (clientId !== id && (session.traces.has(name) || need.defines.includes(name))) return true;
  return false;
}

export function tracesInTheWay(history: ServerHistory, { session, need }: Candidate): readonly string[] {
  if (need.absent.length === 0) return need.absent;
  const found = need.absent.filter((trace) => history.has(trace) && !moot(trace, need, history));
  if (!need.ownNamesOnly) return found;
  const strangers = (trace: string): boolean =>
    isName(trace) && history.has(trace) && !session.traces.has(trace) && !need.defines.includes(trace);
  return [...found, ...[...history.traces].filter(strangers)];
}

/** Whether a trace is unwanted only for the sake of names that every server has anyway. */
function moot(trace: string, { absent, ownNamesOnly }: Need, { predefined }: ServerHistory): boolean {
  if (trace === UNKNOWN_NAME ? ownNamesOnly : !isLibrary(trace)) return false;
  const names = absent.filter(
    (name) => isName(name) && (trace === UNKNOWN_NAME || libraryOf(name) === trace),
  );
  return names.length > 0 && names.every((name) => predefined.has(name));
}

/** Whether a server that was opened with these parameters can serve. SET can replace a value, but not take one away. */
export function packetFits(packet: Settings, { session: { login, startup }, need }: Candidate): boolean {
  if (packet.key === login.key && need.startup.size === 0) return true;
  for (const [name, value] of [...login, ...need.startup]) if (packet.get(name) !== value) return false;
  for (const name of packet.names()) if (!login.has(name) && !startup.has(name)) return false;
  return true;
}

/** What to open a server with. The fewer parameters it has, the more clients it can serve. */
export function packetFor({ session: { login, startup, wholePacket }, need }: Candidate): Settings {
  const more = wholePacket ? startup : need.startup;
  return more.size === 0 ? login : Settings.of([...login, ...more]);
}

/** Those of a session's start-up values that a RESET on this server would not bring back. */
export function startupNotIn(packet: Settings, startup: Settings): Settings {
  if (packet.size === 0) return startup;
  return Settings.of([...startup].filter(([name, value]) => packet.get(name) !== value));
}

/** Says what a trace is, to a client. */
export function describeTrace(trace: string): string {
  if (trace === TEMP_SCHEMA) return 'a temporary schema';
  if (trace === UNKNOWN_NAME) return 'custom settings with computed names';
  return isLibrary(trace)
    ? `the settings of the library ${trace.slice(0, -1)}`
    : `the custom setting ${trace}`;
}

/** Only a function that is wrongly called immutable can bring a custom setting or application_name into a plan. */
function planKey(settings: Settings): string {
  let key = bearingOnPlans.get(settings);
  if (key === undefined) {
    key = Settings.of(
      [...settings].filter(([name]) => !isCustomName(name) && name !== 'application_name'),
    ).key;
    bearingOnPlans.set(settings, key);
  }
  return key;
}
