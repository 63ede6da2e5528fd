/**
 * The traces that a session leaves on a backend for good, and what a statement needs of a backend on their account.
 *
 * A trace is a string: a custom setting's name once it has been defined, a library's name and a dot once it has been
 * loaded, or one of the constants below. Sessions and servers each have a set. A statement may run on a server only if
 * the two agree on every trace that it can see.
 */

import type { Traces } from '../sql/analysis.js';
import { isCustomName } from '../sql/setting-names.js';
import { Settings } from './settings.js';

export const TEMP_SCHEMA = 'pg_temp';
/** Custom names have been defined that are not known. */
export const UNKNOWN_NAME = '*';
/** Goes with every library's own trace. */
export const SOME_LIBRARY = '.';

/** Of a session, and of a server. Further names count as unknown. */
export const MAX_TRACES = 1_000;
const MAX_TRACE_BYTES = 1_000;

/** Most libraries name their settings after themselves. */
const LIBRARY_OF_PREFIX: ReadonlyMap<string, string> = new Map([
  ['hnsw.', 'vector.'],
  ['ivfflat.', 'vector.'],
]);

export function isLibrary(trace: string): boolean {
  return trace.endsWith('.');
}

export function isName(trace: string): boolean {
  return isCustomName(trace) && !isLibrary(trace);
}

/** The trace of the library that a custom setting would belong to. */
export function libraryOf(name: string): string {
  const prefix = name.slice(0, name.indexOf('.') + 1);
  return LIBRARY_OF_PREFIX.get(prefix) ?? prefix;
}

export function libraryTraces({ libraries }: Traces): string[] {
  return libraries.length === 0 ? [] : [SOME_LIBRARY, ...libraries.map((library) => `${library}.`)];
}

/** What to keep of a trace in a set that has this many. */
export function withinLimits(trace: string, size: number): string {
  return isName(trace) && (size >= MAX_TRACES || trace.length > MAX_TRACE_BYTES) ? UNKNOWN_NAME : trace;
}

/** What one statement asks of its server, beyond what its session always does. */
export interface Need {
  /** The start-up values that the server must have been opened with, since only then are they its reset values. */
  readonly startup: Settings;
  /** The traces that it must not have. */
  readonly absent: readonly string[];
  /** Whether it must have no custom name but the session's own. */
  readonly ownNamesOnly: boolean;
  /** The names that its transaction defines. It prefers a server where no one counts on their absence. */
  readonly defines: readonly string[];
}

export const NO_NEED: Need = { startup: Settings.NONE, absent: [], ownNamesOnly: false, defines: [] };

/** The traces that a session's backend would have, if it had one to itself. */
export class SessionHistory {
  /** A set, kept as settings without values so that equal ones are interned. */
  traces: Settings = Settings.NONE;
  /** The names that statements since the last idle moment may have defined, with whether that is beyond doubt. */
  unconfirmed: Map<string, boolean> | undefined = undefined;
  /** When it first drew from a sequence, or last set one. See `ServerHistory.drawnAt`. */
  drawsSince = Number.POSITIVE_INFINITY;

  has(trace: string): boolean {
    return this.traces.has(trace) || this.unconfirmed?.has(trace) === true;
  }

  add(trace: string): void {
    this.traces = this.traces.with(withinLimits(trace, this.traces.size), '');
  }

  addNamesIn(settings: Settings): void {
    if (!settings.key.includes('.')) return;
    const names = [...settings.names()].filter((name) => isName(name) && !this.traces.has(name));
    if (names.length > 0) this.addAll(names);
  }

  addAll(traces: readonly string[]): void {
    const { size } = this.traces;
    const added = traces.map((trace, at) => [withinLimits(trace, size + at), ''] as const);
    this.traces = Settings.of([...this.traces, ...added]);
  }

  mayHaveDefined(name: string, certain: boolean): void {
    this.unconfirmed ??= new Map();
    const trace = withinLimits(name, this.traces.size + this.unconfirmed.size);
    this.unconfirmed.set(trace, certain || trace === UNKNOWN_NAME || this.unconfirmed.get(trace) === true);
  }

  /** What a statement with these traces needs. `startup` is the session's. */
  needOf(traces: Traces, startup: Settings): Need {
    const { testedNames, testsAnyName, seesTempSchema, resetNames, resetsAnyName, definedNames } = traces;
    if (
      testedNames.length + resetNames.length > 0 ||
      testsAnyName ||
      seesTempSchema ||
      resetsAnyName ||
      this.unconfirmed
    )
      return this.needOfReader(traces, startup);
    return { startup: Settings.NONE, absent: NO_NEED.absent, ownNamesOnly: false, defines: definedNames };
  }

  private needOfReader(traces: Traces, startup: Settings): Need {
    // A session that has computed a name cannot be told which are its own.
    const knowsItsNames = !this.has(UNKNOWN_NAME);
    const unset = knowsItsNames ? traces.testedNames.filter((name) => !this.has(name)) : [];
    const seen = [...unset, ...unset.map(libraryOf)];
    const ownNamesOnly = knowsItsNames && traces.testsAnyName;
    if (unset.length > 0 || ownNamesOnly) seen.push(UNKNOWN_NAME);
    if (traces.seesTempSchema) seen.push(TEMP_SCHEMA);
    const reset = ([name]: [string, string]): boolean => traces.resetNames.includes(name);
    return {
      startup: traces.resetsAnyName ? startup : Settings.of([...startup].filter(reset)),
      absent: seen.filter((trace) => !this.has(trace)),
      ownNamesOnly,
      defines: [
        ...traces.definedNames.filter((name) => !unset.includes(name)),
        ...(this.unconfirmed?.keys() ?? []),
      ],
    };
  }
}
