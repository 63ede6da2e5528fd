/** What a query sees of pg_settings, which lists loaded libraries' settings and the values that RESET gives. */
import type { ColumnRef, FuncCall, Node, RangeVar, SelectStmt } from 'libpg-query';
import type { Footprint } from './footprint.js';
import type { MaskedText } from './masked-text.js';
import { foldName, isCustomName } from './setting-names.js';
import { argumentOf, nameParts, nodesOf } from './syntax.js';

export const SETTINGS_VIEW = 'pg_settings';

const RESET_COLUMN = /^(?:reset_val|source|sourcefile|sourceline)$/;

/** `view` is where `statement` names it. */
export function noteSettingsView(
  view: RangeVar,
  statement: Node,
  text: MaskedText,
  footprint: Footprint,
): void {
  const select = [...nodesOf<SelectStmt>('SelectStmt', statement)].find(
    ({ fromClause: [from, ...more] = [] }) =>
      from && more.length === 0 && 'RangeVar' in from && from.RangeVar === view,
  );
  const names = view.alias?.colnames ? undefined : namesAskedFor(select?.whereClause, text);
  const showsResets = showsResetColumn(view, select ?? statement);
  footprint.does(0);
  for (const name of names ?? [undefined]) {
    if (name !== undefined) footprint.settingsRead.add(name);
    if (name === undefined || isCustomName(name)) footprint.traces.mark('seesLibraries');
    if (showsResets) footprint.traces.seesReset(name);
  }
}

/** What `name` is in `SELECT call(name) FROM pg_settings WHERE name = '...'`, which is how pg_dump sets what may not exist. */
export function nameOfOnlyRow(
  argument: Node,
  call: FuncCall,
  statement: Node,
  text: MaskedText,
): string | undefined {
  if (!('ColumnRef' in argument) || nameParts(argument.ColumnRef.fields).join() !== 'name') return undefined;
  if (!('SelectStmt' in statement)) return undefined;
  const { targetList = [], fromClause: [from, ...more] = [], whereClause, withClause } = statement.SelectStmt;
  if (!from || more.length > 0 || withClause || !('RangeVar' in from)) return undefined;
  if (from.RangeVar.relname !== SETTINGS_VIEW || from.RangeVar.alias?.colnames) return undefined;
  const values = targetList.map((target) => ('ResTarget' in target ? target.ResTarget.val : undefined));
  if (!values.some((value) => value && 'FuncCall' in value && value.FuncCall === call)) return undefined;
  const [name, ...others] = namesAskedFor(whereClause, text) ?? [];
  // A library's setting that is not listed would not be set at all.
  return name !== undefined && others.length === 0 && !isCustomName(name) ? name : undefined;
}

/** The names to which `name = '...'` or `name IN (...)` confines the rows. */
function namesAskedFor(condition: Node | undefined, text: MaskedText): string[] | undefined {
  if (condition && 'BoolExpr' in condition && condition.BoolExpr.boolop === 'AND_EXPR') {
    return condition.BoolExpr.args?.map((part) => namesAskedFor(part, text)).find(Boolean);
  }
  if (!condition || !('A_Expr' in condition)) return undefined;
  const { kind, name, lexpr, rexpr } = condition.A_Expr;
  if ((kind !== 'AEXPR_OP' && kind !== 'AEXPR_IN') || nameParts(name).at(-1) !== '=') return undefined;
  if (!lexpr || !('ColumnRef' in lexpr) || nameParts(lexpr.ColumnRef.fields).join() !== 'name')
    return undefined;
  const names: string[] = [];
  for (const item of rexpr && 'List' in rexpr ? (rexpr.List.items ?? []) : [rexpr]) {
    const value = argumentOf(item, text);
    if (value.kind !== 'constant') return undefined;
    names.push(foldName(value.text));
  }
  return names;
}

function showsResetColumn({ alias }: RangeVar, query: unknown): boolean {
  if (alias?.colnames) return true;
  return [...nodesOf<ColumnRef>('ColumnRef', query)].some(({ fields = [] }) => {
    // There is no name in `*`.
    const [last] = nameParts(fields.slice(-1));
    return last === undefined || last === (alias?.aliasname ?? SETTINGS_VIEW) || RESET_COLUMN.test(last);
  });
}
