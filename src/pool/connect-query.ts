import { NO_CUSTOM_NAMES } from '../session/custom-names.js';
import { pinReasons } from '../session/facts.js';
import { Settings } from '../session/settings.js';
import { Suspicion } from '../session/suspicion.js';
import { ErrorResponse, SqlState } from '../wire/error-response.js';
import { Status, toBytes } from '../wire/protocol.js';
import { query } from './exchange.js';
import type { Log } from './host.js';
import { probe } from './probing.js';
import type { Server } from './server.js';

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
  const refuse = (cause: string): void =>
    server.close(cause, ErrorResponse.of('FATAL', SqlState.FeatureNotSupported, `connect_query ${cause}`));

  query(server, sql, ({ error }) => {
    if (error !== undefined) log.warn({ cause: error.message }, 'connect_query failed');
    if (server.failure !== undefined) return;
    if (server.status !== Status.Idle) return refuse('left a transaction open');
    probe(server, suspicion.effects, subject, NO_CUSTOM_NAMES, (outcome) => {
      if (outcome instanceof ErrorResponse)
        return refuse(`left a session that cannot be read: ${outcome.message}`);
      const facts = server.facts?.toFacts(Settings.NONE, server.origin) ?? outcome;
      const left = pinReasons(facts.held);
      if (left.length > 0) return refuse(`left what clients cannot share: ${left.join(', ')}`);
      server.baseline = facts.settings ?? Settings.NONE;
      server.history.sequences = 'foreign';
      server.setSettings(Settings.NONE);
      done();
    });
  });
}
