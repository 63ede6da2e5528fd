import knex from 'knex';
import { describe, expect, test } from 'vitest';
import { bind, execute, extended, int32, invoke, parse, query, sync } from '../support/messages.js';
import { startTestPooler } from '../support/pooler.js';
import { usePostgres } from '../support/postgres.js';
import type { RawClient } from '../support/raw-client.js';
import { expectSameOnBothRoutes, greetingPid, type Route } from '../support/routes.js';
import { errorsOf, transcribe } from '../support/transcript.js';
import { until } from '../support/until.js';

const postgres = usePostgres(`
  CREATE TABLE t (n int); GRANT ALL ON t TO PUBLIC;
  CREATE ROLE ann LOGIN; CREATE ROLE bob LOGIN; CREATE ROLE guard LOGIN IN ROLE pg_signal_backend;
`);
const secrets = { postgres: '', ann: '', bob: '', guard: '' };
const SLOW = 'INSERT INTO t SELECT 1 FROM pg_sleep(60)';
const ASLEEP = `wait_event = 'PgSleep' AND query LIKE '%pg_sleep(60)%'`;
const PLACEHOLDER = `application_name = 'pgtether substitute'`;

async function fallAsleep(client: RawClient, sql = SLOW) {
  client.send(query(sql));
  await postgres.untilBackends(1, ASLEEP);
}

const ask = async (client: RawClient, ...messages: Buffer[]) =>
  transcribe(await client.exchange(...messages));

/** Each gives the process id to the function in another way. */
const WAYS: Record<string, (call: string, pid: number) => Buffer[]> = {
  literal: (call, pid) => [query(`SELECT ${pid} > 0, '${pid}' = '${pid}'::int::text, ${call}(${pid})`)],
  string: (call, pid) => [query(`SELECT 'é', pg_catalog.${call}('${pid}'::int4) AS sent;`)],
  text: (call, pid) => [extended(`SELECT ${call}($1), $1 = ${pid}`, String(pid)), sync],
  binary: (call, pid) => [
    parse('', `SELECT ${call}($1)`, [23]),
    bind('', [int32(pid)], { binary: true }),
    execute(),
    sync,
  ],
  named: (call, pid) => [parse(`s${pid}`, `SELECT ${call}(${pid})`), sync, invoke(`s${pid}`), sync],
  block: (call, pid) => [query(`DO $x$ BEGIN RAISE NOTICE 'é %', ${call}(${pid}); END $x$`)],
  activity: (call, pid) => [query(`SELECT ${call}(pid) FROM pg_stat_activity WHERE pid = ${pid}`)],
};

