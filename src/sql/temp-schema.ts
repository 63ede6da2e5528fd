/**
 * Drivers ask whether an object's schema is on the search path, or is a temp schema. One that a stranger has left is
 * empty, so no object's answer depends on it.
 */
import type { A_Expr, FuncCall, JoinExpr, Node, RangeVar } from 'libpg-query';
import { isCallTo, nodesOf, withoutCasts } from './syntax.js';

/** Each of their rows is about an object in a schema. */
const LISTS_OBJECTS =
  /^pg_(?:class|type|proc|attribute|constraint|index|operator|collation|enum|tables|views|matviews|indexes|sequences|stat(?:io)?_(?:all|user)_\w+)$/;

/** Whether this call, in this statement, only tests the schemas of existing objects. */
export function testsObjectsOnly(call: FuncCall, statement: Node): boolean {
  if (!isTest(call, statement) || !('SelectStmt' in statement)) return false;
  const { fromClause = [] } = statement.SelectStmt;
  return fromClause.some(hasRowPerObject);
}

function isTest(call: FuncCall, statement: Node): boolean {
  if (isCallTo('pg_is_other_temp_schema', call)) return isColumn(call.args?.[0]);
  const list = isCallTo('current_schemas', call);
  if (!list && !isCallTo('pg_my_temp_schema', call)) return false;
  return [...nodesOf<A_Expr>('A_Expr', statement)].some(
    ({ lexpr, rexpr }) => isColumn(lexpr) && rexpr && 'FuncCall' in rexpr && rexpr.FuncCall === call,
  );
}

function isColumn(node: Node | undefined): boolean {
  return 'ColumnRef' in (withoutCasts(node) ?? {});
}

function hasRowPerObject(item: Node | undefined): boolean {
  if (item && 'RangeVar' in item) return listsObjects(item.RangeVar);
  if (item && 'JoinExpr' in item) return preservedSides(item.JoinExpr).some(hasRowPerObject);
  return false;
}

function listsObjects({ schemaname, relname = '' }: RangeVar): boolean {
  return schemaname === 'information_schema' ? relname !== 'schemata' : LISTS_OBJECTS.test(relname);
}

/** Those of which every row of the join has a row. */
function preservedSides({ jointype, larg, rarg }: JoinExpr): (Node | undefined)[] {
  if (jointype === 'JOIN_INNER') return [larg, rarg];
  return jointype === 'JOIN_LEFT' ? [larg] : jointype === 'JOIN_RIGHT' ? [rarg] : [];
}
