/** What the statements other than queries do by themselves, apart from any query they contain. */

import type {
  CreateExtensionStmt,
  DeallocateStmt,
  DeclareCursorStmt,
  DefElem,
  DiscardStmt,
  DropStmt,
  RangeVar,
  TransactionStmt,
  VariableSetStmt,
  VariableShowStmt,
} from 'libpg-query';
import { Effect, type Effects, type PreparedUse } from './analysis.js';
import type { Tag } from './catalog-keys.js';
import { libraryOfLanguage } from './compiled.js';
import { scopeOf, scopeOfName } from './ddl-scope.js';
import { EVENT_TRIGGERS, type Footprint } from './footprint.js';
import { toByteString } from './masked-text.js';
import type { ResetLog } from './reset-log.js';
import { foldName, isTransactionSetting } from './setting-names.js';
import { nameParts, nodesOf } from './syntax.js';

/** CURSOR_OPT_HOLD in parsenodes.h. */
const WITH_HOLD = 0x20;

const DISCARD_ALL =
  Effect.TempObjects |
  Effect.HeldCursors |
  Effect.SqlPrepared |
  Effect.Listen |
  Effect.AdvisoryLocks |
  Effect.SequenceWrite;

const FIXED_EFFECTS: Readonly<Record<string, Effects>> = {
  CheckPointStmt: Effect.External,
  ClosePortalStmt: Effect.HeldCursors,
  // Deferred triggers and a cursor's query are charged to the statement that set them up.
  ConstraintsSetStmt: 0,
  ExplainStmt: 0,
  FetchStmt: 0,
  ListenStmt: Effect.Listen,
  LockStmt: 0,
  NotifyStmt: Effect.Write,
  UnlistenStmt: Effect.Listen,
};

/** They may run index expressions or a view's query, but change no definition. */
const MAINTENANCE = /^(?:Vacuum|Cluster|Reindex|RefreshMatView)Stmt$/;
/** They change catalogs that the catalog cache does not hold, and run no code but event triggers. */
const ANNOTATION = /^(?:Comment|Grant|GrantRole)Stmt$/;
/** The rest of DDL only stores the code it contains. */
const RUNS_ITS_CONTENTS = /^(?:Explain|AlterTable)Stmt$/;

/** They can change who may log in or with what, and so can any statement whose object is a role or a database. */
const ON_LOGINS = /^(?:\w+Role(?:Set)?|AlterDatabase(?:Set)?|\w+EventTrig|\w+Owned)Stmt$/;
const LOGIN_OBJECTS: readonly unknown[] = ['OBJECT_PARAMETER_ACL', 'OBJECT_ROLE', 'OBJECT_DATABASE'];

/** The statement's surroundings. */
export interface Context {
  readonly footprint: Footprint;
  /** Present only for the client's own statements, not for those of a function. */
  readonly resets: ResetLog | undefined;
}

export function isTempSchema(name: string | undefined): boolean {
  return name !== undefined && /^pg_temp(?:_\d+)?$/.test(name);
}

/** Even without TEMP the relation may be temporary, by search_path or by what a view is over. */
export function noteCreation(
  relation: RangeVar | undefined,
  footprint: Footprint,
  scope: readonly Tag[] = scopeOfName(relation?.relname),
): void {
  footprint.does(Effect.TempObjects | Effect.Write).refersTo(EVENT_TRIGGERS);
  if (relation?.relpersistence === 't' || isTempSchema(relation?.schemaname))
    footprint.traces.mark('makesTempSchema');
  else footprint.doesAnything().alters(scope);
}

export function notePrepared(verb: PreparedUse['verb'], name: string | undefined, context: Context): void {
  context.footprint.does(Effect.SqlPrepared);
  if (name === undefined) return;
  context.footprint.preparedUses.push({
    verb,
    name: toByteString(name),
    topLevel: context.resets !== undefined,
  });
}

/** Returns whether the statement runs the queries and expressions it contains. */
export function noteUtility(type: string, statement: unknown, context: Context): boolean {
  const { footprint } = context;
  switch (type) {
    case 'VariableSetStmt':
      noteSet(statement as VariableSetStmt, context);
      return false;
    case 'VariableShowStmt': {
      const name = foldName(toByteString((statement as VariableShowStmt).name ?? ''));
      if (name === 'all') footprint.does(0).traces.mark('seesLibraries');
      else footprint.does(0).readsSetting(name, true);
      return false;
    }
    case 'TransactionStmt':
      footprint.does(transactionEffects(statement as TransactionStmt));
      return false;
    case 'DiscardStmt':
      noteDiscard(statement as DiscardStmt, context);
      return false;
    case 'DeallocateStmt':
      notePrepared('deallocate', (statement as DeallocateStmt).name, context);
      return false;
    case 'DeclareCursorStmt':
      footprint.does(((statement as DeclareCursorStmt).options ?? 0) & WITH_HOLD ? Effect.HeldCursors : 0);
      return true;
    case 'CreateStmt':
    case 'CreateSeqStmt':
    case 'ViewStmt': {
      const { relation, sequence, view } = statement as Record<string, RangeVar | undefined>;
      noteCreation(relation ?? sequence ?? view, footprint, scopeOf(type, statement));
      return false;
    }
    case 'DropStmt':
      noteDrop(statement as DropStmt, footprint);
      return false;
  }
  const { objtype, renameType, objectType } = statement as Record<string, unknown>;
  if (ON_LOGINS.test(type) || LOGIN_OBJECTS.includes(objtype ?? renameType ?? objectType))
    footprint.does(Effect.Logins);
  const fixed = FIXED_EFFECTS[type];
  if (fixed !== undefined) footprint.does(fixed);
  else if (MAINTENANCE.test(type)) footprint.doesAnything();
  else if (ANNOTATION.test(type)) footprint.does(Effect.Write).refersTo(EVENT_TRIGGERS);
  else
    noteDefinition(
      type,
      statement,
      footprint.doesAnything().alters(scopeOf(type, statement)).refersTo(EVENT_TRIGGERS),
    );
  return RUNS_ITS_CONTENTS.test(type);
}

