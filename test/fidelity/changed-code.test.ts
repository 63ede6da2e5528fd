/** Code that is changed on a direct connection counts at once for the statements that reach it. */

import { expect, test } from 'vitest';
import { histories } from '../support/histories.js';
import { invoke, parse, sync } from '../support/messages.js';
import { startTestPooler } from '../support/pooler.js';
import { usePostgres } from '../support/postgres.js';
import { until } from '../support/until.js';

const postgres = usePostgres('CREATE ROLE member LOGIN');
const RESET = `
  DROP SCHEMA IF EXISTS public, annex CASCADE; CREATE SCHEMA public; CREATE SCHEMA annex;
  CREATE FUNCTION greet(numeric) RETURNS text LANGUAGE plpgsql AS $$ BEGIN RETURN 'hello'; END $$;
  CREATE FUNCTION "grüß ""x"""() RETURNS text LANGUAGE sql AS $$ SELECT 'hello' $$;
  CREATE FUNCTION outermost() RETURNS text LANGUAGE sql BEGIN ATOMIC SELECT greet(1.0); END;
  CREATE FUNCTION sign() RETURNS text LANGUAGE sql AS $$ SELECT set_config('shop.clerk', 'Ann', false) $$;
  CREATE FUNCTION sign_row() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN PERFORM sign(); RETURN NEW; END $$;
  CREATE FUNCTION pass_row() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RETURN NEW; END $$;
  CREATE FUNCTION compare(int, text) RETURNS text LANGUAGE sql AS 'SELECT $2';
  CREATE OPERATOR <#> (LEFTARG = int, RIGHTARG = text, FUNCTION = compare);
  CREATE VIEW window_display AS SELECT 'hello'::text AS sign;
  CREATE TABLE watched (n int); CREATE TRIGGER pass BEFORE INSERT ON watched FOR EACH ROW EXECUTE FUNCTION pass_row();
  CREATE TABLE policed AS SELECT 1 AS n; ALTER TABLE policed ENABLE ROW LEVEL SECURITY;
  CREATE POLICY own ON policed USING (true);
  CREATE TABLE plain (n int);
  CREATE SEQUENCE tickets;
  GRANT ALL ON SCHEMA public, annex TO member; GRANT ALL ON ALL TABLES IN SCHEMA public TO member;
  GRANT ALL ON tickets TO member`;
const history = histories(postgres, RESET, { postgres: '', member: '' });

const SIGN = `set_config('shop.clerk', 'Ann', false)`;
const MEMBER = { user: 'member', options: '-c search_path=annex,public' };
const LOOK = `SELECT nullif(current_setting('shop.clerk', true), ''), current_setting('work_mem'),
  (SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid())`;
const greetWith = (body: string, name = 'greet(numeric)') =>
  `CREATE OR REPLACE FUNCTION ${name} RETURNS text LANGUAGE plpgsql AS $$ BEGIN ${body}; RETURN 'hello'; END $$`;

const changes: [what: string, sql: string, change: string][] = [
  ['a function', 'SELECT greet(1)', greetWith(`PERFORM ${SIGN}; SET work_mem = '5MB'`)],
  ['a function with an odd name', 'SELECT "grüß ""x"""()', greetWith(`PERFORM ${SIGN}`, '"grüß ""x"""()')],
  ['a nested function', 'SELECT outermost()', greetWith('PERFORM sign()')],
  ['a new overload', 'SELECT greet(1)', greetWith(`PERFORM ${SIGN}`, 'greet(int)')],
  ['a namesake earlier in the path', 'SELECT greet(1)', greetWith(`PERFORM ${SIGN}`, 'annex.greet(numeric)')],
  ['a view', 'TABLE window_display', `CREATE OR REPLACE VIEW window_display AS SELECT ${SIGN} AS sign`],
  [
    'a namesake of a view',
    'TABLE window_display',
    `CREATE VIEW annex.window_display AS SELECT ${SIGN} AS sign; GRANT SELECT ON annex.window_display TO member`,
  ],
  ['a policy', 'TABLE policed', `ALTER POLICY own ON policed USING (${SIGN} > '')`],
  [
    `a trigger's function`,
    'INSERT INTO watched VALUES (1)',
    `CREATE OR REPLACE FUNCTION pass_row() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN PERFORM ${SIGN}; RETURN NEW; END $$`,
  ],
  [
    'a second trigger',
    'INSERT INTO watched VALUES (1)',
    'CREATE TRIGGER sign AFTER INSERT ON watched FOR EACH ROW EXECUTE FUNCTION sign_row()',
  ],
  [
    'a default beside a trigger',
    'INSERT INTO watched DEFAULT VALUES',
    'ALTER TABLE watched ALTER n SET DEFAULT length(sign())',
  ],
  [
    'an operator',
    `SELECT 1 <#> 'a'`,
    `${greetWith(`PERFORM ${SIGN}`, 'other(int, text)')};
     CREATE OPERATOR annex.<#> (LEFTARG = int, RIGHTARG = text, FUNCTION = other)`,
  ],
];

