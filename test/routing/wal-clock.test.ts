import fc from 'fast-check';
import { expect, test } from 'vitest';
import { WalClock } from '../../src/routing/replicas/wal-clock.js';
import { RequiredLsn } from '../../src/session/required-lsn.js';

function markNow(clock: WalClock): RequiredLsn {
  const mark = new RequiredLsn();
  mark.moment = clock.now;
  return mark;
}

function markAt(clock: WalClock, lsn: bigint): RequiredLsn {
  const mark = new RequiredLsn();
  clock.raise(mark, lsn);
  return mark;
}

test('an empty mark needs no answer, in any generation', () => {
  const clock = new WalClock();
  const mark = new RequiredLsn();
  expect(clock.resolve(mark)).toBe(0n);
  clock.beginGeneration();
  expect(clock.resolve(mark)).toBe(0n);
});

test('what is logged while nothing commits raises only the mark of what was seen', () => {
  const clock = new WalClock();
  const marksAfter = (position: bigint, snapshot?: string) => {
    const marks = [markNow(clock), Object.assign(new RequiredLsn('logged commits'), { moment: clock.now })];
    clock.answer(clock.ask(), position, snapshot);
    return marks.map((mark) => clock.resolve(mark));
  };
  expect(marksAfter(10n, '7:9:7')).toEqual([10n, 10n]);
  expect(marksAfter(20n, '7:9:7')).toEqual([10n, 20n]);
  expect(marksAfter(30n, '9:9:')).toEqual([30n, 30n]);
  clock.beginGeneration();
  expect(marksAfter(40n, '9:9:')).toEqual([40n, 40n]);
  expect([marksAfter(50n), marksAfter(60n)]).toEqual([
    [50n, 50n],
    [60n, 60n],
  ]);
});

test('a moment takes the answer to the first question after it', () => {
  const clock = new WalClock();
  const underWay = clock.ask();
  const [early, late] = [markNow(clock), markNow(clock)];
  clock.answer(underWay, 10n);
  expect(clock.resolve(early)).toBeUndefined();
  clock.answer(clock.ask(), 20n);
  expect(clock.resolve(early)).toBe(20n);
  clock.answer(clock.ask(), 30n);
  expect([clock.resolve(early), clock.resolve(late)]).toEqual([20n, 20n]);
});

test('a mark only rises', () => {
  const clock = new WalClock();
  const mark = markAt(clock, 50n);
  clock.raise(mark, 40n);
  clock.absorb(mark, markAt(clock, 30n));
  expect(clock.resolve(mark)).toBe(50n);
  clock.absorb(mark, markNow(clock));
  expect(clock.resolve(mark)).toBeUndefined();
  clock.answer(clock.ask(), 45n);
  expect(clock.resolve(mark)).toBe(50n);
});

test("an earlier generation's position stands for the first answer of this one, even a lower", () => {
  const clock = new WalClock();
  const mark = markAt(clock, 900n);
  const ofOldPrimary = clock.ask();
  clock.beginGeneration();
  clock.answer(ofOldPrimary, 950n);
  expect(clock.resolve(mark)).toBeUndefined();
  clock.answer(clock.ask(), 100n);
  expect(clock.resolve(mark)).toBe(100n);
});

test('a moment too old to be remembered gets a later position', () => {
  const clock = new WalClock();
  const mark = markNow(clock);
  for (let position = 1n; position <= 5000n; position++) clock.answer(clock.ask(), position);
  expect(clock.resolve(mark)).toBe(5000n - 1023n);
});

test("in any order of events, a resolved mark covers its writes and lies within the primary's log", () => {
  const events = fc.constantFrom('commit', 'commit unseen', 'ask', 'answer', 'failover', 'absorb');
  const property = fc.property(fc.array(events, { size: 'medium' }), (sequence) => {
    const clock = new WalClock();
    const [written, copy] = [new RequiredLsn(), new RequiredLsn()];
    let [end, needed, copied] = [1000n, 0n, 0n];
    let question: [number, bigint] | undefined;
    for (const event of sequence) {
      if (event.startsWith('commit')) needed = ++end;
      if (event === 'commit') clock.raise(written, end);
      if (event === 'commit unseen') written.moment = clock.now;
      if (event === 'ask') question ??= [clock.ask(), end];
      if (event === 'answer' && question) {
        clock.answer(...question);
        question = undefined;
      }
      if (event === 'failover') {
        end -= 2n;
        if (needed > end) needed = end;
        if (copied > end) copied = end;
        clock.beginGeneration();
      }
      if (event === 'absorb') {
        clock.absorb(copy, written);
        copied = needed;
      }
      const position = clock.resolve(copy) ?? copied;
      expect(position).toBeGreaterThanOrEqual(copied);
      expect(position).toBeLessThanOrEqual(end);
    }
  });
  fc.assert(property);
});
