/**
 * A READ COMMITTED block that has only read, and so holds no server.
 *
 * At that level each statement has a snapshot of its own, so a plain read can run anywhere, as it does outside a block. The
 * pooler answers for local values, savepoints and the block's end. At anything else the block becomes real: its log is made
 * the prologue of a relay, and the client gets a server in the usual way. That includes whatever would fail, so that each
 * error is a server's own.
 *
 *     lazy ──► ended
 *       └────► real ──► ended, once its server has the locks of its reads
 *                └────► lazy and doomed, if DDL can wait no longer for it to get a server
 */

import type { Pool } from '../../pool/pool.js';
import type { ClassifiedRequest, RoutedBlock } from '../../pool/router.js';
import type { Relay } from '../../relay/relay.js';
import { tell } from '../../server/reported.js';
import { UnnamedStatement } from '../../server/unnamed-statement.js';
import { isName } from '../../session/history.js';
import type { Settings } from '../../session/settings.js';
import { Statement } from '../../session/statement.js';
import { DEFAULT_ISOLATION } from '../../session/timeouts.js';
import type { Analysis, Shape } from '../../sql/analysis.js';
import { type Begin, isReadCommitted } from '../../sql/begin.js';
import type { BlockStatement } from '../../sql/block-statement.js';
import type { Tag } from '../../sql/catalog-keys.js';
import { hasTimeLiteral, mentionsMoment } from '../../sql/time-literal.js';
import { PoolCell } from '../../stats/counters.js';
import { writeReadyForQuery } from '../../wire/backend.js';
import type { CompleteRequest } from '../../wire/complete-request.js';
import type { ErrorResponse } from '../../wire/error-response.js';
import type { Frame } from '../../wire/frame.js';
import { Frontend, Status, Target } from '../../wire/protocol.js';
import type { MessageWriter } from '../../wire/writer.js';
import { BlockLog, type Entry } from './block-log.js';
import { BlockWatch, type WatchedBlock, type WatchedClient } from './block-watch.js';
import { LocalRequest, sentIn } from './local-request.js';
import { type Assignment, assign, assignmentsOf, type LocalValues, type Oracle } from './local-values.js';
import { type Attempt, type Outcome, Trials } from './trials.js';

const NO_ROW: readonly string[] = [];

/** The client, as its block sees it. */
export interface BlockClient extends WatchedClient {
  readonly out: MessageWriter;
  status: number;
  /** Offers a request to the router. Returns whether that has taken it. */
  route(request: ClassifiedRequest): boolean;
  /** Holds its request. What this returns has that tried again. */
  postpone(): () => void;
  /** Leaves the queue for a server. Returns whether it was in it. */
  stopWaiting(): boolean;
  resume(): void;
}

/** What has become of a request. */
export type Verdict = 'answered' | 'held' | 'for a server';

export function endsBlock({ blockStatement }: Shape): boolean {
  return blockStatement?.kind === 'commit' || blockStatement?.kind === 'rollback';
}

export class LazyBlock implements WatchedBlock, RoutedBlock, Oracle {
  state: 'lazy' | 'real' | 'ended' = 'lazy';
  retrying = false;
  aheadOfReplicas = false;
  /** What its next statement fails with, unless that ends it. */
  fate: ErrorResponse | undefined = undefined;
  readonly sinceMs: number;
  activeAtMs: number;
  defaults: Settings | undefined;
  private readonly log = new BlockLog();
  private readonly trials: Trials;
  /** Those from before the block. */
  private readonly outer: LocalValues;
  private onDefaults: (() => void) | undefined = undefined;
  /** The read that is under way. */
  private reading: Entry | undefined = undefined;
  /** The last statement, if that was a read which left the unnamed portal. */
  private portal: Entry | undefined = undefined;
  /** Its local values when it became real. */
  private lastLocal: Settings | undefined = undefined;
  /** The outcomes that the current request has waited for, so that none is outdated while it waits for the next. */
  private awaited: Map<string, Outcome> | undefined = undefined;
  private readonly assigned: string[] = [];
  private readonly watch: BlockWatch;

  private constructor(
    private readonly client: BlockClient,
    private readonly relay: Relay,
    private readonly pool: Pool,
    private readonly begin: Begin,
  ) {
    const { session } = client;
    this.sinceMs = this.activeAtMs = pool.runtime.now();
    this.outer = { settings: session.settings, reported: session.reported };
    this.trials = Trials.of(pool);
    this.watch = new BlockWatch(this, client, pool.runtime);
    this.defaults = this.trials.find(session, session.settings, undefined, this.sinceMs, ({ values }) => {
      this.defaults = values;
      if (this.state !== 'lazy') return;
      if (this.mayStayLazy) this.onDefaults?.();
      else client.needServer();
    })?.values;
  }

