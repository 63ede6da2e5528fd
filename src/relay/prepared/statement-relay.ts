/**
 * Makes a client's protocol-level statements appear on whichever server it has.
 *
 * A client's Parse always goes to a server as it is, so its errors and notices are the real ones, and the
 * statement stays there under the client's name until another client takes that server. Anywhere else, Bind and
 * Describe are pointed at a shared statement with the same key, which is parsed when first needed.
 */

import { fail } from '../../server/internal-query.js';
import type { Outcome } from '../../server/reply-queue.js';
import { NO_SUCH_STATEMENT } from '../../server/statements.js';
import { UnnamedStatement } from '../../server/unnamed-statement.js';
import { Statement } from '../../session/statement.js';
import { type Analysis, Effect, type Shape } from '../../sql/analysis.js';
import { dependsOnContext } from '../../sql/query-text.js';
import { PoolCell } from '../../stats/counters.js';
import { ErrorResponse } from '../../wire/error-response.js';
import type { Frame } from '../../wire/frame.js';
import { NO_PARAMETER_TYPES, readName, readTarget } from '../../wire/frontend.js';
import { Frontend, Status, Target } from '../../wire/protocol.js';
import type { Link } from '../link.js';
import { checkNotDeallocated, occupyName } from './namespace.js';
import { agreesWith, recordMeaning, refuseAltered, reparse } from './reparse.js';

/** Beyond this many, a statement whose context is in doubt is taken to have lost it. */
const MAX_DOUBTFUL_STATEMENTS = 10_000;

const UNNAMED_LOST = ErrorResponse.of(
  'ERROR',
  '26000',
  'unnamed prepared statement does not exist',
  'It was on another server connection, and parsing it again could change its meaning.',
).with('H', 'Send its Parse again, or give it a name.');

/** Where a client's statement is on its server. */
export type StatementLocation =
  /** Under a shared name. */
  | { readonly name: string }
  /** Under the client's name, or nowhere, which the server will say itself. */
  | 'as named'
  /** The message must wait. */
  | 'pending'
  /** An error has been sent in the message's place. */
  | 'refused';

export class StatementRelay {
  /** Statements that were parsed while their context was in doubt, by name. */
  private doubtful: Set<string> | undefined;
  /** The unnamed statement that the server described otherwise when it was parsed again. */
  private alteredUnnamed: UnnamedStatement | undefined;

  constructor(private readonly link: Link) {}

  /** Whether the client has a statement that no other server could be given. */
  get pinned(): boolean {
    const unnamed = UnnamedStatement.ofClient(this.link.unnamed);
    if (unnamed?.bound === false && unnamed.statement?.repeatable === false) return true;
    return this.link.session.statements.pinned;
  }

  /** Reads a Parse from behind its name. */
  read(frame: Frame, shape: Shape, textStart: number): Statement {
    const { context } = this.link.session;
    if (frame.remaining > 0) return new Statement(undefined, shape, context);
    const statement = new Statement(
      this.link.classifier.textOf(frame, textStart, frame.position - 1),
      shape,
      context,
    );
    const typesStart = frame.position;
    const count = frame.uint16();
    frame.skip(4 * count);
    frame.expectEnd();
    statement.parameterTypes =
      count === 0 ? NO_PARAMETER_TYPES : frame.bytes.toString('latin1', typesStart, frame.end);
    return statement;
  }

  parse(frame: Frame, name: string, statement: Statement): void {
    this.link.countParse(statement);
    if (name === '') this.parseUnnamed(frame, statement);
    else this.parseNamed(frame, name, statement);
  }

  private parseUnnamed(frame: Frame, statement: Statement): void {
    const { link } = this;
    link.forward(frame, this.replaceUnnamed(statement));
    // Asking costs, and the usual statement is bound at once and never again.
    const boundNext = frame.end < frame.limit && frame.bytes[frame.end] === Frontend.Bind;
    const unsure = (link.contextInDoubt || link.contextTainted) && dependsOnContext(statement.text ?? '');
    if (frame.remaining === 0 && (!boundNext || (unsure && statement.fixedAtParse)))
      recordMeaning(link, '', statement);
  }

