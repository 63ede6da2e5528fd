import { parseSecret } from './secret.js';

/** What the pooler can show a server on a user's behalf. */
export type Credentials =
  | { readonly kind: 'none' }
  | { readonly kind: 'password'; readonly password: string }
  /** The hash is 32 hex digits, without the "md5" prefix. */
  | { readonly kind: 'md5'; readonly hash: string }
  /** Learned from a client's proof, and good only for a server that stores the same verifier. */
  | {
      readonly kind: 'scram';
      readonly clientKey: Buffer;
      readonly serverKey: Buffer;
      readonly salt: Buffer;
      readonly iterations: number;
    };

/** A SCRAM verifier gives none: it lacks the ClientKey, which only a client's login reveals. */
export function credentialsFromSecret(secret: string | undefined): Credentials {
  const parsed = parseSecret(secret);
  return parsed.kind === 'verifier' ? { kind: 'none' } : parsed;
}
