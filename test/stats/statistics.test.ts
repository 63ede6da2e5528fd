import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { SharedLimit } from '../../src/pool/shared-limit.js';
import { PoolCell, StatementCell } from '../../src/stats/counters.js';
import { clip } from '../../src/stats/directory.js';
import { allocateSharedCounters, SharedCounterTable } from '../../src/stats/shared-counters.js';
import { StatisticsReader } from '../../src/stats/snapshot.js';
import { StatementStats } from '../../src/stats/statement-stats.js';
import { Statistics } from '../../src/stats/statistics.js';
import { allocateTable, Table } from '../../src/stats/table.js';

/** Two workers, and this many rows in each table. */
function setUp(rows: number) {
  const memory = {
    pools: allocateTable(2, rows, PoolCell.End, 600),
    statements: allocateTable(2, rows, StatementCell.End, 1_200),
  };
  const workers = [new Statistics(memory, 0), new Statistics(memory, 1)];
  const reader = new StatisticsReader(memory);
  const open = (worker: number, database: string, user: string, transactions: number, lasting = false) => {
    const meter = workers[worker].meter(database, user, 'primary', lasting);
    meter.follow('host');
    meter.transactions(transactions, 1);
    return meter;
  };
  const counted = () => {
    const { hosts, departed, overflow } = reader.snapshot();
    const rows = [
      ...hosts.map(({ user, counts }) => [user, counts] as const),
      ...departed,
      ['overflow', overflow] as const,
    ];
    return Object.fromEntries(rows.map(([name, counts]) => [name, counts.get(PoolCell.Transactions)]));
  };
  const calls = () =>
    Object.fromEntries(reader.statements().map(({ text = 'overflow', calls }) => [text, calls]));
  return { memory, reader, open, counted, calls };
}

describe('pools', () => {
  test('one without a row counts in its database, and a database without one in the overflow', () => {
    const { open, counted } = setUp(2);
    open(0, 'shop', 'alice', 1);
    open(1, 'shop', 'bob', 2);
    open(1, 'blog', 'carol', 4);
    expect(counted()).toEqual({ alice: 1, shop: 2, overflow: 4 });
  });

  test('a row goes with the last worker that holds it, and is clean for the next', () => {
    const { open, counted } = setUp(2);
    const meters = [open(0, 'shop', 'alice', 1), open(0, 'shop', 'alice', 2), open(1, 'shop', 'alice', 4)];
    for (const meter of meters) {
      expect(counted()).toEqual({ alice: 7, shop: 0, overflow: 0 });
      meter.close();
    }
    open(1, 'blog', 'bob', 8);
    expect(counted()).toEqual({ bob: 8, blog: 0, overflow: 7 });
  });

  test('a meter that is closed touches no row of another', () => {
    const { open, counted } = setUp(4);
    const closed = open(0, 'shop', 'alice', 1);
    closed.close();
    open(0, 'blog', 'bob', 2);
    closed.follow('elsewhere');
    closed.transactions(4, 1);
    closed.close();
    expect(counted()).toEqual({ bob: 2, blog: 0, overflow: 5 });
  });

  test('a worker that replaces another frees only what that one alone held', () => {
    const { memory, open, counted } = setUp(8);
    open(0, 'shop', 'alice', 1, true);
    open(0, 'shop', 'bob', 2, true);
    open(1, 'shop', 'bob', 4, true);
    open(0, 'blog', 'carol', 8);
    new Statistics(memory, 0);
    expect(counted()).toEqual({ bob: 6, shop: 1, overflow: 8 });
  });

  test('times add up to the same, to the last bit, when rows have gone', () => {
    const times = fc.array(fc.integer({ min: 1, max: 1e9 }), { minLength: 4, maxLength: 8 });
    fc.assert(
      fc.property(times, (nanoseconds) => {
        const { open, reader } = setUp(8);
        const meters = nanoseconds.map((_, at) => open(at % 2, 'shop', `user${at % 3}`, 0, true));
        for (const [at, meter] of meters.entries()) meter.queries(1, nanoseconds[at] / 1e6);
        const { totalMs } = reader.snapshot().total.queries;
        for (const meter of meters) meter.close();
        expect(reader.snapshot().total.queries.totalMs).toBe(totalMs);
      }),
    );
  });

  test('long names that differ only at the end stay apart, and are found', () => {
    const { open, reader } = setUp(8);
    const names = ['a', 'b'].map((last) => 'é'.repeat(500) + last);
    for (const [at, name] of names.entries()) open(0, name, name, 1 + at);
    const found = names.flatMap((name) => reader.snapshot().ofPool(name, name));
    expect(found.map(({ role, counts }) => `${role} ${counts.get(PoolCell.Transactions)}`)).toEqual([
      'primary 1',
      'primary 2',
    ]);
  });
});

