import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test, vi } from 'vitest';
import { needProgram } from '../support/outside-programs.js';
import { createSandbox } from '../support/sandbox.js';

test('a missing program skips its test with the reason, and fails it in CI', () => {
  const PATH = createSandbox();
  const skip = vi.fn();
  expect(() => needProgram('promtool', skip, { PATH, CI: 'true' })).toThrow('CI skips nothing');
  needProgram('promtool', skip, { PATH });
  writeFileSync(join(PATH, 'promtool'), '');
  expect(needProgram('promtool', skip, { PATH })).toBe(join(PATH, 'promtool'));
  expect(skip.mock.calls).toEqual([[expect.stringMatching(/^promtool is not on PATH .*prometheus/)]]);
});
