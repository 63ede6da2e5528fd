import type { Session } from '../../session/session.js';
import type { Settings } from '../../session/settings.js';
import { PairMemo } from '../../session/settings-memo.js';
import type { StartupSettings } from '../../session/startup-settings.js';

export type GivenSettings = Pick<StartupSettings, 'login' | 'portable'>;

const MAX_GREETINGS = 256;

/** A server reports such an application_name just as it was given. */
const VERBATIM_NAME = /^[ -~]{0,63}$/;

/**
 * What servers reported to clients with given start-up settings. Only a server can check those settings and
 * spell their values, so the first such client waits for one. Later ones are greeted at once.
 */
export class ParameterStatusCache {
  /** The least recently used is first. */
  private readonly byStartup = new Map<string, { readonly greeting: Settings; readonly era: number }>();
  private era = 0;

  /** It lacks the client's own application_name: see `personalize`. */
  get(given: GivenSettings): Settings | undefined {
    const key = keyOf(given);
    const known = this.byStartup.get(key);
    if (known !== undefined && this.byStartup.delete(key)) this.byStartup.set(key, known);
    return known?.era === this.era ? known.greeting : undefined;
  }

  /** The same, even if it may no longer hold. */
  last(given: GivenSettings): Settings | undefined {
    return this.byStartup.get(keyOf(given))?.greeting;
  }

  set(given: GivenSettings, greeting: Settings): void {
    const [oldest = ''] = this.byStartup.keys();
    if (this.byStartup.set(keyOf(given), { greeting, era: this.era }).size > MAX_GREETINGS)
      this.byStartup.delete(oldest);
  }

  /** `defaultName` is the application_name of a client that gives none. */
  learn(given: GivenSettings, reported: Settings, defaultName: string): void {
    this.set(
      given,
      verbatimName(given.portable) === undefined ? reported : reported.with('application_name', defaultName),
    );
  }

  outdate(): void {
    this.era++;
  }
}

export function givenBy({ login, startup }: Session): GivenSettings {
  return { login, portable: startup };
}

export function personalize(greeting: Settings, { portable }: GivenSettings): Settings {
  return personalized.get(greeting, portable);
}

const personalized = new PairMemo((greeting, portable) => {
  const name = verbatimName(portable);
  return name === undefined ? greeting : greeting.with('application_name', name);
});

function verbatimName(portable: Settings): string | undefined {
  const name = portable.get('application_name');
  return name !== undefined && VERBATIM_NAME.test(name) ? name : undefined;
}

const keys = new PairMemo((login, portable) => {
  const rest = verbatimName(portable) === undefined ? portable : portable.without('application_name');
  return `${login.key}\0${rest.key}`;
});

function keyOf({ login, portable }: GivenSettings): string {
  return keys.get(login, portable);
}
