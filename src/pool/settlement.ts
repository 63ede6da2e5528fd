import type { Facts } from '../session/facts.js';
import { Probe } from '../session/probe.js';
import { restoreStatements } from '../session/replay.js';
import { PINNING } from '../session/suspicion.js';
import { Effect, type Effects, type Shape } from '../sql/analysis.js';
import { writeParameterStatus, writeReadyForQuery } from '../wire/backend.js';
import type { Frame } from '../wire/frame.js';
import { Status } from '../wire/protocol.js';
import { ask } from './exchange.js';
import type { Link } from './link.js';
import { reconcileNamespace } from './namespace.js';
import { SHARED_PREFIX } from './server-statements.js';
import type { StatementRelay } from './statement-relay.js';

/** How long a client that may go on to call currval or lastval keeps its server. */
const SEQUENCE_LINGER_MS = 250;

/**
 * What happens at each ReadyForQuery: start-up settings are put back, facts are learned, the client is told, and
 * the server is given up if the client has left nothing on it. The client hears nothing until all that is done.
 */
export class Settlement {
  /** Whether the pooler has the floor. The client's messages wait meanwhile. */
  busy = false;
  /** Whether the last probe failed, which leaves the session's state unknown. */
  unknown = false;
  private awaitingCancels = false;
  private lingerUntilMs = 0;
  /** A Query that has reset settings which the client gave at start-up. */
  private resetting: Shape | undefined;

  constructor(
    private readonly link: Link,
    private readonly statements: StatementRelay,
  ) {}

  /** Whether the client has left something on its server. */
  get pinned(): boolean {
    return this.link.session.held !== 0 || this.unknown || this.statements.anchored;
  }

  /** Returns whether anything is to be restored, in which case nothing may be sent behind the Query. */
  restoreAfterQuery(shape: Shape): boolean {
    if (
      shape.resets === undefined ||
      restoreStatements(this.link.session.startup, shape.resets).length === 0
    ) {
      return false;
    }
    this.resetting = shape;
    return true;
  }

  onError(): void {
    const { suspicion } = this.link.session;
    if (suspicion.effects & Effect.Settings) suspicion.failures = true;
    // Nothing is sent behind that Query, so the error is its own when no other segment is left.
    const { owed } = this.link.server;
    if (owed.segment - owed.oldestSegment <= 1) this.resetting = undefined;
  }

  /** `frame` is the server's message, which is passed on as it is where that can be done at once. */
  onReady(frame: Frame | undefined): void {
    const { link } = this;
    const { server } = link;
    if (!server.owed.empty || link.segmentOpen) {
      this.announce(frame);
    } else if (server.cancelsUnderWay > 0) {
      this.busy = this.awaitingCancels = true;
    } else if (this.resetting !== undefined) {
      this.restore(this.resetting);
    } else if (server.status !== Status.Idle) {
      this.announce(frame);
    } else {
      const kinds = this.kindsInQuestion();
      if (kinds === 0) this.conclude(frame);
      else this.probe(kinds);
    }
  }

  onProgress(): void {
    if (!this.awaitingCancels || this.link.server.cancelsUnderWay > 0) return;
    this.busy = this.awaitingCancels = false;
    this.onReady(undefined);
  }

  onTick(nowMs: number): void {
    if (this.lingerUntilMs > 0 && nowMs >= this.lingerUntilMs && this.link.idle && !this.busy) this.release();
  }

  /** Ends a linger early if others wait, so that a steady writer cannot starve them. Returns whether it did. */
  yieldServer(): boolean {
    const { link } = this;
    if (this.lingerUntilMs === 0 || !link.idle || !link.pool.hasWaiters) return false;
    this.release();
    return true;
  }

  /** Closes a server that the client has not used yet, so that it gets another. Returns whether it could. */
  exchangeServer(reason: string): boolean {
    const { link } = this;
    const { server } = link;
    if (link.effects !== 0 || link.segmentOpen || server.owed.awaitsReady || server.status !== Status.Idle)
      return false;
    if (this.pinned) return false;
    this.detach();
    server.close(reason);
    return true;
  }

  /** Parts the client from its server, which is then the caller's to dispose of. */
  detach(): void {
    const { link } = this;
    link.endTransactions();
    link.active = false;
    link.server.tenant = undefined;
    link.server.unpair();
    this.lingerUntilMs = 0;
  }

  private release(): void {
    const { client, server, pool } = this.link;
    this.detach();
    pool.release(server);
    client.resume();
  }

