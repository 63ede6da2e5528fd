CREATE ROLE nobody LOGIN;
CREATE FUNCTION locks(int) RETURNS int IMMUTABLE LANGUAGE sql AS 'SELECT pg_advisory_lock($1); SELECT $1';
CREATE FUNCTION lock_trigger() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN PERFORM locks(1); RETURN NULL; END $$;
CREATE FUNCTION touch() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN NEW.updated_at = now(); RETURN NEW; END $$;

CREATE TABLE plain (id int PRIMARY KEY, n int CHECK (n > 0), updated_at timestamptz DEFAULT now());
CREATE TRIGGER touch BEFORE UPDATE ON plain FOR EACH ROW EXECUTE FUNCTION touch();
CREATE TABLE with_serial (id serial, plain_id int REFERENCES plain ON DELETE CASCADE);
CREATE TABLE with_identity (id int GENERATED ALWAYS AS IDENTITY);
CREATE UNLOGGED TABLE unlogged (n int);
CREATE TABLE "größe" (n int);
CREATE VIEW plain_view AS SELECT id, lower(n::text) FROM plain;

CREATE TABLE owner (id int PRIMARY KEY);
CREATE TABLE guarded (n int REFERENCES owner ON DELETE SET NULL);
CREATE CONSTRAINT TRIGGER later AFTER UPDATE ON guarded INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION lock_trigger();
CREATE VIEW guarded_view AS SELECT * FROM guarded;
CREATE VIEW locking_view AS SELECT locks(1);
CREATE VIEW setting_view AS SELECT set_config('app.view', n::text, false) FROM plain;
CREATE MATERIALIZED VIEW stored AS SELECT locks(1);

CREATE TABLE parted (n int) PARTITION BY LIST (n);
CREATE TABLE part PARTITION OF parted DEFAULT;
CREATE TRIGGER locks AFTER INSERT ON part FOR EACH ROW EXECUTE FUNCTION lock_trigger();
CREATE TABLE ruled (n int);
CREATE RULE also AS ON DELETE TO ruled DO ALSO UPDATE guarded SET n = 1;
CREATE TABLE by_policy (n int);
CREATE POLICY p ON by_policy USING (locks(n) = 1);
CREATE TABLE by_tenant (tenant text);
CREATE POLICY p ON by_tenant USING (tenant = current_setting('app.tenant'));
CREATE TABLE by_default (n int DEFAULT locks(1));
CREATE TABLE by_generated (n int, m int GENERATED ALWAYS AS (locks(n)) STORED);
CREATE TABLE by_check (n int CHECK (locks(n) > 0));
CREATE TABLE by_index (n int);
CREATE INDEX ON by_index (locks(n));
CREATE DOMAIN locking AS int CHECK (locks(VALUE) > 0);
CREATE TYPE holder AS (values_ locking[]);
CREATE TABLE by_domain (h holder);
CREATE TABLE audited (n int);
CREATE FUNCTION audit() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN INSERT INTO plain SELECT n FROM added; RETURN NULL; END $$;
CREATE TRIGGER audit AFTER INSERT ON audited REFERENCING NEW TABLE AS added EXECUTE FUNCTION audit();

CREATE OPERATOR !!! (RIGHTARG = int, FUNCTION = locks);
CREATE TYPE mood AS ENUM ('calm');
CREATE FUNCTION mood_number(mood) RETURNS int LANGUAGE sql AS 'SELECT locks(1)';
CREATE CAST (mood AS int) WITH FUNCTION mood_number AS IMPLICIT;
CREATE TABLE moods (m mood);
CREATE FUNCTION step(int, int) RETURNS int LANGUAGE sql RETURN locks($2);
CREATE AGGREGATE total(int) (SFUNC = step, STYPE = int);
CREATE FUNCTION computed(plain) RETURNS int LANGUAGE sql AS 'SELECT locks(1)';
CREATE FUNCTION defaulted(n int DEFAULT locks(1)) RETURNS int LANGUAGE sql AS 'SELECT n';
CREATE FUNCTION atomic() RETURNS text LANGUAGE sql BEGIN ATOMIC UPDATE guarded SET n = 1; SELECT set_config('app.atomic', '', false); END;
CREATE FUNCTION atomic_local() RETURNS text LANGUAGE sql RETURN set_config('app.atomic', '', true);
CREATE FUNCTION ping(n int) RETURNS int LANGUAGE plpgsql AS $$ BEGIN RETURN pong(n); END $$;
CREATE FUNCTION pong(n int) RETURNS int LANGUAGE plpgsql AS $$ BEGIN LISTEN x; RETURN ping(n); END $$;
CREATE FUNCTION last_id() RETURNS bigint LANGUAGE sql AS 'SELECT lastval()';
CREATE PROCEDURE scratch() LANGUAGE plpgsql AS $$ BEGIN DROP TABLE IF EXISTS s; CREATE TEMP TABLE s (n int); END $$;
CREATE FUNCTION alias(bigint) RETURNS void LANGUAGE internal AS 'pg_advisory_lock_int8';
CREATE SCHEMA other;
CREATE FUNCTION twin() RETURNS int LANGUAGE sql AS 'SELECT 1';
CREATE FUNCTION other.twin() RETURNS int LANGUAGE sql AS 'SELECT locks(1)';
CREATE FOREIGN DATA WRAPPER wrapper;
CREATE SERVER far FOREIGN DATA WRAPPER wrapper;
CREATE FOREIGN TABLE remote (n int) SERVER far;

CREATE FUNCTION every_construct(a int[], OUT result int) LANGUAGE plpgsql AS $body$
#variable_conflict use_column
<<top>>
DECLARE
  r plain%ROWTYPE;
  i CONSTANT plain.id%TYPE NOT NULL := 1;
  c NO SCROLL CURSOR (k int) FOR SELECT * FROM plain WHERE id = k;
  d refcursor;
  j int DEFAULT 2;
BEGIN
  r.n := 1; a[i + 1] = 2;
  SELECT id, n INTO STRICT r.id, j FROM plain;
  IF (CASE WHEN i = 1 THEN true END) THEN NULL; ELSIF i IS NULL THEN RETURN; ELSE ASSERT i > 0, 'no'; END IF;
  CASE i WHEN 1, 2 THEN j := 1; ELSE j := 2; END CASE;
  CASE WHEN i = 1 THEN j := 1; END CASE;
  FOR k IN REVERSE 10..1 BY 2 LOOP CONTINUE WHEN k = 4; END LOOP;
  FOR r IN SELECT * FROM plain LOOP EXIT top; END LOOP;
  FOR q IN c(k := 1) LOOP NULL; END LOOP;
  FOREACH j IN ARRAY a LOOP NULL; END LOOP;
  WHILE j < 1 LOOP j := j + 1; END LOOP;
  OPEN d FOR SELECT 1; FETCH NEXT FROM d INTO j; MOVE FORWARD 2 IN d;
  GET DIAGNOSTICS j = ROW_COUNT;
  RAISE NOTICE 'it''s; %', j USING HINT = 'x' || j, COLUMN = 'n';
EXCEPTION WHEN unique_violation OR SQLSTATE '22012' THEN RAISE; WHEN OTHERS THEN result := 0;
END top
$body$;
