import { statSync } from 'node:fs';
import { readTextFile } from '../config/text-file.js';

const FIELD = /((?:[^:\\]|\\.?)*)(?::|$)/gs;

export interface PasswordLookup {
  readonly password?: string;
  /** Why the file was not used, for the error of a login that needed it. */
  readonly note?: string;
}

/** Takes the first line that matches host, port, database and user. A password's own spaces are kept. */
export function lookUpPassword(path: string, wanted: readonly string[]): PasswordLookup {
  const stats = statSync(path, { throwIfNoEntry: false });
  if (stats === undefined) return {};
  if (!stats.isFile()) return { note: `${path} is not a plain file` };
  if (process.platform !== 'win32' && stats.mode & 0o077) {
    return { note: `${path} was passed over because others can access it; run chmod 0600 on it` };
  }
  for (const line of readTextFile(path).split(/\r\n|\r|\n/)) {
    const fields = Array.from(line.trimStart().matchAll(FIELD), ([, field = '']) => field);
    const plain = fields.map((field) => field.replace(/\\(.)/gs, '$1'));
    const password = plain[wanted.length];
    if (password && wanted.every((value, at) => fields[at] === '*' || plain[at] === value))
      return { password };
  }
  return {};
}
