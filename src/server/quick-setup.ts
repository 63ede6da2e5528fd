/**
 * Sets a server up for its next client with a few prepared statements, which can go in the same write as that client's first.
 * What this cannot do is left to `applySettings`, which waits for its answer.
 */

import { changeStatement, type OwnStatement } from '../session/apply.js';
import type { Settings } from '../session/settings.js';
import { hinders } from '../session/timeouts.js';
import { type ErrorResponse, SqlState } from '../wire/error-response.js';
import { sendOwn } from './internal-query.js';
import { onPlansDiscarded, type Setup } from './maintenance.js';
import type { ReplyHandler } from './reply-queue.js';
import type { Server } from './server.js';

export interface QuickSetup {
  readonly settings: Settings;
  /** Undefined if the server has them. */
  readonly change: OwnStatement | undefined;
}

const NO_VALUES: readonly string[] = [];

/** The servers that have refused this way, perhaps for want of the right to call set_config. Each would log it again. */
const refusing = new WeakSet<Server>();

/** For a server that is not set up. */
export function planSetup(server: Server, { settings, traces }: Setup): QuickSetup | undefined {
  const { settings: current, login } = server;
  if (current === undefined || server.reliesOnStartup !== undefined || server.home.spec.standby)
    return undefined;
  if (server.hindered || hinders(settings) || !server.history.covers(traces)) return undefined;
  if (current === settings) return { settings, change: undefined };
  if (server.baseline.size > 0 || refusing.has(server)) return undefined;
  for (const name of login.names()) if (current.get(name) !== settings.get(name)) return undefined;
  const change = changeStatement(current, settings);
  return change && { settings, change };
}

/**
 * Sends it with no Sync, in a block of its own, so that the client's transaction can neither undo it nor see its snapshot.
 * `last` learns whether it has all succeeded.
 */
export function sendSetup(
  server: Server,
  setup: QuickSetup | undefined,
  discardsSequences: boolean,
  last: ReplyHandler,
  others: ReplyHandler,
): void {
  const { history, journal } = server;
  const send = (sql: string, values: OwnStatement['values'] = NO_VALUES): void =>
    sendOwn(server, sql, values, 'pooler', others, others);
  send('BEGIN');
  if (discardsSequences)
    sendOwn(
      server,
      'DISCARD SEQUENCES',
      NO_VALUES,
      'pooler',
      journal.record(forgetSequences(server), others),
      others,
    );
  if (history.plans === 'foreign') {
    onPlansDiscarded(server);
    const undo = (): void => {
      history.plans = 'foreign';
    };
    sendOwn(server, 'DISCARD PLANS', NO_VALUES, 'pooler', journal.record(undo, others), others);
  }
  if (setup?.change !== undefined) {
    send(setup.change.sql, setup.change.values);
    server.setSettings(setup.settings);
    server.facts?.expect(setup.settings);
  }
  sendOwn(server, 'COMMIT', NO_VALUES, 'pooler', last, others);
}

export function onSetupFailed(server: Server, { code }: ErrorResponse): void {
  server.settings = undefined;
  if (code !== SqlState.QueryCanceled && code !== SqlState.InvalidStatementName) refusing.add(server);
}

/** Records a DISCARD SEQUENCES that is about to be sent, and returns what undoes that. */
export function forgetSequences({ history, draws }: Server): () => void {
  const { sequences, drawnAt } = history;
  draws?.onDiscarded();
  history.lastRead = undefined;
  history.sequences = 'none';
  return () => Object.assign(history, { sequences, drawnAt });
}
