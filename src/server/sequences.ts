/**
 * Reads what currval and lastval return on a server, for the client that drew the values.
 *
 * Both fail where nothing was drawn, and the server would log that. So they are first called in a DO block that catches
 * the error. Statements that have drawn from the same sequences each time get a prepared SELECT instead. Whenever that
 * fails, it takes many times as long a run for them to get it again.
 */

import type { OwnStatement } from '../session/apply.js';
import { SOME_LIBRARY } from '../session/history.js';
import { MAX_SAVED_SEQUENCES } from '../session/sequence-values.js';
import { BoundedCache } from '../sql/bounded-cache.js';
import { SqlState } from '../wire/error-response.js';
import { Status } from '../wire/protocol.js';
import type { Draws } from './draws.js';
import { askShared } from './internal-query.js';
import { ask } from './own-transaction.js';
import type { Server, ServerHome } from './server.js';
import { OWN_NAME } from './statements.js';

/** Of each pool. */
const MAX_HABITS = 1_000;
const MAX_HABIT_KEY_BYTES = 1024 * 1024;
/** How long the sequences of a table are taken to stay the same, while no DDL passes through the pooler. */
const LOOKUP_LIFETIME_MS = 5_000;
const RUN_FACTOR = 8;
/** Statements that have given no value this often in a row are read only for clients that have asked for one before. */
const MAX_FRUITLESS_READS = 16;

const CURSOR = `${OWN_NAME}_values`;
const DISCARD: OwnStatement = { sql: 'DISCARD SEQUENCES', values: [] };
const IS = 'OPERATOR(pg_catalog.=)';

/** What is known of a set of statements, under one role and search_path. */
class Habit {
  /** The OIDs of the sequences that their names lead to. */
  sequences: readonly string[] = [];
  /** Whether their tables' defaults can draw from no others. */
  complete = false;
  lookedUpAtMs = Number.NEGATIVE_INFINITY;
  /** The catalog's, from before that. */
  epoch = -1;
  /** Those that had a value the last time, or undefined if lastval had none. */
  drawn: readonly string[] | undefined = undefined;
  /** It selects lastval, and their currval. */
  read: OwnStatement = readOf([]);
  /** How often in a row that has been found, and how often it must be to be counted on. */
  run = 0;
  runNeeded = 1;

  note(drawn: readonly string[] | undefined): void {
    this.run = drawn?.join() === this.drawn?.join() ? this.run + 1 : 1;
    this.drawn = drawn;
    this.read = readOf(drawn ?? []);
  }
}

function readOf(oids: readonly string[]): OwnStatement {
  const calls = oids.map((_, at) => `, pg_catalog.currval($${at + 1})`).join('');
  return { sql: `SELECT pg_catalog.lastval()${calls}`, values: oids };
}

const habitsByPool = new WeakMap<ServerHome, BoundedCache<Habit>>();

/** Settles the server's `draws`, and calls `done` even if it is lost. `discards` lets the values be discarded with that. */
export function saveSequences(server: Server, draws: Draws, discards: boolean, done: () => void): void {
  const { history, home } = server;
  const habit = habitOf(server, draws);
  const { sparesSequences } = home.catalog;
  const fruitless = habit.drawn === undefined && habit.run >= MAX_FRUITLESS_READS;
  const read = (): void => {
    const carefully = (): void => readCarefully(server, draws, habit, done);
    // The defaults that drew may not be those that the tables have now.
    const altered = draws.epoch !== home.catalog.epoch;
    draws.onlyDefaults &&= !altered;
    if (server.failure !== undefined) done();
    else if (altered || server.status !== Status.Idle || !isPredictable(draws, habit)) carefully();
    else readQuickly(server, draws, habit, discards && !sparesSequences, done, carefully);
  };

  if (history.sequences === 'none') draws.onNothingDrawn();
  else if (!draws.legible || (fruitless && !draws.owner.asks && !sparesSequences)) draws.lose();
  if (draws.readings !== undefined) home.runtime.defer(done);
  else if (isCurrent(server, draws, habit)) read();
  else lookUp(server, draws, habit, read);
}

/**
 * Reads and discards the values behind the segment that has just been sent, if it is known what to ask for. Returns whether
 * it did. If that fails, they are still there for `saveSequences` when `done` is called.
 */
export function saveSequencesBehind(server: Server, draws: Draws, done: () => void): boolean {
  const { sparesSequences, epoch } = server.home.catalog;
  if (sparesSequences || server.history.sequences !== 'own' || !draws.onlyDefaults || draws.epoch !== epoch)
    return false;
  const habit = habitOf(server, draws);
  if (!isCurrent(server, draws, habit) || !isPredictable(draws, habit)) return false;
  readQuickly(server, draws, habit, true, done, done);
  return true;
}

function isCurrent({ home }: Server, { names }: Draws, { epoch, lookedUpAtMs }: Habit): boolean {
  if (names.size === 0) return true;
  return epoch === home.catalog.epoch && home.runtime.now() - lookedUpAtMs < LOOKUP_LIFETIME_MS;
}

function habitOf({ home, settings }: Server, { shapes, names }: Draws): Habit {
  let habits = habitsByPool.get(home);
  if (habits === undefined) {
    habits = new BoundedCache<Habit>(MAX_HABITS, MAX_HABIT_KEY_BYTES);
    habitsByPool.set(home, habits);
  }
  let key = `${settings?.get('role') ?? ''}\0${settings?.get('search_path') ?? ''}\0`;
  for (const shape of shapes.size > 1 ? [...shapes].sort() : shapes) key += `${shape},`;
  for (const name of names) key += `\0${name}`;
  let habit = habits.get(key);
  if (habit === undefined) {
    habit = new Habit();
    habits.set(key, habit);
  }
  return habit;
}

