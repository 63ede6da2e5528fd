import {
  ANY_EFFECT,
  type Analysis,
  type Basis,
  Effect,
  type Effects,
  PARSE_CONTEXT_SETTINGS,
  type PreparedUse,
  type UnseenState,
} from './analysis.js';
import { EVERYTHING, type Tag } from './catalog-keys.js';
import { isTransactionSetting } from './setting-names.js';
import { type SettingName, TraceSet } from './trace-set.js';

/** The ways to use a relation. `defaults` is the filling in of column defaults. */
export type RelationVerb = 'select' | 'insert' | 'update' | 'delete' | 'truncate' | 'defaults' | 'drop';

/**
 * The ways to use a catalog object, each of which may run different code.
 *
 * - `call` a function. `attribute` is t.name and `field` is (x).name, which call one if it exists.
 * - `mention` a function in code that cannot be read, which may be a call; `load` the library of a function.
 * - `operate` with an operator.
 * - Hold a `value` of a type, which casts may act on; `coerce` to it; take its default, `preset`; `input` one, which
 *   loads its library.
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
  | 'input'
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
  readsClock = false;
  readsChildren = false;
  /** Whether its result may depend on more than its arguments. */
  mutable = false;
  readonly traces = new TraceSet();
  readonly preparedUses: PreparedUse[] = [];
  readonly createdFunctions: [string, UnseenState][] = [];
  readonly references = new Set<Reference>();
  private changes: Set<Tag> | undefined;
  private excluded: Set<Tag> | undefined;
  /** Most code has nothing to do with settings, and the cache holds thousands of footprints. */
  private settings: SettingUse | undefined;

  /** The settings that it sets whenever it succeeds. Not absorbed, since what it reaches may not run. */
  get certainNames(): Set<string> {
    return this.settingUse.certainNames;
  }

  /** Those of them that it sets before it runs anything else. */
  get leadingNames(): Set<string> {
    return this.settingUse.leadingNames;
  }

  /** The functions that it is sure to call, and whether each is the first thing to run. Not absorbed. */
  get certainCalls(): Map<string, { readonly leading: boolean }> {
    return this.settingUse.certainCalls;
  }

  get settingsRead(): Set<string> {
    return this.settingUse.read;
  }

  get settingNames(): Set<string> {
    return this.settingUse.names;
  }

  get settingNameParameters(): Set<number> {
    return this.settingUse.nameParameters;
  }

  /** If not, all of those are empty. */
  get mayUseSettings(): boolean {
    return this.settings !== undefined;
  }

  private get settingUse(): SettingUse {
    this.settings ??= new SettingUse();
    return this.settings;
  }

  /** Is DDL, which can make only these parts of the catalog cache wrong. */
  alters(tags: Iterable<Tag>): this {
    this.changes ??= new Set();
    for (const tag of tags) this.changes.add(tag);
    this.effects |= Effect.Ddl;
    return this.does(0);
  }

  /** Locks these relations against readers. */
  excludes(tags: Iterable<Tag>): this {
    for (const tag of tags) this.excluded = (this.excluded ?? new Set<Tag>()).add(tag);
    return this;
  }

  /** With no effects, says only that this is no plain read. */
  does(effects: Effects): this {
    if (effects & Effect.Ddl) this.alters([EVERYTHING]);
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
    if (other.changes) this.alters(other.changes);
    if (other.excluded) this.excludes(other.excluded);
    this.readsClock ||= other.readsClock;
    this.readsChildren ||= other.readsChildren;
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
    if (other.settings !== undefined) {
      for (const name of other.settings.read) this.settingsRead.add(name);
      for (const name of other.settings.names) this.settingNames.add(name);
      for (const position of other.settings.nameParameters) this.settingNameParameters.add(position);
    }
    for (const created of other.createdFunctions) this.createdFunctions.push(created);
    for (const use of other.preparedUses) this.preparedUses.push(use);
    return this;
  }

  toAnalysis(basis?: Basis, dependencies?: Analysis['dependencies']): Analysis {
    const { settings } = this;
    return {
      basis,
      dependencies,
      effects: this.effects,
      changes: listOf(this.changes),
      excludes: listOf(this.excluded),
      readsClock: this.readsClock,
      readsChildren: this.readsChildren,
      namesSequenceRead: this.namesSequenceRead,
      settingNames: listOf(settings?.names),
      settingNameParameters: listOf(settings?.nameParameters),
      otherSettings: this.otherSettings,
      resetsSettings: this.resetsSettings,
      computesSettingName: this.computesSettingName,
      runsComputedSql: this.runsComputedSql,
      createdFunctions: this.createdFunctions,
      preparedUses: this.preparedUses,
      listsPrepared: this.listsPrepared,
      settingsRead: listOf(settings?.read),
      traces: this.traces.toTraces(settings?.certainNames ?? NONE),
      read: this.read,
    };
  }
}

class SettingUse {
  readonly certainNames = new Set<string>();
  readonly leadingNames = new Set<string>();
  readonly certainCalls = new Map<string, { readonly leading: boolean }>();
  readonly read = new Set<string>();
  readonly names = new Set<string>();
  readonly nameParameters = new Set<number>();
}

const NONE: readonly never[] = [];

function listOf<Item>(items: ReadonlySet<Item> | undefined): readonly Item[] {
  return items?.size ? [...items] : NONE;
}
