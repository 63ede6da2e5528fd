import { expect, onTestFinished, test } from 'vitest';
import { Cluster } from '../../src/cli/postgres/cluster.js';
import { until } from '../support/until.js';
import { lsn } from './pairs.js';
import { RichSession, useModule } from './rich-session.js';

// By default a standby that lost its primary waits five seconds before it tries another.
const RETRY_SOON = { settings: { wal_retrieve_retry_interval: '50ms' } };

const primary = useModule('CREATE TABLE ledger (amount int)');

async function startStandby() {
  const standby = await Cluster.startStandby(primary.cluster, RETRY_SOON);
  onTestFinished(() => standby.stop());
  return standby;
}

test('on a standby the flags work, and L is the replay position', async () => {
  const standby = await startStandby();
  const [writer, reader] = [await RichSession.login(primary.port), await RichSession.login(standby.port)];
  await reader.run(`PREPARE one AS SELECT 1; DECLARE page CURSOR WITH HOLD FOR SELECT 1;
    SELECT pg_advisory_lock(1); SET shop.region = north`);
  expect([reader.flags, reader.settings]).toEqual(['HSA', { 'shop.region': 'north' }]);
  await reader.fail('CREATE TEMP TABLE cart ()');
  await reader.run('DISCARD ALL');
  expect([reader.flags, reader.settings]).toEqual(['', {}]);

  await reader.run('SELECT pg_wal_replay_pause()');
  await until(async () => (await reader.value('SELECT pg_get_wal_replay_pause_state()')) === 'paused');
  const { C } = await writer.run('INSERT INTO ledger VALUES (1)');
  expect(await reader.value('SELECT pg_last_wal_replay_lsn()')).toBe(reader.pairs.L);
  expect(lsn(reader.pairs.L)).toBeLessThan(lsn(C));

  await reader.run('SELECT pg_wal_replay_resume()');
  await until(async () => lsn((await reader.run('')).L) >= lsn(C));
  expect(await reader.value('TABLE ledger')).toBe('1');
  expect(reader.pairs.C).toBeUndefined();
});

test('after a failover, a session that began on the standby gets insert and commit positions', async () => {
  const [other, heir] = await Promise.all([startStandby(), startStandby()]);
  const [onOther, onHeir] = [await RichSession.login(other.port), await RichSession.login(heir.port)];
  const streaming =
    "SELECT count(*) FROM pg_stat_replication WHERE state = 'streaming' AND replay_lsn = sent_lsn";
  await until(async () => (await primary.admin.value(streaming)) === '2');
  // A clean shutdown hands all its WAL to both.
  await primary.cluster.halt();
  await heir.promote();
  other.follow(heir);

  const { C, L, T } = await onHeir.run('INSERT INTO ledger VALUES (2); CREATE TEMP TABLE cart ()');
  expect(T).toBe('1');
  expect(lsn(L)).toBeGreaterThanOrEqual(lsn(C));
  await until(async () => lsn((await onOther.run('')).L) >= lsn(C));
  expect(await onOther.value('SELECT max(amount) FROM ledger')).toBe('2');

  await heir.kill();
  await heir.resume();
  expect(await heir.sql('SELECT max(amount) FROM ledger')).toBe('2');
});
