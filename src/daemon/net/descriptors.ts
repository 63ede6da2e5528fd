/**
 * Lets several threads use one socket, without the addon.
 *
 * Each needs a descriptor of its own, because a thread closes its descriptors when it ends. Node has no dup(), but a
 * handle that comes from another process is a duplicate. So a short-lived child inherits ours, and sends them back.
 */

import { spawn } from 'node:child_process';
import { on } from 'node:events';
import type { Server } from 'node:net';

const FIRST_INHERITED = 4;
const SENDER = `
  for (let fd = ${FIRST_INHERITED}; fd < process.argv[1]; fd++)
    process.send(fd, new net.Socket({ fd, readable: false, writable: false })._handle);
  process.on('message', () => {});`;

/** What Node keeps under a socket or a server. */
export interface Handle {
  readonly fd: number;
  readStart(): void;
  readStop(): void;
  close(): void;
}

/** The child has the descriptors by the time that this returns its promise, so they may be closed at once. */
export async function duplicate(descriptors: readonly number[]): Promise<Handle[]> {
  if (descriptors.length === 0) return [];
  return (await passThroughChild(descriptors, 'could not share sockets among the workers')).handles;
}

/** For a 'pipe', the child has one end of a new socket pair. The other is at the same place in `pipes`. */
export async function passThroughChild(
  descriptors: readonly (number | 'pipe')[],
  failure: string,
): Promise<{ readonly handles: Handle[]; readonly pipes: readonly unknown[] }> {
  const child = spawn(process.execPath, ['-e', SENDER, String(FIRST_INHERITED + descriptors.length)], {
    stdio: ['ignore', 'ignore', 'ignore', 'ipc', ...descriptors],
    env: { ...process.env, NODE_OPTIONS: '' },
  });
  const failed = new AbortController();
  const handles: Handle[] = [];
  child.once('exit', () => failed.abort());
  try {
    for await (const [, handle] of on(child, 'message', { signal: failed.signal })) {
      if (handles.push(handle) === descriptors.length) break;
    }
    return { handles, pipes: child.stdio.slice(FIRST_INHERITED) };
  } catch (cause) {
    for (const handle of handles) handle.close();
    throw new Error(failure, { cause });
  } finally {
    child.kill('SIGKILL');
  }
}

interface ServerInternals {
  _handle: Handle;
  _listen2(address: null, port: number, addressType: number, backlog: number): void;
}

export function handleOf(server: Server): Handle {
  return (server as Server & ServerInternals)._handle;
}

export function descriptorOf(server: Server): number {
  return handleOf(server).fd;
}

/** As the cluster module does. Given the handle of a Unix socket, `listen` would make a second owner of its descriptor. */
export function listenOn(server: Server, handle: Handle, backlog: number): Server {
  Object.assign(server as Server & ServerInternals, { _handle: handle })._listen2(null, -1, -1, backlog);
  return server;
}

/**
 * Node cannot pause a server. But libuv stops polling any handle that it was told to read and is then told not to,
 * and meanwhile the other threads get the connections. If that ever ceases to work, they are only spread less evenly.
 */
export function setAccepting(handle: Handle, accepting: boolean): void {
  handle.readStart();
  if (!accepting) handle.readStop();
}