  /** Undefined if the block that this begins is known to have a higher isolation level. */
  static for(client: BlockClient, relay: Relay, pool: Pool, begin: Begin): LazyBlock | undefined {
    const isolation = begin.isolation ?? client.session.settings.get(DEFAULT_ISOLATION)?.toLowerCase();
    if (isolation !== undefined && !isReadCommitted(isolation)) return undefined;
    const block = new LazyBlock(client, relay, pool, begin);
    if (!block.mayStayLazy) return undefined;
    pool.catalog.lazyBlocks.add(block.watch);
    return block;
  }

  /** As far as its isolation level goes, and that is known. */
  private get mayStayLazy(): boolean {
    const { defaults } = this;
    return defaults === undefined || (defaults.size > 0 && isReadCommitted(this.isolation));
  }

  private get isolation(): string | undefined {
    return this.begin.isolation ?? this.defaults?.get(DEFAULT_ISOLATION);
  }

  /** Whether it is real, and no server has run anything of it yet. */
  get awaitsServer(): boolean {
    return this.state === 'real' && this.relay.lazySinceMs === this.sinceMs;
  }

  handle(request: ClassifiedRequest): Verdict {
    const { client } = this;
    const { complete } = request;
    this.reading = undefined;
    if (complete === undefined || request.command !== undefined) return 'for a server';
    const { shape } = request;
    const { blockStatement: statement } = shape;
    if (!endsBlock(shape)) {
      const failed = client.status === Status.Failed && statement?.kind !== 'rollback to';
      // Its login generation may have been replaced.
      if (failed || client.session.settings !== this.outer.settings) return 'for a server';
      if (!this.log.hasRoomFor(complete.end - complete.start + (request.statement?.bytes ?? 0)))
        return 'for a server';
    }
    if (statement !== undefined && !shape.plannable) return this.carryOut(request, complete, statement);
    const analysis = this.pool.catalog.analyze(shape);
    if (analysis.basis?.needsLookup) return client.route(request) ? 'held' : 'for a server';
    if (statement === undefined) return this.read(request, complete, analysis);
    // A function of the user's may have the name.
    if (analysis.dependencies?.userCode) return 'for a server';
    return this.awaitDefaults() ?? this.carryOut(request, complete, statement);
  }

  /** For a message that begins no statement. A read is run once more if its portal is asked for. */
  onOtherMessage(frame: Frame): void {
    const { portal } = this;
    const named =
      frame.rewind().type === Frontend.Execute ||
      (frame.type === Frontend.Describe && frame.byte() === Target.Portal);
    if (portal !== undefined && named && frame.byte() === 0) this.log.add({ ...portal, locks: 'run' });
  }

  /** The read that was routed has had its reply, which may be an error. */
  onRead(): void {
    const { reading, log } = this;
    if (reading !== undefined && !log.covers(reading)) log.add(reading);
    log.queried = true;
    this.onAnswered();
    if (reading?.rest !== undefined) this.portal = reading;
  }

  /** Its client has been sent an error, and is yet to be sent the ReadyForQuery. */
  onFailed(): void {
    this.client.status = Status.Failed;
    this.fate = undefined;
    this.restore(this.saved);
    this.onAnswered();
  }

  /** Returns whether the read is to be routed once more, to run alone on the primary. */
  onDeclined(final: boolean): boolean {
    this.retrying = !final && !this.retrying && this.reading !== undefined;
    return this.retrying;
  }

  /** Its client is about to get a server. */
  becomeReal(): void {
    this.state = 'real';
    this.reading = undefined;
    const { session } = this.client;
    this.lastLocal = session.local;
    session.local = undefined;
    const steps = [...this.watch.timerSteps(), ...this.log.steps(this.pool.catalog.lazyBlocks.claimed)];
    this.relay.continueBlock(steps, this.assigned, this.saved.reported, this.sinceMs);
  }

  doom(error: ErrorResponse): boolean {
    const { client } = this;
    if (!this.awaitsServer || !client.stopWaiting() || !this.relay.returnBlock()) return false;
    this.state = 'lazy';
    this.fate = error;
    this.log.forgetReads();
    client.session.local = this.lastLocal;
    client.resume();
    return true;
  }

  end(): void {
    if (this.state === 'lazy') this.client.session.local = undefined;
    this.state = 'ended';
    this.pool.catalog.lazyBlocks.delete(this.watch);
  }

  isPlaceholder(name: string): boolean {
    return this.trials.isPlaceholder(name, this.pool.runtime.now());
  }

  outcomeOf(attempt: Attempt, settings: Settings): Outcome | undefined {
    const key = `${attempt.sql}\0${settings.key}`;
    let retry: (() => void) | undefined;
    const outcome =
      this.awaited?.get(key) ??
      this.trials.find(this.client.session, settings, attempt, this.pool.runtime.now(), (found) => {
        this.awaited = (this.awaited ?? new Map<string, Outcome>()).set(key, found);
        retry?.();
      });
    if (outcome === undefined) retry = this.client.postpone();
    return outcome;
  }

  hasRead(tags: ReadonlySet<Tag>): boolean {
    return this.log.hasRead(tags) || this.reading?.read?.analysis.basis?.involves(tags) === true;
  }

