/**
 * Gathers the plain reads for one pool's servers into batches, and sees each batch through.
 *
 * Nothing waits for a batch to fill. It is what arrived in one turn of the loop, and what joins it while it stands in
 * the queue for a server. A read that is left alone, or does not fit a lane, runs by itself: on the primary, on its
 * client's own relay, unless it is in a lazy block.
 */

import { isDemoted } from '../../pool/login/earlier-clients.js';
import type { Pool } from '../../pool/pool.js';
import { applySettings, isSetUp } from '../../server/maintenance.js';
import type { Server } from '../../server/server.js';
import { canCarry, commonPart } from '../../session/carried-settings.js';
import { libraryTraces } from '../../session/history.js';
import type { Settings } from '../../session/settings.js';
import type { Shape } from '../../sql/analysis.js';
import { PoolCell } from '../../stats/counters.js';
import type { ErrorResponse } from '../../wire/error-response.js';
import type { Read } from '../read.js';
import type { SettingsComparison } from '../replicas/settings-comparison.js';
import { Batch, type Dispatcher } from './batch.js';
import { Lane } from './lane.js';
import { LoneRead } from './lone-read.js';
import { RoundTrip } from './round-trip.js';
import { Spreading } from './spreading.js';
import { StatementCost } from './statement-cost.js';

/** The time that a batch may be expected to take while work is being spread, and otherwise. */
const SPREADING_BUDGET_MS = 0.5;
const FULL_BUDGET_MS = 10;
const MAX_READ_BYTES = 8 * 1024;

/**
 * A lane has stalled when it has taken this long, and several times as long as lanes have lately. With no server to
 * spare, running its reads again would only add to the load, so it is given longer.
 */
const STALL_MS = 25;
const STALL_MS_WITHOUT_SPARE = 250;
const STALL_FACTOR = 4;
const WATCH_INTERVAL_MS = 10;

/** A batch that has stood in the queue this long takes no more reads, or they would time out early with it. */
const MAX_OPEN_MS = 100;

/** Whether the reads behind it could get a value from its plans, or find a name that it has defined. */
function leavesTraceForNeighbours({ traces }: Read): boolean {
  return traces !== undefined && (traces.cachesValues || traces.definedNames.length > 0);
}

/** The server may keep the values that it has of what the reads carry. */
function isSetUpFor({ session }: Batch, server: Server): boolean {
  const { settings } = server;
  if (settings === undefined || !canCarry(settings, session.settings)) return false;
  return isSetUp(server, settings === session.settings ? session : { ...session, settings });
}

/** What the lanes of a pool on a replica ask of it. */
export interface LaneReplica {
  readonly comparison: SettingsComparison;
  /** How long a read may wait for one of its servers, before it goes elsewhere. */
  readonly waitTimeoutMs: number;
}

export class Lanes implements Dispatcher {
  private readonly costs = new WeakMap<Shape, StatementCost>();
  private readonly roundTrip: RoundTrip;
  private readonly spreading = new Spreading();
  /** The batches that take more reads, by the common part of their settings. */
  private readonly open = new Map<Settings, Batch>();
  /** Those of this turn, which have yet to ask for a server. */
  private readonly formed: Batch[] = [];
  private readonly running = new Set<Lane>();
  private turnStartMs = 0;
  private usualMs = 0;
  private watching = false;

  constructor(
    private readonly pool: Pool,
    private readonly replica?: LaneReplica,
  ) {
    this.roundTrip = new RoundTrip(pool.runtime);
  }

  /** Whether a read that came now would have nothing to share a server with, or to wait behind. */
  get quiet(): boolean {
    return this.formed.length === 0 && this.pool.quiet;
  }

  /** How many batches have yet to ask for a server. */
  get forming(): number {
    return this.formed.length;
  }

