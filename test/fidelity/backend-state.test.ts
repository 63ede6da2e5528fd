/** State that built-in functions and extensions keep in the backend, and settings whose names are computed. */

import { describe, expect, test } from 'vitest';
import { extended, sync } from '../support/messages.js';
import { FACTS } from '../support/module.js';
import { startTestPooler } from '../support/pooler.js';
import { usePostgres } from '../support/postgres.js';
import { scenarios } from '../support/scenario.js';
import { fails, free, pinned, second, send, vanish } from '../support/steps.js';

const postgres = usePostgres(`
  CREATE EXTENSION isn; CREATE EXTENSION pg_trgm; CREATE EXTENSION dblink; CREATE EXTENSION pgstattuple;
  CREATE EXTENSION "uuid-ossp";
  SELECT pg_replication_origin_create('origin');
  DO $$ BEGIN
    EXECUTE format('CREATE FUNCTION here() RETURNS text RETURN %L',
      'host=127.0.0.1 user=postgres dbname=postgres port=' || current_setting('port'));
    EXECUTE format('CREATE FUNCTION start_backup() RETURNS void LANGUAGE sql AS %L',
      CASE WHEN to_regproc('pg_backup_start') IS NULL THEN 'SELECT pg_start_backup(''b'', true, false)'
        ELSE 'SELECT pg_backup_start(''b'', true)' END);
  END $$;
  CREATE FUNCTION run_text(text) RETURNS void LANGUAGE plpgsql AS $$ BEGIN EXECUTE $1; END $$;
  CREATE FUNCTION put(k text, v text) RETURNS text LANGUAGE sql AS $$ SELECT set_config('shop.' || k, v, false) $$;
  CREATE FUNCTION put_locally(k text) RETURNS text LANGUAGE sql AS $$ SELECT set_config('shop.' || k, 'x', true) $$;
  CREATE FUNCTION by_format(k text) RETURNS void LANGUAGE plpgsql AS $$ BEGIN EXECUTE format('SET shop.%I = ann', k); END $$;
  CREATE FUNCTION by_joining(k text) RETURNS void LANGUAGE plpgsql AS $$ BEGIN EXECUTE 'SET ' || 'shop.' || k || ' = ann'; END $$;
  CREATE FUNCTION by_calling(k text) RETURNS void LANGUAGE plpgsql AS $$ BEGIN EXECUTE format('SELECT put(%L, ''ann'')', k); END $$;
  CREATE TABLE clerks (k text);
  CREATE FUNCTION on_clerk() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN PERFORM put(NEW.k, 'ann'); RETURN NULL; END $$;
  CREATE TRIGGER put BEFORE INSERT ON clerks FOR EACH ROW EXECUTE FUNCTION on_clerk();
  CREATE FUNCTION rename(c text) RETURNS void LANGUAGE plpgsql AS $$ BEGIN EXECUTE 'UPDATE clerks' || ' SET ' || c || ' = 1'; END $$;
`);
const scenario = scenarios(
  postgres,
  'SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots; DROP FUNCTION IF EXISTS fresh',
);

const SLOTS = 'SELECT slot_name FROM pg_replication_slots';
const slot = (args: string) => `SELECT 1 FROM pg_create_physical_replication_slot(${args})`;

describe('a temporary slot outlives the errors of others, and not its client', () => {
  const making = {
    'by position': slot(`'s', false, true`),
    'by name': slot(`temporary => true, slot_name => 's'`),
    'by dynamic SQL': `SELECT run_text($$${slot(`'s', false, true`)}$$)`,
  };
  for (const [how, sql] of Object.entries(making)) {
    scenario(how, [
      pinned(sql),
      second(fails('22012', 'SELECT 1 / 0')),
      SLOTS,
      fails('22012', 'SELECT 1 / 0'),
      SLOTS,
    ]);
  }
});

scenario('a lasting slot does not pin', [free(slot(`'s'`)), free(slot(`'t', true, false`)), SLOTS]);

const states: [state: string, make: string, look: string][] = [
  [
    'a replication origin',
    `SELECT pg_replication_origin_session_setup('origin')`,
    'SELECT pg_replication_origin_session_is_setup()',
  ],
  ['weak mode', 'SELECT isn_weak(true)', 'SELECT isn_weak()'],
  ['a dblink connection', `SELECT dblink_connect('c', here())`, 'SELECT dblink_get_connections()'],
];
for (const [state, make, look] of states) {
  scenario(`${state} stays with its client`, [free(look), pinned(make), look, second(look), vanish, look]);
}

scenario('a backup stays with its client', [
  pinned('SELECT start_backup()'),
  fails('55000', 'SELECT start_backup()'),
  vanish,
  'SELECT start_backup()',
]);

scenario('a similarity limit travels', [
  free('SELECT set_limit(0.75)'),
  'SELECT show_limit()',
  second('SELECT show_limit()'),
]);

scenario('what keeps no state does not pin', [
  free('SELECT uuid_generate_v4() IS NULL'),
  free(`SELECT pg_relpages('clerks'), pg_relation_size('clerks'), pg_switch_wal() IS NULL`),
  free(`SELECT * FROM dblink(here(), 'SELECT 1') t (n int)`),
  free(`SELECT put_locally('x'), rename('k')`),
]);

test
  .runIf(FACTS === 'module')
  .each([slot(`'s', false, true`), 'SELECT start_backup()', ...states.map(([, make]) => make)])(
  'the module sees %s in SQL that is computed',
  async (sql) => {
    await postgres.terminateBackends();
    const pooler = await startTestPooler(postgres);
    const client = await pooler.login();
    await client.rows(`SELECT run_text(reverse($$${[...sql].reverse().join('')}$$))`);
    expect(pooler.pool().pinned).toBe(1);
  },
);

scenario('a function that sows a seed pins when it is called, however new it is', [
  free(`CREATE FUNCTION fresh() RETURNS void LANGUAGE sql AS 'SELECT setseed(0.5)'`),
  pinned('SELECT fresh()'),
  'SELECT random()',
]);

describe('a setting is kept when its name is computed', () => {
  const show = `SELECT current_setting('shop.clerk', true)`;
  const ways = {
    'in a function': `SELECT put('clerk', 'ann')`,
    'in a trigger': `INSERT INTO clerks VALUES ('clerk')`,
    'in a DO block': `DO $$ DECLARE k text := 'clerk'; BEGIN PERFORM set_config('shop.' || k, 'ann', false); END $$`,
    'by format': `SELECT by_format('clerk')`,
    'by joining strings': `SELECT by_joining('clerk')`,
    'in a function that dynamic SQL calls': `SELECT by_calling('clerk')`,
    'in a function that is new': `CREATE FUNCTION fresh(k text) RETURNS text RETURN set_config('shop.' || k, 'ann', false);
      SELECT fresh('clerk')`,
    'in a temp function': `CREATE FUNCTION pg_temp.f(k text) RETURNS text LANGUAGE sql
      AS $$ SELECT set_config('shop.' || k, 'ann', false) $$; SELECT pg_temp.f('clerk'); DISCARD TEMP`,
    'in an argument': `SELECT run_text('SET shop.' || 'clerk = ann')`,
    'in a parameter': send(extended('SELECT run_text($1)', `SELECT put('clerk', 'ann')`), sync),
  };
  for (const [way, step] of Object.entries(ways)) scenario(way, [step, show, free('RESET ALL')]);
});
