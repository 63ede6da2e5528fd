/** JSON files, with errors that name the file and the place in it, and never quote a value. */

import type { z } from 'zod';
import { ConfigError } from '../../config/config-error.js';
import { readTextFile } from '../../config/text-file.js';

export function readJsonFile(file: string): unknown {
  const text = readTextFile(file);
  if (/[\0\ufffd]/.test(text)) throw new ConfigError({ file }, 'the file is not UTF-8 text; save it as that');
  if (text.trim() === '') throw new ConfigError({ file }, 'the file is empty');
  try {
    return JSON.parse(text);
  } catch (error) {
    // The messages without a position quote the text instead, which may hold a password.
    const [, cause, position] =
      /^([^"]*?)(?: in JSON)? at position (\d+)/.exec((error as Error).message) ?? [];
    if (cause === undefined) throw new ConfigError({ file }, 'not valid JSON');
    const line = text.slice(0, Number(position)).split(/\r\n|\r|\n/).length;
    throw new ConfigError({ file, line }, `not valid JSON: ${cause}`);
  }
}

export function checkShape<Schema extends z.ZodType>(
  schema: Schema,
  value: unknown,
  file: string,
): z.output<Schema> {
  const result = schema.safeParse(value);
  if (result.success) return result.data;
  const { path, message } = result.error.issues[0] as z.core.$ZodIssue;
  throw faultAt(file, path, message);
}

export function faultAt(file: string, path: readonly PropertyKey[], cause: string): ConfigError {
  const steps = path.map((key) => (typeof key === 'number' ? `[${key}]` : `.${String(key)}`));
  return new ConfigError({ file }, path.length === 0 ? cause : `${steps.join('').slice(1)}: ${cause}`);
}
