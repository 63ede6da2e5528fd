/** What is kept of a long text must not keep all of it, which no limit would count. */

import { setFlagsFromString } from 'node:v8';
import { runInNewContext } from 'node:vm';
import { expect, test } from 'vitest';
import { DirtyFlags } from '../../src/session/dirty-flags.js';
import { Frame } from '../../src/wire/frame.js';
import { readName } from '../../src/wire/frontend.js';
import { parseSettingEntries } from '../../src/wire/rich.js';

setFlagsFromString('--expose-gc');
const collect: () => void = runInNewContext('gc');

const [COUNT, BYTES] = [40, 500_000];
const padded = (start: string, fill = ' ') => Buffer.from(start.padEnd(BYTES, fill)).toString('latin1');

function heapBytes(): number {
  collect();
  return process.memoryUsage().heapUsed;
}

function suspecting(act: (dirty: DirtyFlags) => void): DirtyFlags {
  const dirty = new DirtyFlags();
  act(dirty);
  return dirty;
}

test.each<[string, () => unknown]>([
  ['the name of a statement', () => readName(Frame.ofBody(Buffer.from(`${padded('name')}\0`)))],
  [
    'a setting from the module',
    () => parseSettingEntries(padded('search_path=a_long_schema_name&a.b=', 'x'))[0],
  ],
  [
    'the name of a setting',
    () => suspecting((it) => it.addSettingName(padded('app.a_long_setting').slice(0, 18))),
  ],
  ['a guess at one', () => suspecting((it) => it.guessNames(padded('app.a_long_setting')))],
])('%s keeps nothing else', (_, make) => {
  const before = heapBytes();
  const kept = Array.from({ length: COUNT }, make);
  expect(heapBytes() - before).toBeLessThan((kept.length * BYTES) / 4);
});
