import { expect, test } from 'vitest';
import { Settings } from '../../src/session/settings.js';
import { PairMemo } from '../../src/session/settings-memo.js';
import { stated } from './stated.js';

test('what follows from settings is never that of others, and is kept only for small sets', () => {
  let computed = 0;
  const memo = new PairMemo((first, second) => {
    computed++;
    return `${first.get('a')} ${second.get('a')}`;
  });
  const setOf = (value: string) => Settings.of([['a', value]]);
  const sets = Array.from({ length: 2 * stated('MEMO_SLOTS') }, (_, at) => setOf(String(at)));
  for (const [at, each] of sets.entries()) expect(memo.get(each, sets[0])).toBe(`${at} 0`);
  for (const [at, each] of sets.entries()) expect(memo.get(sets[0], each)).toBe(`0 ${at}`);

  const costOfTwo = (settings: Settings) => {
    computed = 0;
    for (let turn = 0; turn < 2; turn++) memo.get(settings, Settings.NONE);
    return computed;
  };
  expect([costOfTwo(setOf('x')), costOfTwo(setOf('x'.repeat(stated('MAX_MEMO_KEY_BYTES'))))]).toEqual([1, 2]);
});
