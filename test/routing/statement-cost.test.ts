import { expect, test } from 'vitest';
import { StatementCost } from '../../src/routing/lanes/statement-cost.js';
import { Session } from '../../src/session/session.js';
import { startupSettings } from '../../src/session/startup-settings.js';

const newSession = () => new Session(startupSettings(new Map()));

function quick(): StatementCost {
  const cost = new StatementCost();
  cost.onRanAlone(0.1, 0, 100);
  return cost;
}

test('a client that keeps spoiling batches is banned for ever longer, and no one else is', () => {
  const [cost, culprit, other] = [quick(), newSession(), newSession()];
  let bans = 0;
  for (let nowMs = 1; nowMs < 60_000; nowMs += 10) {
    if (cost.fits(culprit, nowMs, 0)) {
      cost.ban(culprit, nowMs);
      bans++;
    }
    expect([cost.fits(other, nowMs, 0), cost.joins(other, nowMs)]).toEqual([true, true]);
  }
  expect([bans, cost.joins(culprit, 60_000)]).toEqual([12, false]);
});

test('a statement that spoils batches for two clients is banned for all', () => {
  const [cost, other] = [quick(), newSession()];
  cost.ban(newSession(), 1_000);
  cost.ban(newSession(), 1_010);
  expect([1_109, 1_110].map((nowMs) => cost.fits(other, nowMs, 0))).toEqual([false, true]);
});

test('a huge reply now and then does not keep a statement out, and large ones as a rule do', () => {
  const [cost, session] = [quick(), newSession()];
  for (let run = 0; run < 200; run++) {
    cost.onRanAlone(0.1, 0, run % 50 === 0 ? 100_000_000 : 100);
    expect(cost.fits(session, 1, 0)).toBe(true);
  }
  for (let run = 0; run < 3; run++) cost.onRanAlone(0.1, 0, 100_000);
  expect(cost.fits(session, 1, 0)).toBe(false);
});