  add(read: Read): void {
    const { formed } = this;
    const { settings } = read;
    const { login, startup, traces, generation, wholePacket } = read.session;
    if (formed.length === 0 && this.open.size === 0) this.turnStartMs = this.pool.runtime.now();
    let cost = this.costs.get(read.shape);
    if (cost === undefined) {
      cost = new StatementCost();
      this.costs.set(read.shape, cost);
    }

    const alone =
      read.transaction ||
      read.block?.retrying ||
      leavesTraceForNeighbours(read) ||
      this.pool.versionChecks.cannotConfirm(read.dependencies);
    const allowed = this.pool.spec.sharedPipelines && !alone;
    const fits =
      allowed && read.size <= MAX_READ_BYTES && cost.fits(read.session, this.turnStartMs, this.roundTrip.ms);
    if (allowed && !fits)
      this.pool.statementStats.of(read.shape).notBatched('not seen to be quick and small');
    const spread = this.spreading.on && this.pool.spare > formed.length;
    const costMs = spread ? cost.mostMs : cost.leastMs;
    const budgetMs = spread ? SPREADING_BUDGET_MS : FULL_BUDGET_MS;
    let batch = fits ? this.open.get(commonPart(settings)) : undefined;
    if (
      !batch?.matches(read) ||
      !this.mayMix(batch, read) ||
      !batch.hasRoomFor(costMs, cost.meanBytes, budgetMs)
    ) {
      batch = new Batch(
        this,
        { login, startup, settings, traces, generation, wholePacket },
        fits ? this.pool.runtime.now() : undefined,
      );
      if (fits) this.open.set(commonPart(settings), batch);
      formed.push(batch);
      this.pool.runtime.defer(this.onTurnEnd);
    }
    read.cost = cost;
    batch.add(read, costMs, cost.meanBytes);
  }

  close(batch: Batch): void {
    const settings = commonPart(batch.session.settings);
    if (this.open.get(settings) === batch) this.open.delete(settings);
  }

  abandon(batch: Batch): void {
    this.close(batch);
    this.pool.withdraw(batch);
  }

  refuse(batch: Batch, error: ErrorResponse): void {
    if (this.pool.spec.standby) batch.decline();
    else for (const read of batch.reads) read.finish()?.onRefused(error);
  }

  /** Declines the reads of this turn. */
  dismiss(): void {
    for (const batch of this.formed.splice(0)) {
      this.close(batch);
      batch.decline();
    }
  }

  dispatch(batch: Batch, server: Server): void {
    const { pool, roundTrip } = this;
    const reads = batch.reads.filter((read) => this.stillFits(read, server));
    const [first] = reads;
    if (first === undefined) {
      pool.release(server);
    } else if (server.failure !== undefined) {
      batch.decline();
    } else if (roundTrip.isDue(this.turnStartMs)) {
      roundTrip.measure(server, () => this.dispatch(batch, server));
    } else if (reads.length === 1 && !pool.spec.standby && first.block === undefined) {
      this.handOver(first, batch, server);
    } else {
      server.disown(batch.session.settings);
      server.lastClientId = 0;
      if (!isSetUpFor(batch, server)) this.prepare(batch, server);
      else this.run(reads, batch, server);
    }
  }

  /** A read must not wait for another group's turn, or get round its own group's cap. */
  private mayMix({ group, waitNode }: Batch, { client }: Read): boolean {
    const { groups, nowMs } = this.pool;
    if (group === client?.group) return true;
    const capped = (key: string | undefined): boolean => groups.touch(key, nowMs).caps.length > 0;
    return !capped(client?.group) && (group === undefined || (!waitNode.queued && !capped(group)));
  }

  private readonly onTurnEnd = (): void => {
    const { formed, pool } = this;
    for (let batch = formed.shift(); batch !== undefined; batch = formed.shift()) {
      const server = batch.clients > 0 ? pool.acquire(batch) : undefined;
      if (server !== undefined) batch.onGranted(server);
      else this.watch();
    }
    this.expireBatches();
  };

  private expireBatches(): void {
    const { pool, replica } = this;
    if (replica === undefined || !pool.hasWaiters || pool.paused) return;
    const sinceMs = pool.runtime.now() - replica.waitTimeoutMs;
    const expired: Batch[] = [];
    for (const waiter of pool.waiters) {
      if (waiter.waitNode.sinceMs > sinceMs) break;
      if (waiter instanceof Batch) expired.push(waiter);
    }
    for (const batch of expired) {
      this.abandon(batch);
      for (const read of batch.reads) {
        read.runner = undefined;
        read.observer?.onWaitedInVain?.();
      }
    }
  }

  private run(reads: readonly Read[], batch: Batch, server: Server): void {
    const first = reads[0] as Read;
    if (this.replica?.comparison.isDue(server)) {
      // A transaction cannot be run again, so it waits for the answer.
      this.replica.comparison.check(
        server,
        first.transaction ? () => this.dispatch(batch, server) : undefined,
      );
      if (first.transaction) return;
    }
    if (reads.length > 1) this.start(reads, batch, server);
    else if (first.transaction) this.handOver(first, batch, server);
    else this.runAlone(first, batch, server);
  }

