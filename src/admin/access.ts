/** Who may see SQL and clients' addresses: whoever has the token, or a listed user with a password. */

import { randomBytes } from 'node:crypto';
import { DEFAULT_ITERATIONS, isPasswordOf } from '../auth/password.js';
import { decodeBase64, hmac, KEY_BYTES, sameBytes } from '../auth/scram.js';
import { parseSecret } from '../auth/secret.js';
import type { Config } from '../config/config.js';

/** Guesses must leave threads for the logins of clients, which hash in the same pool of four. */
const MAX_CHECKS = 2;

/** The parts of a request that count. */
export interface Caller {
  readonly authorization: string | undefined;
  /** The `token` of its address. */
  readonly token: string | null;
}

export type Verdict = 'admitted' | 'refused' | 'busy';
export type Roster = Pick<Config, 'secrets' | 'statsUsers' | 'adminUsers'>;

/** Being on this machine proves nothing: its other users, a proxy and any page in a browser all come from loopback. */
export class Gate {
  private readonly key = randomBytes(KEY_BYTES);
  /** For each user who has got in, a digest of the password and of the secret that it matched. */
  private readonly admitted = new Map<string, Buffer>();
  private checks = 0;

  /** The token is made anew at each start but a restart, and must reach neither the log nor a reply. */
  constructor(readonly token = randomBytes(KEY_BYTES).toString('base64url')) {}

  async judge(caller: Caller, { secrets, statsUsers, adminUsers }: Roster): Promise<Verdict> {
    if (caller.token !== null && this.isToken(caller.token)) return 'admitted';
    const login = parseBasic(caller.authorization);
    if (login === undefined) return 'refused';
    const { user, password } = login;
    const secret = statsUsers.includes(user) || adminUsers.includes(user) ? secrets.get(user) : undefined;
    const digest = hmac(this.key, JSON.stringify([secret, password]));
    if (sameBytes(digest, this.admitted.get(user) ?? this.key)) return 'admitted';

    if (this.checks >= MAX_CHECKS) return 'busy';
    this.checks++;
    try {
      if (!(await isPasswordOf(user, password, parseSecret(secret), DEFAULT_ITERATIONS))) return 'refused';
    } finally {
      this.checks--;
    }
    this.admitted.set(user, digest);
    return 'admitted';
  }

  /** Digests are compared, so that the time tells nothing even of the length. */
  private isToken(given: string): boolean {
    return sameBytes(hmac(this.key, given), hmac(this.key, this.token));
  }
}

function parseBasic(header = ''): { user: string; password: string } | undefined {
  const text = decodeBase64(/^Basic +(\S+)$/i.exec(header)?.[1])?.toString() ?? '';
  const [, user, password] = /^([^:]*):(.+)$/s.exec(text) ?? [];
  return user === undefined || password === undefined ? undefined : { user, password };
}
