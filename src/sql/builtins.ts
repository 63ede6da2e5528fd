/** What is known of the server's own functions and relations, which have no readable body. */

import { Effect, type Effects } from './analysis.js';
import type { Footprint, RelationVerb } from './footprint.js';
import { foldName, isTransactionSetting } from './setting-names.js';
import type { SettingName } from './trace-set.js';

export type Volatility = 'immutable' | 'stable' | 'volatile';

/** An argument at a call site. A boolean constant is the text 'true' or 'false'. */
export type Argument =
  | { readonly kind: 'constant'; readonly text: string }
  | { readonly kind: 'parameter'; readonly position: number }
  | { readonly kind: 'null' | 'omitted' | 'computed' };

export const COMPUTED: Argument = { kind: 'computed' };

/** Arguments are fetched on demand, because looking at a literal makes it part of the cache key. */
export interface CallSite {
  readonly argumentCount: number;
  /** Whether '' and NULL come to the same where its result is used. */
  readonly emptyIsNull: boolean;
  /** `name` is the parameter's, for a function that can be called with named arguments. */
  argument(position: number, name?: string): Argument;
  /** Whether the argument is a string constant, which this tells without looking at it. */
  isString(position: number): boolean;
  /** Adds what the given SQL does. */
  run(sql: string): void;
}

/** Built in, or of contrib. No statement removes all that they leave in the backend. */
const LEAVES_STATE =
  /^(?:setseed|pg_replication_origin_session_setup|pg_(?:backup_start|start_backup)|dblink_connect(?:_u)?|isn_weak|postgres_fdw_get_connections)$/;
/** Their third argument makes the slot temporary: it ends with the session, or at the session's next error. */
const MAKES_SLOT = /^pg_(?:create|copy)_(?:physical|logical)_replication_slot$/;

/** With `HARMLESS_VOLATILE` and `REPORTS`, these are the volatile functions of 14 to 18. Any other may leave state. */
const EFFECTS: readonly (readonly [RegExp, Effects])[] = [
  [/^pg_(?:try_)?advisory_(?:lock|unlock)(?:_shared|_all)?$/, Effect.AdvisoryLocks],
  [/^(?:nextval|setval)$/, Effect.SequenceWrite | Effect.Write],
  [/^setseed$/, Effect.Indelible],
  [LEAVES_STATE, Effect.Indelible | Effect.External],
  [/^(?:pg_notify|lowrite|pg_import_system_collations|pg_extension_config_dump)$/, Effect.Write],
  [
    /^pg_(?:logical_emit_message|(?:clear|restore)_\w+_stats|replication_origin_(?:create|drop))$/,
    Effect.Write | Effect.External,
  ],
  [/^pg_(?:reload_conf|promote)$/, Effect.Logins | Effect.External],
  [/^lo_(?:creat|create|from_bytea|import|put|truncate|truncate64|unlink)$/, Effect.Write],
  [/^(?:lo_export|brin_(?:de)?summarize_\w+|gin_clean_pending_list|binary_upgrade_\w+)$/, Effect.External],
  [
    /^pg_(?:(?:cancel|terminate)_backend|rotate_logfile(?:_old)?|stop_making_pinned_objects|nextoid|stat_reset\w*|log_\w+)$/,
    Effect.External,
  ],
  [
    /^pg_(?:switch_wal|create_restore_point|backup_stop|stop_backup|wal_replay_(?:pause|resume))$/,
    Effect.External,
  ],
  [
    /^pg_(?:logical_slot_\w+|drop_replication_slot|replication_slot_advance|sync_replication_slots)$/,
    Effect.External,
  ],
  [/^pg_replication_origin_(?:advance|session_reset|xact_\w+)$/, Effect.External],
];

/** They only report, or do what ends with the transaction. */
const REPORTS = new RegExp(
  `^(?:${String.raw`amvalidate current_query currtid2 dsnowball_\w+ txid_status \w+(?:handler|_validator)
    lo_(?:open|close|get|lseek|lseek64|tell|tell64) loread pg_(?:try_)?advisory_xact_\w+ pg_export_snapshot
    pg_(?:control|current|get|is|last|ls|partition|read|show|stat_get|xact)_\w+ pg_\w+_(?:size|actual_version|pids)
    pg_stat_(?:clear_snapshot|file|force_next_flush|have_stats) pg_(?:available_wal_summaries|wal_summary_contents)
    pg_(?:hba_file_rules|ident_file_mappings|isolation_test_session_is_blocked|jit_available|lock_status)
    pg_(?:notification_queue_usage|prepared_xact|sequence_last_value|backup_start_time|config)
    pg_replication_origin_(?:progress|session_is_setup|session_progress)`.replace(/\s+/g, '|')})$`,
);

