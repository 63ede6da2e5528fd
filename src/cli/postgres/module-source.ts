import { mkdirSync, readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { availableParallelism } from 'node:os';
import { dirname, join } from 'node:path';
import { fileURLToPath } from 'node:url';
import type { PgConfig } from './pg-config.js';
import { describeLacks, findLacks } from './toolchain.js';
import { Workspace } from './workspace.js';

/** The contents of extension/, by relative path. Read once, so that what is hashed is what is compiled. */
export type ModuleSource = ReadonlyMap<string, Buffer>;

/** Runs make in a copy of the source. */
export type Make = (...args: string[]) => Promise<void>;

const SOURCE_DIRECTORY = fileURLToPath(new URL('../../../extension', import.meta.url));

/** What a make in the tree leaves there, perhaps for another version of PostgreSQL. */
const NOT_SOURCE = /^\.|\.(o|so|dylib|bc)$/;

export function readModuleSource(): ModuleSource {
  return new Map(listFiles('.').map((path) => [path, readFileSync(join(SOURCE_DIRECTORY, path))]));
}

/**
 * Lends `work` a temporary copy of the source. The package's own directory may be read-only, and is shared
 * by builds for different servers.
 */
export async function inCopyOf<T>(
  source: ModuleSource,
  config: PgConfig,
  work: (make: Make, directory: string) => Promise<T>,
  signal?: AbortSignal,
): Promise<T> {
  signal?.throwIfAborted();
  const lacks = findLacks(config);
  if (lacks.length > 0) throw new Error(describeLacks(lacks));

  const workspace = new Workspace();
  const { directory } = workspace;
  const variables = [
    `PG_CONFIG=${config.path}`,
    `TMPDIR=${directory}`, // So that an interrupted compiler leaves nothing behind.
  ];
  const make: Make = async (...args) => {
    await workspace.start('make', [`-j${availableParallelism()}`, ...variables, ...args]).output();
  };
  const abandon = (): void => void workspace.remove();
  signal?.addEventListener('abort', abandon);
  try {
    for (const [path, contents] of source) {
      mkdirSync(dirname(join(directory, path)), { recursive: true });
      writeFileSync(join(directory, path), contents);
    }
    return await work(make, directory);
  } catch (error) {
    signal?.throwIfAborted();
    throw error;
  } finally {
    signal?.removeEventListener('abort', abandon);
    await workspace.remove();
  }
}

function listFiles(directory: string): string[] {
  return readdirSync(join(SOURCE_DIRECTORY, directory), { withFileTypes: true })
    .filter(({ name }) => !NOT_SOURCE.test(name))
    .flatMap((entry) => {
      const path = join(directory, entry.name);
      return entry.isDirectory() ? listFiles(path) : [path];
    })
    .sort();
}
