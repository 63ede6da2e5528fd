import { describe } from 'vitest';
import { extended, invoke, parse, query, sync } from '../support/messages.js';
import { usePostgres } from '../support/postgres.js';
import { scenarios } from '../support/scenario.js';
import { fails, free, pinned, second, send, vanish } from '../support/steps.js';

const postgres = usePostgres(`
  CREATE ROLE clerk;
  CREATE ROLE manager IN ROLE clerk;
  CREATE SCHEMA "Back, Room";
  CREATE TABLE "Back, Room".stock AS SELECT 'hidden' AS place;
  CREATE TABLE stock AS SELECT 'on show' AS place;
  CREATE FUNCTION move_to(text) RETURNS text LANGUAGE sql AS $$ SELECT set_config('shop.region', $1, false) $$;
  CREATE FUNCTION go_south() RETURNS void LANGUAGE plpgsql AS
    $$ BEGIN SET TimeZone = 'Pacific/Auckland'; PERFORM move_to('south'); END $$;
  CREATE FUNCTION tune(text, text) RETURNS text LANGUAGE sql AS 'SELECT set_config($1, $2, false)';
  CREATE FUNCTION scoped() RETURNS text LANGUAGE sql SET lock_timeout = '3s' AS
    $$ SELECT current_setting('lock_timeout') $$;
  CREATE TABLE shifts (clerk text);
  CREATE FUNCTION sign_in() RETURNS trigger LANGUAGE plpgsql AS
    $$ BEGIN PERFORM set_config('shop.clerk', NEW.clerk, false); RETURN NEW; END $$;
  CREATE TRIGGER sign_in BEFORE INSERT ON shifts FOR EACH ROW EXECUTE FUNCTION sign_in();
`);
const scenario = scenarios(postgres);

// A custom setting that another client has used reads '' where a new session has NULL.
const custom = (name: string) => free(`SELECT coalesce(current_setting('shop.${name}', true), '')`);
const whoAmI = free(`SELECT session_user, current_user, current_setting('role')`);
const latin1 = (sql: string) => send(query(Buffer.from(sql, 'latin1')));

scenario('a custom setting follows its client out of a function that is newer than the catalog cache', [
  `CREATE FUNCTION pg_temp.hire() RETURNS text LANGUAGE sql AS $$ SELECT set_config('shop.clerk', 'Temp', false) $$`,
  'SELECT pg_temp.hire()',
  free('DISCARD TEMP'),
  custom('clerk'),
  `CREATE OR REPLACE FUNCTION relocate() RETURNS void LANGUAGE plpgsql AS $$ BEGIN SET shop.aisle = 'nine'; END $$;
   SELECT relocate()`,
  custom('aisle'),
]);

describe('SET', () => {
  scenario('follows its client and no other', [
    free(`SET lock_timeout = '4s'`),
    second(`SET lock_timeout = '5s'; SET enable_seqscan = off`),
    'SHOW lock_timeout; SHOW enable_seqscan',
    second('SHOW lock_timeout; SHOW enable_seqscan'),
    free('SET lock_timeout TO DEFAULT'),
    'SHOW lock_timeout',
    second(vanish),
    second('SHOW lock_timeout'),
  ]);

  scenario('of a reported setting is reported once', [
    free(`SET TIME ZONE 'America/Lima'; SET DateStyle = German`),
    `SELECT timestamptz '2020-02-03 04:05+00'`,
    `SET TIME ZONE 'America/Lima'`,
    free(`SET TIME ZONE INTERVAL '-02:30' HOUR TO MINUTE`),
    `SELECT timestamptz '2020-02-03 04:05+00'`,
    'RESET ALL',
    `SELECT timestamptz '2020-02-03 04:05+00'`,
  ]);

  scenario('in its special forms', [
    free('SET SESSION CHARACTERISTICS AS TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY'),
    'SHOW transaction_isolation',
    fails('25006', `INSERT INTO shifts VALUES ('nobody')`),
    free(`SET SCHEMA 'Back, Room'; SET XML OPTION DOCUMENT`),
    'TABLE stock; SHOW xmloption',
  ]);

  scenario('leaves the next transaction free to choose its isolation', [
    `SET lock_timeout = '4s'`,
    'BEGIN ISOLATION LEVEL SERIALIZABLE READ ONLY DEFERRABLE',
    'SHOW transaction_isolation',
    free('COMMIT'),
    send(extended('BEGIN'), extended('SET TRANSACTION ISOLATION LEVEL REPEATABLE READ'), sync),
    free('COMMIT'),
    'SHOW transaction_isolation',
    free('VACUUM stock'),
    free(send(extended('VACUUM stock'), sync)),
  ]);

  scenario('of search_path keeps its quoting', [
    free('SET search_path = "Back, Room", "$user", public'),
    'TABLE stock; SHOW search_path',
    second('TABLE stock'),
    free(`SELECT set_config('search_path', '', false)`),
    fails('42P01', 'TABLE stock'),
    'SHOW search_path',
  ]);

  scenario('keeps awkward values exactly', [
    free(String.raw`SET shop.region = 'it''s a \ "back\\slash"; $$ --'`),
    custom('region'),
    free('SET standard_conforming_strings = off'),
    custom('region'),
    free(`SET "Shop"."Clerk" = ' naïve ☃\n'`),
    custom('clerk'),
    free(`SET shop.region = '${'long '.repeat(2000)}'`),
    custom('region'),
  ]);

  scenario('that fails changes nothing', [
    `SET lock_timeout = '4s'`,
    fails('22023', `SET lock_timeout = 'soon'`),
    fails('42704', 'SET no_such_setting = 1'),
    fails('55P02', 'SET shared_buffers = 100'),
    free(fails('22012', `SET lock_timeout = '6s'; SELECT 1 / 0`)),
    'SHOW lock_timeout',
  ]);

  scenario('obeys transactions and savepoints', [
    `BEGIN; SET TimeZone = 'Asia/Kabul'; SET shop.region = 'east'`,
    free('ROLLBACK'),
    'SHOW TimeZone',
    custom('region'),
    `BEGIN; SET lock_timeout = '1s'; SAVEPOINT s; SET lock_timeout = '2s'; ROLLBACK TO s`,
    free('COMMIT'),
    'SHOW lock_timeout',
    `BEGIN; SET lock_timeout = '7s'; SET LOCAL lock_timeout = '8s'; SET LOCAL TimeZone = 'Asia/Kabul'`,
    'SHOW lock_timeout',
    free('COMMIT'),
    'SHOW lock_timeout; SHOW TimeZone',
    fails('22012', `BEGIN; SET lock_timeout = '9s'; COMMIT; SET lock_timeout = '10s'; SELECT 1 / 0`),
    'SHOW lock_timeout',
  ]);

  scenario('travels on after a pin ends', [
    `SET lock_timeout = '4s'`,
    pinned('SELECT pg_advisory_lock(1)'),
    `SET shop.region = 'west'`,
    free('SELECT pg_advisory_unlock(1)'),
    'SHOW lock_timeout',
    custom('region'),
    free('DISCARD ALL'),
    'SHOW lock_timeout',
    custom('region'),
  ]);
});

