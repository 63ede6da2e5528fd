import { decodeBase64, KEY_BYTES } from './scram.js';

/** Enough to check a SCRAM login, but not to make one. */
export interface ScramSecret {
  readonly kind: 'verifier';
  readonly iterations: number;
  readonly salt: Buffer;
  readonly storedKey: Buffer;
  readonly serverKey: Buffer;
}

export type Secret =
  | { readonly kind: 'none' }
  | { readonly kind: 'password'; readonly password: string }
  | { readonly kind: 'md5'; readonly hash: string }
  | ScramSecret;

/** Tells the forms apart as PostgreSQL does: whatever is not a well-formed hash is a password. */
export function parseSecret(text: string | undefined): Secret {
  if (!text) return { kind: 'none' };
  if (/^md5[0-9a-f]{32}$/.test(text)) return { kind: 'md5', hash: text.slice(3) };
  return parseVerifier(text) ?? { kind: 'password', password: text };
}

function parseVerifier(text: string): ScramSecret | undefined {
  const match = /^SCRAM-SHA-256\$([1-9]\d{0,9}):([^$]+)\$([^:]+):(.+)$/.exec(text);
  if (!match) return undefined;
  const [salt, storedKey, serverKey] = match.slice(2).map(decodeBase64);
  if (!salt || storedKey?.length !== KEY_BYTES || serverKey?.length !== KEY_BYTES) return undefined;
  return { kind: 'verifier', iterations: Number(match[1]), salt, storedKey, serverKey };
}
