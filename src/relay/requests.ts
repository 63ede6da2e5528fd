import { injectStatement } from '../server/internal-query.js';
import { restoreStatements } from '../session/apply.js';
import type { Statement } from '../session/statement.js';
import { type Analysis, type BackendUse, Effect, type Shape } from '../sql/analysis.js';
import { type Command, parseCommand } from '../sql/command.js';
import { UNKNOWN_SHAPE } from '../sql/shapes.js';
import { PoolCell } from '../stats/counters.js';
import { endOfExecution, endOfUnnamedBind } from '../wire/complete-request.js';
import { ErrorResponse } from '../wire/error-response.js';
import type { Frame } from '../wire/frame.js';
import { NO_PARAMETER_TYPES, readName, readTarget, writeParse, writeQuery } from '../wire/frontend.js';
import { Frontend, HEADER_BYTES, Status, Target } from '../wire/protocol.js';
import type { MessageWriter } from '../wire/writer.js';
import { frameOf } from '../wire/writer.js';
import { BackendRelay } from './backend-relay.js';
import { CommandRelay } from './command-relay.js';
import type { CopyIn } from './copy-in.js';
import { CatalogLookup } from './facts/catalog-lookup.js';
import { Placement } from './history/placement.js';
import { tracesOf } from './history/trace-recorder.js';
import type { Link } from './link.js';
import { standInFor } from './local-reply.js';
import type { Opening } from './opening.js';
import type { Preamble } from './preamble.js';
import { closePoolersStatements, onlyDeallocates } from './prepared/namespace.js';
import { needsFollowing, Portals, reportsOn, watchTags } from './prepared/portals.js';
import type { StatementLocation, StatementRelay } from './prepared/statement-relay.js';
import { prepareSequenceRead, type Replacement } from './sequence-relay.js';
import type { Wait } from './state.js';
import { StatementRecorder } from './statement-recorder.js';
import type { TransactionEnd } from './transaction-end.js';

/** Passes each kind of a client's request to its server. A method returns a `Wait` if its message must be held. */
export class Requests {
  /** These two are made when they are first needed. */
  commands: CommandRelay | undefined = undefined;
  backends: BackendRelay | undefined = undefined;
  readonly lookup: CatalogLookup;
  private readonly portals = new Portals();
  private readonly placement: Placement;
  private readonly recorder: StatementRecorder;
  /** The statement of the unnamed portal, while its columns are not known. */
  private undescribed: Statement | undefined;

  constructor(
    private readonly link: Link,
    private readonly statements: StatementRelay,
    private readonly copy: CopyIn,
    private readonly transactionEnd: TransactionEnd,
    private readonly opening: Opening,
    private readonly preamble: Preamble,
  ) {
    this.lookup = new CatalogLookup(link, transactionEnd);
    this.placement = new Placement(link, transactionEnd);
    this.recorder = new StatementRecorder(link, transactionEnd);
  }

  request(frame: Frame): Wait | undefined {
    const { link } = this;
    switch (frame.type) {
      case Frontend.Query:
        return this.query(frame);
      case Frontend.FunctionCall:
        return this.call(frame, UNKNOWN_SHAPE);
      case Frontend.Sync:
        frame.expectEnd();
        link.forward(frame);
        this.endSegment(frame, link.work.executed === 'ended');
        return undefined;
      case Frontend.Flush:
        frame.expectEnd();
        link.server.sendFlush();
        return undefined;
      case Frontend.Parse:
        return this.parse(frame);
      case Frontend.Bind:
        return this.bind(frame);
      case Frontend.Describe:
        return this.describe(frame);
      case Frontend.Execute:
        return this.execute(frame);
      default:
        return this.close(frame);
    }
  }

  /** No portal outlives its transaction. */
  onIdle(): void {
    this.portals.clear();
  }

