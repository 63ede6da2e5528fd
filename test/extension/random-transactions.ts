/** Random transactions that gain and lose session state by every route that we can think of. */

import type { Dice } from '../fidelity/random-moves.js';
import { closePortal, closeStatement, extended, parse, query, sync } from '../support/messages.js';

export const SCHEMA = `
  CREATE ROLE clerk SUPERUSER;
  CREATE SEQUENCE ticket;
  CREATE TABLE base (n int);
  CREATE TABLE ledger (amount int CHECK (amount < 9));
  CREATE TABLE identities (id int GENERATED ALWAYS AS IDENTITY);
  CREATE FUNCTION run_as_owner(text) RETURNS void SECURITY DEFINER SET work_mem = 77 LANGUAGE plpgsql
    AS $$ BEGIN EXECUTE $1; END $$;
  CREATE FUNCTION run_and_undo(text) RETURNS void LANGUAGE plpgsql
    AS $$ BEGIN EXECUTE $1; RAISE 'undo'; EXCEPTION WHEN OTHERS THEN END $$;
  CREATE PROCEDURE run_two(text, keep bool, text) LANGUAGE plpgsql
    AS $$ DECLARE n int; BEGIN
      -- The server holds this loop's cursor across the end of the transaction.
      FOR n IN SELECT 1 LOOP EXECUTE $1; IF keep THEN COMMIT; ELSE ROLLBACK; END IF; EXECUTE $3; END LOOP;
    END $$;
  CREATE FUNCTION obey() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN EXECUTE NEW.command; RETURN NULL; END $$;
  CREATE TABLE at_once (command text);
  CREATE TRIGGER obey BEFORE INSERT ON at_once FOR EACH ROW EXECUTE FUNCTION obey();
  CREATE TABLE at_commit (command text);
  CREATE CONSTRAINT TRIGGER obey AFTER INSERT ON at_commit INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION obey();
`;

const SETTINGS = [
  ['work_mem', '65kB', '2MB'],
  ['enable_sort', 'on', 'off'],
  ['random_page_cost', '1.25', '3'],
  ['log_statement', 'none', 'ddl'],
  ['TimeZone', 'UTC', 'Asia/Tokyo'],
  ['shop.region', 'north', 'é & = ! %'.repeat(20)],
  ['role', 'clerk', 'none'],
  ['session_authorization', 'clerk', 'postgres'],
] as const;

const quote = (text: string) => `'${text.replaceAll("'", "''")}'`;
const viaExtended = (...texts: string[]) => Buffer.concat([...texts.map((sql) => extended(sql)), sync]);

export class RandomTransactions {
  #names = 0;

  constructor(
    private readonly dice: Dice,
    private readonly version: number,
  ) {}

  /** Batches of messages, each of which earns one ReadyForQuery. They may leave a transaction open. */
  next(): Buffer[] {
    const { dice } = this;
    const some = <T>(most: number, make: () => T) => Array.from({ length: 1 + dice.below(most) }, make);
    const alone = (sql: string) => dice.pick([query, viaExtended])(sql);
    const inBlock = () => (dice.below(3) === 0 ? this.savepoint() : this.statement());
    const block = () => ['BEGIN; SAVEPOINT s', ...some(5, inBlock), this.ending()];
    return dice.pick([
      () => [alone(this.statement())],
      () => [alone(this.statement())],
      () => [query(some(3, () => this.statement()).join('; '))],
      () => [viaExtended(...some(3, () => this.statement()))],
      () => [query(block().join('; '))],
      () => block().flatMap((sql) => (sql.startsWith('BEGIN') ? query(sql) : alone(sql))),
      () => block().map(query),
      () => [this.housekeeping(alone)],
    ])();
  }

  /** For another session to run, while this one is idle. */
  interference(): string {
    return this.dice.pick([this.finishPrepared(), 'DROP TABLE base CASCADE; CREATE TABLE base (n int)']);
  }

  private housekeeping(alone: (sql: string) => Buffer): Buffer {
    const { dice } = this;
    // A name is never used twice, so what was removed cannot exist again.
    const parseNew = () => Buffer.concat([parse(`wire${++this.#names}`, 'SELECT 1'), sync]);
    return dice.pick([
      () => alone('DISCARD ALL'),
      () => alone('VACUUM ledger'),
      () => alone(this.finishPrepared()),
      () => Buffer.concat([closePortal(`c${dice.below(2)}`), closeStatement(`s${dice.below(2)}`), sync]),
      parseNew,
    ])();
  }

