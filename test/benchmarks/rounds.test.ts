import { expect, test } from 'vitest';
import { compare, runRounds, summarize } from '../../benchmarks/rounds.js';

test('each contestant goes first in turn, and keeps its own figures', async () => {
  const order: string[] = [];
  const samples = await runRounds(['a', 'b', 'c'], 4, async (name) => order.push(name));
  expect(order.join('')).toBe('abcbcacababc');
  expect([...samples]).toEqual([
    ['a', [1, 6, 8, 10]],
    ['b', [2, 4, 9, 11]],
    ['c', [3, 5, 7, 12]],
  ]);
});

test('the median of an odd and of an even number of figures', () => {
  expect(summarize([100, 9, 20])).toEqual({ median: 20, min: 9, max: 100 });
  expect(summarize([100, 9, 20, 30]).median).toBe(25);
});

test('ratios pair the figures of the same round', () => {
  expect(compare([20, 40, 30], [10, 20, 30])).toEqual({
    ofMedians: 1.5,
    perRound: { median: 2, min: 1, max: 2 },
  });
});
