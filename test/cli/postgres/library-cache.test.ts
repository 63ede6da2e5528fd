import { chmodSync, readdirSync, readFileSync, statSync, utimesSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { LibraryCache, MAX_CACHED_LIBRARIES } from '../../../src/cli/postgres/library-cache.js';
import { createSandbox } from '../../support/sandbox.js';

function createCache() {
  const sandbox = createSandbox();
  const directory = join(sandbox, 'pgtether/modules');
  const cache = new LibraryCache(directory);
  const add = (key, contents = '') => {
    writeFileSync(join(sandbox, 'built'), contents);
    return cache.add(key, 'a.so', join(sandbox, 'built'));
  };
  return { sandbox, directory, cache, add };
}

test('of two builds of one key, the first stays and the second leaves nothing', () => {
  const { directory, cache, add } = createCache();
  expect(cache.find('key', 'a.so')).toBeUndefined();
  const path = add('key', 'first');
  expect([add('key', 'second'), cache.find('key', 'a.so')]).toEqual([path, path]);
  expect(readFileSync(path, 'utf8')).toBe('first');
  expect(readdirSync(directory)).toEqual(['key']);
});

test.each([0o077, 0o000])('under umask %i, others can read a library and cannot replace it', (mask) => {
  const previous = process.umask(mask);
  onTestFinished(() => void process.umask(previous));
  const { sandbox, add } = createCache();
  for (let path = add('key'); path !== sandbox; path = dirname(path)) {
    expect(statSync(path).mode & 0o777, path).toBe(0o755);
  }
});

test.each(['.', '..'])('a cache is refused if others can write to %s', (relative) => {
  const { directory } = createCache();
  chmodSync(join(directory, relative), 0o777);
  expect(() => new LibraryCache(directory)).toThrow('other users can write');
});

test('when it is full, the entry that has gone unused for longest is deleted', () => {
  const { directory, cache, add } = createCache();
  for (let n = 0; n < MAX_CACHED_LIBRARIES; n++) utimesSync(dirname(add(`key${n}`)), n, n);
  cache.find('key0', 'a.so');
  add('one-more');
  expect(readdirSync(directory)).toHaveLength(MAX_CACHED_LIBRARIES);
  expect(readdirSync(directory)).not.toContain('key1');
});
