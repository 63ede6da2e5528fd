import { describe, expect, test } from 'vitest';
import { histories } from '../support/histories.js';
import { extended, invoke, parse, query, sync } from '../support/messages.js';
import { startTestPooler } from '../support/pooler.js';
import { usePostgres } from '../support/postgres.js';
import { errorsOf } from '../support/transcript.js';

const postgres = usePostgres(`
  CREATE ROLE member LOGIN NOINHERIT; CREATE ROLE editor; GRANT editor TO member;
  CREATE SCHEMA press AUTHORIZATION editor;
  CREATE TEXT SEARCH CONFIGURATION press.plain (COPY = simple);
  ALTER DATABASE postgres SET DateStyle = 'ISO, DMY';
  ALTER DATABASE postgres SET shop.currency = 'EUR';

  CREATE SCHEMA north; CREATE TABLE north.stock AS SELECT 'north' AS site; CREATE TABLE stock AS SELECT 'main' AS site;
  CREATE FUNCTION main_site() RETURNS text LANGUAGE plpgsql AS $$ BEGIN RESET search_path; RETURN (TABLE stock); END $$;

  CREATE TABLE letters (shop int, body text); INSERT INTO letters VALUES (1, 'for one'), (2, 'for two');
  CREATE FUNCTION own_shop() RETURNS int IMMUTABLE LANGUAGE sql AS $$ SELECT current_setting('shop.id')::int $$;
  ALTER TABLE letters ENABLE ROW LEVEL SECURITY; CREATE POLICY own ON letters USING (shop = own_shop());
  GRANT SELECT ON letters TO member;
  CREATE FUNCTION mail() RETURNS text STABLE LANGUAGE plpgsql AS $$ BEGIN RETURN (SELECT max(body) FROM letters); END $$;
  CREATE FUNCTION noon() RETURNS numeric STABLE LANGUAGE plpgsql AS $$
    BEGIN RETURN extract(epoch FROM '2020-01-01 12:00'::timestamptz); END $$;
  CREATE FUNCTION fresh() RETURNS bool STABLE LANGUAGE plpgsql AS $$ BEGIN RETURN 'now'::timestamptz = now(); END $$;

  CREATE TABLE visits (clerk text DEFAULT coalesce(current_setting('shop.clerk', true), 'no one'));
  CREATE FUNCTION sign_in(bool) RETURNS void LANGUAGE plpgsql AS $$
    BEGIN IF $1 THEN PERFORM set_config('shop.clerk', 'Ann', true); END IF; END $$;
  CREATE SEQUENCE tickets CACHE 20;
  CREATE FUNCTION label() RETURNS text LANGUAGE plpgsql AS $$ BEGIN RETURN 'A'::bytea::text; END $$;
  CREATE FUNCTION site() RETURNS text LANGUAGE plpgsql AS $$ BEGIN RETURN (TABLE stock); END $$;
  CREATE FUNCTION go_to(path text) RETURNS text LANGUAGE sql AS $$ SELECT set_config('search_path', path, true) $$;
  CREATE TABLE ledger AS SELECT 1 AS line; ALTER TABLE ledger ENABLE ROW LEVEL SECURITY; 
  CREATE POLICY clerks ON ledger USING (line = 2 OR current_setting('shop.clerk', true)::text = 'Ann');
  CREATE TABLE checked (CHECK (current_setting('shop.clerk', true) = 'Ann'));
  CREATE VIEW on_duty AS SELECT coalesce(current_setting('shop.clerk', true), 'no one') <> 'Ann' AS other;
  GRANT ALL ON stock, visits, ledger, on_duty TO member;
  CREATE FUNCTION greet() RETURNS text LANGUAGE plpgsql AS $$
    BEGIN IF current_setting('shop.clerk', true) = 'Ann' THEN RETURN 'Ann'; END IF; RETURN 'stranger'; END $$;
  CREATE FUNCTION is_ann() RETURNS bool LANGUAGE plpgsql AS $$
    BEGIN RETURN current_setting('shop.clerk', true) = 'Ann'; END $$;
  CREATE FUNCTION stamp(query text) RETURNS text LANGUAGE plpgsql AS $$
    BEGIN EXECUTE query; RETURN concat(nullif(current_setting('shop.clerk', true), ''), current_schemas(false)); END $$;
`);
const history = histories(postgres, `SELECT setval('tickets', 1, false)`, { postgres: '', member: '' });

