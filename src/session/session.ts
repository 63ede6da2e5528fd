import type { Dialect, Effects, Traces } from '../sql/analysis.js';
import { DirtyFlags } from './dirty-flags.js';
import type { Generation } from './generation.js';
import { SessionHistory } from './history.js';
import { NamedStatements } from './named-statements.js';
import { parseContext } from './parse-context.js';
import { RequiredLsns } from './required-lsn.js';
import { SessionSequences } from './sequence-values.js';
import type { SessionState } from './session-state.js';
import { Settings } from './settings.js';
import { type StartupSettings, startupSettings } from './startup-settings.js';

export const UNCERTAIN_DIALECT: Dialect = { encoding: undefined, standardStrings: undefined };

/** What a client owns, wherever it runs. session-record.ts takes all of it to another process. */
export class Session {
  /** These two change only to keep defaults that its servers no longer have. */
  login: Settings;
  startup: Settings;
  /** Undefined until it is known what its login gives. */
  generation: Generation | undefined = undefined;
  /** Whether servers are opened for it with all its start-up parameters, for login triggers to see. */
  wholePacket = false;
  readonly rich: boolean;
  readonly statements = new NamedStatements();
  readonly dirty = new DirtyFlags();
  readonly history = new SessionHistory();
  /** The start-up settings, under all that the client has set since. */
  settings: Settings;
  /** The same under the local values of a lazy block, while it has some. */
  local: Settings | undefined = undefined;
  /** What the client has been told by ParameterStatus. */
  reported: Settings = Settings.NONE;
  /** The kinds of state that it is known to hold on its server. */
  held: Effects = 0;
  /** Whether it has set something under a computed name, and not reset everything since. */
  unnamedSettings = false;
  dialect: Dialect = UNCERTAIN_DIALECT;
  /** The custom names that it does not have, though every server does by a default that is newer than the session. */
  undefinedNames: Set<string> | undefined = undefined;
  private ownRequiredLsns: RequiredLsns | undefined;
  private ownSequences: SessionSequences | undefined;
  private cachedContext: Settings | undefined;

  constructor({ login, portable, rich }: StartupSettings) {
    this.rich = rich;
    this.login = login;
    this.settings = this.startup = portable;
    this.history.addNamesIn(login);
    this.history.addNamesIn(portable);
  }

  get inForce(): Settings {
    return this.local ?? this.settings;
  }

  get traces(): Settings {
    return this.history.traces;
  }

  get requiredLsns(): RequiredLsns {
    this.ownRequiredLsns ??= new RequiredLsns();
    return this.ownRequiredLsns;
  }

  get usedRequiredLsns(): RequiredLsns | undefined {
    return this.ownRequiredLsns;
  }

  get sequences(): SessionSequences {
    this.ownSequences ??= new SessionSequences();
    return this.ownSequences;
  }

  /** The same, without making them for a client that has had nothing to do with sequences. */
  get usedSequences(): SessionSequences | undefined {
    return this.ownSequences;
  }

  /** The settings under which a Parse is read now. */
  get context(): Settings {
    this.cachedContext ??= parseContext(this.settings, this.reported);
    return this.cachedContext;
  }

  /** `settings` and `held` are what login triggers have left. */
  begin(generation: Generation | undefined, settings = Settings.NONE, held: Effects = 0): void {
    this.generation = generation;
    this.held |= held;
    if (settings.size === 0) return;
    this.settings = Settings.of([...this.settings, ...settings]);
    this.history.addNamesIn(settings);
    this.cachedContext = undefined;
  }

  /** Joins a later generation, as if it had given these parameters at start-up too. */
  carryOver(generation: Generation, parameters: Settings, undefinedNames: readonly string[]): void {
    const { login, portable } = startupSettings(new Map([...parameters, ...this.login, ...this.startup]));
    const unknown = undefinedNames.filter((name) => !this.history.has(name));
    if (unknown.length > 0) this.undefinedNames = new Set([...(this.undefinedNames ?? []), ...unknown]);
    this.generation = generation;
    this.login = login;
    this.startup = portable;
    this.settings = Settings.of([...portable, ...this.settings]);
    this.history.addNamesIn(parameters);
    this.cachedContext = undefined;
  }

  /** Returns a name that a statement with these traces must find undefined, and would not on any server. */
  undefinedNameIn({ definedNames, testedNames }: Traces): string | undefined {
    const names = this.undefinedNames;
    if (names === undefined) return undefined;
    for (const name of definedNames) names.delete(name);
    return testedNames.find((name) => names.has(name) && !this.settings.get(name));
  }

  /** They mean nothing outside the pool that made them. */
  forgetMarks(): void {
    this.ownRequiredLsns = undefined;
  }

  report(reported: Settings): void {
    this.reported = reported;
    this.cachedContext = undefined;
    this.dialect = {
      encoding: reported.get('client_encoding'),
      standardStrings: reported.get('standard_conforming_strings') === 'on',
    };
  }

  learn(facts: SessionState): void {
    this.held = (this.held & ~facts.kinds) | facts.held;
    this.dirty.clear(facts.kinds);
    if (facts.settings === undefined) return;
    this.settings = Settings.of([...this.startup, ...facts.settings]);
    this.history.addNamesIn(facts.settings);
    this.cachedContext = undefined;
  }
}
