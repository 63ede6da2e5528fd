/** Turns a file, however an editor saved it, into the lines that say something. */

import { closeSync, openSync, readSync } from 'node:fs';
import { resolve } from 'node:path';
import { getSystemErrorMap } from 'node:util';
import { legacyHookDecode } from '@exodus/bytes/encoding-lite.js';
import { ConfigError, type Place } from './config-error.js';

export const MAX_FILE_BYTES = 16 * 1024 * 1024;
const CHUNK_BYTES = 64 * 1024;

export interface Line {
  readonly text: string;
  readonly place: Place;
}

/** `namedAt` is the line that refers to this file, which is blamed if it cannot be read. */
export function readTextFile(path: string, namedAt?: Place): string {
  let bytes: Buffer;
  try {
    bytes = readUpTo(path, MAX_FILE_BYTES + 1);
  } catch (error) {
    const { errno = 0, code } = error as NodeJS.ErrnoException;
    const reason = getSystemErrorMap().get(errno)?.[1] ?? code;
    if (namedAt) throw new ConfigError(namedAt, `cannot read ${resolve(path)}: ${reason}`);
    throw new ConfigError({ file: path }, `cannot read the file: ${reason}`);
  }
  if (bytes.length > MAX_FILE_BYTES) {
    throw new ConfigError({ file: path }, `the file is over the limit of ${MAX_FILE_BYTES / 2 ** 20} MiB`);
  }
  // The Encoding Standard's "decode": UTF-8, unless a byte-order mark says otherwise. It drops the mark.
  return legacyHookDecode(bytes);
}

/** Counts what it reads, since a pipe has no size to check beforehand. */
function readUpTo(path: string, limitBytes: number): Buffer {
  const descriptor = openSync(path, 'r');
  try {
    const chunk = Buffer.alloc(CHUNK_BYTES);
    const parts: Buffer[] = [];
    for (let total = 0; total < limitBytes; ) {
      const count = readSync(descriptor, chunk);
      if (count === 0) break;
      parts.push(Buffer.from(chunk.subarray(0, count)));
      total += count;
    }
    return Buffer.concat(parts);
  } finally {
    closeSync(descriptor);
  }
}

/** Trimmed lines, without blanks and comments. A comment may be in any encoding, as it is never used. */
export function* significantLines(content: string, file: string): Generator<Line> {
  if (content.includes('\0')) {
    throw new ConfigError({ file }, 'the file has NUL bytes; save it as UTF-8 text');
  }
  for (const [index, raw] of content.split(/\r\n|\r|\n/).entries()) {
    // trim() also takes byte-order marks, such as those left inside a file joined from several.
    const text = raw.trim();
    if (text === '' || text.startsWith('#') || text.startsWith(';')) continue;
    const place = { file, line: index + 1 };
    if (text.includes('\ufffd'))
      throw new ConfigError(place, 'the line is not valid UTF-8; save the file as UTF-8');
    yield { text, place };
  }
}
