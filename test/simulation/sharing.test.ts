/** Who gets how much of a full pool, and who waits how long. The clock is simulated, so these figures never vary. */

import { beforeAll, describe, expect, test } from 'vitest';
import { loadParser } from '../../src/sql/shapes.js';
import { QUICK, stage } from './crowds.js';

beforeAll(loadParser);

/** Users are groups of one pool of 8, or have a pool each under a max_db_connections of 8. */
const LINES = { 'one pool': 'user=ann pool_size=8', 'one database': 'pool_size=8 max_db_connections=8' };

describe.each(Object.keys(LINES).flatMap((scope) => [1, 3].map((workers) => [scope, workers])))(
  'in %s with %i workers',
  (scope, workers) => {
    const start = (more?) => stage(LINES[scope], workers, more);

    test('a lone group has every server', async () => {
      const { crowd, run } = start();
      const slow = crowd('ann', 40, 3000);
      await run(20_000);
      expect(slow.serverMs / 20_000).toBeGreaterThan(7);
    });

    test.each([1, 2])('a quick group hardly waits behind %i slow ones', async (groups) => {
      const { crowd, run } = start();
      const quick = crowd('bob', 1, 1, { sql: QUICK, pauseMs: 100 });
      await run(500);
      const slow = ['ann', 'cat'].slice(0, groups).map((user) => crowd(user, 40, 3000));
      // A group that has no server is given the last one, once.
      if (groups > 1) await run(4000);
      await run(20_000);
      expect(quick.runs[0]).toBeGreaterThan(190);
      expect(quick.worstWaitMs).toBeLessThan(100);
      expect(slow.reduce((sum, { serverMs }) => sum + serverMs, 0) / 20_000).toBeGreaterThan(6);
      expect(slow.flatMap(({ runs }) => runs).filter((count) => count > 0).length).toBeGreaterThan(30);
    });

    test('nor behind statements that were quick until they all met a lock', async () => {
      const { crowd, run } = start();
      const [quick, blocked] = [crowd('bob', 1, 1, { sql: QUICK, pauseMs: 100 }), crowd('ann', 40, 20)];
      await run(1000);
      blocked.statement.ms = 3000;
      await run(5000);
      expect(quick.runs[0]).toBeGreaterThan(40);
      expect(quick.worstWaitMs).toBeLessThan(100);
    });

    test.each([
      [1, 0.5],
      [3, 0.75],
    ])(
      'a share of %d against 1 is %d of the time, whatever the clients and statements',
      async (share, part) => {
        const { crowd, run } = start(`[users]\nbob = share=${share}`);
        const [many, few] = [crowd('ann', 48, 400), crowd('bob', 16, 100)];
        await run(2000);
        await run(20_000);
        expect(Math.abs(few.serverMs / (few.serverMs + many.serverMs) - part)).toBeLessThan(0.03);
        expect((few.serverMs + many.serverMs) / 20_000).toBeGreaterThan(7.5);
      },
    );

    test('no client starves, with more groups than servers and shares far apart', async () => {
      const { crowd, run } = start('[users]\nu0 = share=100\nu1 = share=0.01');
      const crowds = Array.from({ length: 12 }, (_, at) =>
        crowd(`u${at}`, at === 0 ? 6 : 2, at % 3 ? 200 : 1000),
      );
      await run(2000);
      await run(30_000);
      expect(Math.min(...crowds.flatMap(({ runs }) => runs))).toBeGreaterThan(0);
    });

    test('max_servers holds, and all its clients take turns', async () => {
      const { crowd, run } = start('[users]\nann = max_servers=2');
      const capped = crowd('ann', 12, 200);
      await run(20_000);
      expect(capped.serverMs / 20_000).toBeLessThanOrEqual(2);
      expect(capped.serverMs / 20_000).toBeGreaterThan(1.8);
      expect(Math.min(...capped.runs)).toBeGreaterThan(5);
    });

    test(`a group's quick statements get past its own slow ones`, async () => {
      const { crowd, run } = start();
      const quick = crowd('ann', 1, 1, { sql: QUICK, pauseMs: 100 });
      const slow = crowd('ann', 40, 3000);
      await run(8000);
      await run(15_000);
      expect(quick.runs[0]).toBeGreaterThan(140);
      expect(quick.worstWaitMs).toBeLessThan(100);
      expect(slow.serverMs / 15_000).toBeGreaterThan(6);
    });
  },
);

test('clients that each have a name get equal time, also beyond the limit on groups', async () => {
  const { crowd, run } = stage(LINES['one pool'], 1);
  const crowds = Array.from({ length: 150 }, (_, at) => crowd(`u${at}`, 1, 50));
  await run(2000);
  await run(10_000);
  const runs = crowds.flatMap(({ runs }) => runs);
  expect(Math.max(...runs) / Math.min(...runs)).toBeLessThan(1.5);
});

test("level groups on several workers do not keep closing one another's servers", async () => {
  const { crowd, run, pooler } = stage('user=ann pool_size=10', 3);
  for (let at = 0; at < 5; at++) crowd(`u${at}`, 12, 20);
  const seen = new Set();
  await run(1000);
  for (let step = 0; step < 60; step++) {
    await run(50);
    for (const { servers } of pooler.pools) for (const server of servers.open) seen.add(server);
  }
  expect(seen.size).toBeLessThan(100);
});

test('with fair_sharing off, all wait alike', async () => {
  const { crowd, run } = stage(LINES['one pool'], 1, 'fair_sharing = off');
  const quick = crowd('bob', 1, 1, { sql: QUICK, pauseMs: 100 });
  crowd('ann', 40, 3000);
  await run(30_000);
  expect(quick.worstWaitMs).toBeGreaterThan(10_000);
});
