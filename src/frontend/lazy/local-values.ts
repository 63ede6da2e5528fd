/** Works out what SET LOCAL and set_config do to a lazy block's settings. */

import { literal } from '../../session/apply.js';
import { libraryOf } from '../../session/history.js';
import { UNREPORTED_CONTEXT } from '../../session/parse-context.js';
import type { Session } from '../../session/session.js';
import { Settings } from '../../session/settings.js';
import type { BlockStatement } from '../../sql/block-statement.js';
import { foldName, isCustomName } from '../../sql/setting-names.js';
import { isPlain, type LocalRequest } from './local-request.js';
import type { Attempt, Outcome } from './trials.js';

const NAME = /^[a-z_]\w{0,62}(?:\.[a-z_]\w{0,62})*$/;
/**
 * A lane has a block's values for its session. These would mean something else there, or outlast the block, or change how its
 * own statements are read. The last two are old names for others.
 */
const FOR_A_SERVER =
  /^(?:(?:default_)?transaction_\w+|idle_session_timeout|session_authorization|seed|temp_buffers|client_encoding|standard_conforming_strings|\w+_preload_libraries|sort_mem|vacuum_mem)$/;
/** A server cuts a longer application_name, with a notice. */
const MAX_APPLICATION_NAME_BYTES = 63;

/** One setting, with its value if that is known without a server, and the statement if that is a SET. */
export interface Assignment {
  readonly name: string;
  readonly value: string | undefined;
  readonly sql: string | undefined;
}

/** A block's settings, and what its client has been told of them. */
export interface LocalValues {
  readonly settings: Settings;
  readonly reported: Settings;
}

export interface Assigned extends LocalValues {
  /** The new values as a server shows them. */
  readonly row: readonly string[];
}

export interface Oracle {
  isPlaceholder(name: string): boolean;
  /** Undefined if it has to be awaited. */
  outcomeOf(attempt: Attempt, settings: Settings): Outcome | undefined;
}

/** Undefined if the statement is for a server to run. */
export function assignmentsOf(statement: BlockStatement, request: LocalRequest): Assignment[] | undefined {
  const assignments: Assignment[] = [];
  if (statement.kind === 'set') {
    const { text } = request.sent;
    if (text.includes('\\')) return undefined;
    assignments.push({
      name: statement.name,
      value: statement.value && request.text(statement.value),
      sql: text,
    });
  } else if (statement.kind === 'set_config') {
    for (const call of statement.calls) {
      const [name, value] = [request.text(call.name), request.text(call.value)];
      if (name === undefined || value === undefined || !request.isTrue(call.local)) return undefined;
      assignments.push({ name: foldName(name), value, sql: undefined });
    }
  }
  return request.exhausted && assignments.every(mayBeLazy) ? assignments : undefined;
}

/** Returns undefined if the statement is for a server to run, as one that fails is. */
export function assign(
  assignments: readonly Assignment[],
  { settings, reported }: LocalValues,
  session: Session,
  oracle: Oracle,
): Assigned | 'awaited' | undefined {
  const row: string[] = [];
  for (const { name, value: given, sql } of assignments) {
    // On its own backend the library would have its say, which the server that is asked may not have loaded.
    const loaded = isCustomName(name) && session.history.has(libraryOf(name));
    let value = given;
    if (value === undefined || loaded || !oracle.isPlaceholder(name)) {
      const attempt = {
        name,
        sql: sql ?? `SELECT pg_catalog.set_config('${name}', ${literal(given ?? '')}, true)`,
      };
      const outcome = oracle.outcomeOf(attempt, settings);
      if (outcome === undefined) return 'awaited';
      value = outcome.values.get(name);
      if (value === undefined || (loaded && outcome.placeholder) || !isPlain(value, session))
        return undefined;
      if (outcome.reported.size > 0) reported = Settings.of([...reported, ...outcome.reported]);
    }
    settings = settings.with(name, value);
    row.push(value);
  }
  return { settings, reported, row };
}

function mayBeLazy({ name, value }: Assignment): boolean {
  if (name === 'application_name') return value !== undefined && value.length <= MAX_APPLICATION_NAME_BYTES;
  // A lane would parse a shared statement under it, for all who have that statement.
  return NAME.test(name) && !FOR_A_SERVER.test(name) && !UNREPORTED_CONTEXT.includes(name);
}