const CLERK = `SELECT current_setting('shop.clerk', true)`;
const VISIT = 'INSERT INTO visits DEFAULT VALUES RETURNING clerk';
const SIGN_IN = `BEGIN; SET LOCAL shop.clerk = 'Ann'; COMMIT`;
const NORTH = { options: '-c search_path=north,public' };
const segment = (...messages: Buffer[]) => Buffer.concat([...messages, sync]);

describe("a stranger's plans are not used", () => {
  history('where an immutable function reads a setting', async ({ connect }) => {
    const clients = [await connect({ user: 'member' }), await connect({ user: 'member' })];
    for (const [at, client] of clients.entries()) await client.send(`SET shop.id = ${at + 1}`);
    for (const client of [...clients, ...clients]) await client.send('SELECT mail()');
  });

  history('in a prepared statement that they share', async ({ connect }) => {
    const clients = [await connect({ user: 'member' }), await connect({ user: 'member' })];
    for (const [at, client] of clients.entries()) {
      await client.send(`SET shop.id = ${at + 1}`);
      await client.send(segment(parse('mail', 'SELECT body FROM letters')));
    }
    for (const client of [...clients, ...clients]) await client.send(segment(invoke('mail')));
  });

  history('where that setting is local', async ({ visit }) => {
    for (const id of [1, 2])
      await visit(['BEGIN', `SET LOCAL shop.id = ${id}`, 'SELECT mail()', 'COMMIT'], { user: 'member' });
  });

  history('under another time zone', async ({ visit }) => {
    await visit('SELECT noon()', { TimeZone: 'Asia/Tokyo' });
    await visit('SELECT noon()');
    await visit(['BEGIN', `SET LOCAL TimeZone = 'America/Lima'`, 'SELECT noon()', 'COMMIT']);
    await visit('SELECT noon()');
  });

  history('under another local output format', async ({ visit }) => {
    await visit('SELECT label()');
    await visit(['BEGIN', `SET LOCAL bytea_output = 'escape'`, 'SELECT label()', 'COMMIT']);
    await visit('SELECT label()');
  });

  history('where a temp table hides the one that they read', async ({ visit }) => {
    for (let round = 0; round < 5; round++) {
      await visit(['CREATE TEMP TABLE basket ()', 'DROP TABLE basket', 'SELECT site()']);
      await visit([
        'BEGIN',
        `CREATE TEMP TABLE stock ON COMMIT DROP AS SELECT 'temp'::text`,
        'SELECT site()',
        'COMMIT',
      ]);
    }
  });

  history(`where they hold a moment`, async ({ visit }) => {
    await visit('SELECT fresh()');
    await visit('SELECT fresh()');
  });

  history("and discarding them leaves a client's own statements as they were", async ({ connect, visit }) => {
    const client = await connect();
    await visit('SELECT noon()');
    await client.send(segment(parse('fixed', `SELECT extract(epoch FROM '2020-01-01'::timestamptz)`)));
    await client.send(`SET TimeZone = 'Asia/Tokyo'`);
    await client.send('SELECT noon()');
    await client.send(segment(invoke('fixed')));
    await visit('SELECT fresh()');
    await client.send(segment(invoke('fixed')));
    await visit('SELECT fresh()');
    await client.send(segment(invoke('fixed')));
  });
});

describe('values that a sequence has cached do not go to', () => {
  const NEXT = `SELECT nextval('tickets')`;

  history('a client that comes later', async ({ visit }) => {
    await visit(NEXT);
    await postgres.admin.rows(`SELECT setval('tickets', 100)`);
    await visit(NEXT);
  });

  history('one that has been there, and has not drawn', async ({ connect, visit }) => {
    const client = await connect();
    await visit(NEXT);
    for (const step of ['BEGIN', 'SELECT 1', NEXT, 'COMMIT']) await client.send(step);
  });

  history(
    'one that has set the sequence on another server',
    async ({ connect }) => {
      const [client, stranger] = [await connect(), await connect()];
      await client.send(NEXT);
      await stranger.send('BEGIN; SELECT 1');
      await client.send(`SELECT setval('tickets', 100)`);
      await stranger.send('COMMIT');
      await (await connect()).send('BEGIN; SELECT 1');
      await client.send(NEXT);
    },
    2,
  );
});

