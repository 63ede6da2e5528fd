/**
 * Learns a session's facts by asking in SQL.
 *
 * A probe runs under the client's settings, so it names pg_catalog for every relation, function, type and
 * operator, and returns names and values in hex, which no client_encoding alters. It calls the functions
 * behind the system views, which a user can do who may not read the views.
 */

import { Effect, type Effects } from '../sql/analysis.js';
import { foldName, isCustomName, isTransactionSetting } from '../sql/setting-names.js';
import type { Row } from '../wire/backend.js';
import { literal } from './apply.js';
import { type CustomNames, hex, searchDefinitions, searchFunctions, unhex } from './custom-names.js';
import type { DirtyFlags } from './dirty-flags.js';
import { type Origin, portable, withoutOriginalIdentity } from './origin.js';
import { UNREPORTED_CONTEXT } from './parse-context.js';
import type { SessionState } from './session-state.js';
import { IDENTITY_SETTINGS, Settings } from './settings.js';
import { DEFAULT_ISOLATION, isTimeout } from './timeouts.js';

const IS = 'OPERATOR(pg_catalog.=)';

const TEMP_OBJECTS = `pg_catalog.pg_depend WHERE refclassid ${IS} 2615::pg_catalog.oid AND refobjid ${IS} pg_catalog.pg_my_temp_schema()`;

/** Conditions under which a session holds each kind of state. */
const PRESENCE: readonly (readonly [Effects, string])[] = [
  [Effect.TempObjects, TEMP_OBJECTS],
  [Effect.HeldCursors, 'pg_catalog.pg_cursor() WHERE is_holdable'],
  [Effect.SqlPrepared, 'pg_catalog.pg_prepared_statement() WHERE from_sql'],
  [Effect.Listen, 'pg_catalog.pg_listening_channels()'],
  [
    Effect.AdvisoryLocks,
    `pg_catalog.pg_lock_status() WHERE locktype ${IS} 'advisory' AND pid ${IS} pg_catalog.pg_backend_pid()`,
  ],
];

/** Rows of (kind, name, value) for the names in column `n`. There is none for a setting that does not exist. */
function valuesOf(kind: string, names: string): string {
  const source = `(${names}) names, pg_catalog.current_setting(n, true) v`;
  return `SELECT '${kind}', ${hex('n')}, ${hex('v')} FROM ${source} WHERE v IS NOT NULL`;
}

function listOf(names: readonly string[]): string {
  return `SELECT pg_catalog.unnest(ARRAY[${names.map(literal).join(', ')}]::pg_catalog.text[]) AS n`;
}

export const ORIGIN_SQL: string = valuesOf(
  'value',
  listOf([
    ...IDENTITY_SETTINGS,
    'is_superuser',
    'idle_session_timeout',
    DEFAULT_ISOLATION,
    ...UNREPORTED_CONTEXT,
  ]),
);

/** Has a row for each of these names that is defined. */
export function definedSql(names: readonly string[]): string {
  return valuesOf('value', listOf(names));
}

export function readOrigin(rows: readonly Row[], overridden: Settings): Origin {
  const read = rows.map(([, name, value]) => [unhex(name), unhex(value)] as const);
  const values = Settings.of([...read, ...overridden]);
  const only = (names: readonly string[]): Settings =>
    Settings.of([...values].filter(([name]) => names.includes(name)));
  return {
    identity: only(IDENTITY_SETTINGS),
    superuser: values.get('is_superuser') === 'on',
    context: only(UNREPORTED_CONTEXT),
    limits: only([DEFAULT_ISOLATION, ...[...overridden.names()].filter(isTimeout)]),
    idleSessionTimeout: values.get('idle_session_timeout'),
  };
}

/** What a probe needs to know of the session that it asks about. */
export interface Subject {
  readonly dirty: DirtyFlags;
  readonly settings: Settings;
  readonly startup: Settings;
  readonly held: Effects;
  readonly unnamedSettings: boolean;
}

/** What a probe must do without. */
export interface Handicap {
  /** Those of pg_proc, pg_depend and pg_settings that the user may not read. */
  readonly denied: readonly string[];
  /** In place of pg_settings: the settings that differ from their reset values, and whether the user may set them. */
  readonly changed: { readonly names: readonly string[]; readonly settable: boolean } | undefined;
}

function isUnlisted(name: string): boolean {
  return isCustomName(name) || IDENTITY_SETTINGS.includes(name);
}

/** pg_settings is slow, and omits custom names and roles, so it is read only when it has to be. */
export function listsSettings({ otherSettings, resets, failures, settingNames }: DirtyFlags): boolean {
  return otherSettings || resets || failures || ![...settingNames].every(isUnlisted);
}

/** One question to a server, about the given kinds of state. */
export class Probe {
  readonly sql: string;
  private readonly listsSettings: boolean;

