/** What is known of code that has no readable body: the server's own, and some of contrib's. */

import { Effect, type Effects } from './analysis.js';
import type { Footprint, RelationVerb } from './footprint.js';
import { foldName, isTransactionSetting } from './setting-names.js';
import type { SettingName } from './trace-set.js';

export type Volatility = 'immutable' | 'stable' | 'volatile';

/** An argument at a call site. A boolean constant is the text 'true' or 'false'. */
export type Argument =
  | { readonly kind: 'constant'; readonly text: string }
  | { readonly kind: 'parameter'; readonly position: number }
  | { readonly kind: 'null' | 'computed' };

export const COMPUTED: Argument = { kind: 'computed' };

/** Arguments are fetched on demand, because looking at a literal makes it part of the cache key. */
export interface CallSite {
  readonly argumentCount: number;
  /** Whether the call is the x of NULLIF(x, '') or COALESCE(x, ''). */
  readonly emptyIsNull: boolean;
  argument(position: number): Argument;
  /** Whether the argument is a string constant, which this tells without looking at it. */
  isString(position: number): boolean;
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

/** Names resolve to all their overloads, so counting these would make every use of `=` or `||` mutable. */
const STABLE_OPERATOR = /_(?:eq|ne|lt|le|gt|ge|pl|mi)_|^(?:anytextcat|textanycat|ts_match_t[tq])$/;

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
  return /^(?:set_config|current_setting|current_schemas|ts_rewrite)$/.test(name) || RUNS_QUERY.test(name);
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
    noteSetConfig(site, footprint);
  } else if (name === 'current_setting') {
    const setting = nameIn(site.argument(0));
    footprint.readsSetting(setting, !(site.emptyIsNull && isTrue(site.argument(1))));
    if (typeof setting !== 'string' || isTransactionSetting(setting) || DIFFERS_BY_ROUTE.includes(setting))
      footprint.does(0);
  } else if (name === 'current_schemas') {
    const implicit = site.argument(0);
    footprint.mutable = true;
    if (implicit.kind !== 'constant' || !/^(?:f|false)$/i.test(implicit.text))
      footprint.does(0).traces.mark('seesTempSchema');
  } else if (RUNS_QUERY.test(name) || (name === 'ts_rewrite' && site.argumentCount !== 3)) {
    const query = site.argument(name === 'ts_rewrite' ? 1 : 0);
    if (query.kind === 'constant') site.run(query.text);
    else footprint.doesAnything();
    footprint.runsUserCode();
  }
}

function noteSetConfig(site: CallSite, footprint: Footprint): void {
  const { traces } = footprint;
  const name = nameIn(site.argument(0));
  const local = isTrue(site.argument(2));
  if (typeof name !== 'number') footprint.sets(name, local);
  else if (local) footprint.sets(undefined, true);
  else footprint.does(Effect.Settings | Effect.ParseContext).settingNameParameters.add(name);
  footprint.computesSettingName ||= !local && name === undefined;
  footprint.mutable = true;
  traces.defines(name);

  if (site.isString(1)) return;
  const value = site.argument(1);
  if (value.kind === 'null') {
    footprint.resetsSettings = true;
    traces.seesReset(name);
  } else {
    traces.resetsIfNull({ name, parameter: value.kind === 'parameter' ? value.position : undefined });
  }
}

export function nameIn(argument: Argument): SettingName {
  if (argument.kind === 'parameter') return argument.position;
  return argument.kind === 'constant' ? foldName(argument.text) : undefined;
}

export function isTrue(argument: Argument): boolean {
  return argument.kind === 'constant' && /^(?:t|true|on|y|yes|1)$/i.test(argument.text);
}

export function noteBuiltinFunction(name: string, volatility: Volatility, footprint: Footprint): void {
  footprint.mutable ||= volatility !== 'immutable' && !STABLE_OPERATOR.test(name);
  if (volatility === 'immutable' || HARMLESS_VOLATILE.test(name) || dependsOnArguments(name)) return;
  const listed = EFFECTS.find(([names]) => names.test(name));
  if (listed) footprint.does(listed[1]);
  else if (name === 'currval' || name === 'lastval') footprint.readsSequence();
  else if (READS_ANYTHING.test(name)) footprint.doesAnything();
  else if (volatility === 'volatile' || (REPORTS_ON_SERVER.test(name) && !SAME_ON_EVERY_BACKEND.test(name))) {
    footprint.does(0);
  }
  if (name === 'pg_prepared_statement') footprint.listsPrepared = true;
  else if (name === 'setval') footprint.traces.mark('setsSequence');
  else if (name === 'pg_show_all_settings') footprint.traces.mark('seesLibraries', 'resetsAnyName');
  else if (/^pg_(?:my|is_other)_temp_schema$/.test(name)) footprint.traces.mark('seesTempSchema');
}

/**
 * A C function of an extension is taken at its word. An immutable one even counts as built in: names
 * resolve to all their overloads, so otherwise citext would take that rank from every use of `=`.
 */
export function noteCompiledFunction(name: string, volatility: Volatility, footprint: Footprint): void {
  footprint.mutable ||= volatility !== 'immutable';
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
  if (name === 'pg_settings') footprint.traces.mark('seesLibraries', 'resetsAnyName');
}
