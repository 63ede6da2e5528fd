/** Makes a client's statement again on a server that has not seen it. */

import { fail, injectStatement } from '../../server/internal-query.js';
import type { Outcome, ReplyHandler, ReplyTarget } from '../../server/reply-queue.js';
import type { Server } from '../../server/server.js';
import { temporarySettings } from '../../session/parse-context.js';
import { Settings } from '../../session/settings.js';
import type { Statement } from '../../session/statement.js';
import { Effect, PARSE_CONTEXT_SETTINGS } from '../../sql/analysis.js';
import { dependsOnContext } from '../../sql/query-text.js';
import { PoolCell } from '../../stats/counters.js';
import { readDataRow, readRowType } from '../../wire/backend.js';
import { ErrorResponse, SqlState } from '../../wire/error-response.js';
import { Backend } from '../../wire/protocol.js';
import type { Link } from '../link.js';

/** Drivers recognise this error by its routine, and prepare the statement anew. */
const ROW_TYPE_CHANGED = ErrorResponse.of(
  'ERROR',
  SqlState.FeatureNotSupported,
  'cached plan must not change result type',
).with('R', 'RevalidateCachedQuery');

/** What 'now' means to a Parse in the current transaction. */
const MOMENT_SQL = `SELECT pg_catalog.to_char(pg_catalog.now(), 'YYYY-MM-DD HH24:MI:SS.USOF')`;

const CONTEXT_SQL = `SELECT ${PARSE_CONTEXT_SETTINGS.map((name) => `pg_catalog.current_setting('${name}')`).join(', ')}`;

/** Records what the server made of the client's own Parse, which every later one must equal. */
export function recordMeaning(link: Link, name: string, statement: Statement): void {
  const { server, session } = link;
  // A cancel or a timeout can hit these questions after the Parse has succeeded.
  const onSettled = (outcome: Outcome): void => {
    if (outcome === 'done') return;
    statement.meaningLost = true;
    session.statements.review(name);
  };
  server.sendDescribe(name, 'errors', {
    onReply: (frame) => {
      if (frame.type === Backend.ParameterDescription) statement.parameterTypes = frame.take(frame.unread);
      else statement.rowType = frame.type === Backend.NoData ? '' : readRowType(frame);
      session.statements.recount(name);
    },
    onSettled,
  });
  if (!statement.fixedAtParse) return;
  if (link.effects & Effect.ParseContext) recordContext(server, statement, onSettled);
  if (!statement.shape.plannable || statement.repeatable) return;
  injectStatement(server, MOMENT_SQL, {
    onReply: (frame) => {
      if (frame.type !== Backend.DataRow) return;
      statement.fixMoment(readDataRow(frame)[0] ?? '');
      session.statements.review(name);
    },
  });
}

/** A server reports only some changes, only at ReadyForQuery, and not at all if they have been undone by then. */
function recordContext(server: Server, statement: Statement, onSettled: (outcome: Outcome) => void): void {
  injectStatement(server, CONTEXT_SQL, {
    onSettled,
    onReply: (frame) => {
      if (frame.type !== Backend.DataRow) return;
      const { context } = statement;
      // Defaults stay absent, as in a session's context, or the statement could never be shared.
      const values = readDataRow(frame)
        .map((value, at) => [PARSE_CONTEXT_SETTINGS[at] ?? '', value ?? ''] as const)
        .filter(
          ([name, value]) =>
            context.has(name) || value !== (server.baseline.get(name) ?? server.origin.context.get(name)),
        );
      statement.context = Settings.of([...context, ...values]);
    },
  });
}

/** Whether a Parse saw this context, as far as `recordMeaning` has not found out what it saw. */
export function agreesWith({ fixedAtParse, context, text }: Statement, current: Settings): boolean {
  if (!fixedAtParse && text !== undefined && !dependsOnContext(text)) return true;
  const unrecorded = (settings: Settings): string =>
    Settings.of([...settings].filter(([name]) => !fixedAtParse || !PARSE_CONTEXT_SETTINGS.includes(name)))
      .key;
  return unrecorded(context) === unrecorded(current);
}

export interface RowTypeCheck {
  onAltered(): void;
  /** The Parse succeeded and the check failed, as by a cancel, so the statement must not be used. */
  onUnchecked(): void;
}

export interface ReparseOptions {
  readonly replyTo?: ReplyTarget;
  /** Learns whether the Parse succeeded. */
  readonly handler: ReplyHandler;
  /** Asks for the row type to be checked. The client's messages then wait for the answer. */
  readonly check?: RowTypeCheck;
}

/** Parses under the settings of the client's own Parse, whatever it has set since. Returns whether a check is under way. */
export function reparse(link: Link, name: string, statement: Statement, options: ReparseOptions): boolean {
  const { server, session } = link;
  const { replyTo = 'errors', handler, check } = options;
  const { fixedAtParse } = statement;
  const current = link.contextTainted ? undefined : session.context;
  const way = fixedAtParse ? temporarySettings(statement.context, current, server.baseline) : undefined;

  if (way !== undefined) injectStatement(server, way.enter, undefined, replyTo);
  server.sendParse(name, statement.text ?? '', replyTo, handler, statement.parameterTypes);
  link.countParse(statement);
  if (name !== '') server.home.meter.add(PoolCell.ServerParses);
  const checked = check !== undefined && fixedAtParse && Boolean(statement.rowType);
  if (checked) {
    server.sendDescribe(name, 'errors', {
      onReply: (frame) => {
        if (frame.type === Backend.RowDescription && readRowType(frame) !== statement.rowType)
          check.onAltered();
      },
      onSettled: (outcome) => {
        if (outcome === 'failed') check.onUnchecked();
      },
    });
  }
  if (way !== undefined) injectStatement(server, way.leave, undefined, replyTo);
  return checked;
}

export function refuseAltered(server: Server): void {
  fail(server, ROW_TYPE_CHANGED);
}
