/** The arithmetic of SCRAM-SHA-256 (RFC 5802 and 7677), which both sides of an exchange share. */

import { createHmac, hash, pbkdf2, timingSafeEqual } from 'node:crypto';
import { promisify } from 'node:util';
import saslprep from '@mongodb-js/saslprep';
import { randomBuffer } from './random.js';

export const MECHANISM = 'SCRAM-SHA-256';
export const BOUND_MECHANISM = `${MECHANISM}-PLUS`;
/** The GS2 header that goes with it. */
export const BOUND_HEADER = 'p=tls-server-end-point,,';
export const KEY_BYTES = 32;
const NONCE_BYTES = 18;
export const MAX_CACHED_KEYS = 4096;
/** Hashing cannot be cancelled and shares its threads with DNS, so a server or a verifier may ask for only so much. */
export const MAX_ITERATIONS = 1_000_000;
/** SASLprep runs on the relay's thread, and its time grows with the square of a run of accents. It leaves ASCII alone. */
const MAX_PREPARED_LENGTH = 1024;

export interface ScramKeys {
  readonly clientKey: Buffer;
  readonly serverKey: Buffer;
}

const pbkdf2Async = promisify(pbkdf2);

/** In order of last use. It holds promises so that a burst of logins by one user hashes once. */
const cachedKeys = new Map<string, Promise<ScramKeys>>();

export function deriveKeys(password: string, salt: Buffer, iterations: number): Promise<ScramKeys> {
  const id = cacheId(password, salt, iterations);
  const keys = cachedKeys.get(id) ?? computeKeys(password, salt, iterations);
  cachedKeys.delete(id);
  cachedKeys.set(id, keys);
  for (const oldest of cachedKeys.keys()) {
    if (cachedKeys.size <= MAX_CACHED_KEYS) break;
    cachedKeys.delete(oldest);
  }
  return keys;
}

export function hasKeys(password: string, salt: Buffer, iterations: number): boolean {
  return cachedKeys.has(cacheId(password, salt, iterations));
}

function cacheId(password: string, salt: Buffer, iterations: number): string {
  return hmac(salt, `${iterations}:${password}`).toString('base64');
}

/** Past the cache. */
export async function computeKeys(password: string, salt: Buffer, iterations: number): Promise<ScramKeys> {
  const salted = await pbkdf2Async(normalize(password), salt, iterations, KEY_BYTES, 'sha256');
  return { clientKey: hmac(salted, 'Client Key'), serverKey: hmac(salted, 'Server Key') };
}

/** PostgreSQL hashes the raw password when SASLprep refuses it or leaves nothing of it. */
function normalize(password: string): string {
  if (password.length > MAX_PREPARED_LENGTH) return password;
  try {
    return saslprep(password) || password;
  } catch {
    return password;
  }
}

export function hmac(key: Buffer, data: Buffer | string): Buffer {
  return createHmac('sha256', key).update(data).digest();
}

export function sha256(data: Buffer): Buffer {
  return hash('sha256', data, 'buffer');
}

/** Turns a ClientKey into a ClientProof, and a ClientProof back into the ClientKey. */
export function maskWithSignature(value: Buffer, storedKey: Buffer, transcript: Buffer): Buffer {
  const signature = hmac(storedKey, transcript);
  for (let at = 0; at < KEY_BYTES; at++) signature[at] = (signature[at] as number) ^ (value[at] as number);
  return signature;
}

/** RFC 5802's AuthMessage. Messages are held as latin1, so that any bytes are signed just as they came. */
export function transcriptOf(clientFirstBare: string, serverFirst: string, clientFinalBare: string): Buffer {
  return Buffer.from(`${clientFirstBare},${serverFirst},${clientFinalBare}`, 'latin1');
}

export function randomNonce(): string {
  return randomBuffer(NONCE_BYTES).toString('base64');
}

/** The time taken depends on the lengths alone, which are public. */
export function sameBytes(left: Buffer, right: Buffer): boolean {
  return left.length === right.length && timingSafeEqual(left, right);
}

/** Undefined unless the text is exactly base64: Buffer.from alone skips what it cannot read. */
export function decodeBase64(text: string | undefined): Buffer | undefined {
  if (!text) return undefined;
  const bytes = Buffer.from(text, 'base64');
  return bytes.toString('base64') === text ? bytes : undefined;
}
