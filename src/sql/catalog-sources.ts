/**
 * Where each entry of the catalog cache comes from: queries on one name or OID, `k`, that find their rows by index.
 * Any user may read them, and no user table is locked. Temporary objects are left out.
 *
 * There is no backslash in any of this SQL, since standard_conforming_strings may be off.
 */

import type { Kind } from './catalog-keys.js';
import { CONDITION_NODE, TREE_FIELDS } from './node-tree.js';
import { FIRST_USER_OID } from './oid.js';

/** The longest function body that is fetched. */
const MAX_BODY_BYTES = 256 * 1024;

export type RowKind =
  'member' | 'transition' | 'relation' | 'ancestor' | 'routine' | 'type' | 'link' | 'cached' | 'version';

export interface Source {
  readonly kind: RowKind;
  readonly columns: readonly string[];
  /** What follows FROM. */
  readonly rows: string;
}

const USER = `>= ${FIRST_USER_OID}`;
const ANY_WRITE = 'insert update delete truncate';

function lastingSchema(oid: string): string {
  return `NOT pg_is_other_temp_schema(${oid}) AND ${oid} <> pg_my_temp_schema()`;
}

/**
 * A view's tree can take a megabyte, so only the fields that matter are sent. The exception is a tree that
 * calls current_setting (2077, 3294), set_config (2078), current_schemas (1403) or query_to_xml (2924), whose
 * arguments matter too.
 */
function digest(tree: string): string {
  return `(SELECT CASE WHEN fields ~ ':funcid (?:1403|2077|2078|2924|3294) ' THEN (${tree})::text ELSE fields END
    FROM (SELECT string_agg(DISTINCT m[1], ' ') || ' ' FROM regexp_matches((${tree})::text, '${TREE_FIELDS}', 'g') m) d (fields))`;
}

/** The parts of a `Link`, each an SQL expression. */
interface LinkSource extends Pick<Source, 'rows'> {
  readonly verbs: string;
  readonly targets?: string;
  readonly tree?: string;
}

function links({ verbs, targets = "''", tree, rows }: LinkSource): Source {
  return { kind: 'link', columns: [verbs, targets, tree ? digest(tree) : 'NULL'], rows };
}

function members(oid: string, rows: string): Source {
  return { kind: 'member', columns: [oid], rows };
}

/** What a foreign key's action does to the referencing table. */
function keyAction(action: string, cascade: string): string {
  return `CASE ${action} WHEN 'c' THEN '${cascade}#' || conrelid WHEN 'n' THEN 'update#' || conrelid
    WHEN 'd' THEN format('update#%1$s defaults#%1$s', conrelid) ELSE '' END`;
}

function userColumns(relation: string): string {
  return `pg_attribute WHERE attrelid = ${relation} AND attnum > 0 AND atttypid ${USER}`;
}

