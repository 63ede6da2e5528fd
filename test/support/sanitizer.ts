/** Runs tests on an addon that is built with AddressSanitizer. This file is also that project's global setup. */

import { execFileSync, spawnSync } from 'node:child_process';
import { existsSync } from 'node:fs';
import { fileURLToPath } from 'node:url';

const ADDON = fileURLToPath(new URL('../../build/native/sanitized.node', import.meta.url));
const SCRIPT = fileURLToPath(new URL('../../scripts/build-addon.sh', import.meta.url));

/** None where the compiler has no sanitizer, which is a failure in CI. */
export function sanitizerProjects(include: string[]) {
  const runtime = spawnSync('cc', ['-print-file-name=libasan.so'], { encoding: 'utf8' }).stdout?.trim() ?? '';
  if (!existsSync(runtime)) {
    if (process.env.CI) throw new Error('cc has no AddressSanitizer, and CI skips nothing');
    console.warn('cc has no AddressSanitizer, so the addon is not tested under it');
    return [];
  }
  const env = {
    PGTETHER_TRANSPORT: 'native',
    PGTETHER_TEST_ADDON: ADDON,
    // Node is not built with it, so it must be loaded first. The programs that tests start inherit it, and leak.
    LD_PRELOAD: runtime,
    ASAN_OPTIONS: 'detect_leaks=0',
  };
  return [{ name: 'sanitizer', include, env, globalSetup: fileURLToPath(import.meta.url) }];
}

export function setup(): void {
  const flags = ['-g', '-O1', '-Werror', '-fsanitize=address,undefined', '-fno-sanitize-recover=all'];
  execFileSync('sh', [SCRIPT, ADDON, ...flags], { stdio: 'inherit' });
}
