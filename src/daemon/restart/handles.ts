/**
 * Node passes a descriptor to another process only from a handle of the sending thread, and a handle closes its descriptor.
 * Clients belong to the workers, while the supervisor's thread speaks to other processes. So that thread has handles that
 * it never closes or polls, for descriptors that it does not own.
 */

import { Socket } from 'node:net';
import { type Handle, passThroughChild } from '../net/descriptors.js';

/** Only the number counts, so each serves for whatever socket has its number at the time. */
const borrowed = new Map<number, Handle>();

export function borrow(descriptor: number): Handle {
  const handle = borrowed.get(descriptor) ?? open(descriptor);
  borrowed.set(descriptor, handle);
  return handle;
}

/** Gives up the descriptor of a handle, for any thread to own. Node frees a handle only by closing it, so this one stays. */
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
  const { handles, pipes } = await passThroughChild(
    Array<'pipe'>(count).fill('pipe'),
    'could not make sockets to relay through',
  );
  return handles.map((far, at) => [disown(detach(pipes[at] as Socket)), disown(far)]);
}

function open(fd: number): Handle {
  return detach(new Socket({ fd, readable: false, writable: false }));
}
