/** What a query sees of pg_settings, which lists loaded libraries' settings and the values that RESET gives. */
import type { ColumnRef, Node, RangeVar, SelectStmt } from 'libpg-query';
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
