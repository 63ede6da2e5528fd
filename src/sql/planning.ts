/** What a statement's parse tree says of how a server plans and commits it. */
import type { A_Expr, Node } from 'libpg-query';
import { nameParts, nodesOf } from './syntax.js';

const ENDS = /^TRANS_STMT_(?:COMMIT|ROLLBACK|PREPARE|COMMIT_PREPARED|ROLLBACK_PREPARED)$/;
const COMMITS_AT_ONCE = /^(?:Createdb|Dropdb|CreateTableSpace|DropTableSpace|AlterSystem)Stmt$/;
const COMPARISON = /^(?:=|<>|<=?|>=?|(?:NOT )?BETWEEN)$/;

/** See `Shape.endsTransaction`. VACUUM and its like are not among them: the last transaction that they begin stays open. */
export function endsTransaction(node: Node): boolean {
  if ('TransactionStmt' in node)
    return ENDS.test(node.TransactionStmt.kind ?? '') && !node.TransactionStmt.chain;
  if ('DiscardStmt' in node) return node.DiscardStmt.target === 'DISCARD_ALL';
  return Object.keys(node).some((type) => COMMITS_AT_ONCE.test(type));
}

export function mayEndBlock(node: Node): boolean {
  return 'TransactionStmt' in node && ENDS.test(node.TransactionStmt.kind ?? '');
}

/** See `Shape.precedesSnapshot`. */
export function precedesSnapshot(node: Node): boolean {
  if ('TransactionStmt' in node) return node.TransactionStmt.options !== undefined;
  return 'VariableSetStmt' in node
    ? /^transaction/i.test(node.VariableSetStmt.name ?? '')
    : 'LockStmt' in node;
}

/** See `Shape.computesWithParameters`. */
export function computesWithParameters(node: Node): boolean {
  const parameters = new Set<unknown>(nodesOf('ParamRef', node));
  const spare = (operand: Node | undefined): void => {
    if (operand && 'ParamRef' in operand) parameters.delete(operand.ParamRef);
    else if (operand && 'List' in operand) operand.List.items?.forEach(spare);
  };
  if (parameters.size === 0) return false;
  for (const { name, lexpr, rexpr } of nodesOf<A_Expr>('A_Expr', node)) {
    if (!COMPARISON.test(nameParts(name).join('.'))) continue;
    if (lexpr && 'ColumnRef' in lexpr) spare(rexpr);
    if (rexpr && 'ColumnRef' in rexpr) spare(lexpr);
  }
  if ('SelectStmt' in node) {
    const { targetList = [], limitCount, limitOffset } = node.SelectStmt;
    for (const target of targetList) if ('ResTarget' in target) spare(target.ResTarget.val);
    [limitCount, limitOffset].forEach(spare);
  }
  return parameters.size > 0;
}
