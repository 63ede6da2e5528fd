/**
 * Holds a client's statement until the catalog cache has what it names.
 *
 * The lookup runs on the client's own server, so it never waits for another, and a pool of one is enough. Inside a
 * transaction it takes the snapshot that the statement was about to take. Where it must not, or that transaction has failed,
 * a spare server does instead, and failing that the statement counts as able to do anything.
 */

import { isDenial } from '../../pool/catalog.js';
import { lookUpInTransaction, lookupsOn } from '../../server/catalog-lookups.js';
import { mayBeHindered } from '../../server/probing.js';
import { ANY_EFFECT, type Analysis, Effect, type Shape } from '../../sql/analysis.js';
import type { CatalogCache } from '../../sql/catalog-cache.js';
import type { CatalogSource } from '../../sql/catalog-entries.js';
import { shapeOfArguments } from '../../sql/shapes.js';
import { PoolCell } from '../../stats/counters.js';
import { CANCELED, ErrorResponse, Refusal } from '../../wire/error-response.js';
import type { Frame } from '../../wire/frame.js';
import { Frontend, Status } from '../../wire/protocol.js';
import type { Link } from '../link.js';
import type { Wait } from '../state.js';
import type { TransactionEnd } from '../transaction-end.js';
import { textsSent } from './unseen-state.js';

/** After a lookup has failed, the client's statements go without for this long. */
const RETRY_DELAY_MS = 5_000;

export class CatalogLookup {
  /** Whether the request that is next has had its lookup. It goes on whatever has come of that. */
  private tried = false;
  /** What that request is to fail with. */
  private failure: ErrorResponse | undefined;
  private retryAtMs = 0;

  constructor(
    private readonly link: Link,
    private readonly transactionEnd: TransactionEnd,
  ) {}

  /** Returns the analysis of a statement that may go on, or what it waits for, or nothing if it has been answered with an error. */
  analyze(frame: Frame, shape: Shape, boundText?: string): Analysis | Wait | undefined {
    const { link } = this;
    if (this.failure !== undefined) return this.refuse(frame, this.failure);
    const analysis = link.analyze(shape);
    if (this.tried || !(analysis.basis?.needsLookup || analysis.runsComputedSql)) return analysis;
    if (!this.isWorthwhile(frame, shape)) return analysis;
    const texts = frame.type === Frontend.Parse ? [] : textsSent(frame, boundText);
    if (this.lacking(shape, texts).length === 0) return analysis;
    const { server, pool } = link;
    if (pool.versionChecks.denied || pool.runtime.now() < this.retryAtMs) {
      pool.catalog.defer(shape);
      return analysis;
    }
    if (!server.pending.empty) return link.drain('earlier replies');
    if (server.cancelsUnderWay > 0) return 'awaiting cancel';
    void this.run(shape, texts);
    return 'looking up';
  }

  /** A request has been dealt with. */
  onConsumed(): void {
    this.tried = false;
  }

  /** A cancel is for the request that is waiting. */
  cancel(): void {
    if (this.link.phase === 'looking up') this.failure ??= CANCELED;
  }

  private isWorthwhile({ type }: Frame, shape: Shape): boolean {
    const { link } = this;
    if (link.pool.mode === 'session') return false;
    // The Parse of a utility statement runs nothing, and takes no snapshot.
    if (type === Frontend.Parse && !shape.plannable && !link.idle) return false;
    return !this.inFailedBlock || shape.controlsTransaction || !link.server.pending.empty;
  }

  private get inFailedBlock(): boolean {
    const { server, work } = this.link;
    return server.status === Status.Failed && work.executed === 'nothing';
  }

  /** What is sent to code that runs its arguments may name more. */
  private lacking(shape: Shape, texts: readonly string[]): Shape[] {
    const { link } = this;
    const needsLookup = (one: Shape): boolean => link.analyze(one).basis?.needsLookup === true;
    if (needsLookup(shape)) return [shape];
    return link.analyze(shape).runsComputedSql ? texts.map(shapeOfArguments).filter(needsLookup) : [];
  }

  private async run(shape: Shape, texts: readonly string[]): Promise<void> {
    const { link } = this;
    const { server, idle, phase } = link;
    link.enter('looking up');
    this.tried = true;
    link.pool.meter.add(PoolCell.CatalogLookups);
    await this.read(shape, texts).catch((error) => server.failure === undefined && this.onFailure(error));
    if (link.active && (server.skipping || (!idle && !link.segmentOpen)))
      await new Promise((resolve) => server.sendSync('pooler', { onSettled: resolve }));
    if (!link.active) return;
    link.enter(phase);
    this.resume(shape);
  }

  private async read(shape: Shape, texts: readonly string[]): Promise<void> {
    const { link } = this;
    const { server, pool, session, idle, effects } = link;
    const { catalog } = pool;
    const { standby } = server.home.spec;
    const load = async (source: CatalogSource, own?: CatalogCache): Promise<void> => {
      // Only after the first round is it known whether the texts matter.
      for (const some of [[], texts]) {
        const shapes = this.lacking(shape, some);
        await (own === undefined ? catalog.lookUp(shapes, source) : own.load(own.lacking(shapes), source));
      }
    };
    const possible = idle || !(this.inFailedBlock || shape.precedesSnapshot);
    const elsewhere = (standby || !possible) && pool.checkIn.lendSpare((run) => load(catalog.sourceOf(run)));
    if (elsewhere) return elsewhere;
    if (!possible) return;

    // A standby may be behind, and a transaction sees its own DDL, which code that cannot be read may have been too.
    const apart = standby || (effects & Effect.Ddl) !== 0 || (effects & ANY_EFFECT) === ANY_EFFECT;
    if (apart) link.ownCatalog ??= catalog.createCache();
    if (idle) return load(catalog.sourceOf(lookupsOn(server, mayBeHindered(session))), link.ownCatalog);
    if (link.segmentOpen) server.injectedSegment = server.pending.segment;
    await lookUpInTransaction(server, (run, keepsSnapshot) =>
      load(catalog.sourceOf(run, keepsSnapshot ? link.catalogEpoch : undefined), link.ownCatalog),
    );
  }

  private onFailure(error: unknown): void {
    const { pool, server, session } = this.link;
    // It has aborted the client's transaction.
    if (server.skipping && error instanceof Refusal)
      this.failure ??= ErrorResponse.of('ERROR', error.response.code, error.message);
    if (isDenial(error) && !session.settings.has('session_authorization')) pool.versionChecks.onDenied();
    this.retryAtMs = pool.runtime.now() + RETRY_DELAY_MS;
    pool.catalog.onFailure(error);
  }

  private resume(shape: Shape): void {
    const { pool, client, idle, kept, subscription } = this.link;
    const { basis, read } = pool.catalog.analyze(shape);
    if (basis?.needsLookup) pool.catalog.defer(shape);
    // It came here only because it was not known to be a plain read.
    const forReplica = read !== 'no' && pool.router.standbys.length > 0 && this.failure === undefined;
    if (forReplica && idle && !kept && !subscription?.lent && !this.transactionEnd.pinned)
      this.transactionEnd.release();
    else client.resume();
  }

  private refuse(frame: Frame, error: ErrorResponse): undefined {
    this.failure = undefined;
    if (frame.type === Frontend.Parse && frame.rewind().byte() === 0) this.link.unnamed = undefined;
    return this.link.refuse(frame, error);
  }
}
