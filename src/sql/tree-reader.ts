import type * as Sql from 'libpg-query';
import { Effect } from './analysis.js';
import { type Argument, type CallSite, COMPUTED, isTrue, nameIn, noteCall } from './builtins.js';
import { libraryName, libraryOfLanguage } from './compiled.js';
import { type Ancestor, treatsEmptyAsNull, usesIn } from './empty-value.js';
import { noteForeignCode } from './evidence.js';
import { exclusiveLocksOf } from './exclusive-locks.js';
import { Footprint, type RelationVerb, type Verb } from './footprint.js';
import { type MaskedText, toByteString } from './masked-text.js';
import { foldName } from './setting-names.js';
import { nameOfOnlyRow, noteSettingsView, SETTINGS_VIEW } from './settings-view.js';
import { argumentAt, argumentOf, nameParts, nodesOf, unconditionalCalls, withoutCasts } from './syntax.js';
import { testsObjectsOnly } from './temp-schema.js';
import { type Context, isTempSchema, noteCreation, notePrepared, noteUtility } from './utility.js';

/** Reads code that a statement holds in a string. */
export type BodyReader = (language: string, body: string) => void;

const STATEMENT_TYPE = /^[A-Z]\w+Stmt$/;

/**
 * Walks a raw parse tree and notes what it does and what it names. The walk is generic, so a name is
 * found in whatever clause the grammar puts it, and a statement that is not known here counts as DDL.
 */
export class TreeReader {
  private readonly footprint: Footprint;
  /** The WITH queries in scope, which hide relations of the same name. */
  private readonly withNames: string[] = [];
  /** The relation that DEFAULT would refer to. */
  private target: Sql.RangeVar | undefined;
  /** Whether $1 is a parameter of the client's Bind, rather than of a function or of PREPARE. */
  private boundParameters: boolean;
  /** The calls that the current statement is sure to make. */
  private certainCalls: readonly unknown[] = [];
  /** Of the node that is being noted, from the root down. */
  private readonly ancestors: Ancestor[] = [];
  private current: Sql.Node | undefined;

  constructor(
    private readonly text: MaskedText,
    private readonly context: Context,
    private readonly readBody: BodyReader,
  ) {
    this.footprint = context.footprint;
    this.boundParameters = context.resets !== undefined;
  }

  read(statement: Sql.Node): void {
    this.certainCalls = unconditionalCalls(statement);
    this.current = statement;
    this.visit(statement);
  }

  private visit(tree: unknown): void {
    if (typeof tree !== 'object' || tree === null) return;
    if (Array.isArray(tree)) {
      for (const item of tree) this.visit(item);
      return;
    }
    const outerNames = this.withNames.length;
    const fields = tree as Record<string, unknown>;
    if (fields.withClause) this.enterWith(fields.withClause as Sql.WithClause);
    for (const label in fields) {
      const child = fields[label];
      if (typeof child !== 'object' || label === 'withClause') continue;
      if (STATEMENT_TYPE.test(label)) this.statement(label, child);
      else if (this.note(label, child)) this.enter(label, child);
    }
    this.withNames.length = outerNames;
  }

  private enter(label: string, node: unknown): void {
    this.ancestors.push([label, node]);
    this.visit(node);
    this.ancestors.pop();
  }

  private enterWith({ ctes = [], recursive }: Sql.WithClause): void {
    const queries = ctes.flatMap((node) => ('CommonTableExpr' in node ? [node.CommonTableExpr] : []));
    if (recursive) this.withNames.push(...queries.map((query) => query.ctename ?? ''));
    for (const query of queries) {
      this.enter('CommonTableExpr', query);
      this.withNames.push(query.ctename ?? '');
    }
  }

  private statement(type: string, node: unknown): void {
    const { target, boundParameters } = this;
    this.footprint.excludes(exclusiveLocksOf(type, node));
    if (this.noteStatement(type, node)) this.enter(type, node);
    this.target = target;
    this.boundParameters = boundParameters;
  }

