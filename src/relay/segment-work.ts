import type { Shape } from '../sql/analysis.js';

/**
 * What a client's portals have left of its transaction, in a segment that has no Sync yet.
 *
 * Any Execute makes what follows part of one implicit transaction, the pooler's too. This says whether the client has
 * anything in that transaction, and so whether the pooler may end it.
 */
export class SegmentWork {
  /** 'ended' is for a last statement that leaves no transaction, not even a block. */
  executed: 'nothing' | 'something' | 'ended' = 'nothing';
  /** Whether a portal has been made since the segment began or its transaction ended. */
  portals = false;
  private endingPortal: string | undefined = undefined;

  reset(): void {
    this.executed = 'nothing';
    this.portals = false;
    this.endingPortal = undefined;
  }

  onBind(portal: string, { endsTransaction }: Shape): void {
    this.portals = true;
    this.endingPortal = endsTransaction ? portal : undefined;
  }

  /** Returns whether it ends the transaction. If it fails, the server skips all that could depend on that. */
  onExecute(portal: string): boolean {
    const ends = portal === this.endingPortal;
    this.executed = ends ? 'ended' : 'something';
    this.portals &&= !ends;
    this.endingPortal = undefined;
    return ends;
  }
}