  private restore({ resets, controlsTransaction }: Shape): void {
    const { server, session } = this.link;
    const idle = server.status === Status.Idle;
    this.resetting = undefined;
    // The Query may have rolled its own resets back. The probe will tell.
    if (resets === undefined || (idle && controlsTransaction)) {
      this.onReady(undefined);
      return;
    }
    const lasting = idle
      ? { ...resets, names: resets.names.filter((name) => !resets.local.includes(name)) }
      : resets;
    this.putBack(restoreStatements(session.startup, lasting), () => this.onReady(undefined));
  }

  private putBack(statements: readonly string[], next: () => void): void {
    const { client, server } = this.link;
    this.busy = true;
    ask(server, statements, ({ error }) => {
      if (!this.link.active) return;
      this.busy = false;
      if (error === undefined) next();
      else client.close('its start-up settings could not be restored', error.asFatal());
    });
  }

  /** The kinds of state that must be probed for now. */
  private kindsInQuestion(): Effects {
    const { link } = this;
    const { session, pool } = link;
    const { suspicion } = session;
    if (pool.mode === 'session') return 0;
    if (link.catalogEpoch !== pool.catalog.epoch) {
      // A statement may have waited for that DDL, and then run code that was not there when it was sent.
      link.catalogEpoch = pool.catalog.epoch;
      suspicion.addEverything();
      if (link.server.sequences === 'none') link.server.sequences = 'own';
    }
    // While one pin is sure to remain, the other kinds can wait. Settings cannot, where they bear on statements.
    const pins = session.held & PINNING;
    if (pins === 0 || suspicion.namesSettings || link.resetSent) return suspicion.effects;
    const statements = session.statements.size > 0 ? suspicion.effects & Effect.SqlPrepared : 0;
    return statements | ((pins & ~suspicion.effects) === 0 ? pins : 0);
  }

  private probe(kinds: Effects): void {
    const { link } = this;
    const { server, session, pool } = link;
    const probe = new Probe(kinds, session, SHARED_PREFIX, pool.catalog.customNames);
    this.busy = true;
    pool.probes++;
    ask(server, [probe.sql], ({ rows, error }) => {
      if (!link.active) return;
      this.busy = false;
      this.unknown = error !== undefined;
      if (error === undefined) {
        this.learn(probe.read(rows, server.origin));
      } else {
        pool.host.log.warn(
          { client: link.client.id, cause: error.message },
          'a probe failed, so the client is pinned',
        );
        this.conclude(undefined);
      }
    });
  }

  private learn(facts: Facts): void {
    const { link } = this;
    const { server, session } = link;
    const { settings } = facts;
    if (settings !== undefined) server.hiddenSettings ||= session.suspicion.otherSettings;
    // A session's first temp object makes its plans stale, but not where a stranger has made the schema already.
    const stalePlans = facts.held & ~session.held & Effect.TempObjects && server.tempUse === 'foreign';
    session.learn(facts);
    reconcileNamespace(link, facts);
    if (facts.tempSchema && server.tempUse === 'none') server.tempUse = 'own';

    const next = (): void => {
      server.settings = session.settings;
      const remaining = session.held & PINNING ? 0 : session.suspicion.effects;
      if (remaining === 0) this.conclude(undefined);
      else this.probe(remaining);
    };
    const names =
      settings === undefined ? [] : [...session.startup.names()].filter((name) => !settings.has(name));
    const repairs = restoreStatements(session.startup, { all: false, names, local: [] });
    if (stalePlans) repairs.push('DISCARD PLANS');
    if (repairs.length === 0) next();
    else this.putBack(repairs, next);
  }

  /** The session is idle, and its facts are as well known as they can be. */
  private conclude(frame: Frame | undefined): void {
    const { link } = this;
    const { pool } = link;
    this.announce(frame);
    if (pool.mode === 'session' || this.pinned) {
      link.endTransactions();
      this.lingerUntilMs = 0;
    } else if (link.effects & Effect.SequenceWrite && pool.catalog.readsSequences) {
      link.endTransactions();
      this.lingerUntilMs = pool.host.now() + SEQUENCE_LINGER_MS;
    } else if (link.effects & Effect.SequenceRead && pool.host.now() < this.lingerUntilMs) {
      link.endTransactions();
    } else {
      this.release();
    }
  }

  /** Sends ReadyForQuery, and before it the reported settings that differ from what the client was last told. */
  private announce(frame: Frame | undefined): void {
    const { client, server, session } = this.link;
    const { reported, newlyReported } = server;
    if (session.reported !== reported) {
      for (const name of new Set([...newlyReported, ...reported.names()])) {
        const value = reported.get(name) ?? '';
        if (value !== session.reported.get(name)) writeParameterStatus(client.out, name, value);
      }
      newlyReported.clear();
      session.report(reported);
    }
    this.statements.onContextKnown();
    if (frame === undefined) writeReadyForQuery(client.out, server.status);
    else client.out.forward(frame.bytes, frame.start, frame.end);
  }
}
