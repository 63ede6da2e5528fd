import { fail, injectStatement } from '../server/internal-query.js';
import type { Traces } from '../sql/analysis.js';
import { type Analysis, Effect, type Shape } from '../sql/analysis.js';
import type { Frame } from '../wire/frame.js';
import { Frontend, Status } from '../wire/protocol.js';
import { discard, discardsBefore } from './history/discards.js';
import type { Placement } from './history/placement.js';
import type { Link } from './link.js';
import {
  closePoolersStatements,
  onlyDeallocates,
  prepareNamespace,
  publishStatements,
  touchesNamespace,
} from './prepared/namespace.js';
import type { TransactionEnd } from './transaction-end.js';

/** Does what must come before a client's statement. Where a method returns false, the request is held and tried again. */
export class Preamble {
  /** Whether the pooler's statements precede a Query, so that no Sync would follow their failure. */
  syncOwedOnError = false;
  /** The last open segment in which they did, with all of the client's requests before them answered. */
  private preparedSegment = -1;

  constructor(
    private readonly link: Link,
    private readonly transactionEnd: TransactionEnd,
    private readonly placement: Placement,
  ) {}

  /** Segments are numbered for each server. */
  reset(): void {
    this.preparedSegment = -1;
  }

  /** Comes before all else. Says whether the request is to be sent, is held, or has been answered with an error. */
  place(
    frame: Frame,
    shape: Shape,
    analysis: Analysis,
    traces: Traces | undefined,
  ): 'fits' | 'held' | 'refused' {
    const { link } = this;
    const verdict = this.placement.check(frame, shape, analysis, traces);
    if (typeof verdict === 'string') return verdict;
    if (frame.type === Frontend.Parse) return 'fits';
    fail(link.server, verdict);
    link.segmentOpen = true;
    if (frame.type === Frontend.Bind) return 'refused';
    if (frame.type === Frontend.Query) link.unnamed = undefined;
    link.server.sendSync('client');
    link.endSegment();
    return 'refused';
  }

  onSent(): void {
    this.placement.onSent();
  }

  openSegment(shape: Shape, analysis: Analysis): boolean {
    const { link } = this;
    if (!link.segmentOpen && !this.admit(shape, analysis)) return false;
    link.segmentOpen = true;
    return true;
  }

  beforeBind(shape: Shape, analysis: Analysis): boolean {
    return this.openSegment(shape, analysis) && this.prepare(shape, analysis, false);
  }

  /** Comes last, when the server has the statement. */
  beforePortal(shape: Shape): boolean {
    return shape.plannable || this.link.work.portals || this.clearInterjections(false);
  }

  beforeQuery(shape: Shape, analysis: Analysis): boolean {
    const { link } = this;
    if (!this.admit(shape, analysis) || !this.prepare(shape, analysis, true)) return false;
    if (!link.segmentOpen) return true;
    // A portal that was never executed would end with the Query's transaction, unless that becomes a block.
    const keepsPortals = link.work.portals && shape.controlsTransaction && !shape.showsData;
    if (!keepsPortals && !this.clearInterjections(true)) return false;
    if (this.preparedSegment === link.server.pending.segment) this.syncOwedOnError = link.draining = true;
    link.server.stale ||= this.mayStrandTransaction();
    return true;
  }

  /** A request is dropped after an error. If that was the pooler's, its Query is still owed a ReadyForQuery. */
  onSkipped(): void {
    const { link } = this;
    if (this.preparedSegment !== link.server.pending.segment) return;
    link.unnamed = link.server.statements.unnamed = undefined;
    link.server.sendSync('client');
    link.endSegment();
  }

  /** What must happen before the first message that carries a statement, while no segment is open. */
  private admit(shape: Shape, analysis: Analysis): boolean {
    const { link } = this;
    if (shape.listens && this.transactionEnd.makeRoomForHub()) return false;
    // PDO may deallocate an INSERT before it asks for the id.
    const sparesSequences = analysis.namesSequenceRead || onlyDeallocates(analysis);
    const renewsLinger = (analysis.effects & Effect.SequenceWrite) !== 0;
    if ((renewsLinger || !sparesSequences) && this.transactionEnd.yieldServer(sparesSequences)) return false;
    if (analysis.listsPrepared && link.server.pending.awaitsReady && link.session.statements.size > 0)
      return false;
    if (touchesNamespace(analysis) && publishStatements(link, analysis)) link.draining = true;
    return !link.draining;
  }

  /**
   * Where only the pooler has run something in the current transaction, a server would refuse a VACUUM or its like, and
   * PostgreSQL 18 would accept a DECLARE and leave a Query uncommitted. So it is ended, once no error can be hidden.
   */
  private clearInterjections(beforeQuery: boolean): boolean {
    const { link } = this;
    const { server, work } = link;
    const { pending } = server;
    if (server.injectedSegment !== pending.segment || work.executed === 'something') return true;
    if (work.executed === 'nothing' && server.status !== Status.Idle && !pending.awaitsReady) return true;
    if (pending.empty && work.executed === 'ended') {
      // The ReadyForQuery of a Sync would bring the facts of the client's commit, which must come with its own.
      injectStatement(server, 'COMMIT');
      server.injectedSegment = -1;
      if (beforeQuery) this.preparedSegment = pending.segment;
      return true;
    }
    if (pending.empty) server.sendSync('pooler');
    else server.sendFlush();
    link.draining = true;
    return false;
  }

  /**
   * Whether a Query would follow an Execute with no Sync or transaction block. PostgreSQL 18 may then say that it is
   * idle with the transaction still open, and fail the next statement, which could be a stranger's.
   */
  private mayStrandTransaction(): boolean {
    const { server, pool, work, controlSegment } = this.link;
    const inBlock = server.status !== Status.Idle && controlSegment < server.pending.oldestSegment;
    const executed = work.executed === 'something' || server.injectedSegment === server.pending.segment;
    if (!executed || inBlock || pool.mode === 'session') return false;
    return Number.parseInt(server.reported.get('server_version') ?? '', 10) >= 18;
  }

  /** Sends what must precede the statement's execution. */
  private prepare(shape: Shape, analysis: Analysis, beforeQuery: boolean): boolean {
    const { link } = this;
    const { pending } = link.server;
    const discards = discardsBefore(link, shape, analysis);
    const discarding = discards.length > 0;
    const namespace = touchesNamespace(analysis);
    if (!discarding && !namespace) return true;
    const beforeLoneQuery = beforeQuery && !link.segmentOpen;
    if (pending.awaitsReady && (discarding || beforeLoneQuery)) return false;
    if (beforeQuery && link.segmentOpen && !pending.empty) {
      // An error of the client's has the Query skipped, and one of the pooler's must answer it.
      link.server.sendFlush();
      link.draining = true;
      return false;
    }
    if (discarding) discard(link, discards, shape.plannable && !beforeQuery);
    if (namespace) prepareNamespace(link, analysis);
    if (beforeQuery && analysis.listsPrepared) closePoolersStatements(link.server);
    if (!beforeQuery || pending.empty) return true;
    if (beforeLoneQuery) this.syncOwedOnError = link.draining = true;
    else this.preparedSegment = pending.segment;
    return true;
  }
}
