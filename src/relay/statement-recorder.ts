import type { Statement } from '../session/statement.js';
import type { Traces } from '../sql/analysis.js';
import { ANY_EFFECT, type Analysis, Effect, type Shape } from '../sql/analysis.js';
import { EVERYTHING } from '../sql/catalog-keys.js';
import type { Frame } from '../wire/frame.js';
import { readBindValues } from '../wire/frontend.js';
import { Frontend, Status } from '../wire/protocol.js';
import { PendingDdl } from './facts/pending-ddl.js';
import { textsSent, UnseenStateFinder } from './facts/unseen-state.js';
import { noteDraw } from './history/discards.js';
import { staysLazy } from './lazy-estimate.js';
import type { Link } from './link.js';
import { notBatchedReason } from './not-batched.js';
import { onlyDeallocates } from './prepared/namespace.js';
import { noteDrawingStatement } from './sequence-relay.js';
import type { TransactionEnd } from './transaction-end.js';

/** Notes what each statement that is sent can do, for the end of its transaction and for the statistics. */
export class StatementRecorder {
  private readonly unseen = new UnseenStateFinder();

  constructor(
    private readonly link: Link,
    private readonly transactionEnd: TransactionEnd,
  ) {}

  /** Takes a Query or FunctionCall, or a Bind with its statement and the traces that its values make. For one that has none, its Parse will do. */
  note(
    frame: Frame,
    shape: Shape,
    analysis: Analysis,
    traces: Traces | undefined,
    statement?: Statement,
  ): void {
    const { link, transactionEnd } = this;
    this.count(shape, analysis);
    link.server.stopwatch.couldBeLazy &&= staysLazy(link, frame, shape, analysis);
    transactionEnd.code.note(shape, analysis);
    this.noteDdl(shape, analysis);
    this.noteEffects(shape, analysis);
    if (analysis.effects & Effect.SequenceWrite)
      noteDrawingStatement(link, shape, analysis, frame, statement?.text);
    link.prologue.note(frame, shape, statement, link.server.pending.segment);
    if (traces !== undefined) transactionEnd.traces.note(frame, traces, shape);
    this.noteSettingNames(
      frame,
      analysis,
      frame.type === Frontend.Bind ? (statement?.text ?? '') : undefined,
    );
  }

  private noteEffects(shape: Shape, analysis: Analysis): void {
    const { link } = this;
    const { effects } = analysis;
    link.effects |= effects;
    const { segment } = link.server.pending;
    if (shape.showsData) {
      link.mayHaveRead = true;
      // A utility statement may commit by itself, and so may a text with several statements.
      if (!shape.plannable || link.controlSegment === segment) link.lateReadSegment = segment;
    }
    if (shape.controlsTransaction) {
      // What precedes a BEGIN in its transaction is undone with the block.
      const first = link.server.status === Status.Idle && link.controlSegment !== segment;
      const settled = (first || !link.segmentBound) && !link.server.pending.awaitsReady;
      link.controlSegment = segment;
      // A BEGIN inside a block saves nothing.
      if (!settled) link.reportedAtSave = undefined;
      else if (first || shape.begin === undefined) link.reportedAtSave = link.session.reported;
    }
    if ((effects & ~Effect.Write) === 0) return;

    const { server, session } = link;
    const harmless = (session.held & Effect.SqlPrepared) === 0 && onlyDeallocates(analysis);
    session.dirty.add(analysis, harmless ? 0 : effects);
    this.unseen.note(session, analysis);
    if (shape.resets?.all && !analysis.computesSettingName && link.idle) session.unnamedSettings = false;
    link.resetSent ||= shape.resets !== undefined;
    if (effects & Effect.SequenceWrite) noteDraw(link, analysis.traces?.setsSequence === true);
    if (effects & Effect.ParseContext) {
      link.contextSegment = server.pending.segment;
      link.contextTainted ||= (effects & ANY_EFFECT) !== ANY_EFFECT;
    }
  }

  private noteDdl({ mayEndBlock }: Shape, { effects, changes, basis }: Analysis): void {
    const { link } = this;
    const { status, pending } = link.server;
    if (effects & Effect.Ddl) link.ddl ??= new PendingDdl(link.pool.catalog.queue);
    link.ddl?.note(
      link.ddl.definesCallee(basis, changes) ? [EVERYTHING] : changes,
      mayEndBlock || status === Status.Idle || link.controlSegment >= pending.oldestSegment,
    );
  }

  private count(shape: Shape, analysis: Analysis): void {
    const { link } = this;
    const meter = link.pool.statementStats.of(shape);
    const reason = notBatchedReason(link, shape, analysis);
    if (reason !== undefined) meter.notBatched(reason);
    link.server.stopwatch.start(shape, meter);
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
    const texts = textsSent(frame, boundText);
    for (const text of texts) dirty.guessNames(text);
    this.unseen.search(this.link.session, this.link, analysis, texts);
  }
}
