/**
 * What a statement can do, as far as its text and the catalog tell.
 *
 * Every answer errs towards "it can". Names are byte strings: one latin1 character for each byte the
 * client sent, so they compare equal to names read from protocol messages.
 */

import type { Begin } from './begin.js';
import type { BlockStatement } from './block-statement.js';
import type { Key, Tag } from './catalog-keys.js';
import type { Dependencies } from './versions.js';

/** A set of `Effect` bits. For session state, a bit means "may create or remove". */
export type Effects = number;

export const Effect = {
  TempObjects: 1 << 0,
  HeldCursors: 1 << 1,
  /** SQL PREPARE, DEALLOCATE or DISCARD ALL. */
  SqlPrepared: 1 << 2,
  Listen: 1 << 3,
  AdvisoryLocks: 1 << 4,
  /** Settings that outlive the transaction. */
  Settings: 1 << 5,
  /** nextval or setval, which change what currval and lastval return. */
  SequenceWrite: 1 << 6,
  /** currval or lastval. */
  SequenceRead: 1 << 7,
  /** Changes data, or sends a notification. */
  Write: 1 << 8,
  /** Changes a setting, if only until the transaction ends, that bears on how later text is parsed. */
  ParseContext: 1 << 9,
  /** Does what no rollback undoes, sequences aside: writes a file, signals a backend, reaches another server. */
  External: 1 << 10,
  /** DDL, other than on what is known to be temporary. */
  Ddl: 1 << 11,
  /** State that can be neither seen nor undone, such as a seed or a temporary slot. Set only where it is named. */
  Indelible: 1 << 12,
  /** Can change who may log in, or what a login gives. Set only where it is named. */
  Logins: 1 << 13,
} as const;

/** What is assumed of code that cannot be read. `Ddl` and `Indelible` need evidence. */
export const ANY_EFFECT: Effects = Effect.Ddl - 1;

/** The settings whose change is an `Effect.ParseContext`, in lower case. */
export const PARSE_CONTEXT_SETTINGS: readonly string[] = [
  'array_nulls',
  'backslash_quote',
  'client_encoding',
  'datestyle',
  'intervalstyle',
  'lc_monetary',
  'standard_conforming_strings',
  'timezone',
  'timezone_abbreviations',
  'transform_null_equals',
  'xmloption',
];

/** How the server will cut the text into tokens. */
export interface Dialect {
  /** The client_encoding as the server reports it, or undefined when a change may be under way. */
  readonly encoding: string | undefined;
  /** standard_conforming_strings, or undefined when a change may be under way. */
  readonly standardStrings: boolean | undefined;
}

/** One use of the namespace that SQL shares with protocol-level statements. */
export interface PreparedUse {
  readonly verb: 'prepare' | 'execute' | 'deallocate';
  readonly name: string;
  /** Whether it is a statement of the text itself, and so has a command tag, not part of a function. */
  readonly topLevel: boolean;
}

/** The settings that the text's own statements leave at their defaults, once all of them have run. */
export interface Resets {
  /** RESET ALL or DISCARD ALL. */
  readonly all: boolean;
  /** Lower case. With `all`, the names set again afterwards; without, the names that are reset. */
  readonly names: readonly string[];
  /** Those of `names` that are reset only until the transaction ends (SET LOCAL ... TO DEFAULT). */
  readonly local: readonly string[];
}

/** A statement that makes, removes or moves a whole database. */
export interface DatabaseChange {
  /** The database that no other session may be connected to. */
  readonly vacated: string;
  /** Whether the statement's own session may. */
  readonly template: boolean;
  /** Whether the statement terminates those that are. */
  readonly force: boolean;
  /** The names that mean something else afterwards. */
  readonly rebound: readonly string[];
}

/** What a text has to do with backends as such. */
export interface BackendUse {
  /** Whether the value of pg_backend_pid() may reach the client. */
  readonly showsPid: boolean;
  /** Whether it calls pg_cancel_backend, and pg_terminate_backend. */
  readonly cancels: boolean;
  readonly terminates: boolean;
  readonly databases: readonly DatabaseChange[];
}

