/** Sends all that precedes a client's statement on a server which has its settings. See state.ts for `Wait`. */

import { failQuietly, injectStatement } from '../server/internal-query.js';
import type { Analysis, Shape } from '../sql/analysis.js';
import { Status } from '../wire/protocol.js';
import { discard, discardBeforeBegin, discardsBefore } from './history/discards.js';
import type { Link } from './link.js';
import {
  closePoolersStatements,
  closeStrangersStatements,
  prepareNamespace,
  publishStatements,
  touchesNamespace,
} from './prepared/namespace.js';
import type { Wait } from './state.js';

export class Preamble {
  /** Whether the pooler's statements precede a Query, so that no Sync would follow their failure. */
  syncOwedOnError = false;
  /** The last open segment in which they did, with all of the client's requests before them answered. */
  private preparedSegment = -1;

  constructor(private readonly link: Link) {}

  /**
   * Brings a server that was just granted to where the client has been told that it is: in the transaction whose BEGIN was
   * answered early, or that has moved here. `followed` says that a statement of the client's is waiting.
   */
  onAttached(status: number, followed: boolean): void {
    const { link } = this;
    const { server, prologue } = link;
    this.preparedSegment = -1;
    if (server.statements.clientNamedForeign) closeStrangersStatements(server);
    prologue.restart(server.pending.segment);
    if (prologue.empty) return;

    // A lone BEGIN shares the statement's segment. The server skips the statement if it fails.
    const { answeredEarly } = prologue;
    const sharesSegment = answeredEarly && followed && status !== Status.Failed;
    discardBeforeBegin(link);
    if (!answeredEarly && !server.pending.empty) server.sendSync('pooler');
    link.subscription?.lend();
    prologue.send(server, (cause) =>
      server.close('error', 'could not begin the transaction', answeredEarly ? undefined : cause?.asFatal()),
    );
    server.status = status;
    server.stopwatch.beginTransaction();
    if (sharesSegment) return;

    link.waitFor('BEGIN');
    if (status === Status.Failed) {
      failQuietly(server);
      link.closeSegment();
    }
    if (link.segmentOpen) server.sendFlush();
    else server.sendSync('pooler');
  }

  beforeParse(analysis: Analysis): Wait | undefined {
    const wait = this.openSegment(analysis);
    // An EXECUTE is described by the statement that it names.
    if (wait === undefined && analysis.preparedUses.some(({ verb }) => verb === 'execute'))
      prepareNamespace(this.link, analysis);
    return wait;
  }

  beforeBind(shape: Shape, analysis: Analysis): Wait | undefined {
    return this.openSegment(analysis) ?? this.prepare(shape, analysis, false);
  }

  /** Comes last, when the server has the statement. */
  beforePortal(shape: Shape): Wait | undefined {
    return shape.plannable || this.link.work.portals ? undefined : this.endOwnTransaction(false);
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
    if (discarding) discard(link, discards, shape.plannable && !beforeQuery);
    if (namespace) prepareNamespace(link, analysis);
    if (beforeQuery && analysis.listsPrepared) closePoolersStatements(link.server);
    if (!beforeQuery || pending.empty) return undefined;
    if (beforeLoneQuery) this.oweSyncOnError();
    else this.preparedSegment = pending.segment;
    return undefined;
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