describe('statements', () => {
  const [hot, cold, late] = ['hot', 'cold', 'late'].map((text) => ({ describe: () => text }));

  test.each([
    ['make way when rows are scarce', 2, { hot: 3, late: 1, overflow: 2 }],
    ['stay while there is room', 200, { hot: 3, cold: 1, late: 2 }],
  ])('those not run lately %s', (_, rows, expected) => {
    const { memory, calls } = setUp(rows);
    const ledger = new StatementStats(new Table(memory.statements, 0), 'shop');
    for (const [at, statements] of [[hot, cold, late], [hot], [hot, late]].entries()) {
      for (const statement of statements) ledger.of(statement).call(1, false, false);
      if (at < 2) ledger.tick(10_000 * (1 + at));
    }
    expect(calls()).toEqual(expected);
  });

  test('one that is still running when its row goes counts in the overflow', () => {
    const { memory, calls } = setUp(1);
    const table = new Table(memory.statements, 0);
    const ledger = new StatementStats(table, 'shop');
    const running = ledger.of(cold);
    ledger.close();
    new StatementStats(table, 'shop').of(hot).call(1, false, false);
    running.call(1, false, false);
    expect(calls()).toEqual({ hot: 1, overflow: 1 });
  });
});

test('clip keeps to its limit and to whole characters, and leaves alone what fits', () => {
  fc.assert(
    fc.property(fc.string({ unit: 'grapheme', maxLength: 60, size: 'max' }), (text) => {
      const clipped = clip(text, 64);
      if (Buffer.byteLength(text) <= 64) return clipped === text;
      expect(Buffer.byteLength(clipped)).toBeLessThanOrEqual(64);
      expect(text.startsWith(clipped.slice(0, clipped.lastIndexOf('…')))).toBe(true);
      expect(clip(`${text}.`, 64)).not.toBe(clipped);
    }),
  );
});

describe('accounts', () => {
  test("a worker that replaces another gives back exactly that one's share", () => {
    const memory = allocateSharedCounters(2);
    const [dead, alive] = [0, 1].map(
      (worker) => new SharedLimit(new SharedCounterTable(memory, worker).open(['cap'])),
    );
    expect([dead.take(3), dead.take(3), alive.take(3), alive.take(3)]).toEqual([true, true, true, false]);
    dead.notePins([], ['LISTEN']);
    dead.claims.set(dead, 5);
    new SharedCounterTable(memory, 0);
    expect([alive.used, alive.pins().pinned, alive.claims.rival(alive)]).toEqual([1, 0, undefined]);
  });

  test.each([false, true])('lasting: %s says whether its words outlive its last holder', (lasting) => {
    const counterTable = new SharedCounterTable(allocateSharedCounters(1), 0);
    const counters = counterTable.open(['marks'], lasting);
    counters.shared[0] = 7;
    counters.close();
    expect(counterTable.open(['marks']).shared[0]).toBe(lasting ? 7 : 0);
  });
});
