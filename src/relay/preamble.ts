/** Sends all that precedes a client's statement on a server that has had its opening. See state.ts for `Wait`. */

import { injectStatement } from '../server/internal-query.js';
import { OWN_NAME } from '../server/statements.js';
import type { Analysis, PreparedUse, Shape } from '../sql/analysis.js';
import { Status, Target } from '../wire/protocol.js';
import { discard, discardsBefore } from './history/discards.js';
import type { Link } from './link.js';
import {
  closePoolersStatements,
  onlyDeallocates,
  prepareNamespace,
  publishStatements,
  touchesNamespace,
} from './prepared/namespace.js';
import type { Wait } from './state.js';

const isExecute = ({ verb }: PreparedUse): boolean => verb === 'execute';

export class Preamble {
  /** Whether the pooler's statements precede a Query, so that no Sync would follow their failure. */
  syncOwedOnError = false;
  /** The last open segment in which they did, with all of the client's requests before them answered. */
  private preparedSegment = -1;
  /** Whether they have failed in a block of their own. */
  private stranded = false;

  constructor(private readonly link: Link) {}

  onAttached(): void {
    this.preparedSegment = -1;
    this.syncOwedOnError = this.stranded = false;
  }

  /**
   * At a ReadyForQuery that the client is owed. If an error has left the server in a block of the pooler's, this rolls that
   * back, asks for another ReadyForQuery in its place, and returns true.
   */
  rollsBack(): boolean {
    const { server } = this.link;
    this.syncOwedOnError = false;
    this.stranded &&= server.status !== Status.Idle;
    if (!this.stranded) return false;
    // A statement that failed has left its portal.
    server.sendClose(Target.Portal, OWN_NAME, 'pooler');
    injectStatement(server, 'ROLLBACK', undefined, 'pooler');
    server.sendSync('client');
    return true;
  }

  beforeParse(analysis: Analysis): Wait | undefined {
    const wait = this.openSegment(analysis);
    // An EXECUTE is described by the statement that it names.
    if (wait === undefined && analysis.preparedUses.some(isExecute)) prepareNamespace(this.link, analysis);
    return wait;
  }

  beforeBind(shape: Shape, analysis: Analysis): Wait | undefined {
    return this.openSegment(analysis) ?? this.prepare(shape, analysis, false);
  }

  /** Comes last, when the server has the statement. */
  beforePortal(shape: Shape): Wait | undefined {
    return shape.plannable || this.link.work.portals ? undefined : this.endOwnTransaction(false);
  }

  /** Whether `beforeBind` and `beforePortal` would find nothing to do, in a segment that is open. */
  isNeedless(shape: Shape, analysis: Analysis): boolean {
    const { link } = this;
    if (!shape.plannable && link.server.injectedSegment === link.server.pending.segment) return false;
    return !touchesNamespace(analysis) && discardsBefore(link, shape, analysis).length === 0;
  }

  beforeQuery(shape: Shape, analysis: Analysis): Wait | undefined {
    const { link } = this;
    // A portal that was never executed would end with the Query's transaction, unless that becomes a block.
    const keepsPortals = link.work.portals && shape.controlsTransaction && !shape.showsData;
    const wait =
      this.publish(analysis) ??
      this.prepare(shape, analysis, true) ??
      (link.segmentOpen && !keepsPortals ? this.endOwnTransaction(true) : undefined);
    if (wait !== undefined || !link.segmentOpen) return wait;
    if (this.preparedSegment === link.server.pending.segment) this.oweSyncOnError();
    link.server.stale ||= this.mayStrandTransaction();
    return undefined;
  }

  /** A request is dropped after an error. If that was the pooler's, its Query is still owed a ReadyForQuery. */
  onSkipped(): void {
    const { link } = this;
    if (this.preparedSegment !== link.server.pending.segment) return;
    link.dropUnnamed();
    link.server.sendSync('client');
    link.endSegment();
  }

  private openSegment(analysis: Analysis): Wait | undefined {
    const wait = this.link.segmentOpen ? undefined : this.publish(analysis);
    if (wait === undefined) this.link.openSegment();
    return wait;
  }

  /** Gives SQL the client's protocol-level statements that it is about to look for. */
  private publish(analysis: Analysis): Wait | undefined {
    const { link } = this;
    if (!touchesNamespace(analysis)) return undefined;
    // Each copy has a segment of its own, which a failure of the opening would not have skipped.
    if (link.behindOpening && link.session.statements.size > 0 && !onlyDeallocates(analysis))
      return link.drain('earlier replies');
    if (analysis.listsPrepared && link.server.pending.awaitsReady && link.session.statements.size > 0)
      return 'earlier replies';
    return publishStatements(link, analysis) ? link.waitFor('a Parse') : undefined;
  }

  /** Sends what must precede the statement's execution. */
  private prepare(shape: Shape, analysis: Analysis, beforeQuery: boolean): Wait | undefined {
    const { link } = this;
    const { pending } = link.server;
    const discards = discardsBefore(link, shape, analysis);
    const discarding = discards.length > 0;
    const namespace = touchesNamespace(analysis);
    if (!discarding && !namespace) return undefined;

    const beforeLoneQuery = beforeQuery && !link.segmentOpen;
    if (pending.awaitsReady && (discarding || beforeLoneQuery)) return 'earlier replies';
    // An error of the client's has the Query skipped, and one of the pooler's must answer it.
    if (beforeQuery && link.segmentOpen && !pending.empty) return link.drain('earlier replies');
    if (discarding) discard(link, discards, shape.plannable && !beforeQuery, () => this.onStranded());
    if (namespace) prepareNamespace(link, analysis);
    if (beforeQuery && analysis.listsPrepared) closePoolersStatements(link.server);
    if (!beforeQuery || pending.empty) return undefined;
    if (beforeLoneQuery) this.oweSyncOnError();
    else this.preparedSegment = pending.segment;
    return undefined;
  }

  /** Nothing more is sent until the block has been rolled back. */
  private onStranded(): void {
    const { link } = this;
    this.stranded = true;
    if (link.segmentOpen) link.waitAfterSegmentFor('earlier replies');
    else link.waitFor('earlier replies');
  }

  private oweSyncOnError(): void {
    this.syncOwedOnError = true;
    this.link.waitFor('earlier replies');
  }

  /**
   * Where only the pooler has run something in the current transaction, a server would refuse a VACUUM or its like, and
   * PostgreSQL 18 would accept a DECLARE and leave a Query uncommitted. So it is ended, once no error can be hidden.
   */
  private endOwnTransaction(beforeQuery: boolean): Wait | undefined {
    const { link } = this;
    const { server, work } = link;
    const { pending } = server;
    if (server.injectedSegment !== pending.segment || work.executed === 'something') return undefined;
    if (work.executed === 'nothing' && server.status !== Status.Idle && !pending.awaitsReady)
      return undefined;
    if (!pending.empty) return link.drain('earlier replies');
    if (work.executed === 'nothing') {
      server.sendSync('pooler');
      return link.waitFor('earlier replies');
    }
    // The ReadyForQuery of a Sync would bring the facts of the client's commit, which must come with its own.
    injectStatement(server, 'COMMIT');
    server.injectedSegment = -1;
    if (beforeQuery) this.preparedSegment = pending.segment;
    return undefined;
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
}
