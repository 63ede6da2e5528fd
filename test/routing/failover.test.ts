/** After a promotion, writes follow the new primary, and reads only the replicas that do. */

import { expect, test } from 'vitest';
import { query } from '../support/messages.js';
import type { TestPooler } from '../support/pooler.js';
import type { RawClient } from '../support/raw-client.js';
import { hostOf, type Member, startReplicas, untilServing } from '../support/replicas.js';
import { errorsOf, rowsOf } from '../support/transcript.js';
import { until } from '../support/until.js';
import { Load } from './load.js';

const SCHEMA = `
  CREATE TABLE cell AS SELECT 0 AS n;
  CREATE TABLE ledger (entry text);
  CREATE USER plain;
  GRANT ALL ON cell, ledger TO plain;`;
const OPTIONS = { settings: { wal_retrieve_retry_interval: '50ms', autovacuum: 'off' } };

const WRITE = 'UPDATE cell SET n = n + 1 RETURNING n';
const READ = 'SELECT n FROM cell';
const enter = (entry: string) => `INSERT INTO ledger VALUES ('${entry}')`;

async function expectOwnWrites(client: RawClient): Promise<void> {
  for (let times = 0; times < 20; times++) expect(await client.value(WRITE)).toBe(await client.value(READ));
}

async function expectEnded(client: RawClient, reason: RegExp): Promise<void> {
  expect(errorsOf(await client.readToEnd())).toMatchObject([
    { S: 'FATAL', M: expect.stringMatching(reason) },
  ]);
}

/** A client in a transaction, a pinned one, and one whose write is under way. None of their entries may appear. */
async function engage(pooler: TestPooler, primary: Member): Promise<RawClient[]> {
  const [inTransaction, pinned, writing] = [await pooler.login(), await pooler.login(), await pooler.login()];
  await inTransaction.rows(`BEGIN; ${enter('lost')}`);
  await pinned.rows('SELECT pg_advisory_lock(1)');
  writing.send(query(`INSERT INTO ledger SELECT 'lost' FROM pg_sleep(60)`));
  await primary.untilBackends(1, `wait_event = 'PgSleep'`);
  return [inTransaction, pinned, writing];
}

/** The standby that has most of the log comes first: the other can follow it. */
async function byProgress(one: Member, other: Member): Promise<[Member, Member]> {
  const streaming = `SELECT count(*) FROM pg_stat_wal_receiver WHERE status = 'streaming'`;
  for (const { admin } of [one, other]) await until(async () => (await admin.value(streaming)) === '0');
  const lsn = await other.admin.value('SELECT pg_last_wal_receive_lsn()');
  const ahead = await one.admin.value(`SELECT pg_last_wal_receive_lsn() >= '${lsn}'`);
  return ahead === 't' ? [one, other] : [other, one];
}

test('the primary is killed under load, and a replica promoted', async () => {
  const set = await startReplicas(2, SCHEMA, OPTIONS);
  const pooler = await set.startPooler();
  const idle = await pooler.login();
  await idle.rows(`SET work_mem = '7MB'`);
  await untilServing(pooler, idle, set.standbys);
  const engaged = await engage(pooler, set.primary);

  let entries = 0;
  const writer = () => {
    let client: RawClient | undefined;
    return async () => {
      client ??= await pooler.login();
      await client.rows(enter(`entry ${entries++}`)).catch((error) => {
        if (!client?.closed) throw error;
        client = undefined;
      });
    };
  };
  const load = new Load([writer(), writer(), writer(), writer()]);
  await load.advance(100);
  await set.primary.cluster.kill();
  for (const client of engaged) await expectEnded(client, /server/);
  await until(() => pooler.pool().servers === 0);
  const waiting = idle.value(`${enter('waited')} RETURNING current_setting('work_mem')`);

  const [heir, straggler] = await byProgress(set.standby(0), set.standby(1));
  await heir.cluster.promote();
  expect(await waiting).toBe('7MB');
  await load.advance(100);
  await load.stop();
  const odd = `SELECT entry, count(*) FROM ledger GROUP BY 1 HAVING count(*) > 1 OR entry !~ '^entry'`;
  expect(await heir.admin.rows(odd)).toEqual([['waited', '1']]);
  expect(hostOf(pooler, heir)).toMatchObject({ role: 'primary', timeline: 2 });

  const { reads } = hostOf(pooler, straggler);
  await expectOwnWrites(idle);
  await expectOwnWrites(await pooler.login({ 'pgtether.read_consistency': 'eventual' }));
  expect(hostOf(pooler, straggler)).toMatchObject({ role: 'replica', timeline: 1, serving: false, reads });
  straggler.cluster.follow(heir.cluster);
  await untilServing(pooler, idle, [straggler]);
  await straggler.pauseReplay();
  await expectOwnWrites(idle);
});

test('of two primaries the older gets no writes, and its replica no reads, however far ahead', async () => {
  const set = await startReplicas(2, SCHEMA, OPTIONS);
  const [old, heir, loyalist] = [set.primary, set.standby(0), set.standby(1)];
  const pooler = await set.startPooler();
  const client = await pooler.login();
  await untilServing(pooler, client, set.standbys);
  const engaged = await engage(pooler, old);

  await heir.cluster.promote();
  for (const each of engaged) await expectEnded(each, new RegExp(`primary has changed to ${heir.address}`));
  await old.admin.rows('UPDATE cell SET n = -1; SELECT pg_switch_wal()');
  await loyalist.catchUp(old);
  await expectOwnWrites(client);
  expect(pooler.pool().hosts.map(({ role, serving }) => [role, serving])).toEqual([
    ['rival', false],
    ['primary', false],
    ['replica', false],
  ]);
  expect(pooler.logged).toContainEqual(
    expect.stringMatching(`two hosts claim to be primary.*${old.address}`),
  );

  // One that starts now has no history to go by.
  await expectOwnWrites(await (await set.startPooler()).login());
  expect(await heir.admin.value(READ)).toBe('40');

  await heir.cluster.kill();
  await until(() => pooler.pool().servers === 0 && hostOf(pooler, old).role === 'rival');
  const logged = pooler.logged.length;
  client.send(query(WRITE));
  await until(() => pooler.logged.slice(logged).some((line) => line.startsWith('could not open')));
  expect(pooler.pool().waiting).toBe(1);
  await heir.revive();
  expect(rowsOf(await client.read())).toEqual([['41']]);
  expect(await old.admin.value(READ)).toBe('-1');
});

test('a switchover and back, for a user without privileges', async () => {
  const set = await startReplicas(1, SCHEMA, OPTIONS);
  const pooler = await set.startPooler({ secrets: { plain: '' } });
  const client = await pooler.login({ user: 'plain' });
  await untilServing(pooler, client);
  for (const [from, to] of [set.members, set.members.reverse()] as [Member, Member][]) {
    await from.cluster.halt();
    await until(() => pooler.pool('postgres', 'plain').servers === 0);
    await to.cluster.promote();
    await expectOwnWrites(client);
    from.cluster.follow(to.cluster);
    await from.revive();
    // Such a user learns of a standby's new timeline from its control file.
    await to.admin.rows('CHECKPOINT');
    await from.catchUp(to);
    await from.admin.rows('CHECKPOINT');
    await untilServing(pooler, client, [from]);
    await expectOwnWrites(client);
  }
  expect(hostOf(pooler, set.primary)).toMatchObject({ role: 'primary', timeline: 3 });
});
