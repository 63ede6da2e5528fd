/**
 * Where each part of the picture comes from. The same rows give both the picture and its fingerprint, so
 * neither can leave out what the other has. Any user may read them, and no user table is locked.
 *
 * There is no backslash in any of this SQL, since standard_conforming_strings may be off.
 */

import { CONDITION_NODE, TREE_FIELDS } from './node-tree.js';
import { FIRST_USER_OID } from './oid.js';

/** The longest function body that is fetched. */
const MAX_BODY_BYTES = 256 * 1024;

export type RowKind = 'relation' | 'routine' | 'type' | 'operator' | 'transition' | 'link' | 'cached';

export interface Source {
  readonly kind: RowKind;
  readonly columns: string;
  /** What follows FROM. */
  readonly rows: string;
  /** Cheap values that change whenever the columns do. Absent where they never do, or another source would show it. */
  readonly version?: string;
}

const USER = `>= ${FIRST_USER_OID}`;
const ANY_WRITE = 'insert update delete truncate';

function lastingRelation(oid: string): string {
  return `${oid} ${USER} AND ${oid} NOT IN (SELECT oid FROM pg_class WHERE oid ${USER} AND relpersistence = 't')`;
}

function lastingSchema(oid: string): string {
  return `${oid} NOT IN (SELECT oid FROM pg_namespace WHERE starts_with(nspname::text, 'pg_temp_'))`;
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
interface LinkSource extends Pick<Source, 'rows' | 'version'> {
  readonly owner: string;
  readonly verbs: string;
  readonly targets?: string;
  readonly tree?: string;
}

function links({ owner, verbs, targets = "''", tree, rows, version }: LinkSource): Source {
  return {
    kind: 'link',
    columns: `${owner}, ${verbs}, ${targets}, ${tree ? digest(tree) : 'NULL'}`,
    rows,
    version,
  };
}

const USER_ROUTINES = `pg_proc p WHERE p.oid ${USER} AND ${lastingSchema('pronamespace')}`;
/** Leaves out the array types and row types of temp tables, which are in the temp schema too. */
const USER_TYPES = `pg_type WHERE oid ${USER} AND ${lastingSchema('typnamespace')}`;

const OBJECTS: readonly Source[] = [
  {
    kind: 'relation',
    columns: 'oid, relname, relkind, relpersistence',
    rows: "pg_class WHERE relkind IN ('r', 'p', 'v', 'm', 'f', 'S') AND relpersistence <> 't'",
    // Not xmin, which TRUNCATE and REFRESH change.
    version: 'oid, relname, relkind, relpersistence',
  },
  { kind: 'routine', columns: 'oid, proname, provolatile', rows: `pg_proc WHERE oid < ${FIRST_USER_OID}` },
  {
    kind: 'routine',
    columns: `p.oid, proname, provolatile, (SELECT lanname FROM pg_language l WHERE l.oid = prolang),
      coalesce(probin, CASE WHEN octet_length(prosrc) <= ${MAX_BODY_BYTES} THEN prosrc END), proconfig,
      pronargs - pronargdefaults <= 1 AND (SELECT typtype IN ('c', 'd', 'p') FROM pg_type t WHERE t.oid = proargtypes[0]),
      proisstrict, proparallel`,
    rows: USER_ROUTINES,
    version: 'oid, xmin',
  },
  { kind: 'type', columns: 'oid, typname', rows: USER_TYPES, version: 'oid, xmin' },
  { kind: 'operator', columns: 'oprcode::oid, oprname', rows: `pg_operator WHERE oid < ${FIRST_USER_OID}` },
  {
    kind: 'operator',
    columns: 'oprcode::oid, oprname',
    rows: `pg_operator WHERE oid ${USER} AND oprcode::oid <> 0 AND ${lastingSchema('oprnamespace')}`,
    version: 'oid, xmin',
  },
  {
    kind: 'transition',
    columns: 'oid, name',
    rows: `pg_trigger, unnest(ARRAY[tgoldtable, tgnewtable]) name
      WHERE coalesce(tgoldtable, tgnewtable) IS NOT NULL AND name IS NOT NULL AND ${lastingRelation('tgrelid')}`,
    version: 'oid, name',
  },
  {
    kind: 'cached',
    columns: 'seqrelid',
    rows: `pg_sequence WHERE seqcache > 1 AND ${lastingRelation('seqrelid')}`,
    version: 'seqrelid',
  },
];

/** What a foreign key's action does to the referencing table. */
function keyAction(action: string, cascade: string): string {
  return `CASE ${action} WHEN 'c' THEN '${cascade}#' || conrelid WHEN 'n' THEN 'update#' || conrelid
    WHEN 'd' THEN format('update#%1$s defaults#%1$s', conrelid) ELSE '' END`;
}

const RELATION_LINKS: readonly Source[] = [
  links({
    owner: 'tgrelid',
    // The bits are TRIGGER_TYPE_* in pg_trigger.h.
    verbs: `concat_ws(' ', CASE WHEN tgtype & 4 > 0 THEN 'insert' END, CASE WHEN tgtype & 8 > 0 THEN 'delete' END,
      CASE WHEN tgtype & 16 > 0 THEN 'update' END, CASE WHEN tgtype & 32 > 0 THEN 'truncate' END)`,
    // The built-in trigger functions only check or fill in rows. Foreign keys are followed below.
    targets: `CASE WHEN tgfoid ${USER} THEN 'call#' || tgfoid ELSE '' END`,
    tree: `'${CONDITION_NODE}' || tgqual::text || '}'`,
    rows: `pg_trigger WHERE (tgfoid ${USER} OR tgqual IS NOT NULL) AND ${lastingRelation('tgrelid')}`,
    version: 'oid, xmin',
  }),
  links({
    owner: 'confrelid',
    verbs: 'verb',
    targets: `CASE verb WHEN 'update' THEN ${keyAction('confupdtype', 'update')}
      WHEN 'delete' THEN ${keyAction('confdeltype', 'delete')} ELSE 'truncate#' || conrelid END`,
    rows: `pg_constraint, unnest(ARRAY['update', 'delete', 'truncate']) verb WHERE contype = 'f' AND ${lastingRelation('conrelid')}`,
    version: 'oid, xmin',
  }),
  links({
    owner: 'inhparent',
    verbs: 'verb',
    // An UPDATE can move a row from one partition to another.
    targets: "format(CASE verb WHEN 'update' THEN 'insert#%1$s delete#%1$s' ELSE 'same#%1$s' END, inhrelid)",
    rows: `pg_inherits JOIN pg_class c ON c.oid = inhrelid, unnest(ARRAY['select ${ANY_WRITE}', 'update']) verb
      WHERE relkind IN ('r', 'p', 'f') AND relpersistence <> 't'`,
    version: 'inhrelid, inhparent',
  }),
  links({
    owner: 'ev_class',
    // Writing to a view writes to the relations under it. A materialized view's query does not run.
    verbs: `CASE ev_type WHEN '1' THEN 'select ${ANY_WRITE} defaults' WHEN '2' THEN 'update' WHEN '3' THEN 'insert' ELSE 'delete' END`,
    targets: "CASE ev_type WHEN '1' THEN 'same' ELSE '' END",
    tree: 'concat(ev_qual, ev_action)',
    rows: `pg_rewrite r JOIN pg_class c ON c.oid = ev_class WHERE ev_class ${USER} AND relkind <> 'm' AND relpersistence <> 't'`,
    version: 'r.oid, r.xmin',
  }),
  links({
    owner: 'polrelid',
    verbs: "CASE polcmd WHEN 'a' THEN 'insert' WHEN 'd' THEN 'delete' ELSE 'select' END",
    tree: `concat('${CONDITION_NODE}', polqual, polwithcheck, '}')`,
    rows: `pg_policy WHERE ${lastingRelation('polrelid')}`,
    version: 'oid, xmin',
  }),
  links({
    owner: 'adrelid',
    verbs: `(SELECT CASE attgenerated WHEN '' THEN 'defaults' WHEN 's' THEN 'insert update' ELSE 'select' END
      FROM pg_attribute WHERE attrelid = adrelid AND attnum = adnum)`,
    tree: 'adbin',
    rows: `pg_attrdef WHERE ${lastingRelation('adrelid')}`,
    version: 'oid, xmin',
  }),
  links({
    // An identity column has no stored default, only a sequence that is part of it.
    owner: 'refobjid',
    verbs: "'defaults'",
    targets: "'call#' || 'nextval(regclass)'::regprocedure::oid",
    rows: `pg_sequence JOIN pg_depend ON classid = 'pg_class'::regclass AND objid = seqrelid AND objsubid = 0
      WHERE deptype = 'i' AND ${lastingRelation('seqrelid')}`,
    version: 'seqrelid, refobjid',
  }),
  links({
    owner: 'conrelid',
    verbs: "'insert update'",
    tree: 'conbin',
    rows: `pg_constraint WHERE contype = 'c' AND ${lastingRelation('conrelid')}`,
    version: 'oid, xmin',
  }),
  links({
    owner: 'indrelid',
    verbs: "'insert update'",
    tree: 'concat(indexprs, indpred)',
    rows: `pg_index WHERE (indexprs IS NOT NULL OR indpred IS NOT NULL) AND ${lastingRelation('indrelid')}`,
    version: 'indexrelid',
  }),
  links({
    // A partition key is computed to route a row, and again to check one put straight into a partition.
    owner: 'coalesce(inhrelid, partrelid)',
    verbs: "'insert update'",
    tree: 'partexprs',
    rows: `pg_partitioned_table LEFT JOIN pg_inherits ON inhparent = partrelid
      WHERE partexprs IS NOT NULL AND ${lastingRelation('partrelid')}`,
    version: 'partrelid, inhrelid',
  }),
];

/** pg_depend has only the columns of user-defined types, and so is far quicker to read than pg_attribute. */
const COLUMN_TYPES = `pg_depend JOIN pg_class c ON c.oid = objid
  WHERE refclassid = 'pg_type'::regclass AND refobjid ${USER} AND classid = 'pg_class'::regclass AND objsubid > 0
  AND relpersistence <> 't'`;

/** Code that comes with a type is charged to whatever handles that type, or if it is built in, to all. */
function typeCode(type: string, routine: string, rows: string, version: string): Source {
  const verbs = `CASE WHEN ${type} ${USER} THEN 'value' ELSE 'ambient' END`;
  return links({
    owner: `CASE WHEN ${type} ${USER} THEN ${type} ELSE 0 END`,
    verbs,
    targets: `'call#' || ${routine}::oid`,
    rows,
    version,
  });
}

const TYPE_LINKS: readonly Source[] = [
  links({
    owner: "CASE verbs WHEN 'value coerce' THEN reltype ELSE c.oid END",
    verbs: 'verbs',
    targets: "use || '#' || refobjid",
    rows: `(VALUES ('select', 'value'), ('select', 'load'), ('insert update', 'coerce'), ('defaults', 'preset'), ('value coerce', 'same')) v (verbs, use),
      ${COLUMN_TYPES}`,
    version: 'objid, refobjid',
  }),
  links({
    // A whole row is a value of the table's own type, which matters only if that can be cast.
    owner: 'typrelid',
    verbs: "'select'",
    targets: "'value#' || castsource",
    rows: `pg_cast k JOIN pg_type t ON t.oid = castsource WHERE k.oid ${USER} AND typrelid <> 0`,
    version: 'k.oid',
  }),
  links({
    owner: 'oid',
    verbs: "'value coerce load'",
    targets: "'same#' || greatest(typelem, typbasetype)",
    rows: `${USER_TYPES} AND greatest(typelem, typbasetype) ${USER}`,
  }),
  links({
    owner: 'type',
    verbs: "'value coerce'",
    targets: "format('same#%s same#%s call#%s', rngsubtype, rngtypid, rngsubdiff::oid)",
    rows: `pg_range, unnest(ARRAY[rngtypid, rngmultitypid]) type WHERE rngtypid ${USER}`,
  }),
  links({
    owner: 'oid',
    verbs: "'preset'",
    tree: 'typdefaultbin',
    rows: `${USER_TYPES} AND typdefaultbin IS NOT NULL`,
  }),
  links({
    owner: 'contypid',
    verbs: "'coerce'",
    tree: 'conbin',
    rows: `pg_constraint WHERE contypid ${USER} AND ${lastingSchema('connamespace')}`,
    version: 'oid, xmin',
  }),
  typeCode(
    'type',
    'castfunc',
    `pg_cast, unnest(ARRAY[castsource, casttarget]) type WHERE oid ${USER} AND castfunc <> 0
      AND (type ${USER} OR greatest(castsource, casttarget) < ${FIRST_USER_OID})`,
    'oid, xmin',
  ),
  typeCode(
    'amproclefttype',
    'amproc',
    // Index support functions in C are left out, for extensions declare them volatile out of habit.
    `pg_amproc a JOIN pg_proc p ON p.oid = amproc JOIN pg_language l ON l.oid = prolang
      WHERE a.oid ${USER} AND lanname NOT IN ('c', 'internal')`,
    'a.oid',
  ),
];

/** Libraries that are loaded without a call by name: for a type's input and output, an index, a foreign table. */
const LIBRARY_LINKS: readonly Source[] = [
  links({
    owner: 'oid',
    verbs: "'load'",
    targets: "'load#' || typinput::oid",
    rows: `${USER_TYPES} AND typinput::oid ${USER}`,
  }),
  links({
    owner: 'indrelid',
    verbs: "'select'",
    targets: "(SELECT 'load#' || max(amproc::oid) FROM pg_amproc WHERE amprocfamily = opcfamily)",
    rows: `pg_depend JOIN pg_index ON indexrelid = objid JOIN pg_opclass o ON o.oid = refobjid
      WHERE refclassid = 'pg_opclass'::regclass AND refobjid ${USER} AND classid = 'pg_class'::regclass
      AND ${lastingRelation('indrelid')}`,
    version: 'objid, refobjid',
  }),
  links({
    owner: 'ftrelid',
    verbs: "'select'",
    targets: "'load#' || fdwhandler",
    rows: 'pg_foreign_table JOIN pg_foreign_server s ON s.oid = ftserver JOIN pg_foreign_data_wrapper w ON w.oid = srvfdw',
  }),
];

const ROUTINE_LINKS: readonly Source[] = [
  links({
    owner: 'oid',
    verbs: "'call'",
    targets: `(SELECT coalesce(string_agg('coerce#' || type, ' '), '')
      FROM unnest(coalesce(proallargtypes, proargtypes::oid[]) || prorettype) type WHERE type ${USER})`,
    tree: 'concat(proargdefaults, prosqlbody)',
    rows: USER_ROUTINES,
  }),
  links({
    owner: 'aggfnoid::oid',
    verbs: "'call'",
    // C functions that keep their state as type internal are likewise volatile only by default.
    targets: `(SELECT coalesce(string_agg('call#' || p.oid, ' '), '') FROM pg_proc p
      WHERE p.oid = ANY (ARRAY[aggtransfn, aggfinalfn, aggcombinefn, aggmtransfn, aggminvtransfn, aggmfinalfn]::oid[])
      AND NOT 'internal'::regtype::oid = ANY (proargtypes))`,
    rows: `pg_aggregate a WHERE aggfnoid::oid ${USER}`,
    version: 'aggfnoid::oid, xmin',
  }),
  links({
    owner: '0',
    verbs: "'fire'",
    targets: "'call#' || evtfoid",
    rows: "pg_event_trigger WHERE evtevent <> 'login' AND evtenabled <> 'D'",
    version: 'oid, xmin',
  }),
];

export const SOURCES: readonly Source[] = [
  ...OBJECTS,
  ...RELATION_LINKS,
  ...TYPE_LINKS,
  ...LIBRARY_LINKS,
  ...ROUTINE_LINKS,
];
