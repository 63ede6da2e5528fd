/** Neither a client's timeouts nor the privileges that it lacks make the pooler's own statements fail. */

import { describe, expect, test } from 'vitest';
import { histories } from '../support/histories.js';
import { query } from '../support/messages.js';
import { startTestPooler } from '../support/pooler.js';
import { usePostgres } from '../support/postgres.js';
import { RawClient } from '../support/raw-client.js';
import { errorsOf, rowsOf } from '../support/transcript.js';
import { until } from '../support/until.js';

const postgres = usePostgres(`
  CREATE ROLE member LOGIN; CREATE ROLE hasty LOGIN; ALTER ROLE hasty SET statement_timeout = 1;
  CREATE TABLE stock AS SELECT 1 AS n; GRANT SELECT ON stock TO PUBLIC;
  CREATE SEQUENCE tickets; GRANT ALL ON tickets TO PUBLIC;
  CREATE AGGREGATE total(int) (SFUNC = int4pl, STYPE = int);
  CREATE FUNCTION sign() RETURNS void LANGUAGE plpgsql AS $$
    BEGIN PERFORM set_config('shop.clerk', 'Ann', false); SET work_mem = '5MB'; END $$;
  CREATE FUNCTION empower() RETURNS void SECURITY DEFINER LANGUAGE sql AS 'SET log_duration = on';
`);
const secrets = { postgres: '', member: '', hasty: '' };
const UNREADABLE = `DO $$ BEGIN EXECUTE 'SELECT ' || 1; END $$`;
const start = () => startTestPooler(postgres, { settings: { default_pool_size: 1 }, secrets });

/** The client's own statement may time out, as it may directly. */
async function insist(client: RawClient, sql: string): Promise<unknown> {
  for (;;) {
    const replies = await client.exchange(query(sql));
    const codes = errorsOf(replies).map(({ C }) => C);
    if (codes.length === 0) return rowsOf(replies).at(-1)?.[0];
    expect(codes).toEqual(['57014']);
  }
}

describe('a statement_timeout of 1 ms', () => {
  test.each([
    ['set by the client', { user: 'member' }, 'SET statement_timeout = 1'],
    ['given at start-up', { user: 'member', options: '-c statement_timeout=1' }, 'SELECT 1'],
    ['of the role', { user: 'hasty' }, 'SELECT 1'],
  ])('%s neither pins nor costs a server', async (_, startup, setUp) => {
    const pooler = await start();
    const [client, stranger] = [await pooler.login(startup), await pooler.login(startup)];
    await insist(client, setUp);
    await insist(client, `SET TimeZone = 'Asia/Tokyo'`);
    await insist(stranger, 'SET statement_timeout = 0');
    for (let round = 0; round < 5; round++) {
      for (const sql of [UNREADABLE, 'SELECT sign()', `SELECT nextval('tickets')`]) await insist(client, sql);
      expect(pooler.pool('postgres', startup.user).pinned).toBe(0);
      await stranger.rows(`SELECT nextval('tickets')`);
      expect(await stranger.value('SHOW statement_timeout')).toBe('0');
      expect(await insist(client, 'SHOW statement_timeout')).toBe('1ms');
      expect(await insist(client, 'SHOW TimeZone')).toBe('Asia/Tokyo');
    }
    await insist(client, 'BEGIN; SET LOCAL statement_timeout = 0');
    for (let n = 0; n < 30; n++) await client.rows(`CREATE TEMP TABLE scratch${n} (note text PRIMARY KEY)`);
    await client.rows('COMMIT');
    const backend = await postgres.admin.value(
      `SELECT pid FROM pg_stat_activity WHERE usename = '${startup.user}'`,
    );
    client.vanish();
    await stranger.rows('SELECT 1');
    expect(await postgres.backends(`pid = ${backend}`)).toBe(1);
    expect(pooler.logged.filter((line) => /probe failed|could not/.test(line))).toEqual([]);
  });
});

test('a probe outwaits a lock_timeout', async (context) => {
  context.skip(postgres.facts === 'module');
  const pooler = await start();
  const client = await pooler.login();
  await client.rows(`SET lock_timeout = 1; ${UNREADABLE}`);
  const holder = await RawClient.login(postgres.port);
  await holder.rows('BEGIN; LOCK pg_depend');
  const answered = client.rows(UNREADABLE);
  await postgres.untilBackends(1, `wait_event_type = 'Lock' AND xact_start < now() - interval '10 ms'`);
  await holder.rows('COMMIT');
  await answered;
  holder.vanish();
  expect([pooler.pool().pinned, await client.value('SHOW lock_timeout')]).toEqual([0, '1ms']);
});

