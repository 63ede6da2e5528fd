import type { Dialect, Effects } from '../sql/analysis.js';
import type { Facts } from './facts.js';
import { SessionHistory } from './history.js';
import { ClientMarks } from './marks.js';
import { NamedStatements } from './named-statements.js';
import { parseContext } from './parse-context.js';
import { Settings } from './settings.js';
import type { StartupSettings } from './startup-settings.js';
import { Suspicion } from './suspicion.js';

export const UNCERTAIN_DIALECT: Dialect = { encoding: undefined, standardStrings: undefined };

/** What a client owns, wherever it runs. */
export class Session {
  readonly login: Settings;
  readonly startup: Settings;
  readonly rich: boolean;
  readonly statements = new NamedStatements();
  readonly suspicion = new Suspicion();
  readonly history = new SessionHistory();
  /** The start-up settings, under all that the client has set since. */
  settings: Settings;
  /** What the client has been told by ParameterStatus. */
  reported: Settings = Settings.NONE;
  /** The kinds of state that it is known to hold on its server. */
  held: Effects = 0;
  /** Whether it has set something under a computed name, and not reset everything since. */
  unnamedSettings = false;
  dialect: Dialect = UNCERTAIN_DIALECT;
  private ownMarks: ClientMarks | undefined;
  private cachedContext: Settings | undefined;

  constructor({ login, travelling, rich }: StartupSettings) {
    this.rich = rich;
    this.login = login;
    this.settings = this.startup = travelling;
    this.history.addNamesIn(login);
    this.history.addNamesIn(travelling);
  }

  get traces(): Settings {
    return this.history.traces;
  }

  get marks(): ClientMarks {
    this.ownMarks ??= new ClientMarks();
    return this.ownMarks;
  }

  /** The settings under which a Parse is read now. */
  get context(): Settings {
    this.cachedContext ??= parseContext(this.settings, this.reported);
    return this.cachedContext;
  }

  /** They mean nothing outside the pool that made them. */
  forgetMarks(): void {
    this.ownMarks = undefined;
  }

  report(reported: Settings): void {
    this.reported = reported;
    this.cachedContext = undefined;
    this.dialect = {
      encoding: reported.get('client_encoding'),
      standardStrings: reported.get('standard_conforming_strings') === 'on',
    };
  }

  learn(facts: Facts): void {
    this.held = (this.held & ~facts.kinds) | facts.held;
    this.suspicion.clear(facts.kinds);
    if (facts.settings === undefined) return;
    this.settings = Settings.of([...this.startup, ...facts.settings]);
    this.history.addNamesIn(facts.settings);
    this.cachedContext = undefined;
  }
}
