/** Statements that look harmless, and take a session lock by way of something in the catalog. */

import { extended, invoke, parse, query, sync } from '../support/messages.js';
import { usePostgres } from '../support/postgres.js';
import { scenarios } from '../support/scenario.js';
import { fails, free, pinned, second, send } from '../support/steps.js';

const postgres = usePostgres(`
  CREATE FUNCTION grab(int) RETURNS int LANGUAGE plpgsql AS $$ BEGIN PERFORM pg_advisory_lock($1); RETURN $1; END $$;
  CREATE FUNCTION middle(int) RETURNS int LANGUAGE sql AS 'SELECT grab($1)';
  CREATE FUNCTION outermost(int) RETURNS int LANGUAGE sql BEGIN ATOMIC SELECT middle($1); END;
  CREATE FUNCTION fibber(int) RETURNS int LANGUAGE plpgsql IMMUTABLE AS $$ BEGIN RETURN grab($1); END $$;
  CREATE FUNCTION with_default(n int DEFAULT grab(1)) RETURNS int LANGUAGE sql AS 'SELECT n';
  CREATE FUNCTION assembled() RETURNS void LANGUAGE plpgsql AS $$ BEGIN EXECUTE 'SELECT gr' || 'ab(1)'; END $$;
  CREATE FUNCTION grab_row() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN PERFORM grab(1); RETURN NEW; END $$;
  CREATE FUNCTION grab_both(int, int) RETURNS int LANGUAGE sql AS 'SELECT grab($2)';
  CREATE PROCEDURE grab_and_commit() LANGUAGE plpgsql AS $$ BEGIN PERFORM grab(1); COMMIT; END $$;
  CREATE OPERATOR <#> (LEFTARG = int, RIGHTARG = int, FUNCTION = grab_both);
  CREATE AGGREGATE grab_all(int) (SFUNC = grab_both, STYPE = int, INITCOND = 0);
  CREATE TYPE token AS (n int);
  CREATE FUNCTION to_token(int) RETURNS token LANGUAGE sql AS 'SELECT grab($1)';
  CREATE CAST (int AS token) WITH FUNCTION to_token(int);
  CREATE DOMAIN grabbed AS int CHECK (grab(VALUE) > 0);
  CREATE VIEW inner_view AS SELECT grab(1);
  CREATE VIEW outer_view AS TABLE inner_view;

  CREATE TABLE triggered (n int);
  CREATE TRIGGER grab AFTER INSERT ON triggered FOR EACH ROW EXECUTE FUNCTION grab_row();
  CREATE TABLE deferred (n int);
  CREATE CONSTRAINT TRIGGER grab AFTER INSERT ON deferred INITIALLY DEFERRED
    FOR EACH ROW EXECUTE FUNCTION grab_row();
  CREATE TABLE defaulted (n int DEFAULT grab(1));
  CREATE TABLE checked (n int CHECK (grab(n) > 0));
  CREATE TABLE typed (n grabbed);
  CREATE TABLE ruled (n int);
  CREATE RULE forward AS ON INSERT TO ruled DO ALSO INSERT INTO triggered VALUES (NEW.n);
  CREATE TABLE parted (n int) PARTITION BY LIST (n);
  CREATE TABLE part PARTITION OF parted DEFAULT;
  CREATE TRIGGER grab AFTER INSERT ON part FOR EACH ROW EXECUTE FUNCTION grab_row();
  CREATE TABLE parent (n int PRIMARY KEY);
  CREATE TABLE child (n int REFERENCES parent ON DELETE CASCADE);
  CREATE TRIGGER grab AFTER DELETE ON child FOR EACH ROW EXECUTE FUNCTION grab_row();
  CREATE ROLE visitor;
  CREATE TABLE policed AS SELECT 1 AS n;
  ALTER TABLE policed ENABLE ROW LEVEL SECURITY;
  CREATE POLICY grab ON policed USING (grab(n) > 0);
  GRANT SELECT ON policed TO visitor;
  CREATE SCHEMA annex;
  CREATE FUNCTION annex.upper(int) RETURNS int LANGUAGE sql AS 'SELECT public.grab($1)';
`);
const scenario = scenarios(
  postgres,
  `DROP TABLE IF EXISTS quiet; CREATE TABLE quiet (n int);
   CREATE OR REPLACE FUNCTION fickle() RETURNS int LANGUAGE sql AS 'SELECT 1';
   INSERT INTO parent VALUES (1) ON CONFLICT DO NOTHING; INSERT INTO child VALUES (1)`,
);

