/** What the console says that it is. */

import { readFileSync } from 'node:fs';

/** Monitors choose their queries by the first version that they find, so this one comes before ours. */
const PGBOUNCER_VERSION = '1.26.0';

/** Sent at login. No SET changes them. */
export const PARAMETERS: Readonly<Record<string, string>> = {
  server_version: `${PGBOUNCER_VERSION}/bouncer`,
  client_encoding: 'UTF8',
  server_encoding: 'UTF8',
  DateStyle: 'ISO',
  TimeZone: 'GMT',
  standard_conforming_strings: 'on',
  integer_datetimes: 'on',
};

export function packageVersion(): string {
  const manifest = readFileSync(new URL('../../../package.json', import.meta.url), 'utf8');
  return (JSON.parse(manifest) as { version: string }).version;
}

export function versionLine(): string {
  return `PgBouncer ${PGBOUNCER_VERSION} (compatible; pgtether ${packageVersion()})`;
}
