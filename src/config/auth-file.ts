import { parseSecret } from '../auth/secret.js';
import type { AuthType } from './config.js';
import { ConfigError, located } from './config-error.js';
import { curlyQuoteHint, readQuoted } from './quoted.js';
import { significantLines } from './text-file.js';

/** Reads lines of `"user" "secret"`. Whatever follows the second field is ignored, as PgBouncer does. */
export function parseAuthFile(
  content: string,
  file: string,
  authType: AuthType,
  warnings: string[],
): Map<string, string> {
  const secrets = new Map<string, string>();
  for (const { text, place } of significantLines(content, file)) {
    const user = readQuoted(text, '"');
    const secret = user && readQuoted(user.rest.trimStart(), '"');
    if (!user || !secret) {
      throw new ConfigError(
        place,
        `expected "user" "password", each in double quotes${curlyQuoteHint(text)}`,
      );
    }
    // Text right after the quote means that the password has one inside, and would be cut short there.
    if (/^[^\s#;]/.test(secret.rest)) {
      throw new ConfigError(place, 'a double quote inside a password must be written twice');
    }
    const { kind } = parseSecret(secret.value);
    // Taken as a password, the damaged text itself would log in.
    if (kind === 'password' && secret.value.startsWith('SCRAM-SHA-256$')) {
      throw new ConfigError(
        place,
        `the SCRAM verifier of "${user.value}" is damaged; copy it again from pg_authid`,
      );
    }
    if (kind === 'none' && authType !== 'trust') {
      warnings.push(located(place, `"${user.value}" cannot log in: an empty password needs auth_type trust`));
    } else if (kind === 'md5' && authType === 'scram-sha-256') {
      warnings.push(located(place, `"${user.value}" cannot log in: an MD5 hash cannot check a SCRAM login`));
    }
    secrets.set(user.value, secret.value);
  }
  return secrets;
}
