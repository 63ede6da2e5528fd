import { describe, expect, test } from 'vitest';
import { BACKEND } from '../support/backend.js';
import { extended, query, sync } from '../support/messages.js';
import { startTestPooler } from '../support/pooler.js';
import { usePostgres } from '../support/postgres.js';
import { expectSameOnBothRoutes } from '../support/routes.js';
import { rowsOf, transcribe } from '../support/transcript.js';

const postgres = usePostgres('CREATE TABLE t (pid int); CREATE ROLE ann LOGIN');
const PID = 'SELECT pg_backend_pid()';

test('a server is kept from strangers if its process id has been shown, and only then', async () => {
  const pooler = await startTestPooler(postgres, { settings: { workers: 1, default_pool_size: 1 } });
  const [client, stranger] = [await pooler.login(), await pooler.login()];
  const shown = {
    [PID]: true,
    'SELECT 1, pg_catalog.pg_backend_pid()::text AS me, now()': true,
    'SELECT json_build_array((SELECT p FROM pg_backend_pid() p))': true,
    'INSERT INTO t VALUES (pg_backend_pid()) RETURNING pid': true,
    'BEGIN; VALUES (pg_backend_pid()); ROLLBACK': true,
    'SELECT count(*) FROM pg_locks WHERE pid = pg_backend_pid()': false,
    'SELECT pid <> pg_backend_pid(), pg_blocking_pids(pg_backend_pid()) FROM t': false,
    'INSERT INTO t VALUES (pg_backend_pid())': false,
  };
  for (const [sql, expected] of Object.entries(shown)) {
    const before = await client.value(`SELECT ${BACKEND}`);
    await client.rows(sql);
    expect(await client.value(`SELECT ${BACKEND}`), sql).toBe(before);
    expect((await stranger.value(`SELECT ${BACKEND}`)) !== before, sql).toBe(expected);
  }
  const [{ counts }] = pooler.statistics.snapshot().ofPool('postgres', 'postgres');
  expect(counts.replacements['process id']).toBe(Object.values(shown).filter(Boolean).length);
});

test('neither a lane nor auth_query gets such a server', async () => {
  const auth_query = `SELECT $1::text, md5(set_config('application_name', 'lookup', false))`;
  const pooler = await startTestPooler(postgres, {
    settings: { workers: 1, default_pool_size: 1, auth_user: 'postgres', auth_query },
  });
  const [client, ...readers] = await Promise.all(Array.from({ length: 8 }, () => pooler.login()));
  for (const strangers of [
    () => Promise.all(readers.map((each) => each.rows('SELECT 1'))),
    () => pooler.login({ user: 'ann' }),
  ]) {
    const pid = await client.value(PID);
    await strangers();
    await postgres.untilBackends(0, `pid = ${pid}`);
  }
});

describe.each([1, 2])('with %i workers', (workers) => {
  const options = { settings: { workers, default_pool_size: 1 } };

  test("a process id never names a stranger's work, even after its client has left", async () => {
    await expectSameOnBothRoutes(postgres, options, async ({ login }) => {
      const stranger = await login();
      const seen = [];
      for (const leaves of [false, true]) {
        const client = await login();
        const [[pid]] = rowsOf(await client.exchange(extended(PID), sync));
        if (leaves) client.vanish();
        await stranger.rows('BEGIN');
        await postgres.admin.rows(`SELECT pg_terminate_backend(${pid}, 15000)`);
        seen.push(transcribe(await stranger.exchange(query('COMMIT'))));
      }
      return seen;
    });
  });

  test('it acts on the client that was told it, whichever server that has now', async () => {
    await expectSameOnBothRoutes(postgres, options, async ({ login }) => {
      const [client, caller] = [await login(), await login()];
      const pid = await client.value(PID);
      await caller.rows('SELECT 1');
      client.send(query('SELECT pg_sleep(60)'));
      await postgres.untilBackends(1, `wait_event = 'PgSleep'`);
      return [
        await caller.rows(`SELECT pg_cancel_backend(${pid})`),
        transcribe(await client.read()),
        await caller.rows(`SELECT pg_terminate_backend(${pid})`),
        transcribe(await client.readToEnd()),
      ];
    });
  });

  test('terminating its server around the pooler ends the client', async () => {
    await expectSameOnBothRoutes(postgres, options, async ({ login }) => {
      const client = await login();
      await postgres.admin.rows(`SELECT pg_terminate_backend(${await client.value(PID)})`);
      return transcribe(await client.readToEnd());
    });
  });
});
