/**
 * Random things for one client to send.
 *
 * Clients act one at a time, so none may wait for another: each writes only its own rows, listens on its
 * own channel, and only tries the locks that are shared. What could see a server's history is sent only by a client that
 * can still move, since for any other an error is as good an answer.
 */

import { uniformInt } from 'pure-rand/distribution/uniformInt';
import { mersenne } from 'pure-rand/generator/mersenne';
import {
  closeStatement,
  copyData,
  copyDone,
  describeStatement,
  extended,
  flush,
  invoke,
  parse,
  query,
  sync,
} from '../support/messages.js';

export const SCHEMA = `
  CREATE ROLE clerk;
  CREATE TABLE ledger (owner int, amount int CHECK (amount < 9));
  GRANT ALL ON ledger TO clerk;
  CREATE FUNCTION run_text(text) RETURNS void LANGUAGE plpgsql AS $$ BEGIN EXECUTE $1; END $$;
  CREATE FUNCTION move_to(text) RETURNS text LANGUAGE sql AS $$ SELECT set_config('shop.region', $1, false) $$;
  CREATE VIEW claim AS SELECT pg_try_advisory_lock(3);
  CREATE FUNCTION badge() RETURNS text STABLE LANGUAGE plpgsql AS $$ BEGIN RETURN current_setting('shop.badge', true); END $$;
  CREATE FUNCTION wear_badge() RETURNS text LANGUAGE plpgsql AS $$ BEGIN RETURN set_config('shop.badge', 'gold', true); END $$;
  CREATE FUNCTION first_timeout() RETURNS text LANGUAGE plpgsql AS $$
    BEGIN RESET lock_timeout; RETURN current_setting('lock_timeout'); END $$;
  CREATE FUNCTION first_zone() RETURNS text IMMUTABLE LANGUAGE sql AS $$ SELECT current_setting('TimeZone') $$;
  CREATE FUNCTION planned_zone() RETURNS text STABLE LANGUAGE plpgsql AS $$
    BEGIN RETURN first_zone() || extract(epoch FROM '2020-01-01'::timestamptz); END $$;
`;

export const INSPECT = `SELECT current_user, current_setting('lock_timeout'), current_setting('TimeZone'),
  current_setting('application_name'), coalesce(current_setting('shop.region', true), ''),
  to_regclass('pg_temp.cart') IS NOT NULL, ARRAY(SELECT pg_listening_channels()),
  ARRAY(SELECT name FROM pg_cursors WHERE is_holdable),
  ARRAY(SELECT objid FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid() ORDER BY 1)`;

export class Dice {
  readonly #generator;

  constructor(seed: number) {
    this.#generator = mersenne(seed);
  }

