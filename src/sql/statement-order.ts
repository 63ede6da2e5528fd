/** What follows from the order of statements that run one after another. */
import type { A_Const, FuncCall, Node } from 'libpg-query';
import { isTrue, nameIn } from './builtins.js';
import type { Footprint } from './footprint.js';
import type { MaskedText } from './masked-text.js';
import { isTransactionSetting } from './setting-names.js';
import { argumentOf, bareTargets, isCallTo, nameParts, nodesOf, unconditionalCalls } from './syntax.js';
import { namesSet } from './utility.js';

const OPENS = /^TRANS_STMT_(?:BEGIN|START|SAVEPOINT)$/;
const SEES_NO_SETTING = ['ClosePortalStmt', 'UnlistenStmt', 'DeallocateStmt', 'DiscardStmt'];
/** Types whose input reads no catalog, no setting and no clock. */
const PLAIN_TYPE = /^(?:text|varchar|bpchar|name|bool|int[248]|numeric|uuid|jsonb?)$/;

/** See `Shape.prologue`. */
export function isPrologue(statement: Node, text: MaskedText): boolean {
  if ('VariableSetStmt' in statement) {
    const { kind, name = '', is_local: local = false } = statement.VariableSetStmt;
    if (kind === 'VAR_SET_MULTI') return name === 'TRANSACTION';
    return kind === 'VAR_SET_VALUE' && (local || isTransactionSetting(name)) && name !== 'seed';
  }
  const calls = plainSetConfigs(statement);
  if (!calls) return opens(statement);
  return calls.every(({ args: [name, value, local] = [] }) => {
    const isNull = nodesOf<A_Const>('A_Const', value).some(({ isnull }) => isnull);
    return !isNull && isTrue(argumentOf(local, text)) && nameIn(argumentOf(name, text)) !== 'seed';
  });
}

/** The settings that are set before anything could read them. */
export function leadingNames(statements: readonly Node[], text: MaskedText): string[] {
  return statements.slice(0, countLeading(statements)).flatMap((statement) => namesSetBy(statement, text));
}

export function noteCertainNames(statements: readonly Node[], text: MaskedText, footprint: Footprint): void {
  const first = countLeading(statements);
  for (const name of leadingNames(statements, text)) footprint.leadingNames.add(name);
  for (const [at, statement] of statements.entries()) {
    for (const name of namesSetBy(statement, text)) footprint.certainNames.add(name);
    const procedure = 'CallStmt' in statement ? statement.CallStmt.funccall : undefined;
    const calls = procedure ? [procedure] : unconditionalCalls(statement);
    const alone = procedure !== undefined || bareTargets(statement)?.length === 1;
    for (const { funcname, args = [] } of calls) {
      const name = nameParts(funcname).at(-1) ?? '';
      const leading = at === first && alone && args.every(isPlainValue);
      if (!footprint.certainCalls.has(name)) footprint.certainCalls.set(name, { leading });
    }
  }
}

function countLeading(statements: readonly Node[]): number {
  const other = statements.findIndex(
    (node) =>
      !opens(node) &&
      !isSetToConstant(node) &&
      !plainSetConfigs(node) &&
      !bareTargets(node)?.every(isPlainValue),
  );
  return other < 0 ? statements.length : other;
}

/** The pooler can put a start-up value back only between messages. */
export function noteVisibleResets(statements: readonly Node[], { traces }: Footprint): void {
  const lastToSee = statements.findLastIndex(
    (node) => !opens(node) && !isSetToConstant(node) && !SEES_NO_SETTING.some((kind) => kind in node),
  );
  for (const statement of statements.slice(0, Math.max(lastToSee, 0))) {
    if (!('VariableSetStmt' in statement)) continue;
    const { kind } = statement.VariableSetStmt;
    if (kind === 'VAR_RESET_ALL') traces.seesReset(undefined);
    if (kind !== 'VAR_RESET' && kind !== 'VAR_SET_DEFAULT') continue;
    for (const name of namesSet(statement.VariableSetStmt)) traces.seesReset(name);
  }
}

function namesSetBy(statement: Node, text: MaskedText): string[] {
  if ('VariableSetStmt' in statement) return namesSet(statement.VariableSetStmt);
  return unconditionalCalls(statement)
    .filter((call) => isCallTo('set_config', call))
    .map(({ args }) => nameIn(argumentOf(args?.[0], text)))
    .filter((name) => typeof name === 'string');
}

function opens(statement: Node): boolean {
  return 'TransactionStmt' in statement && OPENS.test(statement.TransactionStmt.kind ?? '');
}

/** RESET too. */
function isSetToConstant(statement: Node): boolean {
  return 'VariableSetStmt' in statement && statement.VariableSetStmt.kind !== 'VAR_SET_CURRENT';
}

/** The calls of a SELECT that does nothing but set_config, with constants and parameters. */
function plainSetConfigs(statement: Node): FuncCall[] | undefined {
  const calls = unconditionalCalls(statement);
  if (calls.length === 0 || calls.length !== bareTargets(statement)?.length) return undefined;
  return calls.every((call) => isCallTo('set_config', call) && call.args?.every(isPlainValue))
    ? calls
    : undefined;
}

function isPlainValue(node: Node | undefined): boolean {
  if (!node) return false;
  // With no FROM, a name is a function's variable.
  if (!('TypeCast' in node)) return 'A_Const' in node || 'ParamRef' in node || 'ColumnRef' in node;
  const { arg, typeName } = node.TypeCast;
  return PLAIN_TYPE.test(nameParts(typeName?.names).at(-1) ?? '') && isPlainValue(arg);
}