for (const [what, sql, change] of changes) {
  history(`the state that ${what} makes is its caller's alone`, async ({ connect }) => {
    const [client, stranger] = [await connect(MEMBER), await connect(MEMBER)];
    await client.send(sql);
    await postgres.admin.rows(change);
    await client.send(sql);
    await stranger.send(LOOK);
    await client.send(LOOK);
  });
}

history(
  'a lock that new code takes in a block, by a prepared statement, pins',
  async ({ connect }) => {
    const [client, stranger] = [await connect(), await connect()];
    await client.send(Buffer.concat([parse('s', 'SELECT greet(1)'), invoke('s'), sync]));
    await postgres.admin.rows(greetWith('PERFORM pg_advisory_lock(1)'));
    for (const step of ['BEGIN', Buffer.concat([invoke('s'), sync]), 'ROLLBACK']) await client.send(step);
    await stranger.send(LOOK);
    await client.send(LOOK);
  },
  2,
);

history(
  'a seed that new code sows stays with its caller',
  async ({ connect }) => {
    const [client, stranger] = [await connect(), await connect()];
    await client.send('SELECT greet(1)');
    await postgres.admin.rows(greetWith('PERFORM setseed(0.5)'));
    await client.send('SELECT greet(1)');
    await stranger.send('BEGIN; SELECT random() < 2');
    await client.send('SELECT random()');
  },
  2,
);

history(`new code does not get a stranger's lastval`, async ({ connect }) => {
  const [client, stranger] = [await connect(), await connect()];
  await client.send('SELECT greet(1)');
  await stranger.send(`SELECT nextval('tickets')`);
  await postgres.admin.rows(greetWith('RETURN lastval()'));
  await client.send('SELECT greet(1)');
});

history('what a function makes is found where its name leads to too many to check', async ({ connect }) => {
  const [client, stranger] = [await connect(), await connect()];
  await client.send(`DO $$ BEGIN FOR n IN 1..300 LOOP EXECUTE format(
    'CREATE TYPE kind%1$s AS ENUM (); CREATE FUNCTION greet(kind%1$s) RETURNS int LANGUAGE sql RETURN 1', n); END LOOP; END $$`);
  await client.send('SELECT greet(1)');
  await postgres.admin.rows(greetWith(`PERFORM ${SIGN}`));
  await client.send('SELECT greet(1)');
  await stranger.send(LOOK);
  await client.send(LOOK);
});

test.runIf(postgres.facts === 'probe')(
  'a plain table is checked once a second, and not probed for',
  async () => {
    await postgres.admin.rows(RESET);
    const pooler = await startTestPooler(postgres, { settings: { default_pool_size: 1 } });
    const [client, stranger] = [await pooler.login(), await pooler.login()];
    let statements = 0;
    await until(async () => {
      for (let n = 0; n < 20; n++, statements++) await client.rows('INSERT INTO plain VALUES (1)');
      return pooler.pool().versionChecks >= 2;
    });
    expect(pooler.pool().probes).toBe(0);
    expect(pooler.pool().versionChecks).toBeLessThan(statements / 5);

    await postgres.admin.rows(
      'CREATE TRIGGER sign AFTER INSERT ON plain FOR EACH ROW EXECUTE FUNCTION sign_row()',
    );
    const { versionChecks } = pooler.pool();
    await until(async () => {
      await client.rows('INSERT INTO plain VALUES (1)');
      return pooler.pool().versionChecks > versionChecks;
    });
    expect(await stranger.value(LOOK)).toBe(null);
    expect(await client.value(LOOK)).toBe('Ann');
  },
);

test.runIf(postgres.facts === 'probe')(`temp objects and TRUNCATE do not pass for changes`, async () => {
  await postgres.admin.rows(RESET);
  const pooler = await startTestPooler(postgres);
  const client = await pooler.login();
  await postgres.admin.rows(
    `TRUNCATE watched; CREATE TEMP TABLE watched (); ${greetWith('NULL', 'pg_temp.greet(int)')}`,
  );
  await client.rows('INSERT INTO watched SELECT length(greet(1))');
  await postgres.admin.rows('DISCARD TEMP');
  expect(pooler.pool()).toMatchObject({ probes: 0, versionChecks: 1 });
});
