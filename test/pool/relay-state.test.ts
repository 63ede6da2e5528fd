import { expect, test } from 'vitest';
import { Classifier } from '../../src/relay/classify.js';
import { RelayState } from '../../src/relay/state.js';
import type { Session } from '../../src/session/session.js';
import { loadParser } from '../../src/sql/shapes.js';
import { writeQuery } from '../../src/wire/frontend.js';
import { frameOf } from '../../src/wire/writer.js';
import { UTF8 } from '../sql/describe-analysis.js';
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

test('a relay does not wait on one server for what another owed', () => {
  const state = new RelayState();
  state.enter('relaying');
  state.waitAfterSegmentFor('a Parse');
  state.enter('detached');
  state.closeSegment();
  state.enter('relaying');
  expect(state.waitingFor).toBeUndefined();
});

test("a request keeps its offsets while another client's is classified", async () => {
  await loadParser();
  const classify = (sql: string) => {
    const frame = frameOf((out) => writeQuery(out, sql));
    frame.limit = frame.end;
    return new Classifier().classify(frame, { dialect: UTF8 } as Session);
  };
  const requests = ['SELECT 1', 'SELECT 1000'].map(classify);
  expect(requests.map((request) => request?.complete?.end)).toEqual([14, 17]);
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
