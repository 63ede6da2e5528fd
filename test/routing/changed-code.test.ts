/** Reads in lanes and on replicas, whose code has been changed on a direct connection. */

import { beforeEach, describe, expect, test } from 'vitest';
import { startTestPooler } from '../support/pooler.js';
import { PATIENT_WAIT, replicaReads, untilServing, useReplicas } from '../support/replicas.js';
import { errorsOf, rowsOf } from '../support/transcript.js';
import { Crowd, PROTOCOLS } from './crowd.js';

const set = useReplicas(1, 'CREATE SEQUENCE tickets');
const { primary } = set;

const noteWith = (value: string) =>
  `CREATE OR REPLACE FUNCTION note(int) RETURNS text LANGUAGE plpgsql AS $$ BEGIN RETURN ${value}; END $$`;
const viewWith = (value: string) =>
  `CREATE OR REPLACE VIEW notes AS SELECT n, CASE WHEN n = 0 THEN ${value} ELSE '' END AS note FROM generate_series(0, 99) n`;
const start = () => startTestPooler(primary, { settings: { default_pool_size: 1 } });

beforeEach(async () => {
  await primary.admin.rows(`${noteWith(`''`)}; ${viewWith(`''`)}`);
  await set.catchUp();
});

describe.each(PROTOCOLS)('%s protocol', (protocol) => {
  test('neighbours do not see the local setting of a replaced view', async () => {
    const sql = `SELECT n, (SELECT current_setting('work_mem')), note FROM notes WHERE n = $1`;
    const crowd = await Crowd.gather(await start(), protocol, sql);
    await crowd.untilShared();
    await primary.admin.rows(viewWith(`set_config('work_mem', '5MB', true)`));
    const rows = (await Promise.all(crowd.volley())).flatMap(rowsOf);
    expect(rows.slice(1)).toEqual(crowd.clients.map((_, at) => [String(at), '4MB', '']).slice(1));
  });

  test('each keeps the setting that a replaced function has made for it', async () => {
    const crowd = await Crowd.gather(await start(), protocol, 'SELECT $1::int, note($1)');
    await crowd.untilShared();
    await primary.admin.rows(noteWith(`set_config('shop.till', $1::text, false)`));
    await crowd.expectOwn(crowd.volley());
    for (const [at, client] of crowd.clients.entries())
      expect(await client.value('SHOW shop.till')).toBe(String(at));
  });

  test(`none gets a stranger's lastval from a replaced function`, async () => {
    const crowd = await Crowd.gather(await start(), protocol, 'SELECT $1::int, note($1)');
    await crowd.untilShared();
    await (await crowd.pooler.login()).rows(`SELECT nextval('tickets')`);
    await primary.admin.rows(noteWith('lastval()'));
    for (const reply of await Promise.all(crowd.volley()))
      expect(errorsOf(reply).map(({ C }) => C)).toEqual(['55000']);
  });
});

test('a read on a replica whose function has been replaced keeps what that makes, and leaves nothing', async () => {
  const pooler = await set.startPooler({
    settings: { default_pool_size: 1, replica_wait_timeout: PATIENT_WAIT },
  });
  const [client, stranger] = [await pooler.login(), await pooler.login()];
  await untilServing(pooler, client);
  const before = replicaReads(pooler);
  await client.rows('SELECT note(1)');
  expect(replicaReads(pooler)).toBe(before + 1);

  await primary.admin.rows(noteWith(`set_config('work_mem', '5MB', false) || pg_is_in_recovery()`));
  await set.catchUp();
  expect(await client.value('SELECT note(1)')).toBe('5MBfalse');
  await untilServing(pooler, stranger);
  const workMem = `SELECT current_setting('work_mem')`;
  expect([await stranger.value(workMem), await client.value(workMem)]).toEqual(['4MB', '5MB']);
});
