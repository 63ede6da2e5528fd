/** What can be told of code that cannot be parsed: dynamic SQL, other languages, text with errors. */

import { Effect } from './analysis.js';
import type { Footprint } from './footprint.js';
import { foldName } from './setting-names.js';

/** The quotes may be doubled or escaped, for the call may itself be inside a string. */
const SET_CONFIG = /\bset_config"?\s*\(\s*e?(?:[\\']+|\$\w*\$)([\w.\x80-\xff]+)[\\'$]/gi;
/** Only where a statement can start, which leaves out UPDATE's SET. */
const SET = /(?:^|[;'"`$]|\b(?:begin|then|else|loop)\s)\s*(?:re)?set\s+(?:session\s+)?([\w."\x80-\xff]+)/gi;
const CURRENT_SETTING = /\bcurrent_setting"?\s*\((?:\s*e?[\\']+([\w.\x80-\xff]+)[\\']+\s*[,):])?/gi;
const SHOW = /(?:^|[;'"`$])\s*show\s+([\w."\x80-\xff]+)/gi;
const SET_LOCAL = /\bset\s+local\s+([\w."\x80-\xff]+)/gi;
const RESET = /(?:^|[;'"`$])\s*reset\s+([\w."\x80-\xff]+)/gi;
const SPECIAL_SET_FORMS = new Map([
  ['authorization', 'session_authorization'],
  ['time', 'timezone'],
  ['names', 'client_encoding'],
  ['schema', 'search_path'],
]);
const NOT_A_SETTING = /^(?:all|local|transaction|characteristics|constraints|xml)$|^\.|\.$|^$/;
const INDELIBLE =
  /\b(?:setseed|dblink_connect(?:_u)?|pg_replication_origin_session_setup)"?\s*\(|(?:^|[;'"$])\s*load\s+['%]/i;
/** Only where a statement can start, so that prose in a long INSERT does not put the picture in doubt. */
const DDL =
  /(?:^|[;\n\r]|\*\/)[ \t]*(?:create|alter|drop|import|commit\s+prepared|do(?!\s+(?:update|nothing)))\b/i;
const SEQUENCE_READ = /\b(?:currval|lastval)"?\s*\(/i;

/** Assumes the worst of `code`, and adds what has to be seen by name to be acted on. */
export function noteEvidence(code: string, footprint: Footprint): Footprint {
  footprint.doesAnything();
  for (const [, written = ''] of [...code.matchAll(SET_CONFIG), ...code.matchAll(SET)]) {
    const name = foldName(written.replaceAll('"', ''));
    if (!NOT_A_SETTING.test(name)) footprint.sets(SPECIAL_SET_FORMS.get(name) ?? name, false);
  }
  noteTraces(code, footprint);
  if (INDELIBLE.test(code)) footprint.does(Effect.Indelible);
  if (SEQUENCE_READ.test(code)) footprint.readsSequence();
  if (/\bpg_prepared_statements\b/i.test(code)) footprint.listsPrepared = true;
  return footprint;
}

function noteTraces(code: string, footprint: Footprint): void {
  const { traces } = footprint;
  for (const [, written] of code.matchAll(CURRENT_SETTING))
    footprint.readsSetting(written && foldName(written), true);
  for (const [, written = ''] of code.matchAll(SHOW))
    footprint.readsSetting(foldName(written.replaceAll('"', '')), true);
  for (const [, written = ''] of code.matchAll(SET_LOCAL))
    traces.defines(foldName(written.replaceAll('"', '')));
  for (const [, written = ''] of code.matchAll(RESET)) {
    const name = foldName(written.replaceAll('"', ''));
    traces.seesReset(name === 'all' ? undefined : name);
  }
  if (/\b(?:pg_settings|pg_show_all_settings|show\s+all)\b/i.test(code)) traces.mark('seesLibraries');
  if (/\breset_val\b/i.test(code)) traces.mark('resetsAnyName');
  if (/\b(?:pg_(?:my|is_other)_temp_schema|current_schemas)\b/i.test(code)) traces.mark('seesTempSchema');
  if (/\bsetval"?\s*\(/i.test(code)) traces.mark('setsSequence');
}

/** As `noteEvidence`, for SQL: all of its text is in view, so DDL would show. */
export function noteUnparsable(sql: string, footprint: Footprint): Footprint {
  if (DDL.test(sql)) footprint.does(Effect.Ddl);
  return noteEvidence(sql, footprint);
}

export function startsAsQuery(sql: string): boolean {
  return /^[\s(]*(?:select|insert|update|delete|with|merge)\b/i.test(sql);
}
