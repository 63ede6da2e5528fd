import { fail, injectStatement } from '../server/internal-query.js';
import { restoreStatements } from '../session/apply.js';
import { MAX_GUESSED_TEXT_BYTES } from '../session/dirty-flags.js';
import type { Statement } from '../session/statement.js';
import type { Traces } from '../sql/analysis.js';
import { ANY_EFFECT, type Analysis, type BackendUse, Effect, type Shape } from '../sql/analysis.js';
import { type Command, parseCommand } from '../sql/command.js';
import { UNKNOWN_SHAPE } from '../sql/shapes.js';
import { PoolCell } from '../stats/counters.js';
import { ErrorResponse } from '../wire/error-response.js';
import type { Frame } from '../wire/frame.js';
import {
  NO_PARAMETER_TYPES,
  readBindValues,
  readName,
  readTarget,
  writeParse,
  writeQuery,
} from '../wire/frontend.js';
import { Frontend, HEADER_BYTES, Target } from '../wire/protocol.js';
import { frameOf } from '../wire/writer.js';
import { BackendRelay } from './backend-relay.js';
import { type CommandRelay, standInFor } from './command-relay.js';
import type { CopyIn } from './copy-in.js';
import { UnseenStateFinder } from './facts/unseen-state.js';
import { noteDraw } from './history/discards.js';
import { tracesOf } from './history/trace-recorder.js';
import type { Link } from './link.js';
import { notBatchedReason } from './not-batched.js';
import type { Preamble } from './preamble.js';
import { closePoolersStatements, onlyDeallocates, prepareNamespace } from './prepared/namespace.js';
import { needsFollowing, Portals, reportsOn, watchTags } from './prepared/portals.js';
import { readShape, type StatementLocation, type StatementRelay } from './prepared/statement-relay.js';
import type { TransactionEnd } from './transaction-end.js';

/**
 * Passes a client's requests to its server, with whatever the pooler must send around them, and notes what they
 * can do. Each method returns false when its message must wait, having changed nothing that a retry would repeat.
 */
export class Requests {
  private readonly portals = new Portals();
  private readonly unseen = new UnseenStateFinder();
  /** The statement of the unnamed portal, while its columns are not known. */
  private undescribed: Statement | undefined;

  constructor(
    private readonly link: Link,
    private readonly statements: StatementRelay,
    private readonly copy: CopyIn,
    private readonly transactionEnd: TransactionEnd,
    private readonly commands: CommandRelay,
    private readonly preamble: Preamble,
  ) {}

