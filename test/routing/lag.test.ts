import { expect, test } from 'vitest';
import { Lag } from '../../src/routing/replicas/lag.js';

test('a replica lacks what the primary flushed last, however soon that came', () => {
  const lag = new Lag();
  expect(lag.isNoneAt(100n)).toBe(false);
  lag.onPrimary({ flushed: 100n }, 0);
  lag.onPrimary({ flushed: 200n }, 1);
  expect([lag.isNoneAt(100n), lag.isNoneAt(200n)]).toEqual([false, true]);
});
