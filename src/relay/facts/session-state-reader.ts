import { ask } from '../../server/own-transaction.js';
import { probe } from '../../server/probing.js';
import { restoreStatements } from '../../session/apply.js';
import { PINNING } from '../../session/dirty-flags.js';
import { TEMP_SCHEMA } from '../../session/history.js';
import type { ModuleFacts } from '../../session/module-facts.js';
import type { SessionState } from '../../session/session-state.js';
import { Settings } from '../../session/settings.js';
import { ANY_EFFECT, Effect, type Effects } from '../../sql/analysis.js';
import { PoolCell } from '../../stats/counters.js';
import { ErrorResponse, SqlState } from '../../wire/error-response.js';
import { suspectDraw } from '../history/discards.js';
import type { Link } from '../link.js';
import { reconcileNamespace } from '../prepared/namespace.js';

/** What one client may have set. A name and a value each count with a terminating zero. */
const MAX_SETTINGS = 2_000;
const MAX_SETTINGS_BYTES = 4 * 1024 * 1024;

const TOO_MANY_SETTINGS = ErrorResponse.of(
  'FATAL',
  SqlState.ProgramLimitExceeded,
  'the settings of this session are too many or too long',
  `A client may keep ${MAX_SETTINGS} settings, of ${MAX_SETTINGS_BYTES} bytes in all.`,
);

/** Learns what an idle session holds, from the module or by probes, and repairs what a function has reset. */
export class SessionStateReader {
  /** Whether the last probe failed. */
  failed = false;

  constructor(
    private readonly link: Link,
    private readonly onFound: () => void,
  ) {}

  /** Returns true if the facts are known already. Otherwise it calls `onFound` when they are, which may be at once. */
  find(): boolean {
    const { server, session, client } = this.link;
    const { facts } = server;
    const kinds = facts === undefined ? this.kindsInQuestion() : 0;
    if (kinds !== 0) this.probe(kinds);
    else if (facts !== undefined && !this.consult(facts))
      this.learn(facts.toFacts(session.startup, server.origin));
    else if (client.reporter !== undefined) this.finish();
    else return true;
    return false;
  }

  /** Runs the statements that give settings their start-up values again. */
  putBack(statements: readonly string[], next: () => void): void {
    const { client, server } = this.link;
    ask(
      server,
      statements,
      this.link.during('restoring', ({ error }) => {
        if (error === undefined) next();
        else client.close('its start-up settings could not be restored', error.asFatal());
      }),
    );
  }

  /** Returns whether the module has nothing new to say of what the client holds. */
  private consult(facts: ModuleFacts): boolean {
    const { link } = this;
    const { server, session } = link;
    if (session.dirty.effects !== 0) session.dirty.clear(ANY_EFFECT);
    if (!facts.sequences) {
      server.history.sequences = 'none';
      link.effects &= ~Effect.SequenceWrite;
    } else if (server.history.sequences === 'none') {
      suspectDraw(link);
      link.effects |= Effect.SequenceWrite;
    }
    return (
      !facts.settingsChanged &&
      facts.held === (session.held & ~Effect.Settings) &&
      (!facts.tempSchema || server.history.has(TEMP_SCHEMA))
    );
  }

  /** The kinds of state that must be probed for now. */
  private kindsInQuestion(): Effects {
    const { link } = this;
    const { session, pool } = link;
    const { dirty } = session;
    if (pool.mode === 'session' && !session.rich) return 0;
    // While one pin is sure to remain, the other kinds can wait. Settings cannot, where they bear on statements.
    const pins = session.held & PINNING;
    if (pins === 0 || dirty.namesSettings || link.resetSent || session.rich) return dirty.effects;
    const statements = session.statements.size > 0 ? dirty.effects & Effect.SqlPrepared : 0;
    return statements | ((pins & ~dirty.effects) === 0 ? pins : 0);
  }

  private probe(kinds: Effects): void {
    const { link } = this;
    const { server, session, pool } = link;
    session.unnamedSettings ||= session.dirty.namesDropped;
    pool.meter.add(PoolCell.Probes);
    probe(
      server,
      kinds,
      session,
      pool.catalog.customNames(session.dirty.otherSettings),
      link.during('probing', (outcome) => {
        this.failed = outcome instanceof ErrorResponse;
        if (outcome instanceof ErrorResponse) {
          pool.runtime.log.warn(
            { client: link.client.id, cause: outcome.message },
            'a probe failed, so the client is pinned',
          );
          this.finish();
        } else {
          this.learn(outcome);
        }
      }),
    );
  }

  private learn(facts: SessionState): void {
    const { link } = this;
    const { server, session } = link;
    const { settings } = facts;
    if (
      settings !== undefined &&
      (settings.size > MAX_SETTINGS || settings.key.length > MAX_SETTINGS_BYTES)
    ) {
      // No record says what the server has been set to, so no one else may get it.
      server.stale = true;
      link.client.close(TOO_MANY_SETTINGS.message, TOO_MANY_SETTINGS);
      return;
    }
    // The client may have reset what connect_query set, and the next must have it again.
    if (settings !== undefined)
      server.hiddenSettings ||= session.dirty.otherSettings || server.baseline !== Settings.NONE;
    // A session's first temp object makes its plans stale, but not where a stranger has made the schema already.
    const hadSchema = server.history.has(TEMP_SCHEMA);
    const stalePlans =
      facts.held & ~session.held & Effect.TempObjects && hadSchema && !session.traces.has(TEMP_SCHEMA);
    session.learn(facts);
    reconcileNamespace(link, facts);
    if (facts.tempSchema) server.history.add(TEMP_SCHEMA);
    if (facts.held & Effect.TempObjects || (facts.tempSchema && !hadSchema)) session.history.add(TEMP_SCHEMA);

    const next = (): void => {
      server.setSettings(session.settings);
      const remaining = session.held & PINNING ? 0 : session.dirty.effects;
      if (remaining === 0) this.finish();
      else this.probe(remaining);
    };
    const names =
      settings === undefined ? [] : [...session.startup.names()].filter((name) => !settings.has(name));
    const repairs = restoreStatements(link.displacedStartup, { all: false, names, local: [] });
    if (stalePlans) repairs.push('DISCARD PLANS');
    if (repairs.length === 0) next();
    else this.putBack(repairs, next);
  }

  private finish(): void {
    const { link } = this;
    const { reporter } = link.client;
    const wrote = (link.effects & Effect.Write) !== 0;
    if (reporter?.mustAsk(link.server))
      reporter.ask(link.server, wrote, link.during('probing', this.onFound));
    else this.onFound();
  }
}
