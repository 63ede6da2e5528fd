/**
 * The body of a client's BackendKeyData. The process id is too large to be a real one, and its remainder by the number
 * of workers names the worker. So a client that moves to a process with other workers keeps its key.
 * Among peers, the secret begins with 14 bits that name the pooler, and 2 that count how often a request may be passed on.
 */

import { randomInt } from 'node:crypto';
import { randomBuffer } from '../../auth/random.js';
import type { SharedCounterTable } from '../../stats/shared-counters.js';

const SHORT_KEY_BYTES = 8;
/** In protocol 3.2, with the 32 bytes of secret that a server gives. */
const LONG_KEY_BYTES = 36;
const PEER_OFFSET = 4;
const MAX_HOPS = 3;

export function newCancelKey(
  { worker, workers }: Pick<SharedCounterTable, 'worker' | 'workers'>,
  peerId: number,
  long: boolean,
): Buffer {
  const key = randomBuffer(long ? LONG_KEY_BYTES : SHORT_KEY_BYTES);
  key.writeInt32BE(randomInt(Math.ceil(2 ** 30 / workers), Math.floor(2 ** 31 / workers)) * workers + worker);
  return peerId === 0 ? key : withHops(key, MAX_HOPS, peerId);
}

/** Undefined for a key that cannot be ours. */
export function workerOf(key: Buffer, workers: number): number | undefined {
  const ours = key.length === SHORT_KEY_BYTES || key.length === LONG_KEY_BYTES;
  return ours ? workerOfPid(key.readUInt32BE(), workers) : undefined;
}

export function workerOfPid(pid: number, workers: number): number {
  return pid % workers;
}

export function peerOf(key: Buffer): number {
  return key.readUInt16BE(PEER_OFFSET) >>> 2;
}

/** The key as it is passed to a peer, or undefined if it has been passed on too often. */
export function forwarded(key: Buffer): Buffer | undefined {
  const hops = key.readUInt16BE(PEER_OFFSET) & MAX_HOPS;
  return hops === 0 ? undefined : withHops(key, hops - 1);
}

/** The key as its client has it. */
export function asIssued(key: Buffer): Buffer {
  return withHops(key, MAX_HOPS);
}

function withHops(key: Buffer, hops: number, peerId = peerOf(key)): Buffer {
  const copy = Buffer.from(key);
  copy.writeUInt16BE((peerId << 2) | hops, PEER_OFFSET);
  return copy;
}
