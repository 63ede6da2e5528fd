import { NO_CUSTOM_NAMES } from '../session/custom-names.js';
import { pinReasons } from '../session/facts.js';
import { Probe } from '../session/probe.js';
import { Settings } from '../session/settings.js';
import { Suspicion } from '../session/suspicion.js';
import { ErrorResponse, SqlState } from '../wire/error-response.js';
import { Status, toBytes } from '../wire/protocol.js';
import { query } from './exchange.js';
import type { Log } from './host.js';
import type { Server } from './server.js';
import { SHARED_PREFIX } from './server-statements.js';

/**
 * Runs connect_query on a new server, and keeps what it set, to give that again whenever the server's settings are reset.
 * Any other session state would be gone after the first client, so the server is refused for it.
 */
export function runConnectQuery(server: Server, text: string, log: Log, done: () => void): void {
  const sql = toBytes(text);
  const suspicion = new Suspicion();
  suspicion.addEverything();
  suspicion.guessNames(sql);
  const subject = {
    suspicion,
    settings: Settings.NONE,
    startup: Settings.NONE,
    held: 0,
    unnamedSettings: false,
  };
  const probe = new Probe(suspicion.effects, subject, SHARED_PREFIX, NO_CUSTOM_NAMES);
  const refuse = (cause: string): void =>
    server.close(cause, ErrorResponse.of('FATAL', SqlState.FeatureNotSupported, `connect_query ${cause}`));

  query(server, sql, ({ error }) => {
    if (error !== undefined) log.warn({ cause: error.message }, 'connect_query failed');
  });
  query(server, probe.sql, ({ rows, error }) => {
    if (server.status !== Status.Idle) return refuse('left a transaction open');
    if (error !== undefined) return refuse(`left a session that cannot be read: ${error.message}`);
    const facts = server.facts?.toFacts(Settings.NONE, server.origin) ?? probe.read(rows, server.origin);
    const left = pinReasons(facts.held);
    if (left.length > 0) return refuse(`left what clients cannot share: ${left.join(', ')}`);
    server.baseline = facts.settings ?? Settings.NONE;
    server.history.sequences = 'foreign';
    server.setSettings(Settings.NONE);
    done();
  });
}
