/**
 * Protocol-level statements share their names with SQL's PREPARE, EXECUTE and DEALLOCATE. Before SQL looks for
 * one, it is put on the server under the client's name; afterwards, what SQL removed is forgotten.
 */

import { injectStatement } from '../../server/internal-query.js';
import type { Server } from '../../server/server.js';
import { CANARY_NAME, OWN_NAME } from '../../server/statements.js';
import type { SessionState } from '../../session/session-state.js';
import { type Analysis, Effect } from '../../sql/analysis.js';
import { isAscii, Status, Target } from '../../wire/protocol.js';
import type { Deallocations } from '../../wire/rich.js';
import type { Link } from '../link.js';
import { reparse } from './reparse.js';

/** Closes what an earlier client left under its own names. Those are ASCII, so a Close cannot fail. */
export function closeStrangersStatements(server: Server): void {
  const { statements } = server;
  for (const name of statements.clientNamed.keys()) server.sendClose(Target.Statement, name, 'errors');
  statements.clientNamed.clear();
  statements.clientNamedForeign = false;
}

/** Makes the name of one of the client's statements be taken on the server. */
export function occupyName({ server }: Link, name: string): void {
  const { clientNamed } = server.statements;
  if (clientNamed.has(name)) return;
  clientNamed.set(name, 'blank');
  parseEmpty(server, name, () => clientNamed.delete(name));
}

/**
 * A function may have deallocated a statement since the pooler last knew, and only the server can tell. So this has it
 * fail as it would for the client's own. DEALLOCATE ALL removes a `shared` statement too, which then says so itself.
 */
export function checkNotDeallocated(server: Server, name: string, shared: boolean): void {
  const { clientNamed, hasCanary } = server.statements;
  if (!clientNamed.has(name) && (shared || !hasCanary)) return;
  server.sendDescribe(clientNamed.has(name) ? name : CANARY_NAME, 'errors', {
    onError: (error) => error.replaceAll(CANARY_NAME, name),
  });
}

export function touchesNamespace(analysis: Analysis): boolean {
  return (
    (analysis.effects & Effect.SqlPrepared) !== 0 ||
    analysis.preparedUses.length > 0 ||
    analysis.listsPrepared
  );
}

/** Readies the server for a statement that `touchesNamespace`. */
export function prepareNamespace(link: Link, analysis: Analysis): void {
  const { server, session } = link;
  const { statements } = server;
  for (const { verb, name } of analysis.preparedUses) {
    if (session.statements.get(name) === undefined) continue;
    if (verb === 'execute') copyStatement(link, name);
    else occupyName(link, name);
  }
  if (analysis.listsPrepared) {
    for (const [name] of session.statements.entries()) {
      if (server.status === Status.Failed || statements.clientNamed.get(name) === 'broken')
        occupyName(link, name);
      else copyStatement(link, name);
    }
  } else if (mayDeallocateUnseen(analysis) && !statements.hasCanary) {
    if (session.statements.size === 0 && statements.shared.size === 0) return;
    statements.hasCanary = true;
    // In a pipeline, the module can report the removal of an earlier one after this has been made again.
    if (server.facts !== undefined) server.sendClose(Target.Statement, CANARY_NAME, 'errors');
    parseEmpty(server, CANARY_NAME, () => {
      statements.hasCanary = false;
    });
  }
}

/**
 * Between segments, copies the statements that SQL is about to execute or list. Each gets a transaction or a savepoint
 * of its own, since one may no longer parse. Returns whether it sent anything.
 */
export function publishStatements(link: Link, { listsPrepared, preparedUses }: Analysis): boolean {
  const { server, session } = link;
  const { clientNamed } = server.statements;
  const inBlock = server.status === Status.InTransaction && listsPrepared;
  if ((server.status !== Status.Idle && !inBlock) || server.pending.awaitsReady || link.segmentOpen)
    return false;
  const executed = preparedUses.filter(({ verb }) => verb === 'execute').map(({ name }) => name);
  const missing = [...session.statements.entries()].filter(
    ([name]) => (listsPrepared || executed.includes(name)) && (clientNamed.get(name) ?? 'blank') === 'blank',
  );
  const savepoint = (verb: string): void => {
    injectStatement(server, `${verb} ${OWN_NAME}`, undefined, 'pooler');
    server.sendSync('pooler');
  };
  if (missing.length === 0) return false;
  if (inBlock) savepoint('SAVEPOINT');
  for (const [name, statement] of missing) {
    if (clientNamed.has(name)) server.sendClose(Target.Statement, name, 'pooler');
    clientNamed.set(name, 'copy');
    reparse(link, name, statement, {
      replyTo: 'pooler',
      handler: {
        onSettled: (outcome) => {
          if (outcome === 'done' || server.failure !== undefined) return;
          clientNamed.set(name, 'broken');
          server.sendParse(name, '', 'pooler');
          server.sendSync('pooler');
        },
      },
    });
    server.sendSync('pooler');
    if (inBlock) savepoint('ROLLBACK TO');
  }
  if (inBlock) savepoint('RELEASE');
  return true;
}

