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

const MAX_PARSED_VERIFIERS = 4_096;
const MAX_PARSED_LENGTH = 256;
const verifiers = new Map<string, ScramSecret>();

/** Tells the forms apart as PostgreSQL does: whatever is not a well-formed hash is a password. */
export function parseSecret(text: string | undefined): Secret {
  if (!text) return { kind: 'none' };
  const known = verifiers.get(text);
  if (known !== undefined) return known;
  if (/^md5[0-9a-f]{32}$/.test(text)) return { kind: 'md5', hash: text.slice(3) };
  return parseVerifier(text) ?? { kind: 'password', password: text };
}

function parseVerifier(text: string): ScramSecret | undefined {
  const match = /^SCRAM-SHA-256\$([1-9]\d{0,9}):([^$]+)\$([^:]+):(.+)$/.exec(text);
  if (!match) return undefined;
  const [salt, storedKey, serverKey] = match.slice(2).map(decodeApart);
  if (!salt || storedKey?.length !== KEY_BYTES || serverKey?.length !== KEY_BYTES) return undefined;
  const verifier: ScramSecret = {
    kind: 'verifier',
    iterations: Number(match[1]),
    salt,
    storedKey,
    serverKey,
  };
  if (verifiers.size >= MAX_PARSED_VERIFIERS) verifiers.clear();
  if (text.length <= MAX_PARSED_LENGTH) verifiers.set(text, verifier);
  return verifier;
}

/** In memory of its own, or each would keep a slab of Node's buffer pool alive. */
function decodeApart(text: string): Buffer | undefined {
  const bytes = decodeBase64(text);
  return bytes && Buffer.alloc(bytes.length, bytes);
}
