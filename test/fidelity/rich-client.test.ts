/** A client of the pooler that asks for rich messages gets the facts of its own session, from either source. */

import { expect, test } from 'vitest';
import { Frame } from '../../src/wire/frame.js';
import { parseLsn } from '../../src/wire/lsn.js';
import { readRichPairs } from '../../src/wire/rich.js';
import { extended, query, sync } from '../support/messages.js';
import { startTestPooler } from '../support/pooler.js';
import { usePostgres } from '../support/postgres.js';
import { RawClient } from '../support/raw-client.js';
import { errorsOf, type Message } from '../support/transcript.js';

const postgres = usePostgres('CREATE TABLE notes (n int)', { settings: { max_prepared_transactions: '4' } });
const RICH = { 'pgtether.ready_for_query_message': 'rich' };

function pairsOf(messages: readonly Message[]): Record<string, string>[] {
  return messages
    .filter(({ type }) => type === 'Z')
    .map(({ body }) => Object.fromEntries(readRichPairs(Frame.ofBody(body.subarray(1)))));
}

async function after(client: RawClient, sql: string): Promise<Record<string, string>> {
  return pairsOf(await client.exchange(query(sql)))[0] ?? {};
}

const raised = (pairs: Record<string, string>) => [...'THPSNA'].filter((key) => pairs[key] !== '0').join('');
const lsn = (text: string | null | undefined) => parseLsn(text ?? '') ?? -1n;
const insertPosition = async () => lsn(await postgres.admin.value('SELECT pg_current_wal_insert_lsn()'));

test('a client that does not ask gets the plain message', async () => {
  const client = await (await startTestPooler(postgres)).login();
  const replies = [...client.greeting, ...(await client.exchange(query('BEGIN'), extended('COMMIT'), sync))];
  expect(replies.filter(({ type }) => type === 'Z').map(({ body }) => String(body))).toEqual(['I', 'T', 'I']);
});

test('it can be asked for among other switches', async () => {
  const options = '-e -c pgtether.ready_for_query_message=rich';
  const client = await (await startTestPooler(postgres)).login({ options });
  expect(await after(client, 'SELECT 1')).toMatchObject({ T: '0' });
});

test('any other value is refused', async () => {
  const pooler = await startTestPooler(postgres);
  const { greeting } = await RawClient.attempt(pooler.port, {
    options: '-c pgtether.ready_for_query_message=x',
  });
  expect(errorsOf(greeting)).toMatchObject([{ S: 'FATAL', C: '22023' }]);
});

test.each(['transaction', 'session'])('each flag rises and clears, in %s mode', async (pool_mode) => {
  const client = await (await startTestPooler(postgres, { settings: { pool_mode } })).login(RICH);
  expect(pairsOf(client.greeting).map(raised)).toEqual(['']);
  const steps = Object.entries({
    'CREATE TEMP TABLE t ()': 'T',
    'DECLARE c CURSOR WITH HOLD FOR SELECT 1': 'TH',
    'BEGIN; PREPARE p AS SELECT 1; LISTEN x': 'TH',
    COMMIT: 'THSN',
    'SELECT pg_advisory_lock(1)': 'THSNA',
    'DROP TABLE t': 'HSNA',
    'DISCARD ALL': '',
  });
  const replies = await client.exchange(...steps.map(([sql]) => query(sql)));
  expect(pairsOf(replies).map(raised)).toEqual(steps.map(([, flags]) => flags));
});

test('C and P are its own, on a server that others use', async () => {
  const pooler = await startTestPooler(postgres, { settings: { default_pool_size: 1 } });
  const [writer, reader] = [await pooler.login(RICH), await pooler.login(RICH)];
  const before = await insertPosition();
  const { C, L } = await after(writer, 'INSERT INTO notes VALUES (1)');
  expect([before < lsn(C), lsn(C) <= lsn(L), lsn(L) <= (await insertPosition())]).toEqual([true, true, true]);
  expect(await after(reader, 'TABLE notes')).not.toHaveProperty('C');
  await reader.rows('INSERT INTO notes VALUES (2)');
  expect(await after(writer, 'SELECT 1')).toMatchObject({ C });

  expect(raised(await after(writer, `BEGIN; PREPARE TRANSACTION 'it''s'`))).toBe('P');
  expect(raised(await after(reader, `BEGIN; PREPARE TRANSACTION 'it''s'`))).toBe('');
  await after(reader, 'BEGIN; SELECT 1 / 0');
  expect(raised(await after(reader, `PREPARE TRANSACTION 'it''s'`))).toBe('');
  expect(raised(await after(writer, 'SELECT 1'))).toBe('P');
  await postgres.admin.rows(`COMMIT PREPARED 'it''s'`);
  expect(raised(await after(writer, 'SELECT 1'))).toBe('');
});

test('G tells what it has set, when that changes', async () => {
  const client = await (await startTestPooler(postgres)).login(RICH);
  expect(await after(client, `SET shop.region = 'e u'`)).toMatchObject({ G: 'shop.region=e%20u' });
  expect(await after(client, 'SELECT 1')).not.toHaveProperty('G');
  expect((await after(client, 'RESET ALL')).G).toMatch(/^(shop\.region=)?$/);
});
