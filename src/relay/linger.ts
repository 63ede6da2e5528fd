import { spent } from '../pool/check-in.js';
import { Effect } from '../sql/analysis.js';
import type { Link } from './link.js';

/** How long a client that uses currval or lastval inside other statements keeps its server, unless sequence_linger says. */
const SEQUENCE_LINGER_MS = 250;
/** How long requests that may need those values can go on renewing a linger, once the server is wanted. */
const MAX_OVERSTAY_MS = 1_000;

/** A pin with an expiry: for sequence values that the client may yet ask for, or for a signal that must find it there. */
export class Linger {
  /** 0 while there is none. It lasts through the statements that do not end it. */
  private untilMs = 0;
  /** When a request first kept a server that was wanted, or 0. */
  private overstayingSinceMs = 0;

  constructor(private readonly link: Link) {}

  get running(): boolean {
    return this.untilMs > 0;
  }

  /** Whether the client could do without the server that it has. */
  get expendable(): boolean {
    const { phase, server } = this.link;
    return phase === 'lingering' && server.signalsUnderWay === 0;
  }

  /** Whether the client may be left its server for the values that it has drawn. */
  get likely(): boolean {
    const { pool, session } = this.link;
    return this.running || session.sequences.needsServer || Boolean(pool.runtime.config.sequenceLingerMs);
  }

  isOver(nowMs: number): boolean {
    return this.expendable && nowMs >= this.untilMs;
  }

  /** At the end of a transaction that has left no pin. Returns whether the client keeps its server all the same. */
  renew(): boolean {
    const { effects, mayHaveRead, pool, server, session, subscription } = this.link;
    const { runtime } = pool;
    const { sequenceLingerMs } = runtime.config;
    const { running } = this;
    const drew =
      effects & Effect.SequenceWrite &&
      (sequenceLingerMs !== undefined || session.sequences.needsServer) &&
      sequenceLingerMs !== 0 &&
      server.home === pool;
    // A listener cannot give way before a statement, so it must here.
    if (drew && !(running && subscription?.listening && pool.inDemand)) {
      this.untilMs = runtime.now() + (sequenceLingerMs ?? SEQUENCE_LINGER_MS);
      return true;
    }
    if (running && (effects & Effect.SequenceRead || !mayHaveRead) && runtime.now() < this.untilMs)
      return true;
    this.untilMs = server.signalsUnderWay > 0 ? pool.nowMs : 0;
    return server.signalsUnderWay > 0;
  }

  /**
   * Before a request. A steady writer must neither starve others nor stay on a server that is to be closed.
   * `reluctant` is for a request that may need the sequence state.
   */
  mustYield(reluctant: boolean): boolean {
    const { link } = this;
    if (this.untilMs === 0 || !link.idle || link.subscription?.lent || link.server.signalsUnderWay > 0)
      return false;
    if (!link.serverWanted) {
      this.overstayingSinceMs = 0;
      return !reluctant && spent(link.pool, link.server) !== undefined;
    }
    if (!reluctant) return true;
    const nowMs = link.pool.runtime.now();
    this.overstayingSinceMs ||= nowMs;
    return nowMs - this.overstayingSinceMs >= MAX_OVERSTAY_MS;
  }

  /** The client keeps its server until its next ReadyForQuery, if it has one. */
  end(): void {
    this.untilMs = this.overstayingSinceMs = 0;
    if (this.link.phase === 'lingering') this.link.enter('relaying');
  }
}
