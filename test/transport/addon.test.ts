import { execFileSync } from 'node:child_process';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { expect, onTestFinished, test, vi } from 'vitest';
import { startPoolerProcess } from '../support/pooler-process.js';
import { createSandbox } from '../support/sandbox.js';
import { NATIVE } from './ends.js';

const SCRIPT = fileURLToPath(new URL('../../scripts/build-addon.sh', import.meta.url));

test.runIf(NATIVE)('an addon that needs a function which this Node lacks is not used', async () => {
  const file = join(createSandbox(), 'other.node');
  execFileSync('sh', [SCRIPT, file, '-O0', '-Duv_ip_name=uv_of_a_later_version']);
  vi.stubEnv('PGTETHER_TEST_ADDON', file);
  onTestFinished(() => void vi.unstubAllEnvs());
  const { output } = await startPoolerProcess();
  expect(output.stderr).toMatch(/transport chosen.*could not be loaded.*uv_of_a_later_version/);
});
