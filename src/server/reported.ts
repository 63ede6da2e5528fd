import type { Session } from '../session/session.js';
import { Settings } from '../session/settings.js';
import { writeParameterStatus } from '../wire/backend.js';
import type { MessageWriter } from '../wire/writer.js';
import type { Server } from './server.js';

/** These describe a host. A client is told the primary's only. */
const OF_THE_HOST: readonly string[] = ['in_hot_standby', 'server_version'];

const APPLICATION_NAME = 'application_name';
const withoutApplicationName = new WeakMap<Settings, Settings>();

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

/** Whether a server reports what a client was last told, application_name aside. A read in a lane carries its own. */
export function reportsAlike(server: Server, { reported: told }: Session): boolean {
  if (server.reported === told) return true;
  const [theirs, ours] = [anonymous(server.reported), anonymous(told)];
  return ours === (server.home.spec.standby ? asOnPrimary({ reported: theirs }, { reported: ours }) : theirs);
}

/** As `tellReported`, for a server whose application_name may be a stranger's. */
export function tellSharedReported(out: MessageWriter, session: Session, server: Server): void {
  if (reportsAlike(server, session)) return;
  const reported = server.home.spec.standby ? asOnPrimary(server, session) : server.reported;
  tell(out, session, reported.with(APPLICATION_NAME, session.reported.get(APPLICATION_NAME) ?? ''));
}

/** Sends ParameterStatus for each setting that the server reports otherwise than the client was last told. */
export function tellReported(out: MessageWriter, session: Session, server: Server): void {
  const reported = server.home.spec.standby ? asOnPrimary(server, session) : server.reported;
  if (session.reported === reported) return;
  tell(out, session, reported, server.newlyReported);
  server.newlyReported.clear();
}

/** Tells a client of each of these that is new to it, beginning with `first`. */
export function tell(
  out: MessageWriter,
  session: Session,
  reported: Settings,
  first: Iterable<string> = [],
): void {
  for (const name of new Set([...first, ...reported.names()])) {
    const value = reported.get(name) ?? '';
    if (value !== session.reported.get(name)) writeParameterStatus(out, name, value);
  }
  session.report(reported);
}

function anonymous(reported: Settings): Settings {
  let rest = withoutApplicationName.get(reported);
  if (rest === undefined) {
    rest = reported.without(APPLICATION_NAME);
    withoutApplicationName.set(reported, rest);
  }
  return rest;
}
