import type { Config } from '../config/config.js';

/** What application_name_add_host appends. PostgreSQL cuts a long name short, perhaps in the middle of that. */
const ADDED_HOST = / - (?:unix|[\d.:a-f[\]]+)$/;

/** The application that a client with this application_name belongs to. */
export function applicationOf(name: string, { applicationNameAddHost }: Config): string {
  return applicationNameAddHost ? name.replace(ADDED_HOST, '') : name;
}
