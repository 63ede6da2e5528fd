/** How an LDAP directory is asked whether a password is a user's. Plain data, so that it can be sent to workers. */

export interface LdapOptions {
  /** Each is `ldap://host:port` or `ldaps://host:port`. They are tried in order. */
  readonly urls: readonly string[];
  readonly startTls: boolean;
  readonly entry: NamedEntry | SoughtEntry;
}

/** The user's name between these is the name of its entry. */
export interface NamedEntry {
  readonly kind: 'bind';
  readonly prefix: string;
  readonly suffix: string;
}

export interface SoughtEntry {
  readonly kind: 'search';
  readonly base: string;
  readonly scope: 'base' | 'one' | 'sub';
  /** `$username` stands for the user's name. */
  readonly filter: string;
  /** Who searches. Both are empty for an anonymous search. */
  readonly bindDn: string;
  readonly bindPassword: string;
}

/** RFC 4514, section 2.4. */
export function dnOf({ prefix, suffix }: NamedEntry, user: string): string {
  return prefix + user.replace(/["+,;<=>\\]|^[ #]| $/g, asHex) + suffix;
}

/** RFC 4515, section 3. */
export function filterOf({ filter }: Pick<SoughtEntry, 'filter'>, user: string): string {
  return filter.split('$username').join(user.replace(/[*()\\]/g, asHex));
}

function asHex(character: string): string {
  return `\\${character.charCodeAt(0).toString(16)}`;
}
