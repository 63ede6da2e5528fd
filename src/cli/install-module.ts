import { accessSync, constants, existsSync } from 'node:fs';
import { dirname, resolve } from 'node:path';
import { findOnPath } from './postgres/locate.js';
import { inCopyOf, readModuleSource } from './postgres/module-source.js';
import { type PgConfig, readPgConfig } from './postgres/pg-config.js';

/** Builds the module and installs it into a PostgreSQL, or under DESTDIR. The server's settings are left alone. */
export async function installModule(pgConfig = 'pg_config'): Promise<void> {
  const config = readPgConfig(findPgConfig(pgConfig));
  // Resolved here, because make runs in another directory.
  const destdir = process.env.DESTDIR ? resolve(process.env.DESTDIR) : '';
  // Asked first, so that a refusal costs no build and leaves no half of an installation.
  for (const directory of [config.libraries, config.serverHeaders]) requireWritable(destdir + directory);

  console.log(`Building the module for PostgreSQL ${config.version} with ${config.path}`);
  await inCopyOf(readModuleSource(), config, (make) => make('install', `DESTDIR=${destdir}`));
  console.log(nextSteps(config, destdir));
}

/** As a shell would: a bare name is looked up on PATH. */
function findPgConfig(given: string): string {
  const [path] = given.includes('/') ? [given].filter(existsSync) : findOnPath(given);
  if (path !== undefined) return resolve(path);
  const cause = given.includes('/') ? `${given} does not exist` : `found no ${given} on PATH`;
  throw new Error(`${cause}; give --pg-config the path of the pg_config in the server's bin directory`);
}

function requireWritable(directory: string): void {
  let existing = directory;
  while (!existsSync(existing)) existing = dirname(existing);
  try {
    accessSync(existing, constants.W_OK);
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code === 'EROFS') {
      throw new Error(`${existing} is on a read-only file system; set DESTDIR to install elsewhere`);
    }
    throw new Error(`no permission to write to ${existing}; run this command again with sudo`);
  }
}

function nextSteps({ libraries }: PgConfig, destdir: string): string {
  return `Installed in ${destdir}${libraries}

Put this in postgresql.conf, keeping any libraries that are listed already, and restart the server:

  shared_preload_libraries = 'pgtether'

Or use session_preload_libraries, which needs only a reload and applies to new connections.`;
}