  private query(frame: Frame): Wait | undefined {
    const { link } = this;
    const shape = link.readShape(frame);
    if (frame.remaining === 0) frame.expectEnd();
    if (shape.backends !== undefined)
      return this.awaitOpening() ?? this.queryOnBackends(frame, shape, shape.backends);
    const command = shape.command ? this.commandIn(frame, frame.start + HEADER_BYTES) : undefined;
    if (command === undefined) return this.call(frame, shape);

    const commands = this.commandRelay();
    if (!commands.catchUp()) return 'earlier replies';
    // Its server is idle while it waits, but must not be taken from under it.
    this.transactionEnd.linger.end();
    if (commands.failed)
      return this.instead(
        (out) => writeQuery(out, standInFor(command)),
        (other) => this.query(other),
      );
    if (!commands.query(command)) return 'a command';
    link.server.stopwatch.start(shape, link.pool.statementStats.of(shape), link.server.pending.segment - 1);
    link.dropUnnamed();
    link.endSegment();
    return undefined;
  }

  private queryOnBackends(frame: Frame, shape: Shape, use: BackendUse): Wait | undefined {
    const backends = this.backendRelay();
    const text = backends.prepare(use, frame.rewind().string());
    if (text === undefined) return 'other sessions';
    const wait =
      text instanceof ErrorResponse
        ? this.link.refuse(frame, text)
        : this.call(
            frameOf((out) => writeQuery(out, text)),
            shape,
          );
    if (wait === undefined && backends.onSent(use)) this.link.waitFor('other sessions');
    return wait;
  }

  /** A Query or FunctionCall. */
  private call(frame: Frame, shape: Shape): Wait | undefined {
    const analysis = this.lookup.analyze(frame, shape);
    if (typeof analysis !== 'object') return analysis;
    const saved = analysis.namesSequenceRead ? this.readSequences(textOf(frame), analysis) : undefined;
    if (typeof saved !== 'object') return saved ?? this.callAs(frame, shape, analysis);
    return this.callAs(
      frameOf((out) => writeQuery(out, saved.text)),
      shape,
      saved.analysis,
    );
  }

  private callAs(frame: Frame, shape: Shape, analysis: Analysis): Wait | undefined {
    const { link } = this;
    const misplaced = this.placement.check(frame, shape, analysis, analysis.traces);
    if (misplaced instanceof ErrorResponse) return link.refuse(frame, misplaced);
    const wait = misplaced ?? this.giveWay(shape, analysis) ?? this.preamble.beforeQuery(shape, analysis);
    if (wait !== undefined) return wait;

    this.placement.onSent();
    this.recorder.note(frame, shape, analysis, analysis.traces);
    if (frame.type === Frontend.FunctionCall) {
      link.forward(frame);
    } else {
      this.statements.beforeQuery();
      const text = reportsOn(link, shape) ? frame.rewind().take(frame.unread).slice(0, -1) : '';
      link.forward(frame, watchTags(link, shape, analysis, text));
      if (shape.copyIn) this.copy.expect();
      if (shape.resets !== undefined) this.transactionEnd.restoreAfterQuery(shape);
    }
    this.endSegment(frame, shape.endsTransaction);
    return undefined;
  }

  /** `endsBlock` says that the segment's last statement is a COMMIT or its like. */
  private endSegment({ end, limit, remaining }: Frame, endsBlock: boolean): void {
    const { link } = this;
    const { draws, pending, status } = link.server;
    link.endSegment();
    if (draws === undefined || end < limit || remaining > 0 || this.copy.active) return;
    const segment = pending.segment - 1;
    const endsIdle = endsBlock || (status === Status.Idle && link.controlSegment !== segment);
    if (endsIdle && pending.oldestSegment === segment && !link.session.rich)
      this.transactionEnd.saveSequences(draws, () => this.onIdle());
  }

