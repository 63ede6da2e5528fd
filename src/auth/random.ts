import { randomFillSync } from 'node:crypto';

/** Asking OpenSSL costs the same for a few bytes as for this many. Node's randomUUID keeps such a store too. */
const store = Buffer.alloc(4_096);
let used = store.length;

/** A few bytes from the system's secure generator. None is given out twice. */
export function randomBuffer(size: number): Buffer {
  if (size > store.length) throw new RangeError('too many random bytes were asked for');
  if (used + size > store.length) {
    randomFillSync(store);
    used = 0;
  }
  const bytes = Buffer.alloc(size);
  for (let at = 0; at < size; at++) bytes[at] = store[used++] as number;
  return bytes;
}
