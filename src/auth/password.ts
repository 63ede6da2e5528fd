/** Checks a password that was sent as it is. */

import { randomBytes } from 'node:crypto';
import { getEnvironmentData, setEnvironmentData } from 'node:worker_threads';
import type { Gone } from './departure.js';
import { deriveInTurn } from './hashing.js';
import { md5Hash } from './md5.js';
import { AuthError } from './request.js';
import { hmac, KEY_BYTES, MAX_ITERATIONS, sameBytes, sha256 } from './scram.js';
import type { ScramSecret, Secret } from './secret.js';

// PostgreSQL's defaults, so that a made-up verifier looks like a stored one.
const SALT_BYTES = 16;
export const DEFAULT_ITERATIONS = 4096;

/** Gives each name one salt for the life of the process: a salt that changed would mark the name as unknown. */
const SALT_KEY = Buffer.from(
  (getEnvironmentData('pgtether salt') as Uint8Array | undefined) ?? randomBytes(KEY_BYTES),
);
// Workers must give the same.
setEnvironmentData('pgtether salt', new Uint8Array(SALT_KEY));

/** A verifier's own, and otherwise made up. It takes as long either way. */
export function hashingOf(
  user: string,
  secret: Secret,
  iterations: number,
): Pick<ScramSecret, 'salt' | 'iterations'> {
  const madeUp = hmac(SALT_KEY, user);
  return secret.kind === 'verifier' ? secret : { salt: madeUp.subarray(0, SALT_BYTES), iterations };
}

/** Derives keys whatever the secret is, so that the time taken does not tell which users exist. */
export async function isPasswordOf(
  user: string,
  password: string,
  secret: Secret,
  madeUpIterations: number,
  gone?: Gone,
): Promise<boolean> {
  const { salt, iterations } = hashingOf(user, secret, madeUpIterations);
  // Where secrets come from auth_query, users choose their own.
  if (iterations > MAX_ITERATIONS)
    throw new AuthError(
      '28000',
      `the secret of user "${user}" needs over ${MAX_ITERATIONS} SCRAM iterations`,
    );
  const { clientKey } = await deriveInTurn(password, salt, iterations, gone);
  // As in PostgreSQL, an empty password is none, even where a hash was made of one.
  if (password === '') return false;
  switch (secret.kind) {
    case 'verifier':
      return sameBytes(sha256(clientKey), secret.storedKey);
    case 'md5':
      return sameBytes(Buffer.from(md5Hash(user, password)), Buffer.from(secret.hash));
    case 'password':
      return sameBytes(hmac(SALT_KEY, password), hmac(SALT_KEY, secret.password));
    case 'none':
      return false;
  }
}
