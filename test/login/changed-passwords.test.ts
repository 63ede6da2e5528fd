/** The pooler's copy of a password lets no new client in once PostgreSQL would refuse it. */

import { writeFileSync } from 'node:fs';
import { beforeAll, beforeEach, expect, test } from 'vitest';
import { aSecondPasses, ask } from '../support/logins.js';
import { startTestPooler } from '../support/pooler.js';
import { usePostgres } from '../support/postgres.js';
import { RawClient } from '../support/raw-client.js';
import { errorsOf } from '../support/transcript.js';
import { until } from '../support/until.js';

const postgres = usePostgres('CREATE ROLE app LOGIN');

const RULES =
  'host all app 127.0.0.1/32 scram-sha-256\nhost all all 127.0.0.1/32 trust\nlocal all all trust\n';

async function setRules(rules: string): Promise<void> {
  const { admin } = postgres;
  const before = await admin.value('SELECT pg_conf_load_time()');
  writeFileSync((await admin.value('SHOW hba_file')) ?? '', rules);
  await admin.rows('SELECT pg_reload_conf()');
  await until(async () => (await admin.value('SELECT pg_conf_load_time()')) !== before);
}

beforeAll(() => setRules(RULES));
beforeEach(async () => {
  await postgres.admin.rows(`ALTER ROLE app NOSUPERUSER PASSWORD 'old' VALID UNTIL 'infinity'`);
});

async function start(settings = {}) {
  const pooler = await startTestPooler(postgres, {
    secrets: { postgres: '', app: 'old' },
    settings: { default_pool_size: 1, workers: 1, ...settings },
  });
  const earlier = await pooler.login({ user: 'app' });
  async function refusal(): Promise<string | undefined> {
    const client = await RawClient.attempt(pooler.port, { user: 'app' });
    client.vanish();
    return errorsOf(client.greeting)[0]?.C;
  }
  return { pooler, earlier, refusal };
}

test('a password that is changed through the pooler counts at once', async () => {
  const { pooler, earlier, refusal } = await start();
  await earlier.rows(`ALTER ROLE app PASSWORD 'new'`);
  expect([await refusal(), await ask(earlier, 'SELECT 1')]).toEqual(['28P01', [['1']]]);
  await pooler.reload({ secrets: { app: 'new' } });
  expect([await refusal(), await ask(earlier, 'SELECT 1')]).toEqual([undefined, [['1']]]);
});

test('it does so too while the pooler has a statement of its own on the only server', async () => {
  const { admin } = postgres;
  const { pooler, earlier, refusal } = await start({
    server_check_query: 'SELECT pg_advisory_xact_lock(1)',
    server_check_delay: 0,
  });
  await earlier.rows(`ALTER ROLE app PASSWORD 'new'`);
  await admin.rows('SELECT pg_advisory_lock(1)');
  let answered = false;
  // A server that has just read the catalog is not checked.
  const asking = (async () => {
    while (!answered) await earlier.rows('SELECT 1');
  })();
  await until(async () => (await admin.value('SELECT count(*) FROM pg_locks WHERE NOT granted')) === '1');
  const refused = refusal().finally(() => {
    answered = true;
  });
  await until(() => answered || pooler.pool('postgres', 'app').waiting === 2);
  await admin.rows('SELECT pg_advisory_unlock(1)');
  expect(await refused).toBe('28P01');
  await asking;
});

test.for(['SUPERUSER', 'NOSUPERUSER'])(
  'one that is changed elsewhere is noticed for a %s',
  async (kind, { skip }) => {
    const version = Number(await postgres.admin.value('SHOW server_version_num'));
    skip(kind === 'NOSUPERUSER' && version < 150000, 'nothing shows it before PostgreSQL 15');
    await postgres.admin.rows(`ALTER ROLE app ${kind}`);
    const { earlier, refusal } = await start();
    const admin = await RawClient.login(postgres.port);
    await admin.rows(`ALTER ROLE app PASSWORD 'new'`);
    admin.vanish();
    await aSecondPasses();
    expect([await refusal(), await ask(earlier, 'SELECT 1')]).toEqual(['28P01', [['1']]]);
  },
);

test('one that expires by itself is noticed', async () => {
  const soon = await postgres.admin.value(`SELECT now() + '3 s'`);
  await postgres.admin.rows(`ALTER ROLE app VALID UNTIL '${soon}'`);
  const { earlier, refusal } = await start();
  await until(async () => (await refusal()) === '28P01');
  expect(await ask(earlier, 'SELECT 1')).toEqual([['1']]);
});

test('so is a new rule in pg_hba.conf', async () => {
  const { earlier, refusal } = await start();
  await setRules(`host all app 127.0.0.1/32 reject\n${RULES}`);
  await aSecondPasses();
  expect([await refusal(), await ask(earlier, 'SELECT 1')]).toEqual(['28000', [['1']]]);
});
