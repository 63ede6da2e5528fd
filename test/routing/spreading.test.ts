import { expect, test } from 'vitest';
import { Spreading } from '../../src/routing/lanes/spreading.js';

/** Plays ten seconds, and returns the part of them for which work was spread. */
function partSpread(spreading: Spreading, fromMs: number, spreadMs: number, packedMs: number): number {
  let spread = 0;
  for (let nowMs = fromMs; nowMs < fromMs + 10_000; nowMs++) {
    spread += Number(spreading.on);
    spreading.observe(16, nowMs - (spreading.on ? spreadMs : packedMs), nowMs);
  }
  return spread / 10_000;
}

test('it keeps to the quicker way, and notices when that changes', () => {
  const spreading = new Spreading();
  expect(partSpread(spreading, 0, 4, 2)).toBeLessThan(0.05);
  expect(partSpread(spreading, 10_000, 1, 2)).toBeGreaterThan(0.65);
  expect(partSpread(spreading, 20_000, 1, 2)).toBeGreaterThan(0.95);
});

test('a difference within the noise changes nothing', () => {
  expect(partSpread(new Spreading(), 0, 1.9, 2)).toBeLessThan(0.05);
});