  /** Declines a read that has ceased to be one that this server can run for its client. */
  private stillFits(read: Read, server: Server): boolean {
    const { statement } = read;
    const altered = statement !== undefined && server.statements.shared.get(statement.key)?.altered === true;
    const differs = this.replica?.comparison.allows(read, server) === false;
    if (altered || differs || isDemoted(read.session, server) || read.basis?.holds === false) read.decline();
    return read.client !== undefined;
  }

  private handOver(read: Read, batch: Batch, server: Server): void {
    if (canCarry(server.settings, read.settings)) this.time(read, batch, server);
    if (this.replica !== undefined) this.pool.meter.add(PoolCell.ReplicaReads);
    read.finish()?.onGranted(server);
  }

  /** Adds what reads that have no relay leave to the histories of their server and their sessions. */
  private noteTraces(
    reads: readonly Read[],
    { id, need, session: { settings } }: Batch,
    { history }: Server,
  ): void {
    history.keepClear(need, id);
    for (const { traces, session } of reads) {
      if (traces === undefined) continue;
      history.notePlans(traces, settings);
      // A function's SET clause defines a name, and calling it is all that a plain read can do to that end.
      for (const trace of [...libraryTraces(traces), ...traces.definedNames]) {
        history.add(trace);
        session.history.add(trace);
      }
    }
  }

  private runAlone(read: Read, batch: Batch, server: Server): void {
    this.noteTraces([read], batch, server);
    this.time(read, batch, server);
    new LoneRead(this.pool, server, read);
  }

  private time({ cost }: Read, { openedAtMs }: Batch, server: Server): void {
    const { runtime } = this.pool;
    const [startMs, startBytes] = [runtime.now(), server.bytesReceived];
    server.onReleased = (): void => {
      const nowMs = runtime.now();
      cost?.onRanAlone(nowMs - startMs, this.roundTrip.ms, server.bytesReceived - startBytes);
      if (openedAtMs !== undefined) this.spreading.observe(1, openedAtMs, nowMs);
    };
  }

  private prepare(batch: Batch, server: Server): void {
    applySettings(server, batch.session, ({ error }) => {
      if (error === undefined) return this.dispatch(batch, server);
      // Each client finds out for itself what was wrong.
      this.pool.release(server);
      batch.decline();
    });
  }

  private start(reads: readonly Read[], batch: Batch, server: Server): void {
    this.noteTraces(reads, batch, server);
    this.pool.meter.batch(reads.length);
    const lane: Lane = new Lane(this.pool, server, reads, (lost) => {
      this.running.delete(lane);
      // One that was slow through no read's fault shows what has become usual.
      if (!lane.blamed && !lost)
        this.usualMs += (this.pool.runtime.now() - lane.startedAtMs - this.usualMs) / 16;
      if (lane.flawless) this.learn(lane, batch);
    });
    this.running.add(lane);
    this.watch();
  }

  /** Shares a lane's time among its reads, in the proportion that was expected. */
  private learn({ entries, startedAtMs }: Lane, { reads, openedAtMs = 0 }: Batch): void {
    const nowMs = this.pool.runtime.now();
    const elapsedMs = nowMs - startedAtMs;
    this.spreading.observe(reads.length, openedAtMs, nowMs);
    // No statement is free, and a cost of nothing would never grow.
    const weights = entries.map(({ read }) => (read?.cost === undefined ? 0 : read.cost.mostMs + 0.001));
    const scale = Math.max(0, elapsedMs - this.roundTrip.ms) / weights.reduce((sum, weight) => sum + weight);
    let replyStart = 0;
    entries.forEach(({ read, replyEnd }, at) => {
      read?.cost?.onRan((weights[at] as number) * scale, this.running.size + 1, replyEnd - replyStart);
      replyStart = replyEnd;
    });
  }

  private watch(): void {
    if (this.watching) return;
    this.watching = true;
    this.pool.runtime.schedule(WATCH_INTERVAL_MS, this.onWatch);
  }

  private readonly onWatch = (): void => {
    const nowMs = this.pool.runtime.now();
    const limitMs = Math.max(
      2 * this.roundTrip.ms + (this.pool.spare > 0 ? STALL_MS : STALL_MS_WITHOUT_SPARE),
      STALL_FACTOR * this.usualMs,
    );
    this.watching = false;
    this.turnStartMs = nowMs;
    for (const lane of this.running) if (nowMs - lane.startedAtMs > limitMs) lane.abandon('stall');
    for (const batch of this.open.values()) {
      if (batch.waitNode.queued && nowMs - batch.waitNode.sinceMs > MAX_OPEN_MS) this.close(batch);
    }
    this.expireBatches();
    if (this.running.size > 0 || this.open.size > 0 || (this.replica && this.pool.hasWaiters)) this.watch();
  };
}
