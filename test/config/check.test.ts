import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterAll, expect, onTestFinished, test, vi } from 'vitest';
import { main } from '../../src/cli/program.js';

const folder = mkdtempSync(join(tmpdir(), 'pgtether-check-'));
afterAll(() => rmSync(folder, { recursive: true }));
const file = join(folder, 'f.ini');

async function check(...target: string[]) {
  let output = '';
  for (const stream of [process.stdout, process.stderr]) {
    const spy = vi.spyOn(stream, 'write').mockImplementation((text) => {
      output += text;
      return true;
    });
    onTestFinished(() => spy.mockRestore());
  }
  const status = await main(['check', ...target]);
  return [status, ...output.replaceAll(file, 'FILE').trimEnd().split('\n')];
}

test('warnings leave the status 0', async () => {
  writeFileSync(file, '[databases]\nd = auth_user=u\n[pgbouncer]\nsyslog = 1');
  expect(await check(file)).toEqual([
    0,
    'warning: FILE:4: syslog has no effect in pgtether',
    'FILE can be used',
  ]);
});

test('every fault is printed', async () => {
  writeFileSync(file, '[pgbouncer]\npool_mod = session\nlog_stats = maybe');
  expect(await check(file)).toEqual([
    1,
    'error: FILE:2: unknown setting pool_mod; did you mean pool_mode?',
    'error: FILE:3: log_stats must be on or off',
    'pgtether: FILE cannot be used',
  ]);
});

test('a URL is not repeated', async () => {
  expect(await check('postgres://u:hunter2@h/d')).toEqual([0, 'the URL can be used']);
});

test('without an argument the environment is checked', async () => {
  onTestFinished(() => void vi.unstubAllEnvs());
  vi.stubEnv('DATABASE_URL', 'postgres://u:hunter2@h/d');
  vi.stubEnv('PGTETHER_LISTEN_PORT', 'any');
  vi.stubEnv('PGTETHER_POOL_MOD', 'session');
  expect(await check()).toEqual([
    1,
    'error: PGTETHER_LISTEN_PORT: listen_port must be a whole number from 0 to 65535',
    'warning: PGTETHER_POOL_MOD: no setting has this name, so it is passed over; did you mean PGTETHER_POOL_MODE?',
    'pgtether: the environment cannot be used',
  ]);
});
