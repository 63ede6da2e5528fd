/**
 * A custom setting that a stranger has defined reads as '' where it would have been NULL. Much code treats the two alike,
 * as `current_setting('app.admin', true) = 'on'` does in a policy, and so can run on any server.
 */
import type { A_Expr, BoolExpr, CoalesceExpr, Node, SelectStmt, SubLink, TypeCast } from 'libpg-query';
import type { Argument } from './builtins.js';
import { bareTargets, nameParts, withoutCasts } from './syntax.js';

/** Something that a value is part of. A 'condition' takes NULL for false. */
export type Use =
  | { readonly kind: 'nullif' | 'coalesce' | '=' | '<>' | 'distinct'; readonly other: Argument }
  | { readonly kind: 'and/or' | 'condition' | 'other' };

/** A field's name or a node's type in a raw parse tree, and what it holds. */
export type Ancestor = readonly [label: string, node: unknown];

const PASSES_ON = /^(?:[lr]expr|args?|val|ResTarget|targetList|subselect)$/;

/** Whether '' and NULL come to the same in these uses, of which the innermost is first. */
export function treatsEmptyAsNull(uses: Iterable<Use>): boolean {
  const [first, second, ...outer] = uses;
  const text = constantIn(first);
  if (text === undefined) return false;
  if (text === '') return first?.kind === 'nullif' || first?.kind === 'coalesce';
  if (first?.kind === 'coalesce')
    return (
      /^(?:=|<>|distinct)$/.test(second?.kind ?? '') && ![undefined, '', text].includes(constantIn(second))
    );
  if (first?.kind === '=')
    return [second, ...outer].find((use) => use?.kind !== 'and/or')?.kind === 'condition';
  return first?.kind === 'distinct';
}

function constantIn(use: Use | undefined): string | undefined {
  return use && 'other' in use && use.other.kind === 'constant' ? use.other.text : undefined;
}

/** The uses of a value in a raw parse tree, given its ancestors from the root down. */
export function* usesIn(
  ancestors: readonly Ancestor[],
  read: (node: Node | undefined) => Argument,
): Generator<Use> {
  for (const [label, node] of ancestors.toReversed()) {
    if (passesOn(label, node)) continue;
    const use = useBy(label, node, read);
    yield use;
    // To read a literal makes it part of the shape's key.
    if (use.kind === 'other' || use.kind === 'condition') return;
  }
}

function passesOn(label: string, node: unknown): boolean {
  if (label === 'SelectStmt') return bareTargets({ SelectStmt: node as SelectStmt })?.length === 1;
  if (label === 'SubLink') return (node as SubLink).subLinkType === 'EXPR_SUBLINK';
  if (label !== 'TypeCast') return PASSES_ON.test(label);
  const { typeName } = node as TypeCast;
  return /^(?:text|varchar|name)$/.test(nameParts(typeName?.names).at(-1) ?? '') && !typeName?.arrayBounds;
}

function useBy(label: string, node: unknown, read: (node: Node | undefined) => Argument): Use {
  if (label === 'whereClause' || label === 'quals') return { kind: 'condition' };
  if (label === 'BoolExpr' && (node as BoolExpr).boolop !== 'NOT_EXPR') return { kind: 'and/or' };
  if (label === 'CoalesceExpr') return { kind: 'coalesce', other: read((node as CoalesceExpr).args?.[1]) };
  if (label !== 'A_Expr') return { kind: 'other' };
  const { kind = '', name, lexpr, rexpr } = node as A_Expr;
  if (kind === 'AEXPR_NULLIF') return { kind: 'nullif', other: read(rexpr) };
  const operator = kind.endsWith('DISTINCT') ? 'distinct' : kind === 'AEXPR_OP' && nameParts(name).join();
  if (operator !== 'distinct' && operator !== '=' && operator !== '<>') return { kind: 'other' };
  return { kind: operator, other: read('A_Const' in (withoutCasts(lexpr) ?? {}) ? lexpr : rexpr) };
}