describe('a start-up value is the reset value', () => {
  history('for the next statement of a Query', ({ visit }) => visit('RESET search_path; TABLE stock', NORTH));
  history('after RESET ALL', ({ visit }) => visit('RESET ALL; TABLE stock', NORTH));
  history('inside a function', ({ visit }) => visit('SELECT main_site()', NORTH));
  history('for set_config', ({ visit }) => visit(`SELECT set_config('search_path', NULL, false)`, NORTH));
  history('for a NULL that is computed', ({ visit }) => visit('SELECT go_to(NULL)', NORTH));
  history('for a NULL that is bound', async ({ visit }) => {
    const unset = segment(extended('SELECT set_config($1, $2, true)', 'search_path', null));
    await visit(['BEGIN', unset, 'TABLE stock', 'COMMIT'], NORTH);
  });
  history('in pg_settings', ({ visit }) =>
    visit(`SELECT reset_val, source FROM pg_settings WHERE name = 'search_path'`, NORTH),
  );
  history('late in a block', ({ visit }) => visit(['BEGIN', VISIT, 'SELECT main_site()', 'COMMIT'], NORTH));
  history('of a custom setting, and of application_name', ({ visit }) =>
    visit('RESET shop.clerk; RESET application_name; SHOW shop.clerk; SHOW application_name', {
      options: '-c shop.clerk=Bo',
      application_name: 'till',
    }),
  );
  history('of its own client only', async ({ visit }) => {
    await visit('RESET search_path; TABLE stock', NORTH);
    await visit('TABLE stock');
    await visit('RESET search_path; TABLE stock', NORTH);
    await visit('RESET search_path; TABLE stock', { options: '-c search_path=public' });
  });
  history(
    'and not the value that it has SET, on a server that was opened with that one',
    async ({ connect, visit }) => {
      const client = await connect({ work_mem: '8MB' });
      await client.send(`SET work_mem = '16MB'`);
      await visit('RESET work_mem; SHOW work_mem', { work_mem: '16MB' });
      for (const step of ['RESET TimeZone', 'SHOW work_mem']) await client.send(step);
    },
  );
  history("and half a DateStyle is completed from the server's file", ({ visit }) =>
    visit(`SELECT '01/02/2020'::date`, { DateStyle: 'ISO' }),
  );
});

describe("a stranger's custom name is not seen", () => {
  const unseen = (name: string, steps: string | (string | Buffer)[]) =>
    history(name, async ({ visit }) => {
      await visit(SIGN_IN);
      await visit(steps);
    });

  history('when the text that defines it first ends a failed block', async ({ visit }) => {
    await visit(['BEGIN', 'SELECT 1 / 0', 'ROLLBACK; RESET shop.clerk']);
    await visit(CLERK);
  });
  unseen('by current_setting', CLERK);
  unseen('by SHOW', 'SHOW shop.clerk');
  unseen('by a default', VISIT);
  unseen('by a check, which NULL passes', 'INSERT INTO checked DEFAULT VALUES');
  unseen('by a comparison that is returned', 'SELECT is_ann()');
  unseen('by one that is negated', `SELECT WHERE NOT current_setting('shop.clerk', true) = 'Ann'`);
  unseen('by one with its fallback', `SELECT coalesce(current_setting('shop.clerk', true), 'Bo') = 'Bo'`);
  unseen('under a bound name', [segment(extended('SELECT current_setting($1, true)', 'shop.clerk'))]);
  unseen('under a computed name', `SELECT current_setting('shop.' || k, true) FROM (VALUES ('clerk')) v (k)`);
  unseen('by a prepared statement', [segment(parse('clerk', CLERK)), segment(invoke('clerk'))]);
  unseen('late in a block', ['BEGIN', 'TABLE stock', VISIT, 'COMMIT']);
  unseen('late in a segment', [segment(extended('TABLE stock'), extended(VISIT))]);
  unseen('by a pinned client', ['CREATE TEMP TABLE basket ()', CLERK]);
  unseen('by a listener', ['LISTEN orders', CLERK, `NOTIFY orders`]);
  unseen('behind other segments', [
    Buffer.concat([query(VISIT.replace('DEFAULT VALUES', `VALUES ('')`)), query(CLERK)]),
  ]);

  const LOCAL = `SELECT current_setting('work_mem'), current_setting('shop.id'), current_setting('transaction_isolation')`;
  const setLocal = extended('SELECT set_config($1, $2, true)', 'shop.id', '7');
  unseen('by a block that moves with its local values', [
    'BEGIN ISOLATION LEVEL REPEATABLE READ',
    `SET LOCAL work_mem = '9MB'`,
    segment(setLocal),
    'SAVEPOINT start',
    CLERK,
    'ROLLBACK TO start',
    LOCAL,
    'COMMIT',
    `SELECT current_setting('shop.id')`,
  ]);
  unseen('by a block that is all in one segment', [
    segment(extended('BEGIN'), setLocal, extended(CLERK), extended(LOCAL)),
    'COMMIT',
  ]);
  unseen('by a segment that is no block', [segment(setLocal, extended(CLERK), extended(LOCAL)), LOCAL]);

  history('when a function defined it', async ({ visit }) => {
    await visit('SELECT sign_in(true)');
    await visit(CLERK);
  });
  history('when its name was computed', async ({ visit }) => {
    await visit(`SELECT set_config('shop.' || 'clerk', 'Ann', true)`);
    await visit(CLERK);
  });
  history('when it was given at start-up', async ({ visit }) => {
    await visit('SELECT 1', { options: '-c shop.clerk=Ann' });
    await visit(CLERK);
  });
});

