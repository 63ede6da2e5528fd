import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { existsSync, readdirSync } from 'node:fs';
import { expect, onTestFinished, test } from 'vitest';
import { Workspace } from '../../../src/cli/postgres/workspace.js';
import { createSandbox, processesIn } from '../../support/sandbox.js';

const BUILT = new URL('../../../dist/cli/postgres/workspace.js', import.meta.url);
const LINGER = 'setTimeout(() => {}, 120_000)';

test('removal ends its programs, deletes its files and refuses new programs', async () => {
  const workspace = new Workspace();
  const child = workspace.start(process.execPath, [workspace.write('linger.js', LINGER)]);
  await Promise.all([workspace.remove(), workspace.remove()]);
  expect(child.process.signalCode).toBe('SIGTERM');
  expect(existsSync(workspace.directory)).toBe(false);
  expect(() => workspace.start('true', [])).toThrow('has been removed');
});

test("a program's failure carries its own words", async () => {
  const workspace = new Workspace();
  onTestFinished(() => workspace.remove());
  const fail = () => workspace.start('sh', ['-c', 'echo out of rope >&2; exit 3']);
  await expect(fail().output()).rejects.toThrow('sh failed: out of rope');
  await expect(fail().until('it was ready', () => false)).rejects.toThrow(
    'ended before it was ready: out of rope',
  );
  await expect(workspace.start('./missing', []).output()).rejects.toThrow('ENOENT');
});

test('nothing outlives an owner that is killed', async () => {
  const sandbox = createSandbox();
  const script = `
    const { Workspace } = await import('${BUILT}');
    const workspace = new Workspace();
    workspace.start(process.execPath, [workspace.write('linger.js', '${LINGER}')]);
    console.log('started');`;
  const owner = spawn(process.execPath, ['--input-type=module', '-e', script], {
    env: { ...process.env, TMPDIR: sandbox },
    stdio: ['ignore', 'pipe', 'inherit'],
  });
  await once(owner.stdout, 'data');
  expect(processesIn(sandbox).join()).toContain('linger.js');
  owner.kill('SIGKILL');
  await expect.poll(() => [...readdirSync(sandbox), ...processesIn(sandbox)]).toEqual([]);
});
