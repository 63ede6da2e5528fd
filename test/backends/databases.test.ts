import { describe, expect, test } from 'vitest';
import { extended, query, sync } from '../support/messages.js';
import { usePostgres } from '../support/postgres.js';
import { RawClient } from '../support/raw-client.js';
import { expectSameOnBothRoutes, type Route } from '../support/routes.js';
import { errorsOf, transcribe } from '../support/transcript.js';

const postgres = usePostgres('CREATE ROLE ann LOGIN; CREATE ROLE owner LOGIN CREATEDB');
const secrets = { postgres: '', ann: '', owner: '' };
const databases = { '*': '', alias: 'dbname=scratch', kept: 'dbname=scratch user=ann min_pool_size=1' };

const ask = async (client: RawClient, sql: string) => transcribe(await client.exchange(query(sql)));

describe.each([1, 2])('with %i workers', (workers) => {
  /** The story begins with a database named scratch. */
  const both = <T>(story: (route: Route, runner: RawClient) => Promise<T>) =>
    expectSameOnBothRoutes(postgres, { secrets, databases, settings: { workers } }, async (route) => {
      for (const name of ['scratch', 'copy'])
        await postgres.admin.rows(`DROP DATABASE IF EXISTS ${name} (FORCE)`);
      const runner = await route.login();
      await runner.rows('CREATE DATABASE scratch OWNER owner');
      return story(route, runner);
    });

  /** Leaves servers of several pools behind, and a connection that listens. */
  async function visit({ login, pooler }: Route) {
    const visits = [
      { database: 'scratch' },
      { database: 'scratch', user: 'ann' },
      { database: pooler ? 'alias' : 'scratch' },
    ];
    for (const parameters of visits) {
      const client = await login(parameters);
      await client.rows('LISTEN a');
      client.vanish();
    }
    if (pooler) (await login({ database: 'kept' })).vanish();
  }

  test('a database that its clients have left is copied, renamed, dropped and made again', async () => {
    const outcome = await both(async (route, runner) => {
      const seen = [];
      const refusal = async (database: string) =>
        errorsOf((await RawClient.attempt(route.port, { database })).greeting).map(({ C }) => C);
      const tables = async (database: string) => {
        const client = await route.login({ database });
        seen.push(await client.rows(`SELECT tablename FROM pg_tables WHERE schemaname = 'public'`));
        await client.rows('CREATE TABLE IF NOT EXISTS t ()');
        client.vanish();
      };
      await tables('scratch');
      seen.push(await refusal('copy'));
      await visit(route);
      seen.push(await ask(runner, `CREATE DATABASE copy TEMPLATE = 'scratch'`));
      await tables('copy');
      await visit(route);
      seen.push(transcribe(await runner.exchange(extended('DROP DATABASE IF EXISTS "scratch"'), sync)));
      seen.push(await refusal('scratch'));
      seen.push(
        await ask(runner, 'BEGIN; ALTER DATABASE copy RENAME TO scratch'),
        await ask(runner, 'COMMIT'),
      );
      seen.push(await refusal('copy'));
      await tables('scratch');
      seen.push(await ask(runner, 'ALTER DATABASE scratch SET TABLESPACE pg_default'));
      (await route.login({ database: 'template1' })).vanish();
      seen.push(await ask(runner, 'CREATE DATABASE copy'));
      await tables('copy');
      return seen;
    });
    expect(JSON.stringify(outcome)).not.toContain('55006');
  });

  test('a session may copy the database that it is in', async () => {
    const outcome = await both(async (route) => {
      const client = await route.login({ database: 'scratch' });
      await visit(route);
      return [await ask(client, 'CREATE DATABASE copy TEMPLATE scratch'), await client.rows('SELECT 1')];
    });
    expect(outcome[0][0]).toContain('CREATE DATABASE');
  });

  test('a client that is connected is in the way until it leaves, or is forced to', async () => {
    const outcome = await both(async (route, runner) => {
      const [client, owner] = [
        await route.login({ database: 'scratch' }),
        await route.login({ user: 'owner' }),
      ];
      const seen = [await ask(owner, 'DROP DATABASE scratch WITH (FORCE)'), await client.rows('SELECT 1')];
      runner.send(query('CREATE DATABASE copy TEMPLATE scratch'));
      await postgres.untilBackends(1, `state = 'active' AND query LIKE 'CREATE DATABASE%'`);
      client.vanish();
      seen.push(transcribe(await runner.read()));

      // The owner may not terminate the idle servers of other roles.
      await visit(route);
      const own = await route.login({ database: 'scratch', user: 'owner' });
      if (!route.pooler) await postgres.untilBackends(1, `datname = 'scratch'`);
      seen.push(await ask(owner, 'DROP DATABASE scratch WITH (FORCE)'));
      return [...seen, transcribe(await own.readToEnd())];
    });
    expect(outcome[0].join()).toContain('42501');
    expect(outcome.at(-1).join()).toContain('57P01');
  });

  test.each(['through', 'around'])(
    'a database is dropped once its backends have been terminated %s the pooler',
    async (how) => {
      await both(async (route, runner) => {
        await (await route.login({ database: 'scratch', user: 'ann' })).rows('SELECT 1');
        const terminate = `SELECT pg_terminate_backend(pid, 15000) FROM pg_stat_activity WHERE datname = 'scratch'`;
        await (how === 'through' ? runner : postgres.admin).rows(terminate);
        return ask(runner, 'DROP DATABASE scratch');
      });
    },
  );
});

test('an idle client keeps its database from being dropped, even when its pool has no server', async () => {
  await postgres.admin.rows('CREATE DATABASE used');
  const options = { databases: { '*': '' }, settings: { server_idle_timeout: 0.1 } };
  const outcome = await expectSameOnBothRoutes(postgres, options, async ({ login, pooler }) => {
    const [client, runner] = [await login({ database: 'used' }), await login()];
    if (pooler) await postgres.untilBackends(0, `datname = 'used'`);
    return [await ask(runner, 'DROP DATABASE used'), await client.rows('SELECT 1')];
  });
  expect(outcome[0].join()).toContain('55006');
});

test('an idle client is in the way after the backends of another database have been terminated', async () => {
  await postgres.admin.rows('CREATE DATABASE spared');
  const options = { databases: { '*': '' }, settings: { server_idle_timeout: 0.1 } };
  const outcome = await expectSameOnBothRoutes(postgres, options, async ({ login, pooler }) => {
    const [, runner] = [await login({ database: 'spared' }), await login()];
    if (pooler) await postgres.untilBackends(0, `datname = 'spared'`);
    await runner.rows(`SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = 'other'`);
    return ask(runner, 'DROP DATABASE spared');
  });
  expect(outcome.join()).toContain('55006');
});

test("an idle client is in the way of a copy, though the pool's only server is the sender's", async () => {
  await postgres.admin.rows('CREATE DATABASE shared');
  const options = { databases: { '*': '' }, settings: { default_pool_size: 1 } };
  const outcome = await expectSameOnBothRoutes(postgres, options, async ({ login }) => {
    const [, runner] = [await login({ database: 'shared' }), await login({ database: 'shared' })];
    return ask(runner, 'CREATE DATABASE twin TEMPLATE shared');
  });
  expect(outcome.join()).toContain('55006');
});