describe('set_config', () => {
  scenario('with a bound name and value', [
    send(parse('set', 'SELECT set_config($1, $2, $3)'), sync),
    free(send(invoke('set', 'shop.region', 'north', 'false'), sync)),
    free(
      send(invoke('set', 'shop.clerk', 'Ada', 'false'), invoke('set', 'lock_timeout', '2s', 'true'), sync),
    ),
    custom('region'),
    custom('clerk'),
    'SHOW lock_timeout',
    second(custom('region')),
  ]);

  scenario('in texts that differ only in their literals', [
    `SELECT set_config('shop.region', 'north', false)`,
    `SELECT set_config('shop.clerk', 'Ada', false)`,
    custom('region'),
    custom('clerk'),
  ]);

  scenario('in functions, blocks and triggers', [
    free('SELECT go_south()'),
    'SHOW TimeZone',
    custom('region'),
    free(`INSERT INTO shifts VALUES ('Grace')`),
    custom('clerk'),
    free(`DO $$ BEGIN SET shop.region = 'inland'; END $$`),
    custom('region'),
    free('SELECT scoped()'),
    'SHOW lock_timeout',
    free(`UPDATE pg_settings SET setting = 'off' WHERE name = 'enable_seqscan'`),
    'SHOW enable_seqscan',
    // A probe could not ask for the name if it were a custom one.
    (postgres.facts === 'module' ? free : pinned)(`SELECT tune('random_' || 'page_cost', '1.25')`),
    'SHOW random_page_cost',
  ]);
});

describe('identity', () => {
  scenario('a role travels, and RESET ALL leaves it', [
    free('SET ROLE clerk'),
    whoAmI,
    second(whoAmI),
    fails('42501', 'TABLE stock'),
    'RESET ALL',
    whoAmI,
    'SET ROLE NONE',
    whoAmI,
    `SELECT set_config('role', 'manager', false)`,
    whoAmI,
    'DISCARD ALL',
    whoAmI,
  ]);

  scenario('session authorization travels with a role and a superuser setting beneath it', [
    'SET track_functions = pl',
    free('SET SESSION AUTHORIZATION manager'),
    free('SET ROLE clerk'),
    whoAmI,
    'SHOW track_functions; SHOW is_superuser',
    fails('42501', 'SET ROLE postgres'),
    free('RESET SESSION AUTHORIZATION'),
    whoAmI,
  ]);

  scenario('a local role ends with its transaction', ['BEGIN; SET LOCAL ROLE clerk', 'COMMIT', whoAmI]);
});

describe('client_encoding', () => {
  scenario('applies to values set before and after it', [
    `SET shop.region = 'Zürich'`,
    free(`SET client_encoding = 'LATIN1'`),
    custom('region'),
    free(latin1(`SET shop.clerk = 'Renée'`)),
    custom('clerk'),
    latin1(`SELECT length('é'), chr(228)`),
    second('SELECT chr(228)'),
    free('RESET client_encoding'),
    custom('clerk'),
    custom('region'),
  ]);

  scenario('keeps a value that it cannot express', [
    `SET shop.region = '東京'`,
    `SET NAMES 'LATIN1'`,
    `SELECT length(current_setting('shop.region'))`,
    `SET NAMES 'UTF8'`,
    custom('region'),
  ]);

  // In Shift JIS the second byte of this character is that of a backslash.
  scenario('with ASCII bytes inside characters hides no statement', [
    `SET client_encoding = 'SJIS'`,
    free(latin1(`SELECT E'\x95\x5c', set_config('shop.region', '\x95\x5c', false) --'`)),
    custom('region'),
  ]);
});