describe("a client's own custom name", () => {
  const elsewhere = (name: string, ...steps: string[]) =>
    history(
      name,
      async ({ connect }) => {
        const [client, stranger] = [await connect(), await connect()];
        for (const step of steps) await client.send(step);
        await stranger.send('BEGIN; SELECT 1');
        await client.send(CLERK);
      },
      2,
    );

  elsewhere('stays defined after SET LOCAL', SIGN_IN);
  elsewhere('stays defined after RESET', `SET shop.clerk = 'Ann'`, 'RESET ALL');
  elsewhere('stays defined after a function has set it', 'SELECT sign_in(true)');
  elsewhere('is not defined by a branch that was not taken', 'SELECT sign_in(false)');
  elsewhere('is not defined by a statement that was not reached', `SELECT 1 / 0; SET shop.clerk = 'Ann'`);
});

history("a stranger's temp schema is not seen", async ({ visit }) => {
  const makeOne = ['CREATE TEMP TABLE basket ()', 'DROP TABLE basket'];
  for (const sql of [
    'SELECT pg_my_temp_schema()',
    'SELECT current_schemas(true)',
    `SET temp_buffers = '9MB'`,
    `SELECT count(*) FROM pg_namespace n LEFT JOIN pg_class ON relnamespace = n.oid AND relkind = 'S'
      WHERE nspname = ANY (current_schemas(true))`,
  ]) {
    await visit([makeOne[0], 'INSERT INTO basket DEFAULT VALUES', makeOne[1]]);
    await visit(sql);
  }
});

history("a stranger's library is not seen", async ({ visit }) => {
  const loadOne = 'SELECT noon()';
  await visit(loadOne);
  await visit(`SELECT current_setting('plpgsql.variable_conflict', true)`);
  await visit(loadOne);
  await visit(`SELECT count(*) FROM pg_settings WHERE name LIKE 'plpgsql%'`);
  await visit(loadOne);
  await visit('SHOW plpgsql.extra_errors', { options: '-c plpgsql.extra_errors=nonsense' });
});

describe("a client's own library is loaded where it reads", () => {
  const NAME = 'plpgsql.variable_conflict';
  const reads = (name: string, ...steps: (string | Buffer)[]) =>
    history(
      name,
      async ({ connect }) => {
        const [client, stranger] = [await connect({ user: 'member' }), await connect({ user: 'member' })];
        await client.send('SELECT noon()');
        await stranger.send('BEGIN; SELECT 1');
        for (const step of steps) await client.send(step);
      },
      2,
    );

  reads('with SHOW', `SHOW ${NAME}`);
  reads('with current_setting', `SELECT current_setting('${NAME}', true)`);
  reads('late in a block', 'BEGIN', 'SELECT 1', segment(extended(`SHOW ${NAME}`)), 'COMMIT');
  reads('under a bound name', segment(extended('SELECT 1'), extended('SELECT current_setting($1)', NAME)));
  reads('in pg_settings', `SELECT count(*) FROM pg_settings WHERE name LIKE 'plpgsql%'`);
});