  /** Returns whether to look inside. */
  private noteStatement(type: string, node: unknown): boolean {
    switch (type) {
      case 'SelectStmt':
        return true;
      case 'CallStmt':
      case 'CreateTableAsStmt':
        this.footprint.does(0);
        return true;
      case 'InsertStmt': {
        const { relation, onConflictClause } = node as Sql.InsertStmt;
        this.write(relation, 'insert', 'defaults');
        if (onConflictClause?.action === 'ONCONFLICT_UPDATE') this.write(relation, 'update');
        return true;
      }
      case 'UpdateStmt':
        this.write((node as Sql.UpdateStmt).relation, 'update');
        return true;
      case 'DeleteStmt':
        this.write((node as Sql.DeleteStmt).relation, 'delete');
        return true;
      case 'MergeStmt':
        this.write((node as Sql.MergeStmt).relation, 'select');
        return true;
      case 'TruncateStmt':
        for (const item of (node as Sql.TruncateStmt).relations ?? []) {
          if ('RangeVar' in item) this.write(item.RangeVar, 'truncate');
        }
        return false;
      case 'CopyStmt': {
        const { relation, is_from, filename, is_program } = node as Sql.CopyStmt;
        if (is_from) this.write(relation, 'insert', 'defaults');
        else if (relation) this.relation('select', relation);
        this.footprint.does(is_program || (filename && !is_from) ? Effect.External : 0);
        return true;
      }
      case 'PrepareStmt':
        notePrepared('prepare', (node as Sql.PrepareStmt).name, this.context);
        this.boundParameters = false;
        return true;
      case 'ExecuteStmt':
        notePrepared('execute', (node as Sql.ExecuteStmt).name, this.context);
        this.footprint.doesAnything();
        return true;
      case 'DoStmt':
        this.codeBlock(node as Sql.DoStmt);
        return false;
      case 'CreateFunctionStmt':
        this.creation(node as Sql.CreateFunctionStmt);
        return noteUtility(type, node, this.context);
      case 'LoadStmt': {
        const path = this.text.resolve((node as Sql.LoadStmt).filename ?? '');
        this.footprint.does(Effect.Indelible).traces.loads(libraryName(path ?? ''));
        return false;
      }
      default:
        return noteUtility(type, node, this.context);
    }
  }

  /** `label` is a node's type, or the name of a field that can hold only one. Returns whether to look inside. */
  private note(label: string, node: unknown): boolean {
    switch (label) {
      case 'RangeVar': {
        const { schemaname, relname = '' } = node as Sql.RangeVar;
        if (schemaname || !this.withNames.includes(relname)) this.relation('select', node as Sql.RangeVar);
        return false;
      }
      case 'LockingClause':
      case 'CurrentOfExpr':
        this.footprint.does(0);
        return false;
      case 'into':
      case 'intoClause':
        noteCreation((node as Sql.IntoClause).rel, this.footprint);
        return false;
      case 'SetToDefault':
        if (this.target) this.relation('defaults', this.target);
        return false;
      case 'ColumnRef': {
        const parts = nameParts((node as Sql.ColumnRef).fields);
        if (parts.length > 1) this.footprint.refersTo(`attribute:${parts.at(-1)}`);
        return false;
      }
      case 'A_Indirection':
        for (const name of nameParts((node as Sql.A_Indirection).indirection))
          this.footprint.refersTo(`field:${name}`);
        break;
      case 'MergeWhenClause':
        this.mergeAction(node as Sql.MergeWhenClause);
        break;
      case 'FuncCall':
      case 'funccall':
        this.call(node as Sql.FuncCall);
        break;
      case 'RangeTableSample':
        this.named('call', (node as Sql.RangeTableSample).method);
        break;
      case 'TypeName':
      case 'typeName':
        this.named('coerce', (node as Sql.TypeName).names);
        break;
      case 'A_Expr': {
        const { kind, name } = node as Sql.A_Expr;
        if (!kind?.includes('BETWEEN')) this.named('operate', name);
        else for (const operator of ['<', '<=', '>', '>=']) this.footprint.refersTo(`operate:${operator}`);
        break;
      }
      case 'SQLValueFunction':
        this.footprint.mutable = true;
        this.footprint.readsClock ||= /DATE|TIME/.test((node as Sql.SQLValueFunction).op ?? '');
        break;
      case 'TypeCast': {
        const { arg, typeName } = node as Sql.TypeCast;
        if (nameParts(typeName?.names).at(-1) === 'regnamespace') this.noteSchemaLookup(arg);
        break;
      }
      case 'operName':
      case 'useOp':
        this.named('operate', node as Sql.Node[]);
        break;
      case 'CaseExpr':
      case 'JoinExpr':
      case 'SubLink':
        // CASE x WHEN, JOIN USING and IN (SELECT) compare without naming the operator.
        this.footprint.refersTo('operate:=');
        break;
    }
    return true;
  }

  private named(verb: Verb, name: readonly Sql.Node[] | undefined): void {
    const parts = nameParts(name);
    if (isTempSchema(parts.at(-2))) this.footprint.doesAnything();
    else if (parts.length > 0) this.footprint.refersTo(`${verb}:${parts.at(-1)}`);
  }

