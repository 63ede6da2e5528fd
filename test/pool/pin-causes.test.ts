/** Which statement a pin is said to come from. */

import { expect, test } from 'vitest';
import { query } from '../support/messages.js';
import { startTestPooler } from '../support/pooler.js';
import { usePostgres } from '../support/postgres.js';

const postgres = usePostgres();

const [A, B] = ['CREATE TEMP TABLE a ()', 'CREATE TEMP TABLE b ()'];
const [HOLD_C, HOLD_D] = ['DECLARE c CURSOR WITH HOLD FOR SELECT', 'DECLARE d CURSOR WITH HOLD FOR SELECT'];
const HIDDEN = "DO 'BEGIN CREATE TEMP TABLE hidden (); END'";

test.each([
  [[A, B], A],
  [[A, B, 'DROP TABLE a'], B],
  [[A, B, 'drop table if exists nothing, PG_TEMP."a"'], B],
  [['BEGIN', A, B, 'DROP TABLE b', 'COMMIT'], A],
  [['BEGIN', 'CREATE TEMP TABLE a () ON COMMIT DROP', B, 'COMMIT'], B],
  [[A, B, 'BEGIN', 'DROP TABLE a', 'ROLLBACK'], A],
  [[A, B, 'DROP TABLE a, nothing'], A],
  [[A, 'BEGIN', 'DISCARD TEMP', B, 'COMMIT'], B],
  [[A, 'SELECT INTO TEMP "b;c"', 'DROP TABLE a'], 'SELECT INTO TEMP "b;c"'],
  [[HIDDEN, B], 'DO ?'],
  [[HIDDEN, B, 'DROP TABLE hidden'], B],
  [[A, HIDDEN, 'DROP TABLE a'], 'DO ?'],
  [[HOLD_C, HOLD_D, 'CLOSE c'], HOLD_D],
  [
    ['PREPARE p AS SELECT', 'PREPARE q AS SELECT', 'BEGIN', 'DEALLOCATE p', 'ROLLBACK'],
    'PREPARE q AS SELECT',
  ],
  [
    [
      'BEGIN',
      'SELECT pg_advisory_lock(1)',
      'SELECT pg_try_advisory_lock(2)',
      'SELECT pg_advisory_unlock(2)',
      'END',
    ],
    'SELECT pg_advisory_lock(?)',
  ],
])('after %j it is %s', async (statements, statement) => {
  const pooler = await startTestPooler(postgres);
  const client = await pooler.login();
  for (const text of statements) await client.exchange(query(text));
  const { pinned } = await pooler.overview();
  expect(pinned).toMatchObject([{ pins: [{ statement }] }]);
});
