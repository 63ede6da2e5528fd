/**
 * Sees to it that a client's statement runs on a server whose history it cannot observe.
 *
 * A client gets its server before its statement has been read, and a transaction before most of its statements have been
 * sent. So each is checked as it comes. While the transaction has only begun and set local values, it moves to a server that
 * fits. After that the statement fails. To make that rare, the first real statement of a transaction also moves it away
 * from what later ones might see: always if some statement has failed for that, and otherwise now and then.
 */

import { outdated } from '../../pool/login/earlier-clients.js';
import {
  type Candidate,
  describeTrace,
  misfit,
  spoils,
  startupNotIn,
  tracesInTheWay,
} from '../../server/history.js';
import { cleanUp, rollBack } from '../../server/maintenance.js';
import { PINNING } from '../../session/dirty-flags.js';
import { isLibrary, type Need, NO_NEED, TEMP_SCHEMA, UNKNOWN_NAME } from '../../session/history.js';
import { Settings } from '../../session/settings.js';
import { type Analysis, Effect, type Shape, type Traces } from '../../sql/analysis.js';
import { isLastStatement } from '../../wire/complete-request.js';
import { ErrorResponse, SqlState } from '../../wire/error-response.js';
import type { Frame } from '../../wire/frame.js';
import { Status, toText } from '../../wire/protocol.js';
import type { Link } from '../link.js';
import type { Wait } from '../state.js';
import type { TransactionEnd } from '../transaction-end.js';
import { loadLibraries, ownLibrariesRead } from './libraries.js';

/** Undefined if the statement may run here. An error says that it may not, and cannot move. */
type Verdict = Wait | ErrorResponse | undefined;

export class Placement {
  /** Whether the client has its server for the sake of the statement that is next, which is then not choosy again. */
  private placed = false;

  constructor(
    private readonly link: Link,
    private readonly transactionEnd: TransactionEnd,
  ) {}

  /** `traces` are those of the analysis, with the names that a Bind gives. */
  check(frame: Frame, shape: Shape, analysis: Analysis, traces: Traces | undefined): Verdict {
    const { link } = this;
    const { server, session } = link;
    const verdict = this.place(frame, shape, analysis, traces);
    const libraries = ownLibrariesRead(session, analysis.settingsRead, traces);
    if (verdict !== undefined || libraries.length === 0) return verdict;
    const lacking = libraries.filter((library) => !server.history.loaded.has(library));
    if (lacking.length === 0) return undefined;
    return this.drain() ?? (server.status === Status.Failed ? undefined : loadLibraries(link, lacking));
  }

  private place(frame: Frame, shape: Shape, analysis: Analysis, traces: Traces | undefined): Verdict {
    const { link } = this;
    const { server, session, client, prologue } = link;
    const lost = traces && session.undefinedNameIn(traces);
    if (lost !== undefined) {
      const error = outdated(`The setting ${toText(lost)} has had a default only since this session began.`);
      client.close(error.message, error);
      return 'another server';
    }
    // What currval and lastval return would not move with it.
    const attached = analysis.namesSequenceRead && server.history.sequences === 'own';
    const choosy = !this.placed && prologue.whole && !attached;
    const precaution = choosy ? this.precaution(frame, shape, analysis, traces) : undefined;
    if (traces === undefined && precaution === undefined) return undefined;
    // The statement has an error of its own coming.
    if (
      server.status === Status.Failed &&
      server.pending.empty &&
      !link.segmentBound &&
      !shape.controlsTransaction
    )
      return undefined;

    const need = traces === undefined ? NO_NEED : this.needOf(traces);
    const candidate = { id: client.id, session, need };
    const fits = misfit(server, candidate) === undefined;
    const content = precaution === undefined && !(choosy && spoils(server.history, candidate));
    if (fits && (content || !this.movable)) {
      server.history.keepClear(need, client.id);
      return undefined;
    }

    const wait = this.drain();
    if (wait !== undefined) return wait;
    // All that ties it may be what earlier segments did, which has yet to be settled.
    if (!this.movable) return this.transactionEnd.endUnusedSegment() ?? this.refuse(candidate, traces);
    if (precaution?.unforced) link.pool.replacements.takePrecaution();
    this.move(precaution === undefined ? need : both(need, precaution));
    return 'another server';
  }

  /** The statement has been sent. */
  onSent(): void {
    this.placed = false;
  }

  /** What has been sent may yet fail, or end the transaction. */
  private drain(): Wait | undefined {
    const { link } = this;
    if (link.server.cancelsUnderWay > 0) return 'awaiting cancel';
    return link.server.pending.empty ? undefined : link.drain('earlier replies');
  }

  private get movable(): boolean {
    const { server, session, prologue, effects, subscription } = this.link;
    // Channels that are only lent to the server are lent to the next one too.
    const held = (server.facts?.held ?? 0) & ~(subscription?.lent ? Effect.Listen : 0);
    return (
      prologue.whole &&
      server.status !== Status.Failed &&
      !this.transactionEnd.pinned &&
      !this.transactionEnd.traces.inDoubt &&
      session.dirty.effects === 0 &&
      (effects & Effect.Ddl) === 0 &&
      held === 0 &&
      !server.facts?.settingsChanged
    );
  }

