import { beforeEach, describe, expect, onTestFinished, test, vi } from 'vitest';
import { Logins } from '../../src/pool/login/logins.js';
import { BACKEND } from '../support/backend.js';
import { aSecondPasses, ask, stages, told } from '../support/logins.js';
import { usePostgres } from '../support/postgres.js';
import type { RawClient } from '../support/raw-client.js';
import { greetingPid } from '../support/routes.js';
import { until } from '../support/until.js';

const postgres = usePostgres();
const { history, pooled } = stages(postgres);

const LOOK = `SELECT current_user, current_setting('search_path'), current_setting('work_mem'),
  current_setting('DateStyle'), coalesce(current_setting('app.tier', true), '')`;
const PID = `SELECT ${BACKEND}`;
const TWO = { default_pool_size: 2 };
/** A client cannot use the servers that another worker has. */
const ONE_WORKER = { workers: 1 };

async function reload(setting: string): Promise<void> {
  const before = await postgres.admin.value('SELECT pg_conf_load_time()');
  await postgres.admin.rows(`ALTER SYSTEM ${setting}`);
  await postgres.admin.rows('SELECT pg_reload_conf()');
  await until(async () => (await postgres.admin.value('SELECT pg_conf_load_time()')) !== before);
}

describe('a new default', () => {
  const CHANGES = [
    'ALTER DATABASE shop SET search_path = a, "B c"',
    `ALTER ROLE app SET work_mem = '9MB'`,
    `ALTER ROLE ALL SET DateStyle = 'German'`,
    `ALTER ROLE app IN DATABASE shop SET app.tier = 'gold'`,
    `ALTER DATABASE shop SET app.tier = 'hidden by the last'`,
    'ALTER ROLE app SET role = worker',
    'ALTER ROLE app RESET ALL',
    'ALTER ROLE app IN DATABASE shop RESET ALL; ALTER DATABASE shop RESET ALL',
  ];
  for (const size of [1, 3]) {
    history(
      `counts at once for new clients, and never for earlier ones, in a pool of ${size}`,
      async ({ connect, through }) => {
        const clients = [await connect()];
        const seen: unknown[] = [];
        for (const change of CHANGES) {
          await through(change);
          clients.push(await connect());
          for (const client of clients) seen.push(await ask(client, LOOK));
        }
        for (const client of clients) seen.push(await ask(client, `RESET ALL; RESET ROLE; ${LOOK}`));
        return [seen, clients.map((client) => told(client, 'DateStyle'))];
      },
      { settings: { default_pool_size: size } },
    );
  }

  history(
    "is not confused with another client's start-up value",
    async ({ connect, visit, through }) => {
      const earlier = await connect();
      await through('ALTER ROLE app LOGIN');
      // A role makes the other parameters part of how its server is opened.
      await visit(LOOK, { role: 'worker', search_path: 'mine' });
      await through('ALTER DATABASE shop RESET ALL');
      return [await visit(LOOK), await ask(earlier, LOOK)];
    },
    { setup: 'ALTER DATABASE shop SET search_path = a' },
  );

  history('that is made elsewhere counts within a second', async ({ connect, visit, elsewhere }) => {
    const earlier = await connect({ work_mem: '2MB' });
    await ask(earlier, `SET ROLE worker; SET statement_timeout = '20s'; SET search_path = b`);
    await elsewhere(`ALTER DATABASE shop SET work_mem = '9MB'; ALTER ROLE app SET app.tier = 'gold'`);
    return [await visit(LOOK), await ask(earlier, LOOK)];
  });

  history(
    'is checked for before the first statement of a client that a full pool has greeted',
    async ({ connect, elsewhere }) => {
      const earlier = await connect();
      await ask(earlier, 'BEGIN; SELECT 1');
      await elsewhere(`ALTER DATABASE shop SET work_mem = '9MB'`);
      const later = await connect();
      await ask(earlier, 'COMMIT');
      return [await ask(later, LOOK), await ask(earlier, LOOK)];
    },
  );

  history(
    'of a custom setting leaves it undefined for an earlier client',
    async ({ connect, visit, through }) => {
      const [earlier, tier] = [await connect(), `SELECT current_setting('app.tier', true)`];
      await through(`ALTER DATABASE shop SET app.tier = 'gold'`);
      return [await visit(tier), await ask(earlier, tier)];
    },
    { settings: { ...TWO, ...ONE_WORKER } },
  );

  test.for([
    [`ALTER DATABASE shop SET app.tier = 'gold'`, `SELECT current_setting('app.tier', true)`],
    ['ALTER ROLE app SET session_replication_role = replica', 'SELECT 1'],
  ])('that cannot be kept from an earlier client ends its session: %s', async ([change, sql]) => {
    const { connect, visit, through } = await pooled({ settings: ONE_WORKER });
    const earlier = await connect();
    await through(change);
    await visit('SELECT 1');
    expect(await ask(earlier, sql)).toBe('FATAL 57P01');
  });

  history('of what the server logs ends no session', async ({ connect, visit, through }) => {
    const earlier = await connect();
    await through(`ALTER ROLE app SET log_min_duration_statement = '1min'`);
    return [await visit('SHOW log_min_duration_statement'), await ask(earlier, 'SELECT 1')];
  });
});

