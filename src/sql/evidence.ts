/** What can be told of code that cannot be parsed: dynamic SQL, other languages, text with errors. */

import { Effect, type PreparedUse } from './analysis.js';
import { leavesState, makesSlot } from './builtins.js';
import { EVERYTHING } from './catalog-keys.js';
import type { Footprint } from './footprint.js';
import { foldName } from './setting-names.js';

/** Calls beyond so many in one piece of code are not looked into. */
const MAX_CALLS = 1_000;
/** Nor are arguments that take more. */
const MAX_ARGUMENT_BYTES = 1_000;

const CALL = /(?<![\w$\x80-\xff])([a-z_\x80-\xff][\w$\x80-\xff]*)"?\s*\(/gi;
/** The quotes may be doubled or escaped, for the call may itself be inside a string. */
const QUOTE = String.raw`(?:[\\']+|\$\w*\$)`;
const CONSTANT_NAME = new RegExp(
  String.raw`^\s*e?${QUOTE}([\w.\x80-\xff]+)${QUOTE}\s*(?:::\s*\w+\s*)?$`,
  'i',
);
const TRUE = /^[\s\\']*(?:t|true|on)[\s\\']*$/i;
const FALSE_ARGUMENT = /\s*false\s*\)/iy;
/** At a call of current_setting that cannot tell an empty value from none. */
const EMPTY_IS_NULL =
  /(?<=\b(?:nullif|coalesce)\s{0,9}\(\s{0,9})current_setting\s*\([^(),]{1,200},\s*true\s*\)\s*,\s*''\s*\)/iy;
const NULL = /^\s*null\b/i;

