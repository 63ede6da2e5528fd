/**
 * Clears the parts of a server's history that can be cleared, before a statement that could see them.
 *
 * Sequence state is discarded before a stranger's statement can read it, and also before one can add to it, or the two
 * could not be told apart. That wastes the values that a sequence with CACHE has set aside. So where there are such
 * sequences, it is discarded only for a client that reads on its server, or whose own backend could not have cached them so early.
 *
 * Plans that a stranger made under other settings go when the server is handed over. Those made under the same
 * settings are kept until the client changes its own.
 */

import { ServerHistory } from '../../server/history.js';
import { injectPrepared, injectStatement } from '../../server/internal-query.js';
import { onPlansDiscarded } from '../../server/maintenance.js';
import { forgetSequences } from '../../server/quick-setup.js';
import { TEMP_SCHEMA } from '../../session/history.js';
import { type Analysis, Effect, type Shape } from '../../sql/analysis.js';
import { Status } from '../../wire/protocol.js';
import type { Link } from '../link.js';
import { drawsOf } from '../sequence-relay.js';

type Discard = 'SEQUENCES' | 'PLANS';

const NONE: readonly Discard[] = [];

/** What must go before this statement runs. */
export function discardsBefore(link: Link, shape: Shape, analysis: Analysis): readonly Discard[] {
  const { server, segmentBound } = link;
  const { sequences, plans } = server.history;
  if (sequences === 'none' && plans === 'none') return NONE;
  // In a failed transaction the client's statement has its own error coming, unless it begins with a ROLLBACK.
  if (server.status === Status.Failed && !server.pending.awaitsReady && !segmentBound)
    return sequences === 'foreign' && analysis.namesSequenceRead && shape.controlsTransaction
      ? ['SEQUENCES']
      : NONE;
  const discards = sequencesInTheWay(link, shape, analysis) ? (['SEQUENCES'] as const) : NONE;
  return plansInTheWay(link, analysis) ? [...discards, 'PLANS'] : discards;
}

/**
 * Goes in the client's segment, so that if it fails the client's statement does not run. `joinable` says that the
 * statement need not be the first of its transaction, as a Query and some utility statements must. Otherwise they get a
 * block of their own, and `onStranded` is called if an error leaves the server in that.
 */
export function discard(
  link: Link,
  discards: readonly Discard[],
  joinable: boolean,
  onStranded: () => void,
): void {
  const { server } = link;
  const apart = !joinable && betweenTransactions(link);
  // What has run in this transaction may have deallocated the pooler's statements.
  const inject = link.effects & Effect.SqlPrepared ? injectStatement : injectPrepared;
  if (apart) inject(server, 'BEGIN');
  for (const what of discards) {
    const undo = what === 'PLANS' ? forgetPlans(link) : forgetSequences(server);
    inject(server, `DISCARD ${what}`, server.journal.record(undo));
  }
  if (!apart) return;
  inject(server, 'COMMIT', server.journal.record(onStranded));
  server.injectedSegment = -1;
}

/** The client may have drawn from any sequence. */
export function suspectDraw(link: Link): void {
  noteDraw(link, false);
  Object.assign(drawsOf(link), { onlyDefaults: false, opaque: true });
}

/** The client may draw from a sequence, or with `sets`, set one. That outdates what its other servers have cached. */
export function noteDraw({ server: { history }, session }: Link, sets: boolean): void {
  if (sets || session.history.drawsSince === Number.POSITIVE_INFINITY)
    session.history.drawsSince = ServerHistory.nextDraw();
  if (history.sequences !== 'none' && !sets) return;
  if (history.sequences === 'none') history.sequences = 'own';
  history.drawnAt = ServerHistory.nextDraw();
}

export function discardsEagerly({ pool, session }: Link): boolean {
  return !pool.catalog.sparesSequences || session.usedSequences?.needsServer === true;
}

function sequencesInTheWay(link: Link, shape: Shape, { effects, traces, dependencies }: Analysis): boolean {
  const { server, session, pool } = link;
  const { sequences, drawnAt } = server.history;
  const draws = (effects & Effect.SequenceWrite) !== 0;
  const outdated = draws && drawnAt < session.history.drawsSince && pool.catalog.hasCachedSequences;
  if (sequences !== 'foreign') return sequences === 'own' && outdated;
  if (effects & Effect.SequenceRead || outdated || traces?.setsSequence) return true;
  // Its values could not be told from those that are there.
  if (draws && server.draws === undefined && server.history.lastRead === undefined) return true;
  // Inside a transaction block it could take the snapshot too early, so it goes before the block begins.
  const begins = shape.controlsTransaction && (server.pending.awaitsReady || betweenTransactions(link));
  // Whatever it names may have been given code that reads, of which the catalog cache has yet to learn.
  if (dependencies?.userCode && !draws) return true;
  return (draws || begins || dependencies !== undefined) && discardsEagerly(link);
}

function plansInTheWay({ server: { history }, session, plansInDoubt }: Link, analysis: Analysis): boolean {
  const { traces, effects } = analysis;
  if (traces === undefined || history.plans === 'none') return false;
  const inherited = history.plans === 'inherited';
  // A temp table hides others from plans made later. Making the schema has all made again, but that is done only once.
  if (traces.makesTempSchema && (inherited || (history.has(TEMP_SCHEMA) && !session.traces.has(TEMP_SCHEMA))))
    return true;
  if (!inherited || !(traces.cachesPlans || traces.opaque)) return false;
  const changing = plansInDoubt || traces.changesFolding || (effects & Effect.ParseContext) !== 0;
  return changing || !history.plansSuit(session.settings);
}

/** Records a DISCARD PLANS that is about to be sent, and returns what undoes that. */
function forgetPlans({ server, session }: Link): () => void {
  const { history, statements } = server;
  onPlansDiscarded(server);
  // The client's own statements would change their meaning too, so from now on it uses copies.
  for (const [name, held] of statements.clientNamed) {
    const statement = session.statements.get(name);
    if (held === 'original' && statement?.repeatable && statement.rowType !== undefined)
      statements.clientNamed.set(name, 'copy');
  }
  return () => {
    history.plans = 'inherited';
  };
}

function betweenTransactions({ server, segmentBound }: Link): boolean {
  return server.status === Status.Idle && !server.pending.awaitsReady && !segmentBound;
}
