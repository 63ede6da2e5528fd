/** One database's objects, and the footprint of each use of them, worked out when first asked for. */
import { Effect } from './analysis.js';
import {
  type CallSite,
  COMPUTED,
  dependsOnArguments,
  isListedBuiltin,
  leavesState,
  noteBuiltinFunction,
  noteCall,
  noteSystemRelation,
  type Volatility,
} from './builtins.js';
import { CodeReader } from './code-reader.js';
import { libraryName, noteCompiledFunction, noteLibrary } from './compiled.js';
import { Footprint, type Reference, type RelationVerb, type Verb } from './footprint.js';
import { STANDARD_DIALECT } from './masked-text.js';
import { readNodeTree } from './node-tree.js';
import { FIRST_USER_OID } from './oid.js';
import { foldName } from './setting-names.js';
import { SETTINGS_VIEW } from './settings-view.js';
import { hasTimeLiteral } from './time-literal.js';

export interface Relation {
  readonly name: string;
  /** pg_class.relkind. */
  readonly kind: string;
  readonly unlogged: boolean;
}

export interface Routine {
  readonly name: string;
  readonly volatility: Volatility;
  /** Undefined for a built-in function. */
  readonly language: string | undefined;
  /** Undefined when it is too long. Empty for BEGIN ATOMIC, whose body is a link's tree. For C, the library's path. */
  readonly source: string | undefined;
  /** Its SET clauses, as the text of an array. */
  readonly settings: string;
  /** Whether t.name can be a call to it. */
  readonly takesRow: boolean;
  /** Whether a NULL argument keeps it from running. */
  readonly strict: boolean;
  readonly parallelSafe: boolean;
}

/** Says that using an object in one of some ways also uses other objects, or runs a stored tree. */
export interface Link {
  /** Separated by spaces. */
  readonly verbs: string;
  /** References separated by spaces. The verb `same` passes the use on, and alone, to the tree's relations. */
  readonly targets: string;
  readonly tree: string | undefined;
}

type Namespace = 'relation' | 'routine' | 'type' | 'operator' | 'transition';

const UNSEEN_ARGUMENTS: Omit<CallSite, 'run'> = {
  argumentCount: 0,
  emptyIsNull: false,
  argument: () => COMPUTED,
  isString: () => false,
};

export class Catalog {
  private readonly relations = new Map<string, Relation>();
  private readonly routines = new Map<string, Routine>();
  /** By OID alone. Should two catalogs share one, the verbs still tell them apart. */
  private readonly links = new Map<string, Link[]>();
  /** The OIDs with each name, in all schemas, for search_path is not known. */
  private readonly names = new Map<`${Namespace} ${string}`, string[]>();
  private readonly operatorRoutines = new Set<string>();
  /** Only references by OID are kept, so the size of the catalog is the limit. */
  private readonly footprints = new Map<Reference, Footprint>();

  addRelation(oid: string, relation: Relation): void {
    this.relations.set(oid, relation);
    this.addName('relation', relation.name, oid);
  }

  addRoutine(oid: string, routine: Routine): void {
    this.routines.set(oid, routine);
    this.addName('routine', routine.name, oid);
  }

  /** An operator is entered with the OID of its function. */
  addName(namespace: Namespace, name: string, oid: string): void {
    append(this.names, `${namespace} ${name}`, oid);
    if (namespace === 'operator') this.operatorRoutines.add(oid);
  }

  addLink(oid: string, link: Link): void {
    append(this.links, oid, link);
  }