  /** With a command, the frame is that of its stand-in. */
  private parse(frame: Frame, command?: Command): Wait | undefined {
    const { link, statements } = this;
    const name = readName(frame);
    // Whether the name is still taken depends on what earlier segments deallocate.
    if (name !== '' && link.server.pending.awaitsReady && statements.find(name) !== undefined)
      return 'earlier replies';
    const textStart = frame.position;
    const shape = link.readShape(frame);
    const found = shape.command ? this.commandIn(frame, textStart) : undefined;
    if (found?.kind === 'error' && found.atParse) return link.refuse(frame, found.error);
    if (found !== undefined) {
      return this.instead(
        (out) => writeParse(out, name, standInFor(found), NO_PARAMETER_TYPES),
        (other) => this.parse(other, found),
      );
    }

    const statement = statements.read(frame, shape, textStart);
    statement.command = command;
    const analysis = this.lookup.analyze(frame, shape);
    if (typeof analysis !== 'object') return analysis;
    // Once its segment is open, it is too late to read the values for its Bind.
    const saved = this.readSequences(statement.text, analysis);
    if (typeof saved === 'string') return saved;
    // If it cannot run here, that is for its Bind to say.
    const misplaced = this.placement.check(frame, shape, analysis, analysis.traces);
    const wait =
      (misplaced instanceof ErrorResponse ? undefined : misplaced) ??
      this.giveWay(shape, analysis) ??
      this.preamble.beforeParse(analysis);
    if (wait !== undefined) return wait;
    statements.parse(frame, name, statement);
    if (name === '' && misplaced === undefined && command === undefined)
      this.bindAtOnce(frame, statement, analysis);
    return undefined;
  }

  /**
   * The usual statement comes whole, as a Parse, Bind, Execute and Sync, and leaves nothing on its server. Its Bind could find
   * nothing that its Parse has not, so the rest goes with that.
   */
  private bindAtOnce(frame: Frame, statement: Statement, analysis: Analysis): void {
    const { link } = this;
    const { shape } = statement;
    const bindEnd = endOfUnnamedBind(frame);
    if (bindEnd === undefined || !isOrdinary(link, shape, analysis)) return;
    const end = this.endOfRequest(frame, bindEnd);
    if (end === undefined || !this.preamble.isNeedless(shape, analysis)) return;
    this.placement.onSent();
    this.recorder.note(frame, shape, analysis, undefined, statement);
    this.statements.onUnnamedBound();
    this.portals.bind('', undefined);
    this.undescribed = statement.rowType === undefined ? statement : undefined;
    this.executeAtOnce(frame, shape, bindEnd, end);
  }

  /** Where the Execute and Sync end that follow a Bind of the unnamed portal, if nothing keeps them from going with it. */
  private endOfRequest(frame: Frame, bindEnd: number): number | undefined {
    const { link } = this;
    const end =
      this.backends === undefined && link.waitingFor === undefined
        ? endOfExecution(frame, bindEnd)
        : undefined;
    return end !== undefined && end - frame.start <= link.pool.runtime.config.maxPacketSize ? end : undefined;
  }

  private executeAtOnce(frame: Frame, shape: Shape, bindEnd: number, end: number): void {
    const { link } = this;
    link.prologue.onExecute();
    link.server.sendRest(frame, bindEnd, end, this.undescribed);
    this.endSegment(frame, shape.endsTransaction);
  }