function isPredictable({ failed, onlyDefaults, owner }: Draws, habit: Habit): boolean {
  const { drawn, run, runNeeded, complete, sequences } = habit;
  if (drawn === undefined || run < runNeeded || failed) return false;
  // The SELECT cannot say whether other sequences were drawn from, so their saved values may have to be dropped.
  const dropsNone = onlyDefaults && complete && drawn.length === sequences.length;
  return dropsNone || !owner.asksCurrval || [...owner.currvals.keys()].every((oid) => drawn.includes(oid));
}

function readQuickly(
  server: Server,
  draws: Draws,
  habit: Habit,
  discards: boolean,
  done: () => void,
  otherwise: () => void,
): void {
  const { drawn = [], read } = habit;
  askShared(server, discards ? [read, DISCARD] : [read], ({ rows: [row], error }) => {
    if (row === undefined && server.failure === undefined) {
      if (error?.code !== SqlState.QueryCanceled && !draws.failed) habit.runNeeded *= RUN_FACTOR;
      habit.run = 0;
      return otherwise();
    }
    draws.onlyDefaults &&= draws.epoch === server.home.catalog.epoch;
    if (row !== undefined) report(draws, habit, drawn, row);
    if (discards) server.history.lastRead = undefined;
    if (discards && error === undefined) server.history.sequences = 'none';
    done();
  });
}

function readCarefully(server: Server, draws: Draws, habit: Habit, done: () => void): void {
  const oids = [...new Set([...habit.sequences, ...draws.owner.currvals.keys()])];
  const calls = ['lastval()', ...oids.map((oid) => `currval('${oid}')`)].map(
    (call, at) =>
      `BEGIN v[${at + 1}] := pg_catalog.${call}; ` +
      `EXCEPTION WHEN SQLSTATE '55000' THEN v[${at + 1}] := NULL; WHEN OTHERS THEN v[${at + 1}] := ''; END;`,
  );
  const block =
    `DO $$DECLARE v pg_catalog.text[]; c pg_catalog.refcursor := '${CURSOR}'; ` +
    `BEGIN ${calls.join(' ')} OPEN c FOR SELECT pg_catalog.unnest(v); END$$`;
  for (const trace of [SOME_LIBRARY, 'plpgsql.']) server.history.add(trace);
  ask(server, [block, `FETCH ALL ${CURSOR}`, `CLOSE ${CURSOR}`], ({ rows, error }) => {
    const values = error === undefined ? rows.flat() : [];
    const drawn = habit.sequences.filter((oid) => values[1 + oids.indexOf(oid)]);
    if (!draws.failed) habit.note(values[0] ? drawn : undefined);
    if (error === undefined) report(draws, habit, oids, values);
    else draws.lose();
    done();
  });
}

/** `values` begin with lastval's. One that is empty could not be read. */
function report(
  draws: Draws,
  habit: Habit,
  oids: readonly string[],
  values: readonly (string | null)[],
): void {
  const [lastval, ...rest] = values.map((value) => (value === '' ? undefined : value));
  const currvals = new Map(oids.map((oid, at) => [oid, rest[at]]));
  draws.onFound({ lastval, currvals, defaults: habit.complete ? habit.sequences : undefined });
}

/** Finds the sequences that the names are, or that their columns draw from. A NULL stands for any that cannot be told. */
function lookUp(server: Server, { names }: Draws, habit: Habit, done: () => void): void {
  const list = Array.from(names, (name) => `'${Buffer.from(name, 'latin1').toString('hex')}'`).join(', ');
  const name = `pg_catalog.convert_from(pg_catalog.decode(name, 'hex'), pg_catalog.pg_client_encoding())`;
  const of = (catalog: string): string => `${IS} 'pg_catalog.${catalog}'::pg_catalog.regclass`;
  const sql = `SELECT DISTINCT found.oid FROM pg_catalog.unnest(ARRAY[${list}]) name
    CROSS JOIN pg_catalog.to_regclass(${name}) named LEFT JOIN LATERAL (
      SELECT seqrelid FROM pg_catalog.pg_sequence WHERE seqrelid ${IS} ANY (ARRAY(
        SELECT named::pg_catalog.oid
        UNION ALL SELECT objid FROM pg_catalog.pg_depend
          WHERE refclassid ${of('pg_class')} AND refobjid ${IS} named AND classid ${of('pg_class')} AND deptype ${IS} 'i'
        UNION ALL SELECT refobjid FROM pg_catalog.pg_attrdef JOIN pg_catalog.pg_depend
          ON classid ${of('pg_attrdef')} AND objid ${IS} oid AND refclassid ${of('pg_class')} WHERE adrelid ${IS} named))
      UNION ALL SELECT NULL FROM pg_catalog.pg_attrdef
        WHERE adrelid ${IS} named AND adbin::pg_catalog.text OPERATOR(pg_catalog.~) ':funcid 1574 [^{]*[{](?!CONST)'
      UNION ALL SELECT NULL FROM pg_catalog.pg_attribute JOIN pg_catalog.pg_type ON oid ${IS} atttypid
        WHERE attrelid ${IS} named AND typdefault OPERATOR(pg_catalog.~) 'nextval'
    ) found (oid) ON true ORDER BY 1`;
  const { epoch } = server.home.catalog;
  ask(server, [sql], ({ rows, error }) => {
    const found = rows.flat();
    const sequences = found.filter((oid) => oid !== null).slice(0, MAX_SAVED_SEQUENCES);
    if (sequences.join() !== habit.sequences.join()) habit.run = 0;
    habit.sequences = sequences;
    habit.complete = error === undefined && sequences.length === found.length;
    habit.epoch = epoch;
    habit.lookedUpAtMs = server.home.runtime.now();
    done();
  });
}
