/** The `pgtether` program, run as an operator runs it. It is killed when the calling test ends. */

import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { expect, onTestFinished } from 'vitest';
import { createSandbox } from './sandbox.js';

export const PROGRAM = fileURLToPath(new URL('../../dist/cli.js', import.meta.url));

export type Settings = Record<string, string | number>;

export function startProgram(args: readonly string[], cwd: string, program = PROGRAM) {
  const child = spawn(process.execPath, [program, ...args], { cwd });
  onTestFinished(() => void child.kill('SIGKILL'));
  const output = { stdout: '', stderr: '' };
  for (const name of ['stdout', 'stderr'] as const) {
    child[name].on('data', (data) => {
      output[name] += data;
    });
  }
  return { child, output, ended: once(child, 'close').then(([status]) => ({ status, ...output })) };
}

/** Writes pooler.ini, which has the user and admin `postgres`. Without a server's port, it has no database. */
export function writeIni(directory: string, settings: Settings = {}, serverPort?: number, more = ''): void {
  const all = {
    listen_addr: '127.0.0.1',
    listen_port: 0,
    unix_socket_dir: directory,
    auth_type: 'trust',
    auth_file: 'users.txt',
    admin_users: 'postgres',
    pool_mode: 'transaction',
    ...settings,
  };
  const lines = Object.entries(all).map(([key, value]) => `${key} = ${value}\n`);
  const database = serverPort === undefined ? '' : `postgres = host=127.0.0.1 port=${serverPort}\n`;
  writeFileSync(join(directory, 'users.txt'), '"postgres" ""\n');
  writeFileSync(
    join(directory, 'pooler.ini'),
    `[pgbouncer]\n${lines.join('')}[databases]\n${database}${more}`,
  );
}

/** The port in the log's line about the Unix socket, which is the last to open. */
export async function portIn(log: () => string): Promise<number> {
  const socket = /\.s\.PGSQL\.(\d+)\D/;
  await expect.poll(log).toMatch(socket);
  return Number(socket.exec(log())?.[1]);
}

/** Resolves once it listens. */
export async function startPoolerProcess(settings: Settings = {}, serverPort?: number, program = PROGRAM) {
  const directory = createSandbox();
  writeIni(directory, settings, serverPort);
  const running = startProgram(['pooler.ini'], directory, program);
  const port = await portIn(() => running.output.stderr);
  return {
    ...running,
    directory,
    port,
    socket: join(directory, `.s.PGSQL.${port}`),
    rewrite: (changes: Settings, more = '') =>
      writeIni(directory, { ...settings, ...changes }, serverPort, more),
    /** Sends a signal, and waits for the log to answer. */
    async signal(name: NodeJS.Signals, answer: RegExp): Promise<void> {
      const from = running.output.stderr.length;
      running.child.kill(name);
      await expect.poll(() => running.output.stderr.slice(from)).toMatch(answer);
    },
  };
}