  private bind(frame: Frame): Wait | undefined {
    const { link, statements } = this;
    const portal = readName(frame);
    const nameStart = frame.position;
    const name = readName(frame);
    const nameEnd = frame.position;
    if (name === '' && statements.unnamedInDoubt) return 'a Parse';
    const statement = statements.find(name);
    // A name that is not known here may be one that SQL prepared.
    const shape = statement?.shape ?? UNKNOWN_SHAPE;
    const given = this.lookup.analyze(frame, shape, statement?.text);
    if (typeof given !== 'object') return given;
    const saved = this.readSequences(statement?.text, given);
    if (typeof saved === 'string') return saved;
    const analysis = saved?.analysis ?? given;
    const traces = tracesOf(frame, analysis.traces);
    const misplaced = this.placement.check(frame, shape, analysis, traces);
    if (misplaced !== undefined)
      return misplaced instanceof ErrorResponse ? link.refuse(frame, misplaced) : misplaced;
    const use = shape.backends;
    if (use !== undefined && this.opening.leading) return this.awaitOpening();
    const other = saved
      ? statement?.withText(saved.text)
      : use && statement && this.backendRelay().prepareBind(use, statement, frame);
    if (other === 'pending') return 'other sessions';
    const wait = this.giveWay(shape, analysis) ?? this.preamble.beforeBind(shape, analysis);
    if (wait !== undefined) return wait;
    const location =
      other === undefined
        ? statements.locate(name, statement, analysis)
        : statements.replace(other, analysis);
    if (location === 'pending') return 'a Parse';
    const lastWait =
      location === 'refused' || statement === undefined ? undefined : this.preamble.beforePortal(shape);
    if (lastWait !== undefined) return lastWait;

    if (use !== undefined && this.backendRelay().onSent(use)) link.waitAfterSegmentFor('other sessions');
    this.placement.onSent();
    this.recorder.note(frame, shape, analysis, traces, statement);
    link.bindSegment();
    link.work.onBind(portal, shape);
    if (name === '') statements.onUnnamedBound();
    else link.server.home.meter.add(PoolCell.Binds);
    if (portal === '') this.undescribed = other || statement?.rowType !== undefined ? undefined : statement;
    this.send(frame, location, name, nameStart, nameEnd);
    // With its values in its text, it is of no use again.
    if (saved !== undefined && typeof location === 'object')
      link.server.statements.abandonNamed(location.name);
    const followed = needsFollowing(link, shape, analysis) || statement?.command !== undefined;
    this.portals.bind(portal, followed ? { shape, analysis, statement } : undefined);
    const end =
      portal === '' && !followed && location !== 'refused' ? this.endOfRequest(frame, frame.end) : undefined;
    if (end !== undefined) this.executeAtOnce(frame, shape, frame.end, end);
    return undefined;
  }

  private describe(frame: Frame): Wait | undefined {
    const { link, statements } = this;
    const target = readTarget(frame);
    const name = readName(frame);
    frame.expectEnd();
    link.openSegment();
    if (target === Target.Portal) {
      link.forward(frame, name === '' ? this.undescribed : undefined);
      return undefined;
    }
    const location = statements.locate(name, statements.find(name), undefined);
    if (location === 'pending') return 'a Parse';
    this.send(frame, location, name, frame.start + HEADER_BYTES + 1, frame.end);
    return undefined;
  }

  private execute(frame: Frame): Wait | undefined {
    const { link } = this;
    const name = readName(frame);
    const portal = this.portals.get(name);
    frame.skip(4);
    frame.expectEnd();
    link.bindSegment();
    link.prologue.onExecute();
    if (link.work.onExecute(name)) link.server.injectedSegment = -1;
    if (portal === undefined) {
      link.forward(frame, this.backends?.watch(name));
      return undefined;
    }

    const { shape, analysis, statement } = portal;
    if (statement?.command !== undefined)
      return this.commandRelay().execute(statement.command) ? undefined : 'a command';
    if (analysis.listsPrepared) closePoolersStatements(link.server);
    link.forward(frame, watchTags(link, shape, analysis, statement?.text ?? ''));
    if (shape.copyIn) this.copy.expect();
    for (const sql of shape.resets ? restoreStatements(link.displacedStartup, shape.resets) : []) {
      injectStatement(link.server, sql);
      // DISCARD ALL commits by itself, so a later error could undo this and not the reset. A probe will tell.
      link.waitAfterSegmentFor('RESET');
    }
    if (shape.copyIn || link.waitingFor !== undefined) link.server.sendFlush();
    return undefined;
  }

