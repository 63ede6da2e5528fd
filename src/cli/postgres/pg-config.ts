import { spawnSync } from 'node:child_process';
import { OLDEST_VERSION } from './locate.js';

/** What pg_config says about building for one PostgreSQL. */
export interface PgConfig {
  /** Of pg_config itself. */
  readonly path: string;
  /** Everything that it printed: the version, the directories and the compiler's flags. */
  readonly report: string;
  /** The major version. */
  readonly version: number;
  readonly bin: string;
  readonly libraries: string;
  readonly serverHeaders: string;
  readonly pgxs: string;
  readonly configureFlags: string;
  readonly compiler: string;
  readonly preprocessorFlags: string;
}

/** The module reaches into the server, so each major version has to be tried before it is allowed. */
const NEWEST_VERSION = 18;

/** Throws unless `path` is the pg_config of a version that the module supports. */
export function readPgConfig(path: string): PgConfig {
  const { error, stdout } = spawnSync(path, { encoding: 'utf8', env: { ...process.env, LC_ALL: 'C' } });
  if (error) throw new Error(`cannot run ${path}: ${(error as NodeJS.ErrnoException).code}`);

  const entry = (name: string): string => new RegExp(`^${name} = (.*)$`, 'm').exec(stdout)?.[1] ?? '';
  const version = Number(/^PostgreSQL (\d+)/.exec(entry('VERSION'))?.[1]);
  if (Number.isNaN(version)) throw new Error(`${path} does not answer as pg_config does`);
  if (version < OLDEST_VERSION || version > NEWEST_VERSION) {
    throw new Error(
      `the module supports PostgreSQL ${OLDEST_VERSION} to ${NEWEST_VERSION}, and ${path} belongs to ${version}`,
    );
  }
  return {
    path,
    report: stdout,
    version,
    bin: entry('BINDIR'),
    libraries: entry('PKGLIBDIR'),
    serverHeaders: entry('INCLUDEDIR-SERVER'),
    pgxs: entry('PGXS'),
    configureFlags: entry('CONFIGURE'),
    compiler: entry('CC'),
    preprocessorFlags: entry('CPPFLAGS'),
  };
}
