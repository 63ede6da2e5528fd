/** The limits on what is known of a database, and on the statistics. */

import { beforeAll, describe, expect, test } from 'vitest';
import { ANY_EFFECT } from '../../src/sql/analysis.js';
import { Catalog } from '../../src/sql/catalog.js';
import { refreshPicture } from '../../src/sql/catalog-queries.js';
import { SOURCES } from '../../src/sql/catalog-sources.js';
import { Footprint, type Reference } from '../../src/sql/footprint.js';
import { Picture } from '../../src/sql/picture.js';
import { loadParser, shapeOf } from '../../src/sql/shapes.js';
import { VERSION_SOURCES } from '../../src/sql/versions.js';
import { PoolCell } from '../../src/stats/counters.js';
import { StatisticsReader } from '../../src/stats/snapshot.js';
import { allocateStatistics, clipName, Statistics } from '../../src/stats/statistics.js';
import { times } from './stand-ins.js';
import { stated } from './stated.js';

const shape = (sql: string) =>
  shapeOf(Buffer.from(sql), 0, sql.length, { encoding: 'UTF8', standardStrings: true });

beforeAll(loadParser);

test('a catalog with too many rows of one kind is not used at all', async () => {
  const limit = stated('MAX_ROWS_PER_SOURCE');
  const sourceOf = (wanted: string) => `${SOURCES.findIndex(({ kind }) => kind === wanted)}`;
  const effectsWith = async (count: number) => {
    const picture = await refreshPicture(Picture.EMPTY, async (sql) => {
      // Or one row too many would never be seen.
      expect(sql.split(`LIMIT ${limit + 1}`)).toHaveLength(SOURCES.length + VERSION_SOURCES.length + 1);
      const rows = [
        ['fingerprint', 'f'],
        [sourceOf('relation'), '20000', 'orders', 'r', 'p'],
      ];
      return rows.concat(Array(count).fill([sourceOf('cached')]));
    });
    return picture.analyze(shape('TABLE orders')).effects;
  };
  expect([await effectsWith(limit), await effectsWith(limit + 1)]).toEqual([0, ANY_EFFECT]);
});

test.each([
  ['names', stated('MAX_CACHED_REACHES'), 16],
  ['bytes of names', 64, stated('MAX_CACHED_REACH_KEY_BYTES') / 64],
])('a picture remembers what so many %s lead to', (_, count, keyBytes) => {
  const isRemembered = (others: number) => {
    const catalog = new Catalog();
    let lookups = 0;
    catalog.footprintOf = () => {
      lookups++;
      return new Footprint();
    };
    const reach = (at: number) => picture.reach(`select:${at}`.padEnd(keyBytes) as Reference);
    const picture = new Picture(catalog, '', false) as unknown as { reach(start: Reference): Footprint };
    times(1 + others, reach);
    reach(0);
    return lookups === 1 + others;
  };
  expect([isRemembered(count - 1), isRemembered(count)]).toEqual([true, false]);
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