  /** What an error puts back. */
  private get saved(): LocalValues {
    return this.log.lastSaved ?? this.outer;
  }

  private read(request: ClassifiedRequest, complete: CompleteRequest, analysis: Analysis): Verdict {
    const { client } = this;
    const { shape, frame } = request;
    const { basis, settingsRead } = analysis;
    const settings = client.session.inForce;
    if (analysis.read === 'no' || analysis.readsClock) return 'for a server';
    if (settingsRead.some((name) => mentionsMoment(settings.get(name) ?? ''))) return 'for a server';
    const { text, types } = sentIn(request, complete);
    const rest = complete.simple
      ? undefined
      : frame.bytes.toString('latin1', complete.bindRestStart, complete.bindEnd);
    if (mentionsMoment(rest ?? '') || (mentionsMoment(text) && hasTimeLiteral(text))) return 'for a server';
    const { claimed } = this.pool.catalog.lazyBlocks;
    if (claimed !== undefined && basis?.involves(claimed)) return 'for a server';
    if (this.awaitDefaults()) return 'held';
    const locks = analysis.readsChildren ? 'plan' : 'parse';
    this.reading = { text, types, rest, locks, read: { shape, analysis, settings } };
    return client.route(request) ? 'held' : 'for a server';
  }

  /** At a higher level a query would take the block's snapshot, so none is answered until the level is known. */
  private awaitDefaults(): 'held' | undefined {
    if (this.defaults !== undefined) return undefined;
    this.onDefaults = this.client.postpone();
    return 'held';
  }

  private carryOut(
    request: ClassifiedRequest,
    complete: CompleteRequest,
    statement: BlockStatement,
  ): Verdict {
    const { client, pool } = this;
    const { session, out } = client;
    const local = LocalRequest.of(request, complete, statement, session);
    const assignments = local && assignmentsOf(statement, local);
    if (local === undefined || assignments === undefined) return 'for a server';
    const tag = client.status === Status.Failed ? 'ROLLBACK' : statement.tag;
    const after = this.apply(statement, local, assignments);
    if (after === undefined) return 'for a server';
    if (after === 'awaited') return 'held';

    if (complete.simple) this.relay.setUnnamed(undefined);
    else if (request.statement === undefined) {
      const unnamed = new Statement(local.sent.text, request.shape, session.context);
      unnamed.parameterTypes = local.sent.types;
      this.relay.setUnnamed(UnnamedStatement.usedElsewhere(unnamed));
    }
    local.reply(out, tag, after.row ?? NO_ROW);
    this.restore(after);
    pool.statementStats.of(request.shape).call(0, false, false);
    pool.meter.queries(1, 0);
    this.onAnswered();
    if (endsBlock(request.shape)) this.conclude();
    else client.status = Status.InTransaction;
    writeReadyForQuery(out, client.status);
    request.frame.end = complete.end;
    return 'answered';
  }

  /** Logs a statement, and returns the values that it leaves. Unless it does, nothing has changed. */
  private apply(
    statement: BlockStatement,
    { sent, rest }: LocalRequest,
    assignments: readonly Assignment[],
  ): (LocalValues & { readonly row?: readonly string[] }) | 'awaited' | undefined {
    const { log } = this;
    const { session } = this.client;
    const values = { settings: session.inForce, reported: session.reported };
    switch (statement.kind) {
      case 'commit':
      case 'rollback':
        return this.outer;
      case 'savepoint':
        log.add({ ...sent, savepoint: { name: statement.name, values } });
        return values;
      case 'release':
        return log.release(statement.name) ? values : undefined;
      case 'rollback to':
        return log.rollBackTo(statement.name);
      case 'modes':
        // A savepoint's modes end with it, and after a query not even READ UNCOMMITTED may be changed.
        if (log.inSavepoint || (log.queried && this.isolation !== 'read committed')) return undefined;
        log.add(sent);
        return values;
      default: {
        const assigned = assign(assignments, values, session, this);
        if (typeof assigned !== 'object') return assigned;
        log.add({ ...sent, rest });
        log.queried ||= statement.kind === 'set_config';
        for (const { name } of assignments) {
          if (!this.assigned.includes(name)) this.assigned.push(name);
          if (isName(name)) session.history.add(name);
        }
        return assigned;
      }
    }
  }

  /** Puts these values in force, and tells the client of those that a server reports. */
  private restore({ settings, reported }: LocalValues): void {
    const { session, out } = this.client;
    session.local = settings === this.outer.settings ? undefined : settings;
    if (reported !== session.reported && this.assigned.length > 0) tell(out, session, reported);
  }

  private onAnswered(): void {
    this.reading = this.portal = this.awaited = undefined;
    this.retrying = false;
    this.activeAtMs = this.pool.runtime.now();
  }

  private conclude(): void {
    const { meter } = this.pool;
    meter.transactions(1, this.activeAtMs - this.sinceMs);
    meter.add(PoolCell.LazyTransactions);
    this.client.status = Status.Idle;
    this.relay.abandonMove();
    this.end();
  }
}
