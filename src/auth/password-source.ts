/** A password for a server that is kept outside the configuration, and changes by itself. */

import type { Credentials } from './credentials.js';
import { AuthError } from './request.js';

export interface PasswordSource {
  readonly kind: 'command' | 'file';
  /** The program and its arguments, or the path. Each may hold placeholders. */
  readonly words: readonly string[];
  /** 0 renews it only after a refusal. */
  readonly refreshMs: number;
}

export type ServerCredentials = Credentials | PasswordSource;

/** Nothing that a program could take for an option, a path or a shell's syntax. */
const PLAIN_NAME = /^[\p{L}\p{N}_][\p{L}\p{M}\p{N}_.@+-]*$/u;

export function isSource(credentials: ServerCredentials): credentials is PasswordSource {
  return credentials.kind === 'command' || credentials.kind === 'file';
}

export function hasOnlyPlaceholders(text: string): boolean {
  return !text.replace(/%[hpu%]/g, '').includes('%');
}

/** Fills in the placeholders for one login. */
export function sourceFor(source: PasswordSource, host: string, port: number, user: string): PasswordSource {
  const fill = (placeholder: string): string => {
    if (placeholder !== '%u') return placeholder === '%h' ? host : placeholder === '%p' ? String(port) : '%';
    if (PLAIN_NAME.test(user)) return user;
    throw new AuthError('28P01', `the name "${user}" cannot stand for %u in a password ${source.kind}`);
  };
  return { ...source, words: source.words.map((word) => word.replace(/%[hpu%]/g, fill)) };
}
