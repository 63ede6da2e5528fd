import type * as Sql from 'libpg-query';
import { Effect } from './analysis.js';
import { type Argument, type CallSite, COMPUTED, isTrue, noteCall, settingName } from './builtins.js';
import type { Footprint, RelationVerb, Verb } from './footprint.js';
import { type MaskedText, toByteString } from './masked-text.js';
import { type Context, isTempSchema, nameParts, noteCreation, notePrepared, noteUtility } from './utility.js';

/** Reads code that a statement holds in a string. */
export type BodyReader = (language: string, body: string) => void;

const STATEMENT_TYPE = /^[A-Z]\w+Stmt$/;
const TEXT_TYPE = /^(?:text|varchar|name|bool)$/;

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

  constructor(
    private readonly text: MaskedText,
    private readonly context: Context,
    private readonly readBody: BodyReader,
  ) {
    this.footprint = context.footprint;
    this.boundParameters = context.resets !== undefined;
  }

  read(statement: Sql.Node): void {
    this.certainCalls = 'SelectStmt' in statement ? unconditionalCalls(statement.SelectStmt) : [];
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
      else if (this.note(label, child)) this.visit(child);
    }
    this.withNames.length = outerNames;
  }

  private enterWith({ ctes = [], recursive }: Sql.WithClause): void {
    const queries = ctes.flatMap((node) => ('CommonTableExpr' in node ? [node.CommonTableExpr] : []));
    if (recursive) this.withNames.push(...queries.map((query) => query.ctename ?? ''));
    for (const query of queries) {
      this.visit(query);
      this.withNames.push(query.ctename ?? '');
    }
  }

  private statement(type: string, node: unknown): void {
    const { target, boundParameters } = this;
    if (this.noteStatement(type, node)) this.visit(node);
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
        const { relation, is_from } = node as Sql.CopyStmt;
        if (is_from) this.write(relation, 'insert', 'defaults');
        else if (relation) this.relation('select', relation);
        this.footprint.does(0);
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

  private relation(verb: RelationVerb, { schemaname, relname = '' }: Sql.RangeVar): void {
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
    const site: CallSite = {
      argumentCount: args.length,
      argument: (position) => this.argument(args[position]),
      run: (sql) => this.readBody('sql', sql),
    };
    this.named('call', funcname);
    noteCall(name, site, this.footprint);

    const setting = name === 'set_config' ? settingName(site.argument(0)) : undefined;
    if (setting === undefined) return;
    const local = isTrue(site.argument(2));
    this.footprint.resetsSettings ||= isNull(args[1]);
    if (isNull(args[1]) && this.certainCalls.includes(call)) this.context.resets?.reset(setting, local);
    else this.context.resets?.set(setting, local);
  }

  private argument(expression: Sql.Node | undefined): Argument {
    const node = withoutCasts(expression);
    if (node && 'ParamRef' in node && this.boundParameters) {
      return { kind: 'parameter', position: (node.ParamRef.number ?? 1) - 1 };
    }
    if (!node || !('A_Const' in node)) return COMPUTED;
    const { boolval, sval } = node.A_Const;
    const text = boolval ? String(boolval.boolval === true) : sval && this.text.resolve(sval.sval ?? '');
    return text === undefined ? COMPUTED : { kind: 'constant', text };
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

/** Looks through the casts that leave a value as it is. One with a length, varchar(3), may not. */
function withoutCasts(node: Sql.Node | undefined): Sql.Node | undefined {
  if (!node || !('TypeCast' in node)) return node;
  const { arg, typeName } = node.TypeCast;
  return TEXT_TYPE.test(nameParts(typeName?.names).at(-1) ?? '') && !typeName?.typmods
    ? withoutCasts(arg)
    : node;
}

function isNull(expression: Sql.Node | undefined): boolean {
  const node = withoutCasts(expression);
  return node !== undefined && 'A_Const' in node && node.A_Const.isnull === true;
}

function unconditionalCalls(select: Sql.SelectStmt): Sql.FuncCall[] {
  if (select.fromClause || select.whereClause || select.havingClause || select.limitCount) return [];
  return (select.targetList ?? []).flatMap((target) => {
    const value = 'ResTarget' in target ? target.ResTarget.val : undefined;
    return value && 'FuncCall' in value ? [value.FuncCall] : [];
  });
}
