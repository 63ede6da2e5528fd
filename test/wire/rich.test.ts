import fc from 'fast-check';
import { expect, test } from 'vitest';
import { Frame } from '../../src/wire/frame.js';
import { formatLsn, parseLsn } from '../../src/wire/lsn.js';
import {
  formatSettingEntries,
  parseDeallocations,
  parseSettingEntries,
  readRichPairs,
  writeRichReadyForQuery,
} from '../../src/wire/rich.js';
import { MessageWriter } from '../../src/wire/writer.js';

function written(pairs: Iterable<[string, string]>): Buffer {
  const out = new MessageWriter();
  writeRichReadyForQuery(out, 0x49, pairs);
  return out.toBuffer();
}

test('the bytes of a message', () => {
  const bytes = written(Object.entries({ T: '1', 'a.b': '' }));
  expect(bytes.toString('latin1')).toBe('Z\0\0\0\x0eI\x01T\x011\x03a.b\0');
});

test('any pairs read back as they were written', () => {
  const value = fc.string({ unit: 'grapheme', maxLength: 400, size: 'max' });
  fc.assert(
    fc.property(fc.dictionary(fc.string({ minLength: 1 }), value), (pairs) => {
      const entries = Object.entries(pairs);
      expect([...readRichPairs(Frame.ofBody(written(entries).subarray(6)))]).toEqual(entries);
    }),
  );
});

test('a long value is not cut inside a character', () => {
  expect(written([['k', 'é'.repeat(200)]])[8]).toBe(254);
});

test('a pair that runs past the end is an error', () => {
  expect(() => readRichPairs(Frame.ofBody(Buffer.from('\x01T\x051')))).toThrow('insufficient data');
});

test('settings of any bytes read back as they were written', () => {
  const bytes = fc.uint8Array({ minLength: 1 }).map((array) => Buffer.from(array).toString('latin1'));
  fc.assert(
    fc.property(fc.array(fc.tuple(bytes, bytes)), (settings) => {
      expect(parseSettingEntries(formatSettingEntries(settings))).toEqual(
        settings.map(([name, value]) => ({ name, value, restricted: false })),
      );
    }),
  );
});

test('restricted settings and deallocations', () => {
  expect(parseSettingEntries('!a=&!b')).toEqual([
    { name: 'a', value: '', restricted: true },
    { name: 'b', value: undefined, restricted: true },
  ]);
  expect(parseDeallocations('*&%2A&s')).toEqual({ all: true, names: new Set(['*', 's']) });
});

test('positions', () => {
  expect(formatLsn(parseLsn('00ff/0000000a') ?? 0n)).toBe('FF/A');
  expect(parseLsn('FFFFFFFF/FFFFFFFF')).toBe(2n ** 64n - 1n);
  expect(['', '1', '1/', '/1', ' 1/1', '1/123456789', 'g/1'].map(parseLsn)).toEqual(Array(7).fill(undefined));
});
