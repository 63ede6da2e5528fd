import { existsSync, statSync } from 'node:fs';
import { ConfigError } from '../config/config-error.js';
import { readTextFile } from '../config/text-file.js';

const FIELD = /((?:[^:\\]|\\.?)*)(?::|$)/gs;

export interface PasswordLookup {
  readonly password?: string;
  /** Why the file gave none, for the error of a login that needed one. */
  readonly note?: string;
}

/** A file that cannot be used is no error, since the server may ask for no password. */
export function lookUpPassword(path: string, wanted: readonly string[]): PasswordLookup {
  if (!existsSync(path)) return {};
  const stats = statSync(path);
  if (!stats.isFile()) return { note: `${path} is not a plain file` };
  if (process.platform !== 'win32' && stats.mode & 0o077) {
    return { note: `${path} was passed over because others can access it; run chmod 0600 on it` };
  }
  try {
    const password = firstMatch(readTextFile(path), wanted);
    return password ? { password } : { note: `${path} has no password for ${wanted.join(':')}` };
  } catch (error) {
    if (error instanceof ConfigError) return { note: error.message };
    throw error;
  }
}

/** The password of the first line that matches host, port, database and user. Its own spaces are kept. */
function firstMatch(content: string, wanted: readonly string[]): string | undefined {
  for (const line of content.split(/\r\n|\r|\n/)) {
    const fields = Array.from(line.trimStart().matchAll(FIELD));
    if (!fields[wanted.length - 1]?.[0].endsWith(':')) continue;
    const plain = fields.map(([, field = '']) => field.replace(/\\(.)/gs, '$1'));
    if (wanted.every((value, at) => fields[at]?.[1] === '*' || plain[at] === value))
      return plain[wanted.length];
  }
  return undefined;
}