const RELATION: readonly Source[] = [
  {
    kind: 'relation',
    columns: [
      'relname',
      'relkind',
      'relpersistence',
      '(SELECT nspname FROM pg_namespace n WHERE n.oid = relnamespace)',
    ],
    rows: "pg_class WHERE oid = k AND relkind IN ('r', 'p', 'v', 'm', 'f', 'S') AND relpersistence <> 't'",
  },
  {
    kind: 'ancestor',
    columns: ['(SELECT relname FROM pg_class WHERE oid = ancestor)'],
    rows: `(WITH RECURSIVE up (ancestor) AS (SELECT inhparent FROM pg_inherits WHERE inhrelid = k
      UNION SELECT unnest(ARRAY(SELECT inhparent FROM pg_inherits WHERE inhrelid = ancestor)) FROM up) TABLE up) up`,
  },
  links({
    // The bits are TRIGGER_TYPE_* in pg_trigger.h.
    verbs: `concat_ws(' ', CASE WHEN tgtype & 4 > 0 THEN 'insert' END, CASE WHEN tgtype & 8 > 0 THEN 'delete' END,
      CASE WHEN tgtype & 16 > 0 THEN 'update' END, CASE WHEN tgtype & 32 > 0 THEN 'truncate' END)`,
    // The built-in trigger functions only check or fill in rows. Foreign keys are followed below.
    targets: `CASE WHEN tgfoid ${USER} THEN 'call#' || tgfoid ELSE '' END`,
    tree: `'${CONDITION_NODE}' || tgqual::text || '}'`,
    rows: `pg_trigger WHERE tgrelid = k AND (tgfoid ${USER} OR tgqual IS NOT NULL)`,
  }),
  links({
    verbs: 'verb',
    targets: `CASE verb WHEN 'update' THEN ${keyAction('confupdtype', 'update')}
      WHEN 'delete' THEN ${keyAction('confdeltype', 'delete')} ELSE 'truncate#' || conrelid END`,
    // No index has confrelid, but a key has triggers on the table that it references.
    rows: `pg_constraint, unnest(ARRAY['update', 'delete', 'truncate']) verb
      WHERE oid = ANY (ARRAY(SELECT tgconstraint FROM pg_trigger WHERE tgrelid = k)) AND contype = 'f' AND confrelid = k`,
  }),
  links({
    verbs: 'verb',
    // An UPDATE can move a row from one partition to another.
    targets: "format(CASE verb WHEN 'update' THEN 'insert#%1$s delete#%1$s' ELSE 'same#%1$s' END, inhrelid)",
    rows: `pg_inherits, unnest(ARRAY['select ${ANY_WRITE}', 'update']) verb
      WHERE inhparent = k AND (SELECT relpersistence <> 't' FROM pg_class WHERE oid = inhrelid)`,
  }),
  links({
    // Writing to a view writes to the relations under it. A materialized view's query does not run.
    verbs: `CASE ev_type WHEN '1' THEN 'select ${ANY_WRITE} defaults' WHEN '2' THEN 'update' WHEN '3' THEN 'insert' ELSE 'delete' END`,
    targets: "CASE ev_type WHEN '1' THEN 'same' ELSE '' END",
    tree: 'concat(ev_qual, ev_action)',
    rows: `pg_rewrite WHERE ev_class = k AND k ${USER} AND (SELECT relkind <> 'm' FROM pg_class c WHERE c.oid = ev_class)`,
  }),
  links({
    verbs: "CASE polcmd WHEN 'a' THEN 'insert' WHEN 'd' THEN 'delete' ELSE 'select' END",
    tree: `concat('${CONDITION_NODE}', polqual, polwithcheck, '}')`,
    rows: 'pg_policy WHERE polrelid = k',
  }),
  links({
    verbs: `(SELECT CASE attgenerated WHEN '' THEN 'defaults' WHEN 's' THEN 'insert update' ELSE 'select' END
      FROM pg_attribute WHERE attrelid = adrelid AND attnum = adnum)`,
    tree: 'adbin',
    rows: 'pg_attrdef WHERE adrelid = k',
  }),
  links({
    // An identity column has no stored default.
    verbs: "'defaults'",
    targets: "'call#' || 'nextval(regclass)'::regprocedure::oid",
    rows: "pg_attribute WHERE attrelid = k AND attnum > 0 AND attidentity <> ''",
  }),
  links({
    verbs: "'insert update'",
    tree: 'conbin',
    rows: "pg_constraint WHERE conrelid = k AND contype = 'c'",
  }),
  links({
    verbs: "'insert update'",
    tree: 'concat(indexprs, indpred)',
    rows: 'pg_index WHERE indrelid = k AND (indexprs IS NOT NULL OR indpred IS NOT NULL)',
  }),
  links({
    // A partition key is computed to route a row, and again to check one put straight into a partition.
    verbs: "'insert update'",
    tree: 'partexprs',
    rows: `pg_partitioned_table WHERE partexprs IS NOT NULL
      AND partrelid = ANY (k || ARRAY(SELECT inhparent FROM pg_inherits WHERE inhrelid = k))`,
  }),
  links({
    verbs: 'verbs',
    targets: "use || '#' || atttypid",
    rows: `(VALUES ('select', 'value'), ('select', 'input'), ('insert update', 'coerce'), ('defaults', 'preset')) v (verbs, use),
      ${userColumns('k')}`,
  }),
  links({
    // A whole row is a value of the table's own type, which matters only if that can be cast.
    verbs: "'select'",
    targets: "'value#' || castsource",
    rows: `pg_cast WHERE castsource = (SELECT reltype FROM pg_class c WHERE c.oid = k) AND oid ${USER}`,
  }),
  // Libraries are also loaded without a call by name: for an index, and for a foreign table.
  links({
    verbs: "'select'",
    targets: `(SELECT 'load#' || max(amproc::oid) FROM pg_amproc
      WHERE amprocfamily = (SELECT opcfamily FROM pg_opclass o WHERE o.oid = class))`,
    rows: `pg_index, unnest(indclass::oid[]) class WHERE indrelid = k AND class ${USER}`,
  }),
  links({
    verbs: "'select'",
    targets: `(SELECT 'load#' || fdwhandler FROM pg_foreign_data_wrapper w
      WHERE w.oid = (SELECT srvfdw FROM pg_foreign_server s WHERE s.oid = ftserver))`,
    rows: 'pg_foreign_table WHERE ftrelid = k',
  }),
];

