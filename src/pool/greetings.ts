import type { Session } from '../session/session.js';
import type { Settings } from '../session/settings.js';

const MAX_GREETINGS = 256;

/** A server reports such an application_name just as it was given. */
const VERBATIM_NAME = /^[ -~]{0,63}$/;

/**
 * What servers reported to clients with given start-up settings. Only a server can check those settings and
 * spell their values, so the first such client waits for one. Later ones are greeted at once.
 */
export class Greetings {
  private readonly byStartup = new Map<string, Settings>();

  get(session: Session): Settings | undefined {
    const reported = this.byStartup.get(keyOf(session));
    const name = verbatimName(session);
    return name === undefined ? reported : reported?.with('application_name', name);
  }

  /** `defaultName` is the application_name of a client that gives none. */
  set(session: Session, reported: Settings, defaultName: string): void {
    if (this.byStartup.size >= MAX_GREETINGS) this.byStartup.clear();
    const named = verbatimName(session) !== undefined;
    this.byStartup.set(keyOf(session), named ? reported.with('application_name', defaultName) : reported);
  }

  clear(): void {
    this.byStartup.clear();
  }
}

function verbatimName({ startup }: Session): string | undefined {
  const name = startup.get('application_name');
  return name !== undefined && VERBATIM_NAME.test(name) ? name : undefined;
}

function keyOf(session: Session): string {
  const { login, startup } = session;
  const rest = verbatimName(session) === undefined ? startup : startup.without('application_name');
  return `${login.key}\0${rest.key}`;
}