  below(limit: number): number {
    return uniformInt(this.#generator, 0, limit - 1);
  }

  pick<T>(choices: readonly T[]): T {
    return choices[this.below(choices.length)] as T;
  }

  /** From one to `most` results of `make`. */
  some<T>(most: number, make: () => T): T[] {
    return Array.from({ length: 1 + this.below(most) }, make);
  }
}

const NAMES = ['', 'a', 'b', 'c'];

function statement(dice: Dice, owner: number): string {
  const n = dice.below(10);
  const name = dice.pick(NAMES.slice(1));
  const data = [
    `INSERT INTO ledger VALUES (${owner}, ${n})`,
    `DELETE FROM ledger WHERE owner = ${owner} AND amount < ${n}`,
    'SELECT count(*), sum(amount) FROM ledger',
    `SELECT 6 / ${n % 3}`,
    INSPECT,
  ];
  const settings = [
    `SET ${dice.pick(['', 'LOCAL'])} lock_timeout = '${n + 20}s'`,
    `SET TimeZone = '${dice.pick(['Asia/Kabul', 'America/Lima'])}'`,
    `SET application_name = 'till ${n}'`,
    `SELECT move_to('region ${n}')`,
    `SELECT set_config('shop.region', 'it''s ${n}', ${n < 3})`,
    `SET ROLE ${dice.pick(['clerk', 'NONE', 'NONE'])}`,
  ];
  const makers = [
    `CREATE TEMP TABLE cart ${n < 3 ? 'ON COMMIT DROP' : ''} AS SELECT ${n} AS n`,
    `DECLARE aisles CURSOR WITH HOLD FOR SELECT generate_series(0, ${n})`,
    `PREPARE ${name} (int) AS SELECT $1 + ${n}`,
    `SELECT pg_try_advisory_lock(${n % 3})`,
    `LISTEN channel_${owner}`,
  ];
  const users = [
    'TABLE cart',
    'FETCH aisles',
    `EXECUTE ${name}(${n})`,
    `NOTIFY channel_${owner}`,
    'TABLE claim',
  ];
  const removers = [
    'DISCARD TEMP',
    'CLOSE ALL',
    `DEALLOCATE ${name}`,
    'SELECT pg_advisory_unlock_all()',
    'UNLISTEN *',
  ];
  const control = ['BEGIN', 'COMMIT', 'ROLLBACK', 'SAVEPOINT s', 'ROLLBACK TO s'];
  const hidden = [`SELECT run_text($$${dice.pick(makers.filter((sql) => !sql.startsWith('PREPARE')))}$$)`];
  return dice.pick(
    dice.pick([data, data, data, settings, settings, makers, users, removers, control, hidden]),
  );
}

function reset(dice: Dice): string {
  return dice.pick(['RESET ALL', 'RESET TimeZone', 'RESET lock_timeout', 'DEALLOCATE ALL', 'DISCARD ALL']);
}

function extendedMessages(dice: Dice, owner: number): Buffer {
  const name = dice.pick(NAMES);
  const text = dice.pick([
    'SELECT 12 / $1::int',
    `SELECT to_timestamp($1::int), current_setting('lock_timeout')`,
    'SELECT count(*) FROM ledger WHERE amount > $1',
    `SELECT move_to('bound ' || $1::int)`,
  ]);
  const use = invoke(name, String(dice.below(6)));
  return dice.pick([
    extended(statement(dice, owner)),
    extended(statement(dice, owner)),
    extended(dice.below(3) === 0 ? reset(dice) : INSPECT),
    Buffer.concat([closeStatement(name), parse(name, text)]),
    Buffer.concat([parse(name, text), use]),
    use,
    use,
    dice.pick([describeStatement(name), closeStatement(name), flush]),
  ]);
}

/** Messages that earn exactly one ReadyForQuery. */
function segment(dice: Dice, owner: number): Buffer {
  const roll = dice.below(20);
  if (roll < 9) return query(dice.some(2, () => statement(dice, owner)).join('; '));
  if (roll < 18) return Buffer.concat([...dice.some(3, () => extendedMessages(dice, owner)), sync]);
  if (roll < 19) return query(reset(dice));
  return Buffer.concat([
    query('COPY ledger FROM STDIN'),
    copyData(`${owner}\t${dice.below(12)}\n`),
    copyDone,
  ]);
}

/** What a client sends first. Its own backend would have no plans yet. */
export const ARRIVAL = query('SELECT planned_zone()');

function lookBack(dice: Dice): Buffer {
  const sql = dice.pick([
    'SELECT badge()',
    'SELECT badge()',
    'SELECT wear_badge()',
    'SELECT first_timeout()',
    `SELECT reset_val FROM pg_settings WHERE name = 'TimeZone'`,
  ]);
  const begin = ['BEGIN', `SET LOCAL shop.${dice.pick(['badge', 'aisle', 'aisle'])} = 'tin'`];
  return dice.pick([
    query(sql),
    query(`RESET ${dice.pick(['ALL', 'TimeZone', 'lock_timeout'])}; ${INSPECT}`),
    Buffer.concat([extended(sql), sync]),
    Buffer.concat([...begin, sql].map(query)),
    Buffer.concat([...[...begin, sql].map((each) => extended(each)), sync]),
  ]);
}

/** One write. A client that holds a server is nudged to let go, or soon all would be pinned for good. */
export function randomMove(dice: Dice, owner: number, holdsServer: boolean): Buffer {
  if (holdsServer && dice.below(3) === 0) {
    const tidy = 'DISCARD TEMP; CLOSE ALL; UNLISTEN *; SELECT pg_advisory_unlock_all()';
    const last = dice.pick([tidy, tidy, `${tidy}; DEALLOCATE ALL`, 'DISCARD ALL']);
    return Buffer.concat([query(dice.pick(['COMMIT', 'ROLLBACK'])), query(last)]);
  }
  if (!holdsServer && dice.below(3) === 0) return lookBack(dice);
  return Buffer.concat(dice.some(dice.pick([1, 1, 4]), () => segment(dice, owner)));
}
