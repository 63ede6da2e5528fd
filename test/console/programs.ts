/** PgBouncer and Debian's exporter, each for as long as the calling test. */

import { type SpawnOptions, spawn } from 'node:child_process';
import { once } from 'node:events';
import { chmodSync, mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { onTestFinished } from 'vitest';
import { serverAccount } from '../../src/cli/postgres/account.js';
import { claimPort } from '../../src/cli/postgres/port.js';
import { RawClient } from '../support/raw-client.js';
import { until } from '../support/until.js';

/** Resolves with the port, once the program listens on it. */
async function serve(
  program: string,
  argsFor: (port: number) => string[],
  options: SpawnOptions,
): Promise<number> {
  const { port, release } = await claimPort();
  const child = spawn(program, argsFor(port), { ...options, stdio: ['ignore', 'ignore', 'pipe'] });
  const exited = once(child, 'close');
  let said = '';
  child.stderr?.on('data', (chunk) => {
    said += chunk;
  });
  onTestFinished(async () => {
    child.kill('SIGKILL');
    await exited;
    release();
  });
  await until(async () => {
    if (child.exitCode !== null) throw new Error(`${program} ended: ${said}`);
    const probe = await RawClient.open(port).catch(() => undefined);
    probe?.vanish();
    return probe !== undefined;
  });
  return port;
}

export async function openPgBouncerConsole(program: string): Promise<RawClient> {
  const directory = mkdtempSync(join(tmpdir(), 'pgtether-'));
  onTestFinished(() => rmSync(directory, { recursive: true, force: true }));
  const file = join(directory, 'pgbouncer.ini');
  const configure = (port: number) => {
    const settings = [
      'listen_addr = 127.0.0.1',
      `listen_port = ${port}`,
      'unix_socket_dir =',
      'auth_type = any',
    ];
    writeFileSync(file, ['[databases]', '[pgbouncer]', ...settings, ''].join('\n'));
    for (const path of [directory, file]) chmodSync(path, 0o755);
    return [file];
  };
  const admin = await RawClient.login(await serve(program, configure, serverAccount()), {
    database: 'pgbouncer',
  });
  onTestFinished(() => admin.vanish());
  return admin;
}

export async function scrapeExporter(program: string, poolerPort: number, user: string): Promise<string> {
  const target = ['--pgbouncer-host=127.0.0.1', `--pgbouncer-port=${poolerPort}`, `--pgbouncer-user=${user}`];
  const port = await serve(program, (own) => ['--host=127.0.0.1', `--port=${own}`, ...target], {
    env: { PYTHONPATH: process.env.PYTHONPATH },
  });
  return (await fetch(`http://127.0.0.1:${port}/metrics`)).text();
}
