/** With lazy_transactions off, tells which blocks would have stayed lazy. It goes by their statements, and not by their values. */

import { DEFAULT_ISOLATION } from '../session/timeouts.js';
import type { Analysis, Shape } from '../sql/analysis.js';
import { isReadCommitted } from '../sql/begin.js';
import type { Frame } from '../wire/frame.js';
import { Frontend } from '../wire/protocol.js';
import type { Link } from './link.js';

/** For the block that a prologue is about to begin. */
export function beginsLazily({ prologue: { begin }, pool, session, server }: Link): boolean {
  if (begin === undefined || pool.spec.lazyTransactions) return false;
  return isReadCommitted(
    begin.isolation ?? session.settings.get(DEFAULT_ISOLATION) ?? server.origin.limits.get(DEFAULT_ISOLATION),
  );
}

/** For a statement that is about to be sent in such a block. It must be by itself, and in the unnamed portal. */
export function staysLazy(link: Link, frame: Frame, shape: Shape, { read, readsClock }: Analysis): boolean {
  if (link.segmentBound || (frame.type === Frontend.Bind && frame.rewind().byte() !== 0)) return false;
  return shape.blockStatement !== undefined || (read !== 'no' && !readsClock);
}