  private close(frame: Frame): Wait | undefined {
    const { link } = this;
    // A write may follow in the same segment, where it is too late to give way.
    const followed = frame.end < frame.limit && frame.bytes[frame.end] !== Frontend.Sync;
    if (followed && this.transactionEnd.yieldServer(true)) return 'another server';
    link.openSegment();
    if (readTarget(frame) === Target.Portal) this.portals.bind(readName(frame), undefined);
    this.statements.close(frame.rewind());
    link.session.dirty.effects |= link.session.held & (Effect.SqlPrepared | Effect.HeldCursors);
    return undefined;
  }

  /** What a statement does to other sessions could not be taken back. */
  private awaitOpening(): Wait | undefined {
    return this.opening.leading ? this.link.drain('earlier replies') : undefined;
  }

  private readSequences(text: string | undefined, analysis: Analysis): Replacement | Wait | undefined {
    return analysis.namesSequenceRead ? prepareSequenceRead(this.link, text ?? '', analysis) : undefined;
  }

  /** DDL must not overtake lazy blocks. And before a transaction, the client may have to give up a server that it has only kept. */
  private giveWay(shape: Shape, analysis: Analysis): Wait | undefined {
    const { transactionEnd, link } = this;
    if (analysis.excludes.length > 0 && !link.client.mayExclude(analysis.excludes)) return 'lazy blocks';
    // To make room is to close the server, which would take a stranger's COMMIT with it.
    if (shape.listens && link.server.commitAhead !== undefined) return link.drain('earlier replies');
    if (shape.listens && transactionEnd.makeRoomToListen()) return 'another server';
    // PDO may deallocate an INSERT before it asks for the id.
    const sparesSequences = analysis.namesSequenceRead || onlyDeallocates(analysis);
    const renewsLinger = (analysis.effects & Effect.SequenceWrite) !== 0;
    return (renewsLinger || !sparesSequences) && transactionEnd.yieldServer(sparesSequences)
      ? 'another server'
      : undefined;
  }

  /** Sends a Bind or Describe, with the statement's name at the given place changed as need be. */
  private send(
    frame: Frame,
    location: StatementLocation,
    name: string,
    nameStart: number,
    nameEnd: number,
  ): void {
    const { link } = this;
    if (location === 'as named') {
      link.forward(frame);
    } else if (typeof location === 'object') {
      link.server.sendRenamed(frame, nameStart, nameEnd, name, location.name);
      link.forwardingRest = true;
    }
  }

  /** Handles another message in place of the client's. */
  private instead(
    write: (out: MessageWriter) => void,
    handle: (frame: Frame) => Wait | undefined,
  ): Wait | undefined {
    const { classifier } = this.link;
    classifier.next();
    const wait = handle(frameOf(write));
    classifier.next();
    return wait;
  }

  /** The frame must be just behind the text. */
  private commandIn({ bytes, position }: Frame, textStart: number): Command | undefined {
    return parseCommand(bytes, textStart, position - 1, this.link.session.dialect);
  }

  private commandRelay(): CommandRelay {
    this.commands ??= new CommandRelay(this.link);
    return this.commands;
  }

  backendRelay(): BackendRelay {
    this.backends ??= new BackendRelay(this.link, this.transactionEnd.linger);
    return this.backends;
  }
}

/** Whether all that bears on a statement is in its text, and nothing need be watched for as it runs. */
function isOrdinary(link: Link, shape: Shape, analysis: Analysis): boolean {
  return (
    (analysis.effects & ~(Effect.Write | Effect.SequenceWrite)) === 0 &&
    analysis.traces === undefined &&
    !analysis.namesSequenceRead &&
    !analysis.runsComputedSql &&
    !analysis.basis?.needsLookup &&
    !shape.prologue &&
    shape.backends === undefined &&
    !needsFollowing(link, shape, analysis)
  );
}

/** That of a Query, if all of it has come. */
function textOf({ type, bytes, start, end, remaining }: Frame): string | undefined {
  return type === Frontend.Query && remaining === 0
    ? bytes.toString('latin1', start + HEADER_BYTES, end - 1)
    : undefined;
}
