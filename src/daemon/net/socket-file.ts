/** The file of a listening Unix socket. */

import { execFileSync } from 'node:child_process';
import { once } from 'node:events';
import { chmodSync, renameSync } from 'node:fs';
import { lstat, mkdtemp, rm } from 'node:fs/promises';
import { connect } from 'node:net';
import { dirname, join } from 'node:path';
import type { Config } from '../../config/config.js';

type Access = Pick<Config, 'unixSocketMode' | 'unixSocketGroup'>;

/**
 * Has `listen` make the socket in a directory that no one else can enter, and moves it to `path` once it has its
 * group and mode. `listen` must call `publish`. Closing the server then leaves the file, which is the caller's to remove.
 */
export async function createSocketFile(
  path: string,
  access: Access,
  listen: (draft: string, publish: () => void) => Promise<void>,
): Promise<void> {
  if (await isTaken(path)) throw new Error(`EADDRINUSE: address already in use ${path}`);
  // The draft's path is no longer than the final one.
  const directory = await mkdtemp(`${dirname(path)}/.`);
  const draft = join(directory, 's');
  try {
    await listen(draft, () => {
      setAccess(draft, access);
      renameSync(draft, path);
    });
  } finally {
    await rm(directory, { recursive: true, force: true });
  }
}

export function setAccess(path: string, { unixSocketMode, unixSocketGroup }: Access): void {
  if (unixSocketGroup !== undefined) changeGroup(path, unixSocketGroup);
  chmodSync(path, unixSocketMode);
}

/** Node cannot look up a group by its name. */
function changeGroup(path: string, group: string): void {
  try {
    execFileSync('chgrp', ['--', group, path], { stdio: 'pipe' });
  } catch (cause) {
    const { stderr, message } = cause as Error & { stderr?: Buffer };
    throw new Error(`unix_socket_group ${group}: ${stderr?.toString().trim() || message}`, { cause });
  }
}

/** A socket that was left by a process that is gone does not count. */
async function isTaken(path: string): Promise<boolean> {
  const stats = await lstat(path).catch(() => undefined);
  if (stats?.isSocket() !== true) return stats !== undefined;
  const socket = connect(path);
  try {
    await once(socket, 'connect');
    return true;
  } catch (error) {
    return (error as NodeJS.ErrnoException).code !== 'ECONNREFUSED';
  } finally {
    socket.destroy();
  }
}