/** What the text alone says. Shared by all texts that differ only in literals that do not matter. */
export interface Shape {
  /** One SELECT, INSERT, UPDATE, DELETE or MERGE: its meaning and row description are fixed at Parse. */
  readonly plannable: boolean;
  /** May show what the database holds, if only by an error. */
  readonly showsData: boolean;
  /** Contains BEGIN, COMMIT, ROLLBACK or their kin, or a CALL or DO, which may commit. */
  readonly controlsTransaction: boolean;
  /** Of those, contains one that can end a block. Inside one, a CALL or DO cannot. */
  readonly mayEndBlock: boolean;
  /** May make the server enter copy-in mode. */
  readonly copyIn: boolean;
  /** Has a LISTEN among its own statements. */
  readonly listens: boolean;
  readonly resets: Resets | undefined;
  /**
   * Only begins a block, and sets savepoints and local values. Running it again on another server gives
   * the same state, and it shows nothing of the database.
   */
  readonly prologue: boolean;
  /** One statement that, if it succeeds, leaves the session in no transaction, even with no Sync behind it. */
  readonly endsTransaction: boolean;
  /**
   * Does more with a parameter than return it or compare a column with it. A custom plan computes that when it is
   * made, and so may raise an error that a generic plan never comes to.
   */
  readonly computesWithParameters: boolean;
  /** Locks a table or sets the transaction's modes, either of which may have to come before the snapshot is taken. */
  readonly precedesSnapshot: boolean;
  /** May be one of the statements that the pooler answers itself. */
  readonly command: boolean;
  readonly begin: Begin | undefined;
  /** Present if its text shows that it sleeps or asks for a lock. */
  readonly waits: 'for a session lock' | 'otherwise' | undefined;
  /** Present for a lone statement that the pooler can carry out in a lazy block. */
  readonly blockStatement: BlockStatement | undefined;
  /** Undefined unless it shows a process id, signals a backend, or needs a database to itself. */
  readonly backends: BackendUse | undefined;
  /** The text without its literals and comments, for people to read. */
  describe(): string;
}

/** A call of set_config whose value is not a constant. If the value is NULL, the call is a RESET. */
export interface NullableValue {
  /** The setting, or the position of the Bind parameter that names it. Undefined if it is computed. */
  readonly name: string | number | undefined;
  /** The position of the Bind parameter that is the value. Undefined if it is computed. */
  readonly parameter: number | undefined;
}

/** What a statement can tell of a backend's past, and what it adds to that. Names are in lower case. */
export interface Traces {
  /** It reaches code that cannot be read, so the rest may be incomplete. */
  readonly opaque: boolean;
  /**
   * Custom names of which it can tell whether they were ever defined. Leaves out those that it defines
   * before anything could read them, and reads that cannot tell '' from NULL.
   */
  readonly testedNames: readonly string[];
  /** Zero-based positions of the Bind parameters that give current_setting its name. */
  readonly testedNameParameters: readonly number[];
  /** It is seen to read a computed name. */
  readonly testsAnyName: boolean;
  /** Custom names that it may define: by SET, RESET or set_config, local or not, or by a SET clause. */
  readonly definedNames: readonly string[];
  /** Those of them that it is sure to define if it succeeds. */
  readonly certainNames: readonly string[];
  /** The Bind parameters that give set_config its name, local or not. */
  readonly definedNameParameters: readonly number[];
  /** It is seen to set a computed name, local or not. */
  readonly definesAnyName: boolean;
  /** What it may load, by base name: 'plpgsql', 'pg_trgm'. */
  readonly libraries: readonly string[];
  /** It lists settings, other than by asking for built-in names. */
  readonly seesLibraries: boolean;
  /** It can tell whether the backend has a temp schema, or sets temp_buffers. */
  readonly seesTempSchema: boolean;
  /** It is seen to create a temp object. */
  readonly makesTempSchema: boolean;
  /**
   * Settings whose reset value it can see before the message ends. A RESET of the text's own with nothing
   * behind it that could see is only in `Shape.resets`.
   */
  readonly resetNames: readonly string[];
  /** The same for RESET ALL or a computed name, or it reads where pg_settings' values come from. */
  readonly resetsAnyName: boolean;
  /** Each of these adds to `resetNames` if its value turns out to be NULL. */
  readonly nullableValues: readonly NullableValue[];
  /** It runs functions that keep plans or literals for the life of the backend. */
  readonly cachesPlans: boolean;
  /**
   * Such a plan may keep a value that is the caller's own even under equal settings: that of an IMMUTABLE
   * function which is not really so, or of a literal such as 'now'.
   */
  readonly cachesValues: boolean;
  /** It changes a setting that bears on what a constant is folded to, though not on how text is parsed. */
  readonly changesFolding: boolean;
  /** It reaches setval. */
  readonly setsSequence: boolean;
}

