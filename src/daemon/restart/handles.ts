/**
 * Node passes a descriptor to another process only from a handle of the sending thread, and a handle closes its descriptor.
 * Clients belong to the workers, while the supervisor's thread speaks to other processes. So that thread has handles that
 * it never closes or polls, for descriptors that it does not own.
 */

import { spawn } from 'node:child_process';
import { on } from 'node:events';
import { Socket } from 'node:net';
import type { Handle } from '../net/descriptors.js';

const FIRST_INHERITED = 4;
const SENDER = `
  for (let fd = ${FIRST_INHERITED}; fd < process.argv[1]; fd++)
    process.send(fd, new net.Socket({ fd, readable: false, writable: false })._handle);
  process.on('message', () => {});`;

/** Only the number counts, so each serves for whatever socket has its number at the time. */
const borrowed = new Map<number, Handle>();

export function borrow(descriptor: number): Handle {
  const handle = borrowed.get(descriptor) ?? open(descriptor);
  borrowed.set(descriptor, handle);
  return handle;
}

/** Gives up the descriptor of a handle, for any thread to own. */
export function disown(handle: Handle): number {
  borrowed.set(handle.fd, handle);
  return handle.fd;
}

/** Parts a socket from its handle, which stays open. */
export function detach(socket: Socket): Handle {
  const owner = socket as Socket & { _handle: (Handle & { reading: boolean }) | null };
  const handle = owner._handle as Handle & { reading: boolean };
  handle.readStop();
  handle.reading = false;
  owner._handle = null;
  socket.destroy();
  return handle;
}

/** Node makes socket pairs only for a child's stdio. So a short-lived child is given some, and sends its ends back. */
export async function socketPairs(count: number): Promise<[number, number][]> {
  const child = spawn(process.execPath, ['-e', SENDER, String(FIRST_INHERITED + count)], {
    stdio: ['ignore', 'ignore', 'ignore', 'ipc', ...Array<'pipe'>(count).fill('pipe')],
    env: { ...process.env, NODE_OPTIONS: '' },
  });
  const failed = new AbortController();
  const far: Handle[] = [];
  child.once('exit', () => failed.abort());
  try {
    for await (const [, handle] of on(child, 'message', { signal: failed.signal }))
      if (far.push(handle) === count) break;
    return far.map((handle, at) => [
      disown(detach(child.stdio.at(FIRST_INHERITED + at) as Socket)),
      disown(handle),
    ]);
  } catch (cause) {
    for (const handle of far) handle.close();
    throw new Error('could not make sockets to relay through', { cause });
  } finally {
    child.kill('SIGKILL');
  }
}

function open(fd: number): Handle {
  return detach(new Socket({ fd, readable: false, writable: false }));
}
