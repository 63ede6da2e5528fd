/** A replica whose settings differ from the primary's. */

import { expect, onTestFinished, test } from 'vitest';
import { query } from '../support/messages.js';
import type { TestPooler } from '../support/pooler.js';
import { RawClient } from '../support/raw-client.js';
import { PATIENT_WAIT, replicaReads, untilServing, useReplicas } from '../support/replicas.js';
import { transcribe } from '../support/transcript.js';
import { until } from '../support/until.js';

const set = useReplicas(
  1,
  `CREATE EXTENSION pg_trgm;
   CREATE SCHEMA other;
   CREATE TABLE place AS SELECT 'public' AS name;
   CREATE TABLE other.place AS SELECT 'other' AS name;
   CREATE FUNCTION region() RETURNS text STABLE LANGUAGE sql AS $$SELECT current_setting('app.region', true)$$;
   CREATE ROLE plain LOGIN;
   CREATE ROLE settled LOGIN;
   ALTER ROLE settled SET search_path = public;
   GRANT USAGE ON SCHEMA other TO PUBLIC;
   GRANT SELECT ON place, other.place TO PUBLIC;`,
);
const secrets = { plain: '', settled: '' };
const { primary } = set;
const standby = set.standby();

async function start(user = 'plain', settings = {}) {
  const pooler = await set.startPooler({
    settings: { replica_wait_timeout: PATIENT_WAIT, ...settings },
    secrets,
  });
  const client = await pooler.login({ user });
  await untilServing(pooler, client);
  return { pooler, client };
}

async function expectAsDirect(client: RawClient, sql: string, user = 'plain'): Promise<void> {
  const direct = await RawClient.login(primary.port, { user });
  const expected = transcribe(await direct.exchange(query(sql)));
  direct.vanish();
  expect(transcribe(await client.exchange(query(sql)))).toEqual(expected);
}

/** Returns once a read has been kept off the replica by a comparison, with every answer until then checked. */
function untilKeptOff(pooler: TestPooler, client: RawClient, sql: string): Promise<unknown> {
  const before = pooler.pool('postgres', 'plain').fallbacks.settings;
  return until(async () => {
    await expectAsDirect(client, sql);
    return pooler.pool('postgres', 'plain').fallbacks.settings > before;
  });
}

/** ALTER SYSTEM takes only names that its session knows. */
async function configure(member: typeof primary, name: string, value: string): Promise<void> {
  if (name.includes('.')) await member.admin.rows(`SET ${name} = '${value}'`);
  await member.configure(name, value);
}

test.each([
  ['search_path', 'other', 'TABLE place'],
  ['TimeZone', 'Asia/Tokyo', `SELECT timestamptz '2001-02-03 04:05Z'`],
  ['extra_float_digits', '-3', 'SELECT 1 / 3::float8'],
  ['bytea_output', 'escape', `SELECT 'a'::bytea`],
  ['default_text_search_config', 'german', `SELECT to_tsvector('running')`],
  ['array_nulls', 'off', `SELECT '{NULL}'::text[]`],
  ['statement_timeout', '200', 'SELECT pg_sleep(0.25)'],
  ['pg_trgm.similarity_threshold', '0.9', `SELECT 'word' % 'words'`],
  ['work_mem', '7MB', `SELECT current_setting('work_mem')`],
  ['app.region', 'west', 'SELECT region()'],
])('after a replica has reloaded with another %s, no answer shows it', async (name, value, sql) => {
  const { pooler, client } = await start();
  await until(async () => {
    const before = replicaReads(pooler);
    await client.rows(sql);
    return replicaReads(pooler) > before;
  });
  await configure(standby, name, value);
  await untilKeptOff(pooler, client, sql);
});

test('after the primary has reloaded, the replica serves again only once it has too', async () => {
  const { pooler, client } = await start('plain', { read_consistency: 'cluster' });
  const direct = await RawClient.login(primary.port, { user: 'plain' });
  await configure(primary, 'search_path', 'other');
  // PostgreSQL 18 reports the new search_path once, and only to a connection from before the reload.
  const firstAnswer = async (asker: RawClient) => transcribe(await asker.exchange(query('TABLE place')));
  expect(await firstAnswer(client)).toEqual(await firstAnswer(direct));
  direct.vanish();
  await untilKeptOff(pooler, client, 'TABLE place');
  await configure(standby, 'search_path', 'other');
  await untilServing(pooler, client);
  await expectAsDirect(client, 'TABLE place');
});

test('settings that always differ, or that the user may not read, are read on the primary', async () => {
  const { pooler, client } = await start();
  const before = replicaReads(pooler);
  for (const name of ['primary_conninfo', 'port', 'data_directory'])
    await expectAsDirect(client, `SELECT current_setting('${name}')`);
  expect(replicaReads(pooler)).toBe(before);
});

test('a harmless difference keeps no other read off the replica', async () => {
  await configure(standby, 'work_mem', '7MB');
  const { pooler, client } = await start();
  const before = replicaReads(pooler);
  for (const sql of [
    'TABLE place',
    `SELECT current_setting('search_path')`,
    `SELECT current_setting('app.unset', true)`,
  ])
    await expectAsDirect(client, sql);
  expect(replicaReads(pooler)).toBe(before + 3);
});

test('a difference does not count for a client that has set the setting', async () => {
  await configure(standby, 'search_path', 'other');
  const pooler = await set.startPooler({ settings: { replica_wait_timeout: PATIENT_WAIT }, secrets });
  const client = await pooler.login({ user: 'plain' });
  await untilKeptOff(pooler, client, 'TABLE place');
  await client.rows('SET search_path = public');
  await untilServing(pooler, client);
  expect(await client.value('TABLE place')).toBe('public');
});

test("one role's default does not hide a difference from another role", async () => {
  await configure(standby, 'search_path', 'other');
  const { pooler, client } = await start('settled');
  await expectAsDirect(client, 'TABLE place', 'settled');
  await untilKeptOff(pooler, await pooler.login({ user: 'plain' }), 'TABLE place');
});

test("a difference counts once the role's default is gone", async () => {
  await configure(standby, 'search_path', 'other');
  const { pooler, client } = await start('settled');
  onTestFinished(async () => void (await primary.admin.rows('ALTER ROLE settled SET search_path = public')));
  const before = pooler.pool('postgres', 'settled').fallbacks.settings;
  await primary.admin.rows('ALTER ROLE settled RESET search_path');
  await until(async () => {
    await client.rows('TABLE place');
    return pooler.pool('postgres', 'settled').fallbacks.settings > before;
  });
});