describe.each([1, 2])('with %i workers', (workers) => {
  const both = <T>(story: (route: Route) => Promise<T>, settings = {}) =>
    expectSameOnBothRoutes(
      postgres,
      { secrets, settings: { workers, default_pool_size: 1, ...settings } },
      story,
    );

  test("a running statement is cancelled, though it has the pool's last server", async () => {
    const outcome = await both(
      async ({ login }) => {
        const [target, caller] = [await login(), await login()];
        const seen = [];
        for (const way of Object.values(WAYS)) {
          await fallAsleep(target);
          seen.push(await ask(caller, ...way('pg_cancel_backend', greetingPid(target))));
          seen.push(transcribe(await target.read()));
        }
        return [...seen, await target.rows('SELECT count(*) FROM t')];
      },
      { max_db_connections: 1 },
    );
    expect(outcome[1].join()).toContain('57014');
    await postgres.untilBackends(0, PLACEHOLDER);
    await until(async () => (await postgres.backends()) <= 1);
  });

  test('a client is terminated whether it is running, in a transaction or idle', async () => {
    const states = [fallAsleep, (client) => client.rows('BEGIN; INSERT INTO t VALUES (1)'), async () => {}];
    const outcome = await both(async ({ login }) => {
      const caller = await login();
      const seen = [];
      for (const [at, way] of Object.values(WAYS).entries()) {
        const target = await login();
        await states[at % states.length](target);
        seen.push(await ask(caller, ...way('pg_terminate_backend', greetingPid(target))));
        seen.push(transcribe(await target.readToEnd()));
      }
      return [...seen, await caller.rows('SELECT count(*) FROM t')];
    });
    expect(outcome[5].join()).toContain('57P01');
  });

  test('with a timeout, the locks of a terminated client are gone on return', async () => {
    await both(async ({ login }) => {
      const [holder, caller, idle] = [await login(), await login(), await login()];
      await holder.rows('SELECT pg_advisory_lock(1)');
      const terminate = 'SELECT pg_terminate_backend(timeout => $2, pid => $1), pg_try_advisory_xact_lock(1)';
      const seen = [];
      for (const [target, ms] of [
        [holder, -1],
        [holder, 15000],
        [idle, 15000],
      ])
        seen.push(await ask(caller, extended(terminate, String(greetingPid(target)), String(ms)), sync));
      return [seen, transcribe(await holder.readToEnd()), transcribe(await idle.readToEnd())];
    });
  });

  test('a client that is idle, is not signalled or has left is as it would be directly', async () => {
    await both(async ({ login }) => {
      const [target, caller] = [await login(), await login()];
      const pid = greetingPid(target);
      const seen = [];
      for (const sql of [
        `SELECT pg_cancel_backend(${pid})`,
        `SELECT pg_cancel_backend(${pid}), pg_terminate_backend(${pid}) WHERE false`,
        `SELECT pg_cancel_backend(${pid}); SELECT pg_cancel_backend(${greetingPid(caller)}), pg_sleep(60)`,
      ])
        seen.push(await ask(caller, query(sql)), await target.rows('SELECT 1'));
      await caller.rows(`CREATE TEMP VIEW v AS SELECT pg_cancel_backend(${pid})`);
      seen.push((await caller.value(`SELECT pg_get_viewdef('v')`)).includes(String(pid)));
      target.vanish();
      await until(async () => (await caller.value(`SELECT pg_cancel_backend(${pid})`)) === 'f');
      seen.push(
        (await ask(caller, query(`SELECT pg_terminate_backend(${pid})`))).join().replace(`${pid}`, ''),
      );
      caller.send(query(`SELECT pg_terminate_backend(${greetingPid(caller)}), pg_sleep(60)`));
      return [seen, transcribe(await caller.readToEnd())];
    });
    await postgres.untilBackends(0, PLACEHOLDER);
  });

  test('PostgreSQL decides who may', async () => {
    const outcome = await both(async ({ login }) => {
      const seen = [];
      async function attempt(callerName: string, targetName: string, before = '') {
        const [target, caller] = [await login({ user: targetName }), await login({ user: callerName })];
        await caller.rows(before);
        for (const call of ['pg_cancel_backend', 'pg_terminate_backend'])
          seen.push(await ask(caller, query(`SELECT ${call}(${greetingPid(target)})`)));
        const ended = seen.at(-1).join().includes('["t"]');
        seen.push(ended ? transcribe(await target.readToEnd()) : await target.rows('SELECT 1'));
      }
      await attempt('ann', 'ann');
      await attempt('ann', 'bob');
      await attempt('guard', 'bob');
      await attempt('guard', 'postgres');
      await attempt('postgres', 'bob', 'SET ROLE ann');
      await postgres.admin.rows('REVOKE ALL ON FUNCTION pg_cancel_backend, pg_terminate_backend FROM PUBLIC');
      await attempt('ann', 'ann');
      await postgres.admin.rows('GRANT ALL ON FUNCTION pg_cancel_backend, pg_terminate_backend TO PUBLIC');
      return seen;
    });
    expect(outcome.filter((lines) => lines.join().includes('42501'))).toHaveLength(8);
  });

  test("Knex's timeout cancels its statement", async () => {
    const outcome = await both(async ({ port }) => {
      const db = knex({ client: 'pg', connection: { host: '127.0.0.1', port, user: 'postgres' } });
      try {
        const asleep = postgres.untilBackends(1, ASLEEP);
        const error = await db
          .raw(SLOW)
          .timeout(1000, { cancel: true })
          .catch(({ name }) => name);
        await asleep;
        await postgres.untilBackends(0, ASLEEP);
        return [error, await db('t').count()];
      } finally {
        await db.destroy();
      }
    });
    expect(outcome).toEqual(['KnexTimeoutError', [{ count: '0' }]]);
  });

  test('a client that waits for a server is signalled, and the one that has it is not', async () => {
    const pooler = await startTestPooler(postgres, { settings: { workers, default_pool_size: 1 } });
    const [holder, target, caller] = [await pooler.login(), await pooler.login(), await pooler.login()];
    await holder.rows('BEGIN');
    for (const [call, code] of [
      ['pg_cancel_backend', '57014'],
      ['pg_terminate_backend', '57P01'],
    ]) {
      await until(async () => (await postgres.backends()) === 1);
      target.send(query('INSERT INTO t VALUES (1)'));
      await until(async () => (await pooler.controls.clients()).some(({ state }) => state === 'waiting'));
      expect(await caller.value(`SELECT ${call}(${greetingPid(target)})`)).toBe('t');
      expect(errorsOf(await target.read('E'))).toMatchObject([{ C: code }]);
    }
    expect(await holder.value('SELECT count(*) FROM t')).toBe('0');
  });

  test("a client's own notification carries the process id of its greeting", async () => {
    const outcome = await both(async ({ login }) => {
      const client = await login();
      const seen = [];
      for (const sql of [
        'LISTEN a; NOTIFY a',
        'NOTIFY a',
        'CREATE TEMP TABLE pin ()',
        `SELECT pg_notify('a', '')`,
      ]) {
        const heard = (await client.exchange(query(sql))).filter(({ type }) => type === 'A');
        seen.push(heard.map(({ body }) => body.readInt32BE() === greetingPid(client)));
      }
      return seen;
    });
    expect(outcome).toEqual([[true], [true], [], [true]]);
  });
});