const USER_ROUTINE = `pg_proc p WHERE p.oid = k AND k ${USER} AND ${lastingSchema('pronamespace')}`;

const ROUTINE: readonly Source[] = [
  {
    kind: 'routine',
    columns: ['proname', 'provolatile'],
    rows: `pg_proc WHERE oid = k AND k < ${FIRST_USER_OID}`,
  },
  {
    kind: 'routine',
    columns: [
      'proname',
      'provolatile',
      '(SELECT lanname FROM pg_language l WHERE l.oid = prolang)',
      `coalesce(probin, CASE WHEN octet_length(prosrc) <= ${MAX_BODY_BYTES} THEN prosrc END)`,
      'proconfig',
      `concat_ws(' ', CASE WHEN proisstrict THEN 'strict' END, CASE proparallel WHEN 's' THEN 'safe' END,
        (SELECT 'row' FROM pg_type t WHERE t.oid = proargtypes[0] AND typtype IN ('c', 'd', 'p') AND pronargs - pronargdefaults <= 1),
        CASE WHEN prolang = 13 THEN (SELECT 'operator' FROM pg_depend WHERE refclassid = 'pg_proc'::regclass
          AND refobjid = k AND classid = 'pg_operator'::regclass LIMIT 1) END)`,
    ],
    rows: USER_ROUTINE,
  },
  links({
    verbs: "'call'",
    targets: `(SELECT coalesce(string_agg('coerce#' || type, ' '), '')
      FROM unnest(coalesce(proallargtypes, proargtypes::oid[]) || prorettype) type WHERE type ${USER})`,
    tree: 'concat(proargdefaults, prosqlbody)',
    rows: USER_ROUTINE,
  }),
  links({
    verbs: "'call'",
    // C functions that keep their state as type internal are volatile only by default.
    targets: `(SELECT coalesce(string_agg('call#' || p.oid, ' '), '') FROM pg_proc p
      WHERE p.oid = ANY (ARRAY[aggtransfn, aggfinalfn, aggcombinefn, aggmtransfn, aggminvtransfn, aggmfinalfn]::oid[])
      AND NOT 'internal'::regtype::oid = ANY (proargtypes))`,
    rows: `pg_aggregate WHERE aggfnoid = k AND k ${USER}`,
  }),
];

