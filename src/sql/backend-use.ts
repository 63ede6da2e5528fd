/** What a text has to do with backends as such: their process ids, and their being connected to a database. */

import type { DefElem, Node } from 'libpg-query';
import { toText } from '../wire/protocol.js';
import type { BackendUse, DatabaseChange } from './analysis.js';
import type { MaskedText } from './masked-text.js';
import { isCallTo, nameParts } from './syntax.js';

/** Spares most texts a second walk. */
const MENTION = /pg_backend_pid|pg_(?:cancel|terminate)_backend|\bdatabase\b|(?:^|;)\s*do\b/i;
/** The clauses that choose rows, and show nothing of what they read. */
const CONDITION = /^(?:whereClause|havingClause|quals|joinCondition|agg_filter)$/;
const COMPARISON = /^(?:[<>]=?|<>|=)$/;
/** They take a process id, and return something else. */
const TAKES_PID = /^pg_(?:cancel_backend|terminate_backend|\w*blocking_pids|log_backend_memory_contexts)$/;

/** Returns undefined for a text that has nothing to do with them. */
export function readBackendUse(statements: readonly Node[], text: MaskedText): BackendUse | undefined {
  if (!MENTION.test(text.key)) return undefined;
  const calls = statements.filter(runsAtOnce).flatMap((statement) => [...nodesOf(statement)]);
  const blocks = statements.flatMap((statement) => codeOf(statement, text));
  const hasCall = (name: string): boolean =>
    blocks.some((code) => code.toLowerCase().includes(name)) ||
    calls.some((node) => 'FuncCall' in node && isCallTo(name, node.FuncCall));
  const use = {
    showsPid: statements.some((statement) => returnsRows(statement) && showsPid(statement)),
    cancels: hasCall('pg_cancel_backend'),
    terminates: hasCall('pg_terminate_backend'),
    databases: statements.flatMap((statement) => databaseChangeOf(statement, text) ?? []),
  };
  return use.showsPid || use.cancels || use.terminates || use.databases.length > 0 ? use : undefined;
}

/** Whether its expressions are evaluated by the statement itself, and not kept for later as a view's or a cursor's are. */
export function runsAtOnce(statement: Node): boolean {
  return /^(?:Select|Insert|Update|Delete|Merge)Stmt$/.test(Object.keys(statement)[0] ?? '');
}

/** Every object of a tree. Those that are not nodes match no node's label. */
export function* nodesOf(tree: unknown): Generator<Node> {
  if (typeof tree !== 'object' || tree === null) return;
  if (!Array.isArray(tree)) yield tree as Node;
  for (const child of Object.values(tree)) yield* nodesOf(child);
}

function codeOf(statement: Node, text: MaskedText): string[] {
  const code = 'DoStmt' in statement ? optionOf(statement.DoStmt.args, 'as')?.arg : undefined;
  return code && 'String' in code ? [text.resolve(code.String.sval ?? '') ?? ''] : [];
}

function returnsRows(statement: Node): boolean {
  const [[type, fields]] = Object.entries(statement) as [[string, object]];
  return /^(?:Select|Copy|DeclareCursor|Prepare|Call)Stmt$/.test(type) || 'returningClause' in fields;
}

function showsPid(tree: unknown): boolean {
  if (typeof tree !== 'object' || tree === null) return false;
  const node = tree as Node;
  if ('FuncCall' in node) {
    if (isCallTo('pg_backend_pid', node.FuncCall)) return true;
    if (TAKES_PID.test(nameParts(node.FuncCall.funcname).at(-1) ?? '')) return false;
  } else if ('A_Expr' in node && node.A_Expr.kind !== 'AEXPR_NULLIF') {
    if (COMPARISON.test(nameParts(node.A_Expr.name).at(-1) ?? '')) return false;
  }
  return Object.entries(node).some(([label, child]) => !CONDITION.test(label) && showsPid(child));
}

function databaseChangeOf(statement: Node, text: MaskedText): DatabaseChange | undefined {
  const plain = { template: false, force: false };
  if ('DropdbStmt' in statement) {
    const { dbname = '', options } = statement.DropdbStmt;
    return { ...plain, vacated: dbname, force: optionOf(options, 'force') !== undefined, rebound: [dbname] };
  }
  if ('RenameStmt' in statement && statement.RenameStmt.renameType === 'OBJECT_DATABASE') {
    const { subname = '', newname = '' } = statement.RenameStmt;
    return { ...plain, vacated: subname, rebound: [subname, newname] };
  }
  if ('AlterDatabaseStmt' in statement) {
    const { dbname = '', options } = statement.AlterDatabaseStmt;
    return optionOf(options, 'tablespace') && { ...plain, vacated: dbname, rebound: [] };
  }
  if (!('CreatedbStmt' in statement)) return undefined;
  const { dbname = '', options } = statement.CreatedbStmt;
  const given = optionOf(options, 'template')?.arg;
  const name = given && 'String' in given ? text.resolve(given.String.sval ?? '') : undefined;
  return { ...plain, vacated: toText(name ?? 'template1'), template: true, rebound: [dbname] };
}

function optionOf(options: readonly Node[] | undefined, name: string): DefElem | undefined {
  return options
    ?.flatMap((node) => ('DefElem' in node ? node.DefElem : []))
    .find(({ defname }) => defname === name);
}
