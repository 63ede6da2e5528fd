import { expect, test } from 'vitest';
import { RelayState } from '../../src/relay/state.js';
import { query } from '../support/messages.js';
import { startTestPooler } from '../support/pooler.js';
import { usePostgres } from '../support/postgres.js';

const postgres = usePostgres();

test('an illegal transition throws, and changes nothing', () => {
  const state = new RelayState();
  expect(() => state.enter('probing')).toThrow('a relay cannot go from detached to probing');
  state.enter('relaying');
  state.enter('probing');
  expect(() => state.enter('pinned')).toThrow('a relay cannot go from probing to pinned');
  expect(state.phase).toBe('probing');
});

test('a waiting client says what it waits for', async () => {
  const pooler = await startTestPooler(postgres, { settings: { default_pool_size: 1, workers: 1 } });
  const [holder, waiter] = [await pooler.login(), await pooler.login()];
  await postgres.admin.rows('BEGIN; SELECT pg_advisory_xact_lock(1)');
  await holder.rows('BEGIN; PREPARE p AS SELECT 1');
  holder.send(query('SELECT pg_advisory_xact_lock(1); DEALLOCATE p'), query('COMMIT'));
  waiter.send(query('CHECKPOINT'));
  const reasons = async () => (await pooler.controls.clients()).map(({ waitingFor }) => waitingFor);
  await expect.poll(reasons).toEqual(['DEALLOCATE', 'a server']);

  await postgres.admin.rows('COMMIT');
  await Promise.all([holder.read('ZZ'), waiter.read()]);
  expect(await reasons()).toEqual(['', '']);
});