/** Whether all that it can do to SQL's statements is to remove some by name, which its command tags show. */
export function onlyDeallocates({ effects, preparedUses }: Analysis): boolean {
  return (
    effects === Effect.SqlPrepared &&
    preparedUses.length > 0 &&
    preparedUses.every(({ verb, topLevel }) => topLevel && verb === 'deallocate')
  );
}

/** Follows the command tags of a statement that may deallocate. */
export function watchDeallocations({ server, session }: Link, analysis: Analysis): (tag: string) => void {
  const targets = analysis.preparedUses.filter(({ verb, topLevel }) => topLevel && verb === 'deallocate');
  return (tag) => {
    const name = tag === 'DEALLOCATE' ? targets.shift()?.name : undefined;
    if (name !== undefined) {
      session.statements.delete(name);
      server.statements.clientNamed.delete(name);
    } else if (tag === 'DEALLOCATE ALL' || tag === 'DISCARD ALL') {
      session.statements.clear();
      server.statements.clear();
    }
  };
}

/** Forgets the statements that the module saw SQL deallocate in the segment that has just ended. */
export function forgetDeallocated({ server, session }: Link, { all, names }: Deallocations): void {
  const { clientNamed, shared, parsedAhead } = server.statements;
  const respelled = server.reported.get('client_encoding') !== server.reported.get('server_encoding');
  for (const [name] of [...session.statements.entries()]) {
    if ((parsedAhead.get(name) ?? -1) >= server.pending.oldestSegment) continue;
    // The client's own Parse, if it is not listed, came after the DEALLOCATE.
    const parsedSince = clientNamed.get(name) === 'original' && (!respelled || isAscii(name));
    if (!names.has(name) && (parsedSince || !all)) continue;
    session.statements.delete(name);
    if (names.has(name)) clientNamed.delete(name);
  }
  for (const [key, { name }] of shared) if (names.has(name)) shared.delete(key);
  if (names.has(CANARY_NAME)) server.statements.hasCanary = false;
}

/** Forgets the statements that a probe did not find, because a function has deallocated them. */
export function reconcileNamespace({ server, session }: Link, { statementNames }: SessionState): void {
  if (statementNames === undefined) return;
  const { statements } = server;
  const allRemoved = statements.hasCanary && !statementNames.has(CANARY_NAME);
  for (const [name] of [...session.statements.entries()]) {
    // The server lists names in its own encoding, which may spell others differently.
    const comparable = statements.clientNamed.has(name) && isAscii(name);
    if (statementNames.has(name) || !(allRemoved || comparable)) continue;
    session.statements.delete(name);
    statements.clientNamed.delete(name);
  }
  if (!allRemoved) return;
  statements.hasCanary = false;
  // Some may have been parsed since.
  for (const { name } of statements.shared.values()) statements.clientNamed.set(name, 'blank');
  statements.shared.clear();
}

function mayDeallocateUnseen(analysis: Analysis): boolean {
  return (analysis.effects & Effect.SqlPrepared) !== 0 && !onlyDeallocates(analysis);
}

function copyStatement(link: Link, name: string): void {
  const { server, session } = link;
  const { clientNamed } = server.statements;
  const statement = session.statements.get(name);
  const held = clientNamed.get(name);
  if (statement === undefined || held === 'original' || held === 'copy') return;
  if (held !== undefined) {
    const handler = server.journal.record(() => clientNamed.set(name, held));
    server.sendClose(Target.Statement, name, 'errors', handler);
  }
  clientNamed.set(name, 'copy');
  reparse(link, name, statement, { handler: server.journal.record(() => clientNamed.delete(name)) });
}

/**
 * Hides from pg_prepared_statements what the client did not prepare. It must come after a Bind, which may need one of
 * them. The portal outlives its statement.
 */
export function closePoolersStatements(server: Server): void {
  const { statements, journal } = server;
  for (const [key, statement] of statements.shared) {
    const handler = journal.record(() => statements.shared.set(key, statement));
    server.sendClose(Target.Statement, statement.name, 'errors', handler);
  }
  statements.shared.clear();
  if (!statements.hasCanary) return;
  statements.hasCanary = false;
  const undo = (): void => {
    statements.hasCanary = true;
  };
  server.sendClose(Target.Statement, CANARY_NAME, 'errors', journal.record(undo));
}

function parseEmpty(server: Server, name: string, undo: () => void): void {
  server.sendParse(name, '', 'errors', server.journal.record(undo));
}