  request(frame: Frame): boolean {
    const { link } = this;
    switch (frame.type) {
      case Frontend.Query:
        return this.query(frame);
      case Frontend.FunctionCall:
        return this.call(frame, UNKNOWN_SHAPE);
      case Frontend.Sync:
        frame.expectEnd();
        link.forward(frame);

        link.endSegment();
        return true;
      case Frontend.Flush:
        frame.expectEnd();
        link.server.sendFlush();
        return true;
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

  private query(frame: Frame): boolean {
    const shape = readShape(this.link, frame);
    if (frame.remaining === 0) frame.expectEnd();
    if (shape.backends !== undefined) return this.queryOnBackends(frame, shape, shape.backends);
    const { link, commands } = this;
    const command = shape.command ? this.commandIn(frame, frame.start + HEADER_BYTES) : undefined;
    if (command === undefined) return this.call(frame, shape);
    if (!commands.catchUp()) return false;
    // Its server is idle while it waits, but must not be taken from under it.
    this.transactionEnd.endLinger();
    if (commands.failed) return this.query(frameOf((out) => writeQuery(out, standInFor(command))));
    if (!commands.query(command)) return false;
    link.server.stopwatch.start(link.pool.statementStats.of(shape), link.server.pending.segment - 1);
    link.unnamed = link.server.statements.unnamed = undefined;
    link.endSegment();
    return true;
  }

  private queryOnBackends(frame: Frame, shape: Shape, use: BackendUse): boolean {
    const { link, backends } = this;
    const text = backends.prepare(use, frame.rewind().string());
    if (text === undefined) return false;
    const refused = text instanceof ErrorResponse;
    if (
      !refused &&
      !this.call(
        frameOf((out) => writeQuery(out, text)),
        shape,
      )
    )
      return false;
    if (refused) {
      fail(link.server, text);
      link.server.sendSync('client');
      link.unnamed = undefined;
      link.endSegment();
    }
    if (backends.onSent(use)) link.draining = true;
    return true;
  }

  private get backends(): BackendRelay {
    this.link.backends ??= new BackendRelay(this.link, this.transactionEnd);
    return this.link.backends;
  }

  /** The frame must be just behind the text. */
  private commandIn({ bytes, position }: Frame, textStart: number): Command | undefined {
    return parseCommand(bytes, textStart, position - 1, this.link.session.dialect);
  }

  /** A Query or FunctionCall. */
  private call(frame: Frame, shape: Shape): boolean {
    const { link } = this;
    const analysis = link.pool.catalog.analyze(shape);
    const placing = this.preamble.place(frame, shape, analysis, analysis.traces);
    if (placing !== 'fits') return placing === 'refused';
    if (!this.preamble.beforeQuery(shape, analysis)) return false;
    this.note(shape, analysis);
    this.noteHistory(frame, shape, analysis.traces, undefined);
    this.noteSettingNames(frame, analysis, undefined);
    if (frame.type === Frontend.FunctionCall) {
      link.forward(frame);
    } else {
      this.statements.beforeQuery();
      const text = reportsOn(link, shape) ? frame.rewind().take(frame.unread).slice(0, -1) : '';
      link.forward(frame, watchTags(link, shape, analysis, text));
      if (shape.copyIn) this.copy.expect();
      if (shape.resets !== undefined && this.transactionEnd.restoreAfterQuery(shape)) link.draining = true;
    }
    link.endSegment();
    return true;
  }

  /** With a command, the frame is that of its stand-in. */
  private parse(frame: Frame, command?: Command): boolean {
    const { link, statements } = this;
    const name = readName(frame);
    // Whether the name is still taken depends on what earlier segments deallocate.
    if (name !== '' && link.server.pending.awaitsReady && statements.find(name) !== undefined) return false;
    const textStart = frame.position;
    const shape = readShape(link, frame);
    const found = shape.command ? this.commandIn(frame, textStart) : undefined;
    if (found?.kind === 'error' && found.atParse) {
      link.segmentOpen = true;
      fail(link.server, found.error);
      return true;
    }
    if (found !== undefined) {
      return this.parse(
        frameOf((out) => writeParse(out, name, standInFor(found), NO_PARAMETER_TYPES)),
        found,
      );
    }
    const statement = statements.read(frame, shape, textStart);
    statement.command = command;
    const analysis = link.pool.catalog.analyze(statement.shape);
    if (this.preamble.place(frame, statement.shape, analysis, analysis.traces) === 'held') return false;
    if (!this.preamble.openSegment(statement.shape, analysis)) return false;
    // An EXECUTE is described by the statement that it names.
    if (analysis.preparedUses.some(({ verb }) => verb === 'execute')) prepareNamespace(link, analysis);
    statements.parse(frame, name, statement);
    return true;
  }

  private bind(frame: Frame): boolean {
    const { link, statements } = this;
    const portal = readName(frame);
    const nameStart = frame.position;
    const name = readName(frame);
    const nameEnd = frame.position;
    const statement = statements.find(name);
    // A name that is not known here may be one that SQL prepared.
    const shape = statement?.shape ?? UNKNOWN_SHAPE;
    const analysis = link.pool.catalog.analyze(shape);

    const traces = tracesOf(frame, analysis.traces);
    const placing = this.preamble.place(frame, shape, analysis, traces);
    if (placing !== 'fits') return placing === 'refused';
    const use = shape.backends;
    const other = use && statement && this.backends.prepareBind(use, statement, frame);
    if (other === 'pending') return false;
    if (!this.preamble.beforeBind(shape, analysis)) return false;
    const location =
      other === undefined
        ? statements.locate(name, statement, analysis)
        : statements.replace(other, analysis);
    if (location === 'pending') return false;
    if (location !== 'refused' && !this.preamble.beforePortal(shape)) return false;
    if (use !== undefined && this.backends.onSent(use)) link.drainAfterSegment = true;

    this.note(shape, analysis);
    this.noteHistory(frame, shape, traces, statement);
    this.noteSettingNames(frame, analysis, statement?.text ?? '');
    link.segmentBound = true;
    link.work.onBind(portal, shape);
    if (name === '') statements.onUnnamedBound();
    if (portal === '') this.undescribed = other || statement?.rowType !== undefined ? undefined : statement;
    if (name !== '') link.server.home.meter.add(PoolCell.Binds);
    this.send(frame, location, name, nameStart, nameEnd);
    const followed = needsFollowing(link, shape, analysis) || statement?.command !== undefined;
    this.portals.bind(portal, followed ? { shape, analysis, statement } : undefined);
    return true;
  }

  private describe(frame: Frame): boolean {
    const { link, statements } = this;
    const target = readTarget(frame);
    const name = readName(frame);
    frame.expectEnd();
    link.segmentOpen = true;
    if (target === Target.Portal) {
      link.forward(frame, name === '' ? this.undescribed : undefined);
      return true;
    }
    const location = statements.locate(name, statements.find(name), undefined);
    if (location === 'pending') return false;
    this.send(frame, location, name, frame.start + HEADER_BYTES + 1, frame.end);
    return true;
  }

  private execute(frame: Frame): boolean {
    const { link } = this;
    const name = readName(frame);
    const portal = this.portals.get(name);
    frame.skip(4);
    frame.expectEnd();
    link.segmentOpen = link.segmentBound = true;
    link.prologue.onExecute();
    if (link.work.onExecute(name)) link.server.injectedSegment = -1;
    if (portal === undefined) {
      link.forward(frame, link.backends?.watch(name));
      return true;
    }
    const { shape, analysis, statement } = portal;
    if (statement?.command !== undefined) return this.commands.execute(statement.command);
    if (analysis.listsPrepared) closePoolersStatements(link.server);
    link.forward(frame, watchTags(link, shape, analysis, statement?.text ?? ''));
    if (shape.copyIn) this.copy.expect();
    for (const sql of shape.resets === undefined
      ? []
      : restoreStatements(link.displacedStartup, shape.resets)) {
      injectStatement(link.server, sql);
      // DISCARD ALL commits by itself, so a later error could undo this and not the reset. A probe will tell.
      link.drainAfterSegment = true;
    }
    if (shape.copyIn || link.draining) link.server.sendFlush();
    return true;
  }

  private close(frame: Frame): boolean {
    const { link } = this;
    // A write may follow in the same segment, where it is too late to give way.
    const followed = frame.end < frame.limit && frame.bytes[frame.end] !== Frontend.Sync;
    if (followed && this.transactionEnd.yieldServer(true)) return false;
    link.segmentOpen = true;
    if (readTarget(frame) === Target.Portal) this.portals.bind(readName(frame), undefined);
    this.statements.close(frame.rewind());
    link.session.dirty.effects |= link.session.held & (Effect.SqlPrepared | Effect.HeldCursors);
    return true;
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

  private note(shape: Shape, analysis: Analysis): void {
    const { link } = this;
    const { effects } = analysis;
    const fresh = effects & ~link.effects;
    this.count(shape, analysis);
    this.transactionEnd.code.note(shape, analysis);
    link.effects |= effects;
    const { segment } = link.server.pending;
    if (shape.showsData) {
      link.mayHaveRead = true;
      // A utility statement may commit by itself, and so may a text with several statements.
      if (!shape.plannable || link.controlSegment === segment) link.lateReadSegment = segment;
    }
    if (shape.controlsTransaction) link.controlSegment = segment;
    if ((effects & ~Effect.Write) === 0) return;

    const { server, session, pool } = link;
    const harmless = (session.held & Effect.SqlPrepared) === 0 && onlyDeallocates(analysis);
    session.dirty.add(analysis, harmless ? 0 : effects);
    this.unseen.note(session, analysis);
    if (shape.resets?.all && !analysis.computesSettingName && link.idle) session.unnamedSettings = false;
    link.resetSent ||= shape.resets !== undefined;
    if (analysis.namesSequenceRead) pool.catalog.onSequenceRead();
    if (effects & Effect.SequenceWrite) noteDraw(link, analysis.traces?.setsSequence === true);
    if (effects & Effect.ParseContext) {
      link.contextSegment = server.pending.segment;
      link.contextTainted ||= (effects & ANY_EFFECT) !== ANY_EFFECT;
    }
    if (fresh & Effect.Ddl) {
      const epoch = pool.catalog.beginDdl();
      // Its own DDL is among this transaction's effects already.
      if (link.catalogEpoch === epoch) link.catalogEpoch = (epoch + 1) | 0;
    }
  }

  private noteHistory(
    frame: Frame,
    shape: Shape,
    traces: Traces | undefined,
    statement: Statement | undefined,
  ): void {
    const { prologue, server } = this.link;
    this.preamble.onSent();
    prologue.note(frame, shape, statement, server.pending.segment);
    if (traces !== undefined) this.transactionEnd.traces.note(frame, traces, shape.prologue);
  }

  private count(shape: Shape, analysis: Analysis): void {
    const { link } = this;
    const meter = link.pool.statementStats.of(shape);
    const obstacle = notBatchedReason(link, shape, analysis);
    if (obstacle !== undefined) meter.notBatched(obstacle);
    link.server.stopwatch.start(meter);
    this.transactionEnd.pins.suspect(meter, analysis.effects);
  }

  /** Finds the names that the text alone does not give. `boundText` is the statement's, for a Bind. */
  private noteSettingNames(frame: Frame, analysis: Analysis, boundText: string | undefined): void {
    if ((analysis.effects & Effect.Settings) === 0) return;
    const { dirty } = this.link.session;
    const positions = analysis.settingNameParameters;
    const values =
      boundText !== undefined && positions.length > 0 && frame.remaining === 0 ? readBindValues(frame) : [];
    for (const position of positions) dirty.addSettingName(values[position] ?? undefined);
    if (!analysis.otherSettings) return;
    const start = frame.start + HEADER_BYTES;
    const message = frame.bytes.toString(
      'latin1',
      start,
      Math.min(frame.end, start + MAX_GUESSED_TEXT_BYTES),
    );
    const texts = [message, boundText?.slice(0, MAX_GUESSED_TEXT_BYTES) ?? ''];
    for (const text of texts) dirty.guessNames(text);
    this.unseen.search(this.link.session, this.link.pool.catalog, analysis, texts);
  }
}
