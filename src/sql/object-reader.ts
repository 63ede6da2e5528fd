/** From the entries of the catalog cache to the footprint of each use of a name or an object. */
import { Effect } from './analysis.js';
import { BoundedCache } from './bounded-cache.js';
import {
  type CallSite,
  COMPUTED,
  dependsOnArguments,
  isListedBuiltin,
  leavesState,
  noteBuiltinFunction,
  noteCall,
  noteSystemRelation,
} from './builtins.js';
import { type Key, type ObjectKind, tagOf } from './catalog-keys.js';
import type { Entry, Relation, Routine } from './catalog-queries.js';
import { CodeReader } from './code-reader.js';
import { libraryName, noteCompiledFunction, noteLibrary } from './compiled.js';
import { Footprint, type Reference, type RelationVerb, type Verb } from './footprint.js';
import { STANDARD_DIALECT } from './masked-text.js';
import { readNodeTree } from './node-tree.js';
import { FIRST_USER_OID } from './oid.js';
import { foldName } from './setting-names.js';
import { SETTINGS_VIEW } from './settings-view.js';
import { hasTimeLiteral } from './time-literal.js';

/** Bodies are remembered by their text, since with a schema for each tenant thousands of functions have the same. */
const MAX_CACHED_BODIES = 4096;
const MAX_CACHED_BODY_BYTES = 8 * 1024 * 1024;

const bodies = new BoundedCache<Footprint>(MAX_CACHED_BODIES, MAX_CACHED_BODY_BYTES);

const UNSEEN_ARGUMENTS: Omit<CallSite, 'run'> = {
  argumentCount: 0,
  emptyIsNull: false,
  argument: () => COMPUTED,
  isString: () => false,
};

export class ObjectReader {
  /** How often an entry has been asked for that is not loaded. */
  private misses = 0;

  /** Whatever `find` has no entry for is unknown. */
  constructor(private readonly find: (key: Key) => Entry | undefined) {}

