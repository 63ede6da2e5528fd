/** Tells from a parse tree whether a statement is a `BlockStatement`. */
import type { FuncCall, Node, TransactionStmt, VariableSetStmt } from 'libpg-query';
import type { BlockStatement, Operand, SetConfigCall } from './block-statement.js';
import { toByteString } from './masked-text.js';
import { STRING_MARK } from './scanner.js';
import { foldName } from './setting-names.js';
import { bareTargets, isCallTo, nameParts } from './syntax.js';

/** A server raises a notice for a name that it cuts, and may refuse one that is not ASCII. */
const ODD_NAME = /[\w$]{64}|"[^"]{64}"|[\x80-\xff]|u&/i;
const TEXT_TYPE = /^(?:pg_catalog\.)?(?:text|varchar)$/;

/** `key` is that of a text with only this statement. */
export function blockStatementOf(statement: Node, key: string): BlockStatement | undefined {
  const found =
    'TransactionStmt' in statement
      ? readControl(statement.TransactionStmt)
      : 'VariableSetStmt' in statement
        ? readSet(statement.VariableSetStmt)
        : readSetConfigs(statement);
  return found && !ODD_NAME.test(key) ? found : undefined;
}

function readControl({
  kind,
  chain,
  savepoint_name: name = '',
}: TransactionStmt): BlockStatement | undefined {
  if (chain) return undefined;
  switch (kind) {
    case 'TRANS_STMT_COMMIT':
      return { kind: 'commit', tag: 'COMMIT' };
    case 'TRANS_STMT_ROLLBACK':
      return { kind: 'rollback', tag: 'ROLLBACK' };
    case 'TRANS_STMT_SAVEPOINT':
      return { kind: 'savepoint', tag: 'SAVEPOINT', name };
    case 'TRANS_STMT_RELEASE':
      return { kind: 'release', tag: 'RELEASE', name };
    case 'TRANS_STMT_ROLLBACK_TO':
      return { kind: 'rollback to', tag: 'ROLLBACK', name };
    default:
      return undefined;
  }
}

function readSet({
  kind,
  name = '',
  args = [],
  is_local: local,
}: VariableSetStmt): BlockStatement | undefined {
  if (kind === 'VAR_SET_MULTI')
    return name === 'TRANSACTION' && args.every(isLazyMode) ? { kind: 'modes', tag: 'SET' } : undefined;
  if (kind !== 'VAR_SET_VALUE' || !local) return undefined;
  const value = args.length === 1 ? constant(args[0], { integers: 0 }) : undefined;
  return { kind: 'set', tag: 'SET', name: foldName(toByteString(name)), value };
}

function isLazyMode(mode: Node): boolean {
  const { defname, arg } = 'DefElem' in mode ? mode.DefElem : {};
  const { ival, sval } = arg && 'A_Const' in arg ? arg.A_Const : {};
  return defname === 'transaction_read_only' ? ival?.ival === 1 : sval?.sval === 'read committed';
}

function readSetConfigs(statement: Node): BlockStatement | undefined {
  const targets = bareTargets(statement) ?? [];
  if (targets.length === 0 || !('SelectStmt' in statement)) return undefined;
  const seen = { integers: 0 };
  const calls: SetConfigCall[] = [];
  for (const target of statement.SelectStmt.targetList ?? []) {
    const { name: column = 'set_config', val } = 'ResTarget' in target ? target.ResTarget : {};
    const args = val && 'FuncCall' in val ? plainArguments(val.FuncCall) : [];
    if (args.length !== 3) return undefined;
    const [name, value] = [textOperand(args[0], seen), textOperand(args[1], seen)];
    const local = booleanOperand(args[2]);
    if (!name || !value || !local) return undefined;
    calls.push({ column, name, value, local });
  }
  return { kind: 'set_config', tag: 'SELECT 1', calls };
}

/** None unless it is set_config, with no clause that is for aggregates. */
function plainArguments(call: FuncCall): readonly Node[] {
  const { funcname, args = [], funcformat: _format, location: _location, ...clauses } = call;
  const plain = Object.keys(clauses).length === 0 && nameParts(funcname).length <= 2;
  return plain && isCallTo('set_config', call) ? args : [];
}

function textOperand(node: Node | undefined, seen: { integers: number }): Operand | undefined {
  const inner = uncast(node, TEXT_TYPE);
  const operand = parameter(inner) ?? constant(inner, seen);
  return operand?.from === 'integer' && inner === node ? undefined : operand;
}

function booleanOperand(node: Node | undefined): Operand | undefined {
  const inner = uncast(node, /^(?:pg_catalog\.)?bool$/);
  if (inner && 'A_Const' in inner && inner.A_Const.boolval)
    return inner.A_Const.boolval.boolval ? { from: 'word', text: 'true' } : undefined;
  const operand = parameter(inner) ?? constant(inner, { integers: 0 });
  return operand?.from === 'integer' ? undefined : operand;
}

function uncast(node: Node | undefined, type: RegExp): Node | undefined {
  if (!node || !('TypeCast' in node)) return node;
  const { names, typmods, arrayBounds, setof } = node.TypeCast.typeName ?? {};
  return type.test(nameParts(names).join('.')) && !typmods && !arrayBounds && !setof
    ? node.TypeCast.arg
    : undefined;
}

function parameter(node: Node | undefined): Operand | undefined {
  return node && 'ParamRef' in node
    ? { from: 'parameter', position: (node.ParamRef.number ?? 0) - 1 }
    : undefined;
}

/** In a key every number is 1, and every string has its ordinal behind a mark. */
function constant(node: Node | undefined, seen: { integers: number }): Operand | undefined {
  const { ival, sval } = node && 'A_Const' in node ? node.A_Const : {};
  if (ival?.ival === 1) return { from: 'integer', position: seen.integers++ };
  const text = sval?.sval;
  if (text === undefined) return undefined;
  return text.charCodeAt(0) === STRING_MARK
    ? { from: 'string', position: Number(text.slice(1)) }
    : { from: 'word', text };
}