test('a probe outwaits a transaction_timeout', async (context) => {
  const version = Number(await postgres.admin.value('SHOW server_version_num'));
  context.skip(postgres.facts === 'module' || version < 170000);
  const pooler = await start();
  const client = await pooler.login();
  await client.rows(`SET transaction_timeout = 900; ${UNREADABLE}`);
  const holder = await RawClient.login(postgres.port);
  await holder.rows('BEGIN; LOCK pg_depend');
  const answered = client.rows(UNREADABLE);
  await postgres.untilBackends(1, `wait_event_type = 'Lock' AND xact_start < now() - interval '1 s'`);
  await holder.rows('COMMIT');
  await answered;
  holder.vanish();
  expect([pooler.pool().pinned, await client.value('SHOW transaction_timeout')]).toEqual([0, '900ms']);
});

test('a probe does not wait for a safe snapshot', async () => {
  const pooler = await start();
  const [client, stranger] = [await pooler.login(), await pooler.login()];
  const writer = await RawClient.login(postgres.port);
  await writer.rows('BEGIN ISOLATION LEVEL SERIALIZABLE; TABLE stock');
  await client.rows(
    'SET SESSION CHARACTERISTICS AS TRANSACTION ISOLATION LEVEL SERIALIZABLE, READ ONLY, DEFERRABLE',
  );
  expect(await stranger.value('SHOW default_transaction_deferrable')).toBe('off');
  expect(await client.value('SHOW default_transaction_isolation')).toBe('serializable');
  writer.vanish();
});

const VIEWS = 'pg_settings, pg_locks, pg_cursors, pg_prepared_statements';
const SHOW_ALL = 'FUNCTION pg_show_all_settings()';
const GRANT = `GRANT SELECT ON pg_proc, pg_depend, ${VIEWS} TO PUBLIC; GRANT EXECUTE ON ${SHOW_ALL} TO PUBLIC`;
const LOOK = `SELECT nullif(current_setting('shop.clerk', true), ''), current_setting('work_mem'), current_user,
  current_setting('statement_timeout'), current_setting('log_duration')`;

describe.each([
  ['pg_proc', 'SELECT ON pg_proc'],
  ['pg_depend', 'SELECT ON pg_depend'],
  ['the system views', `SELECT ON ${VIEWS}`],
  ['the function behind pg_settings', `EXECUTE ON ${SHOW_ALL}`],
])('without the right to read %s', (_, privilege) => {
  const history = histories(postgres, `${GRANT}; REVOKE ${privilege} FROM PUBLIC`, secrets);

  for (const [who, startup, setUp] of [
    ['a user', { user: 'member', options: '-c work_mem=6MB' }, 'SELECT 1'],
    ['a role', {}, 'SET ROLE member'],
    ['a session authorization', {}, 'SET SESSION AUTHORIZATION member'],
  ] as const) {
    history(`${who} keeps its settings and shares its server`, async ({ connect }) => {
      const [client, stranger] = [await connect(startup), await connect(startup)];
      await client.send(setUp);
      const steps = ['TABLE stock', 'SELECT sign()', `SET statement_timeout = '1h'`, UNREADABLE];
      for (const sql of [...steps, `SET work_mem = '4MB'`, UNREADABLE, 'RESET ALL']) {
        await client.send(sql);
        await stranger.send(LOOK);
        await client.send(LOOK);
      }
    });
  }

  history(
    'what cannot travel still pins',
    async ({ connect }) => {
      const [client, other] = [await connect({ user: 'member' }), await connect({ user: 'member' })];
      const stranger = await connect({ user: 'member' });
      await client.send('SELECT empower()');
      await other.send('CREATE TEMP TABLE stock AS SELECT 2 AS n');
      await stranger.send(`BEGIN; ${LOOK}; TABLE stock`);
      await client.send(LOOK);
      await other.send('TABLE stock');
    },
    3,
  );
});

test('a user who may not read the catalog does not keep another from it', async () => {
  await postgres.admin.rows(`${GRANT}; REVOKE SELECT ON pg_proc FROM PUBLIC`);
  const pooler = await start();
  const [member, owner] = [await pooler.login({ user: 'member' }), await pooler.login()];
  await until(async () => {
    const { probes } = pooler.pool();
    await member.rows('TABLE stock');
    await owner.rows('TABLE stock');
    return pooler.pool().probes === probes;
  });
  await member.rows('SELECT sign()');
  expect(await member.value(LOOK)).toBe('Ann');
  expect(pooler.logged.filter((line) => /could not read the catalog/.test(line))).toHaveLength(1);
});
