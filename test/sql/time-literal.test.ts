import { expect, test } from 'vitest';
import { fixTimeLiterals, hasTimeLiteral } from '../../src/sql/time-literal.js';

const MOMENT = '2024-02-29 23:30:00.000001+09';

test.each([
  [`SELECT 'now'::timestamptz`, `SELECT '${MOMENT}'::timestamptz`],
  [`SELECT date 'tomorrow', 'Today'::date`, `SELECT date '2024-03-01', '2024-02-29'::date`],
  [`SELECT CAST('yesterday' AS date), 'nowhere'`, `SELECT CAST('2024-02-28' AS date), 'nowhere'`],
])('a cast literal is fixed: %s', (text, fixed) => {
  expect(hasTimeLiteral(text)).toBe(true);
  expect(fixTimeLiterals(text, MOMENT)).toBe(fixed);
  expect(hasTimeLiteral(fixed)).toBe(false);
});

test.each([`SELECT 'now'`, `SELECT 'today'::text`, `SELECT 'today 10:00'::timestamp`])(
  'what may be text, or says more than a day, is left alone: %s',
  (text) => expect(fixTimeLiterals(text, MOMENT)).toBeUndefined(),
);
