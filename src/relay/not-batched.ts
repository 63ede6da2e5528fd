import { ANY_EFFECT, type Analysis, Effect, type Shape } from '../sql/analysis.js';
import type { NotBatchedReason } from '../stats/counters.js';
import { Status } from '../wire/protocol.js';
import type { Link } from './link.js';

/** Why a statement that is about to be relayed is no plain read. The statement's own faults come first. */
export function notBatchedReason(
  { pool, server, session, segmentBound }: Link,
  shape: Shape,
  analysis: Analysis,
): NotBatchedReason | undefined {
  const { effects } = analysis;
  if (analysis.read === 'no') {
    if ((effects & ANY_EFFECT) === ANY_EFFECT) return 'reaches code or a catalog that is not known';
    if (!shape.plannable) return 'not a single SELECT';
    if (effects & Effect.Write) return 'may write';
    return effects === 0 ? 'locks rows or depends on its backend' : 'may change the session';
  }
  if (pool.mode === 'session') return 'session mode';
  if (server.status !== Status.Idle) return server.home === pool ? 'in a transaction' : undefined;
  if (session.held !== 0) return 'its client is pinned';
  return segmentBound || server.pending.awaitsReady ? 'pipelined' : undefined;
}
