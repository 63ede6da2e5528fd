/** The limits on what is known of a database, and on the statistics. */

import { beforeAll, describe, expect, test } from 'vitest';
import { InvalidationQueue } from '../../src/pool/invalidation-queue.js';
import { CatalogCache } from '../../src/sql/catalog-cache.js';
import { EVERYTHING } from '../../src/sql/catalog-keys.js';
import { loadParser, shapeOf } from '../../src/sql/shapes.js';
import { PoolCell } from '../../src/stats/counters.js';
import { allocateSharedCounters, SharedCounterTable } from '../../src/stats/shared-counters.js';
import { StatisticsReader } from '../../src/stats/snapshot.js';
import { allocateStatistics, clipName, Statistics } from '../../src/stats/statistics.js';
import { times } from './stand-ins.js';
import { stated } from './stated.js';

const shape = (sql: string) =>
  shapeOf(Buffer.from(sql), 0, sql.length, { encoding: 'UTF8', standardStrings: true });

beforeAll(loadParser);

test('a catalog cache that outgrows its limit starts afresh', async () => {
  const cache = new CatalogCache();
  const load = (name: string) => cache.load(cache.lacking([shape(`TABLE ${name}`)]), { run: async () => [] });
  await load('orders');
  Object.assign((cache as unknown as { entries: object }).entries, { bytes: stated('MAX_CATALOG_BYTES') });
  await expect(load('items')).rejects.toThrow('outgrown');
  expect([...cache.keys()]).toEqual([]);
  expect(cache.analyze(shape('TABLE orders')).basis?.needsLookup).toBe(true);
});

describe('invalidations', () => {
  function twoWorkers() {
    const memory = allocateSharedCounters(2);
    const start = (worker: number) => {
      const counterTable = new SharedCounterTable(memory, worker);
      return new InvalidationQueue({ counterTable }, 'db', counterTable.open(['db']));
    };
    const [sender, receiver] = [start(0), start(1)];
    const validityOf = (tag: number, readAt = 0) =>
      receiver.invalidations.now >= 0 && receiver.invalidations.validityOf(readAt, [tag]);
    return { start, sender, receiver, validityOf };
  }

  test.each([
    ['in one message', stated('MAX_ANNOUNCED_TAGS'), 1],
    ['unheard', 1, stated('MAX_QUEUED_INVALIDATIONS')],
  ])('stand for everything when too many are %s', (_, tags, messages) => {
    const validityAfter = (extra: number) => {
      const { sender, validityOf } = twoWorkers();
      times(messages + (tags === 1 ? extra : 0), () =>
        sender.invalidate(Array(tags + (tags === 1 ? 0 : extra)).fill(1)),
      );
      return validityOf(2);
    };
    expect([validityAfter(0), validityAfter(1)]).toEqual(['valid', 'stale']);
  });

  test('of a worker that dies while it commits take effect', () => {
    const { start, sender, receiver, validityOf } = twoWorkers();
    sender.beginCommit([1]);
    receiver.tick(0);
    expect([validityOf(1), validityOf(2)]).toEqual(['in doubt', 'valid']);
    start(0);
    receiver.tick(0);
    expect([validityOf(1), validityOf(1, receiver.invalidations.now)]).toEqual(['stale', 'valid']);
  });

  test('of everything are put off when they come too fast', () => {
    const { sender, receiver, validityOf } = twoWorkers();
    times(stated('MAX_RESETS_PER_SECOND'), () => sender.invalidate([EVERYTHING]));
    const { now } = receiver.invalidations;
    sender.invalidate([EVERYTHING]);
    expect(validityOf(1, now)).toBe('in doubt');
    receiver.tick(1_000);
    expect([validityOf(1, now), validityOf(1, receiver.invalidations.now)]).toEqual(['stale', 'valid']);
  });
});

test('the shapes that are remembered are limited in size', () => {
  const keyBytes = stated('MAX_KEY_BYTES');
  const long = (at: number) => shape(`SHOW s${at}`.padEnd(keyBytes, 'x'));
  const count = stated('MAX_CACHED_KEY_BYTES') / keyBytes;
  const shapes = Array.from({ length: count + 1 }, (_, at) => long(at));
  expect(long(count / 2 + 1)).toBe(shapes[count / 2 + 1]);
  expect(long(0)).not.toBe(shapes[0]);
});

describe('the statistics', () => {
  function start() {
    const memory = allocateStatistics(1);
    return { statistics: new Statistics(memory, 0), reader: new StatisticsReader(memory) };
  }

  test('have rows for so many databases and pools, and lose no count beyond them', () => {
    const { statistics, reader } = start();
    const count = (database: string, user: string) => {
      const meter = statistics.meter(database, user, 'primary', false);
      meter.follow('host');
      meter.transactions(1, 1);
    };
    const pools = stated('MAX_POOL_ROWS') - 1;
    times(pools, (at) => count('shop', `u${at}`));
    count('shop', 'more');
    count('blog', 'more');
    const { hosts, departed, overflow } = reader.snapshot();
    const rest = [departed.get('shop'), overflow].map((counts) => counts?.get(PoolCell.Transactions));
    expect([hosts.length, ...rest]).toEqual([pools, 1, 1]);
  });

  test('have rows for so many statements, and sum the rest', () => {
    const { statistics, reader } = start();
    const [ledger, limit] = [statistics.statementStats('shop'), stated('MAX_STATEMENT_ROWS')];
    times(limit + 2, (at) => ledger.of({ describe: () => `s${at}` }).call(1, false, false));
    const lines = reader.statements();
    expect(lines).toHaveLength(limit + 1);
    expect(lines.filter(({ text }) => text === undefined)).toMatchObject([{ calls: 2 }]);
  });

  test.each([
    ['MAX_NAME_BYTES', clipName],
    [
      'MAX_STATEMENT_BYTES',
      (text: string) =>
        start()
          .statistics.statementStats('shop')
          .of({ describe: () => text }).text,
    ],
  ])('cut a text beyond %s', (name, cut) => {
    const longest = 'x'.repeat(stated(name));
    expect(cut(longest)).toBe(longest);
    expect(cut(`${longest}x`)).toContain('…');
    expect(Buffer.byteLength(cut(`${longest}x`))).toBe(longest.length);
  });
});