/** Code that comes with a type is charged to whatever handles that type, or if it is built in, to all. */
function typeCode(verb: string, casts: string, supports: string): Source[] {
  return [
    links({
      verbs: `'${verb}'`,
      targets: "'call#' || castfunc",
      rows: `pg_cast WHERE oid ${USER} AND castfunc <> 0 AND ${casts}`,
    }),
    links({
      verbs: `'${verb}'`,
      targets: "'call#' || amproc::oid",
      // Index support functions in C (13) or internal (12) are left out, for extensions declare them volatile out of habit.
      rows: `pg_amproc WHERE oid ${USER} AND amproclefttype ${supports}
        AND (SELECT prolang > 13 FROM pg_proc p WHERE p.oid = amproc)`,
    }),
  ];
}

const TYPE: readonly Source[] = [
  { kind: 'type', columns: ['typname'], rows: 'pg_type WHERE oid = k' },
  links({
    verbs: "'value coerce'",
    targets: "'same#' || atttypid",
    rows: userColumns('(SELECT typrelid FROM pg_type WHERE oid = k)'),
  }),
  links({
    verbs: "'value coerce input'",
    targets: "'same#' || greatest(typelem, typbasetype)",
    rows: `pg_type WHERE oid = k AND greatest(typelem, typbasetype) ${USER}`,
  }),
  links({
    verbs: "'value coerce'",
    targets: "format('same#%s same#%s call#%s', rngsubtype, rngtypid, rngsubdiff::oid)",
    rows: 'pg_range WHERE k IN (rngtypid, rngmultitypid)',
  }),
  links({
    verbs: "'preset'",
    tree: 'typdefaultbin',
    rows: 'pg_type WHERE oid = k AND typdefaultbin IS NOT NULL',
  }),
  links({ verbs: "'coerce'", tree: 'conbin', rows: 'pg_constraint WHERE contypid = k' }),
  links({
    verbs: "'input'",
    targets: "'load#' || typinput::oid",
    rows: `pg_type WHERE oid = k AND typinput::oid ${USER}`,
  }),
  ...typeCode('value', 'k IN (castsource, casttarget)', '= k'),
];

const DATABASE: readonly Source[] = [
  ...typeCode('ambient', `greatest(castsource, casttarget) < ${FIRST_USER_OID}`, `< ${FIRST_USER_OID}`),
  links({
    verbs: "'fire'",
    targets: "'call#' || evtfoid",
    rows: "pg_event_trigger WHERE evtevent <> 'login' AND evtenabled <> 'D'",
  }),
  {
    kind: 'cached',
    columns: [],
    rows: `(SELECT FROM pg_sequence WHERE seqcache > 1
      AND (SELECT relpersistence <> 't' FROM pg_class WHERE oid = seqrelid) LIMIT 1) one`,
  },
];

export const SOURCES: Readonly<Record<Kind, readonly Source[]>> = {
  'relation name': [
    members(
      'oid',
      "pg_class WHERE relname = k AND relkind IN ('r', 'p', 'v', 'm', 'f', 'S') AND relpersistence <> 't'",
    ),
    {
      // No index has these names, so they are looked for only where there is no relation.
      kind: 'transition',
      columns: [],
      rows: `(SELECT FROM pg_trigger WHERE NOT EXISTS (SELECT FROM pg_class WHERE relname = k)
        AND k IN (tgoldtable, tgnewtable) LIMIT 1) one`,
    },
  ],
  'routine name': [members('oid', `pg_proc WHERE proname = k AND ${lastingSchema('pronamespace')}`)],
  'type name': [
    members('oid', `pg_type WHERE typname = k AND oid::int8 ${USER} AND ${lastingSchema('typnamespace')}`),
  ],
  // An operator is entered with the OID of its function.
  'operator name': [
    members(
      'oprcode::oid',
      `pg_operator WHERE oprname = k AND oprcode::oid <> 0 AND ${lastingSchema('oprnamespace')}`,
    ),
  ],
  relation: RELATION,
  routine: ROUTINE,
  type: TYPE,
  database: DATABASE,
};
