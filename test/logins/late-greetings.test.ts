import { expect, test } from 'vitest';
import { query } from '../support/messages.js';
import { startTestPooler } from '../support/pooler.js';
import { usePostgres } from '../support/postgres.js';
import { errorsOf } from '../support/transcript.js';

const postgres = usePostgres();
let serial = 0;

/** The pool's only server has logged in after `change`, and a transaction holds it. */
async function fullPoolAfter(change: string, workers = 1) {
  const user = `app${++serial}`;
  await postgres.admin.rows(`CREATE ROLE ${user} LOGIN`);
  const pooler = await startTestPooler(postgres, {
    secrets: { [user]: '', postgres: '' },
    settings: { workers, default_pool_size: 1 },
  });
  const holder = await pooler.login({ user });
  await postgres.admin.rows(`ALTER ROLE ${user} ${change}`);
  await pooler.controls.reconnect();
  await holder.rows('BEGIN; SELECT txid_current()');
  return { pooler, holder, user };
}

test.each([1, 2])('a login after a change waits for no transaction (workers = %i)', async (workers) => {
  const { pooler, holder, user } = await fullPoolAfter(`SET TimeZone = 'Asia/Tokyo'`, workers);
  const clients = [await pooler.login({ user }), await pooler.login({ user })];
  await holder.rows('COMMIT');
  for (const client of clients) expect(await client.value('SHOW TimeZone')).toBe('Asia/Tokyo');
});

test('one that PostgreSQL would refuse runs no statement', async () => {
  const { pooler, holder, user } = await fullPoolAfter(`PASSWORD 'new'`);
  const other = await pooler.login();
  await other.rows(`ALTER ROLE ${user} NOLOGIN`);
  const client = await pooler.login({ user });
  client.send(query('SELECT 1'));
  await holder.rows('COMMIT');
  const answer = await client.readToEnd();
  expect(answer).toHaveLength(1);
  expect(errorsOf(answer)).toMatchObject([{ C: '28000' }]);
});
