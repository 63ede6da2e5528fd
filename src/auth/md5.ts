import { createHash } from 'node:crypto';

export const MD5_SALT_BYTES = 4;

/** What PostgreSQL stores for a password, without its "md5" prefix. */
export function md5Hash(user: string, password: string): string {
  return createHash('md5').update(password).update(user).digest('hex');
}

/** The body of the PasswordMessage that answers a challenge. */
export function md5Answer(hash: string, salt: Buffer): Buffer {
  return Buffer.from(`md5${createHash('md5').update(hash).update(salt).digest('hex')}\0`);
}