  private finishPrepared(): string {
    return `${this.dice.pick(['COMMIT', 'ROLLBACK'])} PREPARED 'p${this.dice.below(2)}'`;
  }

  private savepoint(): string {
    return this.dice.pick(['SAVEPOINT s', 'SAVEPOINT s', 'ROLLBACK TO s', 'ROLLBACK TO s', 'RELEASE s']);
  }

  private ending(): string {
    const prepare = `PREPARE TRANSACTION 'p${this.dice.below(2)}'`;
    return this.dice.pick([...Array(6).fill('COMMIT'), 'ROLLBACK', 'ROLLBACK', 'COMMIT AND CHAIN', prepare]);
  }

  private statement(): string {
    const sql = this.command();
    if (this.dice.below(2) === 0) return sql;
    const text = quote(this.dice.below(4) === 0 ? this.statement() : sql);
    return this.dice.pick([
      `SELECT run_text(${text})`,
      `SELECT run_as_owner(${text})`,
      `SELECT run_and_undo(${text})`,
      `DO ${quote(`BEGIN EXECUTE ${text}; END`)}`,
      `INSERT INTO at_once VALUES (${text})`,
      `INSERT INTO at_commit VALUES (${text})`,
      `CALL run_two(${text}, ${this.dice.pick([true, false])}, ${quote(this.command())})`,
    ]);
  }

  private command(): string {
    const { dice } = this;
    const n = dice.below(2);
    const [name, ...values] = dice.pick(SETTINGS);
    const value = quote(dice.pick(values));
    const parallel = this.version < 16 ? 'force_parallel_mode' : 'debug_parallel_query';
    const topics = [
      [
        `CREATE TEMP TABLE IF NOT EXISTS t${n} (id serial, note text) ON COMMIT ${dice.pick(['DROP', 'PRESERVE ROWS'])}`,
        `CREATE TEMP TABLE IF NOT EXISTS t${n} AS SELECT 1`,
        'CREATE OR REPLACE TEMP VIEW glance AS TABLE base',
        'CREATE OR REPLACE FUNCTION pg_temp.first(base) RETURNS int RETURN 1',
        'DROP FUNCTION IF EXISTS pg_temp.first',
        'DROP VIEW IF EXISTS glance',
        `DROP TABLE IF EXISTS t${n}`,
        'DROP TABLE IF EXISTS t0, t1',
        'DISCARD TEMP',
      ],
      [
        `DECLARE c${n} CURSOR WITH HOLD FOR SELECT 1`,
        `DECLARE c${n} CURSOR WITH HOLD FOR SELECT 1 / n FROM generate_series(${dice.below(3)}, 2) n`,
        `DECLARE c${n} CURSOR FOR SELECT 1`,
        `CLOSE c${n}`,
        'CLOSE ALL',
      ],
      [`PREPARE s${n} AS SELECT 1`, `DEALLOCATE s${n}`, `DEALLOCATE wire${this.#names}`, 'DEALLOCATE ALL'],
      [`LISTEN n${n}`, `UNLISTEN n${n}`, 'UNLISTEN *', 'NOTIFY n0'],
      [
        // A prepared transaction may hold the lock, so none is waited for.
        `SELECT pg_try_advisory_lock(${n})`,
        `SELECT pg_try_advisory_lock_shared(${n}, 0)`,
        `SELECT pg_try_advisory_xact_lock(${n})`,
        `SELECT pg_advisory_unlock(${n})`,
        'SELECT pg_advisory_unlock_all()',
      ],
      [
        `SET ${name} = ${value}`,
        `SET LOCAL ${name} = ${value}`,
        `SELECT set_config('${name}', ${value}, false)`,
        `RESET ${name}`,
        dice.pick(['RESET ALL', 'SET SESSION AUTHORIZATION DEFAULT', 'SET ROLE clerk']),
      ],
      [
        "SELECT nextval('ticket')",
        'INSERT INTO identities DEFAULT VALUES',
        'DISCARD SEQUENCES',
        'DISCARD PLANS',
      ],
      [
        'INSERT INTO ledger VALUES (1)',
        'INSERT INTO ledger VALUES (9)',
        'SELECT pg_current_xact_id()',
        'SELECT 1',
        `DO $$ BEGIN SET LOCAL ${parallel} = on; PERFORM count(*) FROM ledger; SET LOCAL ${parallel} = off; END $$`,
      ],
    ];
    return dice.pick(dice.pick(topics));
  }
}
