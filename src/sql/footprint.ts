import {
  ANY_EFFECT,
  type Analysis,
  Effect,
  type Effects,
  PARSE_CONTEXT_SETTINGS,
  type PreparedUse,
  type UnseenState,
} from './analysis.js';
import { isTransactionSetting } from './setting-names.js';
import { type SettingName, TraceSet } from './trace-set.js';

/** The ways to use a relation. `defaults` is the filling in of column defaults. */
export type RelationVerb = 'select' | 'insert' | 'update' | 'delete' | 'truncate' | 'defaults' | 'drop';

/**
 * The ways to use a catalog object, each of which may run different code.
 *
 * - `call` a function. `attribute` is t.name and `field` is (x).name, which call one if it exists.
 * - `mention` a function in code that cannot be read, which may be a call; `load` the library of a function or type.
 * - `operate` with an operator.
 * - Hold a `value` of a type, which casts may act on; `coerce` to it; take its default, `preset`.
 * - `fire` the event triggers; `ambient` is the casts among built-in types, which could apply anywhere.
 */
export type Verb =
  | RelationVerb
  | 'call'
  | 'attribute'
  | 'field'
  | 'mention'
  | 'load'
  | 'operate'
  | 'value'
  | 'coerce'
  | 'preset'
  | 'fire'
  | 'ambient';

/** One use of the objects with a name, or of the object with an OID. */
export type Reference = `${Verb}:${string}` | `${Verb}#${string}`;

export const EVENT_TRIGGERS: Reference = 'fire#0';
export const AMBIENT_CASTS: Reference = 'ambient#0';

/**
 * What one piece of code does itself, and what it refers to. Statements and catalog objects form a graph
 * of footprints, and an `Analysis` is the sum of those that a statement can reach.
 */
export class Footprint {
  effects: Effects = 0;
  read: Analysis['read'] = 'builtin';
  namesSequenceRead = false;
  otherSettings = false;
  resetsSettings = false;
  computesSettingName = false;
  runsComputedSql = false;
  /** Whether it is an immutable function of the user's, whose result a plan may keep. Not absorbed. */
  foldsUserCode = false;
  listsPrepared = false;
  /** Whether its result may depend on more than its arguments. */
  mutable = false;
  readonly traces = new TraceSet();
  /** The settings that it sets whenever it succeeds. Not absorbed, since what it reaches may not run. */
  readonly certainNames = new Set<string>();
  /** Those of them that it sets before it runs anything else. */
  readonly leadingNames = new Set<string>();
  /** The functions that it is sure to call, and whether each is the first thing to run. Not absorbed. */
  readonly certainCalls = new Map<string, { readonly leading: boolean }>();
  readonly settingsRead = new Set<string>();
  readonly settingNames = new Set<string>();
  readonly settingNameParameters = new Set<number>();
  readonly preparedUses: PreparedUse[] = [];
  readonly createdFunctions: [string, UnseenState][] = [];
  readonly references = new Set<Reference>();

  /** With no effects, says only that this is no plain read. */
  does(effects: Effects): this {
    this.effects |= effects;
    this.read = 'no';
    return this;
  }

  doesAnything(): this {
    this.otherSettings = this.resetsSettings = this.mutable = true;
    this.traces.mark('opaque');
    return this.does(ANY_EFFECT);
  }

  runsUserCode(): this {
    if (this.read === 'builtin') this.read = 'plain';
    return this;
  }

  readsSequence(): this {
    this.namesSequenceRead = true;
    return this.does(Effect.SequenceRead);
  }

  /** `tests` says whether it can tell an empty value from a name that was never defined. */
  readsSetting(name: SettingName, tests: boolean): this {
    this.mutable = true;
    if (typeof name === 'string') this.settingsRead.add(name);
    if (tests) this.traces.tests(name);
    return this;
  }

  /** A change to one setting, or to settings that are not known when `name` is undefined. */
  sets(name: string | undefined, local: boolean): this {
    if (name !== undefined) this.traces.defines(name);
    this.does(name === undefined || PARSE_CONTEXT_SETTINGS.includes(name) ? Effect.ParseContext : 0);
    if (name === 'seed') return this.does(Effect.Indelible);
    if (local || (name !== undefined && isTransactionSetting(name))) return this;
    if (name === undefined) this.otherSettings = true;
    else this.settingNames.add(name);
    return this.does(Effect.Settings);
  }

  refersTo(reference: Reference): this {
    this.references.add(reference);
    return this;
  }

  /** Adds what `other` does itself, but not its references. */
  absorb(other: Footprint): this {
    this.effects |= other.effects;
    if (other.read === 'no') this.read = 'no';
    else if (other.read === 'plain') this.runsUserCode();
    this.namesSequenceRead ||= other.namesSequenceRead;
    this.otherSettings ||= other.otherSettings;
    this.resetsSettings ||= other.resetsSettings;
    this.computesSettingName ||= other.computesSettingName;
    this.runsComputedSql ||= other.runsComputedSql;
    this.listsPrepared ||= other.listsPrepared;
    this.mutable ||= other.mutable;
    this.traces.absorb(other.traces);
    for (const name of other.settingsRead) this.settingsRead.add(name);
    for (const name of other.settingNames) this.settingNames.add(name);
    for (const position of other.settingNameParameters) this.settingNameParameters.add(position);
    for (const created of other.createdFunctions) this.createdFunctions.push(created);
    for (const use of other.preparedUses) this.preparedUses.push(use);
    return this;
  }

  toAnalysis(): Analysis {
    return {
      effects: this.effects,
      namesSequenceRead: this.namesSequenceRead,
      settingNames: [...this.settingNames],
      settingNameParameters: [...this.settingNameParameters],
      otherSettings: this.otherSettings,
      resetsSettings: this.resetsSettings,
      computesSettingName: this.computesSettingName,
      runsComputedSql: this.runsComputedSql,
      createdFunctions: this.createdFunctions,
      preparedUses: this.preparedUses,
      listsPrepared: this.listsPrepared,
      settingsRead: [...this.settingsRead],
      traces: this.traces.toTraces(this.certainNames),
      read: this.read,
    };
  }
}
