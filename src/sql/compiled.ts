/** What is known of extensions' C functions, which have no body to read. */

import { Effect } from './analysis.js';
import { leavesState, type Volatility } from './builtins.js';
import type { Footprint } from './footprint.js';

export interface CompiledFunction {
  readonly name: string;
  readonly volatility: Volatility;
  /** By its base name. Undefined for LANGUAGE internal, which is another name for a built-in function. */
  readonly library: string | undefined;
  /** PARALLEL SAFE, which in PostgreSQL's terms uses no state that is local to the backend. */
  readonly parallelSafe: boolean;
  /** Operators are followed by name alone, so that any `=` reaches all the functions behind one. */
  readonly isOperator: boolean;
}

/** Their volatile functions keep nothing in the backend, but for settings and what `leavesState` names. */
const STATELESS_LIBRARIES = new Set(
  // PostgreSQL's contrib, and then others.
  `_int adminpack amcheck autoinc bloom btree_gin btree_gist citext cube dblink dict_int dict_xsyn earthdistance
  file_fdw fuzzystrmatch hstore insert_username isn lo ltree moddatetime old_snapshot pageinspect pg_buffercache
  pg_freespacemap pg_logicalinspect pg_prewarm pg_stat_statements pg_surgery pg_trgm pg_visibility pg_walinspect
  pgcrypto pgrowlocks pgstattuple pgxml plpgsql postgres_fdw refint seg sslinfo tablefunc tcn tsm_system_rows
  tsm_system_time unaccent uuid-ossp
  address_standardizer citus pg_cron pg_graphql pg_hashids pg_idkit pg_jsonschema pg_net pg_repack pg_uuidv7 pgaudit
  pgroonga pgrouting pgsodium pgx_ulid postgis postgis_raster postgis_sfcgal postgis_topology rum supabase_vault
  temporal_tables timescaledb ulid vector`.split(/\s+/),
);

/** To have loaded one of these shows in no setting. */
const WITHOUT_SETTINGS =
  /^(?:_int|btree_gi(?:n|st)|citext|cube|earthdistance|fuzzystrmatch|hstore|ltree|seg|unaccent|uuid-ossp)$/;

/** Volatile, yet they have no effect at all. */
const HARMLESS =
  /^(?:uuid_generate_v(?:1|1mc|4|7)|gen_(?:salt|random_bytes|random_uuid)|pgp_(?:sym|pub)_encrypt(?:_bytea)?|moddatetime|insert_username|normal_rand|system_(?:rows|time))$/;
/** Declared stable, yet they run the query they are given. */
const RUNS_QUERY = /^(?:crosstab\d?|connectby|xpath_table)$/;

/** Some libraries have a version in their name. The server's regular expressions share this syntax. */
export const AROUND_LIBRARY_NAME: RegExp =
  /^.*\/(?:lib(?=pgrouting))?|(?:-\d[\d.]*)?(?:\.so|\.dylib|\.dll)?$/g;

/** `path` is pg_proc.probin, or the argument of LOAD. */
export function libraryName(path: string): string {
  return path.replace(AROUND_LIBRARY_NAME, '');
}

/** The untrusted variant of a language shares its library. */
export function libraryOfLanguage(language: string): string {
  return language.replace(/^(plperl|pltcl|plpython3)u$/, '$1');
}

export function noteLibrary(library: string | undefined, footprint: Footprint): void {
  if (library !== undefined && !WITHOUT_SETTINGS.test(library)) footprint.traces.loads(library);
}

/**
 * One that is not volatile is taken at its word. An immutable one even counts as built in: names resolve
 * to all their overloads, so otherwise citext would take that rank from every use of `=`.
 */
export function noteCompiledFunction(compiled: CompiledFunction, footprint: Footprint): void {
  const { name, volatility, library } = compiled;
  // Any `=` reaches these, with their casts. A call by name, a column or an index tells of the library instead.
  if (volatility === 'immutable') return;
  noteLibrary(library, footprint);
  footprint.runsUserCode().mutable = true;
  if (RUNS_QUERY.test(name)) footprint.doesAnything().runsComputedSql = true;
  if (volatility === 'stable' || HARMLESS.test(name)) return;

  if (library === 'pg_trgm' && name === 'set_limit') footprint.sets('pg_trgm.similarity_threshold', false);
  else footprint.doesAnything();
  // It lists the connections that any use of a foreign table has left open.
  if (name === 'postgres_fdw_get_connections') footprint.traces.mark('seesLibraries');
  if (leavesState(name) || !isStateless(compiled)) footprint.does(Effect.Indelible);
}

function isStateless({ library, parallelSafe, isOperator }: CompiledFunction): boolean {
  return library === undefined || STATELESS_LIBRARIES.has(library) || parallelSafe || isOperator;
}
