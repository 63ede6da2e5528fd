/** The image's last stage and the Kubernetes example, as far as they can be run without an engine. */

import { execFileSync, spawnSync } from 'node:child_process';
import { readFileSync, statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import pg from 'pg';
import { expect, onTestFinished, test } from 'vitest';
import { ROOT } from '../package/application.js';
import { ACCOUNT, assembleImage } from '../package/image.js';
import { needProgram } from '../support/outside-programs.js';
import { usePostgres } from '../support/postgres.js';
import { psql } from '../support/programs.js';
import { createSandbox } from '../support/sandbox.js';

const postgres = usePostgres(`CREATE ROLE app LOGIN PASSWORD 'p@ss'`, {
  hba: 'host all app 127.0.0.1/32 scram-sha-256\nhost all all 127.0.0.1/32 trust',
});

/** Tests keep to loopback, and to ports that are free. */
const LOCAL = {
  PGTETHER_LISTEN_ADDR: '127.0.0.1',
  PGTETHER_HTTP_ADDR: '127.0.0.1',
  PGTETHER_LISTEN_PORT: '0',
  PGTETHER_HTTP_PORT: '0',
};
const NAMESPACE = ['--pid', '--fork', '--mount-proc', '--kill-child'];

function mount(content: string): string {
  const path = join(createSandbox(), 'file');
  writeFileSync(path, content, { mode: 0o644 });
  return path;
}

const childrenOf = (pid) =>
  execFileSync('ps', ['-o', 'pid=', '--ppid', String(pid)], { encoding: 'utf8' })
    .trim()
    .split(/\s+/)
    .map(Number);

test('from the environment alone, a user who is not root serves a client', async () => {
  const { start } = assembleImage();
  const DATABASE_URL = `postgres://app@127.0.0.1:${postgres.port}/postgres`;
  const pooler = start(['pgtether'], { ...LOCAL, DATABASE_URL, DATABASE_PASSWORD_FILE: mount('p@ss\n') });
  const target = { port: await pooler.port('listening'), user: 'app' };
  expect((await psql(postgres, { ...target, password: 'p@ss' }, 'SELECT current_user')).stdout).toBe('app\n');
  expect((await psql(postgres, { ...target, password: 'wrong' }, 'SELECT 1')).stderr).toContain(
    'authentication failed',
  );
  if (process.platform === 'linux') expect(statSync(`/proc/${pooler.child.pid}`).uid).not.toBe(0);
  expect(pooler.output()).toContain('transport=native');
  expect(pooler.output()).not.toMatch(/p@ss|token/);

  // The image listens everywhere for a URL, which then needs a password, and leaves a file as it is.
  const open = start(['pgtether', 'check'], { DATABASE_URL });
  const file = mount('[databases]\nd =\n[pgtether]\nlisten_addr =\nunix_socket_dir =');
  const closed = start(['pgtether', 'check', file], { DATABASE_URL });
  expect([await open.status, open.output()]).toEqual([1, expect.stringContaining('with listen_addr *')]);
  expect([await closed.status, closed.output()]).toEqual([1, expect.stringContaining('nowhere to listen')]);
});

test('as process 1 of a pod it answers its probes, reaps orphans, and drains on SIGTERM', async ({
  skip,
}) => {
  needProgram('tini', skip);
  if (ACCOUNT.uid === undefined || spawnSync('unshare', [...NAMESPACE, 'true']).status !== 0)
    skip('no PID namespace can be made');
  const manifest = readFileSync(join(ROOT, 'examples/kubernetes.yaml'), 'utf8');
  const pairs = Array.from(manifest.matchAll(/name: (\w+), value: "(.*)"/g), ([, name, value]) => [
    name,
    value,
  ]);
  const variables = Object.fromEntries(pairs);
  const [readiness, liveness] = Array.from(manifest.matchAll(/path: (\S+), port: http/g), ([, path]) => path);
  const graceSeconds = Number(/terminationGracePeriodSeconds: (\d+)/.exec(manifest)?.[1]);
  expect(Number(variables.PGTETHER_DRAIN_TIMEOUT)).toBeLessThan(graceSeconds);

  const { start, entryPoint, healthCheck } = assembleImage();
  const asUser = ['--setuid', String(ACCOUNT.uid), '--setgid', String(ACCOUNT.gid)];
  const pod = start(
    ['unshare', ...NAMESPACE, ...asUser, ...entryPoint],
    {
      ...variables,
      ...LOCAL,
      DATABASE_URL_FILE: mount(`postgres://app:own@127.0.0.1:${postgres.port}/postgres\n`),
      PGTETHER_PORT: 'tcp://10.0.0.1:6432',
      PGTETHER_DRAIN_DELAY: '0',
      PGTETHER_ADMIN_USERS: 'app',
      PGTETHER_SERVER_PASSWORD_COMMAND: `sh ${mount('sleep 0.1 >/dev/null 2>&1 &\necho p@ss')}`,
    },
    {},
  );
  const [port, httpPort] = [await pod.port('listening'), await pod.port('serving HTTP')];
  const [init] = childrenOf(pod.child.pid);
  // A change of user clears the signal that --kill-child relies on.
  onTestFinished(() => void (pod.child.exitCode ?? process.kill(init, 'SIGKILL')));
  expect(readFileSync(`/proc/${init}/status`, 'utf8')).toMatch(/^NSpid:.*\t1$/m);
  const probe = async (path) => (await fetch(`http://127.0.0.1:${httpPort}${path}`)).status;
  const health = () => start(healthCheck, { PGTETHER_HTTP_PORT: String(httpPort) }).status;
  expect([await probe(readiness), await probe(liveness), await health()]).toEqual([200, 200, 0]);

  const login = { host: '127.0.0.1', port, user: 'app', password: 'own', database: 'postgres' };
  const client = new pg.Client(login).on('error', () => {});
  await client.connect();
  await client.query('BEGIN; SELECT 1');
  await expect.poll(() => childrenOf(init)).toHaveLength(1);
  expect((await psql(postgres, { ...login, database: 'pgbouncer' }, 'RESTART')).stderr).toContain(
    'container would end',
  );

  process.kill(init, 'SIGTERM');
  await expect.poll(() => probe(readiness)).toBe(503);
  expect(await probe(liveness)).toBe(200);
  expect((await client.query('COMMIT')).command).toBe('COMMIT');
  await client.end();
  expect([await pod.status, await health()]).toEqual([0, 1]);
});
