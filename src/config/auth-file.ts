import { parseSecret } from '../auth/secret.js';
import type { AuthType } from './config.js';
import type { Findings } from './findings.js';
import { curlyQuoteHint, readQuoted } from './quoted.js';
import { significantLines } from './text-file.js';

const BY_PASSWORD: readonly AuthType[] = ['plain', 'md5', 'scram-sha-256'];

/** Reads lines of `"user" "secret"`. Whatever follows the second field is ignored, as PgBouncer does. */
export function parseAuthFile(
  content: string,
  file: string,
  authType: AuthType,
  findings: Findings,
): Map<string, string> {
  const secrets = new Map<string, string>();
  const lines = [...significantLines(content, file)];
  const last = lines.at(-1);
  // A file that psql has written may end in its count of rows. The text is not quoted, since it may be a password.
  if (last && !/["“”„]/.test(last.text) && (lines.length > 1 || last.text.startsWith('('))) {
    findings.warn(last.place, 'the last line is passed over, since it is not "user" "password"');
    lines.pop();
  }
  for (const { text, place } of lines) {
    const user = readQuoted(text, '"');
    const secret = user && readQuoted(user.rest.trimStart(), '"');
    if (!user || !secret) {
      findings.fault(place, `expected "user" "password", each in double quotes${curlyQuoteHint(text)}`);
      continue;
    }
    const { kind } = parseSecret(secret.value);
    if (/^[^\s#;]/.test(secret.rest)) {
      // Text right after the quote means that the password has one inside, and would be cut short there.
      findings.fault(place, 'a double quote inside a password must be written twice');
    } else if (kind === 'password' && secret.value.startsWith('SCRAM-SHA-256$')) {
      // Taken as a password, the damaged text itself would log in.
      findings.fault(place, `the SCRAM verifier of "${user.value}" is damaged; copy it again from pg_authid`);
    } else if (kind === 'none' && BY_PASSWORD.includes(authType)) {
      findings.warn(place, `"${user.value}" cannot log in: an empty password needs auth_type trust`);
    } else if (kind === 'md5' && authType === 'scram-sha-256') {
      findings.warn(place, `"${user.value}" cannot log in: an MD5 hash cannot check a SCRAM login`);
    }
    secrets.set(user.value, secret.value);
  }
  return secrets;
}