  footprintOf(reference: Reference): Footprint {
    const split = reference.search(/[:#]/);
    const verb = reference.slice(0, split) as Verb;
    const object = reference.slice(split + 1);
    if (reference[split] === ':') return this.resolve(verb, object);
    let footprint = this.footprints.get(reference);
    if (!footprint) {
      footprint = this.use(verb, object);
      this.footprints.set(reference, footprint);
    }
    return footprint;
  }

  /** The settings that every function of this name sets before it does anything else. */
  namesSetFirstBy(name: string): string[] {
    const [first = [], ...others] = this.lookUp('routine', name).map((oid) =>
      this.routines.get(oid)?.strict ? [] : [...this.footprintOf(`call#${oid}`).leadingNames],
    );
    return first.filter((setting) => others.every((names) => names.includes(setting)));
  }

  private lookUp(namespace: Namespace, name: string): readonly string[] {
    return this.names.get(`${namespace} ${name}`) ?? [];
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
          this.lookUp('routine', name).filter((oid) => this.routines.get(oid)?.takesRow),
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
        referTo('load', this.lookUp('type', name));
        break;
      case 'drop':
        if (this.relations.size === 0 || this.lookUp('relation', name).length > 0) footprint.does(Effect.Ddl);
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
        if (verb === 'select' && this.lookUp('transition', name).length > 0) footprint.does(0);
        else footprint.doesAnything();
        // Said even with nothing loaded, since it cannot be assumed.
        footprint.listsPrepared = name === 'pg_prepared_statements';
    }
    return footprint;
  }

  private use(verb: Verb, oid: string): Footprint {
    const footprint = new Footprint();
    if (verb === 'call') this.noteRoutine(oid, footprint);
    else if (verb === 'load') noteLibrary(this.libraryOf(oid), footprint);
    else if (verb === 'coerce') footprint.refersTo(`value#${oid}`);
    else if (isRelationVerb(verb)) this.noteRelation(verb, oid, footprint);

    for (const { verbs, targets, tree } of this.links.get(oid) ?? []) {
      if (!verbs.split(' ').includes(verb)) continue;
      for (const target of targets.match(/\w+#\d+/g) ?? []) {
        if (!target.endsWith('#0')) footprint.refersTo(target.replace('same', verb) as Reference);
      }
      if (tree === undefined) continue;
      const passedOn = targets === 'same' && isRelationVerb(verb) ? [verb] : [];
      readNodeTree(tree, passedOn, footprint, (callee, site) => this.noteCallSite(callee, site, footprint));
    }
    return footprint;
  }

  private noteRelation(verb: RelationVerb, oid: string, footprint: Footprint): void {
    const relation = this.relations.get(oid);
    footprint.mutable = true;
    if (!relation || relation.kind === 'f') footprint.doesAnything();
    else if (isBuiltIn(oid)) noteSystemRelation(relation.name, relation.kind === 'v', verb, footprint);
    // A standby has no copy of an unlogged table, and its copy of a sequence runs ahead.
    else if (relation.unlogged || relation.kind === 'S') footprint.does(0);
    // Whatever reading runs, such as policies, writing runs too.
    if (verb !== 'select') footprint.refersTo(`select#${oid}`);
  }

  private noteRoutine(oid: string, footprint: Footprint): void {
    const routine = this.routines.get(oid);
    if (!routine) {
      footprint.doesAnything();
    } else if (routine.language === undefined) {
      noteBuiltinFunction(routine.name, routine.volatility, footprint);
      this.noteCallSite(oid, UNSEEN_ARGUMENTS, footprint);
    } else if (routine.language === 'c' || routine.language === 'internal') {
      const library = this.libraryOf(oid);
      noteSetClauses(routine, footprint);
      noteCompiledFunction({ ...routine, library, isOperator: this.operatorRoutines.has(oid) }, footprint);
      // The source of an internal function is the name of a built-in one.
      if (library === undefined && leavesState(routine.source ?? '')) footprint.does(Effect.Indelible);
    } else {
      noteSetClauses(routine, footprint);
      noteBody(routine, routine.language, footprint);
    }
  }

  private libraryOf(oid: string): string | undefined {
    const routine = this.routines.get(oid);
    return routine?.language === 'c' ? libraryName(routine.source ?? '') : undefined;
  }

  /** Returns whether the function is one whose arguments tell all. */
  private noteCallSite(oid: string, site: Omit<CallSite, 'run'>, footprint: Footprint): boolean {
    const name = this.routines.get(oid)?.name ?? '';
    if (!isBuiltIn(oid) || !dependsOnArguments(name)) return false;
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

function noteBody({ volatility, source, settings }: Routine, language: string, footprint: Footprint): void {
  const { traces } = footprint;
  footprint.foldsUserCode = volatility === 'immutable';
  traces.mark('cachesPlans');
  if (source === undefined) {
    footprint.doesAnything().does(Effect.Ddl);
    return;
  }
  if (hasTimeLiteral(source)) traces.mark('cachesValues');
  const standardStrings = !/standard_conforming_strings=(?:of|f|n|0)/i.test(settings);
  const reader = new CodeReader(footprint.runsUserCode(), { ...STANDARD_DIALECT, standardStrings });
  for (const name of reader.readBody(language, source)) footprint.leadingNames.add(name);
  traces.forgetTests(footprint.leadingNames);
}

function isBuiltIn(oid: string): boolean {
  return Number(oid) < FIRST_USER_OID;
}

function isRelationVerb(verb: Verb): verb is RelationVerb {
  return /^(?:select|insert|update|delete|truncate|defaults)$/.test(verb);
}

function append<Key, Value>(map: Map<Key, Value[]>, key: Key, value: Value): void {
  const values = map.get(key);
  if (values) values.push(value);
  else map.set(key, [value]);
}