describe('a role', () => {
  for (const [change, undo] of [
    ['ALTER ROLE app NOLOGIN', 'ALTER ROLE app LOGIN'],
    ['ALTER ROLE app RENAME TO former', 'ALTER ROLE former RENAME TO app'],
    ['ALTER ROLE app CONNECTION LIMIT 0', 'ALTER ROLE app CONNECTION LIMIT -1'],
    ['REVOKE CONNECT ON DATABASE shop FROM PUBLIC', 'GRANT CONNECT ON DATABASE shop TO app'],
    ['ALTER DATABASE shop ALLOW_CONNECTIONS false', 'ALTER DATABASE shop ALLOW_CONNECTIONS true'],
  ]) {
    history(
      `is refused after ${change}, and its earlier clients go on`,
      async ({ connect, visit, through }) => {
        const earlier = await connect();
        const seen = [await ask(earlier, 'SELECT 1')];
        await postgres.admin.rows(change);
        await aSecondPasses();
        seen.push(await visit('SELECT 1'), await ask(earlier, 'SELECT 2'), await visit('SELECT 1'));
        await through(undo);
        seen.push(await visit('SELECT 3'));
        await through(change);
        return [...seen, await visit('SELECT 1'), await ask(earlier, 'SELECT 4')];
      },
      { settings: ONE_WORKER },
    );
  }

  test('is refused at its login by a worker that has no server', async () => {
    const { connect, visit, through } = await pooled({ settings: { workers: 2 } });
    const earlier = await connect();
    await through('ALTER ROLE app NOLOGIN');
    for (let visits = 0; visits < 6; visits++) expect(await visit('SELECT 1')).toMatch(/^refused: 28000/);
    expect(await ask(earlier, 'SELECT 1')).toEqual([['1']]);
  });

  test('keeps the server of its earlier clients while new ones are refused by two workers at once', async () => {
    const { connect, visit, through } = await pooled({ settings: { workers: 2 } });
    const earlier = await connect();
    await through('ALTER ROLE app NOLOGIN');
    async function knock(): Promise<void> {
      for (let visits = 0; visits < 20; visits++) expect(await visit('SELECT 1')).toMatch(/ 28000/);
    }
    await Promise.all(Array.from({ length: 4 }, knock));
    expect(await ask(earlier, 'SELECT 1')).toEqual([['1']]);
  });

  history(
    'at its connection limit still gets a server that has its new defaults',
    async ({ visit, through }) => {
      await visit(LOOK);
      await through(`ALTER ROLE app SET work_mem = '9MB'`);
      return visit(LOOK);
    },
    { setup: 'ALTER ROLE app CONNECTION LIMIT 2' },
  );

  history(
    'that is no superuser any more is not greeted as one',
    async ({ connect, through }) => {
      const before = told(await connect(), 'is_superuser');
      await through('ALTER ROLE app NOSUPERUSER');
      const later = await connect();
      return [before, told(later, 'is_superuser'), await ask(later, 'SET SESSION AUTHORIZATION worker')];
    },
    { setup: 'ALTER ROLE app SUPERUSER' },
  );

  const WHO = 'SELECT current_user, session_user';

  history(
    'gets no default role that has been revoked, and its earlier clients keep theirs',
    async ({ connect, visit, through }) => {
      const earlier = await connect();
      await through('REVOKE worker FROM app');
      return [await visit(WHO), await ask(earlier, WHO)];
    },
    { setup: 'ALTER ROLE app SET role = worker', settings: { ...TWO, ...ONE_WORKER } },
  );

  history(
    'cannot ask at start-up for a role that has been revoked',
    async ({ visit, through }) => {
      const visits = async () => [
        await visit(WHO, { role: 'worker' }),
        await visit(WHO, { options: '-e -c role=worker' }),
        await visit(WHO),
        await visit(WHO, { role: 'worker' }),
      ];
      const before = await visits();
      await through('REVOKE worker FROM app');
      return [before, await visits()];
    },
    { settings: { default_pool_size: 4 } },
  );

  describe('since PostgreSQL 15', () => {
    beforeEach(async ({ skip }) => {
      skip(Number(await postgres.admin.value('SHOW server_version_num')) < 150000, 'GRANT SET is newer');
    });

    history('cannot ask at start-up for a parameter that has been revoked', async ({ visit, through }) => {
      const look = () => visit('SHOW session_replication_role', { session_replication_role: 'replica' });
      await through('GRANT SET ON PARAMETER session_replication_role TO PUBLIC');
      const before = await look();
      await through('REVOKE SET ON PARAMETER session_replication_role FROM PUBLIC');
      return [before, await look()];
    });
  });

  history(
    'gets no server of a former namesake that was slow to log in',
    async ({ connect, visit, through }) => {
      const slowly = { options: '-c post_auth_delay=2' };
      await visit(WHO);
      const slow = connect(slowly);
      await until(async () => (await postgres.admin.value(LOGGING_IN)) === 't');
      await through(REPLACE);
      const seen = [await visit(WHO)];
      await slow;
      return [...seen, await visit(WHO, slowly)];
    },
    { settings: { default_pool_size: 4, ...ONE_WORKER } },
  );

  history(
    'cannot terminate a client of its former namesake',
    async ({ connect, through }) => {
      const earlier = await connect();
      await through(REPLACE);
      const answer = await ask(await connect(), `SELECT pg_terminate_backend(${greetingPid(earlier)})`);
      return [answer, await ask(earlier, WHO)];
    },
    { settings: { default_pool_size: 3, ...ONE_WORKER } },
  );

  /** A backend that waits out post_auth_delay has locked its database, and is not yet listed in it. */
  const LOGGING_IN = `SELECT count(*) > 0 FROM pg_locks WHERE pid NOT IN (SELECT pid FROM pg_stat_activity WHERE datname IS NOT NULL) AND locktype = 'object'`;
  const PRIVATE = 'CREATE TABLE private AS SELECT 42; ALTER TABLE private OWNER TO app';
  const REPLACE = 'ALTER ROLE app RENAME TO former; CREATE ROLE app LOGIN';

  history(
    'has none of the rights of its former namesake',
    async ({ connect, visit, elsewhere }) => {
      const earlier = await connect();
      await elsewhere(REPLACE);
      return [await visit('TABLE private'), await ask(earlier, 'TABLE private')];
    },
    { setup: PRIVATE, settings: { ...TWO, ...ONE_WORKER } },
  );

  test('never lends its rights to a client of its former namesake', async () => {
    const { connect, visit, through } = await pooled({ setup: PRIVATE, settings: ONE_WORKER });
    const earlier = await connect();
    await through(REPLACE);
    expect(await visit('TABLE private')).toBe('ERROR 42501');
    expect(await ask(earlier, 'SELECT current_user')).toBe('FATAL 57P01');
  });
});