  footprintOf(reference: Reference): Footprint {
    const split = reference.search(/[:#]/);
    const verb = reference.slice(0, split) as Verb;
    const object = reference.slice(split + 1);
    if (reference[split] === ':') return this.resolve(verb, object);
    const kind = kindUsedBy(verb);
    // The code of built-in types is in the database's entry, and no built-in function has a library.
    if (isBuiltIn(object) && (kind === 'type' || verb === 'load')) return new Footprint();
    const { misses } = this;
    const entry = this.entry(`${kind}:${object}`);
    const footprint = entry?.footprints[verb] ?? this.use(verb, object, entry);
    if (entry && misses === this.misses) entry.footprints[verb] = footprint;
    return footprint;
  }

  /** The settings that every function of this name sets before it does anything else. */
  namesSetFirstBy(name: string): string[] {
    const [first = [], ...others] = this.lookUp('routine', name).map((oid) => {
      const footprint = this.footprintOf(`call#${oid}`);
      return this.routine(oid)?.strict || !footprint.mayUseSettings ? [] : [...footprint.leadingNames];
    });
    return first.filter((setting) => others.every((names) => names.includes(setting)));
  }

  private entry(key: Key): Entry | undefined {
    const entry = this.find(key);
    if (entry === undefined) this.misses++;
    return entry;
  }

  private routine(oid: string): Routine | undefined {
    return this.entry(`routine:${oid}`)?.routine;
  }

  private lookUp(namespace: 'relation' | 'routine' | 'type' | 'operator', name: string): readonly string[] {
    return this.entry(`${namespace} name:${name}`)?.members ?? [];
  }

  private resolve(verb: Verb, name: string): Footprint {
    const footprint = new Footprint();
    const referTo = (use: Verb, oids: readonly string[]): boolean => {
      for (const oid of oids) footprint.refersTo(`${use}#${oid}`);
      return oids.length > 0;
    };
    switch (verb) {
      case 'call': {
        const routines = this.lookUp('routine', name);
        // The call site has already told what such a function does there.
        referTo(
          'call',
          dependsOnArguments(name)
            ? routines.filter((oid) => !isBuiltIn(oid) && this.libraryOf(oid) !== 'isn')
            : routines,
        );
        referTo(
          'load',
          routines.filter((oid) => this.libraryOf(oid) !== undefined),
        );
        const isCast = referTo('coerce', this.lookUp('type', name));
        if (routines.length > 0 || isCast) break;
        if (isListedBuiltin(name)) noteBuiltinFunction(name, 'volatile', footprint);
        else footprint.doesAnything().runsComputedSql = true;
        break;
      }
      case 'mention':
        referTo(
          'call',
          this.lookUp('routine', name).filter((oid) => !isBuiltIn(oid)),
        );
        break;
      case 'attribute':
        referTo(
          'call',
          this.lookUp('routine', name).filter((oid) => this.routine(oid)?.takesRow),
        );
        break;
      case 'field':
        referTo('call', this.lookUp('routine', name));
        referTo('coerce', this.lookUp('type', name));
        break;
      case 'operate':
        if (!referTo('call', this.lookUp('operator', name))) footprint.doesAnything();
        break;
      case 'coerce':
        referTo('coerce', this.lookUp('type', name));
        referTo('input', this.lookUp('type', name));
        break;
      case 'drop':
        if (this.entry(`relation name:${name}`)?.members.length !== 0)
          footprint.alters([tagOf(`relation name:${name}`)]);
        break;
      default:
        if (verb === 'select' && name === SETTINGS_VIEW) {
          // Likewise, the query has told what it sees of the built-in view.
          referTo(
            verb,
            this.lookUp('relation', name).filter((oid) => !isBuiltIn(oid)),
          );
          break;
        }
        if (referTo(verb, this.lookUp('relation', name))) break;
        if (verb === 'select' && this.entry(`relation name:${name}`)?.transition) footprint.does(0);
        else footprint.doesAnything();
        // Said even with nothing loaded, since it cannot be assumed.
        footprint.listsPrepared = name === 'pg_prepared_statements';
    }
    return footprint;
  }

  private use(verb: Verb, oid: string, entry: Entry | undefined): Footprint {
    const footprint = new Footprint();
    if (verb === 'call') this.noteRoutine(oid, footprint);
    else if (verb === 'load') noteLibrary(this.libraryOf(oid), footprint);
    else if (verb === 'coerce') footprint.refersTo(`value#${oid}`);
    else if (isRelationVerb(verb)) this.noteRelation(verb, oid, entry?.relation, footprint);

    for (const { verbs, targets, tree } of entry?.links ?? []) {
      if (!verbs.split(' ').includes(verb)) continue;
      footprint.readsChildren ||= verb === 'select' && targets.startsWith('same#');
      for (const target of targets.match(/\w+#\d+/g) ?? []) {
        if (!target.endsWith('#0')) footprint.refersTo(target.replace('same', verb) as Reference);
      }
      if (tree === undefined) continue;
      const passedOn = targets === 'same' && isRelationVerb(verb) ? [verb] : [];
      readNodeTree(tree, passedOn, footprint, (callee, site) => this.noteCallSite(callee, site, footprint));
    }
    return footprint;
  }

  private noteRelation(
    verb: RelationVerb,
    oid: string,
    relation: Relation | undefined,
    footprint: Footprint,
  ): void {
    footprint.mutable = true;
    if (!relation || relation.kind === 'f') footprint.doesAnything();
    else if (isBuiltIn(oid)) noteSystemRelation(relation.name, relation.kind === 'v', verb, footprint);
    // A standby has no copy of an unlogged table, and its copy of a sequence runs ahead.
    else if (relation.unlogged || relation.kind === 'S') footprint.does(0);
    // Whatever reading runs, such as policies, writing runs too.
    if (verb !== 'select') footprint.refersTo(`select#${oid}`);
  }

  private noteRoutine(oid: string, footprint: Footprint): void {
    const routine = this.routine(oid);
    if (!routine) {
      footprint.doesAnything();
    } else if (routine.language === undefined) {
      noteBuiltinFunction(routine.name, routine.volatility, footprint);
      this.noteCallSite(oid, UNSEEN_ARGUMENTS, footprint);
    } else if (routine.language === 'c' || routine.language === 'internal') {
      const library = this.libraryOf(oid);
      noteSetClauses(routine, footprint);
      noteCompiledFunction({ ...routine, library }, footprint);
      // The source of an internal function is the name of a built-in one.
      if (library === undefined && leavesState(routine.source ?? '')) footprint.does(Effect.Indelible);
    } else {
      const body = footprintOfBody(routine, routine.language);
      footprint.absorb(body).foldsUserCode = routine.volatility === 'immutable';
      for (const name of body.mayUseSettings ? body.leadingNames : []) footprint.leadingNames.add(name);
      for (const reference of body.references) footprint.refersTo(reference);
    }
  }

  private libraryOf(oid: string): string | undefined {
    const routine = this.routine(oid);
    return routine?.language === 'c' ? libraryName(routine.source ?? '') : undefined;
  }

  /** Returns whether the function is one whose arguments tell all. */
  private noteCallSite(oid: string, site: Omit<CallSite, 'run'>, footprint: Footprint): boolean {
    const name = (isBuiltIn(oid) && this.routine(oid)?.name) || '';
    if (!dependsOnArguments(name)) return false;
    noteCall(name, { ...site, run: (sql) => new CodeReader(footprint).readBody('sql', sql) }, footprint);
    return true;
  }
}

/** They are undone when the function returns, but a name stays defined and a seed stays sown. */
function noteSetClauses({ settings }: Routine, footprint: Footprint): void {
  for (const [, written = ''] of settings.matchAll(/[{,]"?([\w.$\x80-\xff]+)=/g)) {
    const setting = foldName(written);
    footprint.traces.defines(setting);
    footprint.leadingNames.add(setting);
    if (setting === 'seed') footprint.does(Effect.Indelible);
  }
}

function footprintOfBody(routine: Routine, language: string): Footprint {
  const key = JSON.stringify([language, routine.settings, routine.source]);
  let footprint = bodies.get(key);
  if (footprint === undefined) {
    footprint = new Footprint();
    noteSetClauses(routine, footprint);
    noteBody(routine, language, footprint);
    bodies.set(key, footprint);
  }
  return footprint;
}

function noteBody({ source, settings }: Routine, language: string, footprint: Footprint): void {
  const { traces } = footprint;
  traces.mark('cachesPlans');
  if (source === undefined) {
    footprint.doesAnything().does(Effect.Ddl);
    return;
  }
  footprint.readsClock = hasTimeLiteral(source);
  if (footprint.readsClock) traces.mark('cachesValues');
  const standardStrings = !/standard_conforming_strings=(?:of|f|n|0)/i.test(settings);
  const reader = new CodeReader(footprint.runsUserCode(), { ...STANDARD_DIALECT, standardStrings });
  for (const name of reader.readBody(language, source)) footprint.leadingNames.add(name);
  if (footprint.mayUseSettings) traces.forgetTests(footprint.leadingNames);
}

function isBuiltIn(oid: string): boolean {
  return Number(oid) < FIRST_USER_OID;
}

function isRelationVerb(verb: Verb): verb is RelationVerb {
  return /^(?:select|insert|update|delete|truncate|defaults)$/.test(verb);
}

function kindUsedBy(verb: Verb): ObjectKind {
  if (verb === 'call' || verb === 'load') return 'routine';
  if (verb === 'fire' || verb === 'ambient') return 'database';
  return isRelationVerb(verb) ? 'relation' : 'type';
}
