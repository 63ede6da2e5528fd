/** Runs each example of the manual as a program, behind the first. A comment after `console.log` is what it prints. */

import { execFile } from 'node:child_process';
import { readFileSync } from 'node:fs';
import { promisify } from 'node:util';
import { expect, test } from 'vitest';
import { moduleLibrary } from '../support/module.js';
import { useReplicas } from '../support/replicas.js';
import { PATIENCE_MS } from '../support/until.js';

const ROOT = new URL('../../', import.meta.url);
const page = readFileSync(new URL('docs/client.md', ROOT), 'utf8');
const [opening, ...examples] = Array.from(page.matchAll(/^```.*\n([\s\S]*?)^```$/gm), ([, code]) => code);

const set = useReplicas(1, '', { settings: { shared_preload_libraries: moduleLibrary() } });

// A program ends by itself only if no handle is left open, and succeeds only if no rejection is left unhandled.
test.each(examples.map((code) => [code.split('\n')[0], code]))('%s', async (_, code) => {
  const url = ({ address }) => `postgres://postgres@${address}/postgres?sslmode=disable`;
  const { stdout, stderr } = await promisify(execFile)(
    process.execPath,
    ['--input-type=module', '--eval', `${opening}${code}await client.close();`],
    {
      cwd: ROOT,
      env: { DATABASE_URL: url(set.primary), STANDBY_URL: url(set.standby()) },
      timeout: 4 * PATIENCE_MS,
    },
  );
  const printed = Array.from(code.matchAll(/console\.log\(.*; \/\/ (.*\n)/g), ([, line]) => line);
  expect({ stdout, stderr }).toEqual({ stdout: printed.join(''), stderr: '' });
});
