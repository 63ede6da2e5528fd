/** Builds the server module for a throwaway server, which loads it by its path. */

import { createHash } from 'node:crypto';
import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { LibraryCache } from './library-cache.js';
import { cacheDirectory, type Installation } from './locate.js';
import { inCopyOf, type Make, type ModuleSource, readModuleSource } from './module-source.js';
import { type PgConfig, readPgConfig } from './pg-config.js';
import { describeLacks, developmentFiles, findLacks, type Lack } from './toolchain.js';

export interface BuildOptions {
  /** Abandons the build, leaving nothing behind. */
  readonly signal?: AbortSignal;
  /** Build the example of the hook instead. */
  readonly example?: boolean;
}

/**
 * Returns the absolute path of a library that the server's account can read. It installs nothing: where a
 * tool is missing, the error gives the command to run.
 */
export async function buildModule(installation: Installation, options: BuildOptions = {}): Promise<string> {
  const config = pgConfigOf(installation);
  if (!config) throw new Error(describeLacks(buildLacks(installation)));
  const source = readModuleSource();
  const [subdirectory, stem] = options.example ? ['example', 'pgtether_example'] : ['.', 'pgtether'];
  const name = stem + librarySuffix(config);
  const key = `${stem}-${config.version}-${fingerprint(source, config)}`;

  const cache = new LibraryCache(join(cacheDirectory(), 'modules'));
  const build = async (make: Make, directory: string): Promise<string> => {
    await make('-C', subdirectory);
    return cache.add(key, name, join(directory, subdirectory, name));
  };
  return cache.find(key, name) ?? inCopyOf(source, config, build, options.signal);
}

/** What this machine lacks to build the module for an installation. */
export function buildLacks(installation: Installation): Lack[] {
  const config = pgConfigOf(installation);
  return config ? findLacks(config) : [developmentFiles(installation, `pg_config in ${installation.bin}`)];
}

function pgConfigOf({ bin }: Installation): PgConfig | undefined {
  const path = join(bin, 'pg_config');
  return existsSync(path) ? readPgConfig(path) : undefined;
}

function librarySuffix({ version }: PgConfig): string {
  return process.platform === 'darwin' && version >= 16 ? '.dylib' : '.so';
}

function fingerprint(source: ModuleSource, config: PgConfig): string {
  // The architecture, because machines may share a home directory.
  const hash = createHash('sha256').update(`${process.arch}\0${config.report}\0`);
  for (const [path, contents] of source) hash.update(`${path}\0${contents.length}\0`).update(contents);
  return hash.digest('hex').slice(0, 20);
}