/** Where a statement can start, which leaves out most of UPDATE's SETs. */
const START = String.raw`(?:^|[;'"\x60$]|\b(?:begin|then|else|loop)\s)\s*`;
const NAME = String.raw`[\w."\x80-\xff]`;
const SET = new RegExp(
  String.raw`${START}(re)?set\s+(?:(local)\s+|session\s+)?(${NAME}+)(\s*(?:to\s|=)\s*default\b)?`,
  'gi',
);
/** The name runs into a placeholder, or into the end of a string to which more is added. */
const SET_COMPUTED = new RegExp(
  String.raw`(execute\s+(?:format\s*\(\s*)?(?:e|\$\w*)?)?${START}(re)?set\s+(?:(local)\s+|session\s+)?(${NAME}*)` +
    String.raw`(?:[%{]|\$(?!\w*\$)|(?:'+|"|\$\w*\$)\s*(?:\|\||[+,]|\.\s*\$))`,
  'gi',
);
const SHOW = new RegExp(String.raw`${START}show\s+(${NAME}*)(%|\{|'+\s*\|\|)?`, 'gi');
const SPECIAL_SET_FORMS = new Map([
  ['authorization', 'session_authorization'],
  ['time', 'timezone'],
  ['names', 'client_encoding'],
  ['schema', 'search_path'],
]);
const NOT_A_SETTING = /^(?:all|local|transaction|characteristics|constraints|xml)$|^\.|\.$|^$/;
const LOAD = /(?:^|[;'"$])\s*load\s+['%]/i;
/** Only where a statement can start, so that prose in a long INSERT does not invalidate the catalog cache. */
const EXCLUDES_READERS = /\b(?:(?:alter|lock)\s+table|drop\s+(?:table|view|index|schema)|truncate)\b/i;
const DDL =
  /(?:^|[;\n\r]|\*\/)[ \t]*(?:create|alter|drop|import|commit\s+prepared|do(?!\s+(?:update|nothing)))\b/i;
const LOGINS = /(?:^|[;'"$])\s*(?:(?:alter|drop)\s+(?:role|user|group|database)|grant|revoke)\s/i;

/** Where a statement starts, in the text itself or in a string. */
const PREPARED_USE =
  /(^|[;'$])\s*(prepare|execute|deallocate)\s+(?:prepare\s+)?(?:"((?:[^"]|"")+)"|(?!all\b)([\w\x80-\xff][\w$\x80-\xff]*))/gi;

/** The variables that each language keeps for the life of the backend. */
const SHARED_VARIABLES: Readonly<Record<string, RegExp>> = {
  plperl: /[$%]_SHARED\b/,
  plpython3: /\b[GS]D\b/,
  pltcl: /\bGD\b|^[ \t]*global\s/m,
};

/** Assumes the worst of `code`, and adds what has to be seen by name to be acted on. */
export function noteEvidence(code: string, footprint: Footprint, topLevel = false): Footprint {
  footprint.doesAnything().runsComputedSql = true;
  noteCalls(code, footprint);
  noteSets(code, footprint);
  for (const [, before = '', verb = '', quoted, word = ''] of code.matchAll(PREPARED_USE)) {
    footprint.preparedUses.push({
      verb: foldName(verb) as PreparedUse['verb'],
      name: quoted?.replaceAll('""', '"') ?? foldName(word),
      topLevel: topLevel && (before === '' || before === ';'),
    });
  }
  for (const [, written = '', continued] of code.matchAll(SHOW)) {
    const name = settingIn(written);
    if (name === 'all') footprint.traces.mark('seesLibraries');
    else if (continued || name !== '') footprint.readsSetting(continued ? undefined : name, true);
  }
  if (LOAD.test(code)) footprint.does(Effect.Indelible);
  if (LOGINS.test(code)) footprint.does(Effect.Logins);
  if (/\bpg_prepared_statements\b/i.test(code)) footprint.listsPrepared = true;
  if (EXCLUDES_READERS.test(code)) footprint.excludes([EVERYTHING]);
  if (/\bpg_(?:show_all_)?settings\b/i.test(code)) {
    footprint.traces.mark('seesLibraries');
    if (/\b(?:reset_val|source)\b|\*/i.test(code)) footprint.traces.mark('resetsAnyName');
  }
  return footprint;
}

/** As `noteEvidence`, for SQL: all of its text is in view, so DDL would show. */
export function noteUnparsable(sql: string, footprint: Footprint, topLevel = false): Footprint {
  if (DDL.test(sql)) footprint.does(Effect.Ddl);
  return noteEvidence(sql, footprint, topLevel);
}

/** As `noteEvidence`, for a function's body. Its language is given by its library. */
export function noteForeignCode(library: string, body: string, footprint: Footprint): void {
  noteEvidence(body, footprint).does(Effect.Ddl);
  if (SHARED_VARIABLES[library]?.test(body)) footprint.does(Effect.Indelible);
}

export function startsAsQuery(sql: string): boolean {
  return /^[\s(]*(?:select|insert|update|delete|with|merge)\b/i.test(sql);
}

function noteCalls(code: string, footprint: Footprint): void {
  const { traces } = footprint;
  let examined = 0;
  for (const { 0: call, 1: written = '', index } of code.matchAll(CALL)) {
    const name = foldName(written);
    if (name === 'set_config' || name === 'current_setting') {
      const args = examined++ < MAX_CALLS ? argumentsAt(code, index + call.length) : [];
      const setting = CONSTANT_NAME.exec(args[0] ?? '')?.[1];
      if (name === 'current_setting')
        footprint.readsSetting(setting && foldName(setting), !matchesAt(EMPTY_IS_NULL, code, index));
      else
        noteSet(
          setting && foldName(setting),
          TRUE.test(args.at(-1) ?? ''),
          NULL.test(args[1] ?? ''),
          footprint,
        );
    } else if (leavesState(name) || makesSlot(name)) footprint.does(Effect.Indelible);
    else if (name === 'currval' || name === 'lastval') footprint.readsSequence();
    else if (name === 'setval') traces.mark('setsSequence');
    else if (name === 'current_schemas' && matchesAt(FALSE_ARGUMENT, code, index + call.length)) continue;
    else if (/^(?:pg_(?:my|is_other)_temp_schema|current_schemas)$/.test(name)) traces.mark('seesTempSchema');
    else if (footprint.references.size < MAX_CALLS) footprint.refersTo(`mention:${name}`);
  }
}

function matchesAt(sticky: RegExp, code: string, at: number): boolean {
  sticky.lastIndex = at;
  return sticky.test(code);
}

/** Cuts at commas outside parentheses. Quoting is not known, so a string with one of either can mislead it. */
function argumentsAt(code: string, start: number): string[] {
  const args = [''];
  let depth = 0;
  for (const character of code.slice(start, start + MAX_ARGUMENT_BYTES)) {
    if (character === '(') depth++;
    else if (character === ')' && depth-- === 0) break;
    if (character === ',' && depth === 0) args.push('');
    else args[args.length - 1] += character;
  }
  return args;
}

function noteSets(code: string, footprint: Footprint): void {
  for (const [, reset, local, written = '', toDefault] of code.matchAll(SET)) {
    const name = settingIn(written);
    if (reset && name === 'all') footprint.traces.seesReset(undefined);
    if (NOT_A_SETTING.test(name)) continue;
    noteSet(SPECIAL_SET_FORMS.get(name) ?? name, Boolean(local), Boolean(reset || toDefault), footprint);
  }
  const hasSetClauses = /\b(?:update|alter)\b/i.test(code);
  for (const [, executed, reset, local, prefix = ''] of code.matchAll(SET_COMPUTED)) {
    if (hasSetClauses && !executed && !reset && !local && !prefix.includes('.')) continue;
    // RESET leaves nothing to carry to another server.
    noteSet(undefined, Boolean(local || reset), Boolean(reset), footprint);
  }
}

function noteSet(name: string | undefined, local: boolean, reset: boolean, footprint: Footprint): void {
  footprint.sets(name, local).traces.defines(name);
  footprint.computesSettingName ||= name === undefined && !local;
  if (reset) footprint.traces.seesReset(name);
}

function settingIn(written: string): string {
  return foldName(written.replaceAll('"', ''));
}
