/** A session that has no server, as plain data, from which another process makes the same session. */

import type { Dialect } from '../sql/analysis.js';
import type { Command } from '../sql/command.js';
import { shapeOf, TOO_LONG_SHAPE } from '../sql/shapes.js';
import { ErrorResponse } from '../wire/error-response.js';
import type { DirtyRecord } from './dirty-flags.js';
import type { Generation } from './generation.js';
import type { RequiredLsn } from './required-lsn.js';
import { Session, UNCERTAIN_DIALECT } from './session.js';
import { Settings } from './settings.js';
import { Statement } from './statement.js';

/** The `key` of a set, which is all of its names and values. */
type SettingsRecord = string;

type CommandRecord =
  | Exclude<Command, { kind: 'error' }>
  | { readonly kind: 'error'; readonly fields: readonly [string, string][]; readonly atParse: boolean };

export interface StatementRecord
  extends Pick<Statement, 'text' | 'parameterTypes' | 'rowType' | 'meaningLost'> {
  readonly context: SettingsRecord;
  readonly command: CommandRecord | undefined;
}

interface GenerationRecord extends Pick<Generation, 'key' | 'cluster' | 'role'> {
  readonly defaults: SettingsRecord | undefined;
  readonly resetValues: SettingsRecord;
}

const MARKS = ['awaited', 'seen'] as const;

export interface SessionRecord extends Pick<Session, 'rich' | 'wholePacket' | 'unnamedSettings'> {
  readonly login: SettingsRecord;
  readonly startup: SettingsRecord;
  readonly settings: SettingsRecord;
  readonly reported: SettingsRecord;
  readonly generation: GenerationRecord | undefined;
  readonly statements: readonly (readonly [name: string, statement: StatementRecord])[];
  readonly dirty: DirtyRecord;
  readonly traces: SettingsRecord;
  readonly unconfirmed: readonly [string, boolean][] | undefined;
  readonly undefinedNames: readonly string[] | undefined;
  readonly hasDrawn: boolean;
  readonly sequences:
    | {
        readonly lastval: string | undefined;
        readonly currvals: readonly [string, string][];
        readonly habits: { needsServer: boolean; asks: boolean; asksCurrval: boolean };
      }
    | undefined;
  /** Those that it has. Their positions are on a clock of this process. */
  readonly marks: readonly (typeof MARKS)[number][];
}

/** Its sequence values must have been saved. */
export function recordSession(session: Session): SessionRecord {
  const { generation, history, usedSequences: sequences, usedRequiredLsns: marks } = session;
  const isSet = (mark: RequiredLsn | undefined): boolean =>
    mark !== undefined && (mark.lsn > 0n || mark.moment > 0);
  return {
    rich: session.rich,
    wholePacket: session.wholePacket,
    unnamedSettings: session.unnamedSettings,
    login: session.login.key,
    startup: session.startup.key,
    settings: session.settings.key,
    reported: session.reported.key,
    generation: generation && {
      ...generation,
      defaults: generation.defaults?.key,
      resetValues: generation.resetValues.key,
    },
    statements: Array.from(session.statements.entries(), ([name, each]) => [name, recordStatement(each)]),
    dirty: session.dirty.record(),
    traces: history.traces.key,
    unconfirmed: history.unconfirmed && [...history.unconfirmed],
    undefinedNames: session.undefinedNames && [...session.undefinedNames],
    hasDrawn: Number.isFinite(history.drawsSince),
    sequences: sequences && {
      lastval: sequences.lastval,
      currvals: [...sequences.currvals],
      habits: {
        needsServer: sequences.needsServer,
        asks: sequences.asks,
        asksCurrval: sequences.asksCurrval,
      },
    },
    marks: MARKS.filter((name) => isSet(marks?.[name])),
  };
}

/** Without its statements and marks. `nextDraw` reads the clock of `SessionHistory.drawsSince`. */
export function restoreSession(record: SessionRecord, nextDraw: () => number): Session {
  const { rich, generation, sequences } = record;
  const { fromKey } = Settings;
  const session = new Session({ login: fromKey(record.login), portable: fromKey(record.startup), rich });
  const { history } = session;
  session.wholePacket = record.wholePacket;
  session.unnamedSettings = record.unnamedSettings;
  session.settings = fromKey(record.settings);
  session.report(fromKey(record.reported));
  session.generation = generation && {
    ...generation,
    defaults: generation.defaults === undefined ? undefined : fromKey(generation.defaults),
    resetValues: fromKey(generation.resetValues),
  };
  session.dirty.restore(record.dirty);
  session.undefinedNames = record.undefinedNames && new Set(record.undefinedNames);
  history.traces = fromKey(record.traces);
  history.unconfirmed = record.unconfirmed && new Map(record.unconfirmed);
  if (record.hasDrawn) history.drawsSince = nextDraw();
  if (sequences !== undefined) {
    session.sequences.update({
      lastval: sequences.lastval,
      currvals: new Map(sequences.currvals),
      complete: true,
    });
    Object.assign(session.sequences, sequences.habits);
  }
  return session;
}

/**
 * Whatever it has written or seen was committed before now, where its `written` mark must have been put. It gets that one
 * even if it has only read, since a pool without replicas keeps no record of reads.
 */
export function restoreMarks({ requiredLsns }: Session, { marks }: SessionRecord): void {
  for (const name of marks) requiredLsns[name].moment = requiredLsns.written.moment;
}

export function recordStatement(statement: Statement): StatementRecord {
  const { text, parameterTypes, rowType, meaningLost, context, command } = statement;
  return {
    text,
    parameterTypes,
    rowType,
    meaningLost,
    context: context.key,
    command:
      command?.kind === 'error'
        ? { kind: 'error', fields: [...command.error.entries()], atParse: command.atParse }
        : command,
  };
}

export function restoreStatement({ text, command, ...record }: StatementRecord): Statement {
  const context = Settings.fromKey(record.context);
  const dialect = record.meaningLost ? UNCERTAIN_DIALECT : dialectOf(context);
  const shape =
    text === undefined
      ? TOO_LONG_SHAPE
      : shapeOf(Buffer.from(`${text}\0`, 'latin1'), 0, text.length, dialect);
  const statement = new Statement(text, shape, context);
  statement.parameterTypes = record.parameterTypes;
  statement.rowType = record.rowType;
  statement.meaningLost = record.meaningLost;
  statement.command =
    command?.kind === 'error'
      ? { kind: 'error', error: new ErrorResponse(new Map(command.fields)), atParse: command.atParse }
      : command;
  return statement;
}

function dialectOf(context: Settings): Dialect {
  const strings = context.get('standard_conforming_strings');
  return {
    encoding: context.get('client_encoding'),
    standardStrings: strings === undefined ? undefined : strings === 'on',
  };
}
