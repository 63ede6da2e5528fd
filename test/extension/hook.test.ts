/** Pairs from another module, by way of the example in extension/example. */

import { describe, expect, test } from 'vitest';
import { query } from '../support/messages.js';
import { exampleLibrary, moduleLibrary } from '../support/module.js';
import { usePostgres } from '../support/postgres.js';
import { RawClient } from '../support/raw-client.js';
import { errorsOf } from '../support/transcript.js';
import { piecesOf } from './pairs.js';
import { login, RichSession, readiesOf, SETTING } from './rich-session.js';

describe.each([
  ['after', [moduleLibrary(), exampleLibrary()]],
  ['before', [exampleLibrary(), moduleLibrary()]],
])('a module that is loaded %s pgtether', (_, libraries) => {
  const postgres = usePostgres('', {
    settings: { shared_preload_libraries: libraries.join() },
  });

  test("adds its pair to every message, behind pgtether's", async () => {
    const session = await RichSession.login(postgres.port);
    expect(session.pairs['example.messages']).toBe('1');
    expect(Object.keys(await session.run('SET work_mem = 99'))).toEqual([...'THPSNALG', 'example.messages']);
    expect(await session.fail('BEGIN; SELECT 1/0')).toHaveProperty(['example.messages'], '3');
  });

  test('is not called for a plain session', async () => {
    const client = await login(postgres.port);
    expect(readiesOf(await client.exchange(query('SET pgtether_example.fail = on')))).toEqual([
      Buffer.from('I'),
    ]);
  });

  test.each([0, 1, 2, 3])('has a long value split between characters, at offset %i', async (offset) => {
    const session = await RichSession.login(postgres.port);
    const note = 'x'.repeat(offset) + '🐘'.repeat(200);
    expect(await session.run(`SET pgtether_example.note = '${note}'`)).toHaveProperty(['example.note'], note);
    expect(piecesOf(session.body).filter(([key]) => key === 'example.note')).toHaveLength(4);
  });

  test.each([
    ['when idle', 'SET pgtether_example.fail = on'],
    ['in a transaction', 'BEGIN; SET pgtether_example.fail = on'],
    ['behind another error', 'SET pgtether_example.fail = on; COMMIT; SELECT 1/0'],
  ])('ends only its session, with one FATAL, if it raises an error %s', async (_, sql) => {
    const { client } = await RichSession.login(postgres.port);
    client.send(query(sql));
    const replies = await client.readToEnd();
    expect(errorsOf(replies).flatMap(({ S, C }) => (C === '22012' ? [] : S))).toEqual(['FATAL']);
    expect(readiesOf(replies)).toEqual([]);
    // A crash would end every session before this one left the list.
    await postgres.untilBackends(0);
  });

  test('refuses the login if it raises an error at the first message', async () => {
    const client = await RawClient.attempt(postgres.port, {
      [SETTING]: 'rich',
      'pgtether_example.fail': 'on',
    });
    expect(errorsOf(client.greeting)).toMatchObject([{ S: 'FATAL' }]);
    expect(client.closed).toBe(true);
    await postgres.untilBackends(0);
  });
});