/** DDL checks what it stores: that defines the names in SET clauses, and loads a language or an extension. */
function noteDefinition(type: string, statement: unknown, { traces }: Footprint): void {
  const { setstmt } = statement as { setstmt?: VariableSetStmt };
  for (const clause of setstmt ? [setstmt] : nodesOf<VariableSetStmt>('VariableSetStmt', statement))
    for (const name of namesSet(clause)) traces.defines(name);
  if (type === 'CreateExtensionStmt') traces.loads((statement as CreateExtensionStmt).extname ?? '');
  if (type !== 'CreateFunctionStmt') return;
  for (const { defname, arg } of nodesOf<DefElem>('DefElem', statement)) {
    const [language = ''] = defname === 'language' && arg ? nameParts([arg]) : [];
    if (language.startsWith('pl')) traces.loads(libraryOfLanguage(language));
  }
}

function transactionEffects({ kind }: TransactionStmt): Effects {
  // Nothing tells what the prepared transaction did.
  if (kind === 'TRANS_STMT_COMMIT_PREPARED') return Effect.Write | Effect.Ddl;
  return kind === 'TRANS_STMT_PREPARE' || kind === 'TRANS_STMT_ROLLBACK_PREPARED' ? Effect.Write : 0;
}

function noteSet(statement: VariableSetStmt, { footprint, resets }: Context): void {
  const { kind, is_local: local = false } = statement;
  footprint.does(0);
  footprint.resetsSettings ||= kind === 'VAR_RESET_ALL' || kind === 'VAR_RESET' || kind === 'VAR_SET_DEFAULT';
  if (kind === 'VAR_RESET_ALL') {
    footprint.sets(undefined, false);
    if (resets) resets.resetAll();
    else footprint.traces.seesReset(undefined);
    return;
  }
  for (const name of namesSet(statement)) {
    footprint.sets(name, local);
    if (isTransactionSetting(name)) continue;
    if (kind !== 'VAR_RESET' && kind !== 'VAR_SET_DEFAULT') resets?.set(name, local);
    else if (resets) resets.reset(name, local);
    else footprint.traces.seesReset(name);
  }
}

/** The grammar has already turned TIME ZONE, NAMES, SCHEMA, ROLE and the like into their settings. */
export function namesSet({ kind, name = '', args = [] }: VariableSetStmt): string[] {
  if (kind !== 'VAR_SET_MULTI') return [foldName(toByteString(name))];
  if (name !== 'SESSION CHARACTERISTICS') return [];
  return args.flatMap((mode) => ('DefElem' in mode ? [`default_${mode.DefElem.defname}`] : []));
}

function noteDiscard({ target }: DiscardStmt, { footprint, resets }: Context): void {
  if (target === 'DISCARD_ALL') {
    footprint.does(DISCARD_ALL).sets(undefined, false).resetsSettings = true;
    resets?.resetAll();
  }
  footprint.does(target === 'DISCARD_TEMP' ? Effect.TempObjects : 0);
  footprint.does(target === 'DISCARD_SEQUENCES' ? Effect.SequenceWrite : 0);
}

/** Dropping a temp table is routine, so whether it is DDL is left for the catalog to say. */
function noteDrop(statement: DropStmt, footprint: Footprint): void {
  const { removeType = 'OBJECT_TABLE', behavior, objects = [] } = statement;
  footprint.does(Effect.TempObjects | Effect.Write).refersTo(EVENT_TRIGGERS);
  if (behavior === 'DROP_CASCADE' || !/^OBJECT_(?:TABLE|VIEW|SEQUENCE)$/.test(removeType)) {
    footprint.doesAnything().alters(scopeOf('DropStmt', statement));
    return;
  }
  for (const object of objects) {
    const parts = nameParts('List' in object ? object.List.items : []);
    if (!isTempSchema(parts.at(-2))) footprint.refersTo(`drop:${parts.at(-1)}`);
  }
}
