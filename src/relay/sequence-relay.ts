/** The part of a relay for currval and lastval. session/sequence-values.ts has the theory. */

import { Draws } from '../server/draws.js';
import { saveSequences } from '../server/sequences.js';
import { type Analysis, Effect, type Shape } from '../sql/analysis.js';
import {
  drawingShapeOf,
  isBareCall,
  MAX_SEQUENCE_TEXT_BYTES,
  namedSequences,
  replaceCalls,
} from '../sql/sequence-calls.js';
import { type ErrorResponse, SqlState } from '../wire/error-response.js';
import type { Frame } from '../wire/frame.js';
import { HEADER_BYTES, Status } from '../wire/protocol.js';
import type { Link } from './link.js';
import type { Wait } from './state.js';

/** A statement to run in the place of a bare call. */
export interface Replacement {
  readonly text: string;
  readonly analysis: Analysis;
}

/** The client may draw a value on its server. */
export function drawsOf({ server, client, session }: Link): Draws {
  server.draws ??= new Draws(server, client.id, session.sequences);
  return server.draws;
}

/** Takes a Query, or a Bind with the text of its statement. */
export function noteDrawingStatement(
  link: Link,
  shape: Shape,
  { traces, dependencies }: Analysis,
  { bytes, start, end }: Frame,
  boundText: string | undefined,
): void {
  const { id, targets, calls, plainInsert, discards } = drawingShapeOf(shape);
  const draws = drawsOf(link);
  const text = (): string =>
    boundText?.slice(0, MAX_SEQUENCE_TEXT_BYTES) ??
    bytes.toString('latin1', start + HEADER_BYTES, Math.min(end, start + MAX_SEQUENCE_TEXT_BYTES));
  const names = calls ? [...targets, ...namedSequences(text())] : targets;
  draws.add(id, names, plainInsert && !traces?.opaque && !dependencies?.userCode);
  draws.sets ||= traces?.setsSequence === true;
  draws.opaque ||= traces?.opaque === true;
  if (discards) draws.onDiscarded();
}

export function noteSequenceError({ server, session, bareCallSegment }: Link, error: ErrorResponse): void {
  if (server.draws !== undefined) server.draws.failed = true;
  // Code that cannot be read may have made the call.
  const fromCall =
    error.code === SqlState.ObjectNotInPrerequisiteState && /^(currval|lastval)/.test(error.field('R') ?? '');
  if (fromCall && bareCallSegment < server.pending.oldestSegment - 1) session.sequences.needsServer = true;
}

/**
 * Before the Query, Parse or Bind of a statement that is seen to reach currval or lastval. For a bare call, it has the
 * client's values saved and puts them in the text. Returns undefined if the statement is to run as it is.
 */
export function prepareSequenceRead(
  link: Link,
  text: string,
  analysis: Analysis,
): Replacement | Wait | undefined {
  const { server, session, client } = link;
  const { sequences } = session;
  const { draws, history, pending } = server;
  if (analysis.dependencies?.userCode || !isBareCall(text)) {
    sequences.needsServer = true;
    return undefined;
  }
  link.bareCallSegment = pending.segment;
  sequences.asks = true;
  sequences.asksCurrval ||= /currval/i.test(text);
  if (sequences.unsaved.some((values) => values !== draws)) {
    if (link.kept) link.enter('relaying');
    sequences.onSaved = (): void => link.pool.runtime.defer(() => client.resume());
    return 'sequence values';
  }

  if (draws !== undefined) {
    const own = history.sequences === 'own';
    if (own && sequences.empty) return undefined;
    if (link.behindOpening) return link.drain('earlier replies');
    // What the server itself has is the latest, if it has anything.
    if (link.segmentOpen || !pending.empty || server.status === Status.Failed) {
      sequences.needsServer ||= !own;
      return undefined;
    }
    if (link.kept) link.enter('relaying');
    saveSequences(
      server,
      draws,
      false,
      link.during('reading sequences', () => client.resume()),
    );
    return 'reading sequences';
  }

  const replaced = replaceCalls(text, sequences.lastval, sequences.currvals);
  if (replaced === text) return undefined;
  // Where nothing is called, what strangers have left need not be discarded.
  const calls = /(?:curr|last)val\s*\(/i.test(replaced);
  const effects = calls ? analysis.effects : analysis.effects & ~(Effect.SequenceRead | Effect.SequenceWrite);
  return { text: replaced, analysis: { ...analysis, effects } };
}