describe('after a reload', () => {
  history('new clients are greeted with the new values', async ({ connect }) => {
    onTestFinished(() => reload('RESET ALL'));
    await reload('RESET ALL');
    const startups: Record<string, string>[] = [{}, { work_mem: '2MB' }];
    for (const startup of startups) await connect(startup);
    await reload('SET standard_conforming_strings = off');
    await aSecondPasses();
    const seen: unknown[] = [];
    for (const startup of startups) seen.push(told(await connect(startup), 'standard_conforming_strings'));
    return seen;
  });

  test('text that was escaped by an outdated greeting does not run', async () => {
    onTestFinished(() => reload('RESET ALL'));
    const { connect } = await pooled({ settings: ONE_WORKER });
    const holder = await connect();
    await ask(holder, 'BEGIN; SELECT 1');
    await reload('SET standard_conforming_strings = off');
    await aSecondPasses();
    const [escaping, plain] = [await connect(), await connect()];
    await ask(holder, 'COMMIT');
    expect(await ask(escaping, String.raw`SELECT 'a\b'`)).toBe('FATAL 57P01');
    expect(await ask(plain, 'SHOW standard_conforming_strings')).toEqual([['off']]);
  });
});

describe('the check', () => {
  const countChecks = () => {
    const spy = vi.spyOn(Logins.prototype, 'check');
    onTestFinished(() => spy.mockRestore());
    return () => spy.mock.calls.length;
  };

  test('is shared by a crowd, opens no server, and is not made for an idle pool', async () => {
    const { connect } = await pooled({ settings: { default_pool_size: 5, ...ONE_WORKER } });
    await connect();
    const checks = countChecks();
    await aSecondPasses();
    const servers = await postgres.backends();
    expect(checks()).toBe(0);
    await Promise.all(Array.from({ length: 10 }, () => connect()));
    expect(checks()).toBe(1);
    expect(await postgres.backends()).toBe(servers);
  });

  test.for([
    `SET ROLE worker; SET search_path = ''; SET client_encoding = 'SJIS'; SET statement_timeout = 1`,
    `SET SESSION AUTHORIZATION worker; SET default_transaction_isolation = serializable`,
  ])('finds no change under %s, and leaves that as it was', async (leftover) => {
    const { connect } = await pooled({ setup: 'ALTER ROLE app SUPERUSER', settings: ONE_WORKER });
    const earlier = await connect();
    const pid = await ask(earlier, PID);
    await ask(earlier, leftover);
    await aSecondPasses();
    expect(await ask(await connect(), PID)).toEqual(pid);
    await until(async () => (await ask(earlier, 'SET statement_timeout = 0')) !== 'ERROR 57014');
    expect(await ask(earlier, 'SELECT current_user')).toEqual([['worker']]);
  });

  test('does without the catalogs that the user may not read', async () => {
    const setup = `REVOKE SELECT ON pg_roles, pg_database, pg_db_role_setting, pg_event_trigger, pg_settings FROM PUBLIC;
      REVOKE EXECUTE ON FUNCTION pg_control_system FROM PUBLIC`;
    const { visit, through, elsewhere } = await pooled({ setup, settings: ONE_WORKER });
    const pid = await visit(PID);
    await aSecondPasses();
    expect(await visit(PID)).toEqual(pid);
    await through(`ALTER ROLE app SET work_mem = '9MB'`);
    expect(await visit('SHOW work_mem')).toEqual([['9MB']]);
    await elsewhere('ALTER ROLE app RENAME TO former');
    expect(await visit('SELECT 1')).toMatch(/^refused: 28000/);
  });
});