  private needOf(traces: Traces): Need {
    const { session, effects } = this.link;
    const need = session.history.needOf(this.movable ? withPossibleResets(traces) : traces, session.startup);
    // The temp schema may be of the client's own making, and too new to have been recorded.
    if (((effects | session.dirty.effects | session.held) & Effect.TempObjects) === 0) return need;
    return { ...need, absent: need.absent.filter((trace) => trace !== TEMP_SCHEMA) };
  }

  /** What the statements that follow this one, or code that cannot be read, might see here. */
  private precaution(
    frame: Frame,
    shape: Shape,
    { effects }: Analysis,
    traces: Traces | undefined,
  ): Precaution | undefined {
    const { server, session, pool, prologue } = this.link;
    const { history, login, loginResult } = server;
    const { mayTakePrecaution, watchedTraces, watchedValues } = pool.replacements;
    if (history.traces.size === 0 && session.startup.size === 0) return undefined;
    if (shape.prologue || (shape.controlsTransaction && !shape.showsData)) return undefined;

    const found: string[] = [];
    for (const trace of mayTakePrecaution ? history.traces : watchedTraces) {
      if (!history.has(trace) || session.history.has(trace) || traces?.definedNames.includes(trace)) continue;
      if (trace === UNKNOWN_NAME && traces?.definesAnyName) continue;
      if (!isLibrary(trace) || traces?.seesLibraries || watchedTraces.has(trace)) found.push(trace);
    }
    const values: [string, string][] = [];
    for (const [name, value] of session.startup) {
      const harmless =
        name === 'application_name' || value === (login.get(name) ?? loginResult.reported.get(name));
      if (!harmless && (mayTakePrecaution || watchedValues.has(name))) values.push([name, value]);
    }
    if (found.length + values.length === 0) return undefined;

    const goesOn =
      !prologue.empty ||
      shape.controlsTransaction ||
      pool.mode === 'session' ||
      (effects & (PINNING | Effect.Indelible)) !== 0 ||
      !isLastStatement(frame);
    const absent = goesOn ? found : found.filter((trace) => traces?.seesLibraries && isLibrary(trace));
    if (!goesOn && absent.length === 0) return undefined;
    const forced =
      absent.some((trace) => watchedTraces.has(trace)) || values.some(([name]) => watchedValues.has(name));
    return { absent, startup: Settings.of(goesOn ? values : []), unforced: !forced };
  }

  private move(need: Need): void {
    const { link } = this;
    const { server, client, prologue, effects, contextTainted, foldingChanged } = link;
    const lent = link.subscription?.lent === true;
    const { opensBlock } = prologue;
    const release = (): void => server.home.release(server);
    const used = link.segmentOpen || opensBlock;
    this.placed = true;
    this.transactionEnd.traces.confirm();
    this.transactionEnd.detach();
    if (prologue.empty) link.closeSegment();
    else Object.assign(link, { effects: effects & Effect.ParseContext, contextTainted, foldingChanged });
    client.requeue(need, opensBlock ? Status.InTransaction : Status.Idle);
    if (used) rollBack(server, opensBlock, lent ? () => cleanUp(server, release) : release);
    else if (lent) cleanUp(server, release);
    else release();
  }

  private refuse(candidate: Candidate, traces: Traces | undefined): Verdict {
    const { server, pool } = this.link;
    const found = tracesInTheWay(server.history, candidate);
    // Nearly every client has one, and it is put back as soon as the statement has ended.
    const values = [...startupNotIn(server.login, candidate.need.startup)].filter(
      ([name, value]) =>
        (name !== 'application_name' || traces?.resetNames.includes(name)) &&
        value !== (server.login.get(name) ?? server.loginResult.reported.get(name)),
    );
    const names = values.map(([name]) => name);
    const [trace] = found;
    if (trace === undefined && names.length === 0) return undefined;

    pool.replacements.watch(found, names);
    const detail =
      trace === undefined
        ? `It would see another reset value of ${names[0]} than the one that this session began with.`
        : `It would see ${describeTrace(trace)}, which another session left there.`;
    const lasting = this.transactionEnd.pinned || pool.mode === 'session';
    return ErrorResponse.of(
      'ERROR',
      lasting ? SqlState.ObjectNotInPrerequisiteState : SqlState.SerializationFailure,
      'this statement needs another server connection, and it is too late to move',
      toText(detail),
    ).with(
      'H',
      `The pooler now knows of this need. Try again in a new ${lasting ? 'session' : 'transaction'}.`,
    );
  }
}

interface Precaution extends Pick<Need, 'absent' | 'startup'> {
  /** Whether no statement has yet failed for want of it. */
  readonly unforced: boolean;
}

/**
 * A computed value may be NULL, with which set_config resets. That is too seldom so to refuse a statement for, or to keep
 * servers apart by application_name.
 */
function withPossibleResets(traces: Traces): Traces {
  const names = traces.nullableValues.flatMap(({ name, parameter }) =>
    parameter === undefined && typeof name === 'string' && name !== 'application_name' ? [name] : [],
  );
  return names.length === 0 ? traces : { ...traces, resetNames: [...traces.resetNames, ...names] };
}

function both(need: Need, { absent, startup }: Precaution): Need {
  return {
    ...need,
    absent: [...need.absent, ...absent],
    startup: Settings.of([...need.startup, ...startup]),
  };
}
