/** A pooler whose later processes are followed too, and killed when the calling test ends. */

import { readFileSync } from 'node:fs';
import { expect, onTestFinished } from 'vitest';
import { type Settings, startPoolerProcess, startProgram } from '../support/pooler-process.js';
import { RawClient } from '../support/raw-client.js';

export function isRunning(pid: number): boolean {
  try {
    process.kill(pid, 0);
    // Where nothing reaps orphans, one that has exited stays a zombie.
    return process.platform !== 'linux' || !/\) Z /.test(readFileSync(`/proc/${pid}/stat`, 'latin1'));
  } catch {
    return false;
  }
}

export const untilEnded = (pid: number) => expect.poll(() => isRunning(pid)).toBe(false);

export async function login(address: number | string, parameters = {}): Promise<RawClient> {
  const client = await RawClient.login(address, parameters);
  onTestFinished(() => client.vanish());
  return client;
}

/** Returns what gives the ids of all its processes, the first one first. */
export function followProcesses(pooler: ReturnType<typeof startProgram>): () => number[] {
  const pids = () => [
    pooler.child.pid as number,
    ...Array.from(pooler.output.stderr.matchAll(/starting a new process pid=(\d+)/g), ([, pid]) =>
      Number(pid),
    ),
  ];
  onTestFinished(({ task }) => {
    if (task.result?.state === 'fail') console.error(pooler.output.stderr.slice(-2500));
    for (const pid of pids().filter(isRunning)) process.kill(pid, 'SIGKILL');
  });
  return pids;
}

export async function startRestartable(settings: Settings, serverPort?: number, program?: string) {
  const pooler = await startPoolerProcess({ pidfile: 'pooler.pid', ...settings }, serverPort, program);
  const pids = followProcesses(pooler);
  const admin = await login(pooler.port, { database: 'pgbouncer' });
  // RESTART is answered only once another process has started.
  admin.patienceMs *= 4;
  return {
    ...pooler,
    admin,
    pids,
    mainPid: () => Number(readFileSync(`${pooler.directory}/pooler.pid`, 'latin1')),
    restart: () => admin.rows('RESTART'),
    restartByCommand: () => startProgram(['restart', 'pooler.ini'], pooler.directory).ended,
  };
}