  private parseNamed(frame: Frame, name: string, statement: Statement): void {
    const { link } = this;
    const { server, session } = link;
    for (const cell of [PoolCell.ClientParses, PoolCell.ServerParses]) server.home.meter.add(cell);
    if (session.statements.get(name) !== undefined) {
      occupyName(link, name);
      // It is all but sure to fail, unless a function has just deallocated the name.
      const onSettled = (outcome: Outcome): void => {
        if (outcome !== 'done') return;
        session.statements.delete(name);
        session.statements.add(name, statement);
        server.statements.clientNamed.set(name, 'original');
      };
      link.forward(frame, { onSettled });
      link.waitAfterSegmentFor('a Parse');
      if (frame.remaining === 0) recordMeaning(link, name, statement);
    } else {
      session.statements.checkRoom();
      session.statements.add(name, statement);
      server.statements.clientNamed.set(name, 'original');
      if (server.pending.awaitsReady) server.statements.parsedAhead.set(name, server.pending.segment);
      const undo = (): void => {
        session.statements.delete(name);
        server.statements.clientNamed.delete(name);
      };
      link.forward(frame, server.journal.record(undo));
      if (frame.remaining === 0) recordMeaning(link, name, statement);
      if (link.contextInDoubt) this.doubt(name, statement);
    }
  }

  close(frame: Frame): void {
    const { link } = this;
    const { server, session } = link;
    const target = readTarget(frame);
    const name = readName(frame);
    frame.expectEnd();
    const statement = session.statements.get(name);
    if (target !== Target.Statement || (name !== '' && statement === undefined)) {
      link.forward(frame);
    } else if (statement === undefined) {
      link.forward(frame, this.replaceUnnamed(undefined));
    } else {
      const held = server.statements.clientNamed.get(name);
      session.statements.delete(name);
      server.statements.clientNamed.delete(name);
      const undo = (): void => {
        session.statements.add(name, statement);
        if (held !== undefined) server.statements.clientNamed.set(name, held);
      };
      link.forward(frame, server.journal.record(undo));
    }
  }

  /** A Query is about to be sent, which destroys the unnamed statement unless it is skipped. */
  beforeQuery(): void {
    const { link } = this;
    if (link.segmentOpen)
      link.server.sendClose(Target.Statement, '', 'errors', this.replaceUnnamed(undefined));
    else link.dropUnnamed();
  }

  /** Whether it is not yet known which statement is the unnamed one, since an earlier segment may fail to replace it. */
  get unnamedInDoubt(): boolean {
    const unnamed = UnnamedStatement.ofClient(this.link.unnamed);
    return (
      unnamed !== undefined &&
      unnamed.outcome === undefined &&
      unnamed.segment !== this.link.server.pending.segment
    );
  }

  /** The client's statement of this name, as far as is known now. */
  find(name: string): Statement | undefined {
    return name === ''
      ? UnnamedStatement.ofClient(this.link.unnamed)?.statement
      : this.link.session.statements.get(name);
  }

  /** Sees to it that the server has the statement for a Describe, or with its `analysis`, for a Bind. */
  locate(name: string, statement: Statement | undefined, analysis: Analysis | undefined): StatementLocation {
    if (name === '') return this.locateUnnamed(analysis !== undefined);
    const { link } = this;
    const { server } = link;
    if (statement === undefined || server.statements.clientNamed.get(name) === 'original') return 'as named';

    // A server parses a statement again when it must, under the settings of whoever is using it. So one that
    // is used under other settings than it was parsed with is not shared.
    const shareable = !link.contextTainted && statement.context.key === link.session.context.key;
    const key = shareable ? statement.key : `${link.client.id}\0${statement.key}`;
    const shared = server.statements.use(key);
    // An earlier segment may yet fail the transaction.
    if (shared === undefined && server.pending.awaitsReady) return 'pending';
    if (shared === undefined && this.cannotParse(statement, analysis !== undefined))
      return this.standIn(statement);
    if (link.effects & Effect.SqlPrepared) checkNotDeallocated(server, name, shared !== undefined);
    if (shared === undefined) return this.share(key, statement);
    if (!shared.altered) return shared;
    this.closeShared(key);
    refuseAltered(server);
    return 'refused';
  }

  /** As `locate`, for a Bind that is to run another statement than the one it names, or to fail. */
  replace(statement: Statement | ErrorResponse, analysis: Analysis): StatementLocation {
    if (statement instanceof Statement) return this.locate(NO_SUCH_STATEMENT, statement, analysis);
    fail(this.link.server, statement);
    return 'refused';
  }

  onUnnamedBound(): void {
    const unnamed = UnnamedStatement.ofClient(this.link.unnamed);
    if (unnamed !== undefined) unnamed.bound = true;
  }

  /** Pins the client for the statements whose context turns out to have been changing as they were parsed. */
  onContextKnown(): void {
    if (this.doubtful === undefined) return;
    const { statements, context } = this.link.session;
    for (const name of this.doubtful) {
      const statement = statements.get(name);
      if (statement === undefined || agreesWith(statement, context)) continue;
      statement.meaningLost = true;
      statements.review(name);
    }
    if (!this.link.contextInDoubt) this.doubtful = undefined;
  }

