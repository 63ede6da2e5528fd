/**
 * A server that runs plain reads with no relay: a lane, or a lone read.
 *
 * That a read is plain is a prediction, so replies are kept until it has been confirmed. This file confirms it, and
 * gives the server back, after cleaning it if there is any doubt about what it holds.
 */

import type { Pool } from '../../pool/pool.js';
import { cleanUp } from '../../server/maintenance.js';
import type { Server, ServerUser } from '../../server/server.js';
import { UNKNOWN_NAME } from '../../session/history.js';
import type { Dependencies } from '../../sql/versions.js';
import { ErrorResponse, SqlState } from '../../wire/error-response.js';
import type { Frame } from '../../wire/frame.js';
import { Backend, Status } from '../../wire/protocol.js';
import type { Read } from '../read.js';
import type { BatchEntry } from './batch-entry.js';

/** A server ignores a cancel that finds it between two statements. */
const CANCEL_AGAIN_MS = 100;

export abstract class ReadPipeline implements ServerUser {
  readonly startedAtMs: number;
  /** Whether the server must be cleaned before anyone else has it. */
  protected inDoubt = false;
  /** Whether a check of the reads' code follows them. Their replies must wait for it. */
  protected readonly checked: boolean;
  /** Whether the server has come to the reads. What it owes before them is the pooler's own, and is not cancelled. */
  private started = false;
  /** Set once the reads are to be stopped. */
  private cancelAtMs: number | undefined;

  /** The reads have just been sent, as `entries`. */
  constructor(
    protected readonly pool: Pool,
    readonly server: Server,
    protected readonly reads: readonly Read[],
    readonly entries: readonly BatchEntry[],
  ) {
    this.startedAtMs = pool.runtime.now();
    server.attach(this);
    this.checked = this.checkVersions(reads);
  }

  abstract onLost(error: ErrorResponse): void;
  /** As `onReply`, for what belongs to a read's reply. `error` is given with an ErrorResponse. */
  protected abstract onReadReply(frame: Frame, error: ErrorResponse | undefined): boolean;
  /** The reads may have been no plain reads, and one may have changed the answers of those behind it. */
  protected abstract onMispredicted(leftState: boolean): void;
  protected abstract onSegmentEnd(): void;
  protected abstract onChecked(): void;
  /** The server owes nothing more, and is about to be given back. */
  protected onEnd(): void {}

  onReply(frame: Frame): boolean {
    const { type } = frame;
    if (type === Backend.ReadyForQuery || type === Backend.ParameterStatus) return false;
    const error = type === Backend.ErrorResponse ? ErrorResponse.read(frame) : undefined;
    if (error?.code === SqlState.ReadOnlySqlTransaction) this.suspect(false);
    return !error?.fatal && this.onReadReply(frame, error);
  }

  onReady(): void {
    this.started = true;
    const leftState = this.server.facts?.leftSomething === true;
    if (leftState) this.suspect(false);
    if (leftState || this.reads.some(({ basis }) => basis?.holds === false)) this.mispredict(leftState);
    this.onSegmentEnd();
    // A cancel ends one segment only.
    if (this.cancelAtMs !== undefined) this.cancelAtMs = 0;
  }

  onTick(_nowMs: number): void {
    this.cancelIfDue();
  }

  onProgress(): void {
    const { server, pool } = this;
    this.cancelIfDue();
    if (!server.pending.empty || server.cancelsUnderWay > 0) return;
    for (const { parsing } of this.entries)
      if (parsing !== undefined) server.statements.shared.delete(parsing.key);
    server.detach();
    this.onEnd();
    if (this.inDoubt || server.status !== Status.Idle) cleanUp(server, () => pool.release(server));
    else pool.release(server);
  }

  /** Cancels until the server owes nothing. */
  protected stop(): void {
    this.cancelAtMs = 0;
    this.cancelIfDue();
  }

  /** `leftState` is the module's word. Without the module, there is no telling what was left. */
  protected mispredict(leftState: boolean): void {
    this.inDoubt ||= leftState || this.server.facts === undefined;
    this.onMispredicted(leftState);
  }

  private cancelIfDue(): void {
    const { server, pool } = this;
    this.started ||= server.pending.first?.replyTo === 'client';
    if (this.cancelAtMs === undefined || !this.started || server.pending.empty || server.cancelsUnderWay > 0)
      return;
    const nowMs = pool.runtime.now();
    if (nowMs < this.cancelAtMs) return;
    this.cancelAtMs = nowMs + CANCEL_AGAIN_MS;
    pool.servers.cancel(server, () => {});
  }

  private suspect(mayBeLag: boolean): void {
    for (const { basis } of this.reads) this.pool.catalog.suspect(basis, mayBeLag);
  }

  /** Sends a check behind the reads if any needs one, and returns whether it did. */
  private checkVersions(reads: readonly Read[]): boolean {
    const { server } = this;
    const { versionChecks, spec } = this.pool;
    const due: Dependencies[] = [];
    for (const { dependencies } of reads) {
      if (dependencies && !due.includes(dependencies) && versionChecks.isDue(dependencies, this.startedAtMs))
        due.push(dependencies);
    }
    if (due.length === 0) return false;
    versionChecks.check(server, due, false, (verdict) => {
      if (verdict === 'outdated') {
        this.suspect(spec.standby);
        server.history.add(UNKNOWN_NAME);
        // The new code may have left what cannot be undone. A replica is more likely just to be behind.
        server.stale ||= !spec.standby && server.facts === undefined;
      }
      if (verdict !== 'current') {
        this.inDoubt = true;
        this.onMispredicted(false);
      }
      this.onChecked();
    });
    return true;
  }
}
