import { execFileSync, spawnSync } from 'node:child_process';
import { chmodSync, existsSync, readFileSync, renameSync, statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { needProgram } from '../support/outside-programs.js';
import { portIn, startPoolerProcess, startProgram, writeIni } from '../support/pooler-process.js';
import { RawClient } from '../support/raw-client.js';
import { createSandbox } from '../support/sandbox.js';

const FILES = { pidfile: 'pid', logfile: 'log' };

test('a daemon replaces a stale pidfile, keeps a second out, rotates its log and cleans up', async () => {
  const directory = createSandbox();
  const read = (name: string) => readFileSync(join(directory, name), 'utf8');
  const there = (name: string) => existsSync(join(directory, name));
  writeIni(directory, FILES);
  writeFileSync(join(directory, 'pid'), `\ufeff${spawnSync('true').pid}\r\n`);
  const launch = () => startProgram(['-d', '-q', '-vv', 'pooler.ini'], directory).ended;

  expect(await launch()).toEqual({ status: 0, stdout: '', stderr: '' });
  const pid = Number(read('pid'));
  onTestFinished(() => void (there('pid') && process.kill(pid, 'SIGKILL')));
  expect(read('log')).toContain('listening');
  const port = await portIn(() => read('log'));

  expect(await launch()).toMatchObject({
    status: 1,
    stderr: `pgtether: the pidfile pid names process ${pid}, which is still running\n`,
  });
  expect(read('pid')).toBe(`${pid}\n`);

  renameSync(join(directory, 'log'), join(directory, 'log.1'));
  process.kill(pid, 'SIGHUP');
  await expect.poll(() => read('log')).toContain('reloaded');

  process.kill(pid, 'SIGTERM');
  await expect.poll(() => there('pid')).toBe(false);
  expect(there(`.s.PGSQL.${port}`)).toBe(false);
});

test.each([
  ['needs an ini file that sets pidfile and logfile', ['-d'], { pidfile: 'pid' }],
  ['holds something other than a process id', [], { pidfile: 'users.txt' }],
  ['could not open the logfile', [], { logfile: 'missing/log' }],
  ['there is no such account', ['--user=no-such-account'], {}],
])('a start fails with one line: %s', async (cause, flags, settings) => {
  const directory = createSandbox();
  writeIni(directory, settings);
  const { status, stderr } = await startProgram(['-q', ...flags, 'pooler.ini'], directory).ended;
  expect(stderr).toMatch(new RegExp(`^pgtether: .*${cause}.*\n$`));
  expect(status).toBe(1);
  expect(existsSync(join(directory, 'users.txt'))).toBe(true);
});

test.runIf(process.getuid?.() === 0 && process.platform === 'linux')(
  'root gives up its ids and groups before it makes any file',
  async ({ skip }) => {
    const runuser = needProgram('runuser', skip);
    const directory = createSandbox();
    chmodSync(directory, 0o777);
    writeIni(directory, { ...FILES, user: 'nobody' });
    const { child, output } = startProgram(['pooler.ini'], directory);
    await expect.poll(() => output.stderr).toMatch(/listening|pgtether:/);
    // The checkout may lie where only root can go.
    if (spawnSync(runuser, ['-u', 'nobody', '--', 'test', '-r', import.meta.filename]).status === 1) {
      expect(output.stderr).toContain('the user "nobody" cannot reach');
      return;
    }
    const id = (flag: string) => execFileSync('id', [flag, 'nobody'], { encoding: 'utf8' }).trim();
    const status = readFileSync(`/proc/${child.pid}/status`, 'utf8');
    expect(status).toContain(`Uid:${`\t${id('-u')}`.repeat(4)}\n`);
    expect(status).toContain(`Gid:${`\t${id('-g')}`.repeat(4)}\n`);
    expect(status).toContain(`Groups:\t${id('-G')}`);
    for (const name of Object.values(FILES))
      expect(statSync(join(directory, name)).uid).toBe(Number(id('-u')));
  },
);

test("it survives a faulty file and the loss of its log's reader, and the console ends it", async () => {
  const pooler = await startPoolerProcess();
  pooler.rewrite({ pool_mode: 'sometimes', admin_users: '' });
  await pooler.signal('SIGHUP', /settings stay as they were.*pooler\.ini:\d+: pool_mode/);
  pooler.child.stderr.destroy();
  const admin = await RawClient.login(pooler.port, { database: 'pgbouncer' });
  await admin.rows('SHUTDOWN');
  expect((await pooler.ended).status).toBe(0);
});
