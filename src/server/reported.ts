import type { Session } from '../session/session.js';
import { Settings } from '../session/settings.js';
import { writeParameterStatus } from '../wire/backend.js';
import type { MessageWriter } from '../wire/writer.js';
import type { Server } from './server.js';

/** These describe a host. A client is told the primary's only. */
const OF_THE_HOST: readonly string[] = ['in_hot_standby', 'server_version'];

/** The latest answer of `asOnPrimary` for what a replica reports. */
const translations = new WeakMap<Settings, { readonly told: Settings; readonly reported: Settings }>();

/** What a replica reports, but for what is bound to differ from the primary's. */
export function asOnPrimary(
  { reported }: Pick<Server, 'reported'>,
  { reported: told }: Pick<Session, 'reported'>,
): Settings {
  let known = translations.get(reported);
  if (known?.told !== told) {
    const ofTheHost = [...told].filter(([name]) => OF_THE_HOST.includes(name));
    known = { told, reported: Settings.of([...reported, ...ofTheHost]) };
    translations.set(reported, known);
  }
  return known.reported;
}

/** Sends ParameterStatus for each setting that the server reports otherwise than the client was last told. */
export function tellReported(out: MessageWriter, session: Session, server: Server): void {
  const reported = server.home.spec.standby ? asOnPrimary(server, session) : server.reported;
  if (session.reported === reported) return;
  for (const name of new Set([...server.newlyReported, ...reported.names()])) {
    const value = reported.get(name) ?? '';
    if (value !== session.reported.get(name)) writeParameterStatus(out, name, value);
  }
  server.newlyReported.clear();
  session.report(reported);
}