  private noteSchemaLookup(name: Sql.Node | undefined): void {
    const schema = this.argument(name);
    if (schema.kind === 'constant' && /pg_temp/i.test(schema.text))
      this.footprint.does(0).traces.mark('seesTempSchema');
  }

  private relation(verb: RelationVerb, relation: Sql.RangeVar): void {
    const { schemaname, relname = '' } = relation;
    if (relname === SETTINGS_VIEW && this.current)
      noteSettingsView(relation, this.current, this.text, this.footprint);
    if (isTempSchema(schemaname)) this.footprint.doesAnything();
    else this.footprint.refersTo(`${verb}:${toByteString(relname)}`);
  }

  private write(relation: Sql.RangeVar | undefined, ...verbs: RelationVerb[]): void {
    this.footprint.does(Effect.Write);
    this.target = relation;
    if (relation) for (const verb of verbs) this.relation(verb, relation);
  }

  private mergeAction({ commandType }: Sql.MergeWhenClause): void {
    if (commandType === 'CMD_INSERT') this.write(this.target, 'insert', 'defaults');
    else if (commandType === 'CMD_UPDATE') this.write(this.target, 'update');
    else if (commandType === 'CMD_DELETE') this.write(this.target, 'delete');
  }

  private call(call: Sql.FuncCall): void {
    const { funcname, args = [] } = call;
    const name = nameParts(funcname).at(-1) ?? '';
    if (this.current && testsObjectsOnly(call, this.current)) {
      this.footprint.does(0).mutable = true;
      return;
    }
    const site: CallSite = {
      argumentCount: args.length,
      emptyIsNull:
        name === 'current_setting' &&
        treatsEmptyAsNull(usesIn(this.ancestors, (node) => this.argument(node))),
      argument: (position, parameter) => {
        const given = argumentAt(args, position, parameter);
        const listed = given && this.current && nameOfOnlyRow(given, call, this.current, this.text);
        if (listed) return { kind: 'constant', text: listed };
        return given ? this.argument(given) : { kind: 'omitted' };
      },
      isString: (position) => {
        const node = withoutCasts(args[position]);
        return node !== undefined && 'A_Const' in node && !node.A_Const.isnull;
      },
      run: (sql) => this.readBody('sql', sql),
    };
    this.named('call', funcname);
    noteCall(name, site, this.footprint);
    if (/^(?:to_)?regnamespace$/.test(name)) this.noteSchemaLookup(args[0]);

    const setting = name === 'set_config' ? nameIn(site.argument(0)) : undefined;
    if (typeof setting !== 'string') return;
    const local = isTrue(site.argument(2));
    const isNull = !site.isString(1) && site.argument(1).kind === 'null';
    if (isNull && this.certainCalls.includes(call)) this.context.resets?.reset(setting, local);
    else this.context.resets?.set(setting, local);
  }

  private argument(expression: Sql.Node | undefined): Argument {
    const argument = argumentOf(expression, this.text);
    return argument.kind === 'parameter' && !this.boundParameters ? COMPUTED : argument;
  }

  private creation({ funcname, options, sql_body }: Sql.CreateFunctionStmt): void {
    const footprint = new Footprint();
    const reader = new TreeReader(this.text, { footprint, resets: undefined }, () => {});
    for (const call of nodesOf<Sql.FuncCall>('FuncCall', sql_body)) reader.call(call);
    const clauses = nodesOf<Sql.DefElem>('DefElem', options);
    const [language = '', body = ''] = ['language', 'as'].map((name) => {
      const [value] = nodesOf<Sql.String>(
        'String',
        clauses.find(({ defname }) => defname === name),
      );
      return this.text.resolve(value?.sval ?? '');
    });
    noteForeignCode(libraryOfLanguage(language), body, footprint);
    const { effects, computesSettingName } = footprint;
    if (!computesSettingName && !(effects & Effect.Indelible)) return;
    const name = foldName(nameParts(funcname).at(-1) ?? '');
    this.footprint.createdFunctions.push([name, { effects, computesSettingName }]);
  }

  private codeBlock({ args = [] }: Sql.DoStmt): void {
    const options = new Map<string | undefined, string | undefined>([['language', 'plpgsql']]);
    for (const option of args) {
      if (!('DefElem' in option)) continue;
      const { defname, arg } = option.DefElem;
      if (arg && 'String' in arg) options.set(defname, this.text.resolve(arg.String.sval ?? ''));
    }
    const body = options.get('as');
    this.footprint.does(0);
    if (body === undefined) this.footprint.doesAnything().does(Effect.Ddl);
    else this.readBody(options.get('language') ?? '', body);
  }
}