test('a portal that is executed later in its transaction still finds its client', async () => {
  await expectSameOnBothRoutes(postgres, { settings: { default_pool_size: 2 } }, async ({ login }) => {
    const [target, caller] = [await login(), await login()];
    const bound = bind('', [String(greetingPid(target))], { portal: 'p' });
    await caller.exchange(query('BEGIN'), parse('', 'SELECT pg_cancel_backend($1)'), bound, sync);
    await fallAsleep(target);
    return [await ask(caller, execute('p'), sync), transcribe(await target.read())];
  });
});

test('the idle clients of a role that may no longer log in can be terminated', async () => {
  await expectSameOnBothRoutes(postgres, { secrets }, async ({ login }) => {
    const [target, caller] = [await login({ user: 'bob' }), await login()];
    await postgres.admin.rows('ALTER ROLE bob NOLOGIN');
    const answer = await ask(caller, query(`SELECT pg_terminate_backend(${greetingPid(target)})`));
    await postgres.admin.rows('ALTER ROLE bob LOGIN');
    return [answer, transcribe(await target.readToEnd())];
  });
});

test('the servers that are opened for statements that signal stay within a bound', async () => {
  const pooler = await startTestPooler(postgres, { settings: { workers: 1, max_db_connections: 1 } });
  const clients = [];
  for (let count = 0; count < 12; count++) clients.push(await pooler.login());
  await clients[0].rows('BEGIN; SELECT 1');
  for (const client of clients.slice(1)) client.send(query('BEGIN; SELECT pg_cancel_backend(0)'));
  await postgres.untilBackends(9, `state = 'idle in transaction'`);
  const states = (await pooler.controls.clients()).map(({ state }) => state);
  expect(states.filter((state) => state === 'waiting')).toHaveLength(3);
  for (const client of clients) client.vanish();
  await until(async () => (await postgres.backends()) <= 1);
});
