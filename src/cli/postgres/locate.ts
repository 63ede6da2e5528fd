import { spawnSync } from 'node:child_process';
import { existsSync, readdirSync, realpathSync } from 'node:fs';
import { homedir } from 'node:os';
import { delimiter, dirname, join, resolve } from 'node:path';
import { isRoot, serverAccount } from './account.js';

export interface Installation {
  /** The directory of postgres, psql, pgbench and the rest. */
  readonly bin: string;
  /** The major version. */
  readonly version: number;
}

export const OLDEST_VERSION = 14;
const REQUIRED_PROGRAMS = ['postgres', 'initdb', 'psql', 'pgbench'];

/** Where packages keep one directory per version, as [parent, the start of its name]. */
const PACKAGE_DIRECTORIES = [
  ['/usr/lib/postgresql', ''], // Debian, Ubuntu
  ['/usr', 'pgsql-'], // RHEL, Fedora
  ['/opt/homebrew/opt', 'postgresql'], // Homebrew on Apple silicon
  ['/usr/local/opt', 'postgresql'], // Homebrew on Intel
  ['/home/linuxbrew/.linuxbrew/opt', 'postgresql'],
] as const;

/** Where we keep what we install or build. Root's home is closed to the user that the server runs as. */
export function cacheDirectory(env: NodeJS.ProcessEnv = process.env): string {
  const cache = isRoot() ? '/var/cache' : env.XDG_CACHE_HOME || join(homedir(), '.cache');
  return resolve(cache, 'pgtether');
}

/** Where our own copy of PostgreSQL is installed. */
export function privatePrefix(env: NodeJS.ProcessEnv = process.env): string {
  return join(cacheDirectory(env), 'postgresql');
}

/** Finds a PostgreSQL server. A PG_BIN that holds none is an error: another version must not stand in. */
export function locatePostgres(env: NodeJS.ProcessEnv = process.env): Installation | undefined {
  if (env.PG_BIN) {
    const found = inspect(resolve(env.PG_BIN));
    if (typeof found === 'string') throw new Error(`PG_BIN is ${env.PG_BIN}, but ${found}`);
    return found;
  }
  // Links to a few of the programs are common, so look beside what `postgres` really is.
  const onPath = findOnPath('postgres', env).map((program) => dirname(realpathSync(program)));
  for (const bin of [...onPath, ...packagedBins(), join(privatePrefix(env), 'bin')]) {
    const found = inspect(bin);
    if (typeof found !== 'string') return found;
  }
  return undefined;
}

/** Every file of this name on PATH, in order. */
export function findOnPath(program: string, env: NodeJS.ProcessEnv = process.env): string[] {
  const directories = (env.PATH ?? '').split(delimiter).filter((directory) => directory !== '');
  return directories.map((directory) => join(directory, program)).filter((path) => existsSync(path));
}

/** Newest first within each packaging. */
function packagedBins(): string[] {
  return PACKAGE_DIRECTORIES.filter(([parent]) => existsSync(parent)).flatMap(([parent, prefix]) =>
    readdirSync(parent)
      .filter((name) => name.startsWith(prefix))
      .sort((a, b) => b.localeCompare(a, 'en', { numeric: true }))
      .map((name) => join(parent, name, 'bin')),
  );
}

/** Returns the installation in `bin`, or the reason why it will not do. */
function inspect(bin: string): Installation | string {
  const missing = REQUIRED_PROGRAMS.filter((program) => !existsSync(join(bin, program)));
  if (missing.length > 0) return `it has no ${missing.join(', ')}`;

  const { status, stdout } = spawnSync(join(bin, 'postgres'), ['--version'], {
    ...serverAccount(),
    cwd: '/',
    encoding: 'utf8',
  });
  if (status !== 0) return `its postgres does not run${isRoot() ? ' for users other than root' : ''}`;

  const version = Number(/\(PostgreSQL\) (\d+)/.exec(stdout)?.[1]);
  if (version >= OLDEST_VERSION) return { bin, version };
  return `it holds ${stdout.trim()}, and ${OLDEST_VERSION} or later is needed`;
}
