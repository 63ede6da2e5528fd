/** Small questions about a raw parse tree. */
import type { FuncCall, Node } from 'libpg-query';
import { type Argument, COMPUTED } from './builtins.js';
import { type MaskedText, toByteString } from './masked-text.js';

const TEXT_TYPE = /^(?:text|varchar|name|bool)$/;

/** The parts of a qualified name, as byte strings. */
export function nameParts(nodes: readonly Node[] | undefined): string[] {
  return (nodes ?? []).flatMap((node) => ('String' in node ? [toByteString(node.String.sval ?? '')] : []));
}

/** Looks through the casts that leave a value as it is. One with a length, varchar(3), may not. */
export function withoutCasts(node: Node | undefined): Node | undefined {
  if (!node || !('TypeCast' in node)) return node;
  const { arg, typeName } = node.TypeCast;
  return TEXT_TYPE.test(nameParts(typeName?.names).at(-1) ?? '') && !typeName?.typmods
    ? withoutCasts(arg)
    : node;
}

/** What a call gives for a parameter, by position or by name. */
export function argumentAt(args: readonly Node[], position: number, name?: string): Node | undefined {
  for (const [at, node] of args.entries()) {
    if (!('NamedArgExpr' in node)) {
      if (at === position) return node;
    } else if (node.NamedArgExpr.name === name) return node.NamedArgExpr.arg;
  }
  return undefined;
}

/** Reading a string makes it part of the shape's key. */
export function argumentOf(expression: Node | undefined, text: MaskedText): Argument {
  const node = withoutCasts(expression);
  if (node && 'ParamRef' in node) return { kind: 'parameter', position: (node.ParamRef.number ?? 1) - 1 };
  if (!node || !('A_Const' in node)) return COMPUTED;
  const { boolval, sval, isnull } = node.A_Const;
  if (isnull) return { kind: 'null' };
  const value = boolval ? String(boolval.boolval === true) : sval && text.resolve(sval.sval ?? '');
  return value === undefined ? COMPUTED : { kind: 'constant', text: value };
}

export function isCallTo(name: string, { funcname }: FuncCall): boolean {
  const parts = nameParts(funcname);
  return parts.at(-1) === name && (parts.at(-2) ?? 'pg_catalog') === 'pg_catalog';
}

/** The calls that a statement makes whenever it succeeds. */
export function unconditionalCalls(statement: Node): FuncCall[] {
  return (bareTargets(statement) ?? []).flatMap((value) => ('FuncCall' in value ? [value.FuncCall] : []));
}

/** The expressions of a SELECT that has no other clause. */
export function bareTargets(statement: Node): Node[] | undefined {
  if (!('SelectStmt' in statement)) return undefined;
  const { targetList = [], limitOption: _option, op: _op, ...clauses } = statement.SelectStmt;
  if (Object.keys(clauses).length > 0) return undefined;
  return targetList.flatMap((target) =>
    'ResTarget' in target && target.ResTarget.val ? [target.ResTarget.val] : [],
  );
}

/** Every node of one type, at any depth. */
export function nodesOf<Found>(type: string, tree: unknown, found: Found[] = []): Found[] {
  if (Array.isArray(tree)) {
    for (const item of tree) nodesOf(type, item, found);
  } else if (typeof tree === 'object') {
    for (const label in tree) {
      const child = (tree as Record<string, unknown>)[label];
      if (label === type) found.push(child as Found);
      nodesOf(type, child, found);
    }
  }
  return found;
}
