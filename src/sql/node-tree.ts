/**
 * Reads the pg_node_tree form in which the catalog stores views, rules, defaults, checks and policies.
 *
 * Turning these back into SQL would lock their relations, and so wait behind any migration. The stored
 * form needs no lock and has every name resolved. The few fields read here are the same from 14 to 18.
 */
import { Effect } from './analysis.js';
import { type Argument, type CallSite, COMPUTED } from './builtins.js';
import { treatsEmptyAsNull, type Use } from './empty-value.js';
import type { Footprint, RelationVerb } from './footprint.js';

const VARLENA_HEADER_BYTES = 4;
/** The bytes of a text constant that a cast would read as the present, as in `'now'::text::date`. */
const MOMENTS = ['now', 'today', 'tomorrow', 'yesterday'].map((word) => {
  const letters = Array.from(Buffer.from(word), (byte) => `(?:${byte}|${byte - 0x20})`);
  return `:constvalue ${VARLENA_HEADER_BYTES + word.length} . [0-9]+ 0 0 [0-9]+ ${letters.join(' ')}`;
});

/** The fields that matter, in a syntax that the server's regular expressions share. */
export const TREE_FIELDS = `:(?:funcid|opfuncid|aggfnoid|winfnoid|relid|resulttype|commandType) [0-9]+|:hasForUpdate true|SQLVALUEFUNCTION :op [0-9]+|${MOMENTS.join('|')}`;

const WRITE_VERBS = new Map<string, readonly RelationVerb[]>([
  ['2', ['update', 'defaults']],
  ['3', ['insert', 'update', 'defaults']],
  ['4', ['delete']],
]);
const ALL_WRITE_VERBS: readonly RelationVerb[] = ['insert', 'update', 'delete', 'defaults'];
const CMD_SELECT = '1';
/** SVFOP_LOCALTIMESTAMP_N in primnodes.h. Those after it give names. */
const LAST_TIME_OPERATION = 8;
const BOOL_OID = '16';
const TEXT_OID = '25';

/** No node of PostgreSQL's. The catalog's query puts it around a tree in which NULL counts as false. */
export const CONDITION_NODE = '{CONDITION ';

/** Operators 98 and 531 are = and <> for text. */
const USES: readonly (readonly [head: string, kind: Use['kind']])[] = [
  ['{NULLIFEXPR ', 'nullif'],
  ['{COALESCEEXPR ', 'coalesce'],
  ['{OPEXPR :opno 98 ', '='],
  ['{OPEXPR :opno 531 ', '<>'],
  ['{DISTINCTEXPR :opno 98 ', 'distinct'],
  ['{BOOLEXPR :boolop and ', 'and/or'],
  ['{BOOLEXPR :boolop or ', 'and/or'],
  [CONDITION_NODE, 'condition'],
];

/** Given a function's OID and a call to it; returns whether that accounts for the function. */
export type CallReader = (oid: string, site: Omit<CallSite, 'run'>) => boolean;

/**
 * `tree` is a whole tree or only its `TREE_FIELDS`. Which relation a command writes is not worked out:
 * each is taken to be used in every way that any is, and in the ways given by `verbs`.
 */
export function readNodeTree(
  tree: string,
  verbs: readonly RelationVerb[],
  footprint: Footprint,
  readCall: CallReader,
): void {
  const relations = new Set<string>();
  const uses = new Set<RelationVerb>(['select', ...verbs]);
  for (const match of tree.matchAll(new RegExp(TREE_FIELDS, 'g'))) {
    const [field, value = '', operation] = match[0].split(' ');
    if (field === ':relid') {
      if (value !== '0') relations.add(value);
    } else if (field === ':resulttype') {
      footprint.refersTo(`coerce#${value}`);
    } else if (field === 'SQLVALUEFUNCTION') {
      footprint.mutable = true;
      footprint.readsClock ||= Number(operation) <= LAST_TIME_OPERATION;
    } else if (field === ':constvalue') {
      footprint.readsClock = true;
    } else if (field === ':hasForUpdate') {
      footprint.does(0);
    } else if (field === ':commandType') {
      if (value === CMD_SELECT) continue;
      footprint.does(Effect.Write);
      for (const verb of WRITE_VERBS.get(value) ?? ALL_WRITE_VERBS) uses.add(verb);
    } else if (value !== '0') {
      const accounted = field === ':funcid' && readCall(value, callSite(tree, match.index));
      if (!accounted) footprint.refersTo(`call#${value}`).refersTo(`load#${value}`);
    }
  }
  for (const oid of relations) for (const verb of uses) footprint.refersTo(`${verb}#${oid}`);
}

function callSite(tree: string, start: number): Omit<CallSite, 'run'> {
  const argument = (position: number): Argument => constantOf(childNodes(tree, start)[position] ?? '');
  return {
    get argumentCount(): number {
      return childNodes(tree, start).length;
    },
    get emptyIsNull(): boolean {
      return treatsEmptyAsNull(usesOf(tree, start));
    },
    argument,
    isString: (position) => argument(position).kind === 'constant',
  };
}

/** What the node that `start` lies in is part of, from the innermost. */
function* usesOf(tree: string, start: number): Generator<Use> {
  const open: number[] = [];
  for (let at = 0; at < start; at++) {
    if (tree[at] === '\\') at++;
    else if (tree[at] === '{') open.push(at);
    else if (tree[at] === '}') open.pop();
  }
  for (const at of open.slice(0, -1).reverse()) {
    const [, kind = 'other'] = USES.find(([head]) => tree.startsWith(head, at)) ?? [];
    if (kind === 'and/or' || kind === 'condition' || kind === 'other') {
      yield { kind };
      continue;
    }
    const [left, right = COMPUTED] = childNodes(tree, at + 1).map(constantOf);
    const symmetric = kind !== 'nullif' && kind !== 'coalesce';
    yield { kind, other: symmetric && left?.kind === 'constant' ? left : right };
  }
}

/** The nodes directly inside the one that `start` lies in. For a FUNCEXPR these are its arguments. */
function childNodes(tree: string, start: number): string[] {
  const children: string[] = [];
  let childStart = 0;
  for (let at = start, depth = 0; at < tree.length && depth >= 0; at++) {
    if (tree[at] === '\\') at++;
    else if (tree[at] === '{' && depth++ === 0) childStart = at;
    else if (tree[at] === '}' && --depth === 0) children.push(tree.slice(childStart, at));
  }
  return children;
}

function constantOf(node: string): Argument {
  if (/^\{CONST .*:constisnull true/.test(node)) return { kind: 'null' };
  const [, type, datum] = /^\{CONST :consttype (\d+) .*:constvalue \d+ \[ ([-\d ]+) \]/.exec(node) ?? [];
  const bytes = Buffer.from(datum?.split(' ').map(Number) ?? []);
  if (type === BOOL_OID) return { kind: 'constant', text: String(bytes.some((byte) => byte !== 0)) };
  return type === TEXT_OID
    ? { kind: 'constant', text: bytes.toString('latin1', VARLENA_HEADER_BYTES) }
    : COMPUTED;
}
