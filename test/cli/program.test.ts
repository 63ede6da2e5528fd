import { once } from 'node:events';
import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:net';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterAll, expect, onTestFinished, test } from 'vitest';
import { startProgram } from '../support/pooler-process.js';
import { processesIn } from '../support/sandbox.js';

const folder = mkdtempSync(join(tmpdir(), 'pgtether-cli-'));
afterAll(() => rmSync(folder, { recursive: true }));

// No client connects in these tests, so the server is an empty socket directory.
const DATABASE_URL = `postgres://app:hunter2@/shop?host=${folder}`;

const start = (...args: string[]) => startProgram(args, folder);

test.each([
  ['--version', /^pgtether \d+\.\d+\.\d+\n$/],
  ['--help', /--pool-mode.*demo.*install-module/s],
])('%s prints and succeeds', async (flag, text) => {
  expect(await start(flag).ended).toEqual({ status: 0, stdout: expect.stringMatching(text), stderr: '' });
});

test.each([
  ['give an ini file', []],
  ['missing.ini: cannot read the file', ['missing.ini']],
  ['go with a URL', ['some.ini', '--port', '1']],
  ['starts with postgres://', ['postgress://app:hunter2@db/shop']],
  ['starts with postgres://', ['host=db password=hunter2']],
  ['sslmode must be', [`${DATABASE_URL}&sslmode=always`]],
  ['anyone on this machine', [DATABASE_URL.replace(':hunter2', '')]],
  ['pgtether restart FILE', ['-R', 'some.ini']],
  ['--pool-size must be', [DATABASE_URL, '--pool-size', '0']],
  ['--pool-mode must be', [DATABASE_URL, '--pool-mode', DATABASE_URL]],
  ["unknown option '--password'", [DATABASE_URL, '--password=hunter2']],
  ['--port is a flag of the pooler, not of "trace"', ['trace', DATABASE_URL, '--port', '1']],
  ['--user is a flag of the pooler, not of "check"', ['-u', 'app', 'check', 'some.ini']],
  ['"bench" must come before any flag', ['--port', '1', 'bench']],
  ['too many arguments', ['some.ini', DATABASE_URL]],
])('a fault is one line without the password: %s', async (cause, args) => {
  const { status, stderr } = await start(...args).ended;
  expect(stderr).toContain(cause);
  expect(stderr).toMatch(/^pgtether: (?!.*hunter2).*\n$/);
  expect(status).toBe(1);
});

test.each(['SIGINT', 'SIGTERM'])('%s stops a running pooler with status 0', async (signal) => {
  const { child, output, ended } = start(DATABASE_URL, '--port', '0', '--verbose');
  await expect.poll(() => output.stderr).toMatch(/listening/i);
  expect(processesIn(DATABASE_URL)).toEqual([]);
  child.kill('SIGHUP');
  await expect.poll(() => output.stderr).toContain('reloaded');
  child.kill(signal);
  expect((await ended).status).toBe(0);
  expect(output.stderr).not.toContain('hunter2');
});

test('a running pooler has logged the warnings of its file', async () => {
  writeFileSync(join(folder, 'a.ini'), '[pgtether]\nsyslog = 1\nlisten_port = 0\nunix_socket_dir =\n');
  const { output } = start('a.ini');
  await expect.poll(() => output.stderr).toMatch(/a\.ini:2: syslog.*listening/is);
});

test('a pooler whose port is taken fails with one line', async () => {
  const holder = createServer().listen(0, '127.0.0.1');
  onTestFinished(() => void holder.close());
  await once(holder, 'listening');
  const { port } = holder.address();
  const { status, stderr } = await start(DATABASE_URL, '--quiet', '--port', String(port)).ended;
  expect(stderr).toMatch(new RegExp(`^pgtether: .*${port}.*\n$`));
  expect(status).toBe(1);
});

test('with a URL, the address of the dashboard is printed, and its token is not logged', async () => {
  const { child, output, ended } = start(DATABASE_URL, '--port', '0', '--http-port', '0', '--verbose');
  await expect.poll(() => output.stdout).toMatch(/^Dashboard: \S+\n$/);
  const address = new URL(output.stdout.split(' ')[1]);
  expect((await fetch(address)).status).toBe(200);
  expect((await fetch(address.origin)).status).toBe(401);
  child.kill('SIGTERM');
  const { stderr } = await ended;
  expect(stderr).toContain('serving HTTP');
  expect(stderr).not.toContain(address.searchParams.get('token'));
});
