/** Which source of facts a pool uses, and what only the module can see. */

import { describe, expect, test } from 'vitest';
import { closeStatement, extended, invoke, parse, query, sync } from '../support/messages.js';
import { FACTS } from '../support/module.js';
import { startTestPooler } from '../support/pooler.js';
import { usePostgres } from '../support/postgres.js';
import { RawClient } from '../support/raw-client.js';
import { scenarios } from '../support/scenario.js';
import { fails, free, pinned, second, send } from '../support/steps.js';
import { errorsOf } from '../support/transcript.js';

const postgres = usePostgres(`
  CREATE ROLE clerk LOGIN;
  CREATE SEQUENCE tickets;
  CREATE FUNCTION run_text(text) RETURNS void LANGUAGE plpgsql AS $$ BEGIN EXECUTE $1; END $$;
  CREATE FUNCTION set_shop(text, text) RETURNS text LANGUAGE sql AS $$ SELECT set_config('shop.' || $1, $2, false) $$;
  CREATE FUNCTION as_owner(text, text) RETURNS void SECURITY DEFINER LANGUAGE plpgsql
    AS $$ BEGIN PERFORM set_config($1, $2, false); END $$;
`);

async function makeAndDropState(client: RawClient): Promise<void> {
  await client.rows(`SET work_mem = '5MB'; CREATE TEMP TABLE t (); SELECT run_text('LISTEN c')`);
  await client.rows('DISCARD ALL');
}

test('auto takes the module where there is one, and says so', async () => {
  const pooler = await startTestPooler(postgres);
  await makeAndDropState(await pooler.login());
  const { facts, probes } = pooler.pool();
  expect({ facts, probed: probes > 0 }).toEqual({ facts: FACTS, probed: FACTS === 'probe' });
  expect(pooler.logged.filter((line) => line.startsWith('session facts'))).toEqual([
    expect.stringContaining(`source: '${FACTS}'`),
  ]);
});

test('probe does not ask for rich messages', async () => {
  const pooler = await startTestPooler(postgres, { settings: { session_facts: 'probe' } });
  const client = await pooler.login();
  await makeAndDropState(client);
  expect(pooler.pool().probes).toBeGreaterThan(0);
  expect(await client.value(`SELECT current_setting('pgtether.ready_for_query_message', true)`)).not.toBe(
    'rich',
  );
});

test.runIf(FACTS === 'probe')('module fails clearly where it is missing', async () => {
  const pooler = await startTestPooler(postgres, { settings: { session_facts: 'module' } });
  expect(errorsOf((await RawClient.attempt(pooler.port)).greeting)).toMatchObject([
    { S: 'FATAL', C: '0A000', M: expect.stringContaining('has not loaded the pgtether module') },
  ]);
});

test('another pooler is not taken for the module', async () => {
  const inner = await startTestPooler(postgres, { settings: { pool_mode: 'session' } });
  const outer = await startTestPooler(postgres, { databases: { postgres: `port=${inner.port}` } });
  await (await outer.login()).rows('SELECT 1');
  expect(outer.pool().facts).toBe('probe');
});

describe.runIf(FACTS === 'module')('what only the module sees', () => {
  const scenario = scenarios(postgres);

  scenario('a name that a function computes', [
    free(`SELECT set_shop('reg' || 'ion', 'é &=%!')`),
    'SHOW shop.region',
    free(`SELECT set_config(concat('shop.', 'clerk'), 'ann', false)`),
    'SHOW shop.clerk',
  ]);

  scenario('a real number keeps all its digits', [
    free('SET random_page_cost = 1.23456789012'),
    'SET enable_seqscan = off',
    'SHOW random_page_cost',
  ]);

  scenario('setseed behind dynamic SQL', [
    pinned(`SELECT run_text('SELECT set' || 'seed(0.5)')`),
    'SELECT random()',
  ]);

  scenario('DEALLOCATE ALL in a function, inside a transaction', [
    send(parse('a', 'SELECT 1'), parse('b', 'SELECT 2'), sync),
    'BEGIN',
    send(extended(`SELECT run_text('DEALLOCATE ALL')`), parse('c', 'SELECT 3'), sync),
    send(parse('a', 'SELECT 4'), sync),
    'COMMIT',
    send(invoke('a'), invoke('c'), sync),
    fails('26000', send(invoke('b'), sync)),
  ]);

  scenario('a name is parsed again in the pipeline that deallocates it', [
    send(parse('a', 'SELECT 1'), parse('b', 'SELECT 1'), sync),
    send(query(`SELECT run_text('DEALLOCATE ALL')`), closeStatement('a'), parse('a', 'SELECT 2'), sync),
    send(query(`SELECT run_text('DEALLOCATE ALL')`), parse('a', 'SELECT 3'), sync),
    send(query(`SELECT run_text('DEALLOCATE ALL')`), closeStatement('a'), parse('a', 'SELECT 4'), sync),
    second(fails('26000', send(invoke('a'), sync))),
    send(invoke('a'), sync),
  ]);

  scenario('a start-up setting under an old name', [`SET work_mem = '6MB'`, 'SHOW work_mem'], {
    startup: { sort_mem: '5MB' },
  });

  test.each([
    ['a temp table', 'CREATE TEMP TABLE t ()', 'temp objects'],
    ['an advisory lock', 'PERFORM pg_advisory_lock(1)', 'advisory locks'],
  ])('%s made by a function that was replaced behind the pooler', async (_, body, reason) => {
    const define = (text: string) =>
      postgres.admin.rows(
        `CREATE OR REPLACE FUNCTION changed() RETURNS void LANGUAGE plpgsql AS $$ BEGIN ${text}; END $$`,
      );
    await define('NULL');
    const pooler = await startTestPooler(postgres);
    const client = await pooler.login();
    await client.rows('SELECT changed()');
    await define(body);
    await client.rows('SELECT changed()');
    expect(pooler.pool().pins).toEqual({ [reason]: 1 });
  });

  test.each([
    ['may not set', 'log_min_duration_statement', '1234'],
    ['may not read', 'dynamic_library_path', '/nowhere'],
  ])('a setting that the user %s pins', async (_, name, value) => {
    const pooler = await startTestPooler(postgres, { secrets: { clerk: '' } });
    const client = await pooler.login({ user: 'clerk' });
    await client.rows(`SELECT as_owner('${name}', '${value}')`);
    expect(pooler.pool('postgres', 'clerk').pinned).toBe(1);
    await client.rows('DISCARD ALL');
    expect(pooler.pool('postgres', 'clerk').probes).toBe(0);
  });
});