  constructor(
    private readonly kinds: Effects,
    private readonly subject: Subject,
    sharedStatementPrefix: string,
    customNames: CustomNames,
    private readonly handicap: Handicap,
  ) {
    const { dirty, settings } = subject;
    const { denied, changed } = handicap;
    const named = [...dirty.settingNames];
    this.listsSettings = listsSettings(dirty);

    const answerable = denied.includes('pg_depend') ? kinds & ~Effect.TempObjects : kinds;
    const parts = PRESENCE.filter(([kind]) => answerable & kind).map(
      ([kind, source]) => `SELECT 'held', '${kind}', '' WHERE EXISTS (SELECT FROM ${source})`,
    );
    if (kinds & Effect.TempObjects) {
      parts.push(
        `SELECT 'temp schema', '', '' WHERE pg_catalog.pg_my_temp_schema() OPERATOR(pg_catalog.<>) 0::pg_catalog.oid`,
      );
    }
    if (kinds & Effect.SqlPrepared) {
      parts.push(
        `SELECT 'statement', ${hex('name')}, '' FROM pg_catalog.pg_prepared_statement() ` +
          `WHERE NOT from_sql AND NOT pg_catalog.starts_with(name, ${literal(sharedStatementPrefix)})`,
      );
    }
    if (kinds & Effect.Settings) {
      const names = [...IDENTITY_SETTINGS, ...named, ...(this.listsSettings ? settings.names() : [])];
      parts.push(valuesOf('value', listOf([...new Set(names.filter(isUnlisted))])));
      if (changed !== undefined) {
        const listed = [...changed.names, ...names].filter((name) => !isUnlisted(name));
        parts.push(valuesOf('shown', listOf([...new Set(listed)])));
      }
    }
    if (kinds & Effect.Settings && dirty.otherSettings) {
      parts.push(valuesOf('guess', listOf([...customNames.names, ...dirty.guessedNames])));
      if (!denied.includes('pg_proc')) parts.push(valuesOf('guess', searchFunctions(customNames.horizon)));
      else if (!denied.includes('pg_depend'))
        parts.push(valuesOf('guess', searchDefinitions(customNames.horizon)));
    }
    if (kinds & Effect.Settings && this.listsSettings && changed === undefined) {
      parts.push(
        `SELECT CASE WHEN source ${IS} 'session' THEN context ELSE 'default' END, ${hex('name')}, ` +
          `${hex('pg_catalog.current_setting(name)')} FROM pg_catalog.pg_show_all_settings() ` +
          `WHERE source ${IS} 'session' OR pg_catalog.strpos(name, '.') OPERATOR(pg_catalog.>) 0`,
      );
    }
    this.sql = parts.join(' UNION ALL ');
  }

  /** `overridden` has the session's values of the settings that the probe ran without. */
  read(rows: readonly Row[], origin: Origin, overridden: Settings): SessionState {
    const { kinds } = this;
    const ofKind = (wanted: string): Row[] => rows.filter(([kind]) => kind === wanted);
    let held = ofKind('held').reduce((bits, [, bit]) => bits | Number(bit), 0);
    const settings = kinds & Effect.Settings ? this.readSettings(rows, origin, overridden) : undefined;
    const tempSchema = ofKind('temp schema').length > 0;
    // It will never be known that the schema is empty again.
    if (tempSchema && this.handicap.denied.includes('pg_depend'))
      held |= Effect.TempObjects | Effect.Indelible;
    if (settings !== undefined && !this.replayable(settings, ofKind('superuser'), origin))
      held |= Effect.Settings;
    const statementNames =
      kinds & Effect.SqlPrepared ? new Set(ofKind('statement').map(([, name]) => unhex(name))) : undefined;
    return { kinds, held, settings, statementNames, tempSchema };
  }

  private readSettings(rows: readonly Row[], origin: Origin, overridden: Settings): Settings {
    const { settings, startup, dirty } = this.subject;
    // pg_settings hides some rows from some roles, so what it does not mention stays, if nothing could reset it.
    const values = new Map(this.listsSettings && dirty.resets ? [] : settings);
    const defaults: string[] = [];
    for (const [kind, hexName, hexValue] of rows) {
      if (hexName === '' || kind === 'held' || kind === 'statement' || (kind === 'guess' && hexValue === ''))
        continue;
      const [name, value] = [foldName(unhex(hexName)), unhex(hexValue)];
      if (overridden.has(name)) continue;
      // A custom setting has no source to ask for. Once reset, it reads as the empty string.
      const wasReset = value === '' && isCustomName(name) && startup.has(name) && dirty.resets;
      const unset =
        kind === 'shown' && !this.handicap.changed?.names.includes(name) && !this.wasSetTo(name, value);
      if (kind === 'default' || unset || wasReset || isTransactionSetting(name)) defaults.push(name);
      else values.set(name, value);
    }
    for (const [name, value] of overridden) {
      const differs = isTimeout(name) && (value !== origin.limits.get(name) || this.wasSetTo(name, value));
      if (differs || name === 'role') values.set(name, value);
      else defaults.push(name);
    }
    for (const name of defaults) values.delete(name);
    return withoutOriginalIdentity(values, origin);
  }

  /** For a setting whose source cannot be seen: whether the session has set it, though this is its default value. */
  private wasSetTo(name: string, value: string): boolean {
    const { settings, dirty } = this.subject;
    const named = [...dirty.settingNames].includes(name);
    if (named && dirty.resets && !this.subject.startup.has(name)) return false;
    return settings.get(name) === value || (named && !dirty.failures);
  }

  private replayable(settings: Settings, privileged: readonly Row[], origin: Origin): boolean {
    if (this.subject.unnamedSettings || this.handicap.changed?.settable === false) return false;
    if (!this.listsSettings) return (this.subject.held & Effect.Settings) === 0;
    const restricted = privileged.map(([, name]) => foldName(unhex(name)));
    return portable(settings, restricted, this.subject.startup, origin);
  }
}
