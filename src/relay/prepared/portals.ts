/** The statements whose execution needs more than forwarding, and what is watched for as they run. */

import type { ReplyHandler } from '../../server/reply-queue.js';
import type { Statement } from '../../session/statement.js';
import { type Analysis, Effect, type Shape } from '../../sql/analysis.js';
import { Refusal, SqlState } from '../../wire/error-response.js';
import type { Frame } from '../../wire/frame.js';
import { Backend } from '../../wire/protocol.js';
import type { Link } from '../link.js';
import { watchDeallocations } from './namespace.js';

/** Of one transaction. A portal keeps its statement, which its client may have closed. */
const MAX_FOLLOWED_PORTALS = 1_000;
const MAX_FOLLOWED_BYTES = 64 * 1024 * 1024;

export interface Portal {
  readonly shape: Shape;
  readonly analysis: Analysis;
  readonly statement: Statement | undefined;
}

export class Portals {
  private byName: Map<string, { readonly portal: Portal; readonly bytes: number }> | undefined;
  private bytes = 0;

  get(name: string): Portal | undefined {
    return this.byName?.get(name)?.portal;
  }

  /** Takes undefined for a portal that need not be followed. */
  bind(name: string, portal: Portal | undefined): void {
    this.forget(name);
    if (portal === undefined) return;
    const bytes = portal.statement?.bytes ?? 0;
    this.byName ??= new Map();
    if (this.byName.size >= MAX_FOLLOWED_PORTALS || this.bytes + bytes > MAX_FOLLOWED_BYTES) {
      throw new Refusal(
        SqlState.ProgramLimitExceeded,
        'too many open portals',
        `A client may keep ${MAX_FOLLOWED_PORTALS} portals of COPY, RESET or DEALLOCATE open, of ${MAX_FOLLOWED_BYTES} bytes in all.`,
      );
    }
    this.bytes += bytes;
    this.byName.set(name, { portal, bytes });
  }

  clear(): void {
    this.byName = undefined;
    this.bytes = 0;
  }

  private forget(name: string): void {
    const entry = this.byName?.get(name);
    if (entry === undefined) return;
    this.byName?.delete(name);
    this.bytes -= entry.bytes;
  }
}

export function needsFollowing(link: Link, shape: Shape, analysis: Analysis): boolean {
  return (
    shape.copyIn ||
    shape.resets !== undefined ||
    analysis.listsPrepared ||
    mayDeallocate(shape, analysis) ||
    reportsOn(link, shape)
  );
}

/** Whether the client is told of the two-phase transactions that such a statement may prepare. */
export function reportsOn({ session }: Link, shape: Shape): boolean {
  return shape.controlsTransaction && session.rich;
}

/** `text` is needed only where `reportsOn` holds. */
export function watchTags(
  link: Link,
  shape: Shape,
  analysis: Analysis,
  text: string,
): ReplyHandler | undefined {
  const twoPhase = reportsOn(link, shape) ? link.client.reporter?.watchTwoPhase(text) : undefined;
  const deallocations = mayDeallocate(shape, analysis) ? watchDeallocations(link, analysis) : undefined;
  if (twoPhase === undefined && deallocations === undefined) return undefined;
  // What later messages mean depends on what this one deallocates, so they wait for it.
  if (deallocations !== undefined) link.waitFor('DEALLOCATE');
  return {
    onReply(frame: Frame): void {
      if (frame.type !== Backend.CommandComplete) return;
      const tag = frame.string();
      deallocations?.(tag);
      twoPhase?.(tag);
    },
  };
}

function mayDeallocate(shape: Shape, analysis: Analysis): boolean {
  return !shape.plannable && (analysis.effects & Effect.SqlPrepared) !== 0;
}