describe('a login trigger', () => {
  const trigger = (body: string, attributes = '') => ({
    setup: `CREATE TABLE secret AS SELECT 42; GRANT SELECT ON secret TO app;
      CREATE TABLE tenants AS SELECT '7' AS id; GRANT SELECT ON tenants TO app;
      CREATE FUNCTION on_login() RETURNS event_trigger LANGUAGE plpgsql ${attributes}
        AS $$ BEGIN IF session_user = 'app' THEN ${body} END IF; END $$;
      CREATE EVENT TRIGGER on_login ON login EXECUTE FUNCTION on_login()`,
  });
  const TENANT = `SELECT current_user, current_setting('app.tenant', true), current_setting('work_mem')`;
  const sized = (size: number, options) => ({ ...options, settings: { default_pool_size: size } });

  beforeEach(async ({ skip }) => {
    skip(
      Number(await postgres.admin.value('SHOW server_version_num')) < 170000,
      'they came with PostgreSQL 17',
    );
  });

  history(
    'gives each client its starting state, which it can reset',
    async ({ connect }) => {
      const [one, other] = [await connect({ application_name: 'till', work_mem: '2MB' }), await connect()];
      const seen = [told(one, 'TimeZone'), await ask(one, TENANT), await ask(one, 'TABLE secret')];
      await ask(one, 'RESET ROLE; RESET work_mem');
      return [...seen, await ask(other, TENANT), await ask(one, TENANT), await ask(one, 'TABLE secret')];
    },
    trigger(`PERFORM set_config('app.tenant', '7', false); SET work_mem = '9MB';
      SET TimeZone = 'Asia/Kabul'; SET ROLE worker;`),
  );

  history(
    'sees the start-up packet of each client',
    async ({ connect, visit }) => {
      const seen = [await visit(TENANT, { application_name: 'till' }), await visit(TENANT)];
      const clients: RawClient[] = [];
      for (const name of ['till', 'report', 'other']) clients.push(await connect({ application_name: name }));
      for (const client of [...clients, ...clients]) seen.push(await ask(client, TENANT));
      return seen;
    },
    trigger(`CASE current_setting('application_name') WHEN '' THEN RAISE 'say who you are';
      WHEN 'report' THEN SET ROLE worker; WHEN 'till' THEN SET app.tenant = 1; ELSE NULL; END CASE;`),
  );

  history(
    'sees a changed table within a second, and its end at once',
    async ({ connect, visit, elsewhere }) => {
      const earlier = await connect();
      await elsewhere(`UPDATE tenants SET id = '8'`);
      const seen = [await visit(TENANT)];
      await visit('DROP EVENT TRIGGER on_login', { user: 'postgres' });
      return [...seen, await visit(TENANT), await ask(earlier, TENANT)];
    },
    trigger(`PERFORM set_config('app.tenant', (TABLE tenants), false);`),
  );

  history('that is new counts for new clients only', async ({ connect, visit, elsewhere }) => {
    const earlier = await connect();
    await elsewhere(trigger('SET ROLE worker;').setup);
    return [await visit('SELECT current_user'), await ask(earlier, 'SELECT current_user')];
  });

  for (const [body, look, attributes] of [
    ['CREATE TEMP TABLE t (n int);', 'INSERT INTO t VALUES (1); SELECT count(*) FROM t'],
    [`PERFORM set_config('app.' || 'tenant', '7', false);`, TENANT],
    ['SET session_replication_role = replica;', 'SHOW session_replication_role', 'SECURITY DEFINER'],
  ]) {
    history(
      `may leave what cannot be shared: ${body}`,
      async ({ connect, visit }) => {
        const [one, other] = [await connect(), await connect()];
        const seen = [await ask(one, look), await ask(other, look), await ask(one, look)];
        one.vanish();
        return [...seen, await visit(look)];
      },
      sized(2, trigger(body, attributes)),
    );
  }
});