/** They read whatever relation or cursor their argument names. */
const READS_ANYTHING = /^(?:table|schema|database|cursor)_to_xml/;
/** Their first argument is a query. */
const RUNS_QUERY = /^(?:query_to_xml(?:schema|_and_xmlschema)?|ts_stat)$/;

const HARMLESS_VOLATILE =
  /^(?:random(?:_normal)?|array_(?:sample|shuffle)|gen_random_uuid|uuidv[47]|clock_timestamp|timeofday|pg_sleep(?:_for|_until)?|bernoulli|system)$/;

/** They go by the start of the transaction. */
const READS_CLOCK = /^(?:now|transaction_timestamp|age)$/;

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

/** Whether the effects of this function, unless it is a user's own, are for `noteCall` to tell. */
export function dependsOnArguments(name: string): boolean {
  return (
    /^(?:set_config|current_setting|current_schemas|ts_rewrite|isn_weak)$/.test(name) ||
    RUNS_QUERY.test(name) ||
    makesSlot(name)
  );
}

export function leavesState(name: string): boolean {
  return LEAVES_STATE.test(name);
}

export function makesSlot(name: string): boolean {
  return MAKES_SLOT.test(name);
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
    footprint.mutable = true;
    if (!isFalse(site.argument(0))) footprint.does(0).traces.mark('seesTempSchema');
  } else if (name === 'isn_weak') {
    footprint.does(site.argumentCount > 0 ? Effect.Indelible : 0).traces.loads('isn');
  } else if (makesSlot(name)) {
    const temporary = site.argument(2, 'temporary');
    // By default a copy is as temporary as its source.
    const lasts = isFalse(temporary) || (temporary.kind === 'omitted' && name.startsWith('pg_create'));
    footprint.does(Effect.External | (lasts ? 0 : Effect.Indelible));
  } else if (RUNS_QUERY.test(name) || (name === 'ts_rewrite' && site.argumentCount !== 3)) {
    const query = site.argument(name === 'ts_rewrite' ? 1 : 0);
    if (query.kind === 'constant') site.run(query.text);
    else footprint.doesAnything().runsComputedSql = true;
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

function isFalse(argument: Argument): boolean {
  return argument.kind === 'constant' && /^(?:f|false|off|n|no|0)$/i.test(argument.text);
}

export function noteBuiltinFunction(name: string, volatility: Volatility, footprint: Footprint): void {
  footprint.mutable ||= volatility !== 'immutable' && !STABLE_OPERATOR.test(name);
  footprint.readsClock ||= volatility !== 'immutable' && READS_CLOCK.test(name);
  if (volatility === 'immutable' || HARMLESS_VOLATILE.test(name) || dependsOnArguments(name)) return;
  const listed = EFFECTS.find(([names]) => names.test(name));
  if (listed) footprint.does(listed[1]);
  else if (name === 'currval' || name === 'lastval') footprint.readsSequence();
  else if (READS_ANYTHING.test(name)) footprint.doesAnything();
  else if (volatility === 'volatile' && !REPORTS.test(name)) footprint.doesAnything().does(Effect.Indelible);
  else if (volatility === 'volatile' || (REPORTS_ON_SERVER.test(name) && !SAME_ON_EVERY_BACKEND.test(name))) {
    footprint.does(0);
  }
  if (name === 'pg_prepared_statement') footprint.listsPrepared = true;
  else if (name === 'setval') footprint.traces.mark('setsSequence');
  else if (name === 'pg_show_all_settings') footprint.traces.mark('seesLibraries', 'resetsAnyName');
  else if (/^pg_(?:get_loaded_modules|settings_get_flags)$/.test(name))
    footprint.traces.mark('seesLibraries');
  else if (/^pg_(?:my|is_other)_temp_schema$/.test(name)) footprint.traces.mark('seesTempSchema');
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
  // VACUUM changes these with no transaction, so a replica that has every commit may still be behind.
  if (name === 'pg_class' || name === 'pg_database') footprint.does(0);
  if (name === 'pg_prepared_statements') footprint.listsPrepared = true;
  if (name === 'pg_settings') footprint.traces.mark('seesLibraries', 'resetsAnyName');
}