const unlock = free('SELECT pg_advisory_unlock(1), pg_advisory_unlock_all()');

const routes: [route: string, sql: string, setUp?: string][] = [
  ['nested functions', 'SELECT outermost(1)'],
  ['a function that claims to be immutable', 'SELECT fibber(1)'],
  [`an argument's default`, 'SELECT with_default()'],
  ['dynamic SQL', 'SELECT assembled()'],
  ['a built-in function that runs SQL', `SELECT query_to_xml('SELECT grab(1)', true, true, '')`],
  ['a DO block', 'DO $$ BEGIN PERFORM middle(1); END $$'],
  ['a procedure that commits', 'CALL grab_and_commit()'],
  ['an operator', 'SELECT 0 <#> 1'],
  ['an aggregate', 'SELECT grab_all(1)'],
  ['a cast', 'SELECT 1::token'],
  ['a view of a view', 'TABLE outer_view'],
  ['a trigger', 'INSERT INTO triggered VALUES (1)'],
  ['a writing CTE', 'WITH added AS (INSERT INTO triggered VALUES (1) RETURNING n) TABLE added'],
  ['a column default', 'INSERT INTO defaulted DEFAULT VALUES'],
  ['a check constraint', 'INSERT INTO checked VALUES (1)'],
  [`a column's domain`, 'INSERT INTO typed VALUES (1)'],
  ['a rule', 'INSERT INTO ruled VALUES (1)'],
  [`a partition's trigger`, 'INSERT INTO parted VALUES (1)'],
  ['a cascading delete', 'DELETE FROM parent'],
  ['a row policy', 'TABLE policed', 'SET ROLE visitor'],
  [`a function with a built-in's name`, 'SELECT upper(1)', 'SET search_path = annex, public'],
  ['a Unicode-escaped name', String.raw`SELECT U&"gr\0061b"(1)`],
  [
    'text that hides in a string under other quoting rules',
    String.raw`SELECT '\'', grab(1) --'`,
    'SET standard_conforming_strings = off; SET escape_string_warning = off',
  ],
];

for (const [route, sql, setUp = 'SELECT 1'] of routes) {
  scenario(`a lock taken through ${route} pins`, [free(setUp), pinned(sql), unlock]);
}

scenario('a deferred trigger pins when it fires at commit', [
  pinned(send(extended('INSERT INTO deferred VALUES ($1)', '1'), sync)),
  unlock,
  'BEGIN',
  'INSERT INTO deferred VALUES (1)',
  pinned('COMMIT'),
  unlock,
]);

scenario('a lock taken by a statement that then fails pins', [
  pinned(fails('23514', 'INSERT INTO checked VALUES (1), (0)')),
  unlock,
]);

const addTrigger = 'CREATE TRIGGER grab AFTER INSERT ON quiet FOR EACH ROW EXECUTE FUNCTION grab_row()';

scenario('a trigger added through the pooler counts at once, for every client', [
  free('INSERT INTO quiet VALUES (1)'),
  free(send(parse('add', 'INSERT INTO quiet VALUES (2)'), invoke('add'), sync)),
  second(addTrigger),
  pinned('INSERT INTO quiet VALUES (1)'),
  unlock,
  pinned(send(invoke('add'), sync)),
  unlock,
]);

scenario('a trigger counts in the write that adds it', [
  free('INSERT INTO quiet VALUES (1)'),
  pinned(send(query(addTrigger), query('INSERT INTO quiet VALUES (1)'))),
  unlock,
]);

scenario('a function replaced in a long transaction counts from its commit', [
  second(`BEGIN; CREATE OR REPLACE FUNCTION fickle() RETURNS int LANGUAGE sql AS 'SELECT grab(1)'`),
  free('SELECT fickle()'),
  second('COMMIT'),
  pinned('SELECT fickle()'),
  unlock,
]);