  private doubt(name: string, statement: Statement): void {
    this.doubtful ??= new Set();
    if (this.doubtful.size < MAX_DOUBTFUL_STATEMENTS) this.doubtful.add(name);
    else {
      statement.meaningLost = true;
      this.link.session.statements.review(name);
    }
  }

  /** Whether the transaction has failed, so that a Parse would raise 25P02 where the client's message might not. */
  private cannotParse({ shape, rowType }: Statement, binding: boolean): boolean {
    const { server, segmentBound } = this.link;
    if (server.status !== Status.Failed || server.pending.awaitsReady || segmentBound) return false;
    const kind = shape.blockStatement?.kind;
    const goesOn = shape.plannable || shape.begin !== undefined || kind === 'savepoint' || kind === 'release';
    return (binding || rowType === '') && (goesOn || !shape.controlsTransaction);
  }

  /** An empty statement can be parsed there. With the same parameters, it is described and refused just the same. */
  private standIn(statement: Statement): StatementLocation {
    const { server, session } = this.link;
    const parameterTypes = statement.typesOfAllParameters(session.dialect);
    const { statements, journal } = server;
    const key = `\0${parameterTypes}`;
    let shared = statements.use(key);
    if (shared === undefined) {
      this.makeRoom();
      shared = statements.add(key);
      const handler = journal.record(() => statements.shared.delete(key));
      server.sendParse(shared.name, '', 'errors', handler, parameterTypes);
    }
    return shared;
  }

  private makeRoom(): void {
    const { server, pool } = this.link;
    if (server.statements.shared.size >= pool.runtime.config.maxPreparedStatements)
      this.closeShared(server.statements.leastRecentlyUsed());
  }

  private share(key: string, statement: Statement): StatementLocation {
    const { link } = this;
    const { statements, journal } = link.server;
    this.makeRoom();
    const shared = statements.add(key);
    shared.displaced = key !== statement.key;
    const checking = reparse(link, shared.name, statement, {
      handler: journal.record(() => statements.shared.delete(key)),
      check: {
        onAltered: () => {
          shared.altered = true;
        },
        onUnchecked: () => statements.abandon(key),
      },
    });
    return checking ? this.awaitCheck() : shared;
  }

  private awaitCheck(): 'pending' {
    this.link.drain('a Parse');
    return 'pending';
  }

  private closeShared(key: string | undefined): void {
    const { server } = this.link;
    const { shared } = server.statements;
    const statement = key === undefined ? undefined : shared.get(key);
    if (key === undefined || statement === undefined) return;
    shared.delete(key);
    const handler = server.journal.record(() => shared.set(key, statement));
    server.sendClose(Target.Statement, statement.name, 'errors', handler);
  }

  private locateUnnamed(binding: boolean): StatementLocation {
    const { link } = this;
    const { server } = link;
    const unnamed = UnnamedStatement.ofClient(link.unnamed);
    if (unnamed !== undefined && unnamed.outcome === undefined) {
      if (this.unnamedInDoubt) return 'pending';
    } else if (unnamed !== undefined && unnamed === this.alteredUnnamed) {
      this.alteredUnnamed = server.statements.unnamed = undefined;
      refuseAltered(server);
      return 'refused';
    } else if (unnamed === undefined || unnamed !== UnnamedStatement.ofServer(server.statements.unnamed)) {
      const statement = unnamed?.statement;
      if (statement !== undefined && server.pending.awaitsReady) return 'pending';
      if (statement !== undefined && this.cannotParse(statement, binding)) return this.standIn(statement);
      if (statement?.repeatable === false && (statement.text === undefined || statement.fixedAtParse)) {
        fail(server, UNNAMED_LOST);
        return 'refused';
      }
      if (this.restoreUnnamed(unnamed)) return this.awaitCheck();
    }
    return 'as named';
  }

  /** Returns whether its row type is being checked. */
  private restoreUnnamed(unnamed: UnnamedStatement | undefined): boolean {
    const { server } = this.link;
    if (unnamed?.statement === undefined) {
      server.sendClose(Target.Statement, '', 'errors');
      return false;
    }
    const forget = (): void => {
      server.statements.unnamed = undefined;
    };
    const checking = reparse(this.link, '', unnamed.statement, {
      handler: server.journal.record(forget),
      check: {
        onAltered: () => {
          this.alteredUnnamed = unnamed;
        },
        onUnchecked: forget,
      },
    });
    server.statements.unnamed = unnamed;
    return checking;
  }

  private replaceUnnamed(statement: Statement | undefined): UnnamedStatement {
    const { link } = this;
    const { statements, pending } = link.server;
    const unnamed = new UnnamedStatement(statement, pending.segment, link.unnamed, statements.unnamed);
    link.unnamed = statements.unnamed = unnamed;
    return unnamed;
  }
}