/** The state that no probe can find: `Effect.Indelible`, and settings whose names are not known. */
export type UnseenState = Pick<Analysis, 'effects' | 'computesSettingName'>;

/** The entries of the catalog cache that an analysis was made from. Statements that name the same share one. */
export interface Basis {
  readonly keys: readonly Key[];
  /** Asked after a statement has run, this tells that no DDL through the pooler can have changed what it ran. */
  readonly holds: boolean;
  /** Whether some are missing, stale or suspect. */
  readonly needsLookup: boolean;
  /** Whether a statement has shown that they may be wrong, though no DDL was announced. */
  suspect: boolean;
  /** Whether one of them has one of these tags. */
  involves(tags: ReadonlySet<Tag>): boolean;
}

/** What a shape can do in one database. */
export interface Analysis {
  readonly effects: Effects;
  /** With `Effect.Ddl`, what it can change of the catalog cache. */
  readonly changes: readonly Tag[];
  /** The relations that it is seen to lock against readers. */
  readonly excludes: readonly Tag[];
  /** Whether it is seen to read the time at which its transaction began. */
  readonly readsClock: boolean;
  /** Whether it reaches partitions or inheritance children, which only a plan locks. */
  readonly readsChildren: boolean;
  /** Whether currval or lastval is seen to be reached, rather than assumed of unreadable code. */
  readonly namesSequenceRead: boolean;
  /** Lower-case names of the settings it is seen to set or reset for the session. */
  readonly settingNames: readonly string[];
  /** Zero-based positions of the parameters that give set_config its setting's name. */
  readonly settingNameParameters: readonly number[];
  /** Whether it may change settings beyond those: RESET ALL, a computed name, unreadable code. */
  readonly otherSettings: boolean;
  /** Whether it is seen to reset a setting, which for a custom one cannot be told from setting it to ''. */
  readonly resetsSettings: boolean;
  /** Whether it is seen to set a computed name for the session, which no probe could ask for. */
  readonly computesSettingName: boolean;
  /** Whether it reaches code that may run its arguments as SQL. */
  readonly runsComputedSql: boolean;
  /** Of the functions that it creates, those that can make such state, by their names in lower case. */
  readonly createdFunctions: readonly (readonly [string, UnseenState])[];
  /** In the order of the text. */
  readonly preparedUses: readonly PreparedUse[];
  /** Whether it is seen to read pg_prepared_statements. */
  readonly listsPrepared: boolean;
  /** Lower-case names of the settings that it is seen to read, built-in or custom. */
  readonly settingsRead: readonly string[];
  /** Undefined when every field would be empty or false. */
  readonly traces: Traces | undefined;
  /** What must be unchanged in the catalog for all this to hold. Undefined if it names nothing, or nothing is loaded. */
  readonly dependencies?: Dependencies;
  /** Undefined if it names nothing. */
  readonly basis?: Basis;
  /**
   * 'plain' is one SELECT with no locking clause, INTO or writing CTE, that reaches nothing which has
   * effects or depends on which backend runs it. 'builtin' also reaches only listed built-in functions.
   */
  readonly read: 'no' | 'plain' | 'builtin';
}
