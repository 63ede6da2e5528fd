/**
 * A server lists no custom settings, so a probe finds only those that it asks for by name. For code that could
 * not be followed, it asks for every name that any function sets. Most were collected after an earlier probe;
 * the probe itself searches the functions that are newer, temporary ones included.
 */

import type { RunLookup } from '../sql/catalog-queries.js';
import { FIRST_USER_OID } from '../sql/oid.js';
import { literal } from './apply.js';

const MAX_NAMES = 1_000;
const IS_USER_OID = `OPERATOR(pg_catalog.>=) ${FIRST_USER_OID}::pg_catalog.oid`;
const SETS_CUSTOM_NAME = String.raw`(?:set_config"?\s*\(\s*e?[\\']+|\mset\s+(?:session\s+)?"?)(\w+(?:"?\."?\w+)+)`;

export interface CustomNames {
  readonly names: readonly string[];
  /** Functions that were written by this transaction or a later one have not been searched. */
  readonly horizon: string | undefined;
}

export const NO_CUSTOM_NAMES: CustomNames = { names: [], horizon: undefined };

export function hex(expression: string): string {
  return `pg_catalog.encode(pg_catalog.convert_to(${expression}, pg_catalog.getdatabaseencoding()), 'hex')`;
}

export function unhex(value: string | null | undefined): string {
  return Buffer.from(value ?? '', 'hex').toString('latin1');
}

/** A query with one column, `n`. It passes over BEGIN ATOMIC bodies: to print one locks the tables it reads. */
export function searchFunctions(horizon: string | undefined): string {
  return search('pg_catalog.pg_proc', 'prosrc', `oid ${IS_USER_OID}`, horizon);
}

/** The same for a user who may not read pg_proc. Every function depends on its schema, and an aggregate has no text. */
export function searchDefinitions(horizon: string | undefined): string {
  const isFunction = `(pg_catalog.pg_identify_object(classid, objid, 0)).type OPERATOR(pg_catalog.<>) 'aggregate'`;
  return search(
    'pg_catalog.pg_depend',
    `CASE WHEN ${isFunction} THEN pg_catalog.pg_get_functiondef(objid) END`,
    `classid OPERATOR(pg_catalog.=) 1255::pg_catalog.oid AND objid ${IS_USER_OID} ` +
      'AND refclassid OPERATOR(pg_catalog.=) 2615::pg_catalog.oid',
    horizon,
  );
}

function search(table: string, text: string, condition: string, horizon: string | undefined): string {
  const recent = `pg_catalog.age(xmin) OPERATOR(pg_catalog.<=) pg_catalog.age(${literal(horizon ?? '')}::pg_catalog.xid)`;
  return (
    `SELECT DISTINCT pg_catalog.replace(m[1], '"', '') AS n ` +
    `FROM ${table}, pg_catalog.regexp_matches(${text}, ${literal(SETS_CUSTOM_NAME)}, 'gi') m ` +
    `WHERE ${condition} ${horizon ? `AND ${recent}` : ''} LIMIT ${MAX_NAMES}`
  );
}

export async function collectCustomNames(run: RunLookup, by = searchFunctions): Promise<CustomNames> {
  const [first, ...rows] = await run([
    'SELECT pg_catalog.xid(pg_catalog.pg_snapshot_xmin(pg_catalog.pg_current_snapshot()))',
    `SELECT ${hex('n')} FROM (${by(undefined)}) found`,
  ]);
  return { names: rows.map(([name]) => unhex(name)), horizon: first?.[0] ?? undefined };
}
