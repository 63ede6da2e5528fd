/** The process ids that a text gives to pg_cancel_backend and pg_terminate_backend, and how to give others instead. */

import { type DoStmt, type Node, parseSync } from 'libpg-query';
import type { Dialect } from './analysis.js';
import { nodesOf, runsAtOnce } from './backend-use.js';
import { allSpans, scanKey } from './scanner.js';
import { isCallTo, nameParts } from './syntax.js';

/** A literal's digits, or a parameter such as $1. */
export interface SignalTarget {
  readonly pid: number;
  readonly start: number;
  readonly written: string;
}

const MAX_PID = 2 ** 31 - 1;
const CALL_WITH_LITERAL = /\b(pg_(?:cancel|terminate)_backend\s*\(\s*)(\d+)(?=\s*[,)])/gi;
const NUMBER_AS_STRING = /^'\s*\d+\s*'$/;

/**
 * `text` is a byte string, and `parameter` gives the value of one by its zero-based position. A target is the first
 * argument of either function, or what the `pid` of pg_stat_activity is compared with in a statement that calls one.
 */
export function findSignalTargets(
  text: string,
  dialect: Dialect,
  parameter: (position: number) => number | undefined,
): SignalTarget[] {
  const targets = parseInPlace(text, dialect).flatMap((statement) => {
    if ('DoStmt' in statement) return targetsInBlock(statement.DoStmt, text, dialect);
    const expressions = runsAtOnce(statement) ? pidExpressions(statement) : [];
    return expressions.flatMap((expression) => targetOf(expression, text, parameter) ?? []);
  });
  return targets.filter(({ pid }) => pid > 0 && pid <= MAX_PID).sort((a, b) => a.start - b.start);
}

/** Literals are padded, so that the position in an error holds. A parameter stays, for a Bind must still fit. */
export function replaceSignalTargets(
  text: string,
  targets: readonly SignalTarget[],
  replacements: ReadonlyMap<number, number>,
): string {
  return targets.reduceRight((result, { pid, start, written }) => {
    const replacement = replacements.get(pid);
    if (replacement === undefined) return result;
    const rewritten = written.startsWith('$')
      ? `(${written}::pg_catalog.int4 OPERATOR(pg_catalog.+) (${replacement - pid}))`
      : String(replacement).padEnd(written.length);
    return result.slice(0, start) + rewritten + result.slice(start + written.length);
  }, text);
}

/** A copy in plain ASCII whose offsets are those of the text, whatever its encoding. Its strings are blank, numbers aside. */
function blanked(text: string, dialect: Dialect): string {
  const bytes = Buffer.from(text, 'latin1');
  if (scanKey(bytes, 0, bytes.length, dialect, false) === undefined) return '';
  for (const { start, end } of allSpans()) {
    if (!NUMBER_AS_STRING.test(text.slice(start, end)))
      bytes.fill("'", start, end).fill(' ', start + 1, end - 1);
  }
  return bytes.toString('latin1').replace(/[\x80-\xff]/g, 'x');
}

function parseInPlace(text: string, dialect: Dialect): Node[] {
  try {
    return (parseSync(`${blanked(text, dialect)};`).stmts ?? []).flatMap(({ stmt }) => stmt ?? []);
  } catch {
    return [];
  }
}

/** Only in dollar quotes is the code as it is written. A block that defines something might keep the call for later. */
function targetsInBlock({ args = [] }: DoStmt, text: string, dialect: Dialect): SignalTarget[] {
  const options = args.flatMap((node) => ('DefElem' in node ? node.DefElem : []));
  const { location = 0 } = options.find(({ defname }) => defname === 'as') ?? {};
  const [, tag = '', body = ''] = /^(\$\w*\$)(.*?)\1/s.exec(text.slice(location)) ?? [];
  const code = blanked(body, dialect);
  if (/\b(?:create|alter|prepare)\b/i.test(code)) return [];
  return Array.from(code.matchAll(CALL_WITH_LITERAL), ({ 1: opening = '', 2: written = '', index }) => ({
    pid: Number(written),
    start: location + tag.length + index + opening.length,
    written,
  }));
}

function pidExpressions(statement: Node): (Node | undefined)[] {
  const nodes = [...nodesOf(statement)];
  const given = nodes.flatMap((node) => {
    if (!('FuncCall' in node)) return [];
    const { args = [] } = node.FuncCall;
    if (!isCallTo('pg_cancel_backend', node.FuncCall) && !isCallTo('pg_terminate_backend', node.FuncCall))
      return [];
    const named = args.flatMap((arg) => ('NamedArgExpr' in arg ? arg.NamedArgExpr : []));
    return [named.find(({ name }) => name === 'pid')?.arg ?? args[0]];
  });
  // In any other relation, a column of that name may hold the very ids that clients know.
  const relations = nodes.flatMap((node) => ('relname' in node ? [node.relname] : []));
  const fromActivity = relations.length > 0 && relations.every((name) => name === 'pg_stat_activity');
  return given.length > 0 && fromActivity ? [...given, ...nodes.flatMap(comparedWithPid)] : given;
}

function comparedWithPid(node: Node): Node[] {
  if (!('A_Expr' in node)) return [];
  const { name, lexpr, rexpr } = node.A_Expr;
  const isPid = (side: Node): boolean =>
    'ColumnRef' in side && nameParts(side.ColumnRef.fields).at(-1) === 'pid';
  if (lexpr === undefined || rexpr === undefined || !/^(?:=|<>)$/.test(nameParts(name).at(-1) ?? ''))
    return [];
  if (isPid(rexpr)) return [lexpr];
  if (!isPid(lexpr)) return [];
  return 'List' in rexpr ? (rexpr.List.items ?? []) : [rexpr];
}

function targetOf(
  node: Node | undefined,
  text: string,
  parameter: (position: number) => number | undefined,
): SignalTarget | undefined {
  if (node === undefined) return undefined;
  if ('TypeCast' in node) return targetOf(node.TypeCast.arg, text, parameter);
  if ('ParamRef' in node) {
    const { number = 0, location = 0 } = node.ParamRef;
    const [pid, written] = [parameter(number - 1), `$${number}`];
    return pid !== undefined && text.startsWith(written, location)
      ? { pid, start: location, written }
      : undefined;
  }
  if (!('A_Const' in node)) return undefined;
  const { location = 0, ival, sval } = node.A_Const;
  const pid = ival?.ival ?? Number(sval?.sval);
  const [, opening = '', written = ''] = /^((?:e?'\s*)?)(\d+)/i.exec(text.slice(location)) ?? [];
  return Number(written) === pid ? { pid, start: location + opening.length, written } : undefined;
}