describe('a statement that cannot tell is not refused', () => {
  /** The first rounds use up the moves that are made for no known need. */
  const late = (name: string, stranger: string[], statements: string[]) =>
    history(name, async ({ visit }) => {
      for (let round = 0; round < 4; round++) {
        await visit(stranger);
        await visit(['BEGIN', 'TABLE stock', 'COMMIT']);
      }
      for (const sql of statements)
        await visit(['BEGIN', 'SET LOCAL ROLE member', 'TABLE stock', sql, 'COMMIT']);
    });

  late(
    "when it tests objects' schemas",
    ['CREATE TEMP TABLE basket ()', 'DROP TABLE basket'],
    [
      `SELECT n.nspname = ANY (current_schemas(true)), n.nspname FROM pg_catalog.pg_type t
        JOIN pg_catalog.pg_namespace n ON t.typnamespace = n.oid WHERE t.oid = 25`,
      `SELECT relname FROM pg_class WHERE relname = 'stock' AND NOT pg_is_other_temp_schema(relnamespace)`,
      'SELECT relname FROM pg_class WHERE relnamespace = pg_my_temp_schema()',
      `SELECT table_schema FROM information_schema.tables
        WHERE table_name = 'stock' AND table_schema = ANY (current_schemas(true))`,
    ],
  );
  late(
    'when it only compares a name with a value',
    [SIGN_IN],
    [
      'TABLE ledger',
      'SELECT greet()',
      'TABLE on_duty',
      `SELECT FROM stock WHERE site = 'main' AND 'Ann' = (${CLERK})`,
      `${CLERK} IS DISTINCT FROM 'Ann'`,
    ],
  );
  history('when the temp schema could be its own', async ({ visit }) => {
    const block = ['BEGIN', 'TABLE stock', 'SELECT pg_my_temp_schema() <> 0', 'COMMIT'];
    for (let round = 0; round < 5; round++)
      await visit(['CREATE TEMP TABLE basket () ON COMMIT DROP', ...block]);
  });
  late('beside dynamic SQL', [SIGN_IN], [`SELECT stamp('SELECT 1')`]);
  late(
    'after pg_dump',
    [`SELECT set_config(name, 'hex', false) FROM pg_settings WHERE name = 'bytea_output'`],
    [VISIT],
  );
  history('when the name has a default', async ({ visit }) => {
    for (const stranger of [SIGN_IN, SIGN_IN, SIGN_IN, `SET shop.currency = 'USD'`]) {
      await visit(stranger);
      await visit(['BEGIN', 'TABLE stock', stranger === SIGN_IN ? '' : 'SHOW shop.currency', 'COMMIT']);
    }
  });
});

test('a transaction that reads lastval is not moved as a precaution', async () => {
  const pooler = await startTestPooler(postgres, { settings: { default_pool_size: 1, sequence_linger: 60 } });
  const [clerk, job] = [await pooler.login(), await pooler.login()];
  await clerk.rows(SIGN_IN);
  const ticket = await job.value(`SELECT nextval('tickets')`);
  await job.rows('BEGIN');
  expect(await job.value('SELECT lastval()')).toBe(ticket);
});

history(
  'a setting that takes the rights of the role travels',
  async ({ connect }) => {
    const [client, stranger] = [await connect({ user: 'member' }), await connect({ user: 'member' })];
    await client.send('SET ROLE editor');
    await client.send(`SET default_text_search_config = 'press.plain'`);
    await stranger.send('BEGIN; SELECT 1');
    await client.send('SHOW default_text_search_config');
  },
  2,
);

history('a statement that is prepared in a pipeline behind a SET still moves', async ({ connect }) => {
  const [clerk, job] = [await connect(), await connect()];
  await job.send(parse('begin', 'BEGIN'), sync);
  await clerk.send(SIGN_IN);
  await job.send(extended(`SET TimeZone = 'Asia/Tokyo'`), sync, parse('', CLERK), invoke(''), sync);
});

history(
  'a name that a stranger failed to define before it left is still defined for its owner',
  async ({ connect }) => {
    const [clerk, stranger] = [await connect(), await connect()];
    await stranger.send('BEGIN; SELECT 1 / 0');
    await stranger.send(extended(`SET LOCAL shop.clerk = 'Bob'`), sync);
    await clerk.send(SIGN_IN);
    const holder = await connect();
    await holder.send('BEGIN; TABLE stock');
    stranger.leave();
    await clerk.send(CLERK);
  },
  2,
);

test('a statement that needs another server too late gets an error, once', async () => {
  const pooler = await startTestPooler(postgres, { settings: { default_pool_size: 1, workers: 1 } });
  const [clerk, job] = [await pooler.login(), await pooler.login()];
  const block = async () => {
    await clerk.rows(SIGN_IN);
    await job.rows('BEGIN; TABLE stock');
  };
  // These use up the moves that are made for no known need.
  for (let round = 0; round < 3; round++) await block().then(() => job.rows('COMMIT'));

  await block();
  expect(errorsOf(await job.exchange(query(VISIT)))).toMatchObject([
    { C: '40001', D: 'It would see the custom setting shop.clerk, which another session left there.' },
  ]);
  expect(job.status).toBe('E');
  await job.rows('ROLLBACK');
  for (let round = 0; round < 2; round++) {
    await block();
    expect(await job.value(VISIT)).toBe('no one');
    await job.rows('COMMIT');
  }
});
