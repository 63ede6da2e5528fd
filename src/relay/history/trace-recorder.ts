import { askDefined } from '../../server/probing.js';
import { MAX_GUESSED_TEXT_BYTES } from '../../session/dirty-flags.js';
import { libraryTraces, TEMP_SCHEMA, UNKNOWN_NAME } from '../../session/history.js';
import type { Shape, Traces } from '../../sql/analysis.js';
import { foldName, isCustomName } from '../../sql/setting-names.js';
import type { Frame } from '../../wire/frame.js';
import { bindsNull, readBindValues } from '../../wire/frontend.js';
import { detached, Frontend, Status } from '../../wire/protocol.js';
import type { Link } from '../link.js';

/** A name that unreadable code may be given to set. */
const SETS_NAME =
  /(?:set_config"?\s*\(\s*e?[\\']+|\bset\s+(?:local\s+|session\s+)?)(\w{1,63}(?:\.\w{1,63}){1,4})/gi;
const DOTTED_WORD = /\b([a-z_]\w{0,62}(?:\.[a-z_]\w{0,62}){1,4})/gi;
const MAX_GUESSES = 100;

/** A statement's traces, with the names and NULLs that this message gives as parameters. */
export function tracesOf(frame: Frame, traces: Traces | undefined): Traces | undefined {
  if (traces === undefined || frame.type !== Frontend.Bind) return traces;
  const { testedNameParameters: tested, definedNameParameters: defined, nullableValues } = traces;
  const mayReset = nullableValues.length > 0 && (frame.remaining > 0 || bindsNull(frame));
  return mayReset || tested.length + defined.length > 0 ? withValues(frame, traces) : traces;
}

function withValues(frame: Frame, traces: Traces): Traces {
  const { testedNameParameters: tested, definedNameParameters: defined, nullableValues: nullable } = traces;
  if (frame.remaining > 0) {
    return {
      ...traces,
      testsAnyName: traces.testsAnyName || tested.length > 0,
      definesAnyName: traces.definesAnyName || defined.length > 0,
    };
  }
  const values = readBindValues(frame);
  const namesAt = (positions: readonly number[]): string[] =>
    positions.map((position) => detached(foldName(values[position] ?? ''))).filter(isCustomName);
  const names = namesAt(defined).filter((name) => !name.includes('\0'));
  const resets = nullable
    .filter(({ parameter }) => parameter !== undefined && values[parameter] === null)
    .map(({ name }) => (typeof name === 'number' ? foldName(values[name] ?? '') : name));
  return {
    ...traces,
    resetNames: [...traces.resetNames, ...resets.filter((name) => name !== undefined)],
    resetsAnyName: traces.resetsAnyName || resets.includes(undefined),
    testedNames: [...traces.testedNames, ...namesAt(tested)],
    definedNames: [...traces.definedNames, ...names],
  };
}

/** Adds what a client's statements leave to the history of its session and to that of its server. */
export class TraceRecorder {
  /** The names that the server did not have before the current transaction. Only of those can it tell anything. */
  private fresh: string[] | undefined;

  constructor(
    private readonly link: Link,
    private readonly onConfirmed: () => void,
  ) {}

  /** Whether only the server could say which names the session has defined. */
  get inDoubt(): boolean {
    return this.fresh !== undefined && this.doubtful.length > 0;
  }

  private get doubtful(): string[] {
    return (this.fresh ?? []).filter((name) => this.link.session.history.unconfirmed?.get(name) === false);
  }

  /** For a statement that is about to be sent. One of a prologue defines every name that it is seen to. */
  note(frame: Frame, traces: Traces, { prologue: certain, controlsTransaction }: Shape): void {
    const { server, session } = this.link;
    const { history } = server;
    this.link.foldingChanged ||= traces.changesFolding;
    history.notePlans(traces, this.link.plansInDoubt ? undefined : session.settings);
    for (const trace of libraryTraces(traces)) {
      history.add(trace);
      session.history.add(trace);
    }
    // A failed block runs nothing, unless the text ends the failure first.
    const failed = server.status === Status.Failed && server.pending.empty && !this.link.segmentBound;
    if (failed && !controlsTransaction) return;
    if (traces.makesTempSchema) session.history.add(TEMP_SCHEMA);
    for (const name of traces.definedNames) this.define(name, certain || traces.certainNames.includes(name));
    if (traces.definesAnyName) this.define(UNKNOWN_NAME, true);
    if (traces.opaque || traces.definesAnyName) this.guessNames(frame, traces);
  }

  /** A statement that failed, or was skipped, may not have defined its names. */
  onError(): void {
    for (const name of this.fresh ?? []) this.link.session.history.unconfirmed?.set(name, false);
  }

  /** None of the statements has run. */
  forget(): void {
    const { server, session } = this.link;
    for (const name of this.fresh ?? []) server.history.retract(name);
    session.history.unconfirmed = this.fresh = undefined;
  }

  /** Settles which names the session has defined. Returns true if that is known, and else calls `onConfirmed` later. */
  confirm(): boolean {
    const { link } = this;
    if (link.session.history.unconfirmed === undefined) return true;
    const { doubtful } = this;
    if (doubtful.length === 0) {
      this.conclude([]);
      return true;
    }
    askDefined(
      link.server,
      doubtful,
      link.during('probing', (defined) => {
        this.conclude(doubtful.filter((name) => defined?.has(name) === false));
        this.onConfirmed();
      }),
    );
    return false;
  }

  private guessNames(frame: Frame, traces: Traces): void {
    const text = frame.bytes.toString(
      'latin1',
      frame.start,
      Math.min(frame.end, frame.start + MAX_GUESSED_TEXT_BYTES),
    );
    const guesses = [...text.matchAll(traces.definesAnyName ? DOTTED_WORD : SETS_NAME)].slice(0, MAX_GUESSES);
    for (const [, name = ''] of guesses) this.define(detached(foldName(name)), false);
  }

  private conclude(undefinedNames: readonly string[]): void {
    const { server, session } = this.link;
    const { history } = session;
    for (const name of undefinedNames) {
      history.unconfirmed?.delete(name);
      server.history.retract(name);
    }
    history.addAll([...(history.unconfirmed?.keys() ?? [])]);
    history.unconfirmed = this.fresh = undefined;
  }

  private define(name: string, certain: boolean): void {
    const { server, session } = this.link;
    if (!session.traces.has(name)) {
      session.history.mayHaveDefined(name, certain);
      if (name !== UNKNOWN_NAME && !server.history.traces.has(name) && session.history.has(name))
        this.fresh = [...(this.fresh ?? []), name];
    }
    server.history.add(name);
  }
}
