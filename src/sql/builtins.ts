/** What is known of code that has no readable body: the server's own, and some of contrib's. */

import { Effect, type Effects } from './analysis.js';
import type { Footprint, RelationVerb } from './footprint.js';
import { foldName, isTransactionSetting } from './setting-names.js';

export type Volatility = 'immutable' | 'stable' | 'volatile';

/** An argument at a call site. A boolean constant is the text 'true' or 'false'. */
export type Argument =
  | { readonly kind: 'constant'; readonly text: string }
  | { readonly kind: 'parameter'; readonly position: number }
  | { readonly kind: 'computed' };

export const COMPUTED: Argument = { kind: 'computed' };

/** Arguments are fetched on demand, because looking at a literal makes it part of the cache key. */
export interface CallSite {
  readonly argumentCount: number;
  argument(position: number): Argument;
  /** Adds what the given SQL does. */
  run(sql: string): void;
}

const EFFECTS: readonly (readonly [RegExp, Effects])[] = [
  [/^pg_(?:try_)?advisory_(?:lock|unlock)(?:_shared|_all)?$/, Effect.AdvisoryLocks],
  [/^(?:nextval|setval)$/, Effect.SequenceWrite | Effect.Write],
  [/^(?:setseed|pg_replication_origin_session_setup)$/, Effect.Indelible],
  [/^(?:pg_notify|pg_logical_emit_message|lowrite)$/, Effect.Write],
  [/^lo_(?:creat|create|from_bytea|import|put|truncate|truncate64|unlink)$/, Effect.Write],
];

/** They read whatever relation or cursor their argument names. */
const READS_ANYTHING = /^(?:table|schema|database|cursor)_to_xml/;
/** Their first argument is a query. */
const RUNS_QUERY = /^(?:query_to_xml(?:schema|_and_xmlschema)?|ts_stat)$/;

const HARMLESS_VOLATILE =
  /^(?:random(?:_normal)?|array_(?:sample|shuffle)|gen_random_uuid|uuidv[47]|clock_timestamp|timeofday|pg_sleep(?:_for|_until)?|bernoulli|system)$/;

/** Functions that are not immutable and report on the server are tied to a backend, bar the listed ones. */
const REPORTS_ON_SERVER =
  /^(?:pg_|txid_|inet_(?:client|server)_|mxid_age$|current_query$|statement_timestamp$)/;
const SAME_ON_EVERY_BACKEND =
  /^pg_(?:typeof|column_(?:size|compression|is_updatable)|relation_is_updatable|has_role|\w+_is_visible|collation_for|client_encoding|(?:char_to_encoding|encoding_to_char)|input_\w+|options_to_table|(?:describe|identify)_object|partition_\w+|basetype|index\w*_has_property|timezone_\w+|get_(?:\w*def|expr|function_\w+|userbyid|serial_sequence|keywords|acl))$/;

/** Settings that read otherwise in a lane or on a standby. */
const DIFFERS_BY_ROUTE: readonly string[] = ['in_hot_standby', 'lock_timeout'];

/** The system views that only present catalogs. The rest show the state of one server or backend. */
const CATALOG_VIEW = /^pg_(?:tables|views|matviews|indexes|rules|policies|roles|user|group|timezone_names)$/;

const HARMLESS_CONTRIB =
  /^(?:uuid_generate_v(?:1|1mc|4)|gen_(?:salt|random_bytes|random_uuid)|pgp_(?:sym|pub)_encrypt(?:_bytea)?|moddatetime|insert_username|normal_rand|system_(?:rows|time))$/;
/** Declared stable, yet they run the query they are given. */
const CONTRIB_RUNNING_QUERIES = /^(?:crosstab\d?|connectby|xpath_table)$/;

/** Whether the effects of this built-in function are for `noteCall` to tell. */
export function dependsOnArguments(name: string): boolean {
  return (
    name === 'set_config' || name === 'current_setting' || name === 'ts_rewrite' || RUNS_QUERY.test(name)
  );
}

/** Whether the name is known to be built in without a look at the catalog. */
export function isListedBuiltin(name: string): boolean {
  return (
    dependsOnArguments(name) ||
    HARMLESS_VOLATILE.test(name) ||
    /^(?:currval|lastval)$/.test(name) ||
    EFFECTS.some(([names]) => names.test(name))
  );
}

export function noteCall(name: string, site: CallSite, footprint: Footprint): void {
  if (name === 'set_config') {
    const setting = site.argument(0);
    const local = isTrue(site.argument(2));
    if (setting.kind !== 'parameter' || local) {
      footprint.sets(settingName(setting), local);
      footprint.computesSettingName ||= !local && setting.kind !== 'constant';
    } else {
      footprint.does(Effect.Settings | Effect.ParseContext).settingNameParameters.add(setting.position);
    }
  } else if (name === 'current_setting') {
    const setting = settingName(site.argument(0));
    if (setting === undefined || isTransactionSetting(setting) || DIFFERS_BY_ROUTE.includes(setting))
      footprint.does(0);
  } else if (RUNS_QUERY.test(name) || (name === 'ts_rewrite' && site.argumentCount !== 3)) {
    const query = site.argument(name === 'ts_rewrite' ? 1 : 0);
    if (query.kind === 'constant') site.run(query.text);
    else footprint.doesAnything();
    footprint.runsUserCode();
  }
}

export function settingName(argument: Argument): string | undefined {
  return argument.kind === 'constant' ? foldName(argument.text) : undefined;
}

export function isTrue(argument: Argument): boolean {
  return argument.kind === 'constant' && /^(?:t|true|on|y|yes|1)$/i.test(argument.text);
}

export function noteBuiltinFunction(name: string, volatility: Volatility, footprint: Footprint): void {
  if (volatility === 'immutable' || HARMLESS_VOLATILE.test(name) || dependsOnArguments(name)) return;
  const listed = EFFECTS.find(([names]) => names.test(name));
  if (listed) footprint.does(listed[1]);
  else if (name === 'currval' || name === 'lastval') footprint.readsSequence();
  else if (READS_ANYTHING.test(name)) footprint.doesAnything();
  else if (volatility === 'volatile' || (REPORTS_ON_SERVER.test(name) && !SAME_ON_EVERY_BACKEND.test(name))) {
    footprint.does(0);
  }
  if (name === 'pg_prepared_statement') footprint.listsPrepared = true;
}

/**
 * A C function of an extension is taken at its word. An immutable one even counts as built in: names
 * resolve to all their overloads, so otherwise citext would take that rank from every use of `=`.
 */
export function noteCompiledFunction(name: string, volatility: Volatility, footprint: Footprint): void {
  if (/^dblink_connect(?:_u)?$/.test(name)) footprint.does(Effect.Indelible);
  if (CONTRIB_RUNNING_QUERIES.test(name) || (volatility === 'volatile' && !HARMLESS_CONTRIB.test(name))) {
    footprint.doesAnything();
  } else if (volatility !== 'immutable') {
    footprint.runsUserCode();
  }
}

export function noteSystemRelation(
  name: string,
  isView: boolean,
  verb: RelationVerb,
  footprint: Footprint,
): void {
  if (verb !== 'select') {
    if (name === 'pg_settings') footprint.sets(undefined, false);
    else footprint.does(Effect.Ddl);
  }
  if (isView && name.startsWith('pg_') && !CATALOG_VIEW.test(name)) footprint.does(0);
  if (name === 'pg_prepared_statements') footprint.listsPrepared = true;
}
