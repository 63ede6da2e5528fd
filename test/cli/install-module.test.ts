/** These run the command from what `npm pack` makes, and always with DESTDIR. */

import { execFileSync, spawnSync } from 'node:child_process';
import { chmodSync, cpSync, existsSync, mkdtempSync, readdirSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { afterAll, beforeAll, expect, onTestFinished, test } from 'vitest';
import { serverAccount } from '../../src/cli/postgres/account.js';
import { readPgConfig } from '../../src/cli/postgres/pg-config.js';
import { startCluster } from '../support/cluster.js';
import { createSandbox } from '../support/sandbox.js';
import { alteredInstallation, realInstallation } from './altered-installation.js';

const ROOT = fileURLToPath(new URL('../..', import.meta.url));
const PG_CONFIG = join(realInstallation().bin, 'pg_config');
const folder = mkdtempSync(join(tmpdir(), 'pgtether-package-'));
const packedSource = () => readdirSync(join(folder, 'package/extension'), { recursive: true });

beforeAll(() => {
  // Without scripts: prepack would delete dist/ from under the other tests.
  const pack = ['pack', '--silent', '--ignore-scripts', '--pack-destination', folder];
  const archive = execFileSync('npm', pack, { cwd: ROOT, encoding: 'utf8' }).trim();
  execFileSync('tar', ['-xzf', archive], { cwd: folder });
  cpSync(join(ROOT, 'node_modules/commander'), join(folder, 'node_modules/commander'), { recursive: true });
  execFileSync('chmod', ['-R', 'a+rX', folder]);
});
afterAll(() => rmSync(folder, { recursive: true }));

function install(args, { env = {}, nodeFlags = [], destdir = createSandbox() } = {}) {
  const scratch = createSandbox();
  const command = [...nodeFlags, join(folder, 'package/dist/cli.js'), 'install-module', ...args];
  const { status, stdout, stderr } = spawnSync(process.execPath, command, {
    cwd: destdir,
    env: { ...process.env, TMPDIR: scratch, DESTDIR: '.', ...env },
    encoding: 'utf8',
  });
  expect(readdirSync(scratch)).toEqual([]);
  return { status, stdout, stderr, destdir };
}

function expectRefusal({ status, stderr, destdir }, cause) {
  expect(stderr).toMatch(cause);
  expect(stderr).toMatch(/^pgtether: .*\n$/);
  expect(status).toBe(1);
  expect(readdirSync(destdir)).toEqual([]);
}

test('installs the header and a library that loads by the printed setting', async () => {
  const before = packedSource();
  expect(before.filter((path) => /\.(o|so|dylib|bc)$/.test(path))).toEqual([]);

  const env = { PATH: `${realInstallation().bin}:${process.env.PATH}` };
  const { status, stdout, stderr, destdir } = install([], { env });
  expect({ status, stderr }).toEqual({ status: 0, stderr: '' });
  expect(packedSource()).toEqual(before);

  const { libraries, serverHeaders } = readPgConfig(PG_CONFIG);
  expect(existsSync(join(destdir, serverHeaders, 'extension/pgtether/pgtether.h'))).toBe(true);
  const [, name, value] = /^ +(\w+) = '(.*)'$/m.exec(stdout);
  const settings = { [name]: value, dynamic_library_path: join(destdir, libraries) };
  const cluster = await startCluster({ settings });
  onTestFinished(() => cluster.stop());
  expect(await cluster.sql('SHOW pgtether.ready_for_query_message')).toBe('plain');
});

test('without a pg_config, it says how to name one', () => {
  expectRefusal(install([], { env: { PATH: createSandbox() } }), /no pg_config on PATH; give --pg-config/);
  expectRefusal(install(['--pg-config', '/nonexistent/pg_config']), /nonexistent.pg_config does not exist/);
  expectRefusal(install(['--pg-config', 'true']), /true does not answer as pg_config does/);
  expectRefusal(install(['--pg-config', realInstallation().bin]), /cannot run .*EACCES/);
});

test.each([
  [{ VERSION: 'PostgreSQL 13.9' }, /supports PostgreSQL 14 to 18, and .* belongs to 13/],
  [{ VERSION: 'PostgreSQL 19devel' }, /belongs to 19/],
  [{ 'INCLUDEDIR-SERVER': '/nonexistent' }, /needs the server headers of PostgreSQL \d+/],
])('refuses a server with %o', (entries, cause) => {
  expectRefusal(install(['--pg-config', join(alteredInstallation(entries).bin, 'pg_config')]), cause);
});

test('names the tools that are missing', () => {
  const pgConfig = join(alteredInstallation({ CC: 'cc' }).bin, 'pg_config');
  const outcome = install(['--pg-config', pgConfig], { env: { PATH: createSandbox() } });
  expectRefusal(outcome, /needs make(,| and) a C compiler/);
});

test('without permission, it names the directory and builds nothing', () => {
  const destdir = createSandbox();
  chmodSync(destdir, 0o555);
  // Root may write anywhere. Node gives that up only once it runs, as it may live in root's home.
  const { uid } = serverAccount();
  const nodeFlags = uid === undefined ? [] : ['--import', `data:text/javascript,process.setuid(${uid})`];
  const outcome = install(['--pg-config', PG_CONFIG], { destdir, nodeFlags });
  expectRefusal(outcome, /no permission to write to .*sandbox-\w+; .*sudo/);
  expect(outcome.stdout).toBe('');
});
