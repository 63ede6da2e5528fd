/** The settings that say where a server's password comes from. */

import { z } from 'zod';
import { hasOnlyPlaceholders, type PasswordSource } from '../auth/password-source.js';
import type { Config, DatabaseConfig } from './config.js';
import { field, type Setting } from './setting.js';
import { secondsAsMs, type ValueType } from './values.js';

const QUOTED = /"([^"]*)"|'([^']*)'/g;
const WORD = /(?:"[^"]*"|'[^']*'|[^\s"'])+/g;

const template = z
  .string()
  .refine(hasOnlyPlaceholders, 'may hold %h, %p and %u; write %% for a percent sign');

export const passwordFile: ValueType<string | undefined> = template.transform((path) => path || undefined);

/** Words are split at spaces, and quotes keep one together. */
export const passwordCommand: ValueType<string[] | undefined> = template
  .refine((line) => !/["']/.test(line.replace(QUOTED, '')), 'has a quote that is not closed')
  .refine(
    (line) => !/[|&;<>`$]/.test(line.replace(QUOTED, '')),
    'runs without a shell; put pipes, redirections and variables in a script, or quote such a character',
  )
  .transform((line) => line.match(WORD)?.map((word) => word.replace(QUOTED, '$1$2')));

// biome-ignore format: a row a line
export const PASSWORD_SETTINGS = {
  server_password_command: {
    ...field('serverPasswordCommand', passwordCommand, '', 'Prints [the password for a server](server-passwords.md), where its database gives none. Not for `SET`, and only the program is shown'),
    notForSet: true,
    show: (config) => config.serverPasswordCommand?.[0] ?? '',
  } satisfies Setting,
  server_password_file: { ...field('serverPasswordFile', passwordFile, '', 'Holds that password, if there is no command. Not for `SET`'), notForSet: true },
  server_password_refresh: field('serverPasswordRefreshMs', secondsAsMs, '300', 'How often it is fetched again. Here 0 is only after a refusal'),
};

/** Undefined where the password is the line's own, that of auth_file or a client's. */
export function passwordSourceOf(config: Config, entry: DatabaseConfig): PasswordSource | undefined {
  const own = (entry.password ?? entry.verifier ?? entry.passwordCommand ?? entry.passwordFile) !== undefined;
  const command = own ? entry.passwordCommand : config.serverPasswordCommand;
  const file = own ? entry.passwordFile : config.serverPasswordFile;
  const refreshMs = entry.serverPasswordRefreshMs ?? config.serverPasswordRefreshMs;
  if (command !== undefined) return { kind: 'command', words: command, refreshMs };
  return file === undefined ? undefined : { kind: 'file', words: [file], refreshMs };
}
